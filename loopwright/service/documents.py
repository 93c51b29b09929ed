"""Stored rows as the JSON that users see."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from loopwright.store.jobs import Job, JobHead, LoopHead
from loopwright.store.measurements import Stored
from loopwright.store.text import decode, readable
from loopwright.tuning.result import Candidate, LoopReport, Measurement

Json = dict[str, Any]


def job_document(job: Job, patch: bytes, measured: Sequence[Measurement]) -> Json:
    """Until there is a result, the loops are the ranking of what has been measured."""
    report = job.result or {"loops": [asdict(loop) for loop in _ranking(measured)], "notes": []}
    return _valid(
        {
            **_common(job),
            "function": job.function,
            "started": _time(job.started),
            "finished": _time(job.finished),
            "attempt": job.attempt,
            "progress": job.progress,
            "activity": job.activity,
            "options": job.spec["options"],
            "machine": job.machine,
            "patch": decode(patch),
            **report,
        }
    )


def job_summary(job: JobHead, loops: Sequence[LoopHead]) -> Json:
    found = ", ".join(dict.fromkeys(loop.function for loop in loops))
    schedules = [loop.recommended for loop in loops if loop.recommended]
    return _valid({**_common(job), "function": job.function or found or None, "schedules": schedules})


def measurement_document(stored: Stored) -> Json:
    when = _time(stored.created)
    return _valid(
        {"job": stored.job, "created": when, **asdict(stored.measurement), "machine": stored.machine}
    )


def target_document(name: str, machine: Json | None) -> Json:
    return _valid({"name": name, "machine": machine})


def _common(job: JobHead) -> Json:
    return {
        "id": job.id,
        "state": job.state,
        "error": job.error,
        "target": job.target,
        "speedup": job.speedup,
        "file": job.file,
        "mode": job.mode,
        "origin": job.origin,
        "created": _time(job.created),
    }


def _ranking(measured: Sequence[Measurement]) -> list[LoopReport]:
    nests: dict[tuple[int, str, str], dict[str, Measurement]] = {}
    # A confirmation replaces the first timing of its schedule.
    for each in sorted(measured, key=lambda each: each.confirmation):
        nests.setdefault((each.line, each.function, each.nest), {})[each.schedule] = each
    return [
        LoopReport(function, line, label, candidates=_candidates(list(schedules.values())))
        for (line, function, label), schedules in sorted(nests.items())
    ]


def _candidates(measured: Sequence[Measurement]) -> tuple[Candidate, ...]:
    best_first = sorted(measured, key=lambda each: (each.status != "verified", -(each.speedup or 0.0)))
    return tuple(
        Candidate(
            rank=rank,
            schedule=each.schedule,
            predicted=each.predicted,
            measured=each.speedup,
            interval=each.interval,
            status=each.status,
            guarantee="proved",  # only schedules that passed the dependence test are measured
            max_error=each.max_error,
            detail=each.detail,
        )
        for rank, each in enumerate(best_first, start=1)
    )


def _time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _valid(document: Mapping[str, Any]) -> Json:
    """JSON has no surrogates, infinities or tuples."""
    return {readable(name): _valid_value(value) for name, value in document.items()}


def _valid_value(value: object) -> object:
    match value:
        case str():
            return readable(value)
        case float():
            return float(value) if math.isfinite(value) else None
        case list() | tuple():
            return [_valid_value(item) for item in value]
        case dict():
            return _valid(value)
        case _:
            return value
