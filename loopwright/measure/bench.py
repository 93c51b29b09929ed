"""Builds, checks and times the variants of one nest."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from loopwright.backends.c.guards import without_cost_limits
from loopwright.backends.c.rewrite import Rewrite
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Knowledge, Outline
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import Build, BuildFailed, Edit, Library, OutOfTime, Toolchain
from loopwright.measure.check.outputs import Outputs, check_limit, has_floating_point, inexact, wrong
from loopwright.measure.harness import MAX_RUN_SECONDS, Harness, Input, RunFailed
from loopwright.measure.inputs.recipe import Assuming
from loopwright.measure.inputs.slices import FirstIterations
from loopwright.measure.specialising import Specialiser
from loopwright.measure.timing.full_size_confirmation import FullSizeCalls
from loopwright.measure.timing.rounds import SCREENING, Rounds, TimedVariant, Timer
from loopwright.measure.verdict import Verdict

_FRESH_STARTS = 3
_FALLING_BACK = '{ void loopwright_note(const char *, double); loopwright_note("fallback", 1); }'
_GUARD_FAILED = Verdict("guard_failed", detail="the timed inputs fail its guard, so the original ran")
_SAME_CODE = Verdict("verified", 1.0, (1.0, 1.0), 0.0, "the same machine code as the original")
_NOT_CUT = Verdict("untested", detail="its outermost loop cannot be stopped where the slice ends")
_NOTHING_KNOWN = Knowledge()
_SAMPLING, _MOST_SAMPLES = 0.02, 50  # seconds for a build of the original on one input, and runs


@dataclass(frozen=True, slots=True)
class Variant:
    text: str
    reassociated: bool = False  # its floating-point results may differ a little
    edit: Edit | None = None  # rewrites the variant's assembly
    serial: bool = True  # false if it may wait for threads or a device

    @staticmethod
    def of(rewrite: Rewrite, reassociated: bool) -> "Variant":
        """The variant tells the harness when its guard fails."""
        return Variant(rewrite.marked(_FALLING_BACK).text, reassociated, serial=not rewrite.threaded)


@dataclass(frozen=True, slots=True)
class _Form:
    """How a build is fitted to the inputs that it will run on."""

    facts: units.Facts = units.NO_FACTS
    first: FirstIterations | None = None


_GENERAL = _Form()  # for any inputs


class Bench:
    """Every variant is checked exactly on random inputs, and within a tolerance on the real ones.

    A winner is also built exactly at the user's own flags and checked on the real inputs. Doing that for
    every variant would halve the number that a budget allows.

    Only the timed builds know what the compiler knows in the nest's file; see measure/specialising.py.
    """

    def __init__(
        self,
        toolchain: Toolchain,
        nest: Nest,
        outline: Outline,
        timed: Library | None,
        deadline: float,
        known: Knowledge = _NOTHING_KNOWN,
    ) -> None:
        """`timed` is the original's timed build, if the caller has built it already."""
        self._toolchain, self._outline, self.folder = toolchain, outline, toolchain.folder
        self._floating = has_floating_point(nest)
        self._nest, self._original = nest, Variant(nest.site.text)
        self._specialiser = Specialiser(toolchain, nest, outline, known)
        self._assuming: Assuming = "file"
        self._form = self._whole_form = _GENERAL  # of the builds for the timer, and for the whole calls
        builds: list[Build] = [] if timed else ["timed"]
        builds += ["exact", "quick"] if self._floating else []
        tasks = [partial(self._library, self._original, build, deadline) for build in builds]
        built = dict(zip(builds, toolchain.together(tasks), strict=True))
        self._timed = timed or built["timed"]
        self._exact, self._quick = built.get("exact", self._timed), built.get("quick", self._timed)
        self._originals = {("timed", _GENERAL): self._timed, ("exact", _GENERAL): self._exact}
        self._outputs = Outputs(nest, outline, self._timed)
        self.timer = Timer([], self._timed)
        self.random: list[Harness] = []
        self.whole: FullSizeCalls | None = None  # the real calls, where the timer holds only slices of them
        self.unfused = False  # variants are used as built exactly, so only the exact check binds them
        self._passed: dict[Variant, TimedVariant] = {}
        self._on_whole: dict[Variant, TimedVariant] = {}  # as built for the whole calls
        self._verdicts = {self._timed.digest: _SAME_CODE}  # identical object code is timed once

    def close(self) -> None:
        for harness in (*self.timer.harnesses, *self.random):
            harness.close()
        if self.whole:
            self.whole.close()

    def keep_whole(self, inputs: Sequence[Input], cost: float) -> None:
        self._whole_form, exact, timed = self._fitted(inputs, self._assuming, None, math.inf)
        outputs = Outputs(self._nest, self._outline, timed)
        self.whole = FullSizeCalls(self._toolchain, inputs, outputs, exact, timed, cost)

    def time_on(
        self,
        inputs: Sequence[Input],
        deadline: float,
        patience: float,
        assuming: Assuming = "file",
        first: FirstIterations | None = None,
    ) -> None:
        """Makes these the timed inputs. Raises RunFailed if the original fails on one."""
        self.close()
        self._assuming = assuming
        self._form, self._exact, self._timed = self._fitted(inputs, assuming, first, deadline)
        self._outputs = Outputs(self._nest, self._outline, self._timed)
        self._passed, self._verdicts = {}, {self._timed.digest: _SAME_CODE}
        originals = {"exact": self._exact, "timed": self._timed}
        self.timer = Timer([Harness(self._toolchain, given, originals) for given in inputs], self._timed)
        for harness in self.timer.harnesses:
            harness.start(deadline, patience)

    def original_seconds(self, assuming: Assuming, deadline: float) -> list[float] | None:
        """The original's least time on each timed input, when it is built under these assumptions.

        None if the assumptions leave the code as it is, or change its results, as a false `restrict` may.
        """
        harnesses, library = self.timer.harnesses, self._timed
        try:
            if assuming != self._assuming:
                inputs = [harness.input for harness in harnesses]
                *_, library = self._fitted(inputs, assuming, self._form.first, deadline)
                if library == self._timed or not all(self._same(h, library, deadline) for h in harnesses):
                    return None
            return [_least_seconds(harness, library, deadline) for harness in harnesses]
        except RunFailed:
            return None

    def _same(self, harness: Harness, library: Library, deadline: float) -> bool:
        error = harness.check(library, "timed", self._outputs.kinds, check_limit(harness), deadline)
        return error is not None and self._outputs.tolerable(harness, error, False, deadline)

    def _fitted(
        self, inputs: Sequence[Input], assuming: Assuming, first: FirstIterations | None, deadline: float
    ) -> tuple[_Form, Library, Library]:
        """Returns the form for these inputs, and the original's exact and timed builds in that form."""

        def original(build: Build, form: _Form) -> Library:
            if (build, form) not in self._originals:
                self._originals[build, form] = self._library(self._original, build, deadline, form)
            return self._originals[build, form]

        form, plain = _Form(self._specialiser.facts(inputs, assuming, deadline), first), _Form(first=first)
        try:
            timed = original("timed", form)
        except BuildFailed:  # a fact does not fit its variable's type, and can be done without
            form, timed = plain, original("timed", plain)
        return form, original("exact", plain) if self._floating else timed, timed

    def also_check(self, inputs: Sequence[Input], deadline: float, patience: float) -> None:
        """Adds random inputs to check variants on, except any on which the original fails."""
        for given in inputs:
            harness = Harness(self._toolchain, given, {"exact": self._quick})
            try:
                harness.start(deadline, patience)
            except RunFailed:
                continue
            self.random.append(harness)

    def measure(self, variants: Sequence[Variant], deadline: float) -> list[Verdict | None]:
        """Builds, checks and screens the variants. A variant that there was no time for gets None."""
        timing = SCREENING.least * self.timer.sample_cost
        builds = self._toolchain.together([partial(self._build, v, deadline - timing) for v in variants])
        settled: dict[Variant, Verdict | None] = {}
        waiting: dict[str, TimedVariant] = {}
        for variant, built in zip(variants, builds, strict=True):
            if not isinstance(built, tuple):
                settled[variant] = built
            elif time.monotonic() < deadline - (timing if waiting else 0):
                settled[variant] = self._check(variant, *built, deadline)
                if variant in self._passed and built[0].digest not in self._verdicts:
                    waiting.setdefault(built[0].digest, self._passed[variant])
        verdicts = self.timer.time_in_rounds(list(waiting.values()), SCREENING, deadline)
        self._verdicts |= {
            digest: verdict for digest, verdict in zip(waiting, verdicts, strict=True) if verdict
        }
        return [
            self._verdicts.get(self._passed[v].library.digest) if v in self._passed else settled.get(v)
            for v in variants
        ]

    def retime(
        self, variants: Sequence[Variant], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> list[Verdict | None]:
        """Times the variants afresh. One that another worker measured is built and checked here first."""
        unseen = [variant for variant in variants if variant not in self._passed]
        failures = dict(zip(unseen, self.measure(unseen, deadline), strict=True))
        known = {v: e.afresh() for v in variants if (e := self._passed.get(v))}
        verdicts = dict(
            zip(known, self.timer.time_in_rounds(list(known.values()), rounds, deadline, grace), strict=True)
        )
        return [verdicts[variant] if variant in verdicts else failures[variant] for variant in variants]

    def verify(self, variant: Variant, deadline: float) -> Verdict | None:
        """Checks an exact build at the user's own flags, on the timed inputs. None if the variant passes."""
        if not self._floating:
            return None
        try:
            library = self._library(variant, "exact", deadline)
            return self._exactly(self.timer.harnesses, variant, library, deadline)
        except (BuildFailed, RunFailed) as failure:
            return failure.verdict

    def rounds_alike(self, variant: Variant, deadline: float) -> bool:
        """Whether a variant, however slow, gives the original's very bits at the user's flags."""
        try:
            library = self._library(variant, "timed", deadline)
            checks = (
                self._outputs.exactly(h, library, False, deadline, "timed") for h in self.timer.harnesses
            )
            return not any(checks)
        except (BuildFailed, RunFailed, OutOfTime):
            return False

    def time_whole(self, variants: Sequence[Variant], due: float, deadline: float) -> dict[Variant, float]:
        """Seconds on the full-size calls, for each variant that has passed and that there was time for."""
        assert self.whole is not None
        known = [variant for variant in variants if variant in self._passed]
        try:
            timed_variants = self._toolchain.together([partial(self._for_whole, v, deadline) for v in known])
        except BuildFailed:  # which confirming will meet, and report
            return {}
        seconds = self.whole.seconds(timed_variants, due, deadline)
        return {variant: least for variant, least in zip(known, seconds, strict=True) if least < math.inf}

    def check_whole(self, variant: Variant, deadline: float) -> Verdict | None:
        """Checks a variant on the full-size calls. None if the variant passes."""
        assert self.whole is not None
        if variant not in self._passed:  # it was measured elsewhere
            (verdict,) = self.measure([variant], deadline)
            if verdict is None:
                raise OutOfTime
            if variant not in self._passed:
                return verdict
        try:
            exact = self._library(variant, "exact", deadline, _GENERAL) if self._floating else None
            timed = self._for_whole(variant, deadline)
        except BuildFailed as failure:
            return failure.verdict
        return self.whole.check(exact, timed, variant.reassociated, deadline)

    def confirm_whole(self, variant: Variant, due: float, deadline: float) -> Verdict:
        """Times a variant on the full-size calls, after checking it on them if that has not been done."""
        assert self.whole is not None
        if self.whole_error(variant) is None and (failure := self.check_whole(variant, deadline)):
            return failure
        screened = self._verdicts.get(self._passed[variant].library.digest)
        expected = screened.speedup if screened else None
        return self.whole.confirm(self._on_whole[variant], expected, due, deadline)

    def whole_error(self, variant: Variant) -> float | None:
        timed_variant = self._on_whole.get(variant)
        return self.whole.error(timed_variant) if self.whole and timed_variant else None

    def first_call_seconds(self, variant: Variant, deadline: float) -> float:
        """How much longer a process's first call takes than later ones: threads start, pages are new."""
        if variant not in self._passed:  # it was measured elsewhere
            self.measure([variant], deadline)
        if (timed_variant := self._passed.get(variant)) is None:
            raise OutOfTime
        harness, extra = self.timer.harnesses[0], []
        for _ in range(_FRESH_STARTS):
            harness.close()
            runs = (harness.run(timed_variant.library, 1, MAX_RUN_SECONDS, deadline) for _ in range(4))
            first, *later = (run.net(timed_variant.serial) for run in runs)
            extra.append(first - median(later))
        return max(median(extra), 0.0)

    def _for_whole(self, variant: Variant, deadline: float) -> TimedVariant:
        if variant not in self._on_whole:
            timed_variant = self._passed[variant].afresh()
            if self._whole_form != self._form:
                timed_variant.library = self._library(variant, "timed", deadline, self._whole_form)
            self._on_whole[variant] = timed_variant
        return self._on_whole[variant]

    def _library(self, variant: Variant, build: Build, deadline: float, form: _Form | None = None) -> Library:
        """Without `form`, a quick build is for the random inputs and any other for the timer."""
        form = form or (_GENERAL if build == "quick" else self._form)
        # The random inputs are small, and must still reach the new loops.
        text = without_cost_limits(variant.text) if build == "quick" else variant.text
        text = form.first.of(text) if form.first else text
        unit = units.nest_unit(self._outline, text, form.facts if build == "timed" else units.NO_FACTS)
        return self._toolchain.library(unit, build, deadline, edit=variant.edit)

    def _build(self, variant: Variant, deadline: float) -> tuple[Library, Library] | Verdict | None:
        """Returns the variant's timed build and its build for the random inputs, or why there are none."""
        if (first := self._form.first) and first.of(variant.text) == variant.text:
            return _NOT_CUT
        try:
            timed = self._library(variant, "timed", deadline)
            if self._floating or without_cost_limits(variant.text) != variant.text:
                return timed, self._library(variant, "quick", deadline)
            if self._form == _GENERAL:
                return timed, timed
            return timed, self._library(variant, "timed", deadline, _GENERAL)
        except BuildFailed as failure:
            return failure.verdict
        except OutOfTime:
            return None

    def _exactly(
        self, harnesses: Sequence[Harness], variant: Variant, library: Library, deadline: float
    ) -> Verdict | None:
        checks = (self._outputs.exactly(h, library, variant.reassociated, deadline) for h in harnesses)
        return next(filter(None, checks), None)

    def _check(self, variant: Variant, timed: Library, quick: Library, deadline: float) -> Verdict | None:
        """Checks a variant's outputs. One that passes is added to those that can be timed."""
        worst, fallbacks = 0.0, 0
        try:
            if verdict := self._exactly(self.random, variant, quick, deadline):
                return verdict
            for harness in self.timer.harnesses:
                error = self._outputs.error(harness, timed, deadline)
                if isinstance(error, Verdict):
                    return error
                fallbacks += _FALLING_BACK in variant.text and "fallback" in harness.notes(deadline)
                if error and not self._floating:
                    return self._on_slice(wrong(harness))
                if not self._outputs.tolerable(harness, error, variant.reassociated, deadline):
                    failure = self.verify(variant, deadline)
                    if failure or not self.unfused:
                        return self._on_slice(failure or inexact(error))
                worst = max(worst, error)
        except RunFailed as failure:
            return failure.verdict
        except OutOfTime:
            return None
        if fallbacks == len(self.timer.harnesses):
            return _GUARD_FAILED
        self._passed[variant] = TimedVariant(timed, worst, variant.serial)
        return None

    def _on_slice(self, failure: Verdict) -> Verdict:
        """A variant that takes several iterations of the outermost loop at once may pass a slice's end."""
        return _NOT_CUT if self._form.first and failure.status == "wrong" else failure


def _least_seconds(harness: Harness, library: Library, deadline: float) -> float:
    once = harness.seconds["timed"]
    samples = min(math.ceil(_SAMPLING / once), _MOST_SAMPLES)
    return min(harness.run(library, 1, 20 * once + 5, deadline).net(serial=True) for _ in range(samples))
