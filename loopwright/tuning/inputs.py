"""Decides which nests are worth measuring, and on what inputs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from loopwright.analysis.nests import Found
from loopwright.errors import InputError
from loopwright.frontend.program import Program
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.ir.refusal import Refusal
from loopwright.measure import launch, units
from loopwright.measure.bench import Bench
from loopwright.measure.capture import Capture, Profile
from loopwright.measure.generate import Generator
from loopwright.measure.harness import RunFailed
from loopwright.measure.sizes import USUAL_WORK, Values
from loopwright.measure.toolchain import BuildFailed, Library, OutOfTime, Toolchain
from loopwright.tuning.request import Request

_COLD = 0.03  # of the time in all nests
_PROFILING = 0.2  # of the budget, for each run of the program
_SLOWEST_CALL = 1 / 25  # of the budget: beyond it, too few variants could be measured
_CHOSEN_CALL = 1 / 100  # of a nest's time: chosen sizes shrink until a call takes no more
_ATTEMPTS = 3
_AMPLE = 20.0  # seconds for a nest; with fewer, chosen sizes are smaller
_LONGEST_RUN = 3600.0


class Unmeasurable(Exception):
    """With the reason to give for keeping the original."""


@dataclass(slots=True)
class Subject:
    """A nest that is to be tuned."""

    found: Found
    nest: Nest
    outline: Outline
    generator: Generator
    profile: Profile = field(default_factory=Profile)
    built: Library | None = None  # the original
    skipped: str | None = None


def subjects_of(found: list[Found], request: Request) -> tuple[list[Subject], dict[int, Refusal]]:
    """And, by the id of their `Found`, why the others cannot be run by themselves."""
    subjects, refused = [], {}
    for each in found:
        if each.nest is not None:
            try:
                outline = each.outline()
                subjects.append(
                    Subject(each, each.nest, outline, Generator(each.nest, outline, request.options.args))
                )
            except Refusal as refusal:
                refused[id(each)] = refusal
    known = {name for subject in subjects for name in subject.generator.names}
    for name in request.options.args if subjects else ():
        if name not in known:
            listed = f"the loops take {', '.join(sorted(known))}" if known else "the loops take none"
            raise InputError(f"--arg {name} names no input; {listed}; a macro is set with -D", request.name)
    return subjects, refused


class Inputs:
    def __init__(self, toolchain: Toolchain, program: Program, request: Request, deadline: float) -> None:
        self._toolchain, self._program, self._request = toolchain, program, request
        self.deadline = deadline  # moves later by the time that the user's own build takes
        self._budget = min(request.options.seconds, _LONGEST_RUN)
        self.notes: list[str] = []

    def capture(self, subjects: list[Subject]) -> None:
        """Builds the harness, and fills in the subjects' profiles where there is a program to run."""
        options, toolchain = self._request.options, self._toolchain
        has_main = self._program.unit.definition("main") is not None and not self._program.fragment
        if not (options.run or (has_main and not options.args)):
            toolchain.build_harness()
            return
        capture = Capture(toolchain, self._program.source, [(s.nest, s.outline) for s in subjects])
        started = time.monotonic()
        builds: list[Callable[[], launch.UserProgram | None]] = [
            toolchain.build_harness,
            partial(self._build, capture, has_main),
        ]
        program = toolchain.together(builds)[1]
        if program is None:
            return
        if options.build:
            self.deadline += time.monotonic() - started
        allowed = _PROFILING * self._budget
        outcome = capture.profile(program, allowed)
        if outcome.status == "timeout":
            self.notes.append(
                f"The program was stopped after {allowed:.3g} s; a larger --budget lets it run longer."
            )
        elif outcome.status != "ok":
            said = (
                outcome.stderr.decode(errors="replace").strip().splitlines()[-1:]
                if outcome.status == "failed"
                else []
            )
            self.notes.append(
                f"The program {outcome.describe()}{''.join(f' ({line[:200]})' for line in said)}."
            )
        total = sum(profile.seconds for profile in capture.profiles)
        wanted = []
        for at, (subject, profile) in enumerate(zip(subjects, capture.profiles, strict=True)):
            subject.profile = profile
            if outcome.status == "crashed" and any(shape.unfinished for shape in profile.shapes):
                subject.skipped = f"the original crashes: the program {outcome.describe()} while in this nest"
            elif outcome.status == "ok" and total and profile.seconds < _COLD * total:
                share = (
                    f"takes {profile.seconds / total:.1%} of all loops' time"
                    if profile.shapes
                    else "is never reached"
                )
                subject.skipped = f"it {share} when the program is run" + "; --line picks it out" * bool(
                    profile.shapes
                )
            elif not profile.shapes:
                profile.problem = "the program did not reach it"
            elif profile.shapes[0].each > _SLOWEST_CALL * self._budget:
                slow = profile.shapes[0]
                taken = f"{'over ' * slow.unfinished}{slow.each:.2g} s"
                profile.problem = f"a call with {slow} takes {taken}, too long for this budget"
            else:
                wanted.append(at)
        originals = [partial(self._original, subjects[at], f"nest{at}.so") for at in wanted]
        wanted = [at for at, built in zip(wanted, toolchain.together(originals), strict=True) if built]
        if wanted:
            capture.snapshot(program, wanted, 1.5 * allowed, hurry=outcome.seconds > allowed / 4)

    def _build(self, capture: Capture, has_main: bool) -> launch.UserProgram | None:
        request, toolchain = self._request, self._toolchain
        if request.options.run:
            file = request.folder / Path(request.name).name
            return launch.by_commands(
                toolchain, capture.instrumented(), file, request.options.build, request.options.run, has_main
            )
        try:
            return launch.own_main(toolchain, capture.instrumented(), request.folder, self._budget / 3)
        except BuildFailed as failure:
            self.notes.append(
                f"The file does not build by itself ({failure}); --build and --run would give real inputs."
            )
            return None

    def _original(self, subject: Subject, name: str) -> bool:
        try:
            source = units.nest_unit(subject.outline, subject.nest.site.text)
            subject.built = self._toolchain.library(source, "timed", self.deadline, name)
        except (BuildFailed, OutOfTime):
            return False
        return True

    def bench(self, subject: Subject, deadline: float) -> tuple[Bench, Values, str]:
        """A bench for the nest, the sizes that it times, and where they came from."""
        toolchain, generator = self._toolchain, subject.generator
        try:
            setup = self._setup(generator, deadline)
            bench = Bench(toolchain, subject.nest, subject.outline, subject.built, deadline)
        except BuildFailed as failure:
            raise Unmeasurable(f"it does not compile by itself, so it cannot be timed: {failure}") from None
        patience = max((deadline - time.monotonic()) / 4, 0.2)
        try:
            values, origin = self._time_on(bench, subject, setup, deadline, min(patience, _LONGEST_RUN))
            if setup is not None:
                bench.also_check(
                    generator.awkward(setup), deadline, min(patience, 2 + 10 * bench.track.seconds)
                )
        except BaseException:
            bench.close()
            raise
        if not bench.random:
            origin += "; no random inputs could be made, so outputs were checked on these alone"
        return bench, values, origin

    def _setup(self, generator: Generator, deadline: float) -> Library | None:
        with suppress(BuildFailed):
            return self._toolchain.library(generator.source, "helper", deadline)
        return None

    def _time_on(
        self, bench: Bench, subject: Subject, setup: Library | None, deadline: float, patience: float
    ) -> tuple[Values, str]:
        profile, generator = subject.profile, subject.generator
        if profile.inputs:
            try:
                bench.time_on(profile.inputs, deadline, patience)
                values = generator.sizes.at(generator.sizes.scale_for(USUAL_WORK))
                values.named |= profile.shapes[0].sizes
                return (
                    values,
                    f"captured from the program: {'; '.join(given.description for given in profile.inputs)}",
                )
            except RunFailed as failure:
                profile.problem = f"its snapshot did not replay ({failure.detail})"
        advice = "give real inputs with --run, or sizes with --arg"
        if setup is None:
            raise Unmeasurable(f"{profile.problem or 'inputs for it could not be made up'}; {advice}")
        sizes, left = generator.sizes, deadline - time.monotonic()
        work, varies = USUAL_WORK * min(left / _AMPLE, 1), bool(sizes.free or sizes.irregular)
        for attempts_left in reversed(range(_ATTEMPTS if varies else 1)):
            values = sizes.at(sizes.scale_for(work))
            given = generator.input(setup, values, 0, signed=False)
            described = given.description or "as declared"
            try:
                bench.time_on([given], deadline, patience)
            except RunFailed as failure:
                if failure.status == "timeout" or not attempts_left:
                    cause = f"the original fails on made-up inputs (sizes {described}): {failure.detail}"
                    raise Unmeasurable(f"{cause}; {advice}") from None
                work /= 64  # where the extents are a guess, smaller sizes may stay within the arrays
                continue
            affordable = left * _CHOSEN_CALL
            if bench.track.seconds <= affordable:
                break
            work *= affordable / bench.track.seconds / 2
        source = "chosen by Loopwright" if sizes.free or not generator.given else "from --arg"
        because = f" (not the program's: {profile.problem})" if profile.problem else ""
        return values, f"random data, with sizes {source}: {described}{because}"
