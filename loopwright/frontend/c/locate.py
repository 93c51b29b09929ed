"""Finds the loops of a function in the user's text, and lowers a nest from any of them, or from a run."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pycparser import c_ast

from loopwright.frontend.c.annotations import loop_annotations
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.movable import follows_disabled_code, movable_span, run_span
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.surroundings import allocator, thread_bound, vector_bytes
from loopwright.frontend.c.syntax import AST, LOOPS, descendants
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Context, Load, Obligation, object_base
from loopwright.frontend.lower.liveness import Liveness
from loopwright.frontend.lower.nests import Lowering
from loopwright.frontend.lower.operands import Operands
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.dialect import KEYWORDS
from loopwright.frontend.source.pragmas import Pragmas, pragmas_before
from loopwright.frontend.source.token_map import TokenMap
from loopwright.frontend.source.tokens import for_display, is_name, tokenize
from loopwright.frontend.source.unit import MAIN, Declaration
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Site
from loopwright.ir.pragmas import Pragma
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal

LoopNode = AST  # outside the front end, a handle that is only compared and passed back
MAX_LOOP_DEPTH = 12
MAX_NEST_TOKENS = 20_000
JOINER = "+"  # between the labels of a run's loops
_ONE_FIELD = re.compile(r"\w+->[\w.]+")


@dataclass(frozen=True, slots=True)
class Lowered:
    """A nest as it was lowered, with the assumptions that the analysis must prove or guard."""

    nest: Nest
    obligations: list[Obligation]
    loads: list[Load]
    certain_loops: list[tuple[Hashable, tuple[Range, ...]]]
    notes: list[Refusal]
    plain: bool
    failed: set[Hashable]  # sites already known not to hold
    # A later loop of a run has an invariant that may fault, unless memory is as that loop finds it.
    early: bool


class Loops:
    """The loops of one function."""

    def __init__(self, program: Program, declaration: Declaration) -> None:
        self.program, self.source, self.unit = program, program.source, program.unit
        self.function = Function(program.scope, declaration)
        self.syntax = self.function.syntax
        self.origins = TokenMap(self.unit, self.source, program.configurations.disabled, declaration)
        dropped: dict[str, list[int]] = {}
        for at in self.origins.dropped(*program.lines(declaration)):
            dropped.setdefault(self.source.tokens[at], []).append(self.source.line(self.source.starts[at]))
        disabled = program.configurations.disabled_words(*program.lines(declaration))
        self.liveness = Liveness(self.function, program.fragment, disabled, dropped)
        self.annotations = loop_annotations(self.function, self.origins)
        self._inner: dict[AST, list[AST]] = {}
        self.labels: dict[AST, str] = {}
        seen: Counter[str] = Counter()
        for loop in self.function.loops:
            name = self._counter_name(loop)
            seen[name] += 1
            self.labels[loop] = name if seen[name] == 1 else f"{name}#{seen[name]}"
            if self.unit.place(self.syntax.position(loop))[0] == MAIN:
                self._inner.setdefault(self._enclosing(loop), []).append(loop)

    def _enclosing(self, node: AST) -> AST:
        """The loop whose body holds the node, or None."""
        while (parent := self.function.parents.get(node)) is not None:
            if isinstance(parent, LOOPS) and parent.stmt is node:
                return parent
            node = parent
        return None

    @staticmethod
    def _counter_name(loop: AST) -> str:
        for part in (getattr(loop, "init", None), getattr(loop, "next", None)):
            for node in descendants(part) if part else ():
                if isinstance(node, c_ast.Decl | c_ast.ID) and node.name:
                    return for_display(node.name)
        return "loop"

    def inside(self, node: AST | None = None) -> list[AST]:
        """The outermost loops within a loop, or within the function."""
        return self._inner.get(node, [])

    def within(self, loop: AST) -> set[AST]:
        """The loop and all the loops in it, at any depth."""
        return self.labels.keys() & descendants(loop)

    def lines(self, loop: AST) -> tuple[int, int]:
        return self.syntax.line(loop), self.unit.line(self.syntax.end(loop))

    def pragmas(self, loop: AST) -> Pragmas:
        position = before = self.syntax.position(loop)
        while self.unit.tokens[before - 1][0] == "#":
            before -= 1
        written = []
        if position in self.origins.calls:
            token = previous = self.origins.calls[position][0]
            while previous - 1 in self.origins.disabled:
                previous -= 1
            start = self.source.end(previous - 1) if previous else 0
            written = self.source.directives_between(start, self.source.starts[token])
            # A macro that is empty here may be a pragma in another build.
            earlier = self.origins.calls.get(before - 1)
            if earlier and earlier[1] < previous - 1:
                return Pragmas(pinning=self.origins.written(earlier[1] + 1, previous - 1), deep=True)
        return pragmas_before(self.source, written, self.unit.tokens[before:position])

    def follows(self, first: AST, second: AST) -> bool:
        """Whether one statement of a block comes directly after another."""
        block = self.function.parents[first]
        if not isinstance(block, c_ast.Compound) or block is not self.function.parents[second]:
            return False
        between = self.unit.tokens[self.syntax.end(first) + 1 : self.syntax.position(second)]
        return all(token[0] == "#" for token in between)

    def _span(self, roots: Sequence[AST]) -> tuple[int, int]:
        spans = []
        for loop in roots:
            pragmas = self.pragmas(loop)
            spans.append(
                movable_span(self.function, self.origins, self.program.configurations, loop, pragmas)
            )
            if pragmas.parallel and roots[1:]:
                raise Refusal(self.syntax.line(loop), f"loop {self.labels[loop]} is parallel")
        return run_span(self.origins, spans, self.syntax.line(roots[0]))

    def lower(
        self,
        loop: AST,
        demoted: frozenset[Hashable],
        following: Sequence[AST] = (),
        every_read: bool = False,
        for_gpu: bool = False,
    ) -> Lowered:
        """Lowers a loop, and the `following` loops that stand directly after it, as one nest."""
        roots = (loop, *following)
        start, end = self.syntax.position(loop), self.syntax.end(roots[-1])
        pragmas, span = self.pragmas(loop), self._span(roots)
        if end - start > MAX_NEST_TOKENS or max(map(self._depth, roots)) > MAX_LOOP_DEPTH:
            limits = f"{MAX_LOOP_DEPTH} loops deep and {MAX_NEST_TOKENS} tokens"
            raise Refusal(self.syntax.line(loop), f"the nest is beyond the limits of {limits}", "split it up")
        context = Context(
            self.function, self.origins, self.program.purity, start, end, self.function.assigned(start, end),
            demoted, self.program.semantics(self.function.declaration).wraps,
            own_types=self._own_types(start, end),
            every_read=every_read, for_gpu=for_gpu,
        )  # fmt: skip
        first_loop, *later_loops = map(self._translated, roots)
        lowering = Lowering(context, self.liveness, self._translated_labels, [first_loop, *later_loops])
        root = lowering.loop(first_loop)
        at_once = {site for site, evaluated in context.hazards.items() if evaluated}
        later = [lowering.loop(other) for other in later_loops]
        delayed = (site for site in context.hazards if site not in at_once and isinstance(site, str))
        early = bool(later) and not all(map(_ONE_FIELD.fullmatch, delayed))
        if pragmas.parallel:
            if not isinstance(root, Loop) or lowering.exits:
                raise Refusal(
                    self.syntax.line(loop), "this parallel loop is not affine, so it stays as it is"
                )
            root = replace(
                root, pragma=_read_pragma(self.source.text[pragmas.parallel.start : pragmas.parallel.end])
            )
        failed: set[Hashable] = {site for site, evaluated in context.hazards.items() if not evaluated}
        failed |= lowering.templates.unreachable | lowering.inductions.failed
        # An induction variable from before the nest cannot be shared by threads, or by the loops of a run.
        if pragmas.parallel or later:
            failed |= lowering.inductions.carried
        touched = {access.base for access in tree.accesses([root, *later])}
        first, last = self.unit.line(start), self.unit.line(end)
        for variable, (_, final) in lowering.exits.items():
            # Another build may read the counter between the loops, as an `assert` does.
            unseen = later and any(first <= at <= last for at in self.liveness.dropped.get(variable.name, ()))
            if final is None or unseen or object_base(variable) in touched:
                failed.update(lowering.exit_loops[variable])
        exits = tuple((symbol, final) for symbol, final in lowering.exits.values() if final is not None)
        site = self._site(
            roots, span, pragmas, lowering, {base.text for base in touched if base.kind == "object"}
        )
        body, borrowed = (root, *later), tuple(lowering.borrowed)
        nest = Nest(site, body, borrowed=borrowed, exits=exits, function=self, parameters=context.parameters)
        plain = lowering.plain and not exits and not context.hazards
        assumptions = context.obligations, context.loads, lowering.certain_loops
        return Lowered(nest, *assumptions, context.notes, plain, failed, early)

    def _translated(self, loop: AST) -> s.Loop:
        found = self.function.translated(loop)
        assert isinstance(found, s.Loop)
        return found

    @cached_property
    def _translated_labels(self) -> dict[s.Node, str]:
        return {self._translated(loop): label for loop, label in self.labels.items()}

    def live_after(self, statement: AST, variable: Variable) -> bool:
        return self.liveness.live_after(self.function.translated(statement), variable)

    def _depth(self, loop: AST) -> int:
        return 1 + max(map(self._depth, self.inside(loop)), default=0)

    def _own_types(self, start: int, end: int) -> frozenset[str]:
        spans = (span for span in self.function.local_types if start <= span[0] <= end)
        words = {word for first, last in spans for word in self.unit.tokens[first : last + 1]}
        return frozenset(filter(is_name, words - KEYWORDS))

    def _site(
        self,
        roots: Sequence[AST],
        span: tuple[int, int],
        pragmas: Pragmas,
        lowering: Lowering,
        shared: set[str],
    ) -> Site:
        source, context, loop = self.source, lowering.context, roots[0]
        first, end = source.starts[span[0]], source.end(span[1])
        start = pragmas.parallel.start if pragmas.parallel else first
        indent = source.indent(first)
        deeper = (source.indent(source.starts[at]) for at in range(span[0], span[1] + 1))
        unit = next(
            (found[len(indent) :] for found in deeper if found.startswith(indent) and found != indent), ""
        )
        # What a name in the nest means must not change when a variable of the nest moves outward.
        free = set(shared)
        for position in range(context.start, context.end + 1):
            word, variable = self.unit.tokens[position], self.function.named_at.get(position)
            foreign = variable is not None and not context.owns(variable) and word not in lowering.borrowed
            if foreign or (variable is None and word in self.unit.typedefs):
                free.add(word)
        exposed = follows_disabled_code(self.origins, span[0])
        tests = self.program.build_tests.of(
            self.function, self.origins, context.start, context.end, context.parameters
        )
        numbers, replaceable = dict(tests.numbers), [use.partition("(")[0] for use, _ in tests.spellings]
        operands = Operands(context, [*map(self._translated, roots)], numbers, replaceable, bool(tests.types))
        written = source.tokens[span[0] : span[1] + 1]
        return Site(
            function=for_display(self.function.name),
            label=JOINER.join(self.labels[root] for root in roots),
            line=self.syntax.line(loop),
            last_line=source.line(end),
            start=start,
            end=end,
            text=source.text[start:end],
            indent=indent,
            indent_unit=unit or ("\t" if "\t" in indent else "    "),
            alone=exposed or not isinstance(self.function.parents[loop], c_ast.Compound),
            c89=self.unit.predefined("__STDC_VERSION__") in (None, "199409L")
            or any(
                flag.endswith("declaration-after-statement")
                for flag in self.program.compiler.warning_flags
                if "no-" not in flag
            ),
            address_type=self.program.address_type(context.start),
            taken=self.program.names,
            free=frozenset(free),
            comments=tuple(
                lowering.templates.comment(*found) for found in source.comments_between(first, end)
            ),
            allocator=allocator(self.program, self.function, loop),
            vector_bytes=vector_bytes(self.program),
            thread_bound=any(thread_bound(self.program, self.function, root) for root in roots),
            wraps=context.wraps,
            sets_errno=self.unit.predefined("__NO_MATH_ERRNO__") is None,
            braces_loops=written.count("{") >= written.count("for"),
            has_braces="{" in written,
            declares_counters=any(
                isinstance(getattr(each, "init", None), c_ast.DeclList)
                for root in roots
                for each in self.within(root)
            ),
            has_pragma=pragmas.parallel is not None,
            switch_tests=tests.switches,
            type_tests=tests.types,
            spellings=tests.spellings,
            numbers=tests.numbers,
            built_in=tests.built_in,
            lost_macro=tests.lost_macro,
            char_test=tests.char,
            loose_operands=frozenset(operands.loose),
            scalar_macros=frozenset(operands.scalar_macros),
        )


def _read_pragma(text: str) -> Pragma:
    words = tokenize(text)
    private = tokenize(" ".join(re.findall(r"private\s*\(([^)]*)\)", text)))
    starts_team = re.match(r"#\s*pragma\s+omp\s+parallel\s+for", text) is not None
    return Pragma(text, tuple(words[4:]), frozenset(private), starts_team)
