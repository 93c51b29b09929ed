"""One toolchain for each kind of target."""

from importlib import import_module

from loopwright.measure.platforms.base import Platform
from loopwright.sandbox import Runner

# Each is a module here, and the class in it. A job loads only its own.
PLATFORMS = {
    "openmp": "OpenMP",
    "mpi": "MPI",
    "opencl": "OpenCL",
    "cuda": "CUDA",
    "hls": "HLS",
    "verilog": "Verilog",
}


def platform_for(name: str, runner: Runner, threads: int) -> Platform:
    kind: type[Platform] = getattr(import_module(f"{__name__}.{name}"), PLATFORMS[name])
    return kind(runner, threads)
