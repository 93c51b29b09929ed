"""Finds runs of adjacent nests that are worth fusing, or that a schedule fuses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopwright.analysis.nests import FoundNest, adjacent_runs, join_nests
from loopwright.frontend.c.locate import JOINER
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.search.adjacent_nests import outer_fusions, shared_streams
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule

_MAX_PARTS = 6


@dataclass(frozen=True, slots=True)
class Run:
    """Adjacent nests, read as one nest."""

    found: FoundNest
    nest: Nest
    parts: tuple[FoundNest, ...]


def join_if_fusible(parts: Sequence[FoundNest]) -> Run | None:
    """Joins the nests into a run, if they can all be given one outermost loop."""
    found = join_nests(parts)
    if found.nest is None or not any(outer_fusions(Space(found.nest, "default").outcome)):
        return None
    return Run(found, found.nest, tuple(parts))


def find_fusible_runs(found: Sequence[FoundNest]) -> Iterator[Run]:
    """Finds fusible runs in which each nest sweeps an array that an earlier one swept.

    Each run is as long as it can be, and no two overlap.
    """
    for row in adjacent_runs(found):
        run, parts = None, row[:1]
        for each in row[1:]:
            earlier = [node for part in parts if part.nest for node in part.nest.body]
            reuses = each.nest and len(parts) < _MAX_PARTS and shared_streams(earlier, each.nest.body)
            longer = join_if_fusible([*parts, each]) if reuses else None
            if run and not longer:
                yield run
            run, parts = longer, list(longer.parts) if longer else [each]
        if run:
            yield run


def join_spanned_nests(found: Sequence[FoundNest], schedule: Schedule) -> list[FoundNest]:
    """The function's nests, with any that one step of the schedule spans joined. Raises Refusal."""
    nests = [each for each in found if each.nest]
    groups: list[list[FoundNest]] = []
    tied = schedule.ties([tree.labels(each.nest.body) for each in nests if each.nest])
    for at, each in enumerate(nests):
        if at in tied:
            groups[-1].append(each)
        else:
            groups.append([each])
    runs = [join_nests(group) if group[1:] else group[0] for group in groups]
    for run in runs:
        if run.nest is None:
            raise refuse_fusion(run)
    return runs


def refuse_fusion(run: FoundNest) -> Refusal:
    cause = run.refusals[0]
    nests = " and ".join(run.label.split(JOINER))
    return Refusal(cause.line, f"cannot fuse the nests of {nests}: {cause.reason}", cause.remedy)
