"""Finds the code in a file that libraries' functions compute."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from loopwright.analysis.kernels import operations
from loopwright.analysis.nests import FoundNest, analyse_loop
from loopwright.analysis.sets import TooHard
from loopwright.errors import InputError
from loopwright.frontend.c.locate import LoopNode, Loops
from loopwright.frontend.c.other_builds import other_builds
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.edits import apply_edits
from loopwright.frontend.source.tokens import for_display
from loopwright.frontend.source.unit import Declaration
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Site
from loopwright.ir.refusal import Refusal
from loopwright.libraries.formulas import Effect, Unknown
from loopwright.libraries.graphs import graph_of
from loopwright.libraries.learned import Library
from loopwright.libraries.matching import summaries
from loopwright.libraries.matching.calls import Call
from loopwright.libraries.matching.prefilter import Prefilter, writes_one
from loopwright.libraries.matching.replacing import Match
from loopwright.libraries.matching.surroundings import Surroundings
from loopwright.libraries.matching.unifying import solutions
from loopwright.libraries.matching.windows import ONCE, Window, windows
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.schedule import apply_step

_MOST_PIECES, _MOST_ROUNDS = 8, 8
_NONE = (Refusal, TooHard, Unknown, RecursionError, OverflowError)
_UNREADABLE = (*_NONE, InputError, LookupError, AttributeError, TypeError, ValueError)  # as for any nest


class Matcher:
    def __init__(
        self, wanted: Sequence[Library], known: Sequence[Library], read: Callable[[bytes], Program]
    ) -> None:
        """Calls of the `known` libraries are inlined, and `read` reads another version of the file."""
        self._wanted, self._read, self._prefilter = wanted, read, Prefilter(wanted)
        self._hopeless: set[LoopNode] = set()
        self._known = {
            f.signature.name: (each, f) for each in [*wanted, *known][::-1] for f in each.functions if f.cases
        }
        self.effects: list[Effect] = []  # of all the code that has a formula

    def matches(
        self, program: Program, functions: Sequence[Declaration], line: int | None = None
    ) -> list[Match]:
        """For each library, the largest matches that do not overlap, in the order of the file."""
        found: list[Match] = []
        waiting: list[Window] = []
        for declaration in functions:
            words = set(program.unit.tokens[declaration.start : declaration.end])
            first, last = program.lines(declaration)
            if (words & {"for", "while"} or words & self._known.keys()) and first <= (line or first) <= last:
                with suppress(*_UNREADABLE):
                    loops = Loops(program, declaration)
                    found += [
                        match for loop in loops.inside() for match in self._in_loop(loops, loop, self._wanted)
                    ]
                    waiting += windows(loops, self._known, self._hopeless) if not program.fragment else ()
        found += self._in_windows(program, waiting)
        kept: list[Match] = []
        for match in sorted(found, key=lambda each: each.site.start - each.site.end):
            asked = match.site.line <= (line or match.site.line) <= match.site.last_line
            if asked and not any(
                each.library is match.library and overlap(each.site, match.site) for each in kept
            ):
                kept.append(match)
        return sorted(kept, key=lambda each: (each.site.start, self._wanted.index(each.library)))

    def _in_loop(self, loops: Loops, loop: LoopNode, libraries: Sequence[Library]) -> Iterator[Match]:
        """Matches the loop itself, or else the loops inside it. A threaded loop is replaced only whole."""
        own, threaded = list[Match](), _threaded(loops, loop)
        if loop not in self._hopeless and self._prefilter.lacks_data(loops, loop):
            self._hopeless |= loops.within(loop)
        if loop not in self._hopeless and (found := analyse_loop(loops, loop)).nest:
            labels = self._prefilter.hopeless(loops, found.nest)
            self._hopeless |= {each for each, label in loops.labels.items() if label in labels}
            if loop not in self._hopeless:
                own = list(self._in_nest(found, found.nest.site, libraries, not threaded))
        yield from own
        if threaded:
            return
        if others := [each for each in libraries if all(match.library is not each for match in own)]:
            yield from (
                match for inner in loops.inside(loop) for match in self._in_loop(loops, inner, others)
            )

    def _in_nest(
        self, found: FoundNest, site: Site, libraries: Sequence[Library], divisible: bool
    ) -> Iterator[Match]:
        """The matches that are written the same in every build."""
        assert found.nest is not None
        assert found.loops is not None
        alone = replace(found, nest=replace(found.nest, other_builds=()))
        matches = list(self._in_one_build(alone, site, libraries, divisible))
        for name, nest in found.nest.other_builds if matches else ():
            loops = next(build.loops for build in other_builds(found.loops) if build.name == name)
            theirs = self._in_one_build(replace(found, nest=nest, loops=loops), site, libraries, divisible)
            texts = {match.rewrite().text for match in theirs}
            matches = [match for match in matches if match.rewrite().text in texts]
        yield from matches

    def _in_one_build(
        self, found: FoundNest, site: Site, libraries: Sequence[Library], divisible: bool
    ) -> Iterator[Match]:
        nest = found.nest
        assert nest is not None
        assert found.loops is not None
        around = Surroundings(found.loops)
        pragmas = [loop.pragma for loop in tree.loops(nest.body) if loop.pragma]
        if nest.assumptions.declared or not all(pragma.starts_team for pragma in pragmas):
            return
        whole = self._calls(nest, libraries, around)
        missing = [each for each in libraries if each.name not in whole]
        pieces = _distributed(nest) if missing and divisible and not pragmas else []
        known: dict[tuple[int, int], dict[str, Call]] = {}
        for library in libraries:
            parts: list[Call | Nest] = [whole[library.name]] if library.name in whole else []
            at = len(pieces) * len(parts)
            while at < len(pieces):
                for end in range(len(pieces) - (not at), at, -1):
                    if (at, end) not in known:
                        body = tuple(node for piece in pieces[at:end] for node in piece.body)
                        known[at, end] = self._calls(replace(pieces[at], body=body), missing, around)
                    if call := known[at, end].get(library.name):
                        break
                else:
                    call, end = None, at + 1
                parts.append(call or pieces[at])
                at = end
            match = Match(found, site, tuple(parts))
            # A loop is not split for a call that does only a little of its work.
            if any(call.depth >= _depth(nest) for call in match.calls) or library.name in whole:
                with suppress(*_NONE):
                    match.rewrite()
                    yield match

    def _calls(self, nest: Nest, libraries: Sequence[Library], around: Surroundings) -> dict[str, Call]:
        """The best function of each library that does all that the nest does."""
        if not writes_one(nest):
            return {}
        # A call through index arrays checks for itself what the nest's guard cannot.
        assumptions = nest.assumptions
        apart = (
            replace(assumptions, may_alias=frozenset(), cache={}) if assumptions.may_alias else assumptions
        )
        try:
            read = operations(replace(nest, assumptions=apart))
            (effect,) = summaries.effects(read.body, read.locals)
        except (*_NONE, ValueError):
            return {}
        self.effects.append(effect)
        graph, found = graph_of(effect), dict[str, list[Call]]()
        for library in libraries:
            for function in library.functions:
                fits = function.constraints and function.constraints.within(graph)
                callable_here = fits and around.can_call(function.signature.name, library.linkage)
                for case in function.cases if callable_here else ():
                    for solution in solutions(function.signature, case, effect):
                        with suppress(*_NONE):
                            found.setdefault(library.name, []).append(
                                Call(library, function, case, solution, nest, read, around)
                            )
        return {name: min(calls, key=lambda call: call.cost) for name, calls in found.items() if calls}

    def _in_windows(self, program: Program, waiting: Sequence[Window]) -> Iterator[Match]:
        """Matches windows. The file is read again for as many windows at a time as do not overlap."""
        rounds: list[list[Window]] = []
        for window in sorted(waiting, key=lambda each: each.start - each.end):
            fitting = (own for own in rounds if not any(overlap(window, each) for each in own))
            if (chosen := next(fitting, None)) is None:
                rounds.append(chosen := [])
            chosen.append(window)
        for own in rounds[:_MOST_ROUNDS]:
            with suppress(InputError):
                wrapped = self._read(
                    apply_edits(program.source, (each.wrapped(at) for at, each in enumerate(own)))
                )
                for name in dict.fromkeys(each.function for each in own):
                    with suppress(*_UNREADABLE):
                        loops = Loops(wrapped, wrapped.functions(for_display(name))[0])
                        for loop, label in loops.labels.items():
                            if label.startswith(ONCE):
                                yield from self._in_window(
                                    program, own[int(label.removeprefix(ONCE))], loops, loop
                                )

    def _in_window(self, program: Program, window: Window, loops: Loops, loop: LoopNode) -> Iterator[Match]:
        found, source = analyse_loop(loops, loop), program.source
        if found.nest is None or _in_parallel(loops, loop):
            return
        site = replace(
            found.nest.site,
            start=window.start,
            end=window.end,
            text=source.text[window.start : window.end],
            indent=source.indent(window.start),
            alone=window.alone,
            label=f"line {source.line(window.start)}",
        )
        # One call is not rewritten as another of its own library.
        others = [each for each in self._wanted if not (window.lone_call and _has(each, window))]
        for match in self._in_nest(found, site, others, False):
            ignores_old = all(call.ignores_old for call in match.calls)
            tests = window.tests if ignores_old else window.tests + window.nonzero
            if "0" not in tests:
                yield replace(match, tests=tests, inlined=window.inlined)


def _has(library: Library, window: Window) -> bool:
    return any(
        each.signature.name == signature.name for each in library.functions for _, signature in window.inlined
    )


def _threaded(loops: Loops, loop: LoopNode) -> bool:
    pragmas = loops.pragmas(loop)
    return bool(pragmas.parallel or pragmas.deep or "omp" in (pragmas.pinning or ""))


def _in_parallel(loops: Loops, node: LoopNode) -> bool:
    while (node := loops.function.parents.get(node)) is not None:
        if node in loops.labels and _threaded(loops, node):
            return True
    return False


def overlap(one: Site | Window, other: Site | Window) -> bool:
    return one.start < other.end and other.start < one.end


def _depth(nest: Nest) -> int:
    return max((len(leaf.around) for leaf in tree.leaves(nest.body)), default=0)


def _distributed(nest: Nest) -> list[Nest]:
    """The nest's outermost loop in as many pieces as dependences allow; none if that is one."""
    for _ in range(_MOST_PIECES):
        several = [node for node, _ in tree.walk(nest.body) if isinstance(node, Loop) and node.body[1:]]
        for loop in reversed(several):
            with suppress(*_NONE):
                nest = apply_step(Distribute(loop.label), nest)
                break
        else:
            break
    several_pieces = 1 < len(nest.body) <= _MOST_PIECES and not nest.locals
    return [replace(nest, body=(node,)) for node in nest.body] if several_pieces else []
