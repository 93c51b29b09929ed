"""One tuning job, from source to patch."""

import math
from collections.abc import Sequence
from dataclasses import replace

from loopwright.backends.c.patch import apply_rewrites, unified_diff
from loopwright.measure.timing.paired_timing import BUSY
from loopwright.sandbox import Runner
from loopwright.tuning import payoff
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.distributed import Peers
from loopwright.tuning.jobs.measured import MeasuredJob
from loopwright.tuning.jobs.static import StaticJob
from loopwright.tuning.load_source import open_request, target_of
from loopwright.tuning.observer import Observer
from loopwright.tuning.reports import Tuned, bare_report, to_report
from loopwright.tuning.request import Request
from loopwright.tuning.result import Measurement, Result
from loopwright.tuning.tasks import tasks_of


def tune(
    request: Request,
    runner: Runner,
    observer: Observer,
    recorded: Sequence[Measurement] = (),
    peers: Peers | None = None,
) -> Result:
    """`recorded` are this job's measurements from an earlier attempt, which are not repeated."""
    static = request.options.mode == "static"
    job = (
        StaticJob(request, runner, observer)
        if static
        else MeasuredJob(request, runner, observer, recorded, peers or Peers())
    )
    # The other modes read everything, since the hot nest may be the last.
    opened = open_request(request, runner, request.options.seconds / 4 if static else math.inf)
    target = target_of(request, opened.program, runner)
    observer.started(target)
    tasks, unrunnable = tasks_of(opened.found, request)
    job.run(opened, tasks, target, BuildCheck(opened.program, runner))
    results = []
    runs = {id(task.parts[-1].found): id(task.found) for task in tasks if task.parts}
    for found in opened.found:
        tuned = job.tuned.get(id(found)) or Tuned(bare_report(found, "it cannot be rewritten"))
        if id(found) in unrunnable and not static:
            refusals = (*tuned.report.refusals, to_report(unrunnable[id(found)]))
            tuned = Tuned(replace(tuned.report, refusals=refusals, reason="it cannot be timed by itself"))
        results.append(tuned)
        if run := job.tuned.get(runs.get(id(found), 0)):
            results.append(run)
    results += job.spanning
    text = job.patched or apply_rewrites(opened.program.source, job.rewrites())
    reports = tuple(tuned.report for tuned in results)
    notes = list(job.notes)
    if opened.unread_from:
        notes.append(
            f"The budget ended before the functions from line {opened.unread_from} on were read; "
            "raise --budget, or pick one out with --function."
        )
    if not reports:
        notes.append("No loop was found.")
    if any("parallel(" in (report.recommended or "") for report in reports):
        notes.append("Build with -fopenmp; without it, the patched loops run on one thread.")
        notes.append("Run with OMP_PROC_BIND=true; without it, the first milliseconds may be on one core.")
    if any(BUSY in (each.detail or "") for report in reports for each in report.candidates[:1]):
        notes.append(
            "Other work ran on this machine. The time spent waiting for a core was taken out of the timings,"
            " and their intervals were widened."
        )
    notes += filter(None, (report.rounding for report in reports))
    if job.flags:
        notes.append(f"Build with {' '.join(job.flags)}")
    if opened.program.fragment:
        notes.append(
            "In a bare loop, a scalar that each iteration assigns before reading is taken for a temporary."
        )
    assembly = None
    if job.reorderer:
        assembly, note = job.reorderer.deliver(text, job.flags, reports)
        notes.append(note)
    speedup = payoff.speedup(reports)
    patch = unified_diff(request.source, text, request.name)
    return Result(
        speedup, patch, reports, target, text, tuple(notes), job.model, flags=job.flags, assembly=assembly
    )
