"""What a CUDA port's calls cost: overlapped, from pinned memory, and with arrays that stay on the device.

    python benchmarks/transfers.py [CASE...] [--shrink 1]

It needs nvcc and an NVIDIA GPU, and prints no figures without them. `gpu.py` runs it too. Each program has
its first guess, built as a user builds it, and every way of calling it must give the same results.
"""

import argparse
import ctypes
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from devices import Call, built, entry, kernel_of, ratio

from loopwright.backends.gpu.space import Space
from loopwright.measure.platforms.cuda import CUDA
from loopwright.sandbox import Runner

_ROUNDS, _CHAIN = 15, 8
_NVCC = ["nvcc", "-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC", "--fmad=false"]
_HELPERS = """
#include <stddef.h>
extern "C" int pin(void *start, size_t bytes) { return cudaHostRegister(start, bytes, 0); }
extern "C" int unpin(void *start) { return cudaHostUnregister(start); }
extern "C" int copy(void *host, size_t bytes, int to_device) {
    static void *device;
    if (!device && cudaMalloc(&device, (size_t)1 << 30)) return 1;
    return to_device ? cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice)
                     : cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost);
}
"""
# The first size of each is the one that `--shrink` divides.
CASES: dict[str, dict[str, int]] = {
    "convolve": {"height": 8192, "width": 8192},
    "sobel": {"height": 16384, "width": 16384},
    "split_channels": {"count": 3 << 25},
    "dot": {"n": 1 << 27},
    "multiply": dict.fromkeys(("rows", "columns", "depth"), 4096),
}


class Program:
    def __init__(self, name: str, shrink: int) -> None:
        self.name, self._kernel = name, kernel_of(name, name, "cuda")
        self._numbers = {
            key: size // (1 if at else shrink) for at, (key, size) in enumerate(CASES[name].items())
        }
        self._sizes = {symbol: self._numbers[symbol.name] for symbol in self._kernel.scalars}
        self._design = next(Space("cuda", processor=False).designs(self._kernel, self._sizes))

    def build(self, scratch: Path) -> ctypes.CDLL:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for name, text in {**self._design.files, "helpers.cu": _HELPERS}.items():
            (folder / name).write_text(text)
        return built([*_NVCC, "port.cu", "helpers.cu"], folder)

    def _arrays(self) -> dict[str, np.ndarray]:
        random, arrays = np.random.default_rng(0), {}
        for array in self._kernel.arrays:
            count, element = int(array.high.evaluate(self._sizes)) + 1, array.element
            kind = f"{'f' if element.kind == 'float' else 'u'}{element.size}"
            arrays[array.name] = np.frombuffer(random.bytes(count), "u1").astype(kind)
        return arrays

    def row(self, library: ctypes.CDLL) -> str:
        start = self._arrays()
        plain, pinned = ({name: array.copy() for name, array in start.items()} for _ in range(2))
        call, pinned_call = (entry(library, self._kernel, self._numbers, each) for each in (plain, pinned))

        def for_all(function: Callable[..., int], arrays: dict[str, np.ndarray]) -> list[int]:
            return [
                function(ctypes.c_void_p(a.ctypes.data), ctypes.c_size_t(a.nbytes)) for a in arrays.values()
            ]

        def chained() -> int:
            failed = any(for_all(library.lw_cuda_data_begin, plain)) or any(call() for _ in range(_CHAIN))
            for_all(library.lw_cuda_data_end, plain)
            return failed

        def results(way: Call, times: int, arrays: dict[str, np.ndarray]) -> int:
            for name, array in arrays.items():
                array[:] = start[name]
            return any(way() for _ in range(times)) or hash(tuple(a.tobytes() for a in arrays.values()))

        if any(for_all(library.pin, pinned)):
            raise SystemExit("memory could not be pinned, so there are no figures")
        ways = [_overlapping(call, False), _overlapping(call, True), _overlapping(pinned_call, True), chained]
        found = [
            (ways[0], _CHAIN, plain),
            (ways[1], _CHAIN, plain),
            (ways[2], _CHAIN, pinned),
            (chained, 1, plain),
        ]
        if len({results(*each) for each in found}) > 1:
            raise SystemExit(f"{self.name} gives different results, so there are no figures")
        turns, *others = _timed(ways)
        for_all(library.unpin, pinned)
        others[-1] = [seconds / _CHAIN for seconds in others[-1]]
        cells = [f"{1e3 * median(each):.2f} ms ({ratio(turns, each):.2f}x)" for each in others]
        megabytes = 1e-6 * sum(array.nbytes for array in plain.values())
        return f"| {self.name} | {megabytes:,.0f} MB | {1e3 * median(turns):.2f} ms | {' | '.join(cells)} |"


def _overlapping(call: Call, allowed: bool) -> Call:
    def run() -> int:
        os.environ["LOOPWRIGHT_CUDA_OVERLAP"] = str(int(allowed))
        return call()

    return run


def _timed(calls: Sequence[Call]) -> list[list[float]]:
    """Their order is reversed from round to round."""
    found: list[list[float]] = [[] for _ in calls]
    for number in range(_ROUNDS):
        for call, seconds in list(zip(calls, found, strict=True))[:: -1 if number % 2 else 1]:
            started = time.perf_counter()
            if call():
                raise SystemExit("a call failed, so there are no figures")
            seconds.append(time.perf_counter() - started)
    return found


def _bus(library: ctypes.CDLL) -> str:
    array = np.ones(1 << 28, "u1")
    start, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    if library.pin(start, size):
        raise SystemExit("memory could not be pinned, so there are no figures")
    times = _timed([lambda: library.copy(start, size, 1), lambda: library.copy(start, size, 0)])
    library.unpin(start)
    up, down = (1e-9 * array.nbytes / median(each) for each in times)
    return f"One copy of pinned memory moves {up:.1f} GB/s to the device, and {down:.1f} GB/s from it."


def report(names: Sequence[str] = tuple(CASES), shrink: int = 1) -> list[str]:
    programs = [Program(name, shrink) for name in names]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        libraries = list(pool.map(lambda program: program.build(Path(scratch)), programs))
    heading = f"| Program | Arrays | In turn | Overlapped | And pinned | Resident for {_CHAIN} calls |"
    rows = [program.row(library) for program, library in zip(programs, libraries, strict=True)]
    return [heading, "|---" * 6 + "|", *rows, "", _bus(libraries[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--shrink", type=int, default=1, help="divides the arrays' lengths")
    options, platform = parser.parse_args(), CUDA(Runner(), 1)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    if not platform.timed:
        print(f"No figures: this needs {'; and '.join(platform.tools.missing)}.")
        return
    lines = report(options.cases or list(CASES), options.shrink)
    print(f"Measured on {platform.tools.device}; medians of {_ROUNDS} rounds.\n", *lines, sep="\n")


if __name__ == "__main__":
    main()
