"""Hashes a nest without its names and sizes, so that one nest's winner can be tried on another."""

import hashlib
from collections.abc import Mapping

from loopwright.errors import InputError
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly
from loopwright.transform.memory.elements import array_name
from loopwright.transform.schedule import Schedule

_NAMING_DATA = ("expand", "pack")  # their first argument is not a loop


class StructuralHash:
    """Nests are alike if their loops are arranged alike, and their arrays move with the same loops."""

    def __init__(self, nest: Nest) -> None:
        self._loops = {label: f"loop{at}" for at, label in enumerate(tree.labels(nest.body))}
        self._data: dict[str, str] = {}
        outline: list[object] = []
        for node, around in tree.walk(nest.body):
            if isinstance(node, Loop):
                outline.append((len(around), node.range.step, _depths(node.range.span, around)))
            elif statement := tree.own_statement(node):
                outline.append((len(around), sorted({self._use(a, around) for a in statement.accesses})))
        self.digest = hashlib.sha256(repr(outline).encode()).hexdigest()

    def _use(self, access: Access, around: tuple[Loop, ...]) -> str:
        name = self._data.setdefault(for_display(array_name(access)), f"data{len(self._data)}")
        moves = [_depths(subscript, around) for subscript in access.subscripts]
        return repr((name, access.writes, access.type.kind, access.type.size, moves))

    def anonymous(self, schedule: Schedule) -> str | None:
        """The schedule's text without the user's names; None if it names something that a step made."""
        renamed = _renamed(schedule, self._loops, self._data)
        return str(renamed) if renamed else None

    def adopted(self, text: str) -> Schedule | None:
        """Parses an anonymous schedule into this nest's names. Its legality has yet to be checked."""
        loops, data = ({new: old for old, new in names.items()} for names in (self._loops, self._data))
        try:
            return _renamed(Schedule.parse(text), loops, data)
        except InputError:
            return None


def _depths(poly: Poly, around: tuple[Loop, ...]) -> list[int]:
    return [at for at, loop in enumerate(around) if loop.var in poly.symbols]


def _renamed(schedule: Schedule, loops: Mapping[str, str], data: Mapping[str, str]) -> Schedule | None:
    steps = []
    for step in schedule.steps:
        names = []
        for at, name in enumerate(step.names):
            head, dot, rest = name.partition(".")
            known = data if at == 0 and step.name in _NAMING_DATA else loops
            if head not in known:
                return None
            names.append(known[head] + dot + rest)
        steps.append(step.of(names, step.numbers))
    return Schedule(tuple(steps))
