"""The record of applying rules to one function. It holds none of the code."""

import math
from dataclasses import dataclass, field
from typing import Any

from loopwright.transform.rules.abstraction import Abstraction


@dataclass(frozen=True, slots=True)
class Cost:
    """The time and area of a port that was built, and agreed with the original."""

    seconds: float
    area: float = 1.0  # a circuit's logic cells

    def __post_init__(self) -> None:
        if not (0 < self.seconds < math.inf and 0 < self.area < math.inf):
            raise ValueError("a cost is a positive number")

    def weighed(self, area_weight: float) -> float:
        return float(self.seconds * self.area**area_weight)


@dataclass(slots=True)
class Visit:
    """One state. Both of its dictionaries are by group, and lack those that were not tried."""

    abstraction: Abstraction
    accepted: dict[str, bool] = field(default_factory=dict)  # by the translator, and any toolchain that ran
    costs: dict[str, Cost] = field(default_factory=dict)
    moves: list[tuple[str, int]] = field(default_factory=list)  # an action, and the number of its state


@dataclass(frozen=True, slots=True)
class Exploration:
    family: str  # functions that are alike share one, and are never split between training and evaluation
    visits: list[Visit]  # the function as it was written is the first

    def to_json(self) -> dict[str, Any]:
        visits = [
            [list(v.abstraction), v.accepted, {g: [c.seconds, c.area] for g, c in v.costs.items()}, v.moves]
            for v in self.visits
        ]
        return {"family": self.family, "visits": visits}

    @staticmethod
    def from_json(line: dict[str, Any]) -> "Exploration":
        visits = [
            Visit(
                Abstraction(*map(int, state)),
                dict(accepted),
                {group: Cost(*cost) for group, cost in costs.items()},
                [(str(action), int(to)) for action, to in moves],
            )
            for state, accepted, costs, moves in line["visits"]
        ]
        if not visits or not all(0 <= to < len(visits) for visit in visits for _, to in visit.moves):
            raise ValueError("a move leads to no state")
        return Exploration(str(line["family"]), visits)
