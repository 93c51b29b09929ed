"""Generated CUDA beside cuBLAS, the device's copy bandwidth, and the kernels that were recorded on an H100.

    python benchmarks/gpu.py [CASE...] [--refine 2] [--designs FILE.csv]

It needs nvcc and an NVIDIA GPU, and prints no figures without them. Each program gets the search that a port
makes: the first guesses, and then the neighbours of the best. Every design is checked against the loops as
plain C, or for a product against a straightforward kernel. The best is then timed afresh.
"""

import argparse
import csv
import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import transfers
from devices import REFERENCES, Call, Times, built, entry, kernel_of, raced, ratio

from loopwright.backends.c.typed_code import Dialect, braced, prototype
from loopwright.backends.design import Design
from loopwright.backends.gpu.space import Space
from loopwright.ir.types import CType
from loopwright.measure.platforms.cuda import CUDA
from loopwright.sandbox import Runner

_ROUNDS, _SCREENING, _GUESSES = 15, 3, 6
_SIDE, _TOLERANCE = 4096, 1e-4
_COPIED, _LARGE = 1 << 31, 1 << 26  # bytes
_NVCC = ["nvcc", "-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC", "-DLOOPWRIGHT_CHECK"]
_SPACE = Space("cuda", processor=False)


@dataclass(frozen=True)
class Case:
    kind: str  # product, stream, steps or narrow
    file: str
    numbers: Mapping[str, float]
    fused: bool = False
    scale: float = 1.0  # of its random numbers


_PRODUCT = dict.fromkeys(("rows", "columns", "depth"), _SIDE)
# Each stream moves a gigabyte, so that neither the cache nor the launch counts. The narrow programs have
# their recorded sizes.
CASES = {
    "fused": Case("product", "multiply", _PRODUCT, fused=True),
    "exact": Case("product", "multiply", _PRODUCT),
    "convolve": Case("stream", "convolve", {"height": 16384, "width": 8192}),
    "sobel": Case("stream", "sobel", {"height": 32768, "width": 16384}),
    "threshold": Case("stream", "threshold", {"in_height": 32768, "in_width": 16384, "level": 4}),
    "split_channels": Case("stream", "split_channels", {"count": 3 << 26}),
    "dot": Case("stream", "dot", {"n": 1 << 28}),
    "diffuse": Case("steps", "diffuse", {"rows": 4096, "columns": 4096, "steps": 50}),
    "similarity_search": Case(
        "narrow", "narrow/similarity_search", {"queries": 256, "items": 2000, "size": 128}
    ),
    "filter_bank": Case("narrow", "narrow/filter_bank", {"channels": 32, "frames": 96000}, scale=0.4),
    "standardize_columns": Case("narrow", "narrow/standardize_columns", {"rows": 9000, "cols": 1000}),
    "pair_forces": Case("narrow", "narrow/pair_forces", {"n": 3200, "cutoff": 0.8}),
    "edit_distances": Case(
        "narrow", "narrow/edit_distances", {"words": 8000, "length": 64, "word_length": 64, "row_length": 65}
    ),
}


def cublas() -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
    """Its product and a handle. The default mode of a handle is true FP32, not TF32."""
    toolkit = Path(shutil.which("nvcc") or ".").resolve().parent.parent
    paths = [*toolkit.glob("lib*/libcublas.so*"), *Path("/usr/local").glob("cuda*/lib64/libcublas.so*")]
    paths += [path for place in sys.path for path in Path(place).glob("nvidia/*/lib/libcublas.so*")]
    for name in (*map(str, paths), "libcublas.so", "libcublas.so.13", "libcublas.so.12"):
        try:
            library, handle = ctypes.CDLL(name), ctypes.c_void_p()
        except OSError:
            continue
        if library.cublasCreate_v2(ctypes.byref(handle)) == 0:
            return ctypes.cast(library.cublasSgemm_v2, ctypes.c_void_p), handle
    raise SystemExit("No figures: this needs cuBLAS.")


def compiled(files: Mapping[str, str], command: Sequence[object], scratch: Path) -> ctypes.CDLL:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for name, text in files.items():
        (folder / name).write_text(text)
    return built(command, folder)


def random_array(element: CType, count: int, scale: float, random: np.random.Generator) -> np.ndarray:
    if element.kind == "float":
        return scale * (2 * random.random(count, f"f{element.size}") - 1)
    return np.frombuffer(bytearray(random.bytes(count * element.size)), f"u{element.size}")


class Search:
    """One case: its data, the right results, and the designs that have been timed."""

    def __init__(self, name: str, case: Case, scratch: Path) -> None:
        self.name, self.case, self._scratch = name, case, scratch
        function = "kernel" if case.kind == "narrow" else case.file
        self.kernel = kernel = kernel_of(case.file, function, "cuda", case.fused)
        self._sizes = {s: int(case.numbers[s.name]) for s in kernel.scalars if s.type.kind == "int"}
        random = np.random.default_rng(0)
        self._start = {
            a.name: random_array(a.element, int(a.high.evaluate(self._sizes)) + 1, case.scale, random)
            for a in kernel.arrays
        }
        self.arrays = {name: array.copy() for name, array in self._start.items()}
        self._expected: dict[str, np.ndarray] = {}
        self.timed: dict[str, tuple[Design, Call, Times]] = {}

    def restore(self, only_inputs: bool = True) -> None:
        for array in self.kernel.arrays:
            if array.written and (array.read or not only_inputs):
                self.arrays[array.name][:] = self._start[array.name]

    def product(
        self, baselines: ctypes.CDLL, library: tuple[ctypes.c_void_p, ctypes.c_void_p] | None
    ) -> Call:
        passed = (ctypes.c_void_p(self.arrays[name].ctypes.data) for name in "abc")
        return partial(baselines.multiply, *(library or (None, None)), _SIDE, *passed)

    def plain(self) -> Call:
        body = braced(
            prototype(self.kernel), [*Dialect().block(self.kernel.body, self.kernel.locals), "return 0;"]
        )
        files = {"plain.c": "\n".join(["#include <math.h>", "#include <stdlib.h>", *body])}
        command = ["cc", "-O2", "-ffp-contract=off", "-fwrapv", "-shared", "-fPIC", "plain.c", "-lm"]
        return entry(compiled(files, command, self._scratch), self.kernel, self.case.numbers, self.arrays)

    def expect(self, reference: Call) -> None:
        if reference():
            raise SystemExit(f"the reference for {self.name} failed, so there are no figures")
        self._expected = {a.name: self.arrays[a.name].copy() for a in self.kernel.arrays if a.written}

    def check(self, call: Call, label: str, exact: bool) -> None:
        self.restore(only_inputs=False)
        failed = call()
        for name, expected in self._expected.items():
            if exact:
                failed |= not np.array_equal(self.arrays[name], expected)
            else:
                failed |= (
                    not np.abs(self.arrays[name] - expected).max() <= _TOLERANCE * np.abs(expected).max()
                )
        if failed:
            raise SystemExit(f"{self.name} is wrong with {label}, so there are no figures")

    @property
    def best(self) -> tuple[Design, Call, Times]:
        return min(self.timed.values(), key=lambda each: median(each[2].kernels))

    def untried(self) -> list[Design]:
        most = None if self.case.kind == "steps" else _GUESSES  # its other plans come last
        designs: Iterable[Design] = islice(_SPACE.designs(self.kernel, self._sizes), most)
        if self.timed:  # a stencil has many launches, and only the moves of all together are tried
            designs = islice(_SPACE.neighbours(self.best[0], self._sizes), _GUESSES if most is None else None)
        return [design for design in designs if design.schedule not in self.timed]

    def build(self, design: Design) -> Call:
        command = [*_NVCC, f"--fmad={str(self.case.fused).lower()}", f"{self.kernel.name}.cu"]
        return entry(
            compiled(design.files, command, self._scratch), self.kernel, self.case.numbers, self.arrays
        )

    def time(self, design: Design, call: Call) -> None:
        self.check(call, design.schedule, self.kernel.exact)
        self.timed[design.schedule] = design, call, raced([call], _SCREENING, self.restore)[0]


def searched(names: Sequence[str], rounds: int, scratch: Path) -> tuple[list[Search], ctypes.CDLL]:
    """All builds of a round end before its timings start."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        searches = [Search(name, CASES[name], scratch) for name in names]
        runtime = searches[0].untried()[0].files
        baselines = compiled(runtime, [*_NVCC, "--fmad=false", "-I.", REFERENCES / "baselines.cu"], scratch)
        list(
            pool.map(
                lambda s: s.expect(s.product(baselines, None) if s.case.kind == "product" else s.plain()),
                searches,
            )
        )
        for _ in range(1 + rounds):
            waiting = [(search, design) for search in searches for design in search.untried()]
            calls = list(pool.map(lambda pair: pair[0].build(pair[1]), waiting))
            for (search, design), call in zip(waiting, calls, strict=True):
                search.time(design, call)
    return searches, baselines


def recorded(name: str) -> float:
    """Seconds in the best kernel that the first release found on an H100."""
    with (REFERENCES / "h100.csv").open() as file:
        return 1e-6 * min(
            float(row["kernel_us"]) for row in csv.DictReader(file) if row["file"] == f"{name}.c"
        )


def report(searches: Sequence[Search], baselines: ctypes.CDLL) -> list[str]:
    copy = partial(baselines.copy, ctypes.c_size_t(_COPIED))
    lines = ["| Program | Kernel | Call | First guess | Beside | Design |", "|---|---|---|---|---|---|"]
    gains, guesses, uploads, downloads = [], [], [], []
    for search in searches:
        (design, best, _), first, kind = search.best, next(iter(search.timed.values()))[1], search.case.kind
        peer = search.product(baselines, cublas()) if kind == "product" else copy
        if kind == "product":
            search.check(peer, "cuBLAS", exact=False)
        ours, guess, theirs = raced([best, first, peer], _ROUNDS, search.restore)
        seconds, share = median(ours.kernels), ratio(theirs.kernels, ours.kernels)
        if kind == "product":
            beside = f"{share:.0%} of cuBLAS, at {1e3 * median(theirs.kernels):.2f} ms"
            if not search.case.fused:
                ours_again, bare = raced([best, partial(baselines.unfused, _SIDE)], _ROUNDS)
                beside += f"; {ratio(bare.kernels, ours_again.kernels):.0%} of its arithmetic alone"
        elif kind == "stream":
            moved = sum(array.nbytes for array in search.arrays.values())
            bandwidth = 2 * _COPIED / median(theirs.kernels)
            beside = f"{share * moved / (2 * _COPIED):.0%} of a copy, at {1e-9 * bandwidth:,.0f} GB/s"
        elif kind == "steps":
            apart = (call for name, (_, call, _) in search.timed.items() if not name.startswith("fuse"))
            fused, *others = raced([best, *apart], _SCREENING, search.restore)
            beside = (
                f"{min(ratio(each.kernels, fused.kernels) for each in others):.1f}x a launch for each sweep"
            )
        else:
            gains.append(recorded(search.name) / seconds)
            beside = f"{gains[-1]:,.1f}x the recorded kernel"
        if kind in ("product", "stream"):
            uploads += ours.uploads
            results = (search.arrays[array.name].nbytes for array in search.kernel.arrays if array.written)
            downloads += ours.downloads if sum(results) >= _LARGE else []
        guesses.append(ratio(guess.kernels, ours.kernels))
        times = f"{1e6 * seconds:,.0f} µs | {1e3 * median(ours.calls):.1f} ms | {guesses[-1]:.2f}x"
        lines.append(f"| {search.name} | {times} | {beside} | `{design.schedule}` |")
    lines.append(
        f"\nThe first guess takes {geometric_mean(guesses):.2f} times the best's time (geometric mean)."
    )
    if gains:
        lines.append(
            f"The narrow programs gain {geometric_mean(gains):.1f}x (geometric mean), if this is an H100."
        )
    for way, rates in (("to", uploads), ("from", downloads)):
        lines += [f"Large arrays move {way} the device at {1e-9 * median(rates):.1f} GB/s."] if rates else []
    return lines


def write_designs(searches: Sequence[Search], path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["case", "design", "kernel_us", "call_us"])
        for search in searches:
            for schedule, (_, _, times) in search.timed.items():
                rows.writerow(
                    [search.name, schedule, *(f"{1e6 * median(t):.1f}" for t in (times.kernels, times.calls))]
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--refine", type=int, default=2, help="rounds of neighbours")
    parser.add_argument("--designs", type=Path, help="writes every design's times there")
    options, platform = parser.parse_args(), CUDA(Runner(), 1)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    if not platform.timed:
        print(f"No figures: this needs {'; and '.join(platform.tools.missing)}.")
        return
    os.environ["LOOPWRIGHT_CUDA_OVERLAP"] = "0"  # a kernel is timed whole, and each direction by itself
    with tempfile.TemporaryDirectory() as scratch:
        searches, baselines = searched(options.cases or list(CASES), options.refine, Path(scratch))
        if options.designs:
            write_designs(searches, options.designs)
        lines = report(searches, baselines)
    lines += [] if options.cases else ["", *transfers.report()]
    print(f"Measured on {platform.tools.device}; medians of {_ROUNDS} rounds.\n", *lines, sep="\n")


if __name__ == "__main__":
    main()
