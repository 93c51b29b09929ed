"""The ways of building a kernel's program, and the race between the results."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SUITE = Path(__file__).resolve().parent / "kernels"
BASELINE, TUNED, TUNED_SERIAL, BLAS = "gcc", "Loopwright", "Loopwright, one thread", "OpenBLAS"
COPIES = "its copies at once"  # what the cores can give: one copy of the one-thread program on each
BLAS_SWITCH = "USE_BLAS"  # a kernel that has a form with BLAS calls keeps it under this macro
_GCC = ("gcc", "-O3", "-march=native")
_CLANG = ("clang-19", "-O3", "-march=native")
_LEAST_ROUNDS = 3
_RACE_SECONDS = 45  # after which a slow kernel gets no more than the least number of rounds
_RUN_SECONDS = 600


class Failure(Exception):
    """One kernel has no result; the others still can."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    libraries: tuple[str, ...] = ()

    def build(self, source: Path, binary: Path, *flags: str) -> Path:
        _run([*self.command, *flags, "-I", SUITE, source, *self.libraries, "-lm", "-o", binary])
        return binary

    def works(self, folder: Path) -> bool:
        probe = folder / "probe.c"
        probe.write_text(
            f"#ifdef {BLAS_SWITCH}\n#include <cblas.h>\n#endif\n"
            "int main(int count, char **words) { while (count--) words[count] = 0; return 0; }\n"
        )
        try:
            self.build(probe, folder / "probe")
        except Failure:
            return False
        return True


def gcc(threads: int = 1) -> Compiler:
    return Compiler((*_GCC, "-fopenmp") if threads > 1 else _GCC)


def peers(threads: int) -> dict[str, Compiler]:
    """Polly and Graphite may use the threads too."""
    polly, graphite = (*_CLANG, "-mllvm", "-polly"), (*_GCC, "-floop-nest-optimize")
    if threads > 1:
        polly += ("-mllvm", "-polly-parallel")
        graphite += ("-floop-parallelize-all", f"-ftree-parallelize-loops={threads}")
    return {
        "clang": Compiler(_CLANG),
        "Polly": Compiler(polly, ("-lgomp",) if threads > 1 else ()),
        "Graphite": Compiler(graphite),
        BLAS: Compiler((*_GCC, f"-D{BLAS_SWITCH}"), ("-lopenblas",)),
    }


def check_exact(original: Path, tuned: Path, threads: int) -> None:
    digests = {
        _run([gcc(threads).build(file, tuned.with_name("exact"), "-ffp-contract=off")], threads).stdout
        for file in (original, tuned)
    }
    if len(digests) > 1:
        raise Failure("with contraction off, the patched program's output is not the original's")


def race(binaries: dict[str, Path], rounds: int, threads: int) -> dict[str, list[float]]:
    """Each program's seconds in each round. The order turns, so that none always follows the same one."""
    names, started = list(binaries), time.monotonic()
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for done in range(rounds):
        if done >= _LEAST_ROUNDS and time.monotonic() - started > _RACE_SECONDS:
            break
        turn = done % len(names)
        for name in names[turn:] + names[:turn]:
            copies = threads if name == COPIES else 1
            with ThreadPoolExecutor(copies) as pool:
                runs = pool.map(lambda binary: _run([binary], threads), [binaries[name]] * copies)
            seconds[name].append(max(float(run.stderr.split()[-1]) for run in runs) / copies)
    return seconds


def _run(command: list[str | Path], threads: int = 1) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    if threads > 1:  # or a new thread shares its parent's core for as long as these kernels take
        environment.setdefault("OMP_PROC_BIND", "true")
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=_RUN_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    if done.returncode:
        raise Failure(f"{command[0]} exited with status {done.returncode}: {done.stderr.strip()[-300:]}")
    return done
