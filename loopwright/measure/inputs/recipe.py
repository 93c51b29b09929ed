"""Names the inputs that a nest is timed on, so that another machine can time it on the same."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from loopwright.frontend.source.tokens import for_display

# What the timed build takes as known: nothing, what the nest's file shows, or that and a guess.
Assuming = Literal["nothing", "file", "sizes", "restrict", "sizes and restrict"]


@dataclass(frozen=True, slots=True)
class Shape:
    """The calls of a nest with the same sizes."""

    slot: int  # among its nest's, in the probe's table
    key: int  # the probe's hash of the sizes
    sizes: Mapping[str, int]
    calls: int
    seconds: float
    unfinished: bool  # the program ended inside one

    @property
    def each(self) -> float:
        return self.seconds / self.calls

    @property
    def open_ended(self) -> bool:
        """Whether the shape's only call was not seen to end, so that `seconds` is just a lower bound."""
        return self.unfinished and self.calls == 1

    def __str__(self) -> str:
        sizes = ", ".join(f"{for_display(name)}={value}" for name, value in self.sizes.items())
        return f"{sizes or 'fixed sizes'} ({self.calls} call{'s' if self.calls > 1 else ''})"


@dataclass(frozen=True, slots=True)
class Call:
    """The first call of a shape, to be replayed from its snapshot."""

    shape: Shape
    weight: float  # how many of the program's calls it stands for
    cut: Mapping[str, int] = field(default_factory=dict)  # smaller sizes, which make it a slice

    @property
    def timed_sizes(self) -> dict[str, int]:
        return {**self.shape.sizes, **self.cut}


@dataclass(frozen=True, slots=True)
class Recipe:
    """Calls of the user's program; or, without any, the sizes of data that is made from a fixed seed."""

    calls: tuple[Call, ...] = ()
    sizes: Mapping[str, float] = field(default_factory=dict)
    scale: float = 0.0  # of whatever `sizes` leaves out
    assuming: Assuming = "file"
    iterations: int | None = None  # a slice runs only this many of the outermost loop
