"""Keeps a build on the original loops if it gives their counters or bounds other integer types.

Guards and new bounds depend on those types, so a rewrite is rarely the same text for both builds. The guard
therefore tests the type, which the compiler does at compile time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT


def with_other_builds(nest: Nest, others: Sequence[tuple[str, Nest]]) -> Nest:
    """Adds type tests to the guard, and attaches to the nest the builds that no such test excludes."""
    tests = [next(_type_tests(nest, other), None) for _, other in others]
    symbols = [Symbol(test, test, INT, "parameter", value=1) for test in dict.fromkeys(tests) if test]
    facts = tuple(Poly.of(symbol) - 1 for symbol in symbols)

    def guarded(each: Nest) -> Nest:
        assumed = replace(each.assumptions, entry=(*facts, *each.assumptions.entry), always_entry=True)
        return replace(each, assumptions=assumed) if facts else each

    kept = [(build, guarded(other)) for (build, other), test in zip(others, tests, strict=True) if not test]
    return replace(guarded(nest), other_builds=tuple(kept))


def _type_tests(nest: Nest, other: Nest) -> Iterator[str]:
    """Constant expressions that are true in the first nest's build, and false in the other's."""
    theirs = _integers(other)
    for key, own in _integers(nest).items():
        if key not in theirs:
            continue
        ctype, other_type = own.type, theirs[key].type
        if own.role == "parameter" or own.outside:
            if ctype.size != other_type.size:
                yield f"(sizeof({own.name}) == {ctype.size})"
        elif ctype.name == other_type.name:  # the loop's header names the type by a macro or a typedef
            if ctype.size != other_type.size:
                yield f"(sizeof({ctype.name}) == {ctype.size})"
            elif ctype.signed != other_type.signed:
                yield f"(({ctype.name})-1 {'< 1' if ctype.signed else '> 0'})"


def _integers(nest: Nest) -> dict[str, Symbol]:
    """The counters, by their loops' labels, and the variables in the bounds."""
    loops = tree.loops(nest.body)
    bounds = (symbol for loop in loops for symbol in sorted(loop.range.symbols, key=lambda each: each.key))
    variables = {each.name: each for each in bounds if each.role == "parameter" and each.name.isidentifier()}
    return {f"loop {loop.label}": loop.var for loop in loops} | variables
