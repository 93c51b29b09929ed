"""Builds, checks and times the variants of one nest."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.measure import statistics, units
from loopwright.measure.harness import Harness, Input, RunFailed
from loopwright.measure.toolchain import Build, BuildFailed, Library, OutOfTime, Toolchain
from loopwright.measure.verdict import Verdict

TOLERANCES = {"f": 1e-4, "d": 1e-10}
_SAMPLE_SECONDS = 0.002  # a short nest is repeated until a sample takes this long
_MAX_REPEATS = 500
_HOPELESS = 3.0  # a first run is stopped at this many times the original's
_LOSER = 0.8  # of the leader's speed, at a variant's very best
_TIGHT = 0.03


@dataclass(frozen=True, slots=True)
class Rounds:
    least: int
    most: int


SCREENING, CONFIRMING = Rounds(3, 9), Rounds(9, 41)


@dataclass(frozen=True, slots=True)
class Variant:
    text: str
    reassociated: bool = False  # its floating-point results may differ a little


@dataclass(slots=True)
class _Entrant:
    timed: Library
    error: float
    samples: list[float] = field(default_factory=list)
    failure: Verdict | None = None


def original(
    toolchain: Toolchain, nest: Nest, outline: Outline, deadline: float, name: str | None = None
) -> Library:
    return toolchain.library(units.nest_unit(outline, nest.site.text), "timed", deadline, name)


def _floating(nest: Nest) -> bool:
    """Whether the exact build can differ from the timed one."""
    return any(
        op in ("float", "inline", "call")
        for leaf in tree.leaves(nest.body)
        for op in leaf.statement.operations
    )


def _kinds(nest: Nest, outline: Outline) -> str:
    """The kinds of number that the nest leaves behind, as the harness names them."""
    written = [
        a.type for a in tree.accesses(nest.body) if a.writes and a.base.kind != "local" and not a.barrier
    ]
    pending, kinds = written + [live_in.type for live_in in outline.live_ins if live_in.result], set()
    while pending:
        ctype = pending.pop().innermost
        pending += ctype.fields.values()
        if ctype.kind == "float":
            kinds.add("f" if ctype.size == 4 else "d")
        elif ctype.kind == "opaque":
            kinds |= {"f", "d"}
        elif not ctype.fields:
            kinds.add({1: "b", 2: "h", 4: "i"}.get(ctype.size, "l"))
    return "".join(sorted(kinds)) or "b"


class Bench:
    """Every variant is checked exactly on random inputs, and within a tolerance on the real ones. A winner is also
    built exactly at the user's own flags, and checked on the real inputs."""

    def __init__(
        self, toolchain: Toolchain, nest: Nest, outline: Outline, timed: Library | None, deadline: float
    ) -> None:
        self._toolchain, self._outline = toolchain, outline
        self._kinds = _kinds(nest, outline)
        self._two_builds = _floating(nest)
        source = units.nest_unit(outline, nest.site.text)
        builds: list[Build] = ["exact", "quick"] if self._two_builds else []
        builds += [] if timed else ["timed"]
        built = dict(
            zip(
                builds,
                toolchain.together([partial(toolchain.library, source, b, deadline) for b in builds]),
                strict=True,
            )
        )
        timed = timed or built["timed"]
        self._originals = {"exact": built.get("exact", timed), "timed": timed}
        self._quick = built.get("quick", timed)
        self.real: list[Harness] = []
        self.random: list[Harness] = []
        self.build_seconds = 0.0  # for one variant of the last batch
        self.seconds = 0.0  # of the original, for one call on average
        self._tolerance = max((TOLERANCES[kind] for kind in self._kinds if kind in TOLERANCES), default=0.0)
        self._entrants: dict[str, _Entrant] = {}  # by their text
        self._verdicts: dict[str, Verdict] = {}  # by their object code
        self._best = 1.0
        self._chance = random.Random(0)

    def close(self) -> None:
        for harness in self.real + self.random:
            harness.close()

    def use(self, inputs: Sequence[Input], deadline: float, patience: float) -> None:
        """Takes these as the inputs to time on. Raises RunFailed where the original fails on one."""
        self.close()
        self.real = [Harness(self._toolchain, given, self._originals) for given in inputs]
        for harness in self.real:
            harness.start(deadline, patience)
        self.seconds = self._weighted([harness.seconds["timed"] for harness in self.real])

    def also_check(self, inputs: Sequence[Input], deadline: float, patience: float) -> None:
        """Leaves out those on which the original itself fails."""
        for given in inputs:
            harness = Harness(self._toolchain, given, {"exact": self._quick})
            try:
                harness.start(deadline, patience)
                self.random.append(harness)
            except RunFailed:
                continue

    @property
    def round_seconds(self) -> float:
        """About what one sample of the original costs."""
        return sum(max(harness.seconds["timed"], _SAMPLE_SECONDS) * 1.1 for harness in self.real)

    def _weighted(self, seconds: Sequence[float]) -> float:
        calls = [harness.input.calls for harness in self.real]
        return sum(weight * each for weight, each in zip(calls, seconds, strict=True)) / sum(calls)

    def measure(self, variants: Sequence[Variant], deadline: float) -> list[Verdict | None]:
        """None for a variant that there was no time for."""
        building = deadline - SCREENING.least * self.round_seconds
        builds: tuple[Build, ...] = ("timed", "quick") if self._two_builds else ("timed",)
        tasks = [partial(self._build, variant, build, building) for variant in variants for build in builds]
        started = time.monotonic()
        built = self._toolchain.together(tasks)
        self.build_seconds = (time.monotonic() - started) / max(len(variants), 1)
        verdicts: list[Verdict | None] = []
        waiting: dict[str, _Entrant] = {}
        for at, variant in enumerate(variants):
            timed, exact = built[at * len(builds)], built[(at + 1) * len(builds) - 1]
            verdict = None
            if isinstance(timed, Library) and isinstance(exact, Library):
                # Checking must leave time for timing what has been checked.
                spare = deadline - time.monotonic() > SCREENING.least * self.round_seconds * bool(waiting)
                verdict = self._admit(variant, timed, exact, deadline, waiting) if spare else None
            elif failed := next((failure for failure in (timed, exact) if isinstance(failure, str)), None):
                verdict = Verdict("compile_error", detail=failed)
            verdicts.append(verdict)
        for entrant, raced in zip(
            waiting.values(), self._race(list(waiting.values()), SCREENING, deadline), strict=True
        ):
            if raced is not None:
                self._verdicts[entrant.timed.digest] = raced
                self._best = max(self._best, raced.interval[0] if raced.interval else 0)
        entrants = (self._entrants.get(variant.text) for variant in variants)
        return [
            verdict or (entrant and self._verdicts.get(entrant.timed.digest))
            for verdict, entrant in zip(verdicts, entrants, strict=True)
        ]

    def retime(self, variants: Sequence[Variant], rounds: Rounds, deadline: float) -> list[Verdict | None]:
        """Fresh samples of variants that have been measured, building first any that this bench has not seen."""
        if unseen := [variant for variant in variants if variant.text not in self._entrants]:
            self.measure(unseen, deadline)
        known = [self._entrants.get(variant.text) for variant in variants]
        raced = iter(
            self._race([_Entrant(e.timed, e.error) for e in known if e], rounds, deadline, dropping=False)
        )
        return [entrant and next(raced) for entrant in known]

    def verify(self, variant: Variant, deadline: float) -> Verdict | None:
        """The exact check at the user's own flags, on the real inputs. None where it passes."""
        if not self._two_builds:
            return None
        try:
            library = self._toolchain.library(units.nest_unit(self._outline, variant.text), "exact", deadline)
            return next(
                filter(None, (self._exactly(harness, variant, library, deadline) for harness in self.real)),
                None,
            )
        except BuildFailed as failure:
            return Verdict("compile_error", detail=str(failure))
        except RunFailed as failure:
            return Verdict(failure.status, detail=failure.detail)

    def _build(self, variant: Variant, build: Build, deadline: float) -> Library | str | None:
        try:
            return self._toolchain.library(units.nest_unit(self._outline, variant.text), build, deadline)
        except BuildFailed as failure:
            return str(failure)
        except OutOfTime:
            return None

    def _admit(
        self, variant: Variant, timed: Library, exact: Library, deadline: float, waiting: dict[str, _Entrant]
    ) -> Verdict | None:
        """Checks a variant's outputs. Gives its verdict if that settles it, and otherwise enters it for timing."""
        try:
            for harness in self.random:
                if verdict := self._exactly(harness, variant, exact, deadline):
                    return verdict
            errors = []
            for harness in self.real:
                limit = _HOPELESS * harness.seconds["timed"] + 0.05
                checked = harness.check(timed, "timed", self._kinds, limit, deadline)
                if checked is None:
                    detail = f"stopped after {_HOPELESS:g} times the original's time"
                    return Verdict("slower", harness.seconds["timed"] / limit, detail=detail)
                errors.append(checked[1])
                if errors[-1] and not self._two_builds:
                    return _wrong(harness)
                if errors[-1] > self._tolerance and errors[-1] > self._allowance(harness, deadline):
                    if verdict := self.verify(variant, deadline):
                        return verdict
                    detail = (
                        "at these flags, fused multiply-adds make its results differ beyond the tolerance"
                    )
                    return Verdict("inexact", max_error=min(errors[-1], 1e300), detail=detail)
        except RunFailed as failure:
            return Verdict(failure.status, detail=failure.detail)
        except OutOfTime:
            return None
        entrant = self._entrants[variant.text] = _Entrant(timed, min(max(errors), 1e300))
        if timed.digest == self._originals["timed"].digest:
            self._verdicts[timed.digest] = Verdict(
                "verified", 1.0, (1.0, 1.0), 0.0, "the same machine code as the original"
            )
        elif timed.digest not in self._verdicts:
            waiting.setdefault(timed.digest, entrant)
        return None

    def _exactly(
        self, harness: Harness, variant: Variant, library: Library, deadline: float
    ) -> Verdict | None:
        limit = 20 * harness.seconds["exact"] + 2
        checked = harness.check(library, "exact", self._kinds, limit, deadline)
        if checked is None:
            return Verdict(
                "timeout", detail=f"it did not end within {limit:.1f} s ({harness.input.description})"
            )
        if variant.reassociated and checked[1] > math.sqrt(self._tolerance):
            return Verdict(
                "inexact",
                max_error=min(checked[1], 1e300),
                detail="reordering its sums changes them too much",
            )
        return _wrong(harness) if checked[1] and not variant.reassociated else None

    def _allowance(self, harness: Harness, deadline: float) -> float:
        """An ill-conditioned nest is allowed ten times what fusing does to the original itself."""
        if "allowance" not in harness.seconds:
            limit = 20 * harness.seconds["timed"] + 2
            checked = harness.check(self._originals["timed"], "exact", self._kinds, limit, deadline)
            harness.seconds["allowance"] = 10 * checked[1] if checked else 0.0
        return harness.seconds["allowance"]

    def _sample(self, library: Library, deadline: float) -> float:
        seconds = []
        for harness in self.real:
            once = harness.seconds["timed"]
            repeats = min(math.ceil(_SAMPLE_SECONDS / once), _MAX_REPEATS)
            seconds.append(harness.time(library, repeats, 20 * once * repeats + 5, deadline))
        return self._weighted(seconds)

    def _race(
        self, entrants: list[_Entrant], rounds: Rounds, deadline: float, dropping: bool = True
    ) -> list[Verdict | None]:
        original = _Entrant(self._originals["timed"], 0.0)
        running, took = list(entrants), 0.0
        for number in range(1, rounds.most + 1):
            started = time.monotonic()
            if not running or (number > 2 and started + took > deadline):
                break
            try:
                for entrant in self._chance.sample([original, *running], len(running) + 1):
                    self._run_once(entrant, deadline)
            except OutOfTime:
                break
            took = time.monotonic() - started
            running = [entrant for entrant in running if not entrant.failure and not original.failure]
            if dropping and number > 1 and running:
                usual = min(original.samples)
                leader = max(self._best, *(usual / min(entrant.samples) for entrant in running))
                running = [entrant for entrant in running if usual / min(entrant.samples) > _LOSER * leader]
            # Where rounds are slow, more of them cost more than they tell.
            enough = dropping and took > 0.1
            if number >= rounds.least and (enough or all(_tight(original, entrant) for entrant in running)):
                break
        return [_verdict(original, entrant) for entrant in entrants]

    def _run_once(self, entrant: _Entrant, deadline: float) -> None:
        try:
            entrant.samples.append(self._sample(entrant.timed, deadline))
        except RunFailed as failure:
            entrant.failure = Verdict(failure.status, detail=failure.detail)


def _wrong(harness: Harness) -> Verdict:
    sizes = harness.input.description or "fixed sizes"
    return Verdict(
        "wrong", detail=f"its output differs from the original's ({sizes}); this is a bug in Loopwright"
    )


def _tight(original: _Entrant, entrant: _Entrant) -> bool:
    ratio, (low, high) = statistics.speedup(original.samples, entrant.samples)
    return high - low < 2 * _TIGHT * ratio


def _verdict(original: _Entrant, entrant: _Entrant) -> Verdict | None:
    count = min(len(original.samples), len(entrant.samples))
    if entrant.failure or not count:
        return entrant.failure
    samples, baseline = tuple(entrant.samples[:count]), tuple(original.samples[:count])
    ratio, interval = statistics.speedup(baseline, samples)
    verdict = Verdict("verified", ratio, interval, entrant.error, None, samples, baseline)
    return replace(verdict, status="slower") if interval[1] < 1 else verdict
