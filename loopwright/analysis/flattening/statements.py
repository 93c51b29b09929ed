"""Rewrites typed code for a kernel: memory becomes flat arrays, and whole structs are copied by member."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.flattening.math_errors import errors_of, may_fail
from loopwright.analysis.flattening.storage import Storage, Touch
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import kernel as k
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

    def temporary(self, name: str, ctype: CType) -> k.Variable:
        return self._storage.temporary(name, ctype)

    def statements(self, nodes: Iterable[k.Node]) -> None:
        for node in nodes:
            self._line = node.line
            match node:
                case k.VariableLength(_, k.Lvalue() as array, length):
                    self._fix_length(array, self.value(length))
                case k.Assign(_, k.Lvalue() as target, value) if target.type.kind in ("array", "struct"):
                    self.statements(by_member(node.line, target, value))
                case k.Assign(_, k.Lvalue() as target) if target.type.kind == "pointer":
                    raise target.refusal()
                case k.Assign():
                    self._assignment(node)
                case k.If(line):
                    test, arms = self.value(node.test), []
                    for arm, holds in ((node.body, True), (node.otherwise, False)):
                        with self.where(test, holds) as flat:
                            self.statements(arm)
                        arms.append(tuple(flat))
                    self._add(k.If(line, test, *arms))
                case k.Repeat(line):
                    with self.collecting() as body:
                        self.statements(node.body)
                    self.out.append(k.Repeat(line, tuple(body)))
                case _:
                    self.out.append(node)

    def _add(self, node: k.Assign | k.If) -> None:
        self.out.append(with_update(node, self._nest.reassociate))

    def _assignment(self, node: k.Assign) -> None:
        """The target gets its home after the operands, also where it is the first of them, as in `x += y`."""
        worked = node.value.operand if isinstance(node.value, k.Cast) else node.value
        first = worked.operands[0] if isinstance(worked, k.Operation) and len(worked.operands) == 2 else None
        if isinstance(worked, k.Operation) and node.target is (
            first.operand if isinstance(first, k.Cast) else first
        ):
            operand, target = self.value(worked.operands[1]), self._place(node.target, writes=True)
            value = binary(worked.operator, converted(target, worked.type), operand)
        else:
            value, target = self.value(node.value), self._place(node.target, writes=True)
        self._add(k.Assign(node.line, target, converted(value, target.type)))

    @contextmanager
    def where(self, test: k.Expression, holds: bool) -> Iterator[list[k.Node]]:
        """Collects the code that runs only where a flattened test holds, or only where it fails."""
        outer, self._unequal = self._unequal, self._unequal + _nonzero(test, holds)
        with self.collecting() as nodes:
            yield nodes
        self._unequal = outer

    def _arm(self, value: k.Expression, test: k.Expression, holds: bool) -> Arm:
        with self.where(test, holds) as before:
            return before, self.value(value)

    def value(self, old: k.Expression) -> k.Expression:
        match old:
            case k.Lvalue() | k.Variable():
                return self._place(old, writes=False)
            case k.Macro():
                return self._macro(old)
            case k.Cast():
                return converted(self.value(old.operand), old.type)
            case k.Operation("{}"):
                raise Refusal(self._line, *k.UNBRACED)
            case k.Operation("?", (first, yes, no)):
                line, test = self._line, self.value(first)
                return converted(
                    self.choice(line, test, self._arm(yes, test, True), self._arm(no, test, False)), old.type
                )
            case k.Operation("&&" | "||" as operator, (left, right)):
                line, test = self._line, self.value(left)
                return self.logical(line, operator, test, self._arm(right, test, operator == "&&"))
            case k.Operation(operator, (operand,)):
                return unary(operator, self.value(operand))
            case k.Operation() | k.Call():
                new = replace(old, operands=tuple(map(self.value, old.operands)))
                return self._reporting_errors(new) if isinstance(new, k.Call) else new
            case k.Opaque():
                raise old.refusal()
        return old

    def _macro(self, macro: k.Macro) -> k.Expression:
        """A size stays an argument. Any other number is built in, and the caller checks it."""
        if symbol := self._nest.parameters.get(macro.name):
            return k.Affine(Poly.of(symbol), k.NUMBERS[symbol.type])
        bare = macro.expansion.replace(".", "").isalnum()
        self._storage.tests[f"({macro.name}) == {macro.expansion if bare else f'({macro.expansion})'}"] = None
        return self.value(macro.operand)

    def _reporting_errors(self, call: k.Call) -> k.Expression:
        if not (self._storage.reports_errors and may_fail(call)):
            return call

        def held(value: k.Expression, name: str) -> k.Expression:
            return value if isinstance(value, k.Variable | k.Constant) else self.held(self._line, name, value)

        call = replace(call, operands=tuple(held(operand, "argument") for operand in call.operands))
        result, flags = held(call, f"{call.name}_result"), self._storage.error_flags()
        self._add(k.Assign(self._line, flags, binary("|", flags, errors_of(call, result))))
        return result

    def _place(self, old: k.Place, writes: bool) -> k.Variable | k.Element:
        if not isinstance(old, k.Lvalue):
            symbol = k.symbol_of(old)
            old = k.Lvalue(local_base(symbol), (), symbol.type, k.Use(self._line, symbol.name))
        if old.type not in k.NUMBERS:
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

    def _subscript(self, lvalue: k.Lvalue, old: k.Expression) -> k.Step:
        """Lowering does not look for polynomials in the subscripts of a statement's own arrays."""
        new = self.value(old)
        return (lvalue.base.kind == "local" and polynomial(new, modular=True)) or new

    def _fix_length(self, array: k.Lvalue, length: k.Expression) -> None:
        """On a GPU an array of variable length gets the longest, and the caller checks that it is enough."""
        known = polynomial(length) if self._storage.for_gpu else None
        if (
            known
            and array.base.symbol
            and self._facts.ensure(-known + _LONGEST, self.ranges, array.use.conditions)
        ):
            self._storage.types[array.base.symbol] = array_of(array.type.element, _LONGEST)


def _nonzero(test: k.Expression, holds: bool) -> tuple[Poly, ...]:
    """What the analysis leaves out: `x != 0` keeps `a[x - 1]` in its array, where `x` starts at 0."""
    gap = None
    match test:
        case k.Operation("!", (operand,)):
            return _nonzero(operand, not holds)
        case k.Operation("&&" | "||" as operator, (left, right)) if (operator == "&&") == holds:
            return _nonzero(left, holds) + _nonzero(right, holds)
        case k.Operation("==" | "!=" as operator, operands) if (operator == "!=") == holds:
            one, other = map(polynomial, operands)
            gap = one and other and other - one
        case k.Affine() if holds:
            gap = test.poly
    return (gap,) if gap and gap.affine and gap != ZERO else ()
