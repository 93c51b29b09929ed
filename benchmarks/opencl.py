"""Generated OpenCL beside straightforward kernels, in turns on the same device.

    python benchmarks/opencl.py [APPLICATION...] [--designs N]

It times the first design that `port` would try, or the best of the first N, chosen in rounds of their own.
"""

import argparse
import ctypes
import json
import tempfile
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from devices import REFERENCES, Call, built, entry, kernel_of, raced, ratio

from loopwright.backends.design import Design
from loopwright.measure.platforms.opencl import OpenCL
from loopwright.sandbox import Runner

READ, WRITTEN, KEPT = 1, 2, 4  # as in lw_launch.h
_ROUNDS = 15


@dataclass(frozen=True)
class Case:
    numbers: dict[str, int]  # the generated entry's
    arrays: dict[str, tuple[str, int, int]]  # type, count and use, in the straightforward kernel's order
    number: int  # the straightforward kernel's one
    grid: tuple[int, int]
    more: tuple[str, ...] = ()  # kernels that follow it in each step


def cases(side: int = 2048, plate: int = 1024, product: int = 512) -> dict[str, Case]:
    """Each straightforward grid is a power of two, so that the driver can divide it evenly."""
    area, blocks = side * side, side // 8
    pixels, wide, edged, cells = ("u1", area, READ), (side + 4) ** 2, (side + 2) ** 2, (plate + 2) ** 2
    matrix = ("f4", product * product, READ)
    return {
        "compress": Case(
            {"rows": blocks, "columns": blocks},
            {"basis": ("i1", 64, READ), "image": pixels, "coefficients": ("i2", area, WRITTEN)},
            blocks,
            (blocks, blocks),
        ),
        "convolve": Case(
            {"height": side + 4, "width": side + 4},
            {"filter": ("f4", 25, READ), "image": ("f4", wide, READ), "out": ("f4", wide, KEPT | WRITTEN)},
            side + 4,
            (side, side),
        ),
        "diffuse": Case(
            {"steps": 20, "rows": plate + 2, "columns": plate + 2},
            dict.fromkeys(("heat", "next"), ("f4", cells, READ | WRITTEN)),
            plate + 2,
            (plate, plate),
            ("diffuse_back",),
        ),
        "multiply": Case(
            dict.fromkeys(("rows", "columns", "depth"), product),
            {"a": matrix, "b": matrix, "c": ("f4", product * product, WRITTEN)},
            product,
            (product, product),
        ),
        "sobel": Case(
            {"height": side + 2, "width": side + 2},
            {"image": ("u1", edged, READ), "edges": ("u1", edged, KEPT | WRITTEN)},
            side + 2,
            (side, side),
        ),
        "split_channels": Case(
            {"count": area},
            {
                "image": ("u1", 3 * area, READ),
                **dict.fromkeys(("reds", "greens", "blues"), ("u1", area, WRITTEN)),
            },
            area,
            (area, 1),
        ),
        "threshold": Case(
            {"in_height": side, "in_width": side, "level": 4},
            {"in_pixels": pixels, "mask": ("u1", area, WRITTEN), "foreground": ("i4", 1, READ | WRITTEN)},
            4,
            (area, 1),
        ),
    }


class Program(ctypes.Structure):
    _fields_ = (
        ("source", ctypes.c_char_p),
        ("needs", ctypes.c_int),
        ("count", ctypes.c_int),
        ("names", ctypes.POINTER(ctypes.c_char_p)),
        ("kernels", ctypes.POINTER(ctypes.c_void_p)),
    )


def straightforward(library: ctypes.CDLL, name: str, case: Case, arrays: dict[str, np.ndarray]) -> Call:
    names, count = [each.encode() for each in (name, *case.more)], len(arrays)
    source = (REFERENCES / "straightforward.cl").read_bytes()
    program = Program(source, 0, len(names), (ctypes.c_char_p * 2)(*names), (ctypes.c_void_p * 2)())
    passed = (
        *(ctypes.pointer(program), case.numbers.get("steps", 1), *map(ctypes.c_size_t, case.grid)),
        *(case.number, count, (ctypes.c_void_p * count)(*(array.ctypes.data for array in arrays.values()))),
        (ctypes.c_size_t * count)(*(array.nbytes for array in arrays.values())),
        (ctypes.c_int * count)(*(use for _, _, use in case.arrays.values())),
    )
    return lambda: int(library.straightforward(*passed))


def designs_of(platform: OpenCL, name: str, case: Case, count: int) -> list[Design]:
    """Each has an entry point of its own name."""
    kernel = kernel_of(name, name, "opencl")
    sizes = {symbol: case.numbers[symbol.name] for symbol in kernel.scalars}
    renamed = (platform.designs(replace(kernel, name=f"{name}{at}"), sizes) for at in range(count))
    return [design for at, designs in enumerate(renamed) for design in islice(designs, at, at + 1)]


def compare(library: ctypes.CDLL, name: str, case: Case, designs: list[Design]) -> str:
    random = np.random.default_rng(0)
    start = {
        key: random.integers(0, 256, count).astype(kind) for key, (kind, count, _) in case.arrays.items()
    }
    arrays = {key: array.copy() for key, array in start.items()}
    calls = [straightforward(library, name, case, arrays)]
    calls += [entry(library, design.kernel, case.numbers, arrays) for design in designs]
    results = set()
    for call in calls:
        for key, array in arrays.items():
            array[:] = start[key]
        results.add((call(), *(array.tobytes() for array in arrays.values())))
    if len(results) > 1:
        raise SystemExit(f"{name}: the generated and straightforward kernels disagree")
    screened = [median(times.calls) for times in raced(calls[1:], 5)]
    best = screened.index(min(screened))
    theirs, ours = raced([calls[0], calls[best + 1]], _ROUNDS)
    figures = [f"{1e3 * median(times.calls):.2f} ms" for times in (theirs, ours)]
    figures += [f"{ratio(theirs.calls, ours.calls):.2f}x", f"{ratio(theirs.kernels, ours.kernels):.2f}x"]
    return f"| {name} | {' | '.join(figures)} | `{designs[best].schedule}` |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("applications", nargs="*", help=", ".join(cases()))
    parser.add_argument("--designs", type=int, default=1)
    options, platform = parser.parse_args(), OpenCL(Runner(), 1)
    if unknown := set(options.applications) - set(cases()):
        parser.error(f"no such application: {', '.join(unknown)}")
    if not platform.tools.runs:
        raise SystemExit(f"There are no figures without {'; '.join(platform.tools.missing)}")
    chosen = {name: case for name, case in cases().items() if name in (options.applications or [name])}
    designs = {name: designs_of(platform, name, case, options.designs) for name, case in chosen.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder, sources = Path(scratch), [REFERENCES / "straightforward.c"]
        for design in (design for own in designs.values() for design in own):
            for name, text in design.files.items():
                (folder / name).write_text(text)
                if name.endswith(".cl"):
                    (folder / f"{name[:-3]}_source.h").write_text(json.dumps(text))
            stem = design.kernel.name
            sources.append(folder / f"{stem}.c")
        flags = ["-O1", "-fPIC", "-shared", "-I.", "-DLOOPWRIGHT_CHECK"]
        library = built(["cc", *flags, *sources, "-lOpenCL", "-lpthread"], folder)
        print(f"Measured on {platform.tools.device}; medians of {_ROUNDS} rounds, with equal outputs.\n")
        print("| Application | Straightforward | Generated | Speedup | In kernels alone | Design |")
        print("|---|---|---|---|---|---|")
        for name, case in chosen.items():
            print(compare(library, name, case, designs[name]), flush=True)


if __name__ == "__main__":
    main()
