"""The questions that lowering asks about an expression.

The answers depend on each other: a subscript may load an invariant, whose address has a subscript, which may
call a helper. So each group of answers is a class in a module of its own, and `ExpressionReader` joins them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Self, TypeVar

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Context, Place, Value
from loopwright.frontend.lower.variables import Variable
from loopwright.ir.memory import Access
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import CType

Result = TypeVar("Result")
Arm = Callable[[], Result | None]  # reads one side of a choice


class Reader(ABC):
    def __init__(self, context: Context) -> None:
        self.context, self.function = context, context.function

    def within(self, context: Context) -> Self:
        return type(self)(context)

    # affine_expressions.py

    @abstractmethod
    def integer(self, node: s.Expression) -> Value | None:
        """The expression as a polynomial in iterators and parameters, where it is one."""

    @abstractmethod
    def exact(self, node: s.Expression, ctype: CType | None = None) -> Poly | None:
        """The value, converted to a type if one is given; that nothing wraps becomes an obligation."""

    @abstractmethod
    def unwrap(self, value: Value, site: Hashable) -> Poly:
        """The value's polynomial, under the obligation that it does not wrap."""

    @abstractmethod
    def implied(self, test: s.Expression, holds: bool) -> tuple[Poly, ...]:
        """Affine facts, each at least zero, that follow where a test holds or fails."""

    # lvalues.py

    @abstractmethod
    def place(self, node: s.Expression) -> Place | None:
        """Where an lvalue is; None for one that no other statement can see."""

    @abstractmethod
    def pointer(self, node: s.Expression) -> Place | None:
        """What a pointer or array points at."""

    # invariants.py

    @abstractmethod
    def macro(self, node: s.Expression) -> str | None:
        """The object-like macro that the expression is, in brackets if any build's value may need them."""

    @abstractmethod
    def invariant_text(self, node: s.Expression, macro: str | None, whole: bool = True) -> str | None:
        """The text of an expression whose value the nest does not change, and that a guard may evaluate."""

    @abstractmethod
    def invariant_symbol(self, node: s.Expression, macro: str | None) -> Symbol | None:
        """The symbol for an invariant expression. Equal texts share one symbol."""

    # inlining.py

    @abstractmethod
    def see_through(
        self, variable: Variable, given: s.Expression, passed: bool = False, loaded: bool = False
    ) -> Value | Place | None:
        """What a variable that is assigned just once stands for, where that is a polynomial or a pointer.

        With `passed`, the variable is a helper's parameter and is given its argument. With `loaded`, a
        GPU's nest may take a pointer's subscripts from data, as in `x + column[e] * width`.
        """

    @abstractmethod
    def enter(self, node: s.Call) -> Self | None:
        """The reader of a helper's body for this one call, with its parameters bound to the arguments."""

    @abstractmethod
    def call_accesses(self, node: s.Call) -> list[Access] | None:
        """The accesses of a call and its arguments; None unless it is a helper's, with no unknown effect."""

    @abstractmethod
    def returned(
        self,
        result: Callable[[s.Expression], Result | None],
        choice: Callable[[s.Expression, Arm[Result], Arm[Result]], Result | None],
    ) -> Result | None:
        """Reads the result of the helper in hand, with its `if`s and `return`s taken as a `?:`."""

    @abstractmethod
    def returned_integer(self, node: s.Call) -> Value | None: ...

    @abstractmethod
    def returned_pointer(self, node: s.Call) -> Place | None: ...
