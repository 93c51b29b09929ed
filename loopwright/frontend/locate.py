"""Finds the loops of a function in the user's text, and lowers a nest from any of them."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

from pycparser import c_ast

from loopwright.frontend.context import Context, Load, Obligation
from loopwright.frontend.declarations import Variable
from loopwright.frontend.function import Function
from loopwright.frontend.liveness import Liveness
from loopwright.frontend.lower import Lowering
from loopwright.frontend.macros import definitions_for
from loopwright.frontend.origins import Origins
from loopwright.frontend.pragmas import Pragmas, pragmas_before
from loopwright.frontend.program import Program
from loopwright.frontend.source import for_display, is_name
from loopwright.frontend.syntax import AST, INCREMENTS, LOOPS, descendants
from loopwright.frontend.unit import MAIN, Declaration
from loopwright.frontend.values import object_base
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Range, Site
from loopwright.ir.refusal import Refusal

MAX_LOOP_DEPTH = 12
MAX_NEST_TOKENS = 20_000


@dataclass(frozen=True, slots=True)
class Lowered:
    """A nest as first read, with what must be checked before it may be trusted."""

    nest: Nest
    obligations: list[Obligation]
    loads: list[Load]
    certain_loops: list[tuple[Hashable, tuple[Range, ...]]]
    notes: list[Refusal]
    plain: bool
    failed: set[Hashable]  # sites already known not to hold


class Loops:
    """The loops of one function."""

    def __init__(self, program: Program, declaration: Declaration) -> None:
        self.program, self.source, self.unit = program, program.source, program.unit
        self.function = Function(program.scope, declaration)
        self.syntax = self.function.syntax
        self.origins = Origins(self.unit, self.source, program.disabled, declaration)
        self.liveness = Liveness(self.function, program.fragment, program.disabled_names(declaration))
        self.labels: dict[AST, str] = {}
        seen: Counter[str] = Counter()
        for node in descendants(self.function.node.body):
            if isinstance(node, LOOPS):
                name = self._counter_name(node)
                seen[name] += 1
                self.labels[node] = name if seen[name] == 1 else f"{name}#{seen[name]}"

    @staticmethod
    def _counter_name(loop: AST) -> str:
        for part in (getattr(loop, "init", None), getattr(loop, "next", None)):
            named = (
                (n.name for n in descendants(part) if isinstance(n, c_ast.Decl | c_ast.ID)) if part else None
            )
            if named and (name := next(named, None)):
                return for_display(name)
        return "loop"

    def inside(self, node: AST | None = None) -> list[AST]:
        """The outermost loops within a loop, or within the function."""
        found, pending = [], [self.function.node.body if node is None else node.stmt]
        while pending:
            node = pending.pop()
            if isinstance(node, LOOPS):
                found.append(node)
            else:
                pending += reversed(list(node))
        return [loop for loop in found if self.unit.place(self.syntax.position(loop))[0] == MAIN]

    def lines(self, loop: AST) -> tuple[int, int]:
        return self.syntax.line(loop), self.unit.line(self.syntax.end(loop))

    def pragmas(self, loop: AST) -> Pragmas:
        position = before = self.syntax.position(loop)
        while self.unit.tokens[before - 1][0] == "#":
            before -= 1
        written = []
        if position in self.origins.calls:
            token = previous = self.origins.calls[position][0]
            while previous - 1 in self.program.disabled:
                previous -= 1
            start = self.source.end(previous - 1) if previous else 0
            written = self.source.directives_between(start, self.source.starts[token])
            # A macro that is empty here may be a pragma in another build.
            earlier = self.origins.calls.get(before - 1)
            if earlier and earlier[1] < previous - 1:
                return Pragmas(pinning=self.origins.written(earlier[1] + 1, previous - 1), deep=True)
        return pragmas_before(self.source, written, self.unit.tokens[before:position])

    def lower(self, loop: AST, demoted: frozenset[Hashable]) -> Lowered:
        start, end = self.syntax.position(loop), self.syntax.end(loop)
        pragmas = self.pragmas(loop)
        span = self._check(loop, start, end, pragmas)
        context = Context(
            self.function, self.origins, self.program.purity, start, end, self._modified(loop), demoted,
            self.program.compiler.wraps,
        )  # fmt: skip
        lowering = Lowering(context, self.liveness, self.labels)
        root = lowering.loop(loop)
        if pragmas.parallel:
            if not isinstance(root, Loop) or lowering.exits:
                raise Refusal(
                    self.syntax.line(loop), "this parallel loop is not affine, so it stays as it is"
                )
            root = replace(root, pragma=self.source.text[pragmas.parallel.start : pragmas.parallel.end])
        failed: set[Hashable] = {site for site, evaluated in context.hazards.items() if not evaluated}
        failed |= lowering.templates.unreachable
        touched = {access.base for access in tree.accesses([root])}
        for variable, (_, final) in lowering.exits.items():
            if final is None or object_base(variable) in touched:
                failed.update(lowering.exit_loops[variable])
        exits = tuple((symbol, final) for symbol, final in lowering.exits.values() if final is not None)
        site = self._site(
            loop, span, pragmas, lowering, {base.text for base in touched if base.kind == "object"}
        )
        nest = Nest(site, (root,), borrowed=tuple(lowering.borrowed), exits=exits)
        plain = lowering.plain and not exits and not context.hazards
        return Lowered(
            nest, context.obligations, context.loads, lowering.certain_loops, context.notes, plain, failed
        )

    def _check(self, loop: AST, start: int, end: int, pragmas: Pragmas) -> tuple[int, int]:
        line = self.syntax.line(loop)
        if pragmas.pinning:
            reason = f"`{for_display(pragmas.pinning)}` speaks of this loop as it is written"
            raise Refusal(line, reason, "remove it, to let the loop be rewritten")
        if isinstance(loop, c_ast.DoWhile):
            raise Refusal(line, "a `do` loop is not rewritten", "write it as a `for` loop")
        if end - start > MAX_NEST_TOKENS or self._depth(loop) > MAX_LOOP_DEPTH:
            raise Refusal(
                line,
                f"the nest is beyond the limits of {MAX_LOOP_DEPTH} loops deep and {MAX_NEST_TOKENS} tokens",
            )
        span = self.origins.whole(start, end) if {start, end} <= self.origins.calls.keys() else None
        text = (self.source.starts[span[0]], self.source.end(span[1])) if span else (0, 0)
        for directive in self.source.directives_between(*text):
            reason = (
                f"`#{directive.name}` stands inside the nest, and what it says cannot be moved with the code"
            )
            raise Refusal(directive.line, reason, "move it outside the loops")
        if span is None or not self.origins.aligned(
            start - 1 if start - 1 in self.origins.of else start, end
        ):
            raise Refusal(
                line, "the loop comes from a macro, or has one that cannot be followed", "write it out"
            )
        words = self.source.tokens[span[0] : span[1] + 1]
        if any("\n" in word for word in words):
            raise Refusal(line, "a string in the loop is continued over a line break", "join its lines")
        for macro in definitions_for(self.unit.macros, words, start) if self.program.switched else ():
            name = re.split(r"[ (]", macro.definition)[1]
            if name in self.program.switched:
                reason = (
                    f"`#if` gives the macro `{name}` several meanings, and only this build's can be checked"
                )
                raise Refusal(line, reason, f"keep one definition of it (line {self.program.switched[name]})")
        for node in descendants(loop):
            case = isinstance(node, c_ast.Case | c_ast.Default) and not self._switch_within(node, loop)
            if (
                case
                or isinstance(node, c_ast.Label)
                or (isinstance(node, c_ast.Decl) and "static" in node.storage)
            ):
                what = "a static variable" if isinstance(node, c_ast.Decl) else "a label"
                raise Refusal(
                    self.syntax.line(node), f"the loop holds {what}, which cannot be copied", "move it out"
                )
        return span

    def _switch_within(self, node: AST, loop: AST) -> bool:
        while not isinstance(node, (c_ast.Switch, *LOOPS)):
            node = self.function.parents[node]
        return node is not loop and isinstance(node, c_ast.Switch)

    def _depth(self, loop: AST) -> int:
        return 1 + max(map(self._depth, self.inside(loop)), default=0)

    def _modified(self, loop: AST) -> set[Variable]:
        targets = (
            node.lvalue if isinstance(node, c_ast.Assignment) else node.expr
            for node in descendants(loop)
            if isinstance(node, c_ast.Assignment)
            or (isinstance(node, c_ast.UnaryOp) and node.op in INCREMENTS)
        )
        return {variable for target in targets if (variable := self.function.root(target))}

    def _site(
        self, loop: AST, span: tuple[int, int], pragmas: Pragmas, lowering: Lowering, shared: set[str]
    ) -> Site:
        source, context = self.source, lowering.context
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
            if (variable and not context.owns(variable) and word not in lowering.borrowed) or (word in self.unit.typedefs and variable is None and is_name(word)):
                free.add(word)
        return Site(
            function=for_display(self.function.name),
            label=self.labels[loop],
            line=self.syntax.line(loop),
            last_line=source.line(end),
            start=start,
            end=end,
            text=source.text[start:end],
            indent=indent,
            indent_unit=unit or ("\t" if "\t" in indent else "    "),
            alone=not isinstance(self.function.parents[loop], c_ast.Compound),
            c89=self.unit.predefined("__STDC_VERSION__") in (None, "199409L"),
            address_type=self.program.address_type(context.start),
            taken=self.program.names,
            free=frozenset(free),
            comments=tuple(
                lowering.templates.comment(*found) for found in source.comments_between(first, end)
            ),
        )
