"""Gives each thread its own part of a reduction, and joins the parts after the loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.variables import Variable, followed
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.assignments import Location, assignment, initialisation
from loopwright.ir.builder import binary, converted
from loopwright.ir.code import Code
from loopwright.ir.memory import PathStep
from loopwright.ir.nest import Loop, Nest, Node, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.text import Hole, Index, Local, Reference, Text
from loopwright.ir.types import LONG, UNSIGNED, UNSIGNED_LONG
from loopwright.ir.updates import accumulation
from loopwright.transform.memory.copies import Copy, copy_of, is_replaceable, location_of
from loopwright.transform.naming import Namer


@dataclass(frozen=True, slots=True)
class Reduction:
    variable: Variable
    operator: str

    @property
    def floating(self) -> bool:
        return self.variable.access.type.kind == "float"

    @property
    def named(self) -> bool:
        access, base = self.variable.access, self.variable.access.base
        plain = base.kind == "object" and not base.reachable and base.text.isidentifier()
        return not access.path and (plain or base.kind == "local")

    @property
    def has_clause(self) -> bool:
        """OpenMP reduces a variable by name, and joins the parts in its type, where a sum could overflow."""
        wraps = self.floating or not self.variable.access.type.promoted.signed
        return self.named and (wraps or self.operator not in ("+", "*"))

    @property
    def clause(self) -> Text:
        base = self.variable.access.base
        return Text((f" reduction({self.operator} : ", Local(base.symbol) if base.symbol else base.text, ")"))


@dataclass(frozen=True, slots=True)
class Part:
    """A thread works on copies of some variables, which `starts` set and `join` takes into the variables."""

    copies: tuple[Copy, ...]
    starts: tuple[Node, ...]
    join: Node
    shared: tuple[Statement, ...] = ()  # these declare what the joins have in common


def part_of(
    nest: Nest, loop: Loop, reduction: Reduction, namer: Namer, facts: Facts, room: int
) -> Part | None:
    """for i: s += e  ->  part = 0; for i: part += e; s += part

    An integer's part is unsigned, so it may wrap where the whole does not, and the whole is still exact.
    None where a part cannot take the variable's place. Adds to `facts` what the part needs.
    """
    variable, operator, ctype = reduction.variable, reduction.operator, reduction.variable.access.type
    if operator in ("min", "max") or not is_replaceable(variable):
        return None
    unsigned = UNSIGNED_LONG if ctype.size > UNSIGNED.size else UNSIGNED
    copy = copy_of(
        nest, variable, ctype.writable() if reduction.floating else unsigned, "part", room, namer, facts
    )
    if copy is None:
        return None
    bins = [Range(namer.symbol("bin", LONG, "iterator"), low, high, 1) for low, high in copy.spans]
    path = (*variable.access.path[: variable.fixed], *(Poly.of(each.var) for each in bins))
    changes = {
        "conditions": (),
        "always": reduction.named,
        "reduction_operator": operator,
        "needs_parts": False,
    }
    whole = location_of(variable.uses[0], **changes) if not bins else _element(variable, path, loop.line)
    moving = (inner.var for inner in tree.loops([loop]))
    if whole is None or not Text((whole.spelling,)).symbols().isdisjoint(moving):
        return None
    part, part_type = copy.location(path, loop.line), ir.NUMBERS.get(copy.symbol.type.innermost, unsigned)
    ones = (unsigned.maximum, "~0ul" if unsigned == UNSIGNED_LONG else "~0u")
    value, neutral = {"*": (1, "1"), "&": ones}.get(operator, (0, "0"))
    constant = converted(ir.Constant(value, unsigned), part_type)
    start: Node = initialisation(loop.line, part, constant, neutral)
    update = assignment(loop.line, whole, part, operator=operator)
    # Memory that the loop never came to update may not be there, or not be the caller's to write.
    join: Node = update if reduction.named else _unless_neutral(update, part, constant, neutral)
    for each in reversed(bins):
        start, join = (Loop(namer.label(loop.label, "copy"), loop.line, each, (n,)) for n in (start, join))
    return Part((copy,), (start,), join)


def _unless_neutral(update: Statement, part: Location, neutral: ir.Expression, spelled: str) -> Statement:
    text = Text(("if (", part.spelling, f" != {spelled}) ", *update.text.pieces))
    code = Code(lambda: [ir.If(update.line, binary("!=", part.lvalue(), neutral), update.code.nodes)])
    return replace(update, text=text, code=code)


def _element(variable: Variable, path: tuple[PathStep, ...], line: int) -> Location | None:
    """An element of a histogram, spelled from its path."""
    access = replace(variable.access, path=path, conditions=(), always=False, reference=(0, 0), reach=None)
    pieces: list[str | Hole] = [Local(access.base.symbol) if access.base.symbol else access.base.text]
    for step in path:
        if not isinstance(step, Poly):
            pieces.append(followed("", access.type, step)[0])
        elif step.constant is not None:
            pieces.append(f"[{step.offset}]")
        else:
            counter = step.atom if isinstance(step.atom, Symbol) else Symbol("", "", LONG, "iterator")
            pieces += ["[", Index(counter, step, "free"), "]"]
    lvalue = ir.Lvalue(access.base, tuple(filter(None, path)), access.type, ir.Use(line, access.text))
    return (
        None if access.flat_path else Location(Reference((0, 0), Text(tuple(pieces))), access, lambda: lvalue)
    )


def with_parts(nest: Nest, loop: Loop, parts: Sequence[Part]) -> tuple[Nest, Loop]:
    """The loop, which now updates the parts, and the nest, marked for the conversions that this causes."""

    def wrapping(node: ir.Node) -> ir.Node:
        """The update in the part's own type, as C does it for the statement's text."""
        target = node.target if isinstance(node, ir.Assign) else None
        if not isinstance(target, ir.Lvalue) or (part := target.base.symbol) not in symbols or part is None:
            return node
        if target.type.kind != "int" or not (found := accumulation(node)) or found.operator in ("min", "max"):
            return node
        target = replace(target, type=ir.NUMBERS[part.type.innermost])
        return ir.Assign(
            node.line, target, binary(found.operator, target, converted(found.operand, target.type))
        )

    def reorderable(node: Node) -> Node:
        if not isinstance(node, Statement) or symbols.isdisjoint(a.base.symbol for a in node.accesses):
            return node
        accesses = (replace(a, needs_parts=False) if a.base.symbol in symbols else a for a in node.accesses)
        return replace(
            node, accesses=tuple(accesses), code=Code(lambda: ir.transformed(node.code.nodes, wrapping))
        )

    copies = [copy for part in parts for copy in part.copies]
    symbols = {copy.symbol for copy in copies}
    for copy in copies:
        loop = copy.used_by(loop)
        if copy.symbol.type.innermost.signed != copy.variable.access.type.signed:
            nest = replace(nest, unsigned_parts=True)
    return nest, replace(loop, body=tuple(tree.transform(node, reorderable) for node in loop.body))
