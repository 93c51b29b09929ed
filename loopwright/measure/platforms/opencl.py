"""OpenCL, on a GPU where there is one and otherwise on whatever device a driver offers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from loopwright.backends.design import Design, runtime_file
from loopwright.backends.gpu.host_files import OPENCL_RUNTIME
from loopwright.backends.gpu.space import Space
from loopwright.backends.gpu.translation import Settings, design_of
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.platforms.base import Platform, Tools, inherited_variables
from loopwright.measure.platforms.gpu_usage import usage

_FOR_GPU = "_for_gpu"
_SETTINGS = ("LOOPWRIGHT_OPENCL_DEVICE", "LOOPWRIGHT_OPENCL_COPY")
_NO_HEADERS = "OpenCL's headers and loader, to build OpenCL ports: apt install ocl-icd-opencl-dev"
_NO_DEVICE = "an OpenCL device, to run them: install your GPU's driver, or apt install pocl-opencl-icd"

_RULES = """\
LDLIBS += -lOpenCL -lpthread
# The host's part only makes calls, so it gains nothing from the flags that the loop was built with.
OPENCL_CFLAGS = -std=gnu99 -O1 -fPIC
OPENCL_RUNTIME = {runtime}
lw_opencl.o check/lw_opencl.o: $(OPENCL_RUNTIME)
\t$(CC) $(OPENCL_CFLAGS) $(DEFINES) -c $< -o $@
# The kernels are compiled when the program runs, from this copy of their text.
%_source.h: %.cl
\tsed -e 's/[\\\\"]/\\\\&/g' -e 's/.*/"&\\\\n"/' $< > $@
{objects}
.PHONY: device clean-opencl
check: device
device: check/lw_device
\t@device=$$(check/lw_device) && echo "OpenCL runs on: $$device"
check/lw_device: $(OPENCL_RUNTIME)
\t$(CC) $(OPENCL_CFLAGS) -DLW_DESCRIBE $< $(LDLIBS) -o $@
clean: clean-opencl
clean-opencl:
\trm -f {sources} check/lw_device
"""
_OBJECT = """\
{name}.o check/{name}.o: {name}.c {included} lw_opencl.h lw_launch.h
\t$(CC) $(OPENCL_CFLAGS) $(DEFINES) -c $< -o $@
"""
_CMAKE = """\
find_package(OpenCL REQUIRED)
find_package(Threads REQUIRED)
# The kernels are compiled when the program runs, from a copy of their text. The code that includes the copy
# is compiled beside it, so as not to find one that `make` has left here.
foreach(name {programs})
    file(READ ${{name}}.cl text HEX)
    string(REGEX REPLACE "(..)" [[\\\\x\\1]] text "${{text}}")
    file(CONFIGURE OUTPUT ${{name}}_source.h CONTENT "\\"@text@\\"\\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${{name}}.cl)
    configure_file(${{name}}.c ${{name}}.c COPYONLY)
endforeach()
set(entries {entries})
list(TRANSFORM entries PREPEND "${{CMAKE_CURRENT_BINARY_DIR}}/")
set_source_files_properties(lw_opencl.c ${{entries}} PROPERTIES COMPILE_OPTIONS "-std=gnu99;-O1;-w"
    INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_SOURCE_DIR}}")
target_sources(${{port}} PRIVATE lw_opencl.c ${{entries}})
target_link_libraries(${{port}} PUBLIC OpenCL::OpenCL Threads::Threads)
"""
_TUNED_ON_CPU = """
It was tuned on a CPU. Any other device runs {kernels} instead: the usual shape for a GPU, which was
neither timed nor run when this was ported. `make check` checks it too. Port again on a GPU to tune for one.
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
    data_prefix = "lw_opencl"

    @cached_property
    def tools(self) -> Tools:
        with self.runner.scratch() as folder:
            for name in OPENCL_RUNTIME:
                (folder / name).write_text(runtime_file(name))
            building = ["cc", "-std=gnu99", "-DLW_DESCRIBE", "lw_opencl.c", "-lOpenCL", "-lpthread"]
            built = self.run([*building, "-o", "probe"], folder)
            if built is None or built.status != "ok":
                missing = (_NO_HEADERS, _NO_DEVICE) if built else ("cc, to build ports: apt install gcc",)
                return Tools(False, False, "no OpenCL", missing=missing)
            ran = self.run([str(folder / "probe")], folder, 60, **self.environment())
        device = ran.stdout.decode(errors="replace").strip() if ran and ran.status == "ok" else ""
        if not device:
            return Tools(True, False, "OpenCL, with no device", missing=(_NO_DEVICE,))
        return Tools(True, True, device.rpartition(", through ")[2], device)

    @cached_property
    def _space(self) -> Space:
        return Space("opencl", processor=(self.tools.device or "").startswith("CPU"), sized=self.tools.runs)

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return self._for_any_device(self._space.designs(kernel, sizes), kernel, sizes)

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return self._for_any_device(self._space.neighbours(best, sizes), best.kernel, sizes)

    def _for_any_device(
        self, designs: Iterable[Design], kernel: Kernel, sizes: Mapping[Symbol, int]
    ) -> Iterator[Design]:
        """A CPU's designs have one thread to a block, so each comes with the first guess for a GPU."""
        if not self._space.processor:
            yield from designs
            return
        renamed = replace(kernel, name=kernel.name + _FOR_GPU)
        for_gpu = next(Space("opencl", processor=False).designs(renamed, sizes))
        for design in designs:
            assert isinstance(design.settings, Settings)
            yield design_of("opencl", design.settings, sizes, for_gpu)

    def rules(self, designs: Sequence[Design]) -> str:
        objects = ""
        for design in designs:
            first, *others = _programs([design])
            included = [f"{first}_source.h", *(f"{name}.c {name}_source.h" for name in others)]
            objects += _OBJECT.format(name=first, included=" ".join(included))
        sources = " ".join(f"{name}_source.h" for name in _programs(designs))
        return _RULES.format(runtime=" ".join(OPENCL_RUNTIME), objects=objects, sources=sources)

    def other_settings(self, design: Design) -> Mapping[str, str]:
        return {"in its shape for GPUs": "LOOPWRIGHT_OPENCL_SHAPE=gpu"} if _for_gpus([design]) else {}

    def cmake(self, designs: Sequence[Design]) -> str:
        entries = " ".join(f"{design.kernel.name}.c" for design in designs)
        return _CMAKE.format(programs=" ".join(_programs(designs)), entries=entries)

    def environment(self) -> Mapping[str, str]:
        """A job's harnesses all start in its scratch folder, so there they share what PoCL has compiled."""
        chosen = inherited_variables(*_SETTINGS)
        return {**chosen, "POCL_CACHE_DIR": "./pocl-cache", "POCL_MAX_PTHREAD_COUNT": str(self.threads)}

    def explain(self, designs: Sequence[Design]) -> str:
        text = _EXPLANATION.format(kernels=", ".join(f"`{design.kernel.name}.cl`" for design in designs))
        if others := _for_gpus(designs):
            text += _TUNED_ON_CPU.format(kernels=", ".join(f"`{name}.cl`" for name in others))
        return text + usage(self, designs)


def _for_gpus(designs: Sequence[Design]) -> list[str]:
    return [name for each in designs if f"{(name := each.kernel.name + _FOR_GPU)}.cl" in each.files]


def _programs(designs: Sequence[Design]) -> list[str]:
    """The names of the files of kernels, without `.cl`."""
    return [*(design.kernel.name for design in designs), *_for_gpus(designs)]
