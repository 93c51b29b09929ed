"""Lowers the statements of one nest to the IR."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import count

from loopwright.frontend.lower import loop_headers
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Context, Temporary
from loopwright.frontend.lower.expression_reader import ExpressionReader
from loopwright.frontend.lower.induction_variables import InductionVariables
from loopwright.frontend.lower.liveness import Liveness
from loopwright.frontend.lower.loop_headers import Header, NotAffine
from loopwright.frontend.lower.statement_spans import Group, StatementSpans
from loopwright.frontend.lower.statements import Statements
from loopwright.frontend.lower.templates import Templates
from loopwright.frontend.lower.uniform import uniform_value
from loopwright.frontend.lower.variables import Variable, within
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import unary
from loopwright.ir.code import Code
from loopwright.ir.memory import Access, local_base
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Node, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Comment, Derived, Index, Local, Text
from loopwright.ir.types import CType


class Lowering:
    def __init__(
        self, context: Context, liveness: Liveness, labels: Mapping[s.Node, str], roots: Sequence[s.Node]
    ) -> None:
        self.context, self.liveness, self.labels = context, liveness, labels
        self.function, self.origins = context.function, context.origins
        self.values, self.templates = ExpressionReader(context), Templates(context)
        self.spans, self.inductions = (
            StatementSpans(context),
            InductionVariables(self.values, liveness, roots),
        )
        self.certain_loops: list[tuple[Hashable, tuple[Range, ...]]] = []
        self.exits: dict[Variable, tuple[Symbol, Poly | None]] = {}
        self.exit_loops: dict[Variable, list[Hashable]] = {}
        self.borrowed: dict[str, None] = {}
        self.plain = True  # every bound may be evaluated anywhere
        self._origins: tuple[str, ...] = ()
        self._locals: list[Symbol] = []
        self._privatised: set[Variable] = set()
        self._numbers = count()

    def loop(self, node: s.Loop) -> Node:
        with self.inductions.scope():
            return self._loop(node)

    def _loop(self, node: s.Loop) -> Node:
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
            whole = Statements(self.values)
            whole.statement(node)
            irregular = self._irregular(node, for_display(str(why)), whole.references)
            header = _lowered(whole, irregular.line, irregular.header.text, irregular.header.comments)
            return replace(irregular, header=header)

    def _affine(self, node: s.Loop) -> Loop:
        context, label, position = self.context, self.labels[node], node.position
        if not (found := loop_headers.counter(self.values, node)):
            raise NotAffine("it does not start one counter")
        variable, start = found
        self._refuse_jumps(node)
        outside = not context.owns(variable)
        symbol = Symbol(f"@{label}", variable.name, variable.type.writable(), "iterator", outside)
        header = loop_headers.recognise(self.values, node, variable, start, symbol)
        declared_here = isinstance(node.start, s.Declarations)
        self._start_beside(node, variable)
        self.inductions.require_trip_count(node, header.range)
        if not declared_here and self.liveness.live_after(node, variable):
            self._note_exit(node, variable, header)
        if outside:
            self.borrowed[variable.name] = None
        self.plain &= header.plain
        opening = position, node.header[1]
        span = self.spans.whole(*opening)
        alone = not s.listed(node.start)[1:] and not s.listed(node.advance)[1:]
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
        with context.under((), certain, header.range), self.inductions.iteration(node, header.range):
            body = self._body(node.body, opening[1] + 1, ends_iteration=True)
        used = tree.symbols(body)
        own = tuple(local for local in self._locals if local in used)
        self._origins, self._locals, self._privatised = saved
        if text and (text.hidden or not all(isinstance(hole, Index) for hole in text.holes())):
            text = None
        comments = self.templates.comments(span[0], None)
        return Loop(label, self.function.line(node), header.range, body, own, label, text, comments=comments)

    def _start_beside(self, loop: s.Loop, counter: Variable) -> None:
        """Starts the other variables of a header, such as `p` in `for (i = 0, p = a; ...)`."""
        for part in s.listed(loop.start):
            started = loop_headers.initialisation(part)
            if started is None or started[0] is counter:
                continue
            (variable, value), declared = started, isinstance(part, s.Declaration)
            tokens = part.initialiser_span if isinstance(part, s.Declaration) else value.bracketings[-1]
            # By now the counter means an iterator, which it did not when this was evaluated.
            if within(counter.uses, *tokens) or (not declared and self.liveness.live_after(loop, variable)):
                self.inductions.fail(variable)
            elif self._temporary(variable, value, tokens):
                self.inductions.start(variable, part.target if isinstance(part, s.Assignment) else None)
                self.borrowed.update({} if self.context.owns(variable) else {variable.name: None})
            else:
                self.inductions.fail(variable)

    def _refuse_jumps(self, loop: s.Loop) -> None:
        skips = {self.spans.skip(item) for item in s.items(loop.body) if self.spans.written_out(loop.body)}
        for jump in self.spans.jumps(loop):
            if jump not in skips:
                raise NotAffine(f"the `{jump.kind}` on line {self.function.line(jump)} cuts it short")

    def _note_exit(self, node: s.Loop, variable: Variable, header: Header) -> None:
        """An iterator that is read after the nest gets its final value back, where that is known."""
        context = self.context
        fixed = all(
            symbol.role == "parameter" for r in (*context.ranges, header.range) for symbol in r.symbols
        )
        sure = context.certain and ("uncertain", node.position) not in context.demoted
        known = fixed and sure and not context.owns(variable) and variable not in self._privatised
        self.exits[variable] = header.range.var, header.final if known else None
        self.exit_loops.setdefault(variable, []).append(("loop", node.position))

    def _privatise(self, loop: s.Loop) -> None:
        """Scalars that each iteration assigns before use become the body's own, wherever declared."""
        first, last = loop.header[1], loop.last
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

    def _as_written(self, ctype: CType, lengths: Sequence[s.Expression | None], stored: bool = True) -> CType:
        """The type with its lengths in the user's words. A step may make many copies of an array on the
        stack, so a build that makes the array longer runs the original."""
        if not lengths or ctype.target is None:
            return ctype
        stored &= ctype.kind == "array"
        ctype, written = (
            replace(ctype, target=self._as_written(ctype.target, lengths[1:], stored)),
            lengths[0],
        )
        if ctype.kind != "array" or ctype.count is None or written is None:
            return ctype
        if stored:
            length = self.values.exact(written)
            self.context.require(-length + ctype.count if length else Poly.of(-1), ("length", written))
        extents = (extent for extent in written.bracketings if self.origins.aligned(*extent))
        span = next(filter(None, (self.origins.whole(*extent) for extent in extents)), None)
        return replace(ctype, length=self.origins.written(*span)) if span else ctype

    def _type(self, variable: Variable) -> CType:
        declaration = self.function.tree.declarations.get(variable)
        return self._as_written(variable.type, declaration.lengths if declaration else ())

    def _body(self, body: s.Node, start: int, ends_iteration: bool = False) -> tuple[Node, ...]:
        definitions = self.context.definitions
        nodes = self._sequence(self.spans.groups(body, start), body, ends_iteration)
        self.context.definitions = definitions
        return nodes

    def _sequence(self, groups: list[Group], body: s.Node, ends_iteration: bool) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for at, group in enumerate(groups):
            first = group.nodes[0]
            single = len(group.nodes) == 1
            if any(isinstance(node, s.Declaration) for node in group.nodes):
                if not self.spans.simple_declaration(group):
                    if any(self.spans.skip(rest.nodes[0]) for rest in groups[at:]):
                        raise Refusal(
                            self.function.unit.line(group.start), "this declaration is not understood"
                        )
                    rest = Group([node for g in groups[at:] for node in g.nodes], group.start, groups[-1].end)
                    with self._defining(rest):
                        return (*nodes, self._statement(rest, braced=True))
                nodes += self._declarations(group)
            elif single and ends_iteration and isinstance(first, s.If) and self.spans.skip(first):
                with self._defining(group):
                    test = self._test(first, negated=True)
                with self.context.under(self.values.implied(first.test, False)), self.inductions.branch():
                    return (*nodes, Branch(test, self._sequence(groups[at + 1 :], body, True)))
            elif single and self.spans.structured(first, group):
                self.spans.refuse_vanished(group.start)
                with self._defining(group):
                    nodes += self._structure(first, group)
            elif not (single and ends_iteration and self._assigned_temporary(first, body)):
                with self._defining(group):
                    if not (single and self.inductions.skips(first)):
                        with self.inductions.around(first) if single else nullcontext():
                            nodes.append(self._statement(group))
        return tuple(nodes)

    def _defining(self, group: Group) -> AbstractContextManager[None]:
        return self.context.defining(group.nodes, self.function.assigned(group.start, group.end))

    def _declarations(self, group: Group) -> list[Statement]:
        found = []
        assigned = self.function.assigned(group.start, group.end)
        for node in group.nodes:
            assert isinstance(node, s.Declaration)
            assert node.variable is not None
            with self.context.defining([node], {node.variable, *assigned}), self.inductions.around(node):
                found.append(self._declaration(node, node.variable, group))
        return [statement for statement in found if statement]

    def _structure(self, node: s.Node, group: Group) -> tuple[Node, ...]:
        if isinstance(node, s.Block):
            return self._body(node, group.start)
        if isinstance(node, s.Loop):
            return (self.loop(node),)
        assert isinstance(node, s.If)
        test = self._test(node, negated=False)
        arms = []
        for arm, start in ((node.yes, node.header[1] + 1), (node.no, node.yes.last + 2)):
            with (
                self.context.under(self.values.implied(node.test, arm is node.yes)),
                self.inductions.branch(),
            ):
                arms.append(self._body(arm, start) if arm is not None else ())
        return (Branch(test, *arms),)

    def _test(self, node: s.If, negated: bool) -> Statement:
        lowered, line, span = (
            Statements(self.values),
            self.function.line(node),
            self.spans.whole(*node.header),
        )
        test = lowered.value(node.test)
        lowered.out.append(ir.If(line, unary("!", test) if negated else test, ()))
        lowered.operations.insert(0, "select")
        text = self.templates.statement([node.test], node.header, span, lowered.references)
        if negated:
            text = replace(text, pieces=("(!", *text.pieces, ")"))
        return _lowered(
            lowered, line, text, self.templates.comments(self.origins.calls[node.header[0] - 1][0], None)
        )

    def _statement(self, group: Group, braced: bool = False, known: set[s.Span] | None = None) -> Statement:
        """In a loop that is not affine, whose header has all accesses, the references are `known`."""
        lowered = Statements(self.values)
        for node in group.nodes if known is None else ():
            lowered.statement(node)
        # The span includes any macro before the statement that expands to nothing.
        span = self.origins.calls[group.start - 1][1] + 1, self.spans.whole(group.start, group.end)[1]
        text = self.templates.statement(
            group.nodes, (group.start, group.end), span, known or lowered.references
        )
        if braced:
            text = replace(
                text, pieces=("{ ", *text.pieces, " }"), traits=replace(text.traits, declares=True)
            )
        statement = _lowered(
            lowered, self.function.unit.line(group.start), text, self.templates.comments(*span)
        )
        uniform = (
            not group.nodes[1:] and isinstance(group.nodes[0], s.Assignment) and uniform_value(group.nodes[0])
        )
        return replace(statement, uniform=uniform[1]) if uniform else statement

    def _declaration(self, node: s.Declaration, variable: Variable, group: Group) -> Statement | None:
        if node.initialiser is None:
            self._declare(variable)
            return None
        tokens, lowered = node.initialiser_span, Statements(self.values)
        steps = self.inductions.steps_within(variable, self.context.start, self.context.end)
        if len(variable.writes) == steps and self._temporary(variable, node.initialiser, tokens):
            self.inductions.start(variable)
            return None
        if self.context.for_gpu and variable.type.kind == "pointer" and not variable.writes:
            # This statement only ever joins a kernel, to keep the pointer's subscripts. So it has no text.
            lowered.statement(node)
            return replace(_lowered(lowered, self.function.line(node), Text(()), ()), operations=())
        symbol = self._declare(variable)
        lowered.assign(node, lowered.local(node, symbol), lowered.value(node.initialiser))
        lowered.accesses.append(
            Access(local_base(symbol), (), True, symbol.type, symbol.name, self.context.conditions)
        )
        text = self.templates.statement([node], tokens, self.spans.whole(*tokens), lowered.references)
        comments = self.templates.comments(*self.spans.whole(group.start, group.end))
        uniform = uniform_value(node)
        statement = _lowered(lowered, self.function.unit.line(tokens[0]), text, comments)
        return replace(statement, initialises=Local(symbol), uniform=uniform[1] if uniform else None)

    def _assigned_temporary(self, node: s.Node, body: s.Node) -> bool:
        """Makes `k = i * n + j;` an index temporary, where the body owns `k` and assigns it only there."""
        if not isinstance(node, s.Assignment) or node.operator != "=" or not isinstance(node.target, s.Name):
            return False
        variable = node.target.variable
        if variable is None or self.context.meanings.get(variable) not in self._locals or body is node:
            return False
        first, last = body.position, body.last
        uses = within(variable.uses, first, last)
        tokens = list(node.value.bracketings)[-1]
        steps = self.inductions.steps_within(variable, first, last)
        settings = len(within(variable.writes, first, last)) - steps
        alone = settings == 1 and not within(uses, first, tokens[1])[1:]
        uninitialised = variable.position < first or not self.function.tree.declarations[variable].initialiser
        fit = alone and uninitialised and self.spans.written_out(node.target)
        if not fit or self.function.assigned(*tokens) or not self._temporary(variable, node.value, tokens):
            return False
        self.inductions.start(variable, node.target)
        return True

    def _temporary(self, variable: Variable, initialiser: s.Expression, tokens: tuple[int, int]) -> bool:
        span = self.origins.whole(*tokens)
        if span is None or isinstance(initialiser, s.Aggregate):
            return False
        text = self.templates.text(initialiser, tokens, span, self._loads_in(initialiser))
        if text.hidden or any(isinstance(hole, Local) for hole in text.holes()):
            return False
        if value := self.values.see_through(variable, initialiser):
            # Several copies of a restricted pointer may come to share a scope.
            ctype = replace(self._type(variable), restrict=False)
            hole = Derived(variable.name, ctype, text, frozenset(self._origins))
            self.context.meanings[variable] = Temporary(value, hole)
        return value is not None

    def _loads_in(self, node: s.Expression) -> list[s.Span]:
        """The source tokens of the integer fields and globals that a temporary's arithmetic loads."""
        if isinstance(node, s.Binary | s.Conversion):
            return [span for operand in s.operands(node) for span in self._loads_in(operand)]
        variable = s.root(node)
        loaded = (
            isinstance(node, s.Lvalue) and node.type.kind == "int" and not (variable and variable.private)
        )
        span = self.origins.whole(*node.extent) if loaded else None
        return [span] if span else []

    def _irregular(self, node: s.Loop, why: str, references: set[s.Span]) -> IrregularLoop:
        opening = node.position, node.header[1]
        span = self.spans.whole(*opening)
        text = self.templates.header(node, opening, span, references)
        comments = self.templates.comments(span[0], None)
        body: list[Statement | IrregularLoop] = []
        for group in self.spans.groups(node.body, opening[1] + 1):
            first = group.nodes[0]
            if len(group.nodes) == 1 and isinstance(first, s.Loop) and self.spans.structured(first, group):
                self.spans.refuse_vanished(group.start)
                body.append(
                    self._irregular(
                        first, f"it is inside loop {self.labels[node]}, which is not affine", references
                    )
                )
            else:
                body.append(self._statement(group, known=references))
        parts: list[Text | None] = []
        fixed = None
        for part in (node.test, node.advance):
            tokens = None if part is None else part.extent
            written = tokens and self.origins.whole(*tokens)
            parts.append(
                self.templates.text(node, tokens, written, references) if tokens and written else None
            )
            if tokens and not written:
                fixed = "a macro hides its header"
        if any(jump.kind == "continue" for jump in self.spans.jumps(node)):
            fixed = "a `continue` would skip the copies after it"
        header = Statement(self.function.line(node), text, (), comments=comments)
        return IrregularLoop(
            self.labels[node], header.line, why, header, tuple(body), parts[0], parts[1], fixed
        )


def _lowered(lowered: Statements, line: int, text: Text, comments: tuple[Comment, ...]) -> Statement:
    nodes = tuple(lowered.out)
    accesses, operations = tuple(lowered.accesses), tuple(lowered.operations)
    return Statement(line, text, accesses, None, operations, comments, code=Code(lambda: nodes))
