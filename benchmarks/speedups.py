"""Tunes kernels, and times each patched program beside gcc, clang, Polly, Graphite and OpenBLAS.

A speedup is over `gcc -O3 -march=native`: the median of the ratios within interleaved rounds.
A patched program counts only if, with contraction off, its output is the original's bit for bit.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import chart
from common import loopwright
from contenders import (
    BASELINE,
    BLAS,
    BLAS_SWITCH,
    COPIES,
    SUITE,
    TUNED,
    TUNED_SERIAL,
    Compiler,
    Failure,
    check_exact,
    gcc,
    peers,
    race,
)

Result = dict[str, Any]


def measure(source: Path, options: argparse.Namespace, rivals: dict[str, Compiler], folder: Path) -> Result:
    binaries = {BASELINE: gcc().build(source, folder / BASELINE)}
    jobs = {}
    for name, threads in {TUNED_SERIAL if options.threads > 1 else TUNED: 1, TUNED: options.threads}.items():
        own = folder / f"threads-{threads}"  # each with its own history, so that neither helps the other
        own.mkdir()
        tuned = own / source.name
        settings = ("--budget", options.budget, "--threads", threads, "-I", SUITE, "-o", tuned)
        try:
            jobs[name] = loopwright(own, "tune", source, "--function", "kernel", *settings)
        except SystemExit as error:
            raise Failure(str(error)) from None
        check_exact(source, tuned, threads)
        binaries[name] = gcc(threads).build(tuned, own / "tuned")
    if options.threads > 1:
        binaries[COPIES] = binaries[TUNED_SERIAL]
    for name, compiler in rivals.items():
        if name != BLAS or BLAS_SWITCH in source.read_text():
            binaries[name] = compiler.build(source, folder / name)
    answer = jobs[TUNED].answer
    return {
        "seconds": race(binaries, options.rounds, options.threads),
        "claimed": answer["speedup"] or 1.0,  # what was not measured was kept as it is
        "tuning_seconds": jobs[TUNED].seconds,
        "schedules": [loop["recommended"] for loop in answer["loops"] if loop["recommended"]],
        "patch": answer["patch"],
    }


def speedups(result: Result) -> chart.Speedups:
    seconds = result["seconds"]
    return {
        name: median(base / own for base, own in zip(seconds[BASELINE], taken, strict=True))
        for name, taken in seconds.items()
        if name != BASELINE
    }


def result_of(source: Path, options: argparse.Namespace, rivals: dict[str, Compiler]) -> Result:
    """It is saved in a file of its own, with the raw timings, so that an interrupted run loses one kernel."""
    file = options.results / f"{source.stem}.{options.threads}.json"
    setting = {
        "source": hashlib.sha256(source.read_bytes()).hexdigest(),
        "budget": options.budget,
        "rounds": options.rounds,
        "peers": list(rivals),
    }
    if options.resume and file.exists() and (saved := json.loads(file.read_text()))["setting"] == setting:
        return saved
    file.unlink(missing_ok=True)  # a failure must not leave an older result to resume from
    with tempfile.TemporaryDirectory() as folder:
        result = {"setting": setting, **measure(source, options, rivals, Path(folder))}
    partial = file.with_suffix(".partial")
    partial.write_text(json.dumps(result, indent=1))
    partial.replace(file)
    return result


def report(title: str, row: chart.Speedups, remark: str = "") -> None:
    print(f"{title:22}", *(f"{name} {value:5.2f}x " for name, value in row.items()), remark, flush=True)


def kernel(word: str) -> Path:
    source = Path(word) if word.endswith(".c") else SUITE / f"{word}.c"
    if not source.is_file():
        raise argparse.ArgumentTypeError(f"there is no {source}")
    return source.resolve()


def positive(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(word)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kernels", nargs="*", type=kernel, help="names in benchmarks/kernels, or .c files; all by default")
    add("--threads", type=positive, default=1, help="above 1, the one-thread patch is in the race too")
    add("--budget", type=positive, default=30, help="seconds of tuning for each kernel")
    add("--rounds", type=positive, default=9, help="of timing; a slow kernel gets fewer")
    add("--results", type=Path, default=SUITE.parents[1] / "build" / "speedups", help="where they are saved")
    add("--resume", action="store_true", help="keep the saved results that have the same source and options")
    add("--chart", type=Path, help="an .svg or .png file to draw")
    return parser.parse_args()


def main() -> int:
    options = arguments()
    options.results.mkdir(parents=True, exist_ok=True)
    wanted = peers(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        rivals = {name: compiler for name, compiler in wanted.items() if compiler.works(Path(folder))}
    if missing := [name for name in wanted if name not in rivals]:
        print(f"Not installed, so left out: {', '.join(missing)}")
    rows, failed = {}, False
    for source in options.kernels or sorted(SUITE.glob("*.c")):
        try:
            result = result_of(source, options, rivals)
        except Failure as failure:
            failed = True
            report(source.stem, {}, f"FAILED: {failure}")
            continue
        rows[source.stem] = speedups(result)
        how = " | ".join(result["schedules"]) or "the original"
        claimed = {"claimed": result["claimed"]} if result["claimed"] else {}  # null if nothing was timed
        report(source.stem, rows[source.stem] | claimed, how)
    if rows:
        best = geometric_mean(
            max([1.0, *(row[name] for name in rivals if name != BLAS)]) for row in rows.values()
        )
        report("geometric mean", chart.means(rows) | {"the best compiler for each": best})
    # A chart without the kernels that failed would flatter.
    if options.chart and not failed:
        threads = "one thread" if options.threads == 1 else f"{options.threads} threads"
        chart.draw(rows, f"Speedup over gcc -O3 -march=native, with {threads}", options.chart)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
