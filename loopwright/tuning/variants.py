"""Rewrites without measuring: many legal variants of a file, or the one that a schedule names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, takewhile

from loopwright.analysis.nests import FoundNest, adjacent_runs
from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite, render
from loopwright.errors import InputError
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.search.adjacent_nests import fusion_seeds
from loopwright.search.space import Space, interleave
from loopwright.transform.rules.rule import Rule
from loopwright.transform.schedule import Schedule, UnknownLoop
from loopwright.tuning.adjacent_nests import find_fusible_runs, join_if_fusible, join_spanned_nests
from loopwright.tuning.build_check import BuildCheck, unbuildable
from loopwright.tuning.load_source import open_request, read_program
from loopwright.tuning.request import Request
from loopwright.tuning.rules import after_rules, ambiguous_function, code_of, old_body_for_other_builds

_MOST_REFUSED = 100  # in a row, of one nest: where builds disagree, its whole space may be refused
_TRIES = 5  # for each variant that is asked for, since the user's flags may reject most


@dataclass(frozen=True, slots=True)
class VariantFile:
    function: str
    line: int
    schedule: str
    text: bytes


def variants(request: Request, runner: Runner, limit: int) -> Iterator[VariantFile]:
    """Lists legal variants, each of one nest or of a fused run, alternating nests and kinds of step."""
    opened = open_request(request, runner)
    check = BuildCheck(opened.program, runner)

    def single(found: FoundNest, nest: Nest) -> Iterator[VariantFile]:
        space = Space(nest, request.options.space)
        yield from written(found, space, interleave(space.by_kind()))

    def fused() -> Iterator[Iterator[VariantFile]]:
        pairs = (join_if_fusible(pair) for row in adjacent_runs(opened.found) for pair in pairwise(row))
        longer = (run for run in find_fusible_runs(opened.found) if run.parts[2:])
        for run in filter(None, chain(longer, pairs)):
            space = Space(run.nest, request.options.space)
            yield written(run.found, space, map(Schedule, fusion_seeds(space.outcome)))

    def written(found: FoundNest, space: Space, schedules: Iterator[Schedule]) -> Iterator[VariantFile]:
        seen: set[object] = set()
        refused = 0
        for schedule in schedules:
            try:
                rewrite = None if schedule in seen else render(space.nest(schedule))
            except Refusal:
                if (refused := refused + 1) > _MOST_REFUSED:
                    return
                continue
            seen.add(schedule)
            if rewrite and rewrite.text not in seen:
                refused = 0
                seen.add(rewrite.text)
                text = apply_rewrites(opened.program.source, [rewrite])
                yield VariantFile(found.function, found.line, str(schedule), text)

    streams = [single(found, found.nest) for found in opened.found if found.nest]
    if request.options.space == "default":
        streams.append(interleave(fused()))
    tried = islice(interleave(streams), limit * _TRIES)
    return islice((variant for variant in tried if check.error(variant.text) is None), limit)


def apply(request: Request, runner: Runner, text: str) -> tuple[bytes, list[Rewrite]]:
    """The file with a schedule applied to the request's function. A refusal is bad input."""
    schedule, asked = Schedule.parse(text), request
    leading = tuple(takewhile(lambda step: isinstance(step, Rule), schedule.steps))
    try:
        request = replace(request, source=after_rules(request, runner, leading))
    except Refusal as refusal:
        raise _as_input_error(refusal, request.name) from None
    schedule = Schedule(schedule.steps[len(leading) :])
    opened = open_request(request, runner)
    functions = list(dict.fromkeys(found.function for found in opened.found))
    if functions[1:]:
        raise ambiguous_function(", ".join(functions), request.name)
    try:
        nests = [found.nest for found in join_spanned_nests(opened.found, schedule) if found.nest]
        rewrites = [render(nest) for nest in schedule.apply_to_function(nests)]
    except Refusal as refusal:
        raise _as_input_error(refusal, request.name) from None
    except UnknownLoop as unknown:
        refused = next((f.refusals[0] for f in opened.found if f.label == unknown.label and f.refusals), None)
        if refused:
            raise _as_input_error(refused, request.name) from None
        raise InputError(str(unknown), request.name) from None
    original, kept = opened.program, []
    if leading:
        original = read_program(asked, runner)
        kept = old_body_for_other_builds(code_of(original, asked.options.function), opened.program)
    patched = apply_rewrites(opened.program.source, rewrites, kept)
    if error := BuildCheck(original, runner).error(patched):
        line = rewrites[0].site.line if rewrites else None
        raise InputError(unbuildable("this schedule's code", error), request.name, line)
    return patched, rewrites


def _as_input_error(refusal: Refusal, name: str) -> InputError:
    return InputError(refusal.reason + (f"; {refusal.remedy}" if refusal.remedy else ""), name, refusal.line)
