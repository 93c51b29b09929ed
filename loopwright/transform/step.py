"""What every transformation is, and the checks that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from loopwright.analysis.dependences import Dependence, dependences
from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Loop, Nest
from loopwright.ir.refusal import Refusal

MAX_FACTOR = 1 << 16
MAX_STATEMENTS = 2_000


class DependenceViolation(Refusal):
    def __init__(
        self, step: "Step", line: int, dependence: Dependence, harm: str = "would be reversed"
    ) -> None:
        super().__init__(line, f"cannot {step.action}: {dependence} {harm}", dependence.remedy)
        self.dependence = dependence


@dataclass(frozen=True, slots=True)
class Step(ABC):
    """Written `name(names..., numbers...)`. Applied to a nest, it gives an equivalent nest or refuses."""

    name: ClassVar[str]
    usage: ClassVar[str]
    least: ClassVar[int] = 2  # of its numbers

    @classmethod
    @abstractmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        """Raises ValueError where the arguments do not fit."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The last is always the label of a loop."""

    @property
    def numbers(self) -> tuple[int, ...]:
        return ()

    @abstractmethod
    def apply(self, nest: Nest) -> Nest: ...

    def __str__(self) -> str:
        return f"{self.name}({','.join(map(str, (*self.names, *self.numbers)))})"

    @property
    def action(self) -> str:
        return f"{self.name} {' and '.join(self.names)}"

    def refusal(self, line: int, reason: str, remedy: str | None = None) -> Refusal:
        return Refusal(line, f"cannot {self.action}: {reason}", remedy)

    def affine_loop(self, nest: Nest, label: str) -> tuple[Loop, tuple[Loop, ...]]:
        loop, around = tree.find(nest, label)
        if isinstance(loop, IrregularLoop):
            raise self.refusal(loop.line, f"{label} is not affine, because {loop.why}")
        return loop, around

    def check_dependences(
        self, nest: Nest, loop: Loop, around: Sequence[Loop], breaks: Callable[[Dependence], bool]
    ) -> Nest:
        """The nest, marked as relying on its dependences; unless one that must be kept would break."""
        reassociated = nest.reassociated
        for dependence in filter(breaks, dependences(nest, loop, around)):
            if not reorderable(nest, dependence):
                raise DependenceViolation(self, loop.line, dependence)
            reassociated |= dependence.reduction == "float"
        return replace(nest, reordered=True, reassociated=reassociated)

    def check_if_parallel(self, nest: Nest, loop: Loop, around: Sequence[Loop]) -> Nest:
        """Cutting up a parallel loop changes which thread runs what, so no result may depend on that."""
        if loop.pragma is None:
            return nest
        try:
            return self.check_dependences(nest, loop, around, lambda dependence: dependence.carried)
        except DependenceViolation as violation:
            harm = "would be shared out differently among the threads"
            raise DependenceViolation(self, loop.line, violation.dependence, harm) from None

    def limit_growth(self, nest: Nest, loop: Loop | IrregularLoop, copies: int) -> None:
        if len(tree.leaves(nest.body)) + len(tree.leaves([loop])) * copies > MAX_STATEMENTS:
            raise self.refusal(loop.line, f"the nest would pass the limit of {MAX_STATEMENTS} statements")


@dataclass(frozen=True, slots=True)
class LoopStep(Step):
    loop: str

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (loop,), () = names, numbers
        return cls(loop)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.loop,)


@dataclass(frozen=True, slots=True)
class FactorStep(Step):
    loop: str
    factor: int

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (loop,), (factor,) = names, numbers
        return cls(loop, factor)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.loop,)

    @property
    def numbers(self) -> tuple[int, ...]:
        return (self.factor,)


def reorderable(nest: Nest, dependence: Dependence) -> bool:
    """Unsigned sums come out the same in any order; floating-point ones need the user's leave."""
    return dependence.reduction == "int" or (dependence.reduction == "float" and nest.reassociate)


def invalidate_buffers(nest: Nest) -> Nest:
    """Once neighbouring loops run in turns, a buffer may be filled in one iteration and read in another."""
    return replace(nest, buffers=tuple(replace(buffer, refilled=()) for buffer in nest.buffers))


def leading_direction(directions: Sequence[str]) -> str:
    return next((direction for direction in directions if direction != "="), "=")
