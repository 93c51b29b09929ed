"""Turns a `while` that counts, or a loop that walks a pointer to its end, into a `for` with a counter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.side_effects import always_evaluates, harmless, targets, unchanged
from loopwright.frontend.c.syntax import AST, items, listed
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.ir.types import INT
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.counting import step_of
from loopwright.transform.rules.moving import adjoins, assignable, declaration, removal, separate, visible
from loopwright.transform.rules.rule import LoopRule


@dataclass(frozen=True, slots=True)
class Count(LoopRule):
    """i = a; while (i < b) {S; i++;}  ->  for (i = a; i < b; i++) S"""

    name: ClassVar[str] = "count"
    usage: ClassVar[str] = "count(LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        if isinstance(loop, c_ast.While) or _walker(code, loop):
            yield cls(label)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        if pointer := _walker(code, loop):
            return [_by_distance(code, loop, pointer)]
        if not isinstance(loop, c_ast.While):
            raise code.refusal(loop, "it is not a `while` loop, and walks no pointer")
        test = loop.cond.left if isinstance(loop.cond, c_ast.BinaryOp) else loop.cond
        step, advance = step_of(code, test), None
        if step is None:  # the loop is not `while (n--)`
            advance = _last_step(code, loop)
            step = step_of(code, advance)
        assert step is not None
        variable, body = step.variable, code.inside(loop.stmt, [removal(code, advance)] if advance else ())
        if not variable.private:
            raise code.refusal(loop, f"`{variable.name}` is not the function's own", "localise it first")
        edits, before, start = _start(code, loop, variable)
        following = f" {code.expression(advance)}" if advance else ""
        header = f"{start}; {code.expression(loop.cond)};{following}"
        if _counts_down(code, loop.cond, variable):
            name, first = start.split(" = ", 1)
            first = first if first.isidentifier() and first not in code.unit.macros.history else f"({first})"
            header = f"{name} = (int){first} - 1; {name} >= {code.operand(loop.cond.right)}; {name}--"
            header = header.replace("(int)", "", 1) if first == f"{name}_first" else header
        lines = code.braced(f"for ({header})", body)
        return [*edits, code.replaced(loop, [*before, *lines], enclose=bool(before))]


def _counts_down(code: Code, test: AST, variable: Variable) -> bool:
    """`n-- > LIMIT` on an `int` that cannot wrap, which is then `--n >= LIMIT`."""
    if not isinstance(test, c_ast.BinaryOp) or test.op != ">" or getattr(test.left, "op", None) != "p--":
        return False
    limit, wraps = code.function.type_of(test.right), code.semantics.wraps
    plain = variable.type == INT and limit.kind == "int" and limit.promoted.signed and not wraps
    return plain and not code.names(variable, test.right)


def _last_step(code: Code, loop: AST) -> AST:
    """The statement that moves a variable of the test, where it can move to the end of the iteration."""
    if "continue" in code.function.jumps_out_of(loop.stmt) or not isinstance(loop.stmt, c_ast.Compound):
        raise code.refusal(loop, "a `continue` skips its step, or it has none")
    tested, later = code.mentioned(loop.cond), list[AST]()
    for item in reversed(items(loop.stmt)):
        if (step := step_of(code, item)) and step.variable in tested:
            steady = step.amount is None or (
                unchanged(code, step.amount, loop) and visible(code, step.amount, loop)
            )
            if steady and not any(code.names(step.variable, other) for other in later):
                return item
        if not step_of(code, item) or not all(harmless(code, part) for part in item):
            break
        later.append(item)
    raise code.refusal(loop, "it does not end by stepping a variable of its test")


def _start(code: Code, loop: AST, variable: Variable) -> tuple[list[Edit], list[str], str]:
    """Moves the counter's last assignment into the header, if it can. Gives edits, lines and that start."""
    earlier, name = code.preceding(loop), variable.name
    at = next((at for at in reversed(range(len(earlier))) if variable in code.mentioned(earlier[at])), None)
    setter, passed = (None, []) if at is None else (earlier[at], earlier[at + 1 :])
    value = None
    if isinstance(setter, c_ast.Decl) and code.function.variables[setter] is variable:
        value = setter.init
    elif isinstance(setter, c_ast.Assignment) and setter.op == "=":
        value = setter.rvalue if code.function.variables.get(setter.lvalue) is variable else None
    plain = all(isinstance(item, c_ast.Decl | c_ast.Assignment | c_ast.For | c_ast.While) for item in passed)
    plain = plain and not any(map(code.function.jumps_out_of, passed))
    movable = value is not None and plain and harmless(code, value) and not code.names(variable, value)
    movable = (
        movable and (isinstance(setter, c_ast.Decl) or separate(code, setter)) and adjoins(code, setter, loop)
    )
    if movable and all(unchanged(code, value, item) for item in passed) and visible(code, value, loop):
        # A declaration keeps its initialiser, which does no harm.
        removed = [code.removed(setter)] if isinstance(setter, c_ast.Assignment) else []
        return removed, [], f"{name} = {assignable(code, value)}"
    first_value = code.fresh(f"{name}_first")
    return [], [f"{declaration(code, loop, variable.type, first_value)} = {name};"], f"{name} = {first_value}"


def _walker(code: Code, loop: AST) -> Variable | None:
    """`p` in `p < end`."""
    test = loop.cond
    if not isinstance(test, c_ast.BinaryOp) or test.op not in ("<", "!=") or isinstance(loop, c_ast.DoWhile):
        return None
    variable = code.function.variables.get(test.left)
    return variable if variable and variable.private and variable.type.kind == "pointer" else None


def _by_distance(code: Code, loop: AST, pointer: Variable) -> Edit:
    """while (p < end) {S; p++;}  ->  for (k = 0, count = end - p; k < count; k++) {S; p++;}"""
    advances, end, name = listed(getattr(loop, "next", None)), loop.cond.right, pointer.name
    assigned = (each for part in (loop.stmt, *advances) for each in targets(part))
    moves = [each for each in assigned if code.function.root(each) is pointer]
    move = code.function.parents[moves[0]] if len(moves) == 1 else None
    step = step_of(code, move) if move else None
    if not step or step.sign < 0 or step.constant != 1 or not (move in advances or _once(code, move, loop)):
        raise code.refusal(loop, f"`{name}` does not move by one element in each iteration")
    if "continue" in code.function.jumps_out_of(loop.stmt) or not unchanged(code, end, loop.stmt):
        raise code.refusal(loop, "it has a `continue`, or its end may move")
    if loop.cond.op == "!=" and code.function.jumps_out_of(loop.stmt):
        raise code.refusal(
            loop, f"it may leave early, so its end need not lie ahead of `{name}`", "test with `<`"
        )
    alike = code.function.type_of(end).element == pointer.type.element
    if not alike or not all(unchanged(code, end, part) for part in advances):
        raise code.refusal(loop, "its end may move, or is of another type")
    before = []
    if getattr(loop, "init", None) is not None:
        first = last = code.syntax.header(loop)[0] + 1
        while code.unit.tokens[last] != ";":
            last = code.unit.closing.get(last, last) + 1
        before = [code.between(code.tokens_span(loop, first, last))]
    counter, count = code.fresh(f"{name}_at"), code.fresh(f"{name}_count")
    body, steps = code.inside(loop.stmt), [f"{code.expression(part)};" for part in advances]
    if steps and any(isinstance(item, c_ast.Decl) for item in items(loop.stmt)):
        body = code.braced("", body)
    inner = code.braced(f"for (long {counter} = 0; {counter} < {count}; {counter}++)", body + steps)
    distance = f"{code.operand(end)} - {name}"
    if pointer.type.element.kind in ("struct", "union", "array"):  # the end may lie within an element
        size = f"(long)sizeof *{name}"
        distance = f"((const char *){code.operand(end)} - (const char *){name} + {size} - 1) / {size}"
    return code.replaced(loop, [*before, f"const long {count} = {distance};", *inner], enclose=True)


def _once(code: Code, node: AST, loop: AST) -> bool:
    """Whether the node is evaluated exactly once in each whole iteration."""
    for parent in code.ancestors(node):
        if parent is loop:
            return True
        if not (always_evaluates(parent) or isinstance(parent, c_ast.Compound)):
            break
    return False
