"""Translates expressions, making C's conversions explicit."""

import ast
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction

from pycparser import c_ast

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.function import COMPARISONS
from loopwright.frontend.c.syntax import AST, INCREMENTS, descendants
from loopwright.frontend.kernels.math_errors import errors_of, may_fail
from loopwright.frontend.kernels.storage import Step, Storage, Touch, unbounded
from loopwright.frontend.lower.affine_expressions import Values
from loopwright.frontend.lower.context import Place, Temporary, Value
from loopwright.frontend.source.pure_functions import library_name
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import kernel as k
from loopwright.ir.memory import UNKNOWN, Base
from loopwright.ir.nest import Range
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import DOUBLE, FLOAT, INT, LONG, CType, common_type

_ABSOLUTE = {"abs": INT, "labs": LONG, "llabs": LONG}
_TO_INTEGER = {"lround": "round", "llround": "round", "lrint": "rint", "llrint": "rint"}
_INFINITE = ("inf", "huge_val")


def converted(value: k.Expression, ctype: CType) -> k.Expression:
    if value.type == ctype:
        return value
    if isinstance(value, k.Constant) and isinstance(value.value, int):
        if ctype.kind == "int" and ctype.minimum <= value.value <= ctype.maximum:
            return k.Constant(value.value, ctype)
        if ctype.kind == "float" and abs(value.value) <= 1 << 24:
            return k.Constant(float(value.value), ctype)
    return k.Cast(value, ctype)


def changes(node: AST) -> list[AST]:
    """The assignments and increments within it."""
    return [
        each
        for each in descendants(node)
        if isinstance(each, c_ast.Assignment) or (isinstance(each, c_ast.UnaryOp) and each.op in INCREMENTS)
    ]


def _binary(operator: str, left: k.Expression, right: k.Expression) -> k.Expression:
    if operator in ("<<", ">>"):
        ctype = k.NUMBERS[left.type.promoted]
    else:
        ctype = k.NUMBERS[common_type(left.type, right.type)]
    operands = converted(left, ctype), converted(right, ctype)
    return k.Operation(operator, operands, INT if operator in COMPARISONS else ctype)


class Expressions(ABC):
    """Whatever an expression assigns is added to `out`, so what `value` gives has no side effect."""

    def __init__(self, values: Values, storage: Storage, ranges: tuple[Range, ...], sums: bool) -> None:
        self.values, self.context, self.function = values, values.context, values.function
        self.storage, self.ranges, self.sums = storage, ranges, sums
        self.out: list[k.Node] = []
        self.aliases: dict[Variable, k.Expression] = {}  # parameters that stand for their arguments
        # The paths of pointers that data has moved. The nest's own last beyond one statement.
        self.pointers = {} if self.context.call else storage.moved_pointers
        self.literal = False  # in a helper that the analysis has not read
        self.unequal: tuple[Poly, ...] = ()  # none is zero here
        self.called_at: int | None = None

    @abstractmethod
    def statement(self, node: AST) -> None: ...

    @abstractmethod
    def assign(self, node: AST, target: k.Variable | k.Element, value: k.Expression) -> None: ...

    @abstractmethod
    def inlined(self, node: AST) -> k.Expression | None:
        """A helper's result; None where it has none."""

    @abstractmethod
    def members(self, node: AST, ctype: CType) -> list[tuple[Step, CType]]: ...

    def line(self, node: AST) -> int:
        return self.called_at or self.function.unit.line(self.context.first(node))

    def refusal(self, node: AST, reason: str, remedy: str | None = None) -> Refusal:
        return Refusal(self.line(node), for_display(reason), remedy)

    def number(self, node: AST, ctype: CType) -> CType:
        if not ctype.is_number or ctype not in k.NUMBERS:
            text = self.context.spelling(node)
            raise self.refusal(node, f"`{text}` is not a plain integer, `float` or `double`")
        return k.NUMBERS[ctype]

    @contextmanager
    def perhaps(self, test: AST, holds: bool) -> Iterator[list[k.Node]]:
        """Gives what is added within."""
        outer, self.out = (self.out, self.unequal), []
        self.unequal += self.nonzero(test, holds)
        with self.context.under(self.values.implied(test, holds) if test and not self.literal else ()):
            yield self.out
        self.out, self.unequal = outer

    def nonzero(self, test: AST, holds: bool) -> tuple[Poly, ...]:
        """What the analysis leaves out: `x != 0` keeps `a[x - 1]` in its array, where `x` starts at 0."""
        match None if self.literal else test:
            case c_ast.UnaryOp(op="!"):
                return self.nonzero(test.expr, not holds)
            case c_ast.BinaryOp(op="&&" | "||") if (test.op == "&&") == holds:
                return self.nonzero(test.left, holds) + self.nonzero(test.right, holds)
            case c_ast.BinaryOp(op="==" | "!=") if (test.op == "!=") == holds:
                return self.values.implied(test, not holds)[:1]
            case c_ast.ID() if holds:
                meaning = self.context.meaning(self.function.variables.get(test))
                return (
                    (Poly.of(meaning),) if isinstance(meaning, Symbol) and meaning.role == "iterator" else ()
                )
        return ()

    def leaves(self, node: AST, ctype: CType) -> Iterator[tuple[Step, ...]]:
        if ctype.kind not in ("array", "struct"):
            yield ()
            return
        for step, member in self.members(node, ctype):
            yield from ((step, *rest) for rest in self.leaves(node, member))

    def effect(self, node: AST) -> None:
        """An expression whose value is not used."""
        if node in self.context.steps:
            return
        if isinstance(node, c_ast.Assignment) and self.function.type_of(node).kind == "struct":
            inner = list(self.leaves(node, self.function.type_of(node)))
            pairs = list(
                zip(
                    self.places(node.lvalue, True, inner), self.places(node.rvalue, False, inner), strict=True
                )
            )
            changed = {k.symbol_of(target) for target, _ in pairs[:-1]}
            indices = (index for pair in pairs for place in pair for index in k.operands(place))
            read = (e for index in indices for e in k.parts(index) if isinstance(e, k.Variable | k.Element))
            if not changed.isdisjoint(map(k.symbol_of, read)):
                raise self.refusal(node, "this copy of a struct may change its own subscripts")
            for target, source in pairs:
                self.assign(node, target, source)
        elif isinstance(node, c_ast.Assignment) or (
            isinstance(node, c_ast.UnaryOp) and node.op in INCREMENTS
        ):
            self.assign(node, *self._change(node))
        elif isinstance(node, c_ast.FuncCall) and not self._library(node):
            self.inlined(node)
        else:
            self.value(node)

    def places(
        self, node: AST, writes: bool, paths: Sequence[tuple[Step, ...]]
    ) -> list[k.Variable | k.Element]:
        """The members of a struct. Its subscripts are worked out for each, so they must change nothing."""
        start = len(self.out)
        found = [self.place(node, writes, path) for path in paths]
        stored = (each.target for each, _ in k.walk(self.out[start:]) if isinstance(each, k.Assign))
        if paths[1:] and (
            any(each not in self.context.steps for each in changes(node))
            or any(k.symbol_of(each).role != "local" for each in stored)
        ):
            raise self.refusal(node, "this copy of a struct has side effects in its subscripts")
        return found

    def _change(self, node: AST) -> tuple[k.Variable | k.Element, k.Expression]:
        """The target of an assignment or increment, and its new value."""
        assigns = isinstance(node, c_ast.Assignment)
        value = self.value(node.rvalue) if assigns else k.Constant(1, INT)
        target = self.place(node.lvalue if assigns else node.expr, True)
        if node.op != "=":
            value = _binary(node.op[:-1] if assigns else node.op[-1], target, value)
        return target, converted(value, target.type)

    def value(self, node: AST) -> k.Expression:
        if found := self._macro(node):
            return found
        match node:
            case c_ast.Constant():
                return self._constant(node)
            case c_ast.ID():
                return self._name(node)
            case c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                return self.place(node, False)
            case c_ast.UnaryOp() if node in self.context.steps:
                return self.value(node.expr)
            case c_ast.Assignment() | c_ast.UnaryOp() if node.op in INCREMENTS or hasattr(node, "lvalue"):
                target, value = self._change(node)
                kept = self.storage.temporary("assigned", target.type)
                after = node.op.startswith("p")
                self.out.append(k.Assign(self.line(node), kept, target if after else value))
                self.out.append(k.Assign(self.line(node), target, value if after else kept))
                return kept
            case c_ast.UnaryOp(op="!"):
                return k.Operation("!", (self.value(node.expr),), INT)
            case c_ast.UnaryOp(op="-" | "+" | "~"):
                return self._unary(node.op, self.value(node.expr))
            case c_ast.UnaryOp(op="sizeof") if size := self.values.invariants.parameter(node, None):
                return self._known(node, size)
            case c_ast.BinaryOp(op="&&" | "||"):
                return self._logical(node)
            case c_ast.BinaryOp():
                return _binary(node.op, self.value(node.left), self.value(node.right))
            case c_ast.TernaryOp():
                return self._choice(node)
            case c_ast.Cast():
                return converted(self.value(node.expr), self.number(node, self.function.type_of(node)))
            case c_ast.ExprList() | c_ast.Compound() if parts := list(node):
                for part in parts[:-1]:
                    self.statement(part)
                return self.value(parts[-1])
            case c_ast.FuncCall() if result := self._call(node):
                return result
        raise self.refusal(node, f"a kernel cannot compute `{self.context.spelling(node)}`")

    def _macro(self, node: AST) -> k.Expression | None:
        """A size stays an argument. Any other number is built in, and the caller checks it."""
        name = None if self.context.call else self.values.invariants.macro(node)
        if name is None or self.function.varies(node) or not self.function.type_of(node).is_number:
            return None
        if symbol := self.context.parameters.get(name):
            return k.Affine(Poly.of(symbol), k.NUMBERS[symbol.type])
        text = self.function.unit.text(*list(self.function.syntax.bracketings(node))[-1])
        self.storage.tests[f"({name}) == {text if text.replace('.', '').isalnum() else f'({text})'}"] = None
        return None

    def _constant(self, node: AST) -> k.Constant:
        (value, ctype), text = literal(node), node.value.lower()
        ctype = self.number(node, ctype)
        if value is not None:
            return k.Constant(value, ctype)
        if ctype.kind == "float":
            return k.Constant(_single(text[:-1]) if ctype == FLOAT else _real(text), ctype)
        with suppress(ValueError, SyntaxError, TypeError):
            if (code := ord(ast.literal_eval(node.value))) < 128:
                return k.Constant(code, INT)
        raise self.refusal(node, f"the constant {node.value} is not understood")

    def _name(self, node: AST) -> k.Expression:
        variable = self.function.variables.get(node)
        meaning = self.context.meaning(variable)
        if variable in self.aliases:
            return self.aliases[variable]
        if variable and variable.storage == "constant":
            known = self.values.invariants.parameter(node, None)
            if known:
                return self._known(node, known)
        if isinstance(meaning, Symbol) and meaning.role == "iterator":
            return k.Affine(Poly.of(meaning), self.number(node, meaning.type))
        if isinstance(meaning, Temporary) and isinstance(meaning.value, Value):
            return self._known(node, meaning.value)
        return self.place(node, False)

    def _known(self, node: AST, value: Value) -> k.Expression:
        ctype = self.number(node, value.type)
        return converted(k.Affine(value.poly), ctype) if value.wrapped else k.Affine(value.poly, ctype)

    def _unary(self, operator: str, operand: k.Expression) -> k.Expression:
        ctype = k.NUMBERS[operand.type.promoted]
        operand = converted(operand, ctype)
        if operator == "-" and isinstance(operand, k.Constant) and ctype.signed and operand.value >= 0:
            return k.Constant(-operand.value, ctype)
        return operand if operator == "+" else k.Operation(operator, (operand,), ctype)

    def _logical(self, node: AST) -> k.Expression:
        left, both = self.value(node.left), node.op == "&&"
        with self.perhaps(node.left, both) as before:
            right = self.value(node.right)
        if not before:
            return k.Operation(node.op, (left, right), INT)
        truth = _binary("!=", right, k.Constant(0, INT))
        arms = [(before, truth), ([], k.Constant(int(not both), INT))]
        return self._branched(node, left, arms if both else arms[::-1], INT)

    def _choice(self, node: AST) -> k.Expression:
        if node.iftrue is None:
            raise self.refusal(node, "a kernel cannot have `?:` without its middle")
        test, arms = self.value(node.cond), []
        for arm, holds in ((node.iftrue, True), (node.iffalse, False)):
            with self.perhaps(node.cond, holds) as before:
                arms.append((before, self.value(arm)))
        ctype = k.NUMBERS[common_type(arms[0][1].type, arms[1][1].type)]
        if any(before for before, _ in arms):
            return self._branched(node, test, arms, ctype)
        return k.Operation("?", (test, *(converted(value, ctype) for _, value in arms)), ctype)

    def _branched(
        self, node: AST, test: k.Expression, arms: list[tuple[list[k.Node], k.Expression]], ctype: CType
    ) -> k.Variable:
        kept, line = self.storage.temporary("chosen", ctype), self.line(node)
        bodies = ((*before, k.Assign(line, kept, converted(value, ctype))) for before, value in arms)
        self.out.append(k.If(line, test, *bodies))
        return kept

    def _library(self, node: AST) -> str | None:
        name = self.context.purity.definitions.callee(self.function, node)
        pure = name and self.context.purity.of_call(self.function, node) == frozenset()
        return library_name(name) if name and pure and not self.function.unit.definition(name) else None

    def _call(self, node: AST) -> k.Expression | None:
        name = self._library(node)
        if name is None:
            return self.inlined(node)
        arguments = [self.value(argument) for argument in node.args or ()]
        if name == "expect":
            return converted(arguments[0], LONG)
        if name in _ABSOLUTE:
            return k.Call("abs", (converted(arguments[0], _ABSOLUTE[name]),), _ABSOLUTE[name])
        known = {*k.EXACT_CALLS, *k.ROUNDED_CALLS, *_TO_INTEGER, *_INFINITE}
        ctype, stem = (DOUBLE, name) if name in known else (FLOAT, name.removesuffix("f"))
        if stem not in known:
            raise self.refusal(node, f"it calls `{name}`, which not every target has")
        if stem in _INFINITE:
            return k.Constant(math.inf, ctype)
        call = k.Call(_TO_INTEGER.get(stem, stem), tuple(converted(a, ctype) for a in arguments), ctype)
        return k.Cast(call, LONG) if stem in _TO_INTEGER else self._reporting_errors(node, call)

    def _reporting_errors(self, node: AST, call: k.Call) -> k.Expression:
        waived = self.function.unit.predefined("__NO_MATH_ERRNO__") is not None
        if waived or not self.storage.reports_errors or not may_fail(call):
            return call

        def held(value: k.Expression, name: str) -> k.Expression:
            if isinstance(value, k.Variable | k.Constant):
                return value
            self.out.append(
                k.Assign(self.line(node), kept := self.storage.temporary(name, value.type), value)
            )
            return kept

        call = k.Call(call.name, tuple(held(operand, "argument") for operand in call.operands), call.type)
        result, flags = held(call, f"{call.name}_result"), self.storage.error_flags()
        self.assign(node, flags, _binary("|", flags, errors_of(call, result)))
        return result

    def place(self, node: AST, writes: bool, within: tuple[Step, ...] = ()) -> k.Variable | k.Element:
        """An lvalue, or a member of it."""
        if not within:
            self.number(node, self.function.type_of(node))
        place = self.values.places.place(node)
        if place is None or place.base is UNKNOWN or place.partial or place.punned:
            reason = f"`{self.context.spelling(node)}` is in a union, or behind a pointer that changes"
            raise self.refusal(node, reason, "index a pointer that stays fixed")
        path = (*self.path(node, place), *within)
        return self.located(node, place.base, path, writes, place.reach)

    def located(
        self,
        node: AST,
        base: Base,
        path: tuple[Step, ...],
        writes: bool,
        reach: tuple[Poly, Poly] | None = None,
    ) -> k.Variable | k.Element:
        text = base.text if base.kind == "local" else self.context.spelling(node)
        return self.storage.place(base, path, self._touch(node, text, writes, reach))

    def _touch(self, node: AST, text: str, writes: bool, reach: tuple[Poly, Poly] | None = None) -> Touch:
        known = self.context.conditions, self.unequal, self.context.certain
        return Touch(self.line(node), for_display(text), writes, self.ranges, *known, reach)

    def path(self, node: AST, place: Place | None, pointed: bool = False) -> tuple[Step, ...]:
        """The place's path, with the subscripts that the analysis could not read."""
        if place is not None and place.base is not UNKNOWN and None not in place.path:
            return tuple(step for step in place.path if step is not None)
        places, of = self.values.places, self.function.type_of
        pointer, moved, sign = None, None, "+"
        if pointed and (kept := self.pointers.get(self.function.variables.get(node))):
            return kept
        if pointed and isinstance(node, c_ast.UnaryOp) and node.op == "&":
            return self.path(node.expr, places.place(node.expr))
        if pointed and of(node).kind == "array":
            return (*self.path(node, places.place(node)), ZERO)
        if pointed and isinstance(node, c_ast.ArrayRef) and place and place.base.kind == "rows":
            return (*self.path(node, places.place(node)), ZERO)
        if pointed and isinstance(node, c_ast.BinaryOp) and node.op in "+-":
            pointer, moved, sign = node.left, node.right, node.op
        elif not pointed and isinstance(node, c_ast.ArrayRef):
            pointer, moved = node.name, node.subscript
        elif not pointed and isinstance(node, c_ast.UnaryOp):
            return self.path(node.expr, places.pointer(node.expr), True)
        elif not pointed and isinstance(node, c_ast.StructRef) and place is not None:
            through = node.type == "->"
            outer = self.path(node.name, (places.pointer if through else places.place)(node.name), through)
            return (*outer, *(step for step in place.path[len(outer) :] if step is not None))
        if pointer is None or not of(pointer).target:
            raise unbounded(self._touch(node, self.context.spelling(node), False))
        *outer_path, last = self.path(pointer, places.pointer(pointer), True)
        assert not isinstance(last, str)
        offset = converted(self.value(moved), LONG)
        start = k.Affine(last) if isinstance(last, Poly) else last
        return (*outer_path, offset if last == ZERO and sign == "+" else _binary(sign, start, offset))


def _real(text: str) -> float:
    return float.fromhex(text) if text.startswith("0x") else float(text)


def _single(text: str) -> float:
    """The nearest `float`. Going by way of the nearest `double` could round a near tie the wrong way."""
    near = _real(text)
    if math.isfinite(near) and not text.startswith("0x") and (exact := Fraction(text)) != near:
        odd = struct.pack("<d", near)[0] & 1
        near = near if odd else math.nextafter(near, math.inf if exact > near else -math.inf)
    try:
        return float(struct.unpack("<f", struct.pack("<f", near))[0])
    except OverflowError:
        return math.inf
