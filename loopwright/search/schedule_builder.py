"""Builds a schedule step by step, with the nest after each step in view."""

from collections.abc import Callable

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.refusal import Refusal
from loopwright.transform.loops.absorb import Absorb
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.loops.interchange import Interchange
from loopwright.transform.step import Step

Outcomes = Callable[[tuple[Step, ...]], Nest | Refusal]


class ScheduleBuilder:
    """Labels change as steps are taken, so a statement is found by its line and a loop by its origin."""

    def __init__(self, outcome: Outcomes, steps: tuple[Step, ...] = ()) -> None:
        self._outcome, self.steps = outcome, steps

    @property
    def nest(self) -> Nest:
        found = self._outcome(self.steps)
        assert isinstance(found, Nest)
        return found

    def take(self, *steps: Step) -> bool:
        """Takes all the steps if they are legal, and otherwise none."""
        legal = isinstance(self._outcome(self.steps + steps), Nest)
        if legal:
            self.steps += steps
        return legal

    def path(self, line: int) -> tuple[Loop, ...]:
        """The loops around the main copy of the deepest statement on a line."""
        leaves = (leaf for leaf in tree.leaves(self.nest.body) if leaf.statement.line == line)
        main = (leaf.around for leaf in leaves if not any(map(tree.is_leftover, leaf.around)))
        return max(main, key=len, default=())

    def loop(self, line: int, origin: str) -> Loop | None:
        return next((loop for loop in self.path(line) if loop.origin == origin), None)

    def is_outside(self, line: int, first: str, second: str) -> bool:
        order = [loop.origin for loop in self.path(line)]
        return first in order and second in order and order.index(first) < order.index(second)

    def lift(self, line: int, origin: str, above: str) -> bool:
        """Moves a loop outward until it is outside another, distributing those in its way."""
        saved = self.steps
        while self.is_outside(line, above, origin):
            if not self._swap_outward(line, origin):
                self.steps = saved
                return False
        return self.is_outside(line, origin, above)

    def _swap_outward(self, line: int, origin: str) -> bool:
        def pair() -> tuple[Loop, Loop]:
            path = self.path(line)
            at = [loop.origin for loop in path].index(origin)
            return path[at - 1], path[at]

        outer = pair()[0]
        if outer.body[1:] and not (self.take(Absorb(outer.label)) or self.take(Distribute(outer.label))):
            return False
        return self.loop(line, origin) is not None and self.take(Interchange(tuple(p.label for p in pair())))


def hottest(nest: Nest) -> list[tree.Leaf]:
    """For each deepest loop, its statement with the most arithmetic among those that add to something."""
    leaves = [leaf for leaf in tree.leaves(nest.body) if leaf.around]
    deepest = max((len(leaf.around) for leaf in leaves), default=0)
    found: dict[str, tree.Leaf] = {}
    leaves = [leaf for leaf in leaves if len(leaf.around) == deepest]
    loops = {id(leaf.around[-1]): leaf.around[-1] for leaf in leaves}
    states = {key: _variables_read(loop) for key, loop in loops.items()}

    def rank(leaf: tree.Leaf) -> tuple[bool, int]:
        return not _summed_over(leaf, states[id(leaf.around[-1])]), -len(leaf.statement.operations)

    for leaf in sorted(leaves, key=rank):
        found.setdefault(leaf.around[-1].label, leaf)
    return sorted(found.values(), key=lambda leaf: leaf.statement.line)


def summed_over(leaf: tree.Leaf) -> list[Loop]:
    """The loops around a statement through which it keeps updating the same variable or element."""
    return _summed_over(leaf, _variables_read(leaf.around[-1])) if leaf.around else []


def _variables_read(loop: Loop) -> set[object]:
    """The variables that a loop reads. One statement may read a filter's state, and another set it."""
    return {
        (each.base, each.path) for each in tree.accesses(loop.body) if not each.writes and each.base.symbol
    }


def _summed_over(leaf: tree.Leaf, state: set[object]) -> list[Loop]:
    accesses = leaf.statement.accesses
    read = state | {(access.base, access.path) for access in accesses if not access.writes}
    found: list[Loop] = []
    for access in accesses:
        if access.writes and access.exact and (access.base, access.path) in read:
            owner = next((at for at, loop in enumerate(leaf.around) if access.base.symbol in loop.locals), -1)
            moving = {symbol for subscript in access.subscripts for symbol in subscript.symbols}
            found = max(found, [loop for loop in leaf.around[owner + 1 :] if loop.var not in moving], key=len)
    return found
