"""Stored rows as the JSON that users see."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields

from loopwright.service.history import comparing, evidence
from loopwright.service.json_values import Json, iso_time, sanitize
from loopwright.store.job_spec import Spec
from loopwright.store.jobs import LOOP_COLUMNS, Job, JobHead, LoopHead
from loopwright.store.measurements import StoredMeasurement
from loopwright.store.tables import LOCAL_USER
from loopwright.store.text import decode
from loopwright.tuning.request import KINDS, Request
from loopwright.tuning.result import Candidate, LoopReport, Measurement, Result


def job_document(job: Job, patch: bytes, so_far: list[Json], waiting: str | None) -> Json:
    """Until the job has a result, its loops are `so_far`, which `ranking` builds."""
    document = sanitize(
        {
            **_common(job, _loop_heads(job)),
            "function": job.function,
            "started": iso_time(job.started),
            "finished": iso_time(job.finished),
            "attempt": job.attempt,
            "progress": job.progress,
            "activity": job.activity,
            "waiting": waiting,
            "options": job.spec["options"],
            "machine": job.machine,
            "patch": decode(patch),
            "model": None,
            "preparations": [],
            "flags": [],
            **(job.result or {}),
            "children": [],
            "fastest": None,
        }
    )
    return document if job.result else document | {"loops": so_far, "notes": []}


def result_columns(result: Result) -> Json:
    """The columns that a result sets in its job's row. The result's files are stored as artifacts."""
    files = ("patch", "rewritten", "folder", "assembly")
    report = {name: value for name, value in asdict(result).items() if name not in files}
    return {
        "progress": 1.0,
        "speedup": report.pop("speedup"),
        "machine": report.pop("machine"),
        "result": report,
    }


def unsaved_document(request: Request, target: str, started: float, result: Result) -> Json:
    """The document of a command's job that the database does not hold, and that therefore has no id."""
    options = request.options
    job = Job(
        number=0, id="", origin="command", owner=LOCAL_USER, parent=None, target=target, queue=target,
        file=request.name, function=options.function, mode=options.mode, state="done", attempt=1,
        activity=None, created=started, started=started, finished=time.time(), error=None, cached_from=None,
        spec=Spec(None, {}, options).to_json(), **result_columns(result),
    )  # fmt: skip
    return job_document(job, result.patch.encode(errors="surrogateescape"), [], None) | {"id": None}


def parent_document(job: Job, children: Sequence[tuple[Job, str | None]]) -> Json:
    """Compares a parent job's children. Each child comes with the reason why it waits."""
    rows = [_child(*child) for child in children]
    waiting = by_target({row["target"]: row["waiting"] for row in rows})
    error = by_target({row["target"]: row["error"] for row in rows}) if job.state == "failed" else None
    fastest, notes = comparing.verdict(rows)
    compared = {"error": error, "children": rows, "fastest": fastest, "notes": notes}
    return job_document(job, b"", [], waiting) | sanitize(compared)


def by_target(sentences: Mapping[str | None, str | None]) -> str | None:
    return "; ".join(f"{target}: {sentence}" for target, sentence in sentences.items() if sentence) or None


def progress_document(job: JobHead, waiting: str | None) -> Json:
    return {"state": job.state, "progress": job.progress, "activity": job.activity, "waiting": waiting}


def job_summary(job: JobHead, loops: Sequence[LoopHead]) -> Json:
    found = ", ".join(dict.fromkeys(loop.function for loop in loops))
    schedules = [loop.recommended for loop in loops if loop.recommended]
    return sanitize(
        {**_common(job, loops), "function": job.function or found or None, "schedules": schedules}
    )


def measurement_document(stored: StoredMeasurement) -> Json:
    where = {"job": stored.job, "target": stored.target, "worker": stored.worker}
    measured = {field.name: getattr(stored.measurement, field.name) for field in fields(Measurement)}
    measured["figures"] = measured["figures"] and asdict(measured["figures"])
    return sanitize({**where, "created": iso_time(stored.created), **measured, "machine": stored.machine})


def _loop_heads(job: Job) -> list[LoopHead]:
    return [LoopHead(*map(loop.get, LOOP_COLUMNS)) for loop in (job.result or {}).get("loops", ())]


def _outcome(job: JobHead, loops: Sequence[LoopHead]) -> Json:
    return {
        "id": job.id,
        "state": job.state,
        "error": job.error,
        "target": job.target,
        "speedup": job.speedup,
        **evidence.of_job(job, loops),
        "cached_from": job.cached_from,
    }


def _common(job: JobHead, loops: Sequence[LoopHead]) -> Json:
    return {
        **_outcome(job, loops),
        "file": job.file,
        "mode": job.mode,
        "origin": job.origin,
        "owner": job.owner,
        "parent": job.parent,
        "created": iso_time(job.created),
    }


def _child(job: Job, waiting: str | None) -> Json:
    loops = job.result["loops"] if job.result else []
    return {
        **_outcome(job, _loop_heads(job)),
        "waiting": waiting,
        "to": job.spec["options"].get("to"),
        "schedules": [loop["recommended"] for loop in loops if loop["recommended"]],
        **comparing.timings(loops),
        "machine": job.machine,
    }


def ranking(measured: Sequence[Measurement], to: str | None) -> list[Json]:
    """Loop reports for a running job, from its measurements so far."""
    nests: dict[tuple[int, str, str, str | None], dict[str, Measurement]] = {}
    # A confirmation replaces the first timing of its schedule.
    for each in sorted(measured, key=lambda each: each.confirmation):
        nests.setdefault((each.line, each.function, each.nest, _platform(each, to)), {})[each.schedule] = each
    return [
        sanitize(
            asdict(LoopReport(function, line, label, candidates=_candidates(found, to), platform=platform))
        )
        for (line, function, label, platform), found in sorted(nests.items())
    ]


def _platform(measured: Measurement, to: str | None) -> str | None:
    names = KINDS[to] if to else (None,)
    return next((name for name in names if f"to({name})" in measured.schedule), names[0])


def _candidates(measured: Mapping[str, Measurement], to: str | None) -> tuple[Candidate, ...]:
    def cost(each: Measurement) -> tuple[bool, float, float]:
        seconds = each.figures and each.figures.seconds
        return each.status != "verified", -(each.speedup or 0.0), seconds or math.inf

    best_first = sorted(measured.values(), key=cost)
    return tuple(
        Candidate(
            rank=rank,
            schedule=each.schedule,
            predicted=each.predicted,
            measured=each.speedup,
            interval=each.interval,
            status=each.status,
            # Every measured schedule has passed the dependence test. A port's guarantee is known at its end.
            guarantee="tested" if to else "proved",
            max_error=each.max_error,
            detail=each.detail,
            figures=each.figures,
        )
        for rank, each in enumerate(best_first, start=1)
    )
