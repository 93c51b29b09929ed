"""Takes the swapping of two buffers out of a time loop, so that its pointers stay fixed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.side_effects import targets
from loopwright.frontend.c.syntax import AST, items
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.ir.types import CType
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.counting import before_body, counted_header, require_counter_dead, set_counter
from loopwright.transform.rules.moving import declaration, removal
from loopwright.transform.rules.rule import LoopRule


def _copy(code: Code, statement: AST) -> tuple[Variable | None, Variable | None]:
    """The target and the source of `x = y`."""
    of = code.function.variables.get
    if isinstance(statement, c_ast.Decl):
        return of(statement), of(statement.init)
    plain = isinstance(statement, c_ast.Assignment) and statement.op == "="
    return (of(statement.lvalue), of(statement.rvalue)) if plain else (None, None)


def _swap(code: Code, loop: AST) -> tuple[list[AST], Variable, Variable, Variable] | None:
    """The last statements of the body, the two pointers, and their go-between."""
    last = items(loop.stmt)[-1:]
    ending = last if last and isinstance(last[0], c_ast.Compound) else items(loop.stmt)[-3:]
    statements = [each for item in ending for each in items(item)]
    if len(statements) != 3:
        return None
    (spare, one), (first, other), (second, kept) = (_copy(code, each) for each in statements)
    rotates = (first, second, kept) == (one, other, spare) and len({spare, one, other}) == 3
    if not (spare and one and other and rotates):
        return None
    alike = one.type.kind == "pointer" and one.type == other.type and spare.type.kind == "pointer"
    return (ending, one, other, spare) if alike and all(v.private for v in (one, other, spare)) else None


def _fixed(ctype: CType) -> bool:
    return ctype.kind != "array" or (ctype.count is not None and _fixed(ctype.element))


@dataclass(frozen=True, slots=True)
class Unswap(LoopRule):
    """for t: {S(a, b); swap(a, b)}  ->  for every other t: {S(a, b); S(b, a)}; and then the odd one."""

    name: ClassVar[str] = "unswap"
    usage: ClassVar[str] = "unswap(LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        if _swap(code, loop):
            yield cls(label)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        if not (found := _swap(code, loop)):
            raise code.refusal(loop, "its body does not end by swapping two pointers of the function's own")
        (ending, one, other, spare), header = found, counted_header(code, loop)
        require_counter_dead(code, loop, header)
        work = items(loop.stmt)[: -len(ending)]
        for variable in (one, other):
            code.variable(variable.name, loop)
        assigned = {code.function.root(each) for item in work for each in targets(item)}
        seen = any(code.names(spare, item) for item in work) or (
            spare.position < code.syntax.position(loop) and code.loops.live_after(loop, spare)
        )
        own = any(variable.position > code.syntax.position(loop) for variable in (one, other))
        if not work or seen or own or assigned & {one, other}:
            raise code.refusal(loop, "the pointers are used in another way than to swap")
        if one.type.element.kind == "array" and not _fixed(one.type.element):
            rows = {declaration(code, loop, each.type.element, "") for each in (one, other)}
            if len(rows) > 1:
                raise code.refusal(loop, "the two pointers' rows may differ in length")
        removed = [removal(code, statement) for statement in ending]
        swapped = [
            edit
            for item in work
            for old, new in ((one, other), (other, one))
            for edit in code.renamed(old, item, new.name)
        ]
        pair, count = (code.fresh(f"{header.variable.name}_{role}") for role in ("pair", "steps"))

        def step(done: str, edits: list[Edit]) -> list[str]:
            return before_body(code, set_counter(code, header, header.value(done), loop.stmt), loop, edits)

        halves = code.braced("", step(f"2 * {pair}", removed))
        halves += code.braced("", step(f"(2 * {pair} + 1)", removed + swapped))
        lines = [
            f"const long {count} = {header.trips[1:-1]};",
            *code.braced(f"for (long {pair} = 0; {pair} < {count} / 2; {pair}++)", halves),
            *code.braced(f"if ({count} % 2)", step(f"({count} - 1)", [])),
        ]
        return [code.replaced(loop, lines, enclose=True)]
