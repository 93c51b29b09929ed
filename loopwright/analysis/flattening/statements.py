"""Rewrites typed code for a kernel: memory becomes flat arrays, and whole structs are copied by member."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.flattening.math_errors import errors_of, may_fail
from loopwright.analysis.flattening.storage import Storage, Touch
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import typed_code as ir
from loopwright.ir.aggregates import by_member
from loopwright.ir.builder import Arm, Builder, binary, converted, unary
from loopwright.ir.counting import polynomial
from loopwright.ir.memory import local_base
from loopwright.ir.nest import Nest
from loopwright.ir.poly import ZERO, Poly
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import CType, array_of
from loopwright.ir.updates import with_update

_LONGEST = 1024  # elements of a local array whose length varies


class Flattening(Builder):
    def __init__(self, nest: Nest, storage: Storage, facts: Facts) -> None:
        super().__init__()
        self._nest, self._storage, self._facts = nest, storage, facts
        self.ranges: tuple[Range, ...] = ()  # of the loops around the code in hand
        self._unequal: tuple[Poly, ...] = ()  # none is zero here
        self._line = nest.site.line

    def temporary(self, name: str, ctype: CType) -> ir.Variable:
        return self._storage.temporary(name, ctype)

    def statements(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self._line = node.line
            match node:
                case ir.VariableLength(_, ir.Lvalue() as array, length):
                    self._fix_length(array, self.value(length))
                case ir.Assign(_, ir.Lvalue() as target, value) if target.type.kind in ("array", "struct"):
                    self.statements(by_member(node.line, target, value))
                case ir.Assign(_, ir.Lvalue() as target) if target.type.kind == "pointer":
                    raise target.refusal()
                case ir.Assign():
                    self._assignment(node)
                case ir.If(line):
                    test, arms = self.value(node.test), []
                    for arm, holds in ((node.body, True), (node.otherwise, False)):
                        with self.where(test, holds) as flat:
                            self.statements(arm)
                        arms.append(tuple(flat))
                    self._add(ir.If(line, test, *arms))
                case ir.Repeat(line):
                    with self.collecting() as body:
                        self.statements(node.body)
                    self.out.append(ir.Repeat(line, tuple(body)))
                case _:
                    self.out.append(node)

    def _add(self, node: ir.Assign | ir.If) -> None:
        self.out.append(with_update(node, self._nest.reassociate))

    def _assignment(self, node: ir.Assign) -> None:
        """The target gets its home after the operands, also where it is the first of them, as in `x += y`."""
        worked = node.value.operand if isinstance(node.value, ir.Cast) else node.value
        first = worked.operands[0] if isinstance(worked, ir.Operation) and len(worked.operands) == 2 else None
        if isinstance(worked, ir.Operation) and node.target is (
            first.operand if isinstance(first, ir.Cast) else first
        ):
            operand, target = self.value(worked.operands[1]), self._place(node.target, writes=True)
            value = binary(worked.operator, converted(target, worked.type), operand)
        else:
            value, target = self.value(node.value), self._place(node.target, writes=True)
        self._add(ir.Assign(node.line, target, converted(value, target.type)))

    @contextmanager
    def where(self, test: ir.Expression, holds: bool) -> Iterator[list[ir.Node]]:
        """Collects the code that runs only where a flattened test holds, or only where it fails."""
        outer, self._unequal = self._unequal, self._unequal + _nonzero(test, holds)
        with self.collecting() as nodes:
            yield nodes
        self._unequal = outer

    def _arm(self, value: ir.Expression, test: ir.Expression, holds: bool) -> Arm:
        with self.where(test, holds) as before:
            return before, self.value(value)

    def value(self, old: ir.Expression) -> ir.Expression:
        match old:
            case ir.Lvalue() | ir.Variable():
                return self._place(old, writes=False)
            case ir.Macro():
                return self._macro(old)
            case ir.Cast():
                return converted(self.value(old.operand), old.type)
            case ir.Operation("{}"):
                raise Refusal(self._line, *ir.UNBRACED)
            case ir.Operation("?", (first, yes, no)):
                line, test = self._line, self.value(first)
                return converted(
                    self.choice(line, test, self._arm(yes, test, True), self._arm(no, test, False)), old.type
                )
            case ir.Operation("&&" | "||" as operator, (left, right)):
                line, test = self._line, self.value(left)
                return self.logical(line, operator, test, self._arm(right, test, operator == "&&"))
            case ir.Operation(operator, (operand,)):
                return unary(operator, self.value(operand))
            case ir.Operation() | ir.Call():
                new = replace(old, operands=tuple(map(self.value, old.operands)))
                return self._reporting_errors(new) if isinstance(new, ir.Call) else new
            case ir.Opaque():
                raise old.refusal()
        return old

    def _macro(self, macro: ir.Macro) -> ir.Expression:
        """A size stays an argument. Any other number is built in, and the caller checks it."""
        if symbol := self._nest.parameters.get(macro.name):
            return ir.Affine(Poly.of(symbol), ir.NUMBERS[symbol.type])
        bare = macro.expansion.replace(".", "").isalnum()
        self._storage.tests[f"({macro.name}) == {macro.expansion if bare else f'({macro.expansion})'}"] = None
        return self.value(macro.operand)

    def _reporting_errors(self, call: ir.Call) -> ir.Expression:
        if not (self._storage.reports_errors and may_fail(call)):
            return call

        def held(value: ir.Expression, name: str) -> ir.Expression:
            return (
                value if isinstance(value, ir.Variable | ir.Constant) else self.held(self._line, name, value)
            )

        call = replace(call, operands=tuple(held(operand, "argument") for operand in call.operands))
        result, flags = held(call, f"{call.name}_result"), self._storage.error_flags()
        self._add(ir.Assign(self._line, flags, binary("|", flags, errors_of(call, result))))
        return result

    def _place(self, old: ir.Place, writes: bool) -> ir.Variable | ir.Element:
        if not isinstance(old, ir.Lvalue):
            symbol = ir.symbol_of(old)
            old = ir.Lvalue(local_base(symbol), (), symbol.type, ir.Use(self._line, symbol.name))
        if old.type not in ir.NUMBERS:
            raise old.refusal()
        path = [step if isinstance(step, Poly | str) else self._subscript(old, step) for step in old.path]
        use = old.use
        touch = Touch(
            use.line,
            for_display(use.text),
            writes,
            self.ranges,
            use.conditions,
            self._unequal,
            use.certain,
            use.reach,
        )
        return self._storage.place(old.base, path, touch)

    def _subscript(self, lvalue: ir.Lvalue, old: ir.Expression) -> ir.Step:
        """Lowering does not look for polynomials in the subscripts of a statement's own arrays."""
        new = self.value(old)
        return (lvalue.base.kind == "local" and polynomial(new, modular=True)) or new

    def _fix_length(self, array: ir.Lvalue, length: ir.Expression) -> None:
        """On a GPU an array of variable length gets the longest, and the caller checks that it is enough."""
        known = polynomial(length) if self._storage.for_gpu else None
        if (
            known
            and array.base.symbol
            and self._facts.ensure(-known + _LONGEST, self.ranges, array.use.conditions)
        ):
            self._storage.types[array.base.symbol] = array_of(array.type.element, _LONGEST)


def _nonzero(test: ir.Expression, holds: bool) -> tuple[Poly, ...]:
    """What the analysis leaves out: `x != 0` keeps `a[x - 1]` in its array, where `x` starts at 0."""
    gap = None
    match test:
        case ir.Operation("!", (operand,)):
            return _nonzero(operand, not holds)
        case ir.Operation("&&" | "||" as operator, (left, right)) if (operator == "&&") == holds:
            return _nonzero(left, holds) + _nonzero(right, holds)
        case ir.Operation("==" | "!=" as operator, operands) if (operator == "!=") == holds:
            one, other = map(polynomial, operands)
            gap = one and other and other - one
        case ir.Affine() if holds:
            gap = test.poly
    return (gap,) if gap and gap.affine and gap != ZERO else ()
