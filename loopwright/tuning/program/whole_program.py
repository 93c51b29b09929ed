"""Tunes a whole program: finds its hot files, tunes each, and tries the patch on the rebuilt program."""

import shlex
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from loopwright.backends.c.patch import unified_diff
from loopwright.errors import InputError
from loopwright.frontend.source.compile_commands import Compilation, by_relevance
from loopwright.frontend.source.compiler import Compiler
from loopwright.measure.build.toolchain import BuildFailed
from loopwright.measure.check.transcripts import Transcript, difference, is_steady, without_digests
from loopwright.measure.profile.project import Project
from loopwright.measure.profile.project_folders import project_scope
from loopwright.measure.profile.sampling import Sampler
from loopwright.measure.reading import Reading
from loopwright.measure.timing.paired_timing import Comparison, is_gain, time_in_turns
from loopwright.measure.verdict import Verdict
from loopwright.sandbox import Runner, open_view
from loopwright.tuning.observer import Observer
from loopwright.tuning.program.capturing import LONGEST_RUN
from loopwright.tuning.request import DEFAULT_BUDGET, Options, Request, build_options
from loopwright.tuning.result import Result

_HOT = 0.03  # of the samples
_MAX_FILES = 5
_BUDGET, _LEAST_BUDGET = 2 * DEFAULT_BUDGET, 8.0  # seconds: the default for all files, and the least for one
_LEAST_SAMPLES = 10
_MORE_PROFILES, _SHORT_RUN = 5, 1.0  # seconds
_LEAST_ROUNDS = 3  # fewer could not tell what varies between runs of the original
_USUAL_SECONDS = 20.0  # for rounds that narrow the interval
_DOUBT_SECONDS = 60.0  # for rounds that could change the verdict
_MIN_GAIN = 1.02
_EXACT = "-fno-fast-math -ffp-contract=off"
_TUNING = 0.1, 0.8  # the overall progress at which tuning the files starts, and ends

TuneFile = Callable[[Request, Observer], tuple[dict[str, Any], Result]]


@dataclass(slots=True)
class HotFile:
    name: str  # from the user's folder
    share: float  # of the program's processor time
    functions: Mapping[str, float]  # the hot ones, with their shares
    compilations: Sequence[Compilation]  # the first is timed, and the patch holds for all
    source: bytes
    rewritten: bytes
    job: dict[str, Any] | None = None
    error: str | None = None


@dataclass(slots=True)
class ProgramResult:
    files: list[HotFile]
    reason: str = ""  # how the patch was confirmed, or why the original stays
    accepted: bool = False
    speedup: float = 1.0  # from end to end; the measured figure, even where it is too small to accept
    interval: tuple[float, float] | None = None
    seconds: tuple[float, float] | None = None  # before and after
    runs: int = 0  # of each
    notes: list[str] = field(default_factory=list)

    @property
    def changed(self) -> list[HotFile]:
        return [file for file in self.files if file.rewritten != file.source]

    @property
    def patch(self) -> str:
        files = self.changed if self.accepted else []
        return "".join(unified_diff(file.source, file.rewritten, file.name) for file in files)


def tune_program(
    root: Path,
    options: Options,
    database: Sequence[Compilation],
    runner: Runner,
    observer: Observer,
    tune_file: TuneFile,
) -> ProgramResult:
    """`options.cflags` are added to each file's own. `tune_file` runs and records one job."""
    assert options.run is not None
    with open_view(project_scope(root.resolve(), options.build or "", options.run)) as view:
        observer.progressed(0, "building the program")
        project = Project(view, runner, options.run, options.threads)
        compiled = _first_build(project, options, database)
        observer.progressed(_TUNING[0] / 2, "profiling it")
        sampler = Sampler(Runner(view), view.scratch, next(iter(compiled.values()))[0].split()[0])
        outcome, first = project.run(LONGEST_RUN, environment=sampler.environment)
        files = _hot_files(project, sampler, compiled)
        for _ in range(_MORE_PROFILES):  # the samples of short runs add up
            if files is None and outcome.status == "ok" and first.seconds < _SHORT_RUN:
                project.run(LONGEST_RUN, environment=sampler.environment)
                files = _hot_files(project, sampler, compiled)
        said = outcome.stderr.decode(errors="replace").strip().splitlines()[-1:]
        if outcome.status not in ("ok", "failed") or (outcome.status == "failed" and not files):
            ending = first.ending + "".join(f": {line[:200]}" for line in said)
            raise InputError(f"the --run command {ending}{view.explain(outcome)}")
        result = ProgramResult(files or [])
        if outcome.status != "ok":
            result.notes.append(f"The program {first.ending}{view.explain(outcome)}.")
        if files is None:
            raise InputError(
                "the run gave too few samples: make it run for a second or more, linked dynamically"
            )
        _tune_files(project, files, options, first.seconds, observer, tune_file)
        if not files:
            result.reason = f"no C file of the build takes {_HOT:.0%} of the program's time"
        elif not result.changed:
            result.reason = "no loop of its hot files was made faster"
        else:
            _Trial(project, result, observer, 10 * first.seconds + 30).run()
        return result


def _first_build(
    project: Project, options: Options, database: Sequence[Compilation]
) -> dict[Path, list[Compilation]]:
    if options.build:
        project.build_command = project.moved(options.build)
        project.watch_cmake()
    else:
        project.build_from(database, Compiler.of("cc", options.cflags, project.root).link_flags)
    try:
        seen = project.build(everything=True)
    except BuildFailed as failure:
        if options.build:
            raise InputError(f"the --build command {failure}") from None
        raise InputError(f"compiling and linking the database's files {failure}; give --build") from None
    # A build that names its compiler by a path is not seen, and then the database speaks for it.
    listed = (
        Compilation(Path(project.moved(str(c.file))), Path(project.moved(str(c.folder))), words)
        for c in database
        for words in [tuple(map(project.moved, c.words))]
    )
    compiled: dict[Path, list[Compilation]] = {}
    for each in (*by_relevance(seen, options.run), *by_relevance(listed, options.run)):
        if each.file.is_relative_to(project.folder):
            compiled.setdefault(each.file, []).append(each)
    # A generated file is not the user's to patch.
    own = {
        file: c for file, c in compiled.items() if (project.root / file.relative_to(project.folder)).is_file()
    }
    if not own:
        raise InputError(
            "the build was not seen to compile any C file of this folder; it must run cc, gcc or clang by"
            " name, on paths within the folder. Otherwise give --compile-commands, and build with -g"
        )
    return own


def _hot_files(
    project: Project, sampler: Sampler, compiled: Mapping[Path, Sequence[Compilation]]
) -> list[HotFile] | None:
    """The files that take the most time, or None if the run was too short to tell."""
    counts, total = sampler.counts(project.folder, compiled, project.view.holds)
    if total < _LEAST_SAMPLES:
        return None
    by_file: Counter[Path] = Counter()
    for (file, _), count in counts.items():
        by_file[file] += count
    files = []
    for file, count in by_file.most_common(_MAX_FILES):
        if count >= _HOT * total:
            hot = {
                name: n / total for (f, name), n in counts.most_common() if f == file and n >= _HOT * total
            }
            name, source = str(file.relative_to(project.folder)), project.view.read(file)
            files.append(HotFile(name, count / total, hot, compiled[file], source, source))
    return files


class _Part(Observer):
    """Shows one file's job as a part of the whole."""

    def __init__(self, whole: Observer, start: float, length: float, name: str) -> None:
        self._whole, self._start, self._length, self._name = whole, start, length, name

    def progressed(self, fraction: float, activity: str) -> None:
        self._whole.progressed(self._start + fraction * self._length, f"{self._name}: {activity}")


def _tune_files(
    project: Project,
    files: Sequence[HotFile],
    options: Options,
    seconds: float,
    observer: Observer,
    tune_file: TuneFile,
) -> None:
    start, end = _TUNING
    for file in files:
        part, budget = file.share / sum(other.share for other in files), None
        if options.budget is not None:
            budget = max(options.budget * part, min(_LEAST_BUDGET, options.budget / len(files)))
        elif options.mode != "exhaustive":
            budget = max(_BUDGET * part, _LEAST_BUDGET)
        commands: dict[str, Any] = {"build": project.build_command, "run": project.run_command}
        folder = (project.folder / file.name).parent
        try:
            builds = dict.fromkeys(_build_of(each, options.cflags) for each in file.compilations)
            asked = replace(options, budget=budget, **build_options(builds) | commands)
            request = Request(
                file.source, file.name, folder, project.folder, asked, rehearsal=seconds, view=project.view
            )
            progress = _Part(observer, start, part * (end - _TUNING[0]), file.name)
            file.job, result = tune_file(request, progress)
            file.rewritten = result.rewritten
        except InputError as error:
            file.error = str(error).replace(f"{project.folder}/", "")
        project.write({file.name: file.source})
        start += part * (end - _TUNING[0])


def _build_of(compilation: Compilation, extra_flags: str) -> tuple[str, str]:
    """The compiler and its flags, without what the build links with, which is of no use to one file."""
    cc, flags = compilation.split()
    own = Compiler.of(cc, flags, compilation.folder)
    flags = shlex.join([*own.code_flags, *own.warning_flags, *own.preprocessor_flags])
    return cc, f"{flags} {extra_flags}".strip()


class _Trial:
    """Builds the program with and without the patch, and runs the two in turn."""

    def __init__(self, project: Project, result: ProgramResult, observer: Observer, limit: float) -> None:
        self._project, self._result, self._observer, self._limit = project, result, observer, limit
        self._before: list[Transcript] = []
        self._after: list[Transcript] = []

    def run(self) -> None:
        result = self._result
        try:
            self._observer.progressed(_TUNING[1], "rebuilding the program with the patch")
            self._build_both()
            result.accepted, result.reason = self._verdict(self._time())
        except BuildFailed as failure:
            result.reason = f"with the patch, the build {failure}"

    def _build_both(self, flags: str = "") -> None:
        project, changed = self._project, self._result.changed
        project.write({file.name: file.source for file in changed})
        project.build(everything=bool(flags), flags=flags)
        project.set_aside()
        project.write({file.name: file.rewritten for file in changed})
        project.build(flags=flags)

    def _time(self) -> Verdict:
        comparison, started = Comparison(), time.monotonic()
        runs = partial(self._run, self._before, True), partial(self._run, self._after, False)
        time_in_turns(
            *runs, [comparison], started + _USUAL_SECONDS, started + _DOUBT_SECONDS, least=_LEAST_ROUNDS
        )
        result, verdict = self._result, comparison.verdict("from end to end")
        result.speedup, result.interval = verdict.speedup or 1.0, verdict.interval
        result.runs = len(self._before)
        result.seconds = median(verdict.baseline_samples), median(verdict.samples)
        return verdict

    def _run(self, transcripts: list[Transcript], aside: bool) -> list[Reading]:
        self._observer.progressed(
            0.9, f"timing the program with and without the patch, round {len(transcripts) + 1}"
        )
        transcripts.append(self._project.run(self._limit, aside)[1])
        return [Reading(transcripts[-1].seconds)]

    def _verdict(self, timing: Verdict) -> tuple[bool, str]:
        if _first_difference(self._before, self._after):
            # The compiler may fuse other multiplies and adds, and a program can magnify that without limit.
            self._observer.progressed(0.95, "the output differs; comparing builds without fused arithmetic")
            self._build_both(_EXACT)
            originals = [self._project.run(self._limit, aside=True)[1] for _ in range(_LEAST_ROUNDS)]
            if exactly := difference(originals, self._project.run(self._limit)[1]):
                return False, f"with the patch the program behaves differently: {exactly}"
            before, after = (list(map(without_digests, runs)) for runs in (self._before, self._after))
            if moved := _first_difference(before, after):
                return False, (
                    f"at your flags the patched program rounds differently, and magnifies that: {moved};"
                    f" built with {_EXACT}, the two agree"
                )
        if not is_gain(timing, _MIN_GAIN, sure=1):
            return False, "the loops are faster, but the whole program shows no gain beyond the noise"
        return True, self._describe_outputs()

    def _describe_outputs(self) -> str:
        """Says how closely an accepted patch's output matches the original's."""
        if slight := _first_difference(self._before, self._after, exactly=True):
            self._result.notes.append(f"At your own flags the output is not identical: {slight}.")
            return "its exit status is the same, and its output differs only by rounding or in timings"
        if not is_steady(self._before):
            return "its exit status is the same, and it has no steady output to compare"
        if any(run.outputs != self._before[0].outputs for run in self._before):
            self._result.notes.append("What varies between runs of the original was not compared.")
        return "its exit status and output are the same"


def _first_difference(
    before: Sequence[Transcript], after: Sequence[Transcript], exactly: bool = False
) -> str | None:
    return next(filter(None, (difference(before, run, exactly) for run in after)), None)
