"""What stands behind a job's speedup: where it was timed, or why there is none."""

from collections.abc import Iterable, Sequence
from typing import Any

from loopwright.measure.verdict import TIMED_IN
from loopwright.store.jobs import JobHead, LoopHead
from loopwright.tuning.result import LoopReport

_MOST_REASONS = 3  # each loop has its own in the job's document


def of_job(job: JobHead, loops: Sequence[LoopHead]) -> dict[str, Any]:
    return of_loops(loops, _is_unmeasured(job, loops))


def of_loops(loops: Sequence[LoopHead | LoopReport], is_unmeasured: bool) -> dict[str, Any]:
    """A job's speedup is only as certain as its least certain loop's, so it takes that loop's context."""
    contexts = {loop.confirmed_in for loop in loops}
    furthest = next((context for context in reversed(TIMED_IN) if context in contexts), None)
    return {"confirmed_in": furthest, "unmeasured": _why(loops) if is_unmeasured else None}


def _is_unmeasured(job: JobHead, loops: Sequence[LoopHead]) -> bool:
    """Static mode, and a port that this machine cannot time, answer without a speedup."""
    was_to_measure = job.state == "done" and job.mode != "static" and job.target is not None
    return was_to_measure and job.speedup is None and not any(loop.recommended for loop in loops)


def _why(loops: Sequence[LoopHead | LoopReport]) -> dict[str, str | None]:
    """Why nothing was measured. If some loops have a remedy, the other loops' reasons are left out."""
    telling = [loop for loop in loops if loop.remedy] or loops
    return {
        "reason": _joined(loop.reason for loop in telling) or "no loop was found",
        "remedy": _joined(loop.remedy for loop in telling),
    }


def _joined(sentences: Iterable[str | None]) -> str | None:
    return "; ".join(list(dict.fromkeys(filter(None, sentences)))[:_MOST_REASONS]) or None
