"""Chooses the nests of a file, and analyses each."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from loopwright.analysis.assumptions import establish
from loopwright.analysis.sets import TooHard
from loopwright.errors import InputError
from loopwright.frontend.locate import Loops
from loopwright.frontend.movable import unparsed
from loopwright.frontend.outline import outline
from loopwright.frontend.program import Program
from loopwright.frontend.source import for_display
from loopwright.frontend.syntax import AST
from loopwright.frontend.unit import Declaration
from loopwright.ir import tree
from loopwright.ir.memory import UNKNOWN
from loopwright.ir.nest import IrregularLoop, Nest
from loopwright.ir.outline import Outline
from loopwright.ir.refusal import Refusal

_MAX_READINGS = 40
_LOOP_WORDS = frozenset({"for", "while"})
# A form of C that the front end trips over must cost its own loop alone, like any other refusal.
_FAILURES = (Refusal, TooHard, RecursionError, LookupError, AttributeError, TypeError, ValueError)


@dataclass(frozen=True, slots=True)
class Found:
    """A loop of the file: as a nest where it can be rewritten, and with what stands in the way."""

    function: str
    label: str
    line: int
    last_line: int
    nest: Nest | None
    refusals: tuple[Refusal, ...]
    loops: Loops | None = None
    node: AST = None

    def outline(self) -> Outline:
        assert self.loops is not None
        assert self.nest is not None
        return outline(self.loops, self.node, self.nest)


def find_nests(
    program: Program, functions: Iterable[Declaration], line: int | None = None, reassociate: bool = False
) -> Iterator[Found]:
    """Every nest of these functions; with `line`, just the one that holds that line."""
    any_found = False
    for declaration in functions:
        first, last = program.lines(declaration)
        if line is not None and not first <= line <= last:
            continue
        for found in _in_function(program, declaration):
            if line is None or found.line <= line <= found.last_line:
                any_found = True
                relaxed = found.nest and replace(
                    found.nest, reassociate=reassociate or program.compiler.fast_math
                )
                yield replace(found, nest=relaxed)
    if line is not None and not any_found:
        raise InputError("there is no loop on this line", program.source.name, line)


def _in_function(program: Program, declaration: Declaration) -> Iterator[Found]:
    if _LOOP_WORDS.isdisjoint(program.unit.tokens[declaration.start : declaration.end]):
        return
    name, (first, last) = for_display(declaration.names[-1]), program.lines(declaration)
    try:
        loops = Loops(program, declaration)
    except _FAILURES as error:
        yield Found(name, "", first, last, None, (_as_refusal(error, first),))
        return
    for loop in loops.inside():
        yield from _choose(loops, loop)
    for start, end in loops.syntax.unread:
        if not _LOOP_WORDS.isdisjoint(program.unit.tokens[start:end]):
            first, last = program.unit.line(start), program.unit.line(end)
            yield Found(name, "", first, last, None, (unparsed(first),))


def _choose(loops: Loops, loop: AST) -> list[Found]:
    """The loop itself; or those inside it, where it would only hold them back."""
    own = _analyse(loops, loop)
    if (own.nest and _regular(own.nest)) or loops.pragmas(loop).deep:
        return [own]
    inner = [found for child in loops.inside(loop) for found in _choose(loops, child)]
    nests = [found.nest for found in inner if found.nest]
    deep = any(
        _regular(nest) and any(around for _, around in tree.walk(nest.body) if len(around) > 1)
        for nest in nests
    )
    barred = own.nest is not None and any(access.barrier for access in tree.accesses(own.nest.body))
    if own.nest is None or deep or (barred and any(map(_regular, nests))):
        return [replace(own, nest=None), *inner] if own.refusals else inner
    return [own]


def _regular(nest: Nest) -> bool:
    irregular = any(isinstance(node, IrregularLoop) for node, _ in tree.walk(nest.body))
    return not irregular and not any(access.base is UNKNOWN for access in tree.accesses(nest.body))


def _analyse(loops: Loops, loop: AST) -> Found:
    first, last = loops.lines(loop)
    found = Found(for_display(loops.function.name), loops.labels[loop], first, last, None, (), loops, loop)
    demoted: frozenset[Hashable] = frozenset()
    try:
        for _ in range(_MAX_READINGS):
            lowered = loops.lower(loop, demoted)
            verdict = establish(lowered, loops.program.compiler.strict_aliasing)
            if isinstance(verdict, Nest):
                notes = {(note.line, note.reason): note for note in lowered.notes}
                return replace(found, nest=verdict, refusals=tuple(notes.values()))
            if verdict <= demoted:
                break
            demoted |= verdict
    except _FAILURES as error:
        return replace(found, refusals=(_as_refusal(error, first),))
    return replace(found, refusals=(_as_refusal(TooHard(), first),))


def _as_refusal(error: Exception, line: int) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, TooHard | RecursionError):
        return Refusal(line, "the analysis of this code is beyond the limit of effort", "split it up")
    return Refusal(line, f"Loopwright failed to read this code ({error!r})", "please report this as a bug")
