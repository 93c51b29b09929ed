"""MPI, with all ranks on this machine.

The harness knows nothing of ranks. The port's runtime is preloaded into it, and so keeps every rank but the
first from its `main`; those load whichever design rank 0 then calls.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from loopwright.backends.design import Design
from loopwright.backends.mpi import designs as translator
from loopwright.errors import InputError
from loopwright.folders import write_folder
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.platforms.base import Platform, Tools
from loopwright.measure.toolchain import runtime_source
from loopwright.sandbox import Limits

_SECONDS = 120.0
_FOLDER = "mpi"  # within the one that the harness starts in
_PRELOADED = f"./{_FOLDER}/lw_mpi.so"
_INSTALL = "on Debian, `apt-get install mpich libmpich-dev`"
_PROBE = r"""
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static __attribute__((constructor)) void probe(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int one = 1, ranks = 0, length;
    MPI_Init(NULL, NULL);
    MPI_Get_library_version(version, &length);
    MPI_Reduce(&one, &ranks, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (ranks == 2)
        dprintf(1, "%.*s\n", (int)strcspn(version, ",\n"), version);
    _exit(MPI_Finalize());
}
"""
_RULES = """\
MPICC = mpicc
MPIEXEC = mpiexec
RANKS = {ranks}
# -DLW_MPI_MANUAL for a program that starts MPI itself; see lw_mpi.h.
MPI_CFLAGS =
MPI_RUNTIME = {runtime}
LINK = $(MPICC)
LDLIBS += -ldl
LAUNCH = $(MPIEXEC) -n $(RANKS) env LD_PRELOAD=./check/lw_mpi.so

{kernels}lw_mpi.o: $(MPI_RUNTIME)
\t$(MPICC) -O2 -fPIC $(MPI_CFLAGS) -c $< -o $@
# A check loads the port on rank 0 alone, so the runtime is preloaded into every rank rather than linked.
check: check/lw_mpi.so
check/lw_mpi.so: $(MPI_RUNTIME)
\t$(MPICC) -O2 -fPIC -shared $< -lm -ldl -o $@
check/lw_mpi.o:
\t$(CC) -w -c -x c /dev/null -o $@
"""
_KERNEL = "{name}.o check/{name}.o: {name}.c lw_mpi.h\n\t$(CC) $(CFLAGS) -std=gnu11 $(DEFINES) -c $< -o $@\n"
_EXPLANATION = """
It needs MPI's `mpicc` and `mpiexec`: {install}.

Link your program with the objects, and start it on any number of ranks:

    mpicc main.c *.o -lm -o program
    mpiexec -n {ranks} ./program

The program needs no change. Rank 0 runs it and owns its data; the other ranks never enter `main`, serve its
ported loops, and leave when it exits. Without `mpiexec` it runs as one rank. A program that starts MPI itself
needs `make MPI_CFLAGS=-DLW_MPI_MANUAL` and two calls, which `lw_mpi.h` describes. `make check RANKS=5` checks
on another number of ranks.
"""


class MPI(Platform):
    name = "mpi"
    first_run_seconds = 10.0  # only the ranks start

    @property
    def tools(self) -> Tools:
        return self._probed[0]

    @cached_property
    def _probed(self) -> tuple[Tools, bool]:
        """And whether only `mpiexec` starts its ranks, as with an MPI that is not MPICH."""
        with self.runner.scratch() as folder:
            if fault := self._build(folder, {"lw_mpi.c": _PROBE}, "-O0"):
                lack = f"MPI's compiler, which builds a port, does not work ({fault}); {_INSTALL}"
                return Tools(builds=False, runs=False, detail="no MPI", missing=(lack,)), False
            for foreign in (False, True):
                said, fault = self._run([*_launcher(2, foreign), "true"], folder)
                if said and not fault:
                    version = " ".join(said.splitlines()[-1].replace("Version:", "").split())
                    return Tools(builds=True, runs=True, detail=version, device="CPU"), foreign
        lack = f"MPI does not start two ranks, which run a port ({fault or 'each is alone'}); {_INSTALL}"
        return Tools(builds=True, runs=False, detail="mpicc", missing=(lack,)), False

    def _run(self, command: Sequence[str], folder: Path) -> tuple[str, str | None]:
        """What it printed, and what went wrong."""
        settings = {**self.environment(), "TMPDIR": str(folder)}
        try:
            outcome = self.runner.run(command, cwd=folder, limits=Limits(_SECONDS), env=settings)
        except FileNotFoundError:
            return "", f"there is no `{command[0]}`"
        fault = None if outcome.status == "ok" else outcome.complaint().splitlines()[0][:200]
        return outcome.stdout.decode(errors="replace").strip(), fault

    def _build(self, folder: Path, runtime: Mapping[str, str], level: str) -> str | None:
        """Makes what `_launcher` names, or says what went wrong."""
        texts = {**runtime, "ranks.c": runtime_source("ranks.c")}
        write_folder(folder, {f"{_FOLDER}/{name}": text.encode() for name, text in texts.items()})
        library = ["mpicc", level, "-fPIC", "-shared", f"{_FOLDER}/lw_mpi.c", "-lm", "-ldl", "-o", _PRELOADED]
        program = ["cc", f"{_FOLDER}/ranks.c", "-o", f"{_FOLDER}/ranks"]
        return self._run(library, folder)[1] or self._run(program, folder)[1]

    def prepare(self, folder: Path) -> None:
        if fault := self._build(folder, translator.runtime(), "-O2"):
            raise InputError(f"this machine's MPI cannot build the runtime of a port: {fault}")

    def launcher(self) -> tuple[str, ...]:
        return _launcher(self.threads, self._probed[1])

    def environment(self) -> Mapping[str, str]:
        # UCX, which carries MPICH's messages, would log among the harness's answers and catch its crashes.
        return {"UCX_LOG_FILE": "stderr", "UCX_ERROR_SIGNALS": ""}

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return translator.designs(kernel, sizes, self.threads)

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return translator.neighbours(best, sizes, self.threads)

    def rules(self, designs: Sequence[Design]) -> str:
        kernels = "".join(_KERNEL.format(name=design.kernel.name) for design in designs)
        return _RULES.format(ranks=self.threads, runtime=" ".join(translator.RUNTIME), kernels=kernels)

    def explain(self, designs: Sequence[Design]) -> str:
        return _EXPLANATION.format(install=_INSTALL, ranks=self.threads)


def _launcher(ranks: int, foreign: bool) -> tuple[str, ...]:
    if foreign:
        return "mpiexec", "-n", str(ranks), "env", f"LD_PRELOAD={_PRELOADED}"
    return f"./{_FOLDER}/ranks", str(ranks), _PRELOADED
