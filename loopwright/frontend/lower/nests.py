"""Lowers the statements of one nest to the IR."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import count

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.function import within
from loopwright.frontend.c.liveness import Liveness
from loopwright.frontend.c.syntax import AST, items, listed
from loopwright.frontend.lower import loop_headers as headers
from loopwright.frontend.lower.affine_expressions import Values
from loopwright.frontend.lower.context import Context, Temporary
from loopwright.frontend.lower.effects import Effects, see_through
from loopwright.frontend.lower.induction_variables import Running
from loopwright.frontend.lower.loop_headers import Header, NotAffine
from loopwright.frontend.lower.statement_spans import Group, Layout
from loopwright.frontend.lower.templates import Templates
from loopwright.frontend.lower.uniform import assignment_type, value_type
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir.memory import Access, local_base
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Node, Range, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Derived, Index, Local, Text
from loopwright.ir.types import CType


class Lowering:
    def __init__(
        self, context: Context, liveness: Liveness, labels: dict[AST, str], roots: Sequence[AST]
    ) -> None:
        self.context, self.liveness, self.labels = context, liveness, labels
        self.function, self.syntax, self.origins = context.function, context.function.syntax, context.origins
        self.values, self.templates = Values(context), Templates(context)
        self.layout, self.running = Layout(context), Running(self.values, liveness, roots)
        self.certain_loops: list[tuple[Hashable, tuple[Range, ...]]] = []
        self.exits: dict[Variable, tuple[Symbol, Poly | None]] = {}
        self.exit_loops: dict[Variable, list[Hashable]] = {}
        self.borrowed: dict[str, None] = {}
        self.plain = True  # every bound may be evaluated anywhere
        self._origins: tuple[str, ...] = ()
        self._locals: list[Symbol] = []
        self._privatised: set[Variable] = set()
        self._numbers = count()

    def loop(self, node: AST) -> Node:
        with self.running.scope():
            return self._loop(node)

    def _loop(self, node: AST) -> Node:
        context = self.context
        saved = dict(context.meanings), len(context.obligations), len(context.loads), len(context.notes)
        try:
            return self._affine(node)
        except NotAffine as why:
            context.meanings = saved[0]
            del context.obligations[saved[1] :], context.loads[saved[2] :], context.notes[saved[3] :]
            remedy = (
                "a loop `for (i = a; i < b; i += c)` with fixed bounds can also be moved, tiled and jammed"
            )
            context.note(node, f"this loop can only be unrolled: {why}", remedy)
            effects, reading = Effects(self.values), context.reading(node)
            effects.statement(node)
            irregular = self._irregular(node, for_display(str(why)))
            touched, operations = tuple(effects.accesses), tuple(effects.operations)
            header = replace(irregular.header, accesses=touched, operations=operations, reading=reading)
            return replace(irregular, header=header)

    def _affine(self, node: AST) -> Loop:
        context, label, position = self.context, self.labels[node], self.syntax.position(node)
        if not (found := headers.counter(self.values, node)):
            raise NotAffine("it does not start one counter")
        variable, start = found
        self._refuse_jumps(node)
        outside = not context.owns(variable)
        symbol = Symbol(f"@{label}", variable.name, variable.type.writable(), "iterator", outside)
        header = headers.recognise(self.values, node, variable, start, symbol)
        declared_here = isinstance(node.init, c_ast.DeclList)
        self._start_beside(node, variable)
        self.running.counted(node, header.range)
        if not declared_here and self.liveness.live_after(node, variable):
            self._note_exit(node, variable, header)
        if outside:
            self.borrowed[variable.name] = None
        self.plain &= header.plain
        opening = position, self.syntax.header(node)[1]
        span = self.layout.whole(*opening)
        alone = not listed(node.init)[1:] and not listed(node.next)[1:]
        # Under a condition, the header's own arithmetic may not be done where the original skipped it.
        text = (
            self.templates.text(node, opening, span)
            if context.certain and (outside or declared_here) and alone
            else None
        )
        certain = context.certain and ("uncertain", position) not in context.demoted
        if certain:
            self.certain_loops.append((("uncertain", position), (*context.ranges, header.range)))
        saved = self._origins, self._locals, self._privatised
        self._origins, self._locals = (*self._origins, label), []
        self._privatise(node)
        with context.under((), certain, header.range), self.running.iteration(node, header.range):
            body = self._body(node.stmt, opening[1] + 1, ends_iteration=True)
        used = tree.symbols(body)
        own = tuple(local for local in self._locals if local in used)
        self._origins, self._locals, self._privatised = saved
        if text and (text.hidden or not all(isinstance(hole, Index) for hole in text.holes())):
            text = None
        comments = self.templates.comments(span[0], None)
        return Loop(label, self.syntax.line(node), header.range, body, own, label, text, comments=comments)

    def _start_beside(self, loop: AST, counter: Variable) -> None:
        """`p` in `for (i = 0, p = a; ...)`."""
        for part in listed(loop.init):
            variable, value = headers.started(self.values, part) or (counter, None)
            if variable is counter:
                continue
            declared = isinstance(part, c_ast.Decl)
            tokens = self.syntax.initialiser(part) if declared else list(self.syntax.bracketings(value))[-1]
            # By now the counter means an iterator, which it did not when this was evaluated.
            if within(counter.uses, *tokens) or (not declared and self.liveness.live_after(loop, variable)):
                self.running.fail(variable)
            elif self._temporary(variable, value, tokens):
                self.running.start(variable, None if declared else part.lvalue)
                self.borrowed.update({} if self.context.owns(variable) else {variable.name: None})
            else:
                self.running.fail(variable)

    def _refuse_jumps(self, loop: AST) -> None:
        skips = {self.layout.skip(item) for item in items(loop.stmt) if self.layout.written_out(loop.stmt)}
        for jump in self.layout.jumps(loop):
            if jump not in skips:
                raise NotAffine(
                    f"the `{type(jump).__name__.lower()}` on line {self.syntax.line(jump)} cuts it short"
                )

    def _note_exit(self, node: AST, variable: Variable, header: Header) -> None:
        """An iterator that is read after the nest gets its final value back, where that is known."""
        context = self.context
        fixed = all(
            symbol.role == "parameter" for r in (*context.ranges, header.range) for symbol in r.symbols
        )
        sure = context.certain and ("uncertain", self.syntax.position(node)) not in context.demoted
        known = fixed and sure and not context.owns(variable) and variable not in self._privatised
        self.exits[variable] = header.range.var, header.final if known else None
        self.exit_loops.setdefault(variable, []).append(("loop", self.syntax.position(node)))

    def _privatise(self, loop: AST) -> None:
        """Scalars that each iteration assigns before use become the body's own, wherever declared."""
        first, last = self.syntax.header(loop)[1], self.syntax.end(loop)
        self._privatised = set(self._privatised)
        for variable in sorted(self.function.assigned(first, last), key=lambda v: (v.position, v.name)):
            assignable = variable.type.kind != "array" and variable.type.spellable
            if assignable and variable.position < first and self.liveness.private_to(loop, variable):
                self._declare(variable)
                self._privatised.add(variable)
                if not self.context.owns(variable):
                    self.borrowed[variable.name] = None

    def _declare(self, variable: Variable) -> Symbol:
        outside = not self.context.owns(variable)
        symbol = Symbol(f"${next(self._numbers)}", variable.name, self._type(variable), "local", outside)
        self.context.meanings[variable] = symbol
        self._locals.append(symbol)
        return symbol

    def _as_written(self, ctype: CType, declarator: AST, stored: bool = True) -> CType:
        """With its lengths in the user's words. A step may make many copies of an array on the stack, so
        a build that makes it longer runs the original."""
        if not isinstance(declarator, c_ast.ArrayDecl | c_ast.PtrDecl) or ctype.target is None:
            return ctype
        stored &= ctype.kind == "array"
        ctype = replace(ctype, target=self._as_written(ctype.target, declarator.type, stored))
        if ctype.kind != "array" or ctype.count is None:
            return ctype
        if stored:
            length = self.values.exact(declarator.dim)
            self.context.require(-length + ctype.count if length else Poly.of(-1), ("length", declarator))
        extents = (
            extent for extent in self.syntax.bracketings(declarator.dim) if self.origins.aligned(*extent)
        )
        span = next(filter(None, (self.origins.whole(*extent) for extent in extents)), None)
        return replace(ctype, length=self.origins.written(*span)) if span else ctype

    def _type(self, variable: Variable) -> CType:
        return self._as_written(variable.type, getattr(variable.declaration, "type", None))

    def _body(self, body: AST, start: int, ends_iteration: bool = False) -> tuple[Node, ...]:
        definitions = self.context.definitions
        nodes = self._sequence(self.layout.groups(body, start), body, ends_iteration)
        self.context.definitions = definitions
        return nodes

    def _sequence(self, groups: list[Group], body: AST, ends_iteration: bool) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for at, group in enumerate(groups):
            first = group.nodes[0]
            single = len(group.nodes) == 1
            if any(isinstance(node, c_ast.Decl | c_ast.Typedef) for node in group.nodes):
                if not self.layout.simple_declaration(group):
                    if any(self.layout.skip(rest.nodes[0]) for rest in groups[at:]):
                        raise Refusal(
                            self.function.unit.line(group.start), "this declaration is not understood"
                        )
                    rest = Group([node for g in groups[at:] for node in g.nodes], group.start, groups[-1].end)
                    with self._defining(rest):
                        return (*nodes, self._statement(rest, braced=True))
                nodes += self._declarations(group)
            elif single and ends_iteration and self.layout.skip(first):
                with self._defining(group):
                    test = self._test(first, negated=True)
                with self.context.under(self.values.implied(first.cond, False)), self.running.branch():
                    return (*nodes, Branch(test, self._sequence(groups[at + 1 :], body, True)))
            elif single and self.layout.structured(first, group):
                self.layout.refuse_vanished(group.start)
                with self._defining(group):
                    nodes += self._structure(first, group)
            elif not (single and ends_iteration and self._assigned_temporary(first, body)):
                with self._defining(group):
                    if not (single and self.running.skips(first)):
                        with self.running.around(first) if single else nullcontext():
                            nodes.append(self._statement(group))
        return tuple(nodes)

    def _defining(self, group: Group) -> AbstractContextManager[None]:
        return self.context.defining(group.nodes, self.function.assigned(group.start, group.end))

    def _declarations(self, group: Group) -> list[Statement]:
        found = []
        assigned = self.function.assigned(group.start, group.end)
        for node in group.nodes:
            with (
                self.context.defining([node], {self.function.variables[node], *assigned}),
                self.running.around(node),
            ):
                found.append(self._declaration(node, group))
        return [statement for statement in found if statement]

    def _structure(self, node: AST, group: Group) -> tuple[Node, ...]:
        if isinstance(node, c_ast.Compound):
            return self._body(node, group.start)
        if not isinstance(node, c_ast.If):
            return (self.loop(node),)
        test = self._test(node, negated=False)
        arms = []
        for arm, start in (
            (node.iftrue, self.syntax.header(node)[1] + 1),
            (node.iffalse, self.syntax.end(node.iftrue) + 2),
        ):
            with (
                self.context.under(self.values.implied(node.cond, arm is node.iftrue)),
                self.running.branch(),
            ):
                arms.append(self._body(arm, start) if arm is not None else ())
        return (Branch(test, *arms),)

    def _test(self, node: AST, negated: bool) -> Statement:
        effects, reading = Effects(self.values), self.context.reading(node.cond, negated=negated)
        effects.value(node.cond)
        opening, closing = self.syntax.header(node)
        text = self.templates.text(
            node, (opening, closing), self.layout.whole(opening, closing), effects.references
        )
        if negated:
            text = Text(("(!", *text.pieces, ")"), text.hidden)
        comments = self.templates.comments(self.origins.calls[opening - 1][0], None)
        return Statement(
            self.syntax.line(node),
            text,
            tuple(effects.accesses),
            None,
            ("select", *effects.operations),
            comments,
            reading=reading,
        )

    def _statement(self, group: Group, braced: bool = False, analysed: bool = True) -> Statement:
        effects, reading = Effects(self.values), self.context.reading(*group.nodes)
        for node in group.nodes if analysed else ():
            effects.statement(node)
        # It takes in any macro before it that expands to nothing.
        span = self.origins.calls[group.start - 1][1] + 1, self.layout.whole(group.start, group.end)[1]
        text = self.templates.text(group.nodes[0], (group.start, group.end), span, effects.references)
        if braced:
            text = Text(("{ ", *text.pieces, " }"), text.hidden)
        line, comments = self.function.unit.line(group.start), self.templates.comments(*span)
        uniform = None if braced or group.nodes[1:] else assignment_type(self.function, group.nodes[0])
        operations = tuple(effects.operations)
        return Statement(line, text, tuple(effects.accesses), None, operations, comments, uniform, reading)

    def _declaration(self, node: AST, group: Group) -> Statement | None:
        variable = self.function.variables[node]
        if node.init is None:
            self._declare(variable)
            return None
        tokens = self.syntax.initialiser(node)
        steps = self.running.steps_within(variable, self.context.start, self.context.end)
        if len(variable.writes) == steps and self._temporary(variable, node.init, tokens):
            self.running.start(variable)
            return None
        if self.context.for_gpu and variable.type.kind == "pointer" and not variable.writes:
            return self._loaded_pointer(node)
        symbol = self._declare(variable)
        effects, reading = Effects(self.values), self.context.reading(node)
        effects.value(node.init)
        text = self.templates.text(node, tokens, self.layout.whole(*tokens), effects.references)
        write = Access(local_base(symbol), (), True, symbol.type, symbol.name, self.context.conditions)
        comments = self.templates.comments(*self.layout.whole(group.start, group.end))
        line = self.function.unit.line(tokens[0])
        uniform, operations = value_type(self.function, node.init, symbol.type), tuple(effects.operations)
        touched = (*effects.accesses, write)
        return Statement(line, text, touched, Local(symbol), operations, comments, uniform, reading)

    def _loaded_pointer(self, node: AST) -> Statement:
        """Only a kernel is made of it, which keeps the pointer's subscripts. So it has no text."""
        effects, reading = Effects(self.values), self.context.reading(node)
        effects.statement(node)
        line = self.function.unit.line(self.syntax.position(node))
        return Statement(line, Text(()), tuple(effects.accesses), reading=reading)

    def _assigned_temporary(self, node: AST, body: AST) -> bool:
        """`k = i * n + j;` where that is the body's only assignment to a variable of its own."""
        if not isinstance(node, c_ast.Assignment) or node.op != "=" or not isinstance(node.lvalue, c_ast.ID):
            return False
        variable = self.function.variables.get(node.lvalue)
        if variable is None or self.context.meanings.get(variable) not in self._locals or body is node:
            return False
        first, last = self.syntax.position(body), self.syntax.end(body)
        uses = within(variable.uses, first, last)
        tokens = list(self.syntax.bracketings(node.rvalue))[-1]
        settings = len(within(variable.writes, first, last)) - self.running.steps_within(
            variable, first, last
        )
        alone = settings == 1 and not within(uses, first, tokens[1])[1:]
        uninitialised = variable.position < first or variable.declaration.init is None
        fit = alone and uninitialised and self.layout.written_out(node.lvalue)
        if not fit or self.function.assigned(*tokens) or not self._temporary(variable, node.rvalue, tokens):
            return False
        self.running.start(variable, node.lvalue)
        return True

    def _temporary(self, variable: Variable, initialiser: AST, tokens: tuple[int, int]) -> bool:
        span = self.origins.whole(*tokens)
        if span is None or isinstance(initialiser, c_ast.InitList):
            return False
        text = self.templates.text(initialiser, tokens, span)
        if text.hidden or any(isinstance(hole, Local) for hole in text.holes()):
            return False
        if value := see_through(self.values, variable, initialiser):
            # Several copies of a restricted pointer may come to share a scope.
            ctype = replace(self._type(variable), restrict=False)
            hole = Derived(variable.name, ctype, text, frozenset(self._origins))
            self.context.meanings[variable] = Temporary(value, hole)
        return value is not None

    def _irregular(self, node: AST, why: str) -> IrregularLoop:
        opening = self.syntax.position(node), self.syntax.header(node)[1]
        span = self.layout.whole(*opening)
        text, comments = self.templates.text(node, opening, span), self.templates.comments(span[0], None)
        body: list[Statement | IrregularLoop] = []
        for group in self.layout.groups(node.stmt, opening[1] + 1):
            first = group.nodes[0]
            if (
                len(group.nodes) == 1
                and isinstance(first, c_ast.For | c_ast.While)
                and self.layout.structured(first, group)
            ):
                self.layout.refuse_vanished(group.start)
                body.append(
                    self._irregular(first, f"it is inside loop {self.labels[node]}, which is not affine")
                )
            else:
                body.append(self._statement(group, analysed=False))
        parts: list[Text | None] = []
        fixed = None
        for part in (node.cond, getattr(node, "next", None)):
            tokens = None if part is None else self.syntax.extent(part)
            written = tokens and self.origins.whole(*tokens)
            parts.append(self.templates.text(node, tokens, written) if tokens and written else None)
            if tokens and not written:
                fixed = "a macro hides its header"
        if any(isinstance(jump, c_ast.Continue) for jump in self.layout.jumps(node)):
            fixed = "a `continue` would skip the copies after it"
        header = Statement(self.syntax.line(node), text, (), comments=comments)
        return IrregularLoop(
            self.labels[node], header.line, why, header, tuple(body), parts[0], parts[1], fixed
        )
