"""Compares a run of adjacent nests, tuned as one, with the best that its parts reach by themselves."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from loopwright.ir.nest import Nest
from loopwright.measure.bench import Bench, Variant
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import OutOfTime
from loopwright.measure.timing.paired_timing import MIN_GAIN
from loopwright.measure.timing.rounds import PLAYOFF
from loopwright.search.adjacent_nests import fusion_seeds, outer_fusions
from loopwright.search.moves import Perhaps
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule
from loopwright.tuning.candidates.rewrites import gain_over
from loopwright.tuning.inputs import ChosenInputs
from loopwright.tuning.reports import Tuned, without_patch
from loopwright.tuning.tasks import TuningTask

_FIRST_SEEDS = 6  # before those that come from the parts' winners
_PAIRED_SHARE = 0.2  # of the run's time, at most


def _guarded_pairs(nest: Nest) -> set[frozenset[str]]:
    return {frozenset(extent.base.text for extent in pair) for pair in nest.assumptions.apart}


class Fusion:
    def __init__(self, run: TuningTask, parts: Sequence[Tuned]) -> None:
        self._run, self._parts = run, parts
        rewrites = [part.rewrite for part in parts if part.rewrite]
        text = units.splice(run.nest.site, rewrites)
        serial = not any(rewrite.threaded for rewrite in rewrites)
        self._apart = Variant(text, run.nest.reassociate, serial=serial) if rewrites else None

    @property
    def contested(self) -> bool:
        """Whether the parts have patches of their own."""
        return self._apart is not None

    def objection(self, prepared: ChosenInputs) -> str | None:
        """Why the run must not be fused, if its guard may fail where the parts' own guards would hold.

        The original would then run, and the parts' gains be lost. Made-up arrays never overlap, so only the
        program's own arrays can show that the joint guard holds.
        """
        own = set().union(*(_guarded_pairs(part.nest) for part in self._run.parts))
        real = prepared.recipe.calls or prepared.bench.whole
        if self._apart and not real and not _guarded_pairs(self._run.nest) <= own:
            return (
                "fused, more arrays must not overlap than for the nests' own patches,"
                " which only real inputs can show; give them with --run"
            )
        return None

    def seeds(self) -> list[Schedule]:
        return list(dict.fromkeys(self._seeds())) if self._run.parts else []

    def _seeds(self) -> Iterator[Schedule]:
        """The plain fusions, then the parts' winners after a fusion, and then those winners unfused."""
        space = Space(self._run.nest, "default")
        fusions = list(map(Schedule, dict.fromkeys(fusion_seeds(space.outcome))))
        yield from fusions[:_FIRST_SEEDS]
        winners = [Schedule.parse(part.report.recommended or "").steps for part in self._parts]
        joined = tuple(step for steps in winners for step in steps)
        for _, fusion in islice(outer_fusions(space.outcome), 1):
            moves = ([Perhaps(step) for step in steps if step not in fusion] for steps in (joined, *winners))
            yield from filter(None, (space.extended(Schedule(fusion), move) for move in moves))
        yield from fusions[_FIRST_SEEDS : 2 * _FIRST_SEEDS]
        if joined:
            yield Schedule(joined)

    def prepare(self, bench: Bench, deadline: float) -> float:
        """Builds the parts' patches, and gives the time by which the search must end."""
        if self._apart is None:
            return deadline
        bench.measure([self._apart], deadline)
        needed = 2 * bench.whole.cost if bench.whole else 3 * PLAYOFF.least * bench.timer.sample_cost
        return deadline - min(needed, _PAIRED_SHARE * (deadline - time.monotonic()))

    def decide(self, tuned: Tuned, bench: Bench, deadline: float) -> Tuned:
        """The run's winner stands only if it also beats the parts' patches, timed beside them."""
        if tuned.rewrite is None or self._apart is None:
            return tuned
        gain = None
        with suppress(OutOfTime):
            fused = Variant.of(tuned.rewrite, self._apart.reassociated)
            gain = gain_over(bench, fused, self._apart, deadline)
        if gain is not None and gain >= MIN_GAIN:
            reason = f"{tuned.report.reason}; it is {gain:.2f} times as fast as the nests' own patches"
            return tuned.with_report(reason=reason)
        reason = (
            "the best variant is no faster than the nests' own patches, beyond the noise"
            if gain
            else "the best variant could not be timed beside the nests' own patches; raise --budget"
        )
        return Tuned(without_patch(tuned.report, reason, measured=bool(gain)))

    def settle(self, tuned: Tuned) -> list[Tuned]:
        """Returns the parts' results and then the run's. The patch and the time go to only one of the two."""
        if tuned.rewrite is None:
            return [*self._parts, tuned.with_report(seconds=None)]
        found = self._run.found
        reason = f"the patch for lines {found.line} to {found.last_line} covers it"
        return [*(mark_covered(part, found.label, reason) for part in self._parts), tuned]


def mark_covered(part: Tuned, label: str, reason: str) -> Tuned:
    """The result for a nest that a larger patch covers. That patch's report has the nest's time too."""
    bare = without_patch(part.report, reason, measured=False)
    return Tuned(replace(bare, seconds=None, remedy=None, part_of=label))
