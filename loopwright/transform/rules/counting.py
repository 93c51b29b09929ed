"""Reads a `for` loop that counts, in the user's words."""

from collections.abc import Iterable
from dataclasses import dataclass

from pycparser import c_ast

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.side_effects import targets, unchanged
from loopwright.frontend.c.syntax import AST, INCREMENTS, items, listed
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.ir.types import INT, CType, common_type
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.moving import declaration


@dataclass(frozen=True, slots=True)
class Stepped:
    """`v++`, `v -= amount` or `v = v + amount`."""

    variable: Variable
    sign: int
    amount: AST  # None for one

    @property
    def constant(self) -> int | None:
        if self.amount is None:
            return 1
        return literal(self.amount)[0] if isinstance(self.amount, c_ast.Constant) else None


def step_of(code: Code, node: AST) -> Stepped | None:
    of = code.function.variables.get
    match node:
        case c_ast.UnaryOp(expr=c_ast.ID()) if node.op in INCREMENTS and (variable := of(node.expr)):
            return Stepped(variable, INCREMENTS[node.op], None)
        case c_ast.Assignment(op="+=" | "-=", lvalue=c_ast.ID()) if variable := of(node.lvalue):
            sign, amount = node.op[0], node.rvalue
        case c_ast.Assignment(op="=", lvalue=c_ast.ID(), rvalue=c_ast.BinaryOp(op="+" | "-")) if (
            variable := of(node.lvalue)
        ) and variable is of(node.rvalue.left):
            sign, amount = node.rvalue.op, node.rvalue.right
        case _:
            return None
    whole = code.function.type_of(amount).kind == "int"
    return Stepped(variable, 1 if sign == "+" else -1, amount) if whole else None


@dataclass(frozen=True, slots=True)
class Counted:
    """`for (i = FIRST; i < LIMIT; i += STEP)`, or the like. The texts may also stand before the loop."""

    variable: Variable
    declared: bool  # in the header
    first: str  # each is fit to be an operand
    limit: str
    test: str  # the comparison's operator
    sign: int
    step: str
    distance: str  # how far the counter may go, plus one, where the loop runs; a `long`
    parts: tuple[AST, ...]  # the expressions behind the texts

    @property
    def runs(self) -> str:
        return f"{self.first} {self.test} {self.limit}"

    @property
    def trips(self) -> str:
        count = self.distance if self.step == "1" else f"({self.distance} + {self.step} - 1) / {self.step}"
        return f"({self.runs} ? {count} : 0)"

    @property
    def done(self) -> str:
        """Within the body: the number of iterations before this one."""
        high, low = (self.variable.name, self.first)[:: self.sign]
        gap = _gap(high, low, self.variable.type)
        gone = gap if low == "0" else f"({gap})"
        return gone if self.step == "1" else f"({gone} / {self.step})"

    def value(self, done: str) -> str:
        """The counter after so many iterations."""
        total = done if self.step == "1" else f"{done} * {self.step}"
        if self.first != "0" or self.sign < 0:
            total = f"{self.first} {'+' if self.sign > 0 else '-'} {total}"
        return f"({self.variable.type.writable().declare('')})({total})"


def _gap(high: str, low: str, ctype: CType) -> str:
    if low == "0":
        return f"(long){high}"
    return f"(long){high} - {low}" if ctype.signed else f"(long)({high} - {low})"


def counted_header(code: Code, loop: AST, *allowed: str) -> Counted:
    """Reads a loop whose iterations are known on entry, or raises Refusal. `allowed` are permitted jumps."""
    started = listed(getattr(loop, "init", None))
    step = step_of(code, loop.next) if len(started) == 1 and loop.next else None
    test, label = loop.cond, code.loops.labels[loop]
    if step is None or not isinstance(test, c_ast.BinaryOp) or test.op[0] != ("<" if step.sign > 0 else ">"):
        raise code.refusal(loop, f"loop {label} is not of the form `for (i = a; i < b; i += c)`")
    variable, of, (start,) = step.variable, code.function.variables.get, started
    declared = isinstance(start, c_ast.Decl)
    assigned = isinstance(start, c_ast.Assignment) and start.op == "=" and of(start.lvalue) is variable
    first = start.init if declared and of(start) is variable else start.rvalue if assigned else None
    if first is None or of(test.left) is not variable or test.op in ("<<", ">>") or not variable.private:
        raise code.refusal(loop, f"loop {label} does not start, test and step one variable of its function's")
    parts = tuple(filter(None, (first, test.right, step.amount)))
    if any(of(each) is variable for each in targets(loop.stmt)) or code.function.jumps_out_of(loop.stmt) - {
        *allowed
    }:
        raise code.refusal(loop, f"the body of loop {label} changes its counter, or leaves it early")
    if moving := next((part for part in parts if not unchanged(code, part, loop)), None):
        raise code.refusal(loop, f"`{code.expression(moving)}` may change while loop {label} runs")
    ctype, types = variable.type, [code.function.type_of(part) for part in parts]
    compared, strict = common_type(ctype, types[1]), len(test.op) == 1
    if ctype.kind != "int" or compared.kind != "int" or not all(each.kind == "int" for each in types):
        raise code.refusal(loop, f"loop {label} does not count in integers")
    # Where overflow is undefined, a defined loop has none. Otherwise the counter must be unable to wrap.
    overflows = ctype.signed and ctype.size >= INT.size and not code.semantics.wraps
    overflows = (
        overflows and compared.signed and all(each.signed and each.size <= ctype.size for each in types[2:])
    )
    if not overflows and not (
        strict and step.constant == 1 and compared.size <= ctype.size and compared.signed == ctype.signed
    ):
        raise code.refusal(loop, f"the counter of loop {label} may wrap around")
    if step.constant == 0:
        raise code.refusal(loop, f"loop {label} does not advance")
    begin, limit = code.operand(first), code.operand(test.right)
    # The two ends are compared with each other, and must be converted as they were to meet the counter.
    cast, mixed = f"({declaration(code, loop, ctype.writable(), '')})", common_type(*types[:2])
    converted = not ctype.holds(types[0]) or (compared.signed and not mixed.signed)
    if converted and not (begin.isdigit() and int(begin) <= ctype.maximum):
        begin = cast + begin
    if not compared.signed and types[1].signed and not limit.isdigit():
        limit = cast + limit
    high, low = (limit, begin) if step.sign > 0 else (begin, limit)
    distance = _gap(high, low, ctype) + ("" if strict else " + 1")
    amount = "1" if step.constant == 1 else code.operand(step.amount)
    return Counted(variable, declared, begin, limit, test.op, step.sign, amount, distance, parts)


def require_counter_dead(code: Code, loop: AST, header: Counted) -> None:
    """Raises Refusal where the code after the loop may read its counter."""
    if not header.declared and code.loops.live_after(loop, header.variable):
        raise code.refusal(loop, f"`{header.variable.name}` is read after its loop")


def set_counter(code: Code, header: Counted, value: str, body: AST) -> list[str]:
    """Gives the counter a value at the start of a body."""
    name = header.variable.name
    if not code.names(header.variable, body):
        return [] if header.declared else [f"(void){name};"]
    return [f"{header.variable.type.declare(name) if header.declared else name} = {value};"]


def before_body(code: Code, first: list[str], loop: AST, edits: Iterable[Edit] = ()) -> list[str]:
    """Some lines and then a loop's body, in braces of its own if it declares a name that they use."""
    lines, words = code.inside(loop.stmt, edits), " ".join(first).replace("(", " ").replace(")", " ").split()
    hides = any(isinstance(item, c_ast.Decl) and item.name in words for item in items(loop.stmt))
    return first + (code.braced("", lines) if hides else lines)
