"""Running indices and moving pointers: `out[k++]` and `*p++`.

Such a variable is read as where it started, plus how far it has gone by this iteration. A rewrite says just
that and never changes the variable, so nothing after the nest may read it. How far a loop takes it is
guessed before the body is lowered, and checked against the steps that the lowering then meets.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.function import within
from loopwright.frontend.c.liveness import Liveness
from loopwright.frontend.c.syntax import AST, INCREMENTS, LOOPS, descendants, items, listed
from loopwright.frontend.lower import loop_headers as headers
from loopwright.frontend.lower.affine_expressions import Values
from loopwright.frontend.lower.context import Place, Temporary, Value
from loopwright.frontend.lower.lvalues import is_sized
from loopwright.frontend.lower.statement_spans import Layout
from loopwright.frontend.lower.symbolic_sums import Amount
from loopwright.ir.memory import Base
from loopwright.ir.nest import Range
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import INT

# What evaluates each of its operands exactly once.
_STRICT = (c_ast.Assignment, c_ast.ArrayRef, c_ast.StructRef, c_ast.Cast, c_ast.Decl)


@dataclass(frozen=True, slots=True)
class _Runner:
    start: Temporary
    gone: Amount
    branches: int  # around its start; a step under one more is not sure to be taken


class Running:
    def __init__(self, values: Values, liveness: Liveness, roots: Sequence[AST]) -> None:
        self.values, self.context, self.liveness = values, values.context, liveness
        self.function, self.syntax, self.layout = values.function, values.syntax, Layout(values.context)
        self._steps: dict[Variable, list[AST]] = {}
        self._runners: dict[Variable, _Runner] = {}
        self._followed: set[int] = set()  # the positions of the assignments that are accounted for
        self._failed: set[Variable] = set()
        self._branches = 0
        self.carried: set[Variable] = set()  # those that start before the nest
        self._find(roots)

    @property
    def failed(self) -> set[Variable]:
        """Those that must be read again as ordinary variables."""
        return self._failed | {v for v in self._steps if not self._followed.issuperset(self._writes(v))}

    def _writes(self, variable: Variable) -> list[int]:
        return within(variable.writes, self.context.start, self.context.end)

    def _find(self, roots: Sequence[AST]) -> None:
        context, function = self.context, self.function
        hopeful = {v for v in context.modified if v not in context.demoted and _may_run(v)}
        if not hopeful:
            return
        steps: dict[Variable, list[AST]] = {}
        names: dict[Variable, list[AST]] = {}
        declarations = []
        for node in (node for root in roots for node in descendants(root)):
            if (variable := self._stepped(node)) in hopeful and variable:
                steps.setdefault(variable, []).append(node)
            elif isinstance(node, c_ast.ID) and (variable := function.variables.get(node)) in hopeful:
                names.setdefault(variable, []).append(node)
            elif isinstance(node, c_ast.Decl) and node in function.variables:
                declarations.append(node)
        steps = {v: found for v, found in steps.items() if self._suits(v, names[v], roots)}
        # The new text names counters and sizes from far outside its statement.
        if not steps or any(map(self._shadows, declarations)):
            return
        self._steps = steps
        for variable, found in steps.items():
            context.steps.update(found)
            context.running.update({self.syntax.position(name): name for name in names[variable]})
            from_before = not context.owns(variable) and len(self._writes(variable)) == len(found)
            if from_before and not self.liveness.live_after(roots[-1], variable):
                self.carried.add(variable)
                self._begin(variable, Temporary(self._on_entry(variable), None))

    def _stepped(self, node: AST) -> Variable | None:
        target = None
        if isinstance(node, c_ast.UnaryOp) and node.op in INCREMENTS:
            target = node.expr
        elif isinstance(node, c_ast.Assignment) and node.op in ("+=", "-="):
            target = node.lvalue
        return self.function.variables.get(target) if isinstance(target, c_ast.ID) else None

    def _suits(self, variable: Variable, names: list[AST], roots: Sequence[AST]) -> bool:
        """It is used as an address, in no macro, and in no header but as a start or a second step."""
        addresses = variable.type.kind == "pointer"
        for name in names:
            if not self.layout.written_out(name):
                return False
            path = [name]
            while path[-1] not in roots and not isinstance(parent := self.function.parents[path[-1]], LOOPS):
                addresses |= isinstance(parent, c_ast.ArrayRef) and parent.subscript is path[-1]
                path.append(parent)
            if path[-1] is not parent.stmt:
                aside = len(path) == 3 and isinstance(path[2], c_ast.ExprList) and path[2] is not parent.cond
                if not aside or getattr(path[1], "rvalue", None) is name:
                    return False
        return addresses and len(names) == len(within(variable.uses, self.context.start, self.context.end))

    def _shadows(self, declaration: AST) -> bool:
        variable = self.function.variables[declaration]
        hidden = self.function.visible(variable.name, declaration, variable.position - 1)
        return hidden is not None and hidden.storage != "function"

    def _on_entry(self, variable: Variable) -> Value | Place:
        name, ctype = variable.name, variable.type
        if ctype.kind == "pointer":
            return Place(Base("pointer", name, name, ctype, assignable=True), (ZERO,))
        symbol = self.context.parameters[name] = Symbol(name, name, ctype, "parameter", lvalue=name)
        return Value(Poly.of(symbol), ctype)

    def steps_within(self, variable: Variable, first: int, last: int) -> int:
        return sum(first <= self.syntax.extent(step)[0] <= last for step in self._steps.get(variable, ()))

    def fail(self, variable: Variable) -> None:
        self._failed.add(variable)

    def start(self, variable: Variable, target: AST | None = None) -> None:
        """The variable has just been given its first value, and means a temporary that holds it."""
        start = self.context.meanings[variable]
        if variable not in self._steps or not isinstance(start, Temporary):
            return
        # A pointer into one row of a larger array is often run on into the next.
        place = start.value if isinstance(start.value, Place) else None
        flat = place is None or (
            len(place.path) == 1 + (place.base.kind == "rows") and isinstance(place.path[-1], Poly)
        )
        if not flat or variable in self._runners:
            self._failed.add(variable)
            return
        self._followed.update([self.syntax.position(target)] if target else ())
        self._begin(variable, start)

    def _begin(self, variable: Variable, start: Temporary) -> None:
        self._runners[variable] = _Runner(start, Amount(), self._branches)
        self._move(variable, Amount())

    def _move(self, variable: Variable, amount: Amount) -> None:
        runner = self._runners[variable]
        runner = self._runners[variable] = replace(runner, gone=runner.gone + amount)
        start, gone = runner.start.value, runner.gone.poly
        value: Value | Place
        if isinstance(start, Place):
            last = start.path[-1]
            assert isinstance(last, Poly)
            value = start.at((*start.path[:-1], last + gone))
        else:
            wraps = start.wrapped or self.context.wraps or not start.type.signed
            value = Value(start.poly + gone, start.type, wraps)
        self.context.meanings[variable] = Temporary(value, runner.start.hole, runner.gone)

    def _size(self, step: AST, variable: Variable) -> Amount | None:
        if isinstance(step, c_ast.UnaryOp):
            return Amount.of(Poly.of(INCREMENTS[step.op]))
        ctype, given = variable.type, self.function.type_of(step.rvalue)
        # A wider sum would be cut down to the variable's type.
        if given.kind != "int" or (ctype.kind == "int" and ctype.signed and not ctype.holds(given)):
            return None
        size = self.values.exact(step.rvalue)
        return Amount.of(size if step.op == "+=" else -size) if size else None

    def _take(self, step: AST) -> None:
        variable = self._stepped(step)
        assert variable is not None
        runner, size = self._runners.get(variable), self._size(step, variable)
        if runner and size and runner.branches == self._branches:
            self._followed.add(self.syntax.position(next(iter(step))))
            self._move(variable, size)

    def skips(self, node: AST) -> bool:
        """Whether the statement only takes steps. It is then taken, and left out of the nest."""
        steps = listed(node)
        if not all(step in self.context.steps and self._written_out(step) for step in steps):
            return False
        self.layout.refuse_vanished(self.syntax.extent(node)[0])
        for step in steps:
            self._take(step)
        return True

    def _written_out(self, node: AST) -> bool:
        """At both ends, so that no macro holds part of it and something else besides."""
        return all(map(self.context.origins.written_out, self.syntax.extent(node)))

    @contextmanager
    def around(self, statement: AST) -> Iterator[None]:
        """Around the lowering of a statement, which may hold one `++` or `--` of each variable."""
        nodes = list(descendants(statement)) if self._steps else []
        names = [self.function.variables.get(node) for node in nodes if isinstance(node, c_ast.ID)]
        steps = [
            node
            for node in nodes
            if node in self.context.steps
            and isinstance(node, c_ast.UnaryOp)
            and names.count(self._stepped(node)) == 1
            and self._written_out(node)
            and self._evaluated_once(node, statement)
        ]
        for step in (step for step in steps if not step.op.startswith("p")):
            self._take(step)
        yield
        for step in (step for step in steps if step.op.startswith("p")):
            self._take(step)

    def _evaluated_once(self, node: AST, statement: AST) -> bool:
        """And for its value, since a compiler would warn of what is left otherwise."""
        if node is statement:
            return False
        while node is not statement:
            node = self.function.parents[node]
            match node:
                case c_ast.UnaryOp() | c_ast.BinaryOp():
                    once = node.op not in ("&&", "||", "sizeof")
                case c_ast.ExprList():
                    once = isinstance(self.function.parents[node], c_ast.FuncCall)
                case c_ast.FuncCall():  # a builtin may leave an argument alone
                    once = isinstance(node.name, c_ast.ID) and not node.name.name.startswith("__")
                case _:
                    once = isinstance(node, _STRICT)
            if not once:
                return False
        return True

    @contextmanager
    def branch(self) -> Iterator[None]:
        self._branches += 1
        yield
        self._branches -= 1

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a loop: what starts in it ends with it, and the rest keep how far they have gone."""
        before, meanings = set(self._runners), dict(self.context.meanings)
        try:
            yield
        finally:
            self.context.meanings = meanings
            self._runners = {v: runner for v, runner in self._runners.items() if v in before}
            for variable in self._runners:
                self._move(variable, Amount())

    @contextmanager
    def iteration(self, loop: AST, bounds: Range) -> Iterator[None]:
        """Around the lowering of a loop's body."""
        assigned = self.function.assigned(self.syntax.position(loop), self.syntax.end(loop))
        moving: dict[Variable, tuple[_Runner, Amount, Amount]] = {}
        done, trips = Amount.of(bounds.travelled * bounds.sign), _trips(bounds)
        for variable in [variable for variable in self._runners if variable in assigned]:
            mark = self.context.mark()
            each = self._guess(loop, variable)
            self.context.restore(mark)
            if not each or not done or not trips or each.mentions(bounds.var):
                self._failed.add(variable)
                continue
            moving[variable] = self._runners[variable], done * each + each, trips * each
            self._move(variable, done * each)
        yield
        for step in listed(loop.next):
            if step in self.context.steps and self._written_out(step):
                self._take(step)
        for variable, (before, expected, total) in moving.items():
            if self._runners[variable].gone.poly != before.gone.poly + expected.poly:
                self._failed.add(variable)
            self._runners[variable] = before
            self._move(variable, total)

    def counted(self, loop: AST, bounds: Range) -> None:
        """A loop whose bounds are crossed runs no times, and takes nothing backwards."""
        assigned = self.function.assigned(self.syntax.position(loop), self.syntax.end(loop))
        for variable in (variable for variable in self._runners if variable in assigned):
            self.context.require(bounds.span + 1, variable)

    def _guess(self, loop: AST, variable: Variable) -> Amount | None:
        """How far one iteration takes the variable."""
        total = Amount()
        pending = [*listed(loop.next), loop.stmt]
        while pending:
            node = pending.pop()
            steps = [inner for inner in descendants(node) if inner in self._steps[variable]]
            if steps and isinstance(node, c_ast.Compound):
                pending += reversed(items(node))
            elif steps and isinstance(node, c_ast.For):
                if not (amount := self._guess_whole(node, variable)):
                    return None
                total += amount
            else:
                for step in steps:
                    if not (amount := self._size(step, variable)):
                        return None
                    total += amount
        return total

    def _guess_whole(self, loop: AST, variable: Variable) -> Amount | None:
        meanings = dict(self.context.meanings)
        try:
            if not (found := headers.counter(self.values, loop)):
                return None
            symbol = Symbol(f"@?{self.syntax.position(loop)}", "", found[0].type, "iterator")
            trips = _trips(headers.recognise(self.values, loop, *found, symbol).range)
            each = self._guess(loop, variable)
            return trips * each if trips and each and not each.mentions(symbol) else None
        except headers.NotAffine:
            return None
        finally:
            self.context.meanings = meanings


def _may_run(variable: Variable) -> bool:
    ctype = variable.type
    fit = (
        ctype.size >= INT.size if ctype.kind == "int" else ctype.kind == "pointer" and is_sized(ctype.element)
    )
    return fit and variable.private and ctype.spellable


def _trips(bounds: Range) -> Amount | None:
    return Amount.of(bounds.span + 1) if abs(bounds.step) == 1 else None
