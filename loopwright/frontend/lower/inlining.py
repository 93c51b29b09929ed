"""Reads a call to a helper as if its body stood there. Only the analysis does: a patch keeps the call."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from pycparser import c_ast

from loopwright.frontend.c.helpers import Helper, given_values, may_return, must_return
from loopwright.frontend.c.syntax import AST, items
from loopwright.frontend.lower.context import Call, Definition, Load, Place, Temporary, Value
from loopwright.frontend.lower.effects import Effects, see_through
from loopwright.frontend.lower.lvalues import alike
from loopwright.ir.memory import Access
from loopwright.ir.poly import Poly

if TYPE_CHECKING:
    from loopwright.frontend.lower.affine_expressions import Values

MAX_CALL_DEPTH = 6
_MAX_CALLS = 5000  # in one reading of a nest, since each helper may call several others
_Result = TypeVar("_Result")
_Arm = Callable[[], _Result | None]


class Calls:
    def __init__(self, values: "Values") -> None:
        self.values, self.context, self.function = values, values.context, values.function

    def enter(self, node: AST) -> "Values | None":
        """The reader of the helper's body for this one call, with its parameters bound to the arguments."""
        context, definitions = self.context, self.context.purity.definitions
        name = definitions.callee(self.function, node)
        helper = definitions.helper(name, context.for_gpu) if name else None
        arguments = list(node.args or ())
        if helper is None or len(arguments) != len(helper.parameters):
            return None
        callee, chain = helper.function, context.chain
        if len(chain) > MAX_CALL_DEPTH or any(outer.function.name == name for outer in chain):
            return None
        if next(context.calls_entered) > _MAX_CALLS or not self._in_view(helper):
            return None
        start, end = callee.declaration.start, callee.declaration.end
        own = {v for v in callee.variables.values() if v.storage in ("auto", "parameter", "static")}
        inner = replace(
            context, function=callee, origins=helper.origins, start=start, end=end,
            modified=context.modified | callee.assigned(start, end), meanings=dict.fromkeys(own),
            definitions={}, own_types=frozenset(), notes=[], spellings={},
            call=Call(self.values, dict(zip(helper.parameters, arguments, strict=True))),
        )  # fmt: skip
        for parameter, argument in zip(helper.parameters, arguments, strict=True):
            if not parameter.writes and (
                value := see_through(self.values, parameter, argument, passed=True, loaded=True)
            ):
                inner.meanings[parameter] = Temporary(value, None)
            elif parameter.private and parameter.type.kind == "int":
                inner.definitions[parameter] = Definition(parameter.declaration, {}, {})
        return type(self.values)(inner)

    def _in_view(self, helper: Helper) -> bool:
        """Whether a guard before the nest can name the helper's globals, and the fields of its types."""
        unit, nest, callee = self.function.unit, self.context.chain[0].function, helper.function
        if callee.declaration.start > nest.declaration.start:
            needed = unit.needed(unit.mentioned(callee.declaration.start, callee.declaration.end), False)
            if any(found.body is None and found.start > nest.declaration.start for found in needed):
                return False
        shared = {v.name for v in callee.variables.values() if v.storage == "global"}
        return all(self.context.in_view(name) for name in shared)

    def accesses(self, node: AST) -> list[Access] | None:
        """Those of the call and its arguments; None unless it is a helper's, with no unknown effect."""
        name = self.context.purity.definitions.callee(self.function, node)
        if not name or not self.context.purity.definitions.helper(name, self.context.for_gpu):
            return None
        if self.function.assigned(*self.function.syntax.extent(node)):
            return None
        mark, effects = self.context.mark(), Effects(self.values)
        effects.value(node)
        if any(access.barrier for access in effects.accesses):
            self.context.restore(mark)
            return None
        del self.context.notes[mark.notes :]
        return effects.accesses

    def integer(self, node: AST) -> Value | None:
        site = self.function.syntax.extent(node)

        def read(inner: "Values") -> Value | None:
            ctype = inner.function.returns

            def result(expression: AST) -> Value | None:
                value = inner.integer(expression)
                return value and inner.convert(value, ctype, site)

            def choice(test: AST, yes: _Arm[Value], no: _Arm[Value]) -> Value | None:
                def exact(arm: _Arm[Value]) -> _Arm[Poly]:
                    return lambda: inner.unwrap(value, site) if (value := arm()) else None

                return inner.extreme(test, exact(yes), exact(no), ctype)

            return inner.calls.returned(result, choice) if ctype.kind == "int" else None

        return self._movable(node, read)

    def pointer(self, node: AST) -> Place | None:
        def read(inner: "Values") -> Place | None:
            def result(expression: AST) -> Place | None:
                same = alike(inner.function.type_of(expression).element, inner.function.returns.element)
                place = inner.places.pointer(expression) if same else None
                return place if place and place.base.kind != "unknown" else None

            return inner.calls.returned(result, lambda *_: None)

        return self._movable(node, read)

    def _movable(self, node: AST, read: "Callable[[Values], _Result | None]") -> _Result | None:
        """A bound or an index temporary is moved, repeated or dropped. So the call must write nothing, and
        the nest must not change anything that it reads, if only for an assertion."""
        context, site = self.context, self.function.syntax.extent(node)
        mark = context.mark()
        inner = None if site in context.demoted else self.enter(node)
        found = read(inner) if inner else None
        touched = self.accesses(node) if found else None
        if touched is None or any(a.writes or a.base.kind in ("local", "unknown") for a in touched):
            context.restore(mark)
            return None
        context.loads += [Load(access, site, context.ranges) for access in touched]
        return found

    def returned(
        self,
        result: Callable[[AST], _Result | None],
        choice: Callable[[AST, _Arm[_Result], _Arm[_Result]], _Result | None],
    ) -> _Result | None:
        """Within a helper: folds its `return`s, each read where it stands, as if they were `?:`."""
        context, function = self.context, self.function

        def follow(statements: list[AST]) -> _Result | None:
            for at, statement in enumerate(statements):
                assigned, rest = given_values(function, statement), statements[at + 1 :]
                if not may_return(statement):
                    with context.defining([statement], assigned):
                        if isinstance(statement, c_ast.Decl):
                            Effects(self.values).statement(statement)
                elif isinstance(statement, c_ast.Return):
                    return None if assigned or statement.expr is None else result(statement.expr)
                elif isinstance(statement, c_ast.Compound):
                    return follow(items(statement) + rest)
                elif not isinstance(statement, c_ast.If):
                    return None
                elif must_return(statement.iftrue) and not given_values(function, statement.cond):
                    otherwise = [statement.iffalse] * (statement.iffalse is not None)
                    return choice(statement.cond, arm([statement.iftrue]), arm(otherwise + rest))
                else:
                    return None
            return None

        def arm(statements: list[AST]) -> _Arm[_Result]:
            def run() -> _Result | None:
                definitions = context.definitions
                found = follow(statements)
                context.definitions = definitions
                return found

            return run

        return follow(items(function.node.body))
