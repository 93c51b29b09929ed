"""CUDA: tuned on a GPU where there is one, and otherwise checked by emulation on the processor."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from loopwright.backends.design import Design
from loopwright.backends.gpu.host_files import CUDA_RUNTIME
from loopwright.backends.gpu.space import Space
from loopwright.frontend.source.compiler import first_error
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.inputs.sizes import USUAL_WORK
from loopwright.measure.platforms.base import Platform, Tools, Trial, inherited_variables
from loopwright.measure.platforms.gpu_usage import usage
from loopwright.measure.verdict import Figures, Verdict
from loopwright.sandbox import Outcome

EMULATED = "CPU, emulating CUDA"
_SECONDS = 180.0
_SETTINGS = ("CUDA_VISIBLE_DEVICES", "LOOPWRIGHT_CUDA_OVERLAP")
_EMULATED_WORK, _GPU_WORK = 3e6, 5 * USUAL_WORK
_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvhost-ctrl", "/dev/nvgpu")
_NO_NVCC = "nvcc, to compile CUDA ports for a GPU: install NVIDIA's CUDA Toolkit, and put it on PATH"
_NO_GPU = "an NVIDIA GPU with its driver, to time and tune CUDA ports"
_NO_CXX = "g++, to check CUDA ports without a GPU: apt install g++"

_NVCC_FLAGS = "-O3 --prec-div=true --prec-sqrt=true --ftz=false -Xcompiler -fPIC"

_PROBE = """\
#include <stdio.h>
__global__ void nothing() {}
int main() {
    cudaDeviceProp device;
    nothing<<<1, 1>>>();
    cudaError_t status = cudaGetLastError();
    if (!status) status = cudaDeviceSynchronize();
    if (!status) status = cudaGetDeviceProperties(&device, 0);
    puts(status ? cudaGetErrorString(status) : device.name);
    return status != cudaSuccess;
}
"""
_RULES = """\
NVCC = nvcc
HAS_NVCC := $(shell command -v $(NVCC))
# Where `make check` runs the kernels: gpu or emulation. After changing it, `make clean`.
ifndef CUDA_RUN
CUDA_RUN := $(if $(and $(HAS_NVCC),$(shell nvidia-smi -L 2>/dev/null | grep '^GPU')),gpu,emulation)
endif
# Without a GPU to ask, nvcc's default is code that any newer GPU's driver can translate.
CUDA_ARCH = $(if $(filter gpu,$(CUDA_RUN)),-arch=native)
# Code for this GPU alone would not run on another kind, so the port also holds PTX, which drivers translate.
OLDEST = $(firstword $(shell $(NVCC) --list-gpu-arch))
CUDA_PTX = $(if $(CUDA_ARCH),-gencode arch=$(OLDEST)$(COMMA)code=$(OLDEST) -Wno-deprecated-gpu-targets)
COMMA = ,
NVCCFLAGS = $(CUDA_ARCH) {flags}
EMULATE = $(CXX) -x c++ -std=gnu++14 -O1 -ffp-contract=off -fno-strict-aliasing -fPIC
EMULATE += -fsanitize=bounds -Wno-unknown-pragmas
CUDA_HEADERS = {headers}
LDLIBS += -lpthread
LINK = $(if $(HAS_NVCC),$(NVCC) $(CUDA_ARCH),$(CXX))
ifneq ($(CUDA_RUN),gpu)
check/%_ported.so: LINK = $(CXX)
endif
{objects}
.PHONY: device
check: device
device:
ifeq ($(CUDA_RUN),gpu)
\t@echo "CUDA runs on the GPU."
else
\t@echo "CUDA is emulated on this processor, not run on a GPU: results are checked, speed is not."
endif
"""
_OBJECT = """\
{name}.o: {name}.cu $(CUDA_HEADERS)
ifneq ($(HAS_NVCC),)
\t$(NVCC) $(NVCCFLAGS) $(CUDA_PTX) --fmad={fused} -c $< -o $@
else
\t@echo "There is no nvcc, so $@ only emulates CUDA on the processor."
\t$(EMULATE) -c $< -o $@
endif
check/{name}.o: {name}.cu $(CUDA_HEADERS)
ifeq ($(CUDA_RUN),gpu)
\t$(NVCC) $(NVCCFLAGS) --fmad={fused} $(DEFINES) -c $< -o $@
else
\t$(EMULATE) $(DEFINES) -c $< -o $@
endif
"""
_CMAKE = """\
# nvcc is run by a command of our own, so that your project need not enable the language CUDA.
find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)
set(LOOPWRIGHT_CUDA_ARCH -arch=all-major CACHE STRING "nvcc's options for the GPUs to build for")
function(add_kernel name fused)
    set(object "${{CMAKE_CURRENT_BINARY_DIR}}/${{name}}.o")
    add_custom_command(OUTPUT "${{object}}" VERBATIM
        COMMAND "${{CUDAToolkit_NVCC_EXECUTABLE}}" ${{LOOPWRIGHT_CUDA_ARCH}} -Wno-deprecated-gpu-targets
            {flags} --fmad=${{fused}}
            -c "${{CMAKE_CURRENT_SOURCE_DIR}}/${{name}}.cu" -o "${{object}}"
        DEPENDS ${{name}}.cu {headers})
    target_sources(${{port}} PRIVATE "${{object}}")
endfunction()
{kernels}
target_link_libraries(${{port}} PUBLIC CUDA::cudart_static Threads::Threads stdc++)
"""
_EXPLANATION = """\
The kernels and their host code are in {kernels}. `make` compiles them with nvcc; link with nvcc too, or with
`-lcudart -lstdc++`. `make check` runs them on the GPU if this machine has one, and otherwise on the processor
through `lw_emulation.h`, which checks results but says nothing of speed. It says which, and `CUDA_RUN=gpu` or
`CUDA_RUN=emulation` chooses. If the device fails, one line goes to stderr and the original loop runs.
"""
_UNTUNED = (
    "\nThere was no GPU where this was ported, so its launch shapes are a guess that was never timed.\n"
)


class CUDA(Platform):
    name = "cuda"
    data_prefix = "lw_cuda"

    def _run(self, command: Sequence[str], folder: Path, seconds: float = _SECONDS) -> Outcome | None:
        return self.run(command, folder, seconds, **inherited_variables(*_SETTINGS))

    def _answer(self, command: Sequence[str], folder: Path) -> str | None:
        outcome = self._run(command, folder)
        return outcome.stdout.decode(errors="replace").strip() if outcome and outcome.status == "ok" else None

    def _gpu(self, folder: Path) -> tuple[str | None, str]:
        """The GPU's name once a kernel has run on it; or else why none did, if there is a driver."""
        if not any(Path(driver).exists() for driver in _DRIVERS):
            return None, ""
        (folder / "probe.cu").write_text(_PROBE)
        built = self._run(["nvcc", "-arch=native", "probe.cu", "-o", "probe"], folder)
        if built is None or built.status != "ok":
            return None, f" ({first_error(built)})" if built else ""
        ran = self._run([str(folder / "probe")], folder)
        said = ran.stdout.decode(errors="replace").strip() if ran else ""
        return (said, "") if ran and ran.status == "ok" else (None, f" ({said or 'it does not answer'})")

    @cached_property
    def tools(self) -> Tools:
        with self.runner.scratch() as folder:
            release = re.search(r"release ([\d.]+)", self._answer(["nvcc", "--version"], folder) or "")
            gpu, trouble = self._gpu(folder) if release else (None, "")
            if release and gpu:
                return Tools(True, True, f"nvcc {release[1]}", f"GPU ({gpu}), through CUDA {release[1]}")
            version = self._answer(["g++", "-dumpfullversion"], folder)
        found = [f"nvcc {release[1]}"] if release else []
        found += [f"emulation by g++ {version}"] if version else []
        lacks = {_NO_NVCC: not release, _NO_GPU + trouble: True, _NO_CXX: not version}
        missing = [tool for tool, lacking in lacks.items() if lacking]
        device = EMULATED if version else None
        return Tools(bool(version), bool(version), ", ".join(found) or "no CUDA", device, tuple(missing))

    @cached_property
    def timed(self) -> bool:  # type: ignore[override]
        return self.tools.device not in (None, EMULATED)

    @cached_property
    def work(self) -> float:  # type: ignore[override]
        return _GPU_WORK if self.timed else _EMULATED_WORK

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        """Emulation cannot tell which design is faster, so it gets the best guess and one to fall back on."""
        designs = Space("cuda", processor=False, sized=self.timed).designs(kernel, sizes)
        return designs if self.timed else islice(designs, 2)

    def neighbours(self, best: Design, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return Space("cuda", processor=False).neighbours(best, sizes)

    def rules(self, designs: Sequence[Design]) -> str:
        kernels = [design.kernel for design in designs]
        objects = (_OBJECT.format(name=each.name, fused=str(each.reassociate).lower()) for each in kernels)
        return _RULES.format(objects="".join(objects), headers=" ".join(CUDA_RUNTIME), flags=_NVCC_FLAGS)

    def cmake(self, designs: Sequence[Design]) -> str:
        kernels = (f"add_kernel({d.kernel.name} {str(d.kernel.reassociate).lower()})" for d in designs)
        return _CMAKE.format(flags=_NVCC_FLAGS, headers=" ".join(CUDA_RUNTIME), kernels="\n".join(kernels))

    def environment(self) -> Mapping[str, str]:
        return {**inherited_variables(*_SETTINGS), "CUDA_RUN": "gpu" if self.timed else "emulation"}

    def assess(self, trials: Sequence[Trial], deadline: float) -> None:
        """Compiles designs with nvcc until one builds. That one is written, so no later one is compiled."""
        wanted = self.tools.detail.startswith("nvcc")
        for number, trial in enumerate(trials):
            method = "results checked by emulation; never run on a GPU, so there is no time"
            if wanted:
                seconds = max(deadline - time.monotonic(), _SECONDS if number < 2 else 1)
                target = f"{trial.design.kernel.name}.o"
                outcome = self._run(["make", "-s", "CUDA_RUN=emulation", target], trial.folder, seconds)
                if outcome and outcome.status != "ok":
                    trial.verdict = Verdict("compile_error", detail=f"nvcc: {first_error(outcome)}")
                    continue
                wanted, method = False, f"compiled by {self.tools.detail.partition(',')[0]}; {method}"
            trial.figures = Figures("simulated", EMULATED, method=method)

    def explain(self, designs: Sequence[Design]) -> str:
        kernels = ", ".join(f"`{design.kernel.name}.cu`" for design in designs)
        return _EXPLANATION.format(kernels=kernels) + ("" if self.timed else _UNTUNED) + usage(self, designs)
