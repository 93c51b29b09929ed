"""Whether a variable's value may still be read. Every doubt is answered with yes."""

from enum import Enum, auto

from pycparser import c_ast

from loopwright.frontend.declarations import Variable
from loopwright.frontend.function import Function, within
from loopwright.frontend.syntax import AST, LOOPS, descendants, items


class Fate(Enum):
    READ = auto()  # on some path, before it is assigned
    ASSIGNED = auto()  # on every path, before it is read
    OPEN = auto()


class Liveness:
    def __init__(self, function: Function, open_ended: bool, disabled: frozenset[str]) -> None:
        self.function = function
        self.disabled = disabled  # names in code that this build's `#if` leaves out, and another may not
        self.open_ended = open_ended  # a bare loop: what it computes and never reads is its result
        self._jumps: dict[AST, bool] = {}
        self._fates: dict[tuple[AST, Variable], Fate] = {}

    def live_after(self, statement: AST, variable: Variable) -> bool:
        if not variable.private or variable.name in self.disabled:
            return True
        if self.open_ended and len(variable.uses) == len(variable.writes):
            return True
        # Any `goto` may lead to any label.
        for label in self.function.labels.values():
            fate = self.fate(label, variable)
            if fate is Fate.READ or (fate is Fate.OPEN and self._read_later(label, variable)):
                return True
        return self._read_later(statement, variable)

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
                rest = parent.block_items[parent.block_items.index(statement) + 1 :]
                fate = self._sequence(rest, variable)
                if fate is Fate.READ:
                    return True
                # A jump out of the statement itself passes the assignment by.
                if fate is Fate.ASSIGNED and not self._may_jump(statement):
                    return False
            elif isinstance(parent, LOOPS):
                again = [getattr(parent, "next", None), parent.cond, parent.stmt]
                if self._sequence([part for part in again if part], variable) is Fate.READ:
                    return True
            elif isinstance(parent, c_ast.Case | c_ast.Default):
                rest = parent.stmts[parent.stmts.index(statement) + 1 :]
                if self._sequence(rest, variable) is Fate.READ:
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

    def _sequence(self, statements: list[AST], variable: Variable) -> Fate:
        for at, statement in enumerate(statements):
            fate = self.fate(statement, variable)
            if fate is Fate.ASSIGNED and any(map(self._may_jump, statements[:at])):
                return Fate.OPEN
            if fate is not Fate.OPEN:
                return fate
        return Fate.OPEN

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
                return self._sequence(items(node), variable)
            case c_ast.ExprList():
                return self._sequence(node.exprs, variable)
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
                if (fate := self._sequence(first, variable)) is not Fate.OPEN:
                    return fate
                rest = [part for part in (node.stmt, getattr(node, "next", None)) if part]
                return Fate.READ if any(self.fate(p, variable) is Fate.READ for p in rest) else Fate.OPEN
        names = (found for found in descendants(node) if isinstance(found, c_ast.ID))
        return (
            Fate.READ if any(self.function.variables.get(name) is variable for name in names) else Fate.OPEN
        )


_STATEMENT_HOLDERS = (
    c_ast.Compound, c_ast.If, c_ast.Switch, c_ast.Case, c_ast.Default, c_ast.Label, c_ast.FuncDef,
)  # fmt: skip
