"""A rewritten nest as the C that takes its place: the new loops, their guard, and the original after it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.sets import TooHard
from loopwright.backends.c.buffers import allocation
from loopwright.backends.c.guards import Guard
from loopwright.backends.c.macro_types import integer_tests, lane_tests, vector_tests
from loopwright.backends.c.needed_assumptions import needs_of
from loopwright.backends.c.printer import Printer
from loopwright.backends.c.scope import Block, Names, Scope, indented
from loopwright.ir.nest import Nest, Site
from loopwright.ir.poly import ZERO
from loopwright.ir.refusal import Refusal, differs_between_builds, in_build
from loopwright.transform.lanes.programs import LaneProgram, with_lane_programs
from loopwright.transform.memory.stack import with_large_arrays_on_heap
from loopwright.transform.openmp.teams import Team, with_teams

_IF_GNU = "#ifdef __GNUC__"
_IF_LP64 = "#if defined(__GNUC__) && defined(__LP64__)"  # typed code spells every 64-bit integer `long`
_QUOTING = ["#define LW_QUOTED(code) #code", "#define LW_TEXT(code) LW_QUOTED(code)"]
_VECTOR_TYPE = re.compile(r"\b(float|double)(?=_x\d)")  # the start of a vector type's name


@dataclass(frozen=True, slots=True)
class Rewrite:
    site: Site
    text: str  # one statement, or several where the nest stands in a block; its first line is not indented
    guards: tuple[str, ...]
    analysed: bool = False  # the text relies on what the nest means in the builds that were read
    guarded: bool = False  # true even with only tests that the compiler decides, which `guards` does not list
    fallback_at: int | None = None  # where in `text` the original starts, behind a guard that has failed

    @staticmethod
    def unchanged(site: Site) -> "Rewrite":
        return Rewrite(site, site.text, ())

    @property
    def threaded(self) -> bool:
        return "#pragma omp parallel" in self.text

    def marked(self, statement: str) -> "Rewrite":
        """Adds a statement that runs whenever the guard fails, for a build that is only timed."""
        if (at := self.fallback_at) is None:
            return self
        return replace(self, text=f"{self.text[:at]}{statement}\n{self.text[at:]}", fallback_at=None)

    def in_file(self) -> str:
        """The text, with the original for the builds in which the nest may mean something else."""
        site, lines = self.site, (self.site.indent + self.text).split("\n")
        indent, unit = site.indent, site.indent_unit
        if not self.analysed:
            return self.text
        opening, otherwise, end = choice_of_build(
            site.switch_tests, site.type_tests, site.spellings, indent, unit
        )
        if opening:
            extra = unit if site.type_tests or site.spellings else ""
            new = (_deeper(line, extra) if extra else line for line in lines)
            lines = [*opening, *new, *otherwise, *original_lines(site, extra), *end]
            if extra and site.alone:
                inside = (_deeper(line, unit) for line in "\n".join(lines).split("\n"))
                lines = [f"{indent}{{", *inside, f"{indent}}}"]
        return "\n".join(lines).removeprefix(indent)


def choice_of_build(
    switches: Sequence[str],
    types: Sequence[str],
    spellings: Sequence[tuple[str, str]],
    indent: str,
    unit: str,
) -> tuple[list[str], list[str], list[str]]:
    """The lines before new code, between it and the original, and after that; none if there are no tests."""
    switches = [*switches, "defined(__GNUC__)"] if spellings else switches
    opening = [f"{indent}#if " + f" \\\n{indent}{unit}&& ".join(switches)] if switches else []
    spelled = [f"!__builtin_strcmp(LW_TEXT(({use})), LW_TEXT(({text})))" for use, text in spellings]
    if test := f"\n{indent}{unit}&& ".join([*types, *spelled]):
        opening += [*indented(_QUOTING if spelled else [], indent), f"{indent}if ({test}) {{"]
        otherwise = ["} else", "#endif", "{"] if switches else ["} else {"]
        return opening, indented(otherwise, indent), [f"{indent}}}"]
    return (opening, [f"{indent}#else"], [f"{indent}#endif"]) if switches else ([], [], [])


def render(nest: Nest) -> Rewrite:
    """Prints a nest. Raises Refusal unless every build of the nest would get the same text."""
    rewrite = _render_for_one_build(replace(nest, other_builds=()))
    wanted, width = _VECTOR_TYPE.sub("", rewrite.text), nest.site.vector_bytes
    for build, other in nest.other_builds:
        # Where a typedef changes the precision, the same number of lanes makes a wider or narrower vector.
        sites = (replace(other.site, vector_bytes=each) for each in (width, width * 2, width // 2))
        with in_build(build):
            texts = (_render_for_one_build(replace(other, site=site)).text for site in sites)
            if not any(_VECTOR_TYPE.sub("", text) == wanted for text in texts):
                raise differs_between_builds(nest.site.line)
    return rewrite


def _render_for_one_build(nest: Nest) -> Rewrite:
    try:
        nest, teams = with_teams(with_large_arrays_on_heap(nest))
        nest, programs = with_lane_programs(nest)
        # Loops that declare no counters may be built as C89 too, whatever this build's flags say.
        if not nest.site.c89 and not nest.site.declares_counters:
            with suppress(Refusal):
                return replace(
                    _render(replace(nest, site=replace(nest.site, c89=True)), teams, programs), site=nest.site
                )
        return _render(nest, teams, programs)
    except TooHard:
        raise Refusal(nest.site.line, "checking the new bounds is beyond the limit of effort") from None
    except Refusal as refusal:
        raise Refusal(refusal.line or nest.site.line, refusal.reason, refusal.remedy) from None


def _render(nest: Nest, teams: Mapping[str, Team], programs: Mapping[str, LaneProgram]) -> Rewrite:
    needs = needs_of(nest)
    facts = Facts(needs.conditions if needs.always else ())
    printer = Printer(nest, facts, teams, programs)
    body = printer.print()
    if facts.known and not needs.always:
        # The new headers want a guard after all, and the entry conditions make a shorter one.
        facts = Facts(needs.conditions)
        printer = Printer(nest, facts, teams, programs)
        body = printer.print()
    site, scope, memory = nest.site, printer.scope, None
    if nest.buffers:
        memory = allocation(nest, facts, lambda wanted: printer.names.fresh(wanted, scope), scope)
        body.opening[:0] = memory.opening
        body.add(memory.closing)
    guard = Guard(facts.known, needs.apart, site, memory, cost=sum((t.cost for t in teams.values()), ZERO))
    # New code writes `(N)` where it does arithmetic of its own with a macro.
    computes = any(f"({name})" in line for name, _ in site.numbers for line in body.lines)
    typed = bool(programs or printer.searches)  # some of the new code is printed from typed code
    if printer.vectors.typedefs or guard or computes or typed:
        tests = vector_tests(site) if printer.vectors.typedefs else integer_tests(site)
        guard = replace(guard, constants=tuple(dict.fromkeys([*tests, *(lane_tests(site) if typed else ())])))
    if typed and not guard:  # compilers would warn of a helper or a variable that only the original names
        guard = replace(guard, constants=("(1)",))
    gnu = _IF_LP64 if typed else _IF_GNU if printer.vectors.typedefs or (memory and site.allocator) else ""
    lines = _guarded(guard, body, printer.names, gnu) if guard else _unguarded(nest, body, printer.names, gnu)
    text = "\n".join(lines).removeprefix(site.indent)
    return Rewrite(
        site, text, guard.described(), True, bool(guard), _fallback_at(site, text) if guard else None
    )


def _fallback_at(site: Site, text: str) -> int:
    """Where the original starts. Only one or two lines of closing braces follow the original."""
    lines = text.split("\n")
    start = len(lines) - site.text.count("\n") - 2 - (lines[0] == "{")
    return len("\n".join(lines[:start])) + 1


def _unguarded(nest: Nest, body: Block, names: Names, gnu: str) -> list[str]:
    site = nest.site
    for name in nest.borrowed:
        if name not in names.borrowed:
            body.add(f"(void){name};")
    lines = body.lines
    if gnu:
        inside = site.indent + site.indent_unit
        new, end = indented([gnu, *lines, "#else"], inside), [f"{inside}#endif", f"{site.indent}}}"]
        return [f"{site.indent}{{", *new, *original_lines(site, site.indent_unit), *end]
    # What shares a line with the nest must end up neither before a directive nor in a comment.
    exposed = (lines[0].startswith("#") and not site.has_pragma) or "//" in lines[-1]
    if site.alone or body.declares or exposed:
        lines = ["{", *indented(lines, site.indent_unit), "}"]
    return indented(lines, site.indent)


def _guarded(guard: Guard, body: Block, names: Names, gnu: str) -> list[str]:
    site, scope = guard.site, Scope()
    setup, test = guard.lines(lambda wanted: names.fresh(wanted, scope))
    enclosed = bool(setup) or site.alone or bool(gnu)
    extra = site.indent_unit if enclosed else ""
    head = [*setup, *test, *indented(body.lines, site.indent_unit)]
    head = [gnu, *head, "} else", "#endif", "{"] if gnu else [*head, "} else {"]
    original = original_lines(site, site.indent_unit + extra)
    lines = [*indented(head, site.indent + extra), *original, f"{site.indent}{extra}}}"]
    return [f"{site.indent}{{", *lines, f"{site.indent}}}"] if enclosed else lines


def original_lines(site: Site, extra: str) -> list[str]:
    return [_deeper(line, extra) for line in (site.indent + site.text).split("\n")]


def _deeper(line: str, extra: str) -> str:
    """Indents a line. Spaces go after its tabs: before them they would not show, and git complains."""
    code = line.lstrip(" \t")
    if not code:
        return line
    return extra + line if extra.startswith("\t") else line.removesuffix(code) + extra + code
