"""Builds a nest so that running it finds the bytes that it reads, which are all that an upload may hold."""

import re
from copy import copy
from dataclasses import replace

from loopwright.backends.c.arithmetic import Arithmetic, condition
from loopwright.frontend.source.compiler import first_error
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.outline import LiveIn, Outline
from loopwright.ir.types import LONG
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import BuildFailed, Toolchain, runtime_source, write_new

# Each access calls a hook of runtime/tracer.c. Vector loads would take in the gaps between elements.
_COMMON = ("-O1", "-fno-tree-vectorize", "-fno-tree-slp-vectorize")
_ADDRESSES = "-fsanitize=kernel-address"
_CALLS = ("asan-instrumentation-with-call-threshold=0", "asan-stack=0")
_GCC = (_ADDRESSES, *(f"--param={option}" for option in (*_CALLS, "asan-globals=1")))
_LLVM = (*_CALLS, "asan-globals=0", "asan-opt=0")
_CLANG = (_ADDRESSES, *(word for option in _LLVM for word in ("-mllvm", f"-{option}")))
# gcc's AddressSanitizer misses the parts of complex numbers. Its ThreadSanitizer misses only constant
# objects, so there `const` is defined away. With -Wp, the driver does not link the sanitizer's own library.
_GCC_FOR_COMPLEX = ("-Wp,-fsanitize=thread", "-Dconst=")
_COMPLEX = re.compile(r"\b(_Complex|__complex__|complex)\b")
_COPYING = ("memcpy", "memmove", "memset")
_WRAPPED = (*_COPYING, *(f"__{name}_chk" for name in _COPYING), "memcmp", "bcmp", "strlen")
_BIT_FIELD = re.compile(r"[;{}]\s*(?!case\b)\w+\s+\w[\w\s,]*:")  # as in `{ unsigned seen : 1`


def build_traced(
    toolchain: Toolchain, nest: Nest, outline: Outline, text: str, clang: bool, deadline: float, name: str
) -> None:
    """`text` is the nest's own, or code that makes the same first accesses. Raises BuildFailed."""
    folder, compiler = toolchain.subfolder(), toolchain.compiler
    write_new(folder / "tracer.c", runtime_source("tracer.c").encode())
    # For a store to a bit-field, gcc does not report the load of the neighbouring bits.
    bit_fields = not clang and bool(_BIT_FIELD.search(f"{outline.prelude}\n{outline.local_types}"))
    arguments = ["-O2", "-fPIC", "-fno-builtin", f"-DSTORES_READ={bit_fields:d}", "-c", f"{folder}/tracer.c"]
    outcome = replace(compiler, code_flags=()).run(toolchain.runner, [*arguments, "-o", f"{folder}/tracer.o"])
    if outcome.status != "ok":
        raise BuildFailed(first_error(outcome))
    linking = (f"{folder}/tracer.o", *(f"-Wl,--wrap={function}" for function in _WRAPPED))
    unit = _unit(nest, outline, text)
    hooks = _CLANG if clang else _GCC_FOR_COMPLEX if _COMPLEX.search(unit) else _GCC
    flags = (*compiler.code_flags, *_COMMON, *hooks, *linking)
    tracing = copy(toolchain)
    tracing.compiler = replace(compiler, code_flags=flags)
    tracing.library(unit, "timed", deadline, name)


def read_of(expression: str) -> str:
    """A statement that loads a number or a pointer, and that the compiler must keep."""
    return f'__asm__ __volatile__("" : : "r"(!({expression})));'


def _unit(nest: Nest, outline: Outline, text: str) -> str:
    """The nest's file, in which each struct that is passed by value has become a global object.

    As an argument, the struct would be read whole, with its padding and its unused fields. The harness binds
    the object to the argument's own slot by `loopwright_offsets`.
    """
    passed: list[LiveIn] = []
    structs: list[LiveIn] = []
    offsets: list[str] = []
    kept: list[str] = []
    for live_in in outline.live_ins:
        if live_in.passing == "value" and live_in.read and live_in.type.kind in ("struct", "union"):
            offsets.append(units.offset_after([each for each in passed if each.passing != "object"]))
            structs.append(LiveIn(live_in.name, live_in.type, "object"))
            passed.append(LiveIn(f"loopwright_unused{len(passed)}", live_in.type, "value", read=False))
        else:
            passed.append(live_in)
            if live_in.passing != "object" and live_in.read:
                # Or else the compiler would not load an argument that `text` does not use.
                copied = f"__typeof__({live_in.name}) loopwright_copy = {live_in.name};"
                kept.append(f'{{ {copied} __asm__ __volatile__("" : : "m"(loopwright_copy)); }}')
    body = "\n".join([*kept, *_guard_reads(nest), text])
    listed = ", ".join([str(len(offsets)), *offsets])
    # A struct that is passed to a helper would be read whole too, unless the helper is inlined.
    attributes = f"{outline.attributes} __attribute__((flatten))"
    return (
        units.nest_unit(replace(outline, live_ins=(*passed, *structs), attributes=attributes), body)
        + f'__attribute__((visibility("default"))) const unsigned long loopwright_offsets[] = {{{listed}}};\n'
    )


def _guard_reads(nest: Nest) -> list[str]:
    """Reads the sizes and row pointers that a variant's guard needs, even where the nest skips them."""
    assumptions, arithmetic = nest.assumptions, Arithmetic(LONG)
    extents = dict.fromkeys(extent for pair in assumptions.apart for extent in pair)
    sizes = {symbol for loop in tree.loops(nest.body) for symbol in loop.range.symbols}
    sizes.update(*(end.symbols for extent in extents for end in extent.elements or ()))
    reads = sorted(read_of(symbol.name) for symbol in sizes if symbol.role == "parameter")
    for extent in extents:
        if extent.rows:
            first, last = map(arithmetic.compared, extent.rows)
            row = read_of(f"{extent.base.text}[loopwright_row]")
            reads.append(f"for (loopwright_row = {first}; loopwright_row <= {last}; loopwright_row++) {row}")
        elif extent.base.kind == "pointer":
            reads.append(read_of(extent.base.text))
    holds = " && ".join(map(condition, assumptions.conditions)) or "1"
    return [f"if ({holds}) {{ long loopwright_row;", *reads, "}"]
