"""Whether a variable's value may still be read. Every doubt is answered with yes."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.routine import Routine
from loopwright.frontend.lower.variables import Variable, within


class Fate(Enum):
    READ = auto()  # on some path, before it is assigned
    ASSIGNED = auto()  # on every path, before it is read
    OPEN = auto()


class Block(NamedTuple):
    """An index of a block's statements: their places, their last tokens, and which of them jump."""

    places: dict[s.Node, int]
    ends: list[int]
    jumping: list[int]


def _equal_range(values: list[int], value: int) -> tuple[int, int]:
    return bisect_left(values, value), bisect_right(values, value)


class Liveness:
    def __init__(
        self, function: Routine, open_ended: bool, disabled: frozenset[str], dropped: Mapping[str, list[int]]
    ) -> None:
        self.function = function
        self.open_ended = open_ended  # a bare loop: what it computes and never reads is its result
        self.disabled = disabled  # names in code that this build's `#if` leaves out, and another may not
        self.dropped = dropped  # the lines on which this build's macros leave a name out
        self._jumps: dict[s.Node, bool] = {}
        self._cases: dict[s.Node, bool] = {}
        self._fates: dict[tuple[s.Node, Variable], Fate] = {}
        self._blocks: dict[s.Node, Block] = {}
        self._deciding: dict[tuple[s.Node, Variable], list[int]] = {}

    def live_after(self, statement: s.Node, variable: Variable) -> bool:
        if not variable.private or self._read_unseen(statement, variable):
            return True
        if self.open_ended and len(variable.uses) == len(variable.writes):
            return True
        # Any `goto` may lead to any label.
        for label in self.function.tree.labels:
            fate = self.fate(label, variable)
            if fate is Fate.READ or (fate is Fate.OPEN and self._read_later(label, variable)):
                return True
        return self._read_later(statement, variable)

    def _read_unseen(self, statement: s.Node, variable: Variable) -> bool:
        """Whether another build, or a jump in a statement that was not parsed, may lead to a read."""
        start, end = statement.span
        if self.function.unread and len(within(variable.uses, start, end)) < len(variable.uses):
            return True
        first, last = self.function.unit.line(start), self.function.unit.line(end)
        elsewhere = any(not first <= line <= last for line in self.dropped.get(variable.name, ()))
        return elsewhere or variable.name in self.disabled

    def private_to(self, loop: s.Loop, variable: Variable) -> bool:
        """No iteration of the loop, and nothing after it, sees a value that another iteration left."""
        return (
            not within(variable.uses, *loop.header)
            and self.fate(loop.body, variable) is not Fate.READ
            and not self.live_after(loop, variable)
        )

    def _read_later(self, statement: s.Node, variable: Variable) -> bool:
        declaration = self.function.tree.declarations.get(variable)
        scope = declaration and declaration.parent
        while (parent := statement.parent) and statement is not scope:
            if isinstance(parent, s.Block):
                if isinstance(parent.parent, s.BlockValue):
                    return True
                fate = self._rest(parent, self._block(parent).places[statement] + 1, variable)
                if fate is Fate.READ:
                    return True
                # A jump out of the statement itself passes the assignment by.
                if fate is Fate.ASSIGNED and not self._may_jump(statement):
                    return False
            elif isinstance(parent, s.Loop):
                if self.sequence([parent.advance, parent.test, parent.body], variable) is Fate.READ:
                    return True
            elif isinstance(parent, s.Case):
                rest = parent.items[parent.items.index(statement) + 1 :]
                if self.sequence(rest, variable) is Fate.READ:
                    return True
            statement = parent
        return False

    def _may_jump(self, statement: s.Node) -> bool:
        """Whether a `break` or `continue` leaves the statement."""
        if statement not in self._jumps:
            inner = () if isinstance(statement, s.Loop) else statement.children
            self._jumps[statement] = s.is_jump(statement, "break", "continue") or any(
                map(self._may_jump, inner)
            )
        return self._jumps[statement]

    def _block(self, node: s.Block) -> Block:
        if node not in self._blocks:
            statements = node.items
            self._blocks[node] = Block(
                {statement: at for at, statement in enumerate(statements)},
                [statement.last for statement in statements],
                [at for at, statement in enumerate(statements) if self._may_jump(statement)],
            )
        return self._blocks[node]

    def _rest(self, node: s.Block, start: int, variable: Variable) -> Fate:
        """The fate in a block from one statement on. Unlike `sequence`, it visits only the uses."""
        block = self._block(node)
        if (node, variable) not in self._deciding:
            uses = within(variable.uses, *node.span)
            # The declarators of one declaration share its end.
            ends = {block.ends[at] for use in uses if (at := bisect_left(block.ends, use)) < len(block.ends)}
            using = (at for end in sorted(ends) for at in range(*_equal_range(block.ends, end)))
            self._deciding[node, variable] = [
                at for at in using if self.fate(node.items[at], variable) is not Fate.OPEN
            ]
        deciding = self._deciding[node, variable]
        following = bisect_left(deciding, start)
        if following == len(deciding):
            return Fate.OPEN
        fate = self.fate(node.items[deciding[following]], variable)
        bypassed = within(block.jumping, start, deciding[following] - 1)
        return Fate.OPEN if fate is Fate.ASSIGNED and bypassed else fate

    def sequence(self, parts: Sequence[s.Node | None], variable: Variable) -> Fate:
        statements = list(filter(None, parts))
        for at, statement in enumerate(statements):
            fate = self.fate(statement, variable)
            if fate is Fate.ASSIGNED and any(map(self._may_jump, statements[:at])):
                return Fate.OPEN
            if fate is not Fate.OPEN:
                return fate
        return Fate.OPEN

    def _plain_case(self, node: s.Node) -> bool:
        """Whether the node is a `case` that can be entered only at its start."""
        if node not in self._cases:
            inner = islice(s.descendants(node), 1, None)
            self._cases[node] = isinstance(node, s.Case) and not any(isinstance(n, s.Case) for n in inner)
        return self._cases[node]

    def fate(self, node: s.Node, variable: Variable) -> Fate:
        """What running a statement or expression does with the value that the variable has before it."""
        if (node, variable) not in self._fates:
            self._fates[node, variable] = self._fate(node, variable)
        return self._fates[node, variable]

    def _fate(self, node: s.Node, variable: Variable) -> Fate:
        if isinstance(node, s.Loop | s.Block | s.If) and not within(variable.uses, *node.span):
            return Fate.OPEN
        match node:
            case s.Block():
                return self._rest(node, 0, variable)
            case s.BlockValue(inner) | s.Label(inner):
                return self.fate(inner, variable)
            case s.Comma():
                return self.sequence(node.parts, variable)
            case s.Assignment("=", s.Name() as target):
                fate = self.fate(node.value, variable)
                return Fate.ASSIGNED if target.variable is variable and fate is not Fate.READ else fate
            case s.If():
                if (fate := self.fate(node.test, variable)) is not Fate.OPEN:
                    return fate
                arms = {self.sequence([arm], variable) for arm in (node.yes, node.no)}
                return Fate.READ if Fate.READ in arms else Fate.OPEN if Fate.OPEN in arms else Fate.ASSIGNED
            case s.Loop("do"):
                reads = self.sequence([node.body, node.test], variable) is Fate.READ
            case s.Loop():
                if (fate := self.sequence([node.start, node.test], variable)) is not Fate.OPEN:
                    return fate
                reads = any(
                    self.sequence([part], variable) is Fate.READ for part in (node.body, node.advance)
                )
            case s.Case() if self._plain_case(node):
                reads = self.sequence(node.items, variable) is Fate.READ
            case s.Switch() if all(map(self._plain_case, s.items(node.body))):
                reads = any(
                    self.fate(part, variable) is Fate.READ for part in (node.test, *s.items(node.body))
                )
            case _:
                reads = any(isinstance(n, s.Name) and n.variable is variable for n in s.descendants(node))
        return Fate.READ if reads else Fate.OPEN
