"""Finds a function and its loops again in the other builds of its file."""

from dataclasses import dataclass, replace
from functools import lru_cache

from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.syntax import AST
from loopwright.frontend.source.macros import definitions_for
from loopwright.ir.nest import Site
from loopwright.ir.refusal import Refusal, in_build

# These decide how code is linked. What they mean for a call is in `Program.interposable`.
_LINKAGE_FLAGS = ("-fPIC", "-fpic", "-fPIE", "-fpie", "-fvisibility")


@dataclass(frozen=True, slots=True)
class OtherBuild:
    """A function as another build reads it. Its loops have the labels that they have in the first."""

    name: str  # as in "the build with -DREAL=double"
    loops: Loops
    by_label: dict[str, AST]
    same: bool  # it compiles the same code with the same meaning

    def counterpart(self, own: Loops, loop: AST) -> AST | None:
        """None if `#if` leaves the loop out of this build. Raises Refusal if it is there, but as no loop."""
        found = self.by_label.get(own.labels[loop])
        if found is None and _source_token(own, loop) not in self.loops.origins.disabled:
            raise Refusal(own.syntax.line(loop), "this loop cannot be found")
        return found


@lru_cache(maxsize=1)  # the nests of a function are read one after another
def other_builds(loops: Loops) -> list[OtherBuild]:
    """The function as each other build reads it. Raises Refusal if one cannot be parsed."""
    labels = {_source_token(loops, loop): label for loop, label in loops.labels.items()}
    found = []
    for program, declaration in loops.program.counterparts(loops.function.declaration):
        name = f"the build {program.compiler.difference_from(loops.program.compiler)}"
        with in_build(name):
            other = Loops(program, declaration)
        for loop, label in other.labels.items():
            other.labels[loop] = labels.get(_source_token(other, loop), f"{label}'")
        by_label = {label: loop for loop, label in other.labels.items()}
        found.append(OtherBuild(name, other, by_label, _meaning(other) == _meaning(loops)))
    return found


def common_site(own: Site, other: Site) -> Site:
    """A site that allows only what both builds do."""
    allocators = {own.allocator, other.allocator}
    return replace(
        own,
        alone=own.alone or other.alone,
        c89=own.c89 or other.c89,
        address_type=own.address_type if own.address_type == other.address_type else "unsigned long",
        free=own.free | other.free,
        allocator=None if None in allocators else max(filter(None, allocators), default=""),
        thread_bound=own.thread_bound or other.thread_bound,
        switch_tests=tuple(test for test in own.switch_tests if test in other.switch_tests),
        type_tests=tuple(test for test in own.type_tests if test in other.type_tests),
        numbers=tuple(number for number in own.numbers if number in other.numbers),
        spellings=own.spellings or other.spellings,
        loose_operands=own.loose_operands | other.loose_operands,
        scalar_macros=own.scalar_macros | other.scalar_macros,
    )


def _source_token(loops: Loops, loop: AST) -> object:
    """Where the loop's keyword is written. The loops of one macro call are told apart by their order."""
    calls, position = loops.origins.calls, loops.syntax.position(loop)
    if position not in calls:
        return loop
    earlier = [each for each in map(loops.syntax.position, loops.labels) if each < position]
    before = sum(calls.get(each) == calls[position] for each in earlier)
    return (calls[position][0], before) if before else calls[position][0]


def _meaning(loops: Loops) -> object:
    """All that the analysis of a function depends on, and that builds can differ in."""
    program, unit, function = loops.program, loops.unit, loops.function.declaration
    used = [function, *unit.needed(unit.mentioned(function.start, function.end), bodies=True)]
    written = program.source.tokens[slice(*program.source.tokens_on(*program.lines(function)))]
    flags = [flag for flag in program.compiler.code_flags if flag.startswith(("-f", "-std", "-ansi"))]
    return (
        [unit.tokens[each.start : each.end + 1] for each in used],
        [unit.tokens[at] for at in unit.pragmas],
        definitions_for(unit.macros, written, function.end),
        [flag for flag in flags if not flag.startswith(_LINKAGE_FLAGS)],
        program.interposable and any(each.body is not None and each is not function for each in used),
        unit.predefined("__CHAR_UNSIGNED__"),
    )
