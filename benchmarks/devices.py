"""What the OpenCL and CUDA benchmarks share: calling generated code, and timing contenders in turns."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from loopwright.ir.kernel import Kernel
from loopwright.ir.types import DOUBLE, FLOAT
from loopwright.sandbox import Runner
from loopwright.tuning.candidates.ports.regions import bindings
from loopwright.tuning.load_source import open_request
from loopwright.tuning.preparation.prepared_file import PreparedFile, with_platforms
from loopwright.tuning.request import Options, Request

HERE = Path(__file__).resolve().parent
REFERENCES = HERE / "references"
Call = Callable[[], int]


@dataclass(frozen=True)
class Times:
    """A round each: seconds in the kernels and for the call, and bytes a second to and from the device."""

    kernels: list[float] = field(default_factory=list)
    calls: list[float] = field(default_factory=list)
    uploads: list[float] = field(default_factory=list)
    downloads: list[float] = field(default_factory=list)


def kernel_of(application: str, function: str, platform: str, reassociate: bool = False) -> Kernel:
    """Of a function in `ports`, after the rules that a port would apply."""
    path, runner = HERE / "ports" / f"{application}.c", Runner()
    drivers = (str(HERE / "kernels"),)  # where `driver.h` is
    options = Options(function=function, to=platform, reassociate=reassociate, include_dirs=drivers)
    request, platforms = with_platforms(
        Request(path.read_bytes(), path.name, path.parent, path.parent, options), runner
    )
    (task,), _ = PreparedFile(request, open_request(request, runner), platforms, runner, None).tasks()
    return next(bindings(task, "port")).kernel


def run(command: Sequence[object], folder: Path) -> None:
    if subprocess.run(list(map(str, command)), cwd=folder, check=False).returncode:
        raise SystemExit(f"{command[0]} failed")


def built(command: Sequence[object], folder: Path) -> ctypes.CDLL:
    """The library may call `loopwright_note`."""
    _noted()
    run([*command, "-o", "all.so"], folder)
    return ctypes.CDLL(str(folder / "all.so"))


@cache
def _noted() -> Callable[[bytes], float]:
    with tempfile.TemporaryDirectory() as folder:
        run(["cc", "-shared", "-fPIC", REFERENCES / "notes.c", "-o", "notes.so"], Path(folder))
        function = ctypes.CDLL(f"{folder}/notes.so", ctypes.RTLD_GLOBAL).noted
    function.restype = ctypes.c_double
    return function


def entry(
    library: ctypes.CDLL, kernel: Kernel, numbers: Mapping[str, float], arrays: Mapping[str, Any]
) -> Call:
    kinds = {FLOAT: ctypes.c_float, DOUBLE: ctypes.c_double}
    passed: list[Any] = [kinds.get(s.type, ctypes.c_long)(numbers[s.name]) for s in kernel.scalars]
    passed += [ctypes.c_void_p(arrays[array.name].ctypes.data) for array in kernel.arrays]
    return lambda: int(getattr(library, kernel.name)(*passed))


def raced(calls: Sequence[Call], rounds: int, restore: Callable[[], None] = lambda: None) -> list[Times]:
    """Their order is reversed from round to round."""
    found, noted = [Times() for _ in calls], _noted()
    for number in range(rounds):
        for call, times in list(zip(calls, found, strict=True))[:: -1 if number % 2 else 1]:
            restore()
            started = time.perf_counter()
            if call():
                raise SystemExit("a call failed, so there are no figures")
            times.calls.append(time.perf_counter() - started)
            times.kernels.append(noted(b"kernel_seconds"))
            for rates, way in ((times.uploads, b"upload"), (times.downloads, b"download")):
                if moved := noted(way + b"_bytes"):
                    rates.append(moved / noted(way + b"_seconds"))
    return found


def ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return median(a / b for a, b in zip(slow, fast, strict=True))
