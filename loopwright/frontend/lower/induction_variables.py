"""Induction variables, such as the index in `out[k++]` and the pointer in `*p++`.

Each use becomes the variable's start plus the distance that it has moved by this iteration. A rewrite never
changes the variable, so nothing after the nest may read it. The distance of one iteration is predicted before
a loop's body is lowered, and checked against the steps that lowering then meets.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from loopwright.frontend.lower import loop_headers
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Place, Temporary, Value
from loopwright.frontend.lower.expression_reader import ExpressionReader
from loopwright.frontend.lower.liveness import Liveness
from loopwright.frontend.lower.statement_spans import StatementSpans
from loopwright.frontend.lower.symbolic_sums import SymbolicSum
from loopwright.frontend.lower.variables import Variable, within
from loopwright.ir.memory import Base
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, is_sized

# What evaluates each of its operands exactly once.
_STRICT = s.Change | s.Lvalue | s.AddressOf | s.Unary | s.Conversion | s.Declaration


@dataclass(frozen=True, slots=True)
class _Induction:
    start: Temporary
    distance: SymbolicSum
    branches: int  # the branches around its start; a step under any other may not be taken


class InductionVariables:
    def __init__(self, values: ExpressionReader, liveness: Liveness, roots: Sequence[s.Node]) -> None:
        self.values, self.context, self.liveness = values, values.context, liveness
        self.function, self.spans = values.function, StatementSpans(values.context)
        self._steps: dict[Variable, list[s.Change]] = {}
        self._inductions: dict[Variable, _Induction] = {}
        self._followed: set[int] = set()  # the positions of the assignments that are accounted for
        self._failed: set[Variable] = set()
        self._branches = 0
        self.carried: set[Variable] = set()  # the induction variables that start before the nest
        self._find(roots)

    @property
    def failed(self) -> set[Variable]:
        """The variables that could not be followed, and must be lowered again as ordinary ones."""
        return self._failed | {v for v in self._steps if not self._followed.issuperset(self._writes(v))}

    def _writes(self, variable: Variable) -> list[int]:
        return within(variable.writes, self.context.start, self.context.end)

    def _find(self, roots: Sequence[s.Node]) -> None:
        context = self.context
        candidates = {v for v in context.modified if v not in context.demoted and _may_be_induction(v)}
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
        steps = {v: found for v, found in steps.items() if self._can_be_followed(v, names[v])}
        # The new text names counters and sizes from far outside its statement.
        if not steps or any(map(_shadows, declarations)):
            return
        self._steps = steps
        for variable, found in steps.items():
            context.steps.update(found)
            context.induction_names.update({name.position: name for name in names[variable]})
            from_before = not context.owns(variable) and len(self._writes(variable)) == len(found)
            if from_before and not self.liveness.live_after(roots[-1], variable):
                self.carried.add(variable)
                self._begin(variable, Temporary(self._on_entry(variable), None))

    def _can_be_followed(self, variable: Variable, names: list[s.Name]) -> bool:
        """Whether the variable is a pointer or a subscript, and stands in no macro.

        In a loop's header it may only be started or stepped, beside the counter.
        """
        addresses = variable.type.kind == "pointer"
        for name in names:
            if not self.spans.written_out(name):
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
        """Starts to follow a variable that has just been assigned, and now stands for a `Temporary`."""
        start = self.context.meanings[variable]
        if variable not in self._steps or not isinstance(start, Temporary):
            return
        # A pointer into one row of a larger array is often run on into the next.
        place = start.value if isinstance(start.value, Place) else None
        flat = place is None or (
            len(place.path) == 1 + (place.base.kind == "rows") and isinstance(place.path[-1], Poly)
        )
        if not flat or variable in self._inductions:
            self._failed.add(variable)
            return
        self._followed.update([target.position] if target else ())
        self._begin(variable, start)

    def _begin(self, variable: Variable, start: Temporary) -> None:
        self._inductions[variable] = _Induction(start, SymbolicSum(), self._branches)
        self._move(variable, SymbolicSum())

    def _move(self, variable: Variable, amount: SymbolicSum) -> None:
        state = self._inductions[variable]
        state = self._inductions[variable] = replace(state, distance=state.distance + amount)
        start, distance = state.start.value, state.distance.poly
        value: Value | Place
        if isinstance(start, Place):
            last = start.path[-1]
            assert isinstance(last, Poly)
            value = start.at((*start.path[:-1], last + distance))
        else:
            wraps = start.wrapped or self.context.wraps or not start.type.signed
            value = Value(start.poly + distance, start.type, wraps)
        self.context.meanings[variable] = Temporary(value, state.start.hole, state.distance)

    def _size(self, step: s.Change, variable: Variable) -> SymbolicSum | None:
        if isinstance(step, s.Increment):
            return SymbolicSum.of(Poly.of(step.step))
        ctype, given = variable.type, step.value.type
        # A wider sum would be cut down to the variable's type.
        if given.kind != "int" or (ctype.kind == "int" and ctype.signed and not ctype.holds(given)):
            return None
        size = self.values.exact(step.value)
        return SymbolicSum.of(size if step.operator == "+=" else -size) if size else None

    def _apply_step(self, step: s.Node) -> None:
        assert isinstance(step, s.Change)
        variable = _stepped(step)
        assert variable is not None
        state, size = self._inductions.get(variable), self._size(step, variable)
        if state and size and state.branches == self._branches:
            self._followed.add(step.target.position)
            self._move(variable, size)

    def skips(self, node: s.Node) -> bool:
        """Applies a statement that only advances induction variables, and says whether it was one."""
        steps = s.listed(node)
        if not (isinstance(node, s.Expression) and all(map(self._is_written_step, steps))):
            return False
        self.spans.refuse_vanished(node.extent[0])
        for step in steps:
            self._apply_step(step)
        return True

    def _is_written_step(self, node: s.Node) -> bool:
        """Whether the node is a step whose first and last tokens are the user's own, outside any macro."""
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
            self._apply_step(step)
        yield
        for step in (step for step in steps if step.postfix):
            self._apply_step(step)

    @contextmanager
    def branch(self) -> Iterator[None]:
        self._branches += 1
        yield
        self._branches -= 1

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Around a loop: variables that start in it end with it, and the others keep their distance."""
        before, meanings = set(self._inductions), dict(self.context.meanings)
        try:
            yield
        finally:
            self.context.meanings = meanings
            self._inductions = {v: state for v, state in self._inductions.items() if v in before}
            for variable in self._inductions:
                self._move(variable, SymbolicSum())

    @contextmanager
    def iteration(self, loop: s.Loop, bounds: Range) -> Iterator[None]:
        """Around the lowering of a loop's body."""
        assigned = self.function.assigned(*loop.span)
        moving: dict[Variable, tuple[_Induction, SymbolicSum, SymbolicSum]] = {}
        done, trips = SymbolicSum.of(bounds.travelled * bounds.sign), _trips(bounds)
        for variable in [variable for variable in self._inductions if variable in assigned]:
            mark = self.context.mark()
            each = self._predict_step(loop, variable)
            self.context.restore(mark)
            if not each or not done or not trips or each.mentions(bounds.var):
                self._failed.add(variable)
                continue
            moving[variable] = self._inductions[variable], done * each + each, trips * each
            self._move(variable, done * each)
        yield
        for step in s.listed(loop.advance):
            if self._is_written_step(step):
                self._apply_step(step)
        for variable, (before, expected, total) in moving.items():
            if self._inductions[variable].distance.poly != before.distance.poly + expected.poly:
                self._failed.add(variable)
            self._inductions[variable] = before
            self._move(variable, total)

    def require_trip_count(self, loop: s.Loop, bounds: Range) -> None:
        """Assumes that the loop's trip count is not negative, since distances are multiplied by it."""
        assigned = self.function.assigned(*loop.span)
        for variable in (variable for variable in self._inductions if variable in assigned):
            self.context.require(bounds.span + 1, variable)

    def _predict_step(self, loop: s.Loop, variable: Variable) -> SymbolicSum | None:
        """The distance that the variable moves in one iteration."""
        total = SymbolicSum()
        pending = [*s.listed(loop.advance), loop.body]
        while pending:
            node = pending.pop()
            inside = set(s.descendants(node))
            steps = [step for step in self._steps[variable] if step in inside]
            if steps and isinstance(node, s.Block):
                pending += reversed(s.items(node))
            elif steps and isinstance(node, s.Loop) and node.kind == "for":
                if not (amount := self._predict_total(node, variable)):
                    return None
                total += amount
            else:
                for step in steps:
                    if not (amount := self._size(step, variable)):
                        return None
                    total += amount
        return total

    def _predict_total(self, loop: s.Loop, variable: Variable) -> SymbolicSum | None:
        meanings = dict(self.context.meanings)
        try:
            if not (found := loop_headers.counter(self.values, loop)):
                return None
            symbol = Symbol(f"@?{loop.position}", "", found[0].type, "iterator")
            trips = _trips(loop_headers.recognise(self.values, loop, *found, symbol).range)
            each = self._predict_step(loop, variable)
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
    """Whether the statement evaluates the node once and uses its value. An unused one draws a warning."""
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


def _may_be_induction(variable: Variable) -> bool:
    ctype = variable.type
    fit = (
        ctype.size >= INT.size if ctype.kind == "int" else ctype.kind == "pointer" and is_sized(ctype.element)
    )
    return fit and variable.private and ctype.spellable


def _trips(bounds: Range) -> SymbolicSum | None:
    return SymbolicSum.of(bounds.span + 1) if abs(bounds.step) == 1 else None
