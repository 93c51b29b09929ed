"""The base class of the transformations, and the legality checks that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields, replace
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
    """A transformation, written `name(names..., numbers...)` in a schedule.

    The dataclass's fields are the arguments: first the `str` fields, and then the `int` fields. `apply`
    returns an equivalent nest or raises Refusal.
    """

    name: ClassVar[str]
    usage: ClassVar[str]
    least: ClassVar[int] = 2  # the smallest number that the step accepts
    stage: ClassVar[str | None] = None  # the stage of the default space that tries `proposals`

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        """Builds the step from the arguments in a schedule's text. Raises ValueError if they do not fit."""
        own = fields(cls)
        required = sum(field.default is MISSING for field in own)
        arguments = (*names, *numbers)
        if len(names) != sum(field.type is str for field in own) or not required <= len(arguments) <= len(
            own
        ):
            raise ValueError
        return cls(*arguments)

    @classmethod
    def proposals(cls, loop: Loop) -> Iterable[Self]:
        """The steps of this kind that the search tries on a loop. They need not be legal."""
        return ()

    def _arguments(self) -> Iterator[object]:
        for field in fields(self):
            if (value := getattr(self, field.name)) != field.default:
                yield from value if isinstance(value, tuple) else (value,)

    @property
    def names(self) -> tuple[str, ...]:
        """The last name is always the label of a loop."""
        return tuple(value for value in self._arguments() if isinstance(value, str))

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(value for value in self._arguments() if isinstance(value, int))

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
        if loop.masked:
            raise self.refusal(loop.line, f"{label} runs over lanes")
        return loop, around

    def check_dependences(
        self, nest: Nest, loop: Loop, around: Sequence[Loop], breaks: Callable[[Dependence], bool]
    ) -> Nest:
        """Refuses if the step `breaks` a dependence within the loop, unless that is a reorderable reduction.

        Returns the nest marked as reordered, so that its patch guards what the dependence analysis assumed.
        """
        reassociated = nest.reassociated
        for dependence in filter(breaks, dependences(nest, loop, around)):
            if not reorderable(nest, dependence):
                raise DependenceViolation(self, loop.line, dependence)
            reassociated |= dependence.reduction == "float"
        return replace(nest, reordered=True, reassociated=reassociated)

    def check_if_parallel(self, nest: Nest, loop: Loop, around: Sequence[Loop]) -> Nest:
        """Refuses to cut up a parallel loop that carries a dependence: its threads would change."""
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


@dataclass(frozen=True, slots=True)
class FactorStep(Step):
    loop: str
    factor: int


def reorderable(nest: Nest, dependence: Dependence) -> bool:
    """Unsigned sums come out the same in any order. Floating-point sums need `--reassociate`."""
    return dependence.reduction == "int" or (dependence.reduction == "float" and nest.reassociate)


def invalidate_buffers(nest: Nest) -> Nest:
    """Forgets which loops refill each buffer: after a fusion, one iteration may read what another filled."""
    return replace(nest, buffers=tuple(replace(buffer, refilled=()) for buffer in nest.buffers))


def leading_direction(directions: Sequence[str]) -> str:
    """The first direction that is not "=". A dependence whose leading direction is ">" has been reversed."""
    return next((direction for direction in directions if direction != "="), "=")
