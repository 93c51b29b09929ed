"""Gives a loop its own copy of a global, or each iteration its own scratch array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.side_effects import (
    call_reads,
    calls,
    has_impure_call,
    loads,
    may_meet,
    only_here,
    targets,
)
from loopwright.frontend.c.syntax import AST, items
from loopwright.frontend.lower.liveness import Fate, Liveness
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.counting import counted_header
from loopwright.transform.rules.moving import declaration
from loopwright.transform.rules.rule import NameRule

_MAX_BYTES = 16 << 10


@dataclass(frozen=True, slots=True)
class Localise(NameRule):
    """A global that the loop assigns becomes a local, which is copied in and out if anything could tell.

    An array that each iteration fills before it reads it, and that nothing else uses, moves into the body.
    """

    name: ClassVar[str] = "localise"
    usage: ClassVar[str] = "localise(VARIABLE,LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        outermost = not any(each in code.loops.labels for each in code.ancestors(loop))
        for variable in dict.fromkeys(filter(None, map(code.function.root, targets(loop)))):
            outside = variable.storage == "global" or variable.position < code.syntax.position(loop)
            if outside and (variable.type.kind == "array" or (outermost and not variable.automatic)):
                yield cls(variable.name, label)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        variable = code.variable(self.subject, loop)
        if variable.type.kind == "array":
            return _scratch(code, loop, variable)
        if variable.automatic or variable.type.kind not in ("int", "float", "pointer"):
            raise code.refusal(loop, f"`{variable.name}` is not a global or static number or pointer")
        own, name = code.fresh(f"{variable.name}_own"), variable.name
        declared, body = declaration(code, loop, variable.type.writable(), own), code.function.node.body
        if variable.storage == "global" and only_here(code, variable) and _never_carried(code, variable):
            opening = code.span(body)[0] + 1
            indent = code.source.indent(code.span(items(body)[0])[0])
            start = Edit(opening, opening, f"\n{indent}{declared} = {name};")
            return [start, *code.renamed(variable, body, own)]
        (some, *_), others = code.names(variable, loop), [*loads(code, loop), *targets(loop)]
        for other in others:
            if code.function.root(other) is None and may_meet(code, some, other):
                raise code.refusal(other, f"`{code.expression(other)}` may be `{name}`", "make it `static`")
        for call in calls(loop):
            if (reads := call_reads(code, call)) is None or variable in reads:
                raise code.refusal(call, f"the call may use `{name}`", "inline it first")
        if code.function.jumps_out_of(loop):
            raise code.refusal(loop, "a `return` leaves it")
        lines = [f"{declared} = {name};", *code.lines(loop, code.renamed(variable, loop, own))]
        if any(code.function.root(each) is variable for each in targets(loop)):
            lines.append(f"{name} = {own};")
        return [code.replaced(loop, lines, enclose=True)]


def _never_carried(code: Code, variable: Variable) -> bool:
    """Whether no call of the function reads what an earlier one, or one within it, left."""
    body = code.function.node.body
    if has_impure_call(code, body):
        return False
    # Only a function's own variables have their uses listed.
    variable.uses = sorted(code.syntax.position(each) for each in code.names(variable, body))
    try:
        return (
            Liveness(code.function, False, frozenset(), {}).fate(code.function.translated(body), variable)
            is not Fate.READ
        )
    finally:
        variable.uses = []


def _scratch(code: Code, loop: AST, variable: Variable) -> list[Edit]:
    name, lengths, ctype = variable.name, [], variable.type
    while ctype.kind == "array":
        lengths.append(ctype.count or 0)
        ctype = ctype.element
    size = math.prod(lengths, start=ctype.size)
    if not ctype.is_number or not 0 < size <= _MAX_BYTES:
        raise code.refusal(loop, f"`{name}` is not a small array of numbers with a constant size")
    uses, inside = code.names(variable, code.function.node.body), code.names(variable, loop.stmt)
    elements = [code.subscripted(use) for use in inside]
    whole = all(len(own) == len(lengths) and not code.function.is_pointed_at(each) for each, own in elements)
    shared = variable.storage == "global" and not only_here(code, variable)
    unknown = not variable.automatic and has_impure_call(code, loop)
    own_to_body = len(uses) <= len(inside) and variable.position <= code.syntax.position(loop)
    if shared or unknown or not (whole and own_to_body):
        raise code.refusal(loop, f"`{name}` may be used outside the loop's body, or through a pointer")
    first = next(item for item in items(loop.stmt) if variable in code.mentioned(item))
    if not _fills(code, first, variable, lengths):
        raise code.refusal(first, f"an iteration may read `{name}` before it has filled it")
    own = code.fresh(f"{name}_own")
    opening = code.opening(loop)
    body = code.inside(loop.stmt, code.renamed(variable, loop.stmt, own))
    body.insert(0, f"{declaration(code, loop, variable.type, own)};")
    checked = f'_Static_assert(sizeof {name} == {size}, "{own} must be as large as {name}");'
    return [code.replaced(loop, [checked, *code.braced(opening, body)], enclose=True)]


def _fills(code: Code, statement: AST, variable: Variable, lengths: list[int]) -> bool:
    """Whether loops over all of the array assign each element before they read it, and read no other."""
    of, ranges = code.function.variables.get, {}

    while isinstance(statement, c_ast.For):
        header = counted_header(code, statement)
        constants = [code.integer_constant(part) for part in header.parts]
        if header.step != "1" or header.sign < 0 or constants[0] != 0 or constants[1] is None:
            return False
        ranges[header.variable] = constants[1] + (header.test == "<=")
        mentioning = [item for item in items(statement.stmt) if variable in code.mentioned(item)]
        statement = mentioning[0]
        if mentioning[1:] and isinstance(statement, c_ast.For):
            return False
    if not (ranges and isinstance(statement, c_ast.Assignment) and statement.op == "="):
        return False
    if code.names(variable, statement.rvalue) or code.function.root(statement.lvalue) is not variable:
        return False
    counters = [
        [of(each) for each in code.subscripted(use)[1]]
        for item in mentioning
        for use in code.names(variable, item)
    ]
    covers = [ranges.get(each) for each in counters[0] if each] == lengths
    covers = covers and len(set(counters[0])) == len(lengths)
    return covers and all(own == counters[0] for own in counters) and min(ranges.values()) > 0
