"""What the OpenCL and CUDA benchmarks share: calling generated code, and timing contenders in turns."""

import ctypes
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from loopwright.ir.kernel import Kernel
from loopwright.sandbox import Runner
from loopwright.tuning.opening import open_request
from loopwright.tuning.porting.regions import bindings
from loopwright.tuning.request import Options, Request
from loopwright.tuning.subjects import subjects_of

HERE = Path(__file__).resolve().parent
REFERENCES = HERE / "references"
Call = Callable[[], int]


@dataclass(frozen=True)
class Times:
    """A round each, in seconds."""

    kernels: list[float]
    calls: list[float]


def kernel_of(application: str, name: str, reassociate: bool = False) -> Kernel:
    path = HERE / "ports" / f"{application}.c"
    request = Request(
        path.read_bytes(), path.name, path.parent, path.parent, Options(reassociate=reassociate)
    )
    (subject,), _ = subjects_of(open_request(request, Runner()).found, request)
    return next(bindings(subject, name)).kernel


def run(command: Sequence[object], folder: Path) -> None:
    if subprocess.run(list(map(str, command)), cwd=folder, check=False).returncode:
        raise SystemExit(f"{command[0]} failed")


def built(command: Sequence[object], folder: Path) -> ctypes.CDLL:
    run([*command, "-o", "all.so"], folder)
    return ctypes.CDLL(str(folder / "all.so"))


def entry(
    library: ctypes.CDLL, kernel: Kernel, numbers: Mapping[str, int], arrays: Mapping[str, Any]
) -> Call:
    passed: list[Any] = [ctypes.c_long(numbers[symbol.name]) for symbol in kernel.scalars]
    passed += [ctypes.c_void_p(arrays[array.name].ctypes.data) for array in kernel.arrays]
    return lambda: int(getattr(library, kernel.name)(*passed))


def raced(library: ctypes.CDLL, calls: Sequence[Call], rounds: int) -> list[Times]:
    """Their order is reversed from round to round."""
    found = [Times([], []) for _ in calls]
    for number in range(rounds):
        for call, times in list(zip(calls, found, strict=True))[:: -1 if number % 2 else 1]:
            started = time.perf_counter()
            if call():
                raise SystemExit("a call failed, so there are no figures")
            times.calls.append(time.perf_counter() - started)
            times.kernels.append(ctypes.c_double.in_dll(library, "kernel_seconds").value)
    return found


def ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return median(a / b for a, b in zip(slow, fast, strict=True))
