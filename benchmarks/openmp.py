"""Ports compute-bound kernels to OpenMP, and times each port on several threads and on one, in turns.

The ceiling is the throughput of as many one-thread copies at once. It is low where cores share their units.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from common import loopwright, milliseconds, timed_commands

PORTS = Path(__file__).resolve().parent / "ports"
KERNELS = {
    "multiply": {"rows": 384, "columns": 384, "depth": 384},
    "convolve": {"height": 900, "width": 900},
    "compress": {"rows": 120, "columns": 120},
}
GOAL = 1.6  # on two threads


def crowded(port: Path, command: str, copies: int) -> float:
    """Milliseconds on one thread, while other cores run the same."""
    pinned = [f"taskset -c {core} env {command}" for core in sorted(os.sched_getaffinity(0))[:copies]]
    with ThreadPoolExecutor(copies) as pool:
        return median(pool.map(lambda each: milliseconds(port, each, 1)[1], pinned))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join(KERNELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--budget", type=float, default=15, help="seconds to tune each kernel")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(KERNELS):
        parser.error(f"there is no kernel {min(unknown)}")
    threads = options.threads
    times = f"One thread, ms | {threads} threads, ms"
    print(f"| Kernel | {times} | Ratio (range) | Ceiling | Over the original | Schedule |")
    print("|---|--:|--:|--:|--:|--:|---|")
    ratios = []
    for name in options.kernels or KERNELS:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch) / "port"
            sizes = [f"--arg={size}={value}" for size, value in KERNELS[name].items()]
            given = [
                "--to=openmp",
                f"--out={out}",
                f"--threads={threads}",
                f"--budget={options.budget}",
                *sizes,
            ]
            (loop,) = loopwright(Path(scratch), "port", PORTS / f"{name}.c", *given).answer["loops"]
            (timed,) = timed_commands(out)
            rounds, ceilings = [], []
            for _ in range(options.rounds):
                rounds.append([milliseconds(out, timed, count) for count in (1, threads)])
                ceilings.append(threads * rounds[-1][0][1] / crowded(out, timed, threads))
        gains = [one[1] / many[1] for one, many in rounds]
        alone, together = (median(pair[side][1] for pair in rounds) for side in (0, 1))
        overall = median(one[0] / many[1] for one, many in rounds)
        ratios.append(median(gains))
        spread = f"{ratios[-1]:.2f} ({min(gains):.2f} to {max(gains):.2f}) | {median(ceilings):.2f}"
        print(
            f"| {name} | {alone:.3g} | {together:.3g} | {spread} | {overall:.2f} | `{loop['recommended']}` |"
        )
    if threads == 2:
        print(f"\n{sum(ratio >= GOAL for ratio in ratios)} of {len(ratios)} reach {GOAL} times.")


if __name__ == "__main__":
    main()
