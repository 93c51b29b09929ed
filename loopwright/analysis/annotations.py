"""Checks a user's claim that a loop is independent against the dependence analysis."""

from dataclasses import replace
from typing import Literal

from loopwright.analysis.dependences import dependences
from loopwright.errors import InputError
from loopwright.frontend.c.annotations import INDEPENDENT
from loopwright.frontend.c.locate import Loops
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest


def with_annotations(nest: Nest, loops: Loops) -> Nest:
    """Trusts each claim that is neither proved nor disproved. Raises InputError for a disproved claim."""
    claimed = {loops.labels[loop] for loop, words in loops.annotations.items() if INDEPENDENT in words}
    declared = []
    for loop, around in tree.walk(nest.body) if claimed else ():
        if isinstance(loop, Loop) and loop.label in claimed:
            carried = [found for found in dependences(nest, loop, around) if found.carried]
            if proven := next((found for found in carried if found.proven), None):
                cause = f"loop {loop.label} is said to be `{INDEPENDENT}`, but {proven} is carried by it"
                raise InputError(cause, loops.source.name, loop.line)
            if carried:
                declared.append(loop.label)
    if not declared:
        return nest
    assumptions = replace(nest.assumptions, declared=tuple(declared), trusted=frozenset(declared))
    return replace(nest, assumptions=assumptions)


def same_iterations(old: Nest, new: Nest) -> bool:
    """Whether a step has changed only pragmas, so that a claim about a loop still means what it did."""

    def outline(nest: Nest) -> list[object]:
        nodes = tree.walk(nest.body)
        return [
            (n.label, n.range.key) if isinstance(n, Loop) else (tree.own_statement(n), len(a))
            for n, a in nodes
        ]

    return outline(old) == outline(new)


def describe_claims(nest: Nest) -> tuple[str, ...]:
    return tuple(
        f"loop {label} is `{INDEPENDENT}`, as its pragma says" for label in nest.assumptions.declared
    )


def guarantee_of(nest: Nest) -> Literal["proved", "assumed"]:
    return "assumed" if nest.assumptions.declared else "proved"
