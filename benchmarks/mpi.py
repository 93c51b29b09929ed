"""MPI ports on two ranks, against the same ports on one, with all transfers. It needs two idle cores.

    python benchmarks/mpi.py [KERNEL...]

Each kernel is ported by the command. Its folder's own check then times it on one rank and on two, in turns.
The goal is for the kernels that are bound by computing, which are the default.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

from common import loopwright, milliseconds, timed_commands

GOAL, ROUNDS, BUDGET = 1.6, 5, 8
PORTS = Path(__file__).resolve().parent / "ports"
# Its rows differ widely in their work, by no rule that the text shows.
ESCAPE = """\
void escape(int height, int width, int *counts) {
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) {
            double re = 0, im = 0;
            int count = 0;
            while (count < 200 && re * re + im * im < 4) {
                double next = re * re - im * im + 3.0 * x / width - 2;
                im = 2 * re * im + 1.3 * y / height;
                re = next;
                count++;
            }
            counts[y * width + x] = count;
        }
}
"""
COMPUTE_BOUND = {
    "multiply": {"rows": 400, "columns": 400, "depth": 400},
    "compress": {"rows": 200, "columns": 200},
    "diffuse": {"rows": 600, "columns": 600, "steps": 100},
    "escape": {"height": 300, "width": 400},
}
TRANSFER_BOUND = {"convolve": {"height": 1500, "width": 1500}, "sobel": {"height": 3000, "width": 3000}}


def measure(name: str, sizes: dict[str, int], place: Path) -> float:
    source, folder = place / f"{name}.c", place / name
    source.write_text(ESCAPE if name == "escape" else (PORTS / f"{name}.c").read_text())
    options = [word for size, value in sizes.items() for word in ("--arg", f"{size}={value}")]
    options += ["--function", name, "--to", "mpi", "--threads", "2", "--budget", str(BUDGET)]
    job = loopwright(place, "port", source, *options, "--out", folder).answer
    commands = [timed_commands(folder, f"RANKS={ranks}")[0] for ranks in (1, 2)]
    rounds = [[milliseconds(folder, command) for command in commands] for _ in range(ROUNDS)]
    scaling = [one[1] / two[1] for one, two in rounds]
    gain = median(original / ported for _, (original, ported) in rounds)
    design = next(loop["recommended"] for loop in job["loops"] if loop["recommended"])
    spread = f"{min(scaling):.2f} to {max(scaling):.2f}"
    print(f"| {name} | `{design}` | {median(scaling):.2f} ({spread}) | {gain:.2f} |", flush=True)
    return median(scaling)


def main() -> None:
    known = COMPUTE_BOUND | TRANSFER_BOUND
    names = sys.argv[1:] or list(COMPUTE_BOUND)
    if unknown := [name for name in names if name not in known]:
        raise SystemExit(f"there is no kernel {unknown[0]}; choose from {', '.join(known)}")
    print("| Kernel | Design | Two ranks over one | Two ranks over the original |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as place:
        ratios = {name: measure(name, known[name], Path(place)) for name in names}
    if short := [name for name, ratio in ratios.items() if name in COMPUTE_BOUND and ratio < GOAL]:
        raise SystemExit(f"below the goal of {GOAL}: {', '.join(short)}")


if __name__ == "__main__":
    main()
