"""Rules that move a variable's value: into a subscript, out of a loop or into one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.side_effects import (
    always_evaluates,
    has_impure_call,
    in_sequence,
    is_element,
    targets,
    unchanged,
)
from loopwright.frontend.c.syntax import AST, descendants, items
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.transform.rules.code import Code, overriding
from loopwright.transform.rules.counting import counted_header, require_counter_dead, step_of
from loopwright.transform.rules.moving import adjoins, assignable, declaration, removal, separate, visible
from loopwright.transform.rules.rule import NameRule


def _assignments(code: Code, variable: Variable, node: AST) -> list[AST]:
    return [code.function.parents[each] for each in targets(node) if code.function.root(each) is variable]


@dataclass(frozen=True, slots=True)
class Unindex(NameRule):
    """for i: {a[k] = ...; k += c;}  ->  for i: {own = k + i * c; a[own] = ...;} k += trips * c"""

    name: ClassVar[str] = "unindex"
    usage: ClassVar[str] = "unindex(VARIABLE,LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        steps = (step_of(code, code.function.parents[each]) for each in targets(loop.stmt))
        moving = dict.fromkeys(step.variable for step in steps if step and step.variable.type.kind != "float")
        yield from (cls(each.name, label) for each in moving if each.position < code.syntax.position(loop))

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        variable, header = code.variable(self.subject, loop), counted_header(code, loop)
        ctype, name = variable.type, variable.name
        earlier = variable.position <= code.syntax.position(loop)
        if not (variable.private and earlier) or code.names(variable, loop.cond):
            raise code.refusal(loop, f"`{name}` is not a variable of the function's own from before the loop")
        if not (ctype.kind == "pointer" or (ctype.kind == "int" and ctype.size >= 4)):
            raise code.refusal(loop, f"`{name}` is neither a pointer nor as wide as an `int`")
        steps = [self._step(code, loop, each) for each in _assignments(code, variable, loop.stmt)]
        if not steps:
            raise code.refusal(loop, f"the loop does not move `{name}`")
        total = " ".join(steps).removeprefix("+ ")
        scaled = (
            "" if total == "1" else f" * {total if steps[1:] == [] and total[0] != '-' else f'({total})'}"
        )
        own = code.fresh(f"{name}_own")
        start = f"{name} + {header.done}{scaled}"
        start = start if ctype.kind == "pointer" else f"({ctype.declare('')})({start})"
        plain = declaration(code, loop, ctype, own).replace("__restrict ", "")
        edits, uses = _without_last_step(code, loop, variable, own)
        body = code.inside(loop.stmt, edits)
        if uses:
            body.insert(0, f"{plain} = {start};")
        opening = code.opening(loop)
        after = [] if uses else [f"(void){name};"]
        if code.loops.live_after(loop, variable):
            after = [f"{name} += {header.trips}{scaled};"]
        return [code.replaced(loop, [*code.braced(opening, body), *after], enclose=bool(after))]

    def _step(self, code: Code, loop: AST, change: AST) -> str:
        """A step's signed amount, which must not fault, as it is used where the loop may not run."""
        step, statement = step_of(code, change), change
        always = list(in_sequence(loop.stmt))
        while statement not in always and always_evaluates(code.function.parents[statement]):
            statement = code.function.parents[statement]
        if step is None or statement not in always:
            raise code.refusal(change, f"`{self.subject}` does not move by a fixed amount in each iteration")
        amount = step.amount
        if amount is not None and not (
            unchanged(code, amount, loop) and visible(code, amount, loop) and _safe(code, amount)
        ):
            raise code.refusal(change, f"`{code.expression(amount)}` may change, or may fault or overflow")
        if amount is not None and not code.function.type_of(amount).promoted.signed and step.sign < 0:
            raise code.refusal(change, "it subtracts an unsigned amount")
        text = "1" if amount is None else code.operand(amount)
        return f"{'+' if step.sign > 0 else '-'} {text if text.isdigit() else f'(long){text}'}"


def _without_last_step(code: Code, loop: AST, variable: Variable, own: str) -> tuple[list[Edit], bool]:
    """Renames the variable, and drops a step that nothing sees. Also tells if the body still uses it."""
    edits, uses = code.renamed(variable, loop.stmt, own), code.names(variable, loop.stmt)
    step, dropped = _assignments(code, variable, loop.stmt)[-1], None
    if uses[-1] in code.names(variable, step):
        if isinstance(code.function.parents[step], c_ast.Compound):
            if separate(code, step):
                dropped, uses = code.removed(step), uses[: -len(code.names(variable, step))]
        elif step.op.startswith("p") and len(set(edits)) == len(edits):
            dropped = Edit(*code.tokens_span(step, *code.syntax.extent(step)), own)
    if dropped:
        edits = overriding(edits, dropped)
    return edits, bool(uses)


def _safe(code: Code, expression: AST) -> bool:
    """Whether the expression reads only variables, divides only by constants, and works in `long`."""
    for part in descendants(expression):
        loads = is_element(part) or isinstance(part, c_ast.StructRef | c_ast.FuncCall)
        if loads or getattr(part, "op", "") in ("<<", ">>"):
            return False
        if isinstance(part, c_ast.BinaryOp) and code.function.varies(part):
            narrow = part.op in "+-*" and code.function.type_of(part).size < 8
            if narrow or (part.op in "/%" and not isinstance(part.right, c_ast.Constant)):
                return False
    return True


def _definition(code: Code, statement: AST) -> tuple[Variable, AST] | None:
    """`T v = value;` or `v = value;`"""
    match statement:
        case c_ast.Decl() if statement.init is not None and not isinstance(statement.init, c_ast.InitList):
            variable, value = code.function.variables.get(statement), statement.init
        case c_ast.Assignment(op="=", lvalue=c_ast.ID()):
            variable, value = code.function.variables.get(statement.lvalue), statement.rvalue
        case _:
            return None
    plain = variable and variable.private and variable.type.kind in ("int", "float", "pointer")
    return (variable, value) if variable and plain else None


@dataclass(frozen=True, slots=True)
class Lift(NameRule):
    """for i: {t = E; S(t)}  ->  if the loop runs: {t = E; for i: S(t)}, where the loop does not change E."""

    name: ClassVar[str] = "lift"
    usage: ClassVar[str] = "lift(VARIABLE,LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        for found in filter(None, (_definition(code, item) for item in items(loop.stmt))):
            if len(_assignments(code, found[0], loop)) <= 1 and unchanged(code, found[1], loop):
                yield cls(found[0].name, label)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        variable, header = (
            code.variable(self.subject, loop),
            counted_header(code, loop, "continue", "break"),
        )
        require_counter_dead(code, loop, header)
        body = items(loop.stmt)
        at = next((at for at, item in enumerate(body) if variable in code.mentioned(item)), 0)
        found = _definition(code, body[at]) if body[1:] else None
        once = _assignments(code, variable, loop) in ([], body[at : at + 1])
        if not (found and found[0] is variable and once):
            raise code.refusal(loop, f"its body does not set `{self.subject}` just once, before using it")
        statement, value, declared = body[at], found[1], isinstance(body[at], c_ast.Decl)
        in_header = any(code.names(variable, part) for part in (loop.init, loop.cond, loop.next))
        if in_header or not unchanged(code, value, loop) or not visible(code, value, loop):
            raise code.refusal(statement, f"`{code.expression(value)}` may change in the loop")
        # The value may fault, so the first iteration must be sure to reach it.
        for item in body[:at]:
            if code.function.jumps_out_of(item) or has_impure_call(code, item):
                raise code.refusal(item, "an iteration may end before it")
        name = code.fresh(variable.name + "_fixed") if declared else variable.name
        removed = removal(code, statement)
        renamings = code.renamed(variable, loop.stmt, name) if declared else []
        target = declaration(code, loop, variable.type, name) if declared else name
        lines = [f"{target} = {assignable(code, value)};", *code.lines(loop, [removed, *renamings])]

        return [
            code.replaced(loop, code.braced(f"if ({header.runs})", lines), enclose=code.is_unbraced(loop))
        ]


@dataclass(frozen=True, slots=True)
class Lower(NameRule):
    """t = E; for i: S(t)  ->  for i: {t = E; S(t)}, where only the loop uses t, and does not change E."""

    name: ClassVar[str] = "lower"
    usage: ClassVar[str] = "lower(VARIABLE,LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        for statement in code.preceding(loop)[-1:]:
            if (found := _definition(code, statement)) and code.names(found[0], loop.stmt):
                yield cls(found[0].name, label)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        variable = code.variable(self.subject, loop)
        statement = next(reversed(code.preceding(loop)), None)
        found = _definition(code, statement)
        if not found or found[0] is not variable:
            raise code.refusal(loop, f"the statement before it does not set `{self.subject}`")
        value, declared = found[1], isinstance(statement, c_ast.Decl)
        uses, inside = code.names(variable, code.function.node.body), code.names(variable, loop.stmt)
        elsewhere = len(uses) > len(inside) if declared else code.loops.live_after(loop, variable)
        if elsewhere or len(code.names(variable, loop)) > len(inside) or _assignments(code, variable, loop):
            raise code.refusal(loop, f"`{self.subject}` changes in the loop, or is used outside its body")
        steady = not code.names(variable, value) and unchanged(code, value, loop)
        if not (steady and visible(code, value, loop.stmt)):
            raise code.refusal(statement, f"`{code.expression(value)}` may change in the loop")
        if not adjoins(code, statement, loop):
            raise code.refusal(statement, "a directive stands between it and the loop")
        target = declaration(code, loop, variable.type, variable.name) if declared else variable.name
        opening = code.opening(loop)
        lines = code.braced(opening, [f"{target} = {assignable(code, value)};", *code.inside(loop.stmt)])
        return [removal(code, statement), code.replaced(loop, lines)]
