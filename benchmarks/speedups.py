"""Tunes each sample kernel, then rebuilds and times the whole program beside the original and beside Polly.

Usage: python benchmarks/speedups.py [OPTION OF TUNE...]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from common import KERNELS, loopwright

GCC = ("gcc", "-O3", "-march=native")
POLLY = ("clang-19", "-O3", "-march=native", "-mllvm", "-polly")
ROUNDS = 9


def build(compiler: tuple[str, ...], source: Path, binary: Path) -> Path:
    subprocess.run([*compiler, "-I", KERNELS, source, "-lm", "-o", binary], check=True)
    return binary


def run(binary: Path) -> tuple[str, float]:
    """The digest of the kernel's output, and its seconds."""
    done = subprocess.run([binary], capture_output=True, text=True, check=True)
    return done.stdout, float(done.stderr)


def measure(source: Path, folder: Path) -> tuple[dict[str, float], str]:
    tuned = folder / "tuned.c"
    job = loopwright(folder, "tune", source, "--function", "kernel", "-o", tuned, *sys.argv[1:])
    exact = (*GCC, "-ffp-contract=off")
    if len({run(build(exact, file, folder / "exact"))[0] for file in (source, tuned)}) > 1:
        raise SystemExit(f"{source.name}: the tuned program prints another digest")
    binaries = {"gcc": build(GCC, source, folder / "gcc"), "Loopwright": build(GCC, tuned, folder / "tuned")}
    if shutil.which(POLLY[0]):
        binaries["Polly"] = build(POLLY, source, folder / "polly")
    rounds = [{name: run(binary)[1] for name, binary in binaries.items()} for _ in range(ROUNDS)]
    row = {name: median(r["gcc"] / r[name] for r in rounds) for name in binaries if name != "gcc"}
    row |= {"claimed": job.answer["speedup"] or 1.0}
    schedules = [loop["recommended"] for loop in job.answer["loops"] if loop["recommended"]]
    return row, f"{job.seconds:.0f} s  {' | '.join(schedules) or 'the original'}"


def main() -> None:
    rows = []
    for source in sorted(KERNELS.glob("*.c")):
        with tempfile.TemporaryDirectory() as folder:
            row, how = measure(source, Path(folder))
        rows.append(row)
        print(
            f"{source.stem:22}", *(f"{name} {value:5.2f}x " for name, value in row.items()), how, flush=True
        )
    print(
        f"{'geometric mean':22}",
        *(f"{name} {geometric_mean(r[name] for r in rows):5.2f}x " for name in rows[0]),
    )


if __name__ == "__main__":
    main()
