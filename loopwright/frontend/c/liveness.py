"""Whether a variable's value may still be read. Every doubt is answered with yes."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.function import Function, within
from loopwright.frontend.c.syntax import AST, LOOPS, descendants, items

_CASES = (c_ast.Case, c_ast.Default)
_STATEMENT_HOLDERS = (
    c_ast.Compound, c_ast.If, c_ast.Switch, c_ast.Case, c_ast.Default, c_ast.Label, c_ast.FuncDef,
)  # fmt: skip


class Fate(Enum):
    READ = auto()  # on some path, before it is assigned
    ASSIGNED = auto()  # on every path, before it is read
    OPEN = auto()


class Block(NamedTuple):
    """The statements of a block, by their places in it."""

    places: dict[AST, int]
    ends: list[int]
    jumping: list[int]


def _equal_range(values: list[int], value: int) -> tuple[int, int]:
    return bisect_left(values, value), bisect_right(values, value)


class Liveness:
    def __init__(
        self, function: Function, open_ended: bool, disabled: frozenset[str], dropped: Mapping[str, list[int]]
    ) -> None:
        self.function = function
        self.open_ended = open_ended  # a bare loop: what it computes and never reads is its result
        self.disabled = disabled  # names in code that this build's `#if` leaves out, and another may not
        self.dropped = dropped  # the lines on which this build's macros leave a name out
        self._jumps: dict[AST, bool] = {}
        self._cases: dict[AST, bool] = {}
        self._fates: dict[tuple[AST, Variable], Fate] = {}
        self._blocks: dict[AST, Block] = {}
        self._deciding: dict[tuple[AST, Variable], list[int]] = {}

    def live_after(self, statement: AST, variable: Variable) -> bool:
        if not variable.private or self._read_unseen(statement, variable):
            return True
        if self.open_ended and len(variable.uses) == len(variable.writes):
            return True
        # Any `goto` may lead to any label.
        for label in self.function.labels.values():
            fate = self.fate(label, variable)
            if fate is Fate.READ or (fate is Fate.OPEN and self._read_later(label, variable)):
                return True
        return self._read_later(statement, variable)

    def _read_unseen(self, statement: AST, variable: Variable) -> bool:
        """Whether another build, or a jump in a statement that was not parsed, may lead to a read."""
        syntax = self.function.syntax
        start, end = syntax.position(statement), syntax.end(statement)
        if syntax.unread and len(within(variable.uses, start, end)) < len(variable.uses):
            return True
        first, last = self.function.unit.line(start), self.function.unit.line(end)
        elsewhere = any(not first <= line <= last for line in self.dropped.get(variable.name, ()))
        return elsewhere or variable.name in self.disabled

    def private_to(self, loop: AST, variable: Variable) -> bool:
        """No iteration of the loop, and nothing after it, sees a value that another iteration left."""
        return (
            not self._mentions_in_header(loop, variable)
            and self.fate(loop.stmt, variable) is not Fate.READ
            and not self.live_after(loop, variable)
        )

    def _mentions_in_header(self, loop: AST, variable: Variable) -> bool:
        return bool(within(variable.uses, *self.function.syntax.header(loop)))

    def _read_later(self, statement: AST, variable: Variable) -> bool:
        parents = self.function.parents
        scope = parents.get(variable.declaration)
        while statement is not self.function.node.body and statement is not scope:
            parent = parents[statement]
            if isinstance(parent, c_ast.Compound):
                if not isinstance(parents[parent], (*LOOPS, *_STATEMENT_HOLDERS)):
                    return True  # a statement expression
                fate = self._rest(parent, self._block(parent).places[statement] + 1, variable)
                if fate is Fate.READ:
                    return True
                # A jump out of the statement itself passes the assignment by.
                if fate is Fate.ASSIGNED and not self._may_jump(statement):
                    return False
            elif isinstance(parent, LOOPS):
                again = [getattr(parent, "next", None), parent.cond, parent.stmt]
                if self.sequence([part for part in again if part], variable) is Fate.READ:
                    return True
            elif isinstance(parent, c_ast.Case | c_ast.Default):
                rest = parent.stmts[parent.stmts.index(statement) + 1 :]
                if self.sequence(rest, variable) is Fate.READ:
                    return True
            statement = parent
        return False

    def _may_jump(self, statement: AST) -> bool:
        """Whether a `break` or `continue` leaves the statement."""
        if statement not in self._jumps:
            if isinstance(statement, (*LOOPS, c_ast.ID, c_ast.Constant)):
                jumps = False
            else:
                own = isinstance(statement, c_ast.Break | c_ast.Continue)
                jumps = own or any(self._may_jump(child) for child in statement)
            self._jumps[statement] = jumps
        return self._jumps[statement]

    def _block(self, node: AST) -> Block:
        if node not in self._blocks:
            statements = items(node)
            self._blocks[node] = Block(
                {statement: at for at, statement in enumerate(statements)},
                [self.function.syntax.end(statement) for statement in statements],
                [at for at, statement in enumerate(statements) if self._may_jump(statement)],
            )
        return self._blocks[node]

    def _rest(self, node: AST, start: int, variable: Variable) -> Fate:
        """`sequence` over a block from one statement on, without a pass over a long block for each loop."""
        block = self._block(node)
        if (node, variable) not in self._deciding:
            uses = within(variable.uses, self.function.syntax.position(node), self.function.syntax.end(node))
            # The declarators of one declaration share its end.
            ends = {block.ends[at] for use in uses if (at := bisect_left(block.ends, use)) < len(block.ends)}
            using = (at for end in sorted(ends) for at in range(*_equal_range(block.ends, end)))
            self._deciding[node, variable] = [
                at for at in using if self.fate(node.block_items[at], variable) is not Fate.OPEN
            ]
        deciding = self._deciding[node, variable]
        following = bisect_left(deciding, start)
        if following == len(deciding):
            return Fate.OPEN
        fate = self.fate(node.block_items[deciding[following]], variable)
        bypassed = within(block.jumping, start, deciding[following] - 1)
        return Fate.OPEN if fate is Fate.ASSIGNED and bypassed else fate

    def sequence(self, statements: Sequence[AST], variable: Variable) -> Fate:
        for at, statement in enumerate(statements):
            fate = self.fate(statement, variable)
            if fate is Fate.ASSIGNED and any(map(self._may_jump, statements[:at])):
                return Fate.OPEN
            if fate is not Fate.OPEN:
                return fate
        return Fate.OPEN

    def _plain_case(self, node: AST) -> bool:
        """Whether it is a case that can be entered only at its start."""
        if node not in self._cases:
            inner = islice(descendants(node), 1, None)
            self._cases[node] = isinstance(node, _CASES) and not any(isinstance(n, _CASES) for n in inner)
        return self._cases[node]

    def fate(self, node: AST, variable: Variable) -> Fate:
        """What running a statement or expression does with the value that the variable has before it."""
        if (node, variable) not in self._fates:
            self._fates[node, variable] = self._fate(node, variable)
        return self._fates[node, variable]

    def _fate(self, node: AST, variable: Variable) -> Fate:
        syntax = self.function.syntax
        block = isinstance(node, (*LOOPS, c_ast.Compound, c_ast.If))
        if block and not within(variable.uses, syntax.position(node), syntax.end(node)):
            return Fate.OPEN
        match node:
            case c_ast.Compound():
                return self._rest(node, 0, variable)
            case c_ast.ExprList():
                return self.sequence(node.exprs, variable)
            case c_ast.Label():
                return self.fate(node.stmt, variable)
            case c_ast.Assignment(op="=", lvalue=c_ast.ID()):
                fate = self.fate(node.rvalue, variable)
                whole = self.function.variables.get(node.lvalue) is variable
                return Fate.ASSIGNED if whole and fate is not Fate.READ else fate
            case c_ast.If():
                if (fate := self.fate(node.cond, variable)) is not Fate.OPEN:
                    return fate
                arms = {self.fate(arm, variable) if arm else Fate.OPEN for arm in (node.iftrue, node.iffalse)}
                return Fate.READ if Fate.READ in arms else Fate.OPEN if Fate.OPEN in arms else Fate.ASSIGNED
            case c_ast.For() | c_ast.While():
                first = [part for part in (getattr(node, "init", None), node.cond) if part]
                if (fate := self.sequence(first, variable)) is not Fate.OPEN:
                    return fate
                rest = [part for part in (node.stmt, getattr(node, "next", None)) if part]
                return Fate.READ if any(self.fate(p, variable) is Fate.READ for p in rest) else Fate.OPEN
            case c_ast.DoWhile():
                reads = self.sequence([node.stmt, node.cond], variable) is Fate.READ
                return Fate.READ if reads else Fate.OPEN
            case c_ast.Case() | c_ast.Default() if self._plain_case(node):
                return Fate.READ if self.sequence(node.stmts, variable) is Fate.READ else Fate.OPEN
            case c_ast.Switch() if all(map(self._plain_case, items(node.stmt))):
                reads = any(self.fate(part, variable) is Fate.READ for part in (node.cond, *items(node.stmt)))
                return Fate.READ if reads else Fate.OPEN
        names = (found for found in descendants(node) if isinstance(found, c_ast.ID))
        return (
            Fate.READ if any(self.function.variables.get(name) is variable for name in names) else Fate.OPEN
        )
