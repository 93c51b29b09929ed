"""One porting job, from source to folder."""

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from loopwright.analysis.nests import FoundNest
from loopwright.errors import DISK_FULL
from loopwright.ir.refusal import Refusal
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.platforms.base import Platform
from loopwright.measure.platforms.port_folder import Host, folder, ported_file
from loopwright.measure.timing.paired_timing import MIN_GAIN
from loopwright.sandbox import Runner
from loopwright.tuning import payoff
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.candidates.ports.designs import port_kernel, portable_forms, report_refusal
from loopwright.tuning.candidates.ports.openmp import check_threadable, port_threads
from loopwright.tuning.candidates.ports.outcome import PortContext, Ported, start_of, verdict
from loopwright.tuning.candidates.ports.regions import entry_name
from loopwright.tuning.distributed import Batch, Peers
from loopwright.tuning.headers import gather
from loopwright.tuning.jobs.port_readme import readme, umbrella
from loopwright.tuning.load_source import LoadedSource, asked_compiler, open_request, target_of
from loopwright.tuning.observer import Observer
from loopwright.tuning.preparation.prepared_file import PreparedFile, with_platforms
from loopwright.tuning.program.capturing import PORT_BUDGET, Capturer
from loopwright.tuning.reports import bare_report, to_report, without_patch
from loopwright.tuning.request import Request
from loopwright.tuning.result import LoopReport, Measurement, Preparation, Result
from loopwright.tuning.tasks import TuningTask

_UNLIMITED = 7 * 86400.0  # seconds
Work = Callable[[float], Ported]  # ports one nest by a deadline


def port(
    request: Request,
    runner: Runner,
    observer: Observer,
    recorded: Sequence[Measurement] = (),
    peers: Peers | None = None,
    batch: Batch | None = None,
) -> Result:
    """`recorded` are the job's measurements so far. A `batch` is only measured, for another worker."""
    if request.options.seconds == math.inf:  # the platforms and the nests get shares of it
        request = request.with_options(budget=_UNLIMITED)
    options, started = request.options, time.monotonic() - request.spent
    request, platforms = with_platforms(request, runner)
    opened = open_request(request, runner)
    target = target_of(request, opened.program, runner)
    observer.started(target)
    with runner.scratch() as scratch:
        toolchain = Toolchain(opened.program.compiler, runner, scratch, request.options.threads)
        host = _host(request, opened, runner)
        prepared = PreparedFile(request, opened, platforms, runner, toolchain)
        if prepared.changed:
            host = replace(host, source=prepared.opened.program.source, compared=prepared.comparisons())
            started = time.monotonic() - request.spent  # else many functions' rules could use up the budget
        check = BuildCheck(opened.program, runner)
        deadline = started + (batch.seconds if batch else options.seconds)
        # Rules are chosen against the clock, so another worker might prepare the function in another way.
        helpers = peers if peers and not prepared.changed else Peers()
        rows, told = partial(prepared.as_timed, recorded), prepared.observing(observer)
        shared = PortContext(
            prepared.request,
            platforms[0],
            toolchain,
            host,
            target,
            told,
            lambda _: None,
            check,
            rows,
            helpers,
            batch,
        )
        return _port(prepared, platforms, shared, observer, deadline)


def _port(
    prepared: PreparedFile,
    platforms: Sequence[Platform],
    shared: PortContext,
    observer: Observer,
    deadline: float,
) -> Result:
    """Ports every nest to each platform in turn. `shared` has what the platforms' settings have in common."""
    request, opened, toolchain, host = prepared.request, prepared.opened, shared.toolchain, shared.host
    runner, batch = toolchain.runner, shared.batch
    options, names = request.options, [platform.name for platform in platforms]
    tasks, unrunnable = prepared.tasks()
    nests = [task for task in tasks if not task.parts]
    runs = [task for task in tasks if task.parts]

    def progress(platform: str, activity: str) -> None:
        runner.check()
        done = 1 - (deadline - time.monotonic()) / options.seconds
        observer.progressed(min(done, 1), f"{platform}: {activity}")

    ported: dict[str, list[Ported]] = {}
    capturer = Capturer(toolchain, opened.program, request, deadline + PORT_BUDGET)
    progress(options.to or "", "finding inputs")
    capturer.capture([*nests, *runs])
    deadline, notes = capturer.deadline - PORT_BUDGET, [*prepared.notes, *capturer.notes]
    if batch:
        nests, runs = ([s for s in each if s.place == batch.place] for each in (nests, runs))
    for at, (name, platform) in enumerate(zip(names, platforms, strict=True)):
        notes += [f"Missing for {name}: {lack}." for lack in platform.tools.missing]
        if platform.tools.runs:
            platform.prepare(toolchain.folder)
        launcher = platform.launcher() if platform.tools.runs else ()
        launching = toolchain.launching(launcher, platform.environment(), platform.threads)
        setting = replace(shared, platform=platform, toolchain=launching, progress=partial(progress, name))
        share = (deadline - time.monotonic()) / (len(names) - at)
        done = _port_all(nests, runs, setting, time.monotonic() + share, {Path(host.name).stem})
        ported[name] = _worthwhile([replace(each, report=prepared.report(each.report)) for each in done])
    known = {id(task.found) for task in nests}
    others = [_unread(found, unrunnable.get(id(found))) for found in opened.found if id(found) not in known]
    reports = [*(each.report for name in names for each in ported[name]), *map(prepared.report, others)]
    reports.sort(key=lambda report: report.line)
    for function, exploration in prepared.explorations(reports).items():
        observer.explored(function, exploration)
    every = [each for name in names for each in ported[name]]
    preparations = prepared.preparations([report.function for report in reports if report.recommended])
    files, text = _written(prepared, preparations, host, platforms, ported)
    notes += [*_notes(reports), *verdict(every)]
    speedup = payoff.speedup(reports, start_of(every))
    return Result(
        speedup, "", tuple(reports), shared.target, text, tuple(notes), prepared.model, files, preparations
    )


def _written(
    prepared: PreparedFile,
    preparations: Sequence[Preparation],
    host: Host,
    platforms: Sequence[Platform],
    ported: Mapping[str, list[Ported]],
) -> tuple[dict[str, bytes], bytes]:
    """Returns the port's folder, and the user's file as it is ported to the first platform."""
    files: dict[str, bytes] = {}
    texts = []
    for platform in platforms:
        written = [each for each in ported[platform.name] if each.region]
        regions, functions = [e.region for e in written if e.region], [e.report.function for e in written]
        compared = {name: found for name, found in host.compared.items() if name in functions}
        restored, old_bodies = prepared.restored(functions), prepared.old_bodies(functions)
        own = replace(host, compared=compared, restored=restored, old_bodies=old_bodies)
        texts.append(ported_file(own, regions, platform))
        if written:
            made = folder(own, regions, platform)
            steps = [each for each in preparations if each.function in functions]
            made["README.md"] = readme(own, written, platform, steps)
            prefix = f"{platform.name}/" if platforms[1:] else ""
            files |= {prefix + path: text for path, text in made.items()}
    if platforms[1:] and files:
        files |= umbrella([each.name for each in platforms if f"{each.name}/Makefile" in files])
    return files, texts[0]


def _host(request: Request, opened: LoadedSource, runner: Runner) -> Host:
    """Describes the user's file. Its headers are read before any of the user's code has run."""
    program, gathered = opened.program, gather(request, request, runner)
    directory, _, name = gathered.name.rpartition("/")
    name = re.sub(r"[^A-Za-z0-9_.+-]|^[.-]", "_", name) + ("" if name.endswith(".c") else ".c")
    plain = re.fullmatch(r"[\w./+-]*", directory, re.ASCII)
    flags = gathered.flags if plain else (*gathered.flags, "-iquote", directory)
    whole = not program.fragment
    return Host(
        program.source,
        f"{directory}/{name}" if directory and plain else name,
        asked_compiler(request),
        gathered.files | ({} if plain else {f"{directory}/.keep": b""}),
        flags,
        whole,
        whole and program.unit.definition("main") is not None,
        request.options.reassociate or any(each.nest and each.nest.reassociate for each in opened.found),
    )


def _unread(found: FoundNest, refusal: Refusal | None) -> LoopReport:
    report = bare_report(found, "it cannot be ported")
    return replace(report, refusals=(*report.refusals, to_report(refusal))) if refusal else report


def _port_all(
    nests: Sequence[TuningTask],
    runs: Sequence[TuningTask],
    setting: PortContext,
    deadline: float,
    taken: set[str],
) -> list[Ported]:
    """Ports adjacent nests together where that is possible, and otherwise each by itself."""
    name = setting.platform.name
    done: list[Ported] = []
    waiting: list[tuple[TuningTask, Work]] = []
    covered: set[int] = set()
    for task in (*runs, *nests):
        if id(task) in covered or (task.parts and all(part.skipped for part in task.parts)):
            continue
        if task.skipped and not task.parts:
            done.append(Ported(bare_report(task.found, task.skipped, platform=name)))
            continue
        own = set(taken)
        try:
            waiting.append((task, _work(task, entry_name(task, name, own), setting)))
        except Refusal as refusal:
            done += [] if task.parts else [report_refusal(task, name, refusal)]
            continue
        taken |= own
        covered |= set(map(id, task.parts))
    for at, (task, work) in enumerate(waiting):
        setting.progress(task.where)
        now = time.monotonic()
        due = now + max(deadline - now, 0) / (len(waiting) - at)
        try:
            ported = work(due)
        except OSError as error:
            if error.errno not in DISK_FULL or not any(each.region for each in done):
                raise
            reason = f"there was no room to port it: {error.strerror}"
            done.append(Ported(bare_report(task.found, reason, platform=name)))
            continue
        apart = task.parts and not ported.region and not setting.batch
        done += _port_all(task.parts, (), setting, due, taken) if apart else [ported]
    return done


def _work(task: TuningTask, name: str, setting: PortContext) -> Work:
    """Raises Refusal at once for a nest that the platform cannot take."""
    if setting.platform.name == "openmp":
        check_threadable(task)
        return partial(port_threads, task, name, setting)
    return partial(port_kernel, task, portable_forms(task, name, setting.platform), setting)


def _worthwhile(ported: list[Ported]) -> list[Ported]:
    """A nest that is slower with its transfers stays as it is, unless nothing would then be ported."""
    if not any((each.report.speedup or 0) > MIN_GAIN for each in ported):
        return ported
    reason = "ported, it is no faster than the original"
    return [
        Ported(without_patch(each.report, reason)) if each.region and (each.report.speedup or 1) < 1 else each
        for each in ported
    ]


def _notes(reports: Sequence[LoopReport]) -> list[str]:
    notes = [] if reports else ["No loop was found."]
    if any(candidate.status == "wrong" for report in reports for candidate in report.candidates):
        notes.append("A design was wrong and is not used. That is a bug in Loopwright.")
    return notes
