"""MPI, with all ranks on this machine.

The harness knows nothing of ranks. The port's runtime is preloaded into it, and so keeps every rank but the
first from its `main`; those load whichever design rank 0 then calls.
"""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from loopwright.backends.design import Design
from loopwright.backends.mpi import designs as translator
from loopwright.errors import InputError
from loopwright.folders import write_folder
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.build.toolchain import runtime_source
from loopwright.measure.platforms.base import Platform, Tools

_SECONDS = 120.0
_FOLDER = "mpi"  # within the one that the harness starts in
_PRELOADED = f"./{_FOLDER}/lw_mpi.so"
_INSTALL = "on Debian, `apt-get install mpich libmpich-dev`"
# The default MPI comes first. Debian makes that Open MPI where both are installed, which no sandbox can run.
_COMPILERS = ("mpicc", "mpicc.mpich")
# Unless told otherwise, Open MPI starts no more ranks than there are cores, whatever their hardware threads,
# binds each to one, and refuses root, as in a container. Version 5 reads PRTE_*. MPICH ignores all of these.
OPEN_MPI_SETTINGS = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
_JOB_SETTINGS = {
    # UCX, which carries MPICH's messages, would log among the harness's answers and catch its crashes.
    "UCX_LOG_FILE": "stderr",
    "UCX_ERROR_SIGNALS": "",
    "HWLOC_COMPONENTS": "-opencl,-gl",  # no rank needs to load the drivers of GPUs and displays
    # Open MPI stays off the network.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
# Where Open MPI keeps files that a killed job would leave behind.
_FOLDER_SETTINGS = ("TMPDIR", "OMPI_MCA_btl_vader_backing_directory")
_PROBE = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static __attribute__((constructor)) void probe(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int one = 1, ranks = 0, length;
    unsetenv("LD_PRELOAD"); /* or a helper program that MPI starts would run this too, without end */
#ifdef OPEN_MPI
    if (getenv("PMI_FD")) /* it does not speak MPICH's protocol, and would start each rank alone */
        _exit(0);
#endif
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
# So that Open MPI starts any number of ranks, for any user.
MPI_ENVIRONMENT = {settings}
LAUNCH = env $(MPI_ENVIRONMENT) $(MPIEXEC) -n $(RANKS) env LD_PRELOAD=./check/lw_mpi.so

{kernels}lw_mpi.o: $(MPI_RUNTIME)
\t$(MPICC) -O2 -fPIC $(MPI_CFLAGS) -c $< -o $@
# A check loads the port on rank 0 alone, so the runtime is preloaded into every rank rather than linked.
check: check/lw_mpi.so
check/lw_mpi.so: $(MPI_RUNTIME)
\t$(MPICC) -O2 -fPIC -shared -DLW_MPI_PRELOADED $< -lm -ldl -o $@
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
on another number of ranks. Open MPI's `mpiexec` needs `--oversubscribe` for more ranks than there are cores.
"""


@dataclass(frozen=True, slots=True)
class _Installation:
    tools: Tools
    compiler: str
    mpiexec: str | None = None  # where the launcher of `ranks.c` does not suit it, as with any but MPICH


class MPI(Platform):
    name = "mpi"
    first_run_seconds = 10.0  # only the ranks start
    _folder: Path | None = None  # that the harness starts in

    @property
    def tools(self) -> Tools:
        return self._installation.tools

    @cached_property
    def _installation(self) -> _Installation:
        """The first installation of MPI whose ranks start, or else the default one."""
        tried = []
        for compiler in _COMPILERS:
            tried.append(self._probe(compiler))
            if tried[-1].tools.runs:
                return tried[-1]
        return tried[0]

    def _probe(self, compiler: str) -> _Installation:
        with self.runner.scratch() as folder:
            if fault := self._build(compiler, folder, {"lw_mpi.c": _PROBE}, "-O0"):
                lack = f"MPI's compiler, which builds a port, does not work ({fault}); {_INSTALL}"
                return _Installation(Tools(False, False, "no MPI", missing=(lack,)), compiler)
            for mpiexec in (None, compiler.replace("mpicc", "mpiexec")):
                said, fault = self._run([*_launcher(2, mpiexec), "true"], folder)
                if said and not fault:
                    version = " ".join(said.splitlines()[-1].replace("Version:", "").split())
                    tools = Tools(builds=True, runs=True, detail=version, device="CPU")
                    return _Installation(tools, compiler, mpiexec)
        lack = f"MPI does not start two ranks, which run a port ({fault or 'each is alone'}); "
        if self.runner.confined:
            lack += "the sandbox has no network, and only MPICH starts without one: "
        return _Installation(Tools(True, False, "mpicc", missing=(lack + _INSTALL,)), compiler)

    def _run(self, command: Sequence[str], folder: Path) -> tuple[str, str | None]:
        """Returns a command's output, and what went wrong if it failed."""
        if (outcome := self.run(command, folder, _SECONDS, **_environment(folder))) is None:
            return "", f"there is no `{command[0]}`"
        fault = None if outcome.status == "ok" else _first_paragraph(outcome.complaint())
        return outcome.stdout.decode(errors="replace").strip(), fault

    def _build(self, compiler: str, folder: Path, runtime: Mapping[str, str], level: str) -> str | None:
        """Makes what `_launcher` names, or says what went wrong."""
        texts = {**runtime, "ranks.c": runtime_source("ranks.c")}
        write_folder(folder, {f"{_FOLDER}/{name}": text.encode() for name, text in texts.items()})
        flags = [level, "-fPIC", "-shared", "-DLW_MPI_PRELOADED"]
        library = [compiler, *flags, f"{_FOLDER}/lw_mpi.c", "-lm", "-ldl", "-o", _PRELOADED]
        program = ["cc", f"{_FOLDER}/ranks.c", "-o", f"{_FOLDER}/ranks"]
        return self._run(library, folder)[1] or self._run(program, folder)[1]

    def prepare(self, folder: Path) -> None:
        self._folder = folder
        if fault := self._build(self._installation.compiler, folder, translator.runtime(), "-O2"):
            raise InputError(f"this machine's MPI cannot build the runtime of a port: {fault}")

    def launcher(self) -> tuple[str, ...]:
        return _launcher(self.threads, self._installation.mpiexec)

    def environment(self) -> Mapping[str, str]:
        return _environment(self._folder)

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return translator.designs(kernel, sizes, self.threads)

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return translator.neighbours(best, sizes, self.threads)

    def rules(self, designs: Sequence[Design]) -> str:
        kernels = "".join(_KERNEL.format(name=design.kernel.name) for design in designs)
        settings = " \\\n    ".join(f"{name}={value}" for name, value in OPEN_MPI_SETTINGS.items())
        runtime = " ".join(translator.RUNTIME)
        return _RULES.format(ranks=self.threads, runtime=runtime, settings=settings, kernels=kernels)

    def explain(self, designs: Sequence[Design]) -> str:
        return _EXPLANATION.format(install=_INSTALL, ranks=self.threads)


def _launcher(ranks: int, mpiexec: str | None) -> tuple[str, ...]:
    if mpiexec:
        return mpiexec, "-n", str(ranks), "env", f"LD_PRELOAD={_PRELOADED}"
    return f"./{_FOLDER}/ranks", str(ranks), _PRELOADED


def _environment(folder: Path | None) -> dict[str, str]:
    folders = dict.fromkeys(_FOLDER_SETTINGS, str(folder)) if folder else {}
    return OPEN_MPI_SETTINGS | _JOB_SETTINGS | folders


def _first_paragraph(complaint: str) -> str:
    """The first message, on one line. Open MPI puts each of its messages between lines of dashes."""
    paragraphs = filter(str.strip, re.split(r"(?m)^[-=* ]*$", complaint))
    return textwrap.shorten(next(paragraphs, complaint), 200, placeholder=" ...")
