"""Lowers expressions to typed code, and counts their operations for the cost models."""

import math
from abc import abstractmethod
from dataclasses import replace

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.accesses import NOT_COMPUTED, Accesses
from loopwright.frontend.lower.context import object_base
from loopwright.frontend.lower.purity import type_generic_name
from loopwright.frontend.lower.reader import Reader
from loopwright.frontend.source.pure_functions import CHEAP, library_name
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import Arm, binary, converted, unary
from loopwright.ir.memory import Access
from loopwright.ir.types import DOUBLE, FLOAT, INT, LONG

NOTHING = ir.Constant(0, INT)  # the value of an expression of type `void`
_ABSOLUTE = {"abs": INT, "labs": LONG, "llabs": LONG}
_TO_INTEGER = {"lround": "round", "llround": "round", "lrint": "rint", "llrint": "rint"}
_INFINITE = ("inf", "huge_val")
_MATHS = {*ir.EXACT_CALLS, *ir.ROUNDED_CALLS, *_TO_INTEGER, *_INFINITE}


class Expressions(Accesses):
    def __init__(self, values: Reader) -> None:
        super().__init__(values)
        self.operations: list[str] = []

    @abstractmethod
    def statement(self, node: s.Node) -> None: ...

    @abstractmethod
    def inlined(self, node: s.Call, analysed: bool) -> ir.Expression | None:
        """The result of a helper whose body has been lowered in place; None where that cannot be done.

        With `analysed`, the helper's accesses and operations become the statement's own.
        """

    def assign(self, node: s.Node, target: ir.Expression, value: ir.Expression) -> None:
        if not isinstance(target, ir.Variable | ir.Lvalue):
            self.unmodelled(
                node, target if isinstance(target, ir.Opaque) else self.opaque(node, NOT_COMPUTED)
            )
        else:
            numbers = target.type in ir.NUMBERS and value.type in ir.NUMBERS
            self.out.append(
                ir.Assign(self.line(node), target, converted(value, target.type) if numbers else value)
            )

    def unmodelled(self, node: s.Node, why: ir.Opaque) -> None:
        """Marks the place of an effect that typed code does not model."""
        self.held(self.line(node), "unmodelled", why)

    def effect(self, node: s.Expression) -> None:
        """Lowers an expression whose value is not used."""
        if isinstance(node, s.Change) and not (isinstance(node, s.Increment) and node in self.context.steps):
            self.assign(node, *self._change(node))
        elif isinstance(node, s.Comma):
            for part in node.parts:
                self.effect(part)
        elif isinstance(node, s.Conversion):
            self.effect(node.operand)
        elif isinstance(node, s.BlockValue):
            self._block_value(node, used=False)
        else:
            for each in ir.parts(self.value(node)):
                if isinstance(each, ir.Opaque):
                    self.unmodelled(node, each)

    def value(self, node: s.Expression) -> ir.Expression:
        result, context = self._value(node), self.context
        name = None if context.call or node.type not in ir.NUMBERS else self.values.macro(node)
        if name and not self.function.names_variable(*node.extent):
            result = ir.Macro(name, self.function.unit.text(*node.bracketings[-1]), result)
        return result

    def _value(self, node: s.Expression) -> ir.Expression:
        match node:
            case s.Name() | s.Subscript() | s.Member() | s.Dereference():
                if node.type.kind in ("array", "function"):
                    self.address(node)
                    return self.opaque(node, ir.NOT_A_NUMBER)
                self.touch(located := self.locate(node), writes=False)
                return located.code
            case s.Literal():
                if node.type not in ir.NUMBERS:
                    return self.opaque(node, ir.NOT_A_NUMBER)
                if node.value is None:
                    return self.opaque(node, f"the constant {node.text} is not understood")
                return ir.Constant(node.value, node.type)
            case s.Binary("&&" | "||" as operator, left, right):
                self._note_floats(node)
                test, arm = self.value(left), self._arm(right, left, operator == "&&")
                opaque = self._unless_plain_arms(node, test, arm)
                return opaque or self.logical(self.line(node), operator, test, arm)
            case s.Binary(operator, left, right):
                self._note_floats(node)
                self._count(operator)
                offsets = node.type.kind == "pointer"
                operands = [
                    (self.defer if offsets and e.type.is_number else self.value)(e) for e in (left, right)
                ]
                return self._unless_numbers(node, *operands) or binary(operator, *operands)
            case s.Unary(operator, inner):
                operand = self.value(inner)
                return self._unless_numbers(node, operand) or unary(operator, operand)
            case s.Conversion(_, inner) if node.type.kind == "void":
                self.effect(inner)
                return NOTHING
            case s.Conversion(_, inner):
                operand = self.value(inner)
                if node.type not in ir.NUMBERS:
                    return self.opaque(node, *ir.why_not_a_number(node.type))
                return self._unless_numbers(node, operand) or converted(operand, ir.NUMBERS[node.type])
            case s.Conditional():
                test = self.value(node.test)
                self._count("select")
                yes, no = self._arm(node.yes, node.test, True), self._arm(node.no, node.test, False)
                return self._unless_plain_arms(node, test, yes, no) or self.choice(
                    self.line(node), test, yes, no
                )
            case s.Increment(target) if node in self.context.steps:
                return self.value(target)
            case s.Assignment() | s.Increment():
                return self._changed_value(node)
            case s.Call():
                return self._call(node)
            case s.Comma((*before, last)):
                for part in before:
                    self.effect(part)
                return self.value(last)
            case s.BlockValue():
                return self._block_value(node, used=True)
            case s.SizeOf(inner):
                self._arm(inner)  # it is evaluated where it has a variable length
                return self.invariant(node)
            case s.Aggregate():
                items = tuple(map(self.value, node.items))
                return (
                    self.opaque(node, *ir.UNBRACED)
                    if node.designated
                    else ir.Operation("{}", items, node.type)
                )
            case s.AddressOf(inner):
                self.address(inner)
            case s.CompoundLiteral():
                self.value(node.initialiser)
                if s.is_pointed_at(node):
                    self.barrier(node.of, "a pointer to a compound literal is valid only in its own block")
            case s.Unmodelled():
                for part in node.parts:
                    self._arm(part)
                self.unmodelled(node, self.opaque(node, NOT_COMPUTED))
        return self.opaque(node, NOT_COMPUTED)

    def _arm(self, node: s.Expression, test: s.Expression | None = None, holds: bool = True) -> Arm:
        with self.unsure(test, holds), self.collecting() as before:
            return before, self.value(node)

    def _unless_numbers(self, node: s.Expression, *operands: ir.Expression) -> ir.Opaque | None:
        """What stands for an operation on pointers, or on other types that typed code does not have."""
        odd = next((operand for operand in operands if operand.type not in ir.NUMBERS), None)
        if odd is None:
            return None
        opaque = self.opaque(node, NOT_COMPUTED)
        return replace(opaque, refusal=odd.refusal) if isinstance(odd, ir.Opaque | ir.Lvalue) else opaque

    def _unless_plain_arms(self, node: s.Expression, test: ir.Expression, *arms: Arm) -> ir.Opaque | None:
        opaque = self._unless_numbers(node, test, *(value for _, value in arms))
        if opaque and any(before for before, _ in arms):
            self.unmodelled(node, opaque)
        return opaque

    def _note_floats(self, node: s.Expression) -> None:
        kinds = (operand.type.kind for operand in s.operands(node))
        if "float" not in self.operations and any(kind in ("float", "opaque") for kind in kinds):
            self.operations.append("float")

    def _count(self, operator: str) -> None:
        if not self.addressing:
            self.operations.append({"*": "*", "/": "/", "%": "/", "select": "select"}.get(operator, "+"))

    def _change(self, node: s.Change) -> tuple[ir.Expression, ir.Expression]:
        """The target of an assignment or increment, and its new value."""
        value: ir.Expression
        if isinstance(node, s.Assignment):
            self._note_floats(node)
            operator, value = node.operator[:-1], self.value(node.value)
        else:
            operator, value = "+" if node.step > 0 else "-", ir.Constant(1, INT)
            if node.type.kind == "float":
                self._note_floats(node)
        if operator:
            self._count(operator)
        target = self.locate(node.target)
        if operator:
            self.touch(target, writes=False)
            value = self._unless_numbers(node, target.code, value) or binary(operator, target.code, value)
        self.touch(target, writes=True)
        return target.code, value

    def _changed_value(self, node: s.Change) -> ir.Expression:
        target, value = self._change(node)
        if opaque := self._unless_numbers(node, target, value):
            self.unmodelled(node, opaque)
            return opaque
        after = isinstance(node, s.Increment) and node.postfix
        kept = self.held(self.line(node), "assigned", target if after else converted(value, target.type))
        self.assign(node, target, value if after else kept)
        return kept

    def _block_value(self, node: s.BlockValue, used: bool) -> ir.Expression:
        *before, last = node.block.items or (s.Empty(),)
        for item in before:
            self.statement(item)
        if isinstance(last, s.Expression) and used:
            return self.value(last)
        self.statement(last)
        return NOTHING

    def _call(self, node: s.Call) -> ir.Expression:
        context, name = self.context, node.callee.name if isinstance(node.callee, s.Name) else None
        if name == "__assert_fail" and (context.call or context.purity.assertions_hold):
            return NOTHING  # assertions are taken to hold; what they read is kept in order like the rest
        for argument in node.arguments:
            self.defer(argument)
        reads = context.purity.of_call(self.function, node)
        # A helper that reads no memory is a plain function to the analysis, unless it gives a subscript.
        if (reads != frozenset() or self.addressing) and (result := self.inlined(node, analysed=True)):
            return result
        if reads is None:
            self.value(node.callee)
            what = f"the call to `{type_generic_name(node) or name or '?'}`"
            if name and name.startswith("__loopwright"):
                what = "this statement"
            remedy = "move it out of the loop, or make it a static function with no loop or unknown call"
            self.barrier(node.callee, f"{what} may have side effects, whose order must be kept", remedy)
        else:
            defined = name is not None and self.function.unit.definition(name) is not None
            self.operations.append(
                "+" if library_name(name or "") in CHEAP else "inline" if defined else "call"
            )
            for variable in sorted(reads, key=lambda variable: variable.name):
                base, text = object_base(variable), f"{variable.name} in {name}()"
                self.accesses.append(
                    Access(base, (), False, base.type.innermost, text, always=False, partial=True)
                )
            if not defined:
                return self._library_call(node, library_name(name or ""), [*map(self.take, node.arguments)])
            if not reads and (result := self.inlined(node, analysed=False)):
                return result
        called = f"`{name}`" if name else "a function through a pointer"
        remedy = "inline it, or make it a short static function with no loop"
        return self.opaque(node, f"it calls {called}, which cannot run on the target", remedy)

    def _library_call(self, node: s.Call, name: str, arguments: list[ir.Expression]) -> ir.Expression:
        ctype, stem = (DOUBLE, name) if name in _MATHS else (FLOAT, name.removesuffix("f"))
        if stem not in _MATHS and name not in (*_ABSOLUTE, "expect"):
            return self.opaque(node, f"it calls `{name}`, which not every target has")
        if opaque := self._unless_numbers(node, *arguments):
            return opaque
        if name == "expect":
            return converted(arguments[0], LONG)
        if stem in _INFINITE:
            return ir.Constant(math.inf, ctype)
        if name in _ABSOLUTE:
            ctype, stem = _ABSOLUTE[name], "abs"
        call = ir.Call(
            _TO_INTEGER.get(stem, stem), tuple(converted(each, ctype) for each in arguments), ctype
        )
        return ir.Cast(call, LONG) if stem in _TO_INTEGER else call
