"""Reads a call to a helper as if its body stood there. Only the analysis does: a patch keeps the call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.affine_expressions import AffineExpressions
from loopwright.frontend.lower.context import Call, Definition, Load, Place, Temporary, Value
from loopwright.frontend.lower.helpers import Helper
from loopwright.frontend.lower.reader import Arm, Result
from loopwright.frontend.lower.statements import Statements
from loopwright.frontend.lower.variables import Variable
from loopwright.ir.memory import Access
from loopwright.ir.poly import Poly
from loopwright.ir.types import alike

MAX_CALL_DEPTH = 6
_MAX_CALLS = 5000  # in one reading of a nest, since each helper may call several others


class Inlining(AffineExpressions):
    def see_through(
        self, variable: Variable, given: s.Expression, passed: bool = False, loaded: bool = False
    ) -> Value | Place | None:
        context = self.context
        if not variable.private or variable in context.demoted:
            return None
        pending = len(context.obligations), len(context.loads)
        found: Value | Place | None = None
        if variable.type.kind == "int" and (value := self.integer(given)):
            found = self.convert(value, variable.type, variable)
        elif variable.type.kind == "pointer" and alike(given.type.element, variable.type.element, not passed):
            place = self.pointer(given)
            lost = ("unknown",) if context.for_gpu else ("unknown", "local")
            if place and place.base.kind not in lost and not place.partial:
                if None not in place.path:
                    found = place
                elif loaded and context.for_gpu:
                    found = replace(place, reach=None)
        if found is None:
            del context.obligations[pending[0] :], context.loads[pending[1] :]
        return found

    def _helper(self, node: s.Call) -> Helper | None:
        return self.context.purity.definitions.helper(node.name) if node.name else None

    def enter(self, node: s.Call) -> Self | None:
        context, helper, arguments = self.context, self._helper(node), node.arguments
        if helper is None or len(arguments) != len(helper.parameters):
            return None
        callee, chain = helper.function, context.chain
        if len(chain) > MAX_CALL_DEPTH or any(outer.function.name == node.name for outer in chain):
            return None
        if next(context.calls_entered) > _MAX_CALLS or not self._in_view(helper):
            return None
        start, end = callee.declaration.start, callee.declaration.end
        own = [v for v in callee.tree.declarations if v.storage in ("auto", "parameter", "static")]
        inner = replace(
            context, function=callee, origins=helper.origins, start=start, end=end,
            modified=context.modified | callee.assigned(start, end), meanings=dict.fromkeys(own),
            definitions={}, own_types=frozenset(), notes=[], spellings={},
            call=Call(context, dict(zip(helper.parameters, arguments, strict=True))),
        )  # fmt: skip
        for parameter, argument in zip(helper.parameters, arguments, strict=True):
            if not parameter.writes and (
                value := self.see_through(parameter, argument, passed=True, loaded=True)
            ):
                inner.meanings[parameter] = Temporary(value, None)
            elif parameter.private and parameter.type.kind == "int":
                inner.definitions[parameter] = Definition(callee.tree.declarations[parameter], {}, {})
        return self.within(inner)

    def _in_view(self, helper: Helper) -> bool:
        """Whether a guard before the nest can name the helper's globals, and the fields of its types."""
        unit, nest, callee = self.function.unit, self.context.chain[0].function, helper.function
        if callee.declaration.start > nest.declaration.start:
            needed = unit.needed(unit.mentioned(callee.declaration.start, callee.declaration.end), False)
            if any(found.body is None and found.start > nest.declaration.start for found in needed):
                return False
        shared = {
            v.name for v in (*callee.named_at.values(), *callee.tree.declarations) if v.storage == "global"
        }
        fields = (each.field for each in s.descendants(callee.tree.body) if isinstance(each, s.Member))
        start = self.context.chain[0].start
        return all(map(self.context.in_view, shared)) and not any(unit.macros.at(f, start) for f in fields)

    def call_accesses(self, node: s.Call) -> list[Access] | None:
        if self._helper(node) is None or self.function.assigned(*node.extent):
            return None
        mark, effects = self.context.mark(), Statements(self)
        effects.value(node)
        if any(access.barrier for access in effects.accesses):
            self.context.restore(mark)
            return None
        del self.context.notes[mark.notes :]
        return effects.accesses

    def returned_integer(self, node: s.Call) -> Value | None:
        site = node.extent

        def read(inner: Self) -> Value | None:
            ctype = inner.function.returns

            def result(expression: s.Expression) -> Value | None:
                value = inner.integer(expression)
                return value and inner.convert(value, ctype, site)

            def choice(test: s.Expression, yes: Arm[Value], no: Arm[Value]) -> Value | None:
                def exact(arm: Arm[Value]) -> Arm[Poly]:
                    return lambda: inner.unwrap(value, site) if (value := arm()) else None

                return inner.extreme(test, exact(yes), exact(no), ctype)

            return inner.returned(result, choice) if ctype.kind == "int" else None

        return self._movable(node, read)

    def returned_pointer(self, node: s.Call) -> Place | None:
        def read(inner: Self) -> Place | None:
            def result(expression: s.Expression) -> Place | None:
                same = alike(expression.type.element, inner.function.returns.element)
                place = inner.pointer(expression) if same else None
                return place if place and place.base.kind != "unknown" else None

            return inner.returned(result, lambda *_: None)

        return self._movable(node, read)

    def _movable(self, node: s.Call, read: Callable[[Self], Result | None]) -> Result | None:
        """Reads the result of a call in a bound or an index temporary, which steps move, repeat or drop.

        So the call must write nothing, and the nest must not change what it reads, even in an assertion.
        """
        context, site = self.context, node.extent
        mark = context.mark()
        inner = None if site in context.demoted else self.enter(node)
        found = read(inner) if inner else None
        touched = self.call_accesses(node) if found else None
        if touched is None or any(a.writes or a.base.kind in ("local", "unknown") for a in touched):
            context.restore(mark)
            return None
        context.loads += [Load(access, site, context.ranges) for access in touched]
        return found

    def returned(
        self,
        result: Callable[[s.Expression], Result | None],
        choice: Callable[[s.Expression, Arm[Result], Arm[Result]], Result | None],
    ) -> Result | None:
        context = self.context

        def follow(statements: Sequence[s.Node]) -> Result | None:
            for at, statement in enumerate(statements):
                assigned, rest = s.given_values(statement), statements[at + 1 :]
                if not s.may_return(statement):
                    with context.defining([statement], assigned):
                        if isinstance(statement, s.Declaration):
                            Statements(self).statement(statement)
                elif isinstance(statement, s.Jump):
                    return None if assigned or statement.value is None else result(statement.value)
                elif isinstance(statement, s.Block):
                    return follow([*statement.items, *rest])
                elif not isinstance(statement, s.If):
                    return None
                elif s.must_return(statement.yes) and not s.given_values(statement.test):
                    otherwise = [statement.no, *rest] if statement.no else rest
                    return choice(statement.test, arm([statement.yes]), arm(otherwise))
                else:
                    return None
            return None

        def arm(statements: Sequence[s.Node]) -> Arm[Result]:
            def run() -> Result | None:
                definitions = context.definitions
                found = follow(statements)
                context.definitions = definitions
                return found

            return run

        return follow(self.function.tree.body.items)
