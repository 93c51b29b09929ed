"""Random nests as projects keep them: with macros that builds set, `#if`, attributes and strict flags."""

import re
from dataclasses import replace
from random import Random

from dense_nests import DenseGenerator
from random_nests import Generator, Kernel

# Each value is 7 or 8, or about 48, and none has brackets.
WIDTHS = ("1<<3", "3+4", "9-2", "15/2", "2*4")
PITCHES = ("40+8", "97/2", "3*16", "24+24")


def _with_settings(random: Random, kernel: Kernel) -> Kernel:
    body = re.sub(r"(?<=[<=] )m(?=;| -)", "WIDTH", _body(kernel))
    body = re.sub(r"(?<=\* )S\b|\bS(?= \*)", "PITCH", body)
    defaults = "#ifndef WIDTH\n#define WIDTH 7\n#endif\n#ifndef PITCH\n#define PITCH 48\n#endif\n"
    prelude = kernel.prelude.replace("#define WIDTH 7\n", defaults)
    other = (
        f"-DWIDTH={random.choice(WIDTHS)}",
        *[f"-DPITCH={random.choice(PITCHES)}"] * (random.random() < 0.5),
    )
    return replace(_changed(kernel, body), prelude=prelude, other_build=kernel.other_build + other)


def _with_switched_array(random: Random, kernel: Kernel) -> Kernel:
    definition, other = random.choice(
        [
            ("#ifdef SWAP\n#define GRID b\n#else\n#define GRID a\n#endif\n", "-DSWAP"),
            ("#define GRID a\n#ifdef SWAP\n#undef GRID\n#define GRID b\n#endif\n", "-DSWAP"),
            ("#ifndef GRID\n#define GRID a\n#endif\n", "-DGRID=b"),
        ]
    )
    kernel = _changed(kernel, re.sub(r"\ba\[", "GRID[", _body(kernel), count=1), definition)
    return replace(kernel, other_build=(*kernel.other_build, other))


def _with_numbering(random: Random, kernel: Kernel) -> Kernel:
    body = (
        _body(kernel).replace("] += ", "] += TICK + ", 1).replace("{", "{ enum { FIRST = __COUNTER__ };", 1)
    )
    return _changed(kernel, body, "#define TICK (element)(__COUNTER__ - FIRST)\n")


def _with_aligned_scalars(random: Random, kernel: Kernel) -> Kernel:
    typedef = f"typedef element aligned_element __attribute__((aligned({random.choice([1, 32])})));\n"
    return _changed(kernel, re.sub(r"\belement(?= \w+( =|;))", "aligned_element", _body(kernel)), typedef)


def _with_packed_rows(random: Random, kernel: Kernel) -> Kernel:
    grids = re.findall(r"\b[abr](?=\[[^]]*\]\[)", _body(kernel)) or ["a"]
    return _changed(kernel, re.sub(rf"\b{random.choice(grids)}(\[[^]]*\])\[", r"packed\1.v[", _body(kernel)))


def _body(kernel: Kernel) -> str:
    return kernel.function[kernel.function.index("{") :]


def _changed(kernel: Kernel, body: str, definitions: str = "") -> Kernel:
    function = kernel.function.removesuffix(_body(kernel)) + body
    return replace(kernel, prelude=kernel.prelude + definitions, function=function)


_CHANCES = {
    _with_settings: 0.7,
    _with_switched_array: 0.1,
    _with_numbering: 0.05,
    _with_aligned_scalars: 0.5,
    _with_packed_rows: 0.5,
}


def configured_kernel(random: Random) -> Kernel:
    """It has no pragma of its own, which another stride could make a race."""
    generator = random.choice([Generator, DenseGenerator, DenseGenerator])(random)
    generator.parallel = False
    kernel = generator.kernel()
    for change, chance in _CHANCES.items():
        if random.random() < chance:
            kernel = change(random, kernel)
    # The flags of the build that is read need not be the strictest that the file is built with.
    return replace(kernel, flags=random.choice([kernel.flags, (), ("-fopenmp",)]))
