"""Times a candidate that comes from outside the search: beside the original, and beside the winner."""

import time

from loopwright.measure.bench import Bench, Variant
from loopwright.measure.paired_timing import speedup
from loopwright.measure.race import CONFIRMING, PLAYOFF
from loopwright.measure.verdict import Verdict
from loopwright.tuning.result import Candidate

_DUEL_RUNS = 10  # of the original: how long the two may take on whole calls
_CONFIRMING_RUNS = 30  # and how long confirming one may


def allowance(bench: Bench) -> float:
    """Seconds for one step of this, which is done whatever the budget."""
    return 5 + CONFIRMING.least * 3 * bench.track.sample_cost


def gain_over(bench: Bench, first: Variant, second: Variant, deadline: float) -> float | None:
    """How much faster the first is than the second; 1.0 where that is in doubt, and None if not known."""
    grace = 3 * PLAYOFF.least * bench.track.sample_cost
    new, old = bench.retime([first, second], PLAYOFF, max(deadline, time.monotonic() + grace), grace)
    if not (new and old and len(new.samples) > 1 and len(old.samples) > 1):
        return None
    if bench.whole:
        limit = max(deadline, time.monotonic()) + _DUEL_RUNS * bench.whole.cost + grace
        seconds = bench.time_whole([first, second], limit, limit)
        return seconds[second] / seconds[first] if len(seconds) == 2 else None
    ratio, (low, _) = speedup(old.samples, new.samples)
    return ratio if low > 1 else 1.0


def confirmed(bench: Bench, variant: Variant) -> Verdict:
    """The checks and the fresh timing that a winner gets. Raises OutOfTime."""
    grace = allowance(bench)
    due = time.monotonic() + grace
    if bench.whole:
        return bench.confirm_whole(variant, due, due + _CONFIRMING_RUNS * bench.whole.cost)
    verdict = bench.verify(variant, due + grace) or bench.retime([variant], CONFIRMING, due, grace)[0]
    return verdict or Verdict("timeout")


def tested(schedule: str, verdict: Verdict) -> Candidate:
    """It has no rank yet."""
    outcome = verdict.speedup, verdict.interval, verdict.status
    return Candidate(0, schedule, None, *outcome, "tested", verdict.max_error, verdict.detail)
