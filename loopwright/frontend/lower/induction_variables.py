"""Running indices and moving pointers: `out[k++]` and `*p++`.

Such a variable is read as where it started, plus how far it has gone by this iteration. A rewrite says just
that and never changes the variable, so nothing after the nest may read it. How far a loop takes it is
guessed before the body is lowered, and checked against the steps that the lowering then meets.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from loopwright.frontend.lower import loop_headers
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Place, Temporary, Value
from loopwright.frontend.lower.liveness import Liveness
from loopwright.frontend.lower.statement_spans import Layout
from loopwright.frontend.lower.symbolic_sums import Amount
from loopwright.frontend.lower.values import Values
from loopwright.frontend.lower.variables import Variable, within
from loopwright.ir.memory import Base
from loopwright.ir.nest import Range
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import INT, is_sized

# What evaluates each of its operands exactly once.
_STRICT = s.Change | s.Lvalue | s.AddressOf | s.Unary | s.Conversion | s.Declaration


@dataclass(frozen=True, slots=True)
class _Runner:
    start: Temporary
    gone: Amount
    branches: int  # around its start; a step under one more is not sure to be taken


class Running:
    def __init__(self, values: Values, liveness: Liveness, roots: Sequence[s.Node]) -> None:
        self.values, self.context, self.liveness = values, values.context, liveness
        self.function, self.layout = values.function, Layout(values.context)
        self._steps: dict[Variable, list[s.Change]] = {}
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

    def _find(self, roots: Sequence[s.Node]) -> None:
        context = self.context
        candidates = {v for v in context.modified if v not in context.demoted and _may_run(v)}
        if not candidates:
            return
        steps: dict[Variable, list[s.Change]] = {}
        names: dict[Variable, list[s.Name]] = {}
        declarations = []
        for node in (node for root in roots for node in s.descendants(root)):
            if isinstance(node, s.Change) and (variable := _stepped(node)) and variable in candidates:
                steps.setdefault(variable, []).append(node)
            elif isinstance(node, s.Name) and node.variable and node.variable in candidates:
                names.setdefault(node.variable, []).append(node)
            elif isinstance(node, s.Declaration):
                declarations.append(node)
        steps = {v: found for v, found in steps.items() if self._suits(v, names[v])}
        # The new text names counters and sizes from far outside its statement.
        if not steps or any(map(_shadows, declarations)):
            return
        self._steps = steps
        for variable, found in steps.items():
            context.steps.update(found)
            context.running.update({name.position: name for name in names[variable]})
            from_before = not context.owns(variable) and len(self._writes(variable)) == len(found)
            if from_before and not self.liveness.live_after(roots[-1], variable):
                self.carried.add(variable)
                self._begin(variable, Temporary(self._on_entry(variable), None))

    def _suits(self, variable: Variable, names: list[s.Name]) -> bool:
        """Whether it is used as an address, in no macro, and in no header but as a second step or start."""
        addresses = variable.type.kind == "pointer"
        for name in names:
            if not self.layout.written_out(name):
                return False
            path: list[s.Node] = [name]
            while (parent := path[-1].parent) and not isinstance(parent, s.Loop):
                addresses |= isinstance(parent, s.Subscript) and parent.index is path[-1]
                path.append(parent)
            assert isinstance(parent, s.Loop)
            if path[-1] is not parent.body:
                match path:
                    case [_, s.Assignment(_, target) | s.Increment(target), s.Comma() as parts]:
                        if target is not name or parts is parent.test:
                            return False
                    case _:
                        return False
        return addresses and len(names) == len(within(variable.uses, self.context.start, self.context.end))

    def _on_entry(self, variable: Variable) -> Value | Place:
        name, ctype = variable.name, variable.type
        if ctype.kind == "pointer":
            return Place(Base("pointer", name, name, ctype, assignable=True), (ZERO,))
        symbol = self.context.parameters[name] = Symbol(name, name, ctype, "parameter", lvalue=name)
        return Value(Poly.of(symbol), ctype)

    def steps_within(self, variable: Variable, first: int, last: int) -> int:
        return sum(first <= step.extent[0] <= last for step in self._steps.get(variable, ()))

    def fail(self, variable: Variable) -> None:
        self._failed.add(variable)

    def start(self, variable: Variable, target: s.Node | None = None) -> None:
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
        self._followed.update([target.position] if target else ())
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

    def _size(self, step: s.Change, variable: Variable) -> Amount | None:
        if isinstance(step, s.Increment):
            return Amount.of(Poly.of(step.step))
        ctype, given = variable.type, step.value.type
        # A wider sum would be cut down to the variable's type.
        if given.kind != "int" or (ctype.kind == "int" and ctype.signed and not ctype.holds(given)):
            return None
        size = self.values.exact(step.value)
        return Amount.of(size if step.operator == "+=" else -size) if size else None

    def _take(self, step: s.Node) -> None:
        assert isinstance(step, s.Change)
        variable = _stepped(step)
        assert variable is not None
        runner, size = self._runners.get(variable), self._size(step, variable)
        if runner and size and runner.branches == self._branches:
            self._followed.add(step.target.position)
            self._move(variable, size)

    def skips(self, node: s.Node) -> bool:
        """Whether the statement only takes steps. It is then taken, and left out of the nest."""
        steps = s.listed(node)
        if not (isinstance(node, s.Expression) and all(map(self._is_written_step, steps))):
            return False
        self.layout.refuse_vanished(node.extent[0])
        for step in steps:
            self._take(step)
        return True

    def _is_written_step(self, node: s.Node) -> bool:
        """A step that is written out at both ends, so that no macro holds part of it and something else."""
        if not isinstance(node, s.Change) or node not in self.context.steps:
            return False
        return all(map(self.context.origins.written_out, node.extent))

    @contextmanager
    def around(self, statement: s.Node) -> Iterator[None]:
        """Around the lowering of a statement, which may hold one `++` or `--` of each variable."""
        nodes = list(s.descendants(statement)) if self._steps else []
        names = [node.variable for node in nodes if isinstance(node, s.Name)]
        steps = [
            node
            for node in nodes
            if isinstance(node, s.Increment)
            and self._is_written_step(node)
            and names.count(_stepped(node)) == 1
            and _evaluated_once(node, statement)
        ]
        for step in (step for step in steps if not step.postfix):
            self._take(step)
        yield
        for step in (step for step in steps if step.postfix):
            self._take(step)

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
    def iteration(self, loop: s.Loop, bounds: Range) -> Iterator[None]:
        """Around the lowering of a loop's body."""
        assigned = self.function.assigned(*loop.span)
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
        for step in s.listed(loop.advance):
            if self._is_written_step(step):
                self._take(step)
        for variable, (before, expected, total) in moving.items():
            if self._runners[variable].gone.poly != before.gone.poly + expected.poly:
                self._failed.add(variable)
            self._runners[variable] = before
            self._move(variable, total)

    def counted(self, loop: s.Loop, bounds: Range) -> None:
        """A loop whose bounds are crossed runs no times, and takes nothing backwards."""
        assigned = self.function.assigned(*loop.span)
        for variable in (variable for variable in self._runners if variable in assigned):
            self.context.require(bounds.span + 1, variable)

    def _guess(self, loop: s.Loop, variable: Variable) -> Amount | None:
        """How far one iteration takes the variable."""
        total = Amount()
        pending = [*s.listed(loop.advance), loop.body]
        while pending:
            node = pending.pop()
            inside = set(s.descendants(node))
            steps = [step for step in self._steps[variable] if step in inside]
            if steps and isinstance(node, s.Block):
                pending += reversed(s.items(node))
            elif steps and isinstance(node, s.Loop) and node.kind == "for":
                if not (amount := self._guess_whole(node, variable)):
                    return None
                total += amount
            else:
                for step in steps:
                    if not (amount := self._size(step, variable)):
                        return None
                    total += amount
        return total

    def _guess_whole(self, loop: s.Loop, variable: Variable) -> Amount | None:
        meanings = dict(self.context.meanings)
        try:
            if not (found := loop_headers.counter(self.values, loop)):
                return None
            symbol = Symbol(f"@?{loop.position}", "", found[0].type, "iterator")
            trips = _trips(loop_headers.recognise(self.values, loop, *found, symbol).range)
            each = self._guess(loop, variable)
            return trips * each if trips and each and not each.mentions(symbol) else None
        except loop_headers.NotAffine:
            return None
        finally:
            self.context.meanings = meanings


def _stepped(node: s.Change) -> Variable | None:
    steps = isinstance(node, s.Increment) or node.operator in ("+=", "-=")
    return s.variable_of(node.target) if steps else None


def _shadows(declaration: s.Declaration) -> bool:
    variable = declaration.variable
    hidden = variable and s.visible(variable.name, declaration, variable.position - 1)
    return hidden is not None and hidden.storage != "function"


def _evaluated_once(node: s.Node, statement: s.Node) -> bool:
    """Once, and for its value, since a compiler would warn of what is left otherwise."""
    for outer in s.ancestors(node) if node is not statement else ():
        match outer:
            case s.Binary():
                once = outer.operator not in ("&&", "||")
            case s.Call():  # a builtin may leave an argument alone
                once = isinstance(outer.callee, s.Name) and not outer.callee.name.startswith("__")
            case _:
                once = isinstance(outer, _STRICT)
        if not once or outer is statement:
            return once
    return False


def _may_run(variable: Variable) -> bool:
    ctype = variable.type
    fit = (
        ctype.size >= INT.size if ctype.kind == "int" else ctype.kind == "pointer" and is_sized(ctype.element)
    )
    return fit and variable.private and ctype.spellable


def _trips(bounds: Range) -> Amount | None:
    return Amount.of(bounds.span + 1) if abs(bounds.step) == 1 else None
