"""Gives a loop its own copy of a global, or each iteration its own scratch array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.constants import estimate
from loopwright.frontend.c.side_effects import call_reads, calls, exposed, loads, may_meet, targets
from loopwright.frontend.c.syntax import AST, items, jumps_out_of
from loopwright.frontend.lower.liveness import Fate, Liveness
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.counting import counted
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
        if any(True for _ in jumps_out_of(loop)):
            raise code.refusal(loop, "a `return` leaves it")
        lines = [f"{declared} = {name};", *code.lines(loop, code.renamed(variable, loop, own))]
        if any(code.function.root(each) is variable for each in targets(loop)):
            lines.append(f"{name} = {own};")
        return [code.replaced(loop, lines, enclose=True)]


def only_here(code: Code, variable: Variable) -> bool:
    """Whether no other function, file or pointer can reach a global."""
    unit, own, name = code.unit, code.function.declaration, variable.name
    declaring = unit.declaring.get(name, ())
    static = all("static" in unit.tokens[each.start : each.end] for each in declaring)
    others = (each for each in unit.declarations if each is not own and each not in declaring)
    alone = not any(name in unit.mentioned(each.start, each.end) for each in others)
    alone = alone and sum(unit.tokens[each.start : each.end].count(name) for each in declaring) == 1
    hidden = name in code.loops.program.configurations.disabled_words(1, 1 << 30)
    return static and alone and not hidden and (variable.type.kind == "array" or not exposed(code, variable))


def _never_carried(code: Code, variable: Variable) -> bool:
    """Whether no call of the function reads what an earlier one, or one within it, left."""
    body = code.function.node.body
    if any(call_reads(code, call) is None for call in calls(body)):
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


def _subscripts(code: Code, name: AST) -> tuple[AST, list[AST]]:
    """The whole of `a[i][j]`, given its `a`."""
    found = []
    while isinstance(parent := code.function.parents[name], c_ast.ArrayRef) and parent.name is name:
        name = parent
        found.append(parent.subscript)
    return name, found


def _scratch(code: Code, loop: AST, variable: Variable) -> list[Edit]:
    name, lengths, ctype = variable.name, [], variable.type
    while ctype.kind == "array":
        lengths.append(ctype.count or 0)
        ctype = ctype.element
    size = math.prod(lengths, start=ctype.size)
    if not ctype.is_number or not 0 < size <= _MAX_BYTES:
        raise code.refusal(loop, f"`{name}` is not a small array of numbers with a constant size")
    uses, inside = code.names(variable, code.function.node.body), code.names(variable, loop.stmt)
    elements = [_subscripts(code, use) for use in inside]
    whole = all(len(own) == len(lengths) and not code.function.is_pointed_at(each) for each, own in elements)
    shared = variable.storage == "global" and not only_here(code, variable)
    unknown = not variable.automatic and any(call_reads(code, call) is None for call in calls(loop))
    if (
        len(uses) > len(inside)
        or shared
        or unknown
        or not whole
        or variable.position > code.syntax.position(loop)
    ):
        raise code.refusal(loop, f"`{name}` may be used outside the loop's body, or through a pointer")
    first = next(item for item in items(loop.stmt) if variable in code.mentioned(item))
    if not _fills(code, first, variable, lengths):
        raise code.refusal(first, f"an iteration may read `{name}` before it has filled it")
    own = code.fresh(f"{name}_own")
    opening = code.between(code.tokens_span(loop, code.syntax.position(loop), code.syntax.header(loop)[1]))
    body = code.inside(loop.stmt, code.renamed(variable, loop.stmt, own))
    body.insert(0, f"{declaration(code, loop, variable.type, own)};")
    checked = f'_Static_assert(sizeof {name} == {size}, "{own} must be as large as {name}");'
    return [code.replaced(loop, [checked, *code.braced(opening, body)], enclose=True)]


def _fills(code: Code, statement: AST, variable: Variable, lengths: list[int]) -> bool:
    """Whether loops over all of the array assign each element before they read it, and read no other."""
    of, ranges = code.function.variables.get, {}

    def enumerator(name: AST) -> int | None:
        return known.value if (known := of(name)) and known.storage == "constant" else None

    while isinstance(statement, c_ast.For):
        header = counted(code, statement)
        constants = [estimate(part, enumerator) for part in header.parts]
        if header.step != "1" or header.sign < 0 or constants[0] != 0 or constants[1] is None:
            return False
        ranges[header.variable] = constants[1] + (header.test == "<=")
        mentioning = [item for item in items(statement.stmt) if variable in code.mentioned(item)]
        statement = mentioning[0]
        if mentioning[1:] and isinstance(statement, c_ast.For):
            return False
    if (
        not isinstance(statement, c_ast.Assignment)
        or statement.op != "="
        or code.names(variable, statement.rvalue)
    ):
        return False
    if not ranges or code.function.root(statement.lvalue) is not variable:
        return False
    counters = [
        [of(each) for each in _subscripts(code, use)[1]]
        for item in mentioning
        for use in code.names(variable, item)
    ]
    covers = (
        len(set(counters[0])) == len(lengths)
        and [ranges.get(each) for each in counters[0] if each] == lengths
    )
    return covers and all(own == counters[0] for own in counters) and min(ranges.values()) > 0
