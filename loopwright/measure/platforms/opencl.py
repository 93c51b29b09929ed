"""OpenCL, on a GPU where there is one and otherwise on whatever device a driver offers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from loopwright.backends.design import Design, runtime_file
from loopwright.backends.gpu.space import Space
from loopwright.backends.gpu.translation import COMMON_HEADERS
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.platforms.base import Platform, Tools
from loopwright.sandbox import Limits

_PROBE_SECONDS = 60.0
_SETTINGS = ("LOOPWRIGHT_OPENCL_DEVICE", "LOOPWRIGHT_OPENCL_COPY")
_NO_HEADERS = "OpenCL's headers and loader, to build OpenCL ports: apt install ocl-icd-opencl-dev"
_NO_DEVICE = "an OpenCL device, to run them: install your GPU's driver, or apt install pocl-opencl-icd"

_RULES = """\
LDLIBS += -lOpenCL -lpthread
# The host's part only makes calls, so it gains nothing from the flags that the loop was built with.
OPENCL_CFLAGS = -std=gnu99 -O1 -fPIC
lw_opencl.o check/lw_opencl.o: lw_opencl.c lw_opencl.h lw_launch.h lw_staging.h
\t$(CC) $(OPENCL_CFLAGS) $(DEFINES) -c $< -o $@
# The kernels are compiled when the program runs, from this copy of their text.
%_source.h: %.cl
\tsed -e 's/[\\\\"]/\\\\&/g' -e 's/.*/"&\\\\n"/' $< > $@
{objects}
.PHONY: device clean-opencl
check: device
device: check/lw_device
\t@device=$$(check/lw_device) && echo "OpenCL runs on: $$device"
check/lw_device: lw_opencl.c lw_opencl.h lw_launch.h lw_staging.h
\t$(CC) $(OPENCL_CFLAGS) -DLW_DESCRIBE $< $(LDLIBS) -o $@
clean: clean-opencl
clean-opencl:
\trm -f {sources} check/lw_device
"""
_OBJECT = """\
{name}.o check/{name}.o: {name}.c {name}_source.h lw_opencl.h lw_launch.h
\t$(CC) $(OPENCL_CFLAGS) $(DEFINES) -c $< -o $@
"""
_EXPLANATION = """\
The kernels are in {kernels}. Building needs OpenCL's headers and loader; link with
`-lOpenCL -lpthread -lm`. A GPU is used if there is one, and otherwise any other device: `make device` says
which. Set `LOOPWRIGHT_OPENCL_DEVICE` to part of a name to choose another. The first call compiles the
kernels, and later calls reuse them and the buffers. If the device fails, one line goes to stderr and the
original loop runs.
"""


class OpenCL(Platform):
    name = "opencl"

    @cached_property
    def tools(self) -> Tools:
        with self.runner.scratch() as folder:
            for name in ("lw_opencl.c", "lw_opencl.h", *COMMON_HEADERS):
                (folder / name).write_text(runtime_file(name))
            building = [
                "cc",
                "-std=gnu99",
                "-DLW_DESCRIBE",
                "lw_opencl.c",
                "-lOpenCL",
                "-lpthread",
                "-o",
                "probe",
            ]
            limits, settings = Limits(_PROBE_SECONDS), {**self.environment(), "TMPDIR": str(folder)}
            try:
                if self.runner.run(building, cwd=folder, limits=limits, env=settings).status != "ok":
                    return Tools(False, False, "no OpenCL", missing=(_NO_HEADERS, _NO_DEVICE))
                outcome = self.runner.run([str(folder / "probe")], cwd=folder, limits=limits, env=settings)
            except FileNotFoundError:
                return Tools(False, False, "no OpenCL", missing=("cc, to build ports: apt install gcc",))
        device = outcome.stdout.decode(errors="replace").strip()
        if outcome.status != "ok" or not device:
            return Tools(True, False, "OpenCL, with no device", missing=(_NO_DEVICE,))
        return Tools(True, True, device.rpartition(", through ")[2], device)

    @cached_property
    def _space(self) -> Space:
        return Space("opencl", processor=(self.tools.device or "").startswith("CPU"), sized=self.tools.runs)

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return self._space.designs(kernel, sizes)

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return self._space.neighbours(best, sizes)

    def rules(self, designs: Sequence[Design]) -> str:
        names = [design.kernel.name for design in designs]
        objects = "".join(_OBJECT.format(name=name) for name in names)
        return _RULES.format(objects=objects, sources=" ".join(f"{name}_source.h" for name in names))

    def environment(self) -> Mapping[str, str]:
        """A job's harnesses all start in its scratch folder, so there they share what PoCL has compiled."""
        chosen = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
        return {**chosen, "POCL_CACHE_DIR": "./pocl-cache", "POCL_MAX_PTHREAD_COUNT": str(self.threads)}

    def explain(self, designs: Sequence[Design]) -> str:
        return _EXPLANATION.format(kernels=", ".join(f"`{design.kernel.name}.cl`" for design in designs))
