"""Generated CUDA beside a straightforward kernel and cuBLAS, on a product in FP32.

    python benchmarks/gpu.py [--size 4096] [--designs 4]

It needs nvcc and an NVIDIA GPU, and prints no figures without them. The product is generated twice: exact,
and with --reassociate, which lets it fuse multiplies and adds as the other two do. Of each, the best of the
first designs is chosen in rounds of its own. `--emulate` checks this benchmark itself on the processor.
"""

import argparse
import ctypes
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from devices import REFERENCES, Call, built, entry, kernel_of, raced, ratio, run

from loopwright.backends.design import Design
from loopwright.backends.gpu.space import Space
from loopwright.measure.platforms.cuda import CUDA
from loopwright.sandbox import Runner

_ROUNDS, _EMULATED_SIZE, _SAMPLED_ROWS, _TOLERANCE = 15, 72, 8, 1e-4
_COMPILERS = {
    False: ["nvcc", "-O3", "-arch=native", "-Xcompiler", "-fPIC"],
    True: ["g++", "-O1", "-fPIC", "-ffp-contract=off"],
}


def cublas() -> tuple[ctypes.c_void_p, ctypes.c_void_p] | None:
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
    return None


def designs_of(fused: bool, size: int, count: int) -> list[Design]:
    kernel, space = kernel_of("multiply", "multiply", fused), Space("cuda", processor=False, sized=False)
    stem, sizes = "fused" if fused else "exact", dict.fromkeys(kernel.scalars, size)
    renamed = (space.designs(replace(kernel, name=f"{stem}{at}"), sizes) for at in range(count))
    return [design for at, designs in enumerate(renamed) for design in islice(designs, at, at + 1)]


def library_of(designs: dict[bool, list[Design]], folder: Path, emulate: bool) -> ctypes.CDLL:
    """Exact designs are compiled apart, since fusing is a flag of the compiler."""
    for design in (*designs[False], *designs[True]):
        for name, text in design.files.items():
            (folder / name).write_text(text)
    shutil.copy(REFERENCES / "products.cu", folder)
    compiler = [*_COMPILERS[emulate], "-DLOOPWRIGHT_CHECK"]
    for fused, own in designs.items():
        names = [design.kernel.name for design in own] + ["products"] * fused
        (folder / f"unit{fused:d}.cu").write_text("".join(f'#include "{name}.cu"\n' for name in names))
        flags = ["-x", "c++"] if emulate else [f"--fmad={str(fused).lower()}"]
        run([*compiler, *flags, "-c", f"unit{fused:d}.cu"], folder)
    return built([*compiler, "-shared", "unit0.o", "unit1.o"], folder)


def check(calls: dict[str, Call], a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """All of each against the first, and some rows of that against NumPy in double precision."""
    rows, expected = np.linspace(0, len(a) - 1, _SAMPLED_ROWS).astype(int), None
    sample = a[rows].astype("f8") @ b.astype("f8")
    for name, call in calls.items():
        c[:] = np.nan
        if call():
            raise SystemExit(f"{name} failed, so there are no figures")
        expected = c.copy() if expected is None else expected
        error = np.max([np.abs(c - expected).max(), np.abs(c[rows] - sample).max()]) / np.abs(sample).max()
        if not error <= _TOLERANCE:
            raise SystemExit(f"{name} is wrong by {error:.2g} of the largest result, so there are no figures")


def report(library: ctypes.CDLL, calls: dict[str, Call], size: int) -> list[str]:
    times = dict(zip(calls, raced(library, list(calls.values()), _ROUNDS), strict=True))
    lines = ["| | Kernel | TFLOP/s | With transfers | Share of cuBLAS's speed |", "|---|---|---|---|---|"]
    for name, own in times.items():
        seconds = median(own.kernels)
        share = f"{ratio(times['cuBLAS'].kernels, own.kernels):.0%}" if "cuBLAS" in times else "no cuBLAS"
        figures = (
            f"{1e3 * seconds:.2f} ms | {2e-12 * size**3 / seconds:.1f} | {1e3 * median(own.calls):.1f} ms"
        )
        lines.append(f"| {name} | {figures} | {share} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--designs", type=int, default=4)
    parser.add_argument("--emulate", action="store_true")
    options, platform = parser.parse_args(), CUDA(Runner(), 1)
    if not (platform.timed or options.emulate):
        print(f"No figures: this needs {'; and '.join(platform.tools.missing)}.")
        return
    size = _EMULATED_SIZE if options.emulate else options.size
    a, b, c = np.random.default_rng(0).standard_normal((3, size, size), dtype=np.float32)
    designs = {fused: designs_of(fused, size, options.designs) for fused in (False, True)}
    with tempfile.TemporaryDirectory() as scratch:
        library = library_of(designs, Path(scratch), options.emulate)
        passed = (size, *(ctypes.c_void_p(array.ctypes.data) for array in (a, b, c)))
        calls: dict[str, Call] = {"Straightforward": partial(library.reference, None, None, *passed)}
        if not options.emulate and (found := cublas()):
            calls["cuBLAS"] = partial(library.reference, *found, *passed)
        numbers, arrays = dict.fromkeys(("rows", "columns", "depth"), size), {"a": a, "b": b, "c": c}
        for fused, own in designs.items():
            kind = "fused" if fused else "exact"
            tried = {
                f"Generated, {kind}: `{d.schedule}`": entry(library, d.kernel, numbers, arrays) for d in own
            }
            check({**calls, **tried}, a, b, c)
            screened = [median(times.kernels) for times in raced(library, list(tried.values()), 3)]
            best = list(tried)[screened.index(min(screened))]
            calls[best] = tried[best]
        lines = report(library, calls, size)
    if options.emulate:
        print(f"Emulated on the processor at {size}: all {len(calls)} products agree. There are no figures.")
    else:
        print(
            f"Measured on {platform.tools.device}, at {size}; medians of {_ROUNDS} rounds.\n",
            *lines,
            sep="\n",
        )


if __name__ == "__main__":
    main()
