"""Translates statements, with helpers inlined and every side effect made a statement of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.helpers import given_values, may_return
from loopwright.frontend.c.syntax import AST, LOOPS, descendants, items
from loopwright.frontend.kernels.expressions import Expressions, changes, converted
from loopwright.frontend.kernels.storage import Step, Storage
from loopwright.frontend.kernels.updates import with_update
from loopwright.frontend.lower.affine_expressions import Values
from loopwright.frontend.lower.context import Obligation, Place, Reading, Temporary, Value
from loopwright.frontend.lower.effects import see_through
from loopwright.ir import kernel as k
from loopwright.ir.counting import polynomial
from loopwright.ir.memory import local_base
from loopwright.ir.nest import Range
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT, CType, array_of

_MAX_MEMBERS = 256
_LONGEST = 1024  # elements of a local array whose length varies


def translated(
    reading: Reading, storage: Storage, ranges: tuple[Range, ...], obligations: list[Obligation], sums: bool
) -> "Statements":
    """A translator in the state in which the analysis met the statement. `sums` may be reordered."""
    old = reading.context
    context = replace(
        old,
        meanings=dict(old.meanings),
        obligations=obligations,
        loads=[],
        notes=[],
        hazards={},
        calls_entered=count(),
    )
    return Statements(Values(context), storage, ranges, sums)


class Statements(Expressions):
    _breaks = 0  # loops within the statement that stand around this point
    _left: k.Variable | None = None  # what a `break` sets, in a loop that also has a `continue`
    _result: k.Variable | None = None  # of a helper
    _returned: k.Variable | None = None  # what a `return` sets, within a helper's loop

    def statement(self, node: AST) -> None:
        match node:
            case c_ast.ExprList() | c_ast.Cast() | c_ast.TernaryOp() if self._asserts(node):
                pass
            case c_ast.Compound() | c_ast.DeclList() | c_ast.ExprList():
                for child in node:
                    self.statement(child)
            case c_ast.Decl():
                self._declaration(node)
            case c_ast.If():
                self._if(node, [node.iftrue], [node.iffalse] if node.iffalse else [], None)
            case c_ast.For() | c_ast.While() | c_ast.DoWhile():
                self._repeat(node)
            case c_ast.Break() if self._breaks:
                self._set(node, self._left, 1)
                self.out.append(k.Break(self.line(node)))
            case c_ast.Continue() if self._left:
                self.out.append(k.Break(self.line(node)))
            case c_ast.Return() if self._breaks and self._returned:
                self._return(node, self._result)
                self._set(node, self._returned, 1)
                self.out.append(k.Break(self.line(node)))
            case c_ast.Break() | c_ast.Continue() | c_ast.Return() | c_ast.Goto() | c_ast.Switch():
                raise self.refusal(node, f"a kernel cannot have this `{type(node).__name__.lower()}`")
            case c_ast.EmptyStatement() | c_ast.Typedef() | c_ast.StaticAssert() | c_ast.Pragma():
                pass
            case c_ast.Cast():
                self.statement(node.expr)
            case _:
                self.effect(node)

    def _asserts(self, node: AST) -> bool:
        """A helper's assertions are taken to hold, as the analysis takes them."""
        calls = [each for each in descendants(node) if isinstance(each, c_ast.FuncCall)]
        failing = [getattr(call.name, "name", None) for call in calls] == ["__assert_fail"]
        return failing and self.context.call is not None and not changes(node)

    def assign(self, node: AST, target: k.Variable | k.Element, value: k.Expression) -> None:
        self.out.append(
            with_update(k.Assign(self.line(node), target, converted(value, target.type)), self.sums)
        )

    def _declaration(self, node: AST) -> None:
        variable, context = self.function.variables.get(node), self.context
        if variable is None or not variable.automatic:
            raise self.refusal(node, "it declares a static variable", "move that out of the loop")
        symbol = context.meaning(variable)
        if not (isinstance(symbol, Symbol) and symbol.role == "local" and not symbol.key.startswith("$$")):
            context.meanings[variable] = None
            seen = node.init is not None and not variable.writes and not self.literal
            if seen and (value := see_through(self.values, variable, node.init, loaded=True)):
                self._keep_subscripts(variable, value, node.init, self)
                context.meanings[variable] = Temporary(value, None)
                return
            ctype = self._of_fixed_length(node, variable.type)
            symbol = context.meanings[variable] = self.storage.declare(variable.name, ctype)
        if node.init is not None:
            self._initialise(node, symbol, (), variable.type, node.init, self)

    def _keep_subscripts(
        self, variable: Variable, value: Value | Place, given: AST, reader: Expressions
    ) -> None:
        """Of a pointer that data has moved, as they are where it is set."""
        if not isinstance(value, Place) or None not in value.path:
            return
        steps = list(reader.path(given, value, pointed=True))
        for at, step in enumerate(steps):
            if not isinstance(step, Poly | str):
                steps[at] = kept = self.storage.temporary(variable.name, step.type)
                self.out.append(k.Assign(reader.line(given), kept, step))
        self.pointers[variable] = tuple(steps)

    def _of_fixed_length(self, node: AST, ctype: CType) -> CType:
        """On a GPU an array of variable length gets the longest, and the caller checks that it is enough."""
        varies = ctype.kind == "array" and ctype.count is None and getattr(node.type, "dim", None)
        if not (varies and self.storage.for_gpu):
            return ctype
        if (length := polynomial(self.value(node.type.dim))) is None:
            return ctype
        self.context.require(-length + _LONGEST, node)
        return array_of(ctype.element, _LONGEST)

    def _initialise(
        self, node: AST, symbol: Symbol, path: tuple[Step, ...], ctype: CType, given: AST, reader: Expressions
    ) -> None:
        """Without `given`, to zero. `reader` is the caller's, where `given` is an argument."""
        if ctype.kind not in ("array", "struct"):
            value = k.Constant(0, INT) if given is None else reader.value(given)
            self.assign(node, self.located(node, local_base(symbol), path, True), value)
        elif given is None or isinstance(given, c_ast.InitList):
            listed = list(given.exprs if given else ())
            members = self.members(node, ctype)
            plain = (
                isinstance(item, c_ast.InitList) or t.is_number
                for item, (_, t) in zip(listed, members, strict=False)
            )
            if (
                [item for item in listed if isinstance(item, c_ast.NamedInitializer)]
                or listed[len(members) :]
                or not all(plain)
            ):
                raise self.refusal(node, "this initialiser is not understood", "give it all its braces")
            for at, (step, member) in enumerate(members):
                self._initialise(node, symbol, (*path, step), member, next(iter(listed[at:]), None), reader)
        else:
            paths = list(self.leaves(node, ctype))
            for inner, value in zip(paths, reader.places(given, False, paths), strict=True):
                self.assign(node, self.located(node, local_base(symbol), path + inner, True), value)

    def _if(self, node: AST, yes: list[AST], no: list[AST], result: k.Variable | None) -> None:
        test, arms = self.value(node.cond), []
        for arm, holds in ((yes, True), (no, False)):
            with self.perhaps(node.cond, holds) as nodes:
                self._sequence(arm, result)
            arms.append(tuple(nodes))
        self.out.append(with_update(k.If(self.line(node), test, *arms), self.sums))

    def _sequence(self, nodes: Sequence[AST], result: k.Variable | None) -> None:
        """In a helper, what follows a `return` moves into the arms that do not take it."""
        context, definitions = self.context, self.context.definitions
        for at, node in enumerate(nodes):
            if context.call is None or self._breaks:
                self.statement(node)
                continue
            if not may_return(node):
                with context.defining([node], given_values(self.function, node)):
                    self.statement(node)
                continue
            rest = list(nodes[at + 1 :])
            if isinstance(node, c_ast.Compound):
                self._sequence(items(node) + rest, result)
                break
            context.definitions = {}
            if isinstance(node, c_ast.If):
                self._if(node, [node.iftrue, *rest], [node.iffalse, *rest][node.iffalse is None :], result)
            elif isinstance(node, LOOPS):
                self._returning_loop(node, rest, result)
            else:
                self._return(node, result)
            break
        context.definitions = definitions

    def _return(self, node: AST, result: k.Variable | None) -> None:
        if result is not None and node.expr is not None:
            self.assign(node, result, self.value(node.expr))
        elif node.expr is not None:
            self.statement(node.expr)

    def _returning_loop(self, node: AST, rest: Sequence[AST], result: k.Variable | None) -> None:
        returned = self.storage.temporary("returned", INT)
        self._result, self._returned = result, returned
        self._set(node, returned, 0)
        self._repeat(node)
        with self.perhaps(None, True) as after:
            self._sequence(rest, result)
        self.out.append(k.If(self.line(node), k.Operation("!", (returned,), INT), tuple(after)))

    def _set(self, node: AST, flag: k.Variable | None, value: int) -> None:
        if flag:
            self.out.append(k.Assign(self.line(node), flag, k.Constant(value, INT)))

    def _leave_if(self, node: AST, test: k.Expression) -> None:
        self.out.append(k.If(self.line(node), test, (k.Break(self.line(node)),)))

    def _repeat(self, node: AST) -> None:
        if getattr(node, "init", None) is not None:
            self.statement(node.init)
        with self.perhaps(None, True) as body, self._in_loop():
            if isinstance(node, c_ast.DoWhile):
                self._iteration(node)
            if node.cond is not None:
                self._leave_if(node, k.Operation("!", (self.value(node.cond),), INT))
            if not isinstance(node, c_ast.DoWhile):
                self._iteration(node)
            if getattr(node, "next", None) is not None:
                self.statement(node.next)
        self.out.append(k.Repeat(self.line(node), tuple(body)))
        if self._breaks and self._returned and may_return(node):
            self._leave_if(node, self._returned)

    def _iteration(self, loop: AST) -> None:
        """A body with a `continue` becomes a loop that runs once, which that can leave."""
        if not (self.storage.for_gpu and _continues(loop.stmt)):
            self.statement(loop.stmt)
            return
        left = self._left = self.storage.temporary("left", INT)
        self._set(loop, left, 0)
        with self.perhaps(None, True) as body:
            self.statement(loop.stmt)
        self._left = None
        self.out.append(k.Repeat(self.line(loop), (*body, k.Break(self.line(loop)))))
        self._leave_if(loop, left)
        if self._returned and may_return(loop):
            self._leave_if(loop, self._returned)

    @contextmanager
    def _in_loop(self) -> Iterator[None]:
        left, self._left = self._left, None
        self._breaks += 1
        yield
        self._breaks -= 1
        self._left = left

    def inlined(self, node: AST) -> k.Expression | None:
        """The analysis takes a helper that reads no memory for a plain function, and so must this."""
        mark = self.context.mark()
        literal = self.literal or self.context.purity.of_call(self.function, node) == frozenset()
        values = self.values.calls.enter(node)
        if (
            values is None
            or values.context.call is None
            or (self.context.for_gpu and not self.storage.for_gpu)
        ):
            name = getattr(node.name, "name", None)
            called = f"`{name}`" if isinstance(name, str) else "a function through a pointer"
            remedy = "inline it, or make it a short static function with no loop"
            raise self.refusal(node, f"it calls {called}, which cannot run on the target", remedy)
        if literal:
            self.context.restore(mark)
            values.context.meanings = dict.fromkeys(values.context.meanings)
            values.context.definitions = {}
        inner = Statements(values, self.storage, self.ranges, self.sums)
        inner.literal, inner.out, inner.called_at = literal, self.out, self.line(node)
        inner.unequal = self.unequal
        for parameter, argument in values.context.call.arguments.items():
            if isinstance(meaning := values.context.meaning(parameter), Temporary):
                inner._keep_subscripts(parameter, meaning.value, argument, self)
            else:
                inner._pass(node, parameter, argument, self)
        returns = values.function.returns
        result = None
        if returns.kind != "void":
            result = self.storage.temporary(values.function.name, self.number(node, returns))
        before = len(self.out)
        inner._sequence(items(values.function.node.body), result)
        return _folded(self.out, before, result) if result else None

    def _pass(self, node: AST, parameter: Variable, argument: AST, caller: "Statements") -> None:
        if parameter.type.kind == "pointer":
            raise caller.refusal(node, "it passes a pointer that changes, or that is the loop's own")
        if parameter.type.is_number:
            value = converted(caller.value(argument), caller.number(node, parameter.type))
            if not parameter.writes and not parameter.escapes and isinstance(value, k.Constant | k.Affine):
                self.aliases[parameter] = value
                return
        symbol = self.context.meanings[parameter] = self.storage.declare(parameter.name, parameter.type)
        if parameter.type.is_number:
            self.assign(node, self.located(node, local_base(symbol), (), True), value)
        else:
            self._initialise(node, symbol, (), parameter.type, argument, caller)

    def members(self, node: AST, ctype: CType) -> list[tuple[Step, CType]]:
        if ctype.kind == "struct":
            return list(ctype.fields.items())
        if ctype.count is None or ctype.count > _MAX_MEMBERS:
            raise self.refusal(node, "it initialises or copies a large array")
        return [(Poly.of(at), ctype.element) for at in range(ctype.count)]


def _continues(node: AST) -> bool:
    """Whether it has a `continue` of the loop around it."""
    return isinstance(node, c_ast.Continue) or (not isinstance(node, LOOPS) and any(map(_continues, node)))


def _folded(out: list[k.Node], start: int, result: k.Variable) -> k.Expression:
    """A helper that only chooses among its `return`s becomes an expression."""

    def chosen(nodes: Sequence[k.Node]) -> k.Expression | None:
        match nodes:
            case [k.Assign(target=target, value=value)] if target == result:
                return value
            case [k.If(test=test, body=body, otherwise=otherwise)]:
                yes, no = chosen(body), chosen(otherwise)
                return yes and no and k.Operation("?", (test, yes, no), result.type)
        return None

    value = chosen(out[start:][-1:])
    # A later call in the same expression may change memory, but not this call's locals.
    if value is None or any(isinstance(part, k.Element) for part in k.parts(value)):
        return result
    del out[-1]
    return value
