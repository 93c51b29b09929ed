"""Rules that respell statements: as a choice of values, as one write, or with flat subscripts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.side_effects import calls, harmless, own_statements, targets, unchanged
from loopwright.frontend.c.syntax import AST, items
from loopwright.frontend.source.edits import Edit
from loopwright.ir.types import CType, pointer_to
from loopwright.transform.rules.code import Code, overriding
from loopwright.transform.rules.moving import declaration, removal
from loopwright.transform.rules.rule import LoopRule, NameRule


def _tokens(code: Code, node: AST) -> str:
    """An expression as the user wrote it, since another build may expand two macros differently."""
    return "".join(code.expression(node).split())


def _as(code: Code, value: AST, ctype: CType) -> str:
    same = code.function.type_of(value) == ctype and code.expression(value) not in code.unit.macros.history
    cast = "" if same else f"({declaration(code, value, ctype.writable(), '')})"
    return cast + code.operand(value)


def _assignment(arm: AST) -> AST:
    only, *others = items(arm) or [None] if arm is not None else [None]
    return only if isinstance(only, c_ast.Assignment) and not others else None


@dataclass(frozen=True, slots=True)
class Select(LoopRule):
    """if (c) x = a; else x = b;  ->  x = c ? a : b; for the loop's first `if` of that form."""

    name: ClassVar[str] = "select"
    usage: ClassVar[str] = "select(LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        if any(isinstance(node, c_ast.If) and _assignment(node.iftrue) for node in own_statements(loop)):
            yield cls(label)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        for node in own_statements(loop):
            if isinstance(node, c_ast.If) and (text := _selected(code, node)):
                return [code.replaced(node, [text])]
        raise code.refusal(loop, "it has no `if` whose arms only assign one number")


def _selected(code: Code, node: AST) -> str | None:
    yes, no = _assignment(node.iftrue), _assignment(node.iffalse)
    if not yes or (node.iffalse and not no) or not (ctype := code.function.type_of(yes.lvalue)).is_number:
        return None
    parts = (node.cond, yes.lvalue, yes.rvalue, *([no.rvalue] if no else []))
    if not all(harmless(code, part) for part in parts) or code.source.comments_between(*code.span(node)):
        return None
    target, variable = code.expression(yes.lvalue), code.function.variables.get(yes.lvalue)

    def value(arm: AST) -> str:
        if arm.op == "=":
            return _as(code, arm.rvalue, ctype)
        cast = declaration(code, node, ctype.writable(), "")
        return f"({cast})({target} {arm.op[:-1]} {code.operand(arm.rvalue)})"

    if no:
        same = _tokens(code, yes.lvalue) == _tokens(code, no.lvalue)
        return f"{target} = {code.operand(node.cond)} ? {value(yes)} : {value(no)};" if same else None
    # Storing where the original did not is safe only in a variable of the function's own that has a value.
    given = variable and variable.private and (variable.storage == "parameter" or variable.declaration.init)
    return f"{target} = {code.operand(node.cond)} ? {value(yes)} : {target};" if given else None


def _offset(code: Code, target: AST) -> tuple[str, str, int] | None:
    """`v`, `i` and 1, for `v[i + 1]`."""
    if not isinstance(target, c_ast.ArrayRef) or not code.function.type_of(target).is_number:
        return None
    index = target.subscript
    if isinstance(index, c_ast.BinaryOp) and index.op == "+" and isinstance(index.right, c_ast.Constant):
        shift = literal(index.right)[0] if code.expression(index.right).isdigit() else None
        return None if shift is None else (_tokens(code, target.name), _tokens(code, index.left), shift)
    return _tokens(code, target.name), _tokens(code, index), 0


@dataclass(frozen=True, slots=True)
class Unshift(LoopRule):
    """v[i] = a; v[i + 1] = b;  ->  for part: v[i + part] = part == 0 ? a : b; so one write is left."""

    name: ClassVar[str] = "unshift"
    usage: ClassVar[str] = "unshift(LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        stores = (item.lvalue for item in items(loop.stmt) if isinstance(item, c_ast.Assignment))
        if sum(isinstance(store, c_ast.ArrayRef) for store in stores) > 1:
            yield cls(label)

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        run: list[AST] = []
        for item in items(loop.stmt):
            plain = (
                isinstance(item, c_ast.Assignment) and item.op == "=" and all(harmless(code, p) for p in item)
            )
            place = _offset(code, item.lvalue) if plain else None
            if run and place == (*(_offset(code, run[0].lvalue) or ())[:2], len(run)):
                run.append(item)
            elif run[1:]:
                break
            else:
                run = [item] if place and place[2] == 0 else []
        if not run[1:] or not all(unchanged(code, part, item) for item in run for part in run[0].lvalue):
            raise code.refusal(loop, "it has no writes to `v[i]`, `v[i + 1]` and so on, one after another")
        first, part = run[0].lvalue, code.fresh("part")
        values = [_as(code, item.rvalue, code.function.type_of(first)) for item in run]
        choice = "".join(f"{part} == {at} ? {value} : " for at, value in enumerate(values[:-1])) + values[-1]
        store = f"{code.operand(first.name)}[{code.operand(first.subscript)} + {part}] = {choice};"
        lines = code.braced(f"for (int {part} = 0; {part} < {len(run)}; {part}++)", [store])
        return [code.replaced(run[0], lines), *(removal(code, item) for item in run[1:])]


@dataclass(frozen=True, slots=True)
class Flatten(NameRule):
    """a[i][j]  ->  a_flat[i * LENGTH + j], where LENGTH is that of a row as the array is declared."""

    name: ClassVar[str] = "flatten"
    usage: ClassVar[str] = "flatten(ARRAY,LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        if not any(each in code.loops.labels for each in code.ancestors(loop)):
            yield from (cls(v.name, label) for v in code.mentioned(loop) if v.type.element.kind == "array")

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        variable = code.variable(self.subject, loop)
        name, element, depth = variable.name, variable.type.element, 1
        while element.kind == "array":
            element, depth = element.element, depth + 1
        fixed = variable.type.kind == "array" or all(
            unchanged(code, use, loop) for use in code.names(variable, loop)
        )
        earlier = variable.storage == "global" or variable.position < code.syntax.position(loop)
        if depth == 1 or not (fixed and earlier):
            raise code.refusal(
                loop, f"`{name}` is not an array of rows from before the loop, which stays put"
            )
        flat = code.fresh(f"{name}_flat")
        lengths = [code.fresh(f"{name}_length{at if depth > 2 else ''}") for at in range(1, depth)]
        edits: list[Edit] = []
        # Uses within a subscript come last in the text, and are done first.
        for use in reversed(code.names(variable, loop)):
            node, subscripts = code.subscripted(use)
            if len(subscripts) < depth or calls(node):
                raise code.refusal(use, f"it uses a whole row of `{name}`, or a call in a subscript")
            for _ in subscripts[depth:]:
                node = node.name
            if any(True for _ in targets(node)):
                raise code.refusal(use, "a subscript has side effects")
            index = ""
            for subscript, length in zip(subscripts, [None, *lengths], strict=False):
                text = code.expression(subscript, edits)
                text = text if text.isidentifier() and text not in code.unit.macros.history else f"({text})"
                outer = f"({index})" if length not in (None, lengths[0]) else index
                index = f"{outer} * {length} + {text}" if length else text
            start, end = code.tokens_span(node, *code.syntax.extent(node))
            edits = overriding(edits, Edit(start, end, f"{flat}[{index}]"))
        declaration(code, loop, element, flat)
        pointer = pointer_to(replace(element, const=element.const or variable.type.element.const))
        lines = [f"{replace(pointer, const=True).declare(flat)} = ({pointer.declare('')}){name};"]
        for at, length in enumerate(lengths, 1):
            lines.append(
                f"const long {length} = sizeof {name}{'[0]' * at} / sizeof {name}{'[0]' * (at + 1)};"
            )
        return [code.replaced(loop, [*lines, *code.lines(loop, edits)], enclose=True)]
