"""Rules that change how a loop counts, and keep the order of its iterations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.annotations import CHUNKED, CHUNKED_COMMENT
from loopwright.frontend.c.side_effects import unchanged
from loopwright.frontend.c.syntax import AST, items
from loopwright.frontend.source.edits import Edit
from loopwright.ir.types import INT
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.counting import before_body, counted_header, require_counter_dead, set_counter
from loopwright.transform.rules.rule import FactorRule, LoopRule

CHUNK = 64


@dataclass(frozen=True, slots=True)
class Normalise(LoopRule):
    """for (i = a; i < b; i += c) S  ->  for (k = 0; k < trips; k++) {i = a + k * c; S}"""

    name: ClassVar[str] = "normalise"
    usage: ClassVar[str] = "normalise(LOOP)"

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        header = counted_header(code, loop, "continue")
        if header.step == "1" and header.sign > 0:
            raise code.refusal(loop, "its step is 1 already")
        require_counter_dead(code, loop, header)
        counter, count = (code.fresh(f"{header.variable.name}_{role}") for role in ("step", "steps"))
        body = before_body(code, set_counter(code, header, header.value(counter), loop.stmt), loop)
        inner = code.braced(f"for (long {counter} = 0; {counter} < {count}; {counter}++)", body)
        return [code.replaced(loop, [f"const long {count} = {header.trips[1:-1]};", *inner], enclose=True)]


@dataclass(frozen=True, slots=True)
class Collapse(LoopRule):
    """for i: for j: S  ->  for z: {i = z / m; j = z % m; S}, where m is the same for every i."""

    name: ClassVar[str] = "collapse"
    usage: ClassVar[str] = "collapse(LOOP)"

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        inner, *others = items(loop.stmt) or [None]
        if others or not isinstance(inner, c_ast.For):
            raise code.refusal(loop, "its body is not one `for` loop")
        code.loop(code.loops.labels[inner])
        outer_header, header = counted_header(code, loop), counted_header(code, inner, "continue")
        if not all(unchanged(code, part, loop) for part in header.parts):
            raise code.refusal(inner, "the inner loop's bounds change with the outer loop")
        for each, own in ((loop, outer_header), (inner, header)):
            require_counter_dead(code, each, own)
        if header.variable.name == outer_header.variable.name:
            raise code.refusal(inner, "the two counters have one name")
        counter = code.fresh(f"{outer_header.variable.name}_{header.variable.name}")
        width = header.distance if header.step == "1" else header.trips
        width = width if width.removeprefix("(long)").isidentifier() else f"({width})"
        first = set_counter(code, outer_header, outer_header.value(f"{counter} / {width}"), inner.stmt)
        first += set_counter(code, header, header.value(f"{counter} % {width}"), inner.stmt)
        # The inner bounds are worked out only where the outer loop runs, as they were.
        height = outer_header.distance if outer_header.step == "1" else outer_header.trips
        opening = f"for (long {counter} = 0; {counter} < ({height}) * {width}; {counter}++)"
        whole = code.braced(opening, before_body(code, first, inner))
        lines = code.braced(f"if ({outer_header.runs} && {header.runs})", whole)
        return [code.replaced(loop, lines, enclose=code.is_unbraced(loop))]


@dataclass(frozen=True, slots=True)
class Chunk(FactorRule):
    """for i: S  ->  for each chunk of iterations: for i in it: S. The outer loop is a `loop_schedule`."""

    name: ClassVar[str] = "chunk"
    usage: ClassVar[str] = "chunk(LOOP,SIZE)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        around = (loop, *code.ancestors(loop))
        if not any(CHUNKED in code.loops.annotations.get(each, ()) for each in around):
            yield cls(label, CHUNK)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        header = counted_header(code, loop, "continue")
        if header.step != "1" or header.sign < 0:
            raise code.refusal(loop, "its step is not 1", "normalise it first")
        if header.variable.type.size > INT.size and not header.first.isdigit():
            raise code.refusal(loop, "its counter may start so high that the end of a chunk overflows")
        require_counter_dead(code, loop, header)
        name, ctype = header.variable.name, header.variable.type.writable()
        start, size, test = code.fresh(f"{name}_chunk"), self.factor, f"{header.test} {header.limit}"
        limit = test if ctype.signed else f"{header.test} (long){header.limit}"
        begin = f"{ctype.declare(name) if header.declared else name} = ({ctype.declare('')}){start}"
        within = f"{name if ctype.signed else f'(long){name}'} < {start} + {size}"
        inner = code.braced(f"for ({begin}; {name} {test} && {within}; {name}++)", code.inside(loop.stmt))
        outer = code.braced(
            f"for (long {start} = (long){header.first}; {start} {limit}; {start} += {size})", inner
        )
        return [code.replaced(loop, [CHUNKED_COMMENT, *outer])]
