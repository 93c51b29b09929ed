"""Lowers one statement of a nest to typed code, with its accesses and operations. Helpers are inlined."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.accesses import Accesses
from loopwright.frontend.lower.context import Definition, Place, Temporary, Value
from loopwright.frontend.lower.expressions import NOTHING, Expressions
from loopwright.frontend.lower.intervals import rising_counter
from loopwright.frontend.lower.jumps import Continue, Return, leave_if, without_continues, without_returns
from loopwright.frontend.lower.variables import Variable
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, converted, unary
from loopwright.ir.memory import UNKNOWN
from loopwright.ir.poly import Poly
from loopwright.ir.types import INT
from loopwright.ir.updates import accumulation


class Statements(Expressions):
    _breakable = _loops = 0  # how many stand around this point, within the statement
    _result: ir.Variable | None = None  # of a helper

    def statement(self, node: s.Node) -> None:
        start = len(self.accesses)
        match node:
            case s.Block() if self.context.call:
                self._helper_block(node.items)
            case s.Block(parts) | s.Declarations(parts) | s.Case(_, parts):
                for part in parts:
                    self.statement(part)
            case s.Label(body):
                self.statement(body)
            case s.Declaration():
                self._declaration(node)
            case s.If():
                test = self.value(node.test)
                self.operations.append("select")
                arms = self._perhaps(node.yes, node.test, True), self._perhaps(node.no, node.test, False)
                self.out.append(ir.If(self.line(node), test, *arms))
                self._mark_accumulator(start)
            case s.Loop():
                self._loop(node)
            case s.Switch():
                self._switch(node)
            case s.Jump():
                self._jump(node)
            case s.Assignment() | s.Increment() if node not in self.context.steps:
                self.effect(node)
                self._mark_end(node, start)
                self._mark_accumulator(start)
            case s.Expression() if self.context.call and _is_assertion(node):
                with self.collecting():
                    self.effect(node)
            case s.Expression():
                self.effect(node)

    def _mark_end(self, node: s.Change, start: int) -> None:
        """Makes a hole of the semicolon of a conditional assignment, where threads note when it ran."""
        origins, source = self.context.origins, self.sources.get(at := len(self.accesses) - 1)
        stands_alone = isinstance(node.parent, s.Block | s.If) and not (self.always or self.context.call)
        if (
            stands_alone
            and at >= start
            and source
            and source.node is node.target
            and origins.written_out(node.last)
        ):
            self.accesses[at] = replace(self.accesses[at], end=origins.calls[node.last])
            self.references.add(origins.calls[node.last])

    def _mark_accumulator(self, start: int) -> None:
        """Where the last statement is a reduction, marks the accesses to its accumulator."""
        found = accumulation(self.out[-1])
        if found is None:
            return
        own = {id(each) for each in (*found.reads, found.assignment.target)}
        sources = {at: self.sources.get(at) for at in range(start, len(self.accesses))}
        mine = {at: source.node for at, source in sources.items() if source and id(source.code) in own}
        if found.reorderable:
            accesses = [self.accesses[at] for at in sources if at not in mine]
            self.accesses[start:] = accesses + [
                replace(self.accesses[at], reduction_operator=found.operator) for at in mine
            ]
            self.sources = {at: source for at, source in self.sources.items() if at < start}
            return
        # Threads keep the parts of a signed sum in an unsigned variable of the same size. A wider operand, or
        # a cast, would make the arithmetic signed again.
        casts = (
            outer for each in mine.values() for outer in s.ancestors(each) if isinstance(outer, s.Conversion)
        )
        wraps = found.worked.size == found.assignment.target.type.promoted.size and not any(casts)
        if not self._is_constant_macro(found.operator) if found.operator in ("min", "max") else wraps:
            for at in mine:
                self.accesses[at] = replace(
                    self.accesses[at], reduction_operator=found.operator, needs_parts=True
                )

    def _is_constant_macro(self, name: str) -> bool:
        """Such a macro would be expanded in a `reduction` clause, where `#define max(a, b)` is not."""
        definitions = (text for _, text in self.function.unit.macros.history.get(name, ()) if text)
        return any(f"{name}(" not in text.split(None, 2)[1] for text in definitions)

    def _perhaps(
        self, node: s.Node | None, test: s.Expression | None = None, holds: bool = True
    ) -> tuple[ir.Node, ...]:
        if node is None:
            return ()
        with self.unsure(test, holds), self.collecting() as nodes:
            self.statement(node)
        return tuple(nodes)

    def _declaration(self, node: s.Declaration) -> None:
        variable, context = node.variable, self.context
        if variable is None:
            return
        if not variable.automatic:
            self.unmodelled(
                node, self.opaque(node, "it declares a static variable", "move that out of the loop")
            )
            return
        lengths = [length and self.value(length) for length in node.lengths]
        symbol = self.declare(variable)
        # On a GPU a helper may be given its address, and the helper's accesses must then lead somewhere.
        addressed = context.for_gpu and (variable.escapes or variable.type.kind == "array")
        context.meanings[variable] = symbol if addressed else None
        if variable.type.holds_volatile:
            self.barrier(node, f"`{variable.name}` is volatile, or has an attribute that is not understood")
        if variable.type.kind == "array" and variable.type.count is None and lengths and lengths[0]:
            self.out.append(ir.VariableLength(self.line(node), self.local(node, symbol), lengths[0]))
        if node.initialiser is None:
            return
        self.defer(node.initialiser)
        if not variable.writes and (
            value := self.values.see_through(variable, node.initialiser, loaded=True)
        ):
            self._stand_for(variable, value, node.initialiser, self)
        else:
            self.assign(node, self.local(node, symbol), self.take(node.initialiser))

    def _stand_for(
        self, variable: Variable, value: Value | Place, given: s.Expression, owner: Accesses
    ) -> None:
        """A pointer that data has moved keeps its subscripts as they are now. `owner` has lowered `given`."""
        self.own.pop(variable, None)
        path = None
        if isinstance(value, Place) and None in value.path:
            line, steps = owner.line(given), owner.path(owner.values, given, value, pointed=True) or ()
            path = tuple(e if isinstance(e, Poly | str) else self.held(line, variable.name, e) for e in steps)
        self.context.meanings[variable] = Temporary(value, None, path=path)

    def _loop(self, node: s.Loop) -> None:
        line = self.line(node)
        if node.start:
            self.statement(node.start)
        self.operations.append("loop")
        self._breakable, self._loops = self._breakable + 1, self._loops + 1
        with self.unsure(), self.collecting() as test:
            if node.test:
                test.append(leave_if(line, unary("!", self.value(node.test))))
        context, definitions = self.context, self.context.definitions
        if node.test and not context.for_gpu and (counter := rising_counter(node, self.function)):
            context.definitions = definitions | {
                counter: Definition(node.test, dict(context.meanings), definitions)
            }
        body = without_continues(line, self._perhaps(node.body), self._flag)
        context.definitions = definitions
        with self.unsure(), self.collecting() as advance:
            if node.advance:
                self.effect(node.advance)
        self._breakable, self._loops = self._breakable - 1, self._loops - 1
        self.out.append(ir.Repeat(line, (*body, *test) if node.kind == "do" else (*test, *body, *advance)))

    def _flag(self, name: str) -> ir.Variable:
        return self.temporary(name, INT)

    def _switch(self, node: s.Switch) -> None:
        self.operations.append("select")
        self._breakable += 1
        self._arm(node.test)
        self._perhaps(node.body)
        self._breakable -= 1
        self.unmodelled(node, self.opaque(node, "a kernel cannot have this `switch`"))

    def _jump(self, node: s.Jump) -> None:
        line = self.line(node)
        if node.value and self._result:
            self.assign(node, self._result, self._returned(node.value))
        elif node.value:
            self.effect(node.value)
        if node.kind == "return" and self.context.call:
            self.out.append(Return(line))
        elif node.kind == "break" and self._breakable:
            self.out.append(ir.Break(line))
        elif node.kind == "continue" and self._loops:
            self.out.append(Continue(line))
        else:
            cut = "ends an iteration" if node.kind in ("break", "continue") else "leaves the loop"
            self.barrier(node, f"`{node.kind}` {cut} early")
            self.accesses[-1] = replace(self.accesses[-1], jumps=True)
            self.unmodelled(node, self.opaque(node, f"a kernel cannot have this `{node.kind}`"))

    def _returned(self, node: s.Expression) -> ir.Expression:
        """Typed code has no `bool`, so a helper that returns one gives an `int` that is 0 or 1."""
        if not self.function.returns.is_bool:
            return self.value(node)
        value = self.value(node.operand if isinstance(node, s.Conversion) and node.type.is_bool else node)
        if isinstance(value, ir.Constant):
            return ir.Constant(int(value.value != 0), INT)
        if value.type not in ir.NUMBERS:
            return self.opaque(node, ir.NOT_A_NUMBER)
        return binary("!=", value, ir.Constant(0, INT))

    def _helper_block(self, statements: Sequence[s.Node]) -> None:
        """What follows a `return` runs only where that was not taken."""
        definitions = self.context.definitions
        for at, statement in enumerate(statements):
            with self.context.defining([statement], s.given_values(statement)):
                self.statement(statement)
            if s.may_return(statement):
                leaving = (
                    statement.test if isinstance(statement, s.If) and s.must_return(statement.yes) else None
                )
                with self.unsure(leaving, False):
                    self._helper_block(statements[at + 1 :])
                break
        self.context.definitions = definitions

    def inlined(self, node: s.Call, analysed: bool) -> ir.Expression | None:
        mark = self.context.mark()
        values = (self.values if analysed else self.values.within(self.context.aside({}))).enter(node)
        if values is None or values.context.call is None:
            return None
        inner, returns = Statements(values), values.function.returns
        returns = INT if returns.is_bool else returns
        inner.always, inner.addressing, inner.called_at = self.always, self.addressing, self.line(node)
        deferred = dict(self.deferred)
        with self.collecting() as inner.out:
            for parameter, argument in values.context.call.arguments.items():
                inner._receive(node, parameter, argument, self)
        if returns.kind != "void":
            inner._result = self.temporary(values.function.name, ir.NUMBERS.get(returns, returns))
        with inner.collecting() as body:
            inner.statement(values.function.tree.body)
        # A helper that loops and stores is better tuned by itself, except where a GPU needs it in its kernel.
        large = "loop" in inner.operations and not self.context.for_gpu
        if any(each.barrier or (large and (each.writes or each.base is UNKNOWN)) for each in inner.accesses):
            self.context.restore(mark)
            self.deferred = deferred
            return None
        if analysed:
            # A helper's text is out of a step's reach, so an accumulator in it can be neither split nor held.
            place = f" in {values.function.name}()"
            self.accesses += [
                replace(a, text=a.text + place, reduction_operator=None) for a in inner.accesses
            ]
            self.operations += inner.operations if self.addressing else ["inline", *inner.operations]
            for note in values.context.notes:
                self.context.note(node, f"{place.strip()}, {note.reason}", note.remedy)
        if returns.kind != "void" and returns not in ir.NUMBERS:
            return self._without_value(node, inner)
        nodes = without_returns(body, self._flag)
        chosen = inner._result and _chosen(nodes[-1:], inner._result)
        chosen = chosen if chosen and inner._reads_only_its_own(chosen) else None
        self.out += [*inner.out, *(nodes[:-1] if chosen else nodes)]
        return chosen or inner._result or NOTHING

    def _reads_only_its_own(self, value: ir.Expression) -> bool:
        """A later call in the same expression may change memory, but not this call's variables."""
        loads = (part for part in ir.parts(value) if isinstance(part, ir.Lvalue))
        return all(load.base.symbol in self.own.values() for load in loads)

    def _without_value(self, node: s.Call, inner: "Statements") -> ir.Opaque:
        """A helper may give a pointer whose place the analysis knows. Its code is then not needed."""
        opaque = self.opaque(node, *ir.why_not_a_number(node.type))
        if any(access.writes for access in inner.accesses):
            self.unmodelled(node, opaque)
        return opaque

    def _receive(self, node: s.Call, parameter: Variable, argument: s.Expression, caller: Accesses) -> None:
        if isinstance(meaning := self.context.meaning(parameter), Temporary):
            self._stand_for(parameter, meaning.value, argument, caller)
            return
        given = caller.take(argument)
        if parameter.type in ir.NUMBERS and given.type in ir.NUMBERS:
            given = converted(given, ir.NUMBERS[parameter.type])
            if (
                not parameter.writes
                and not parameter.escapes
                and isinstance(given, ir.Constant | ir.Affine | ir.Macro)
            ):
                self.aliases[parameter] = given
                return
        if parameter.type.kind == "pointer":
            self.unmodelled(node, caller.opaque(argument, *ir.MOVING_POINTER))
        else:
            self.assign(node, self.local(node, self.declare(parameter)), given)


def _is_assertion(node: s.Expression) -> bool:
    """A helper's assertions are taken to hold, so they need no code."""
    nodes = list(s.descendants(node))
    calls = [each.name for each in nodes if isinstance(each, s.Call)]
    return calls == ["__assert_fail"] and not any(isinstance(each, s.Change) for each in nodes)


def _chosen(nodes: Sequence[ir.Node], result: ir.Variable) -> ir.Expression | None:
    """The value of a helper whose last statement only chooses among its `return`s."""
    match nodes:
        case [ir.Assign(target=target, value=value)] if target == result:
            return value
        case [ir.If(test=test, body=body, otherwise=otherwise)]:
            yes, no = _chosen(body, result), _chosen(otherwise, result)
            return yes and no and ir.Operation("?", (test, yes, no), result.type)
    return None
