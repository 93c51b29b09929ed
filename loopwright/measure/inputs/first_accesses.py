"""Code that touches what an affine nest touches, but each element only once.

Tracing a nest costs a call for each access. A product of matrices makes n^3 accesses to n^2 elements, so for
a slow nest isl finds the iterations that touch an element first, and only those are traced.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import islpy as isl

from loopwright.analysis.sets import TooHard, limit_effort
from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.guards import Guard
from loopwright.ir import tree
from loopwright.ir.memory import Access
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Nest, Node
from loopwright.ir.outline import Outline
from loopwright.ir.poly import Monomial, Op, Poly, Symbol, is_invariant
from loopwright.ir.ranges import Range
from loopwright.ir.types import LONG, CType
from loopwright.measure.build import units
from loopwright.measure.inputs.tracing import read_of

_MAX_ACCESSES = 200
_ISL_NAMES = re.compile(r"\b(c\d+|p\d+|A\d+|min|max|floord)\b")
_ISL_MACROS = (
    "#define loopwright_min(x, y) ((x) < (y) ? (x) : (y))",
    "#define loopwright_max(x, y) ((x) > (y) ? (x) : (y))",
    "#define loopwright_floord(n, d) ((n) < 0 ? -((-(n) + (d) - 1) / (d)) : (n) / (d))",
)


class _NotAffine(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Instances:
    """One access in all iterations of the loops around it."""

    access: Access
    ranges: tuple[Range, ...]
    places: tuple[int, ...]  # of each of those loops in its block, and then of the statement
    certain: bool


def first_accesses(nest: Nest, outline: Outline) -> str | None:
    """Returns C that touches each of the nest's elements once; None unless the elements are known exactly.

    `nest` comes from `FoundNest.with_every_read`.
    """
    scalars = {each.name for each in units.arguments(outline) if each.type.kind not in ("struct", "union")}
    try:
        found = [
            each
            for each in _instances(nest.body, (), (), True)
            if (base := each.access.base).kind != "local" and (each.access.path or base.text not in scalars)
        ]
        if not 0 < len(found) <= _MAX_ACCESSES or not all(_is_element(each.access) for each in found):
            return None
        with limit_effort():
            lines = _Relations(found).code()
    except (_NotAffine, TooHard):
        return None
    assumptions = nest.assumptions
    guard = Guard(assumptions.conditions, assumptions.apart if assumptions.always_apart else (), nest.site)
    setup, opening = guard.lines(lambda name: f"loopwright_{name}") if guard else ([], ["if (1) {"])
    return "\n".join(["{", *_ISL_MACROS, *setup, *opening, *lines, "} else {", nest.site.text, "}}"])


def _is_element(access: Access) -> bool:
    return access.exact and not access.punned and (access.type.is_number or access.type.kind == "pointer")


def _instances(
    nodes: Sequence[Node], ranges: tuple[Range, ...], places: tuple[int, ...], certain: bool
) -> Iterator[_Instances]:
    for place, node in enumerate(nodes):
        here = (*places, place)
        if isinstance(node, IrregularLoop):
            raise _NotAffine
        if isinstance(node, Loop):
            yield from _instances(node.body, (*ranges, node.range), here, certain)
            continue
        for access in dict.fromkeys((node.test if isinstance(node, Branch) else node).accesses):
            yield _Instances(access, ranges, here, certain and access.always)
        if isinstance(node, Branch):
            yield from _instances(tree.children(node), ranges, here, False)


class _Relations:
    """In isl's notation: access k has the instances `Ak[i0, i1, ...]`, and invariants are `p0, p1, ...`."""

    def __init__(self, found: Sequence[_Instances]) -> None:
        self._found = found
        self._depth = max(len(each.ranges) for each in found)
        self._parameters: dict[Monomial, str] = {}
        self._arrays: dict[object, str] = {}

    def code(self) -> list[str]:
        """The reads come first, so that a write through another pointer hides none of them."""
        elements = [self._elements(at) for at in range(len(self._found))]
        times = [self._times(at) for at in range(len(self._found))]
        certain = [at for at, each in enumerate(self._found) if each.certain]
        earliest = _union([elements[at].reverse().apply_range(times[at]) for at in certain]).lexmin().range()
        first = {at: times[at].intersect_range(earliest).domain().coalesce() for at in certain}
        touched = {at: first[at].apply(elements[at]) for at in certain}
        reads = [at for at in certain if not self._found[at].access.writes]
        for at, each in enumerate(self._found):
            # Whether this access happens must make no difference.
            covering = [touched[other] for other in (certain if each.access.writes else reads)]
            if not each.certain and not elements[at].range().is_subset(_union(covering)):
                raise _NotAffine
        order = sorted(certain, key=lambda at: at not in reads)
        loops = [line for at in order if not first[at].is_empty() for line in self._loops(at, first[at])]
        values = {name: Arithmetic(LONG).text(Poly({m: 1})) for m, name in self._parameters.items()}
        return [*(f"#define loopwright_{name} ((long)({value}))" for name, value in values.items()), *loops]

    def _loops(self, at: int, instances: Any) -> list[str]:
        access, ranges = self._found[at].access, self._found[at].ranges
        names = {bounds.var: f"loopwright_i{depth}" for depth, bounds in enumerate(ranges)}

        def spelling(symbol: Symbol) -> tuple[str, CType]:
            return (f"((long)({names[symbol]}))", LONG) if symbol in names else (symbol.name, symbol.type)

        lvalue = f"({access.base.text})"
        for step in access.flat_path or access.path:
            lvalue += f"[{Arithmetic(LONG, spelling).text(step)}]" if isinstance(step, Poly) else f".{step}"
        statement = f"{lvalue} = 0;" if access.writes else read_of(lvalue)
        counters = ", ".join(f"i{depth}" for depth in range(len(ranges)))
        schedule = isl.UnionMap(f"{{ A{at}[{counters}] -> [{counters}] }}").intersect_domain(instances)
        text = isl.AstBuild.from_context(isl.Set("{ : }")).node_from_schedule_map(schedule).to_C_str()
        text = _ISL_NAMES.sub(r"loopwright_\1", text)
        declared = sorted(set(re.findall(r"\bloopwright_c\d+", text)))  # ahead of the loops, for C89
        return [
            f"#define loopwright_A{at}({', '.join(names.values())}) do {{ {statement} }} while (0)",
            "{" + "".join(f" long {name};" for name in declared),
            text.replace("for (int ", "for ("),
            "}",
        ]

    def _elements(self, at: int) -> Any:
        access = self._found[at].access
        fields = tuple(step if isinstance(step, str) else None for step in access.path)
        array = self._arrays.setdefault((access.base, fields), f"M{len(self._arrays)}")
        return self._map(at, array, [self._affine(subscript, at) for subscript in access.subscripts])

    def _times(self, at: int) -> Any:
        """Within a statement, reads come before writes."""
        each, time = self._found[at], list[str]()
        for depth in range(self._depth + 1):
            time.append(str(each.places[depth]) if depth < len(each.places) else "0")
            time.append(f"{each.ranges[depth].sign} * i{depth}" if depth < len(each.ranges) else "0")
        return self._map(at, "", [*time, str(int(each.access.writes)), str(at)])

    def _map(self, at: int, space: str, values: Sequence[str]) -> Any:
        each = self._found[at]
        limits = [f"{self._affine(gap, at)} >= 0" for bounds in each.ranges for gap in bounds.gaps]
        limits += [f"({self._affine(r.travelled, at)}) mod {abs(r.step)} = 0" for r in each.ranges]
        limits += [f"o{place} = {value}" for place, value in enumerate(values)]
        source = ", ".join(f"i{depth}" for depth in range(len(each.ranges)))
        target = ", ".join(f"o{place}" for place in range(len(values)))
        relation = f"A{at}[{source}] -> {space}[{target}] : {' and '.join(limits)}"
        return isl.UnionMap(f"[{', '.join(self._parameters.values())}] -> {{ {relation} }}")

    def _affine(self, poly: Poly, at: int) -> str:
        counters = {bounds.var: f"i{depth}" for depth, bounds in enumerate(self._found[at].ranges)}
        terms = [str(poly.offset)]
        for monomial, factor in poly.terms.items():
            if not monomial:
                continue
            if all(map(is_invariant, monomial)):
                term = self._parameters.setdefault(monomial, f"p{len(self._parameters)}")
            elif len(monomial) > 1:
                raise _NotAffine
            elif isinstance(op := monomial[0], Op) and op.kind in ("min", "max"):
                term = f"{op.kind}({', '.join(self._affine(operand, at) for operand in op.operands)})"
            elif isinstance(op, Symbol) and op in counters:
                term = counters[op]
            else:
                raise _NotAffine
            terms.append(f"{'-' if factor < 0 else '+'} {abs(factor)} * ({term})")
        return " ".join(terms)


def _union(parts: Sequence[Any]) -> Any:
    if not parts:
        raise _NotAffine
    return reduce(lambda one, other: one.union(other), parts)
