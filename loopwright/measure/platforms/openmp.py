"""Threads on this machine's own cores, through the C compiler's OpenMP."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from loopwright.backends.design import Design
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.platforms.base import Platform, Tools

_PROBE = """\
#include <stdio.h>
int main(void) {
    int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
    threads++;
    return printf("%d %d", _OPENMP, threads) < 0;
}
"""
# By the date that `_OPENMP` gives.
_VERSIONS = {201107: "3.1", 201307: "4.0", 201511: "4.5", 201811: "5.0", 202011: "5.1", 202111: "5.2"}
_INSTALL = "install gcc, or libomp-dev for clang"
_RULES = """\
CFLAGS += -fopenmp
LDLIBS += -fopenmp
# What the port was timed with. An unbound thread may share its parent's core at first.
export OMP_NUM_THREADS ?= {threads}
export OMP_PROC_BIND ?= true
"""
_EXPLANATION = """\
Compile and link with `-fopenmp`; without it the loops run on one thread. The port was tuned for {threads}
threads, so run it with `OMP_NUM_THREADS={threads} OMP_PROC_BIND=true`. `make check OMP_NUM_THREADS=1` shows
what one thread gives. Other threads do not share the caller's floating-point modes and flags.
"""


class OpenMP(Platform):
    name = "openmp"

    @cached_property
    def tools(self) -> Tools:
        with self.runner.scratch() as folder:
            (folder / "probe.c").write_text(_PROBE)
            built = self.run(["cc", "-fopenmp", "probe.c", "-o", "probe"], folder)
            if built is None or built.status != "ok":
                fault = "cc cannot build OpenMP programs" if built else "there is no C compiler, cc"
                return Tools(False, False, "", missing=(f"{fault}; {_INSTALL}",))
            ran = self.run([str(folder / "probe")], folder, OMP_THREAD_LIMIT="2", OMP_DYNAMIC="false")
        date, _, threads = (ran.stdout if ran else b"").decode(errors="replace").partition(" ")
        if threads != "2":
            return Tools(True, False, "", missing=(f"an OpenMP program cannot start threads; {_INSTALL}",))
        return Tools(True, True, f"OpenMP {_VERSIONS.get(int(date), date)}", "CPU")

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        """There are no designs: the loops stay in their function, and a schedule's steps share them out."""
        return ()

    def rules(self, designs: Sequence[Design]) -> str:
        return _RULES.format(threads=self.threads)

    def environment(self) -> Mapping[str, str]:
        return {"OMP_PROC_BIND": "true"}

    def explain(self, designs: Sequence[Design]) -> str:
        return _EXPLANATION.format(threads=self.threads)
