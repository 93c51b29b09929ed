"""The text that takes the place of matched loops: their guard, the calls, and the original after them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.guards import Guard
from loopwright.backends.c.macro_types import number_tests
from loopwright.backends.c.printer import Printer
from loopwright.backends.c.rewrite import Rewrite, original_lines
from loopwright.backends.c.scope import Block, Names, Scope, indented
from loopwright.backends.c.typed_code import braced, branch
from loopwright.frontend.source.tokens import for_display
from loopwright.ir.nest import Nest, Site
from loopwright.ir.refusal import Refusal
from loopwright.libraries.learned import Library
from loopwright.libraries.matching.calls import Call
from loopwright.libraries.spec.linking import Linkage
from loopwright.libraries.spec.signatures import Signature


@dataclass(frozen=True, slots=True, eq=False)
class Offer:
    """All that a patch needs of a match, in a form that can be sent between processes."""

    linkage: Linkage
    headed: Rewrite | None  # with the library's header; None where the file has no need of that
    bare: Rewrite


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    """Some of the user's code, of which one or more parts are calls of one library."""

    found: FoundNest  # as analysed: a window's statements are in a loop that runs once
    site: Site  # in the user's file
    parts: tuple[Call | Nest, ...]  # in order; a nest is what was distributed off, and stays loops
    tests: tuple[str, ...] = ()  # what the calls that were inlined need
    inlined: tuple[tuple[Library, Signature], ...] = ()

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]

    @property
    def library(self) -> Library:
        return self.calls[0].library

    @property
    def schedule(self) -> str:
        return "; ".join(f"call({call.name})" for call in self.calls)

    def arguments(self) -> list[dict[str, str]]:
        """The arguments of each call, by their parameters' names."""
        codes = (call.code(lambda wanted: wanted, "flag", True) for call in self.calls)
        return [{name: for_display(text) for name, text in code.arguments.items()} for code in codes]

    def offer(self) -> Offer:
        lacking = self.library.linkage.header and not all(call.declared for call in self.calls)
        return Offer(self.library.linkage, self.rewrite() if lacking else None, self.rewrite(header=False))

    def rewrite(self, header: bool = True, spoiling: bool = False) -> Rewrite:
        """Raises Refusal or TooHard."""
        nest, site, scope = self.found.nest, self.site, Scope()
        assert nest is not None
        unit, names = site.indent_unit, Names(nest.site)

        def fresh(wanted: str) -> str:
            return names.fresh(wanted, scope)

        facts, flag = Facts(nest.assumptions.conditions), fresh("callable")
        for fact in (fact for call in self.calls for fact in call.facts):
            facts.add(fact)
        survey, lines = list[str](), list[str]()

        def loops(piece: Nest) -> Block:
            return Printer(replace(piece, exits=(), site=replace(piece.site, comments=())), facts).print()

        for part in self.parts:
            usable = flag if part is self.parts[0] else fresh("usable")
            if not isinstance(part, Call):
                block = loops(part)
                own, declares = block.lines, block.declares
            elif (code := part.code(fresh, usable, header, spoiling)).survey and usable != flag:
                # The survey reads data that earlier parts may change, so this call has its own fallback.
                either = branch(usable, code.lines, loops(part.nest).lines, unit)
                own, declares = [f"int {usable} = 1;", *code.survey, *either], True
            else:
                survey, own, declares = [*survey, *code.survey], list(code.lines), True
            lines += braced("", own, unit) if declares and self.parts[1:] else own
        lines += [f"{s.name} = {Arithmetic.fitting(final, s.type).text(final)};" for s, final in nest.exits]
        apart = [*nest.assumptions.apart, *(pair for call in self.calls for pair in call.apart)]
        guard = Guard(facts.known, list(dict.fromkeys(apart)), site, constants=number_tests(site))
        # These come last, since they may follow a pointer that only a loop which runs would.
        tests = list(dict.fromkeys([*self.tests, *(test for call in self.calls for test in call.tests)]))
        setup, test = guard.condition(fresh)
        if setup:  # a table of rows, in what stays loops
            raise Refusal(site.line, "its guard would have to compare rows")
        condition = "\n    && ".join(filter(None, [test, *tests])) or "1"
        described = (*map(for_display, tests), *guard.described())
        return Rewrite(site, _guarded(site, condition, survey, flag, lines), described, analysed=True)


def _guarded(site: Site, condition: str, survey: Sequence[str], flag: str, lines: Sequence[str]) -> str:
    unit = site.indent_unit
    opening = (
        [f"int {flag} = {condition};", *survey, f"if ({flag}) {{"] if survey else [f"if ({condition}) {{"]
    )
    extra = unit if survey or site.alone else ""
    head = indented([*opening, *indented(lines, unit), "} else {"], site.indent + extra)
    whole = [*head, *original_lines(site, unit + extra), f"{site.indent}{extra}}}"]
    return "\n".join(["{", *whole, f"{site.indent}}}"] if extra else whole).removeprefix(site.indent)
