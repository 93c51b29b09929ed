"""Sets a nest up for measuring: on the program's calls, on slices of them, or on inputs that are made up."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.measure.baseline import Timing, closest_build
from loopwright.measure.bench import Bench
from loopwright.measure.build.toolchain import BuildFailed, Library, Toolchain
from loopwright.measure.harness import Input, RunFailed
from loopwright.measure.inputs.capture import snapshot_name
from loopwright.measure.inputs.recipe import Call, Recipe
from loopwright.measure.inputs.sizes import USUAL_WORK, Values
from loopwright.measure.inputs.slices import Slicer
from loopwright.tuning.tasks import TuningTask

# These are shares of a nest's time.
_SLOW_CALL = 1 / 80  # a slower call is searched on a slice
_SLICE = 1 / 200
_SLOWEST_CALL = 1 / 25  # beyond it, too few variants could be measured
_ROOMY = 0.5  # of that: what a slice may take, to stay in the whole call's level of memory
_CHOSEN_CALL = 1 / 100  # chosen sizes shrink until a call takes no more
_LONGEST_WHOLE = 0.4  # of the job's budget: a slower call is not checked whole
_ATTEMPTS = 3
_AMPLE = 20.0  # seconds for a nest; with fewer, chosen sizes are smaller
_PLENTY = 240.0  # and with more, slices are no longer
_LONGEST_RUN = 3600.0
_SLOW_RATE = 3e8  # statements a second: a first guess, for a call that was never seen to end
ADVICE = "give real inputs with --run, or sizes with --arg"


class Unmeasurable(Exception):
    """The message is the reason to report for keeping the original."""

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy


@dataclass(frozen=True, slots=True)
class ChosenInputs:
    bench: Bench
    values: Values  # the sizes to rank for
    origin: str  # where the inputs came from
    recipe: Recipe
    faithful: bool = True  # False where the original's time by itself disagrees with its time in the program

    @property
    def timed(self) -> Values | None:
        """The sizes that variants are timed at; None where no ranker should learn from the timings."""
        recipe = self.recipe
        if not self.faithful:
            return None
        if not recipe.calls:
            return Values(recipe.sizes, recipe.scale)
        named = {**self.values.named, **recipe.calls[0].shape.sizes, **recipe.calls[0].cut}
        return None if recipe.calls[1:] else Values(named, self.values.fallback)


class Inputs:
    """Chooses a nest's inputs and puts them on a bench, which the caller must close."""

    def __init__(
        self, toolchain: Toolchain, task: TuningTask, deadline: float, work: float = math.inf
    ) -> None:
        """`work` limits the inputs that outputs are only checked on."""
        self._task, self._deadline, self._work = task, deadline, work
        self._left = deadline - time.monotonic()
        self._patience = min(max(self._left / 4, 0.2), _LONGEST_RUN)
        self._slicer = Slicer(task.nest, task.outline)
        self._setup: Library | None = None
        with suppress(BuildFailed):
            self._setup = toolchain.library(task.generator.source, "helper", deadline)
        try:
            known = task.found.knowledge()
            self._bench = Bench(toolchain, task.nest, task.outline, task.built, deadline, known)
        except BuildFailed as failure:
            raise Unmeasurable(f"it does not compile by itself, so it cannot be timed: {failure}") from None

    def choose(self, budget: float) -> ChosenInputs:
        with self._checked():
            prepared = self._captured(budget) if self._task.profile.calls else None
            prepared = prepared or self._made_up()
        if self._bench.random:
            return prepared
        unchecked = "no random inputs could be made, so outputs were checked on these alone"
        return replace(prepared, origin=f"{prepared.origin}; {unchecked}")

    def follow(self, recipe: Recipe) -> Bench:
        """Sets up the inputs that another worker chose. Raises RunFailed if the original fails on them."""
        with self._checked():
            self._time_on(recipe)
        return self._bench

    @contextmanager
    def _checked(self) -> Iterator[None]:
        bench = self._bench
        try:
            yield
            if self._setup is not None:
                patience = min(self._patience, 2 + 10 * bench.timer.seconds)
                awkward = self._task.generator.awkward(self._setup, self._work)
                bench.also_check(awkward, self._deadline, patience)
        except BaseException:
            bench.close()
            raise

    def _replay(self, call: Call) -> Input:
        command = f"load {snapshot_name(self._task.number, call.shape)}{self._slicer.words(call.cut)}"
        return Input(command, str(call.shape), call.weight)

    def generated(self, values: Values) -> Input:
        if self._setup is None:
            problem = self._task.profile.problem or "inputs for it could not be made up"
            raise Unmeasurable(problem, ADVICE)
        return self._task.generator.input(self._setup, values, 0, signed=False)

    def _time_on(self, recipe: Recipe) -> None:
        inputs = list(map(self._replay, recipe.calls)) or [self.generated(Values(recipe.sizes, recipe.scale))]
        first = self._slicer.first(recipe.iterations)
        self._bench.time_on(inputs, self._deadline, self._patience, recipe.assuming, first)

    def _captured(self, budget: float) -> ChosenInputs | None:
        profile, sizes, left = self._task.profile, self._task.generator.sizes, min(self._left, _PLENTY)
        calls, cost = profile.calls, sum(call.shape.each for call in profile.calls)
        values = sizes.for_work()
        values.named |= profile.shapes[0].sizes
        origin = f"captured from the program: {'; '.join(str(call.shape) for call in calls)}"
        slow = cost > _SLOW_CALL * left or any(call.shape.open_ended for call in calls)
        sliced = self._sliced(calls, _SLICE * left, _SLOWEST_CALL * left) if slow else None
        if sliced:
            sliced, doubt = self._as_in_program(sliced)
            timed = [call.timed_sizes for call in sliced.calls]
            origin += self._keep_whole(self._described(sliced), timed, budget, sliced.iterations)
            return ChosenInputs(self._bench, values, origin + doubt, sliced, not doubt)
        if cost > _SLOWEST_CALL * left and sizes.free and self._setup:
            with suppress(Unmeasurable):
                smaller = self._made_up()
                how = f"random data with {self._bench.timer.harnesses[0].input.description}"
                origin += self._keep_whole(how, [smaller.values.named] * len(calls), budget)
                return ChosenInputs(self._bench, values, origin, smaller.recipe)
        try:
            self._time_on(Recipe(tuple(calls)))
        except RunFailed as failure:
            if failure.status == "timeout":
                reason = f"a call is too slow for this budget: {failure.detail}"
                raise Unmeasurable(reason, "raise --budget") from None
            profile.problem = f"its snapshot did not replay ({failure.detail})"
            return None
        recipe, doubt = self._as_in_program(Recipe(tuple(calls)))
        return ChosenInputs(self._bench, values, origin + doubt, recipe, not doubt)

    def _as_in_program(self, recipe: Recipe) -> tuple[Recipe, str]:
        """Times the build that is most like the program's. Also returns a warning if even that differs."""
        task, slicer = self._task, self._slicer
        threaded = any(loop.pragma for loop in tree.loops(task.nest.body))
        if task.profile.elsewhere or threaded or any(call.shape.unfinished for call in recipe.calls):
            return recipe, ""
        timings = []
        for call in recipe.calls:
            growth = slicer.work(call.shape.sizes) / slicer.work(call.timed_sizes, recipe.iterations)
            snapshot = self._bench.folder / snapshot_name(task.number, call.shape)
            timings.append(Timing(call.weight, call.shape.each, growth, snapshot.stat().st_size))
        assuming, doubt = closest_build(self._bench, timings, self._deadline)
        if assuming != recipe.assuming:
            try:
                self._time_on(recipe := replace(recipe, assuming=assuming))
            except RunFailed as failure:
                raise Unmeasurable(f"the original fails when it is run again: {failure.detail}") from None
        return recipe, f"; {doubt}" if doubt else ""

    def _described(self, sliced: Recipe) -> str:
        if first := self._slicer.first(sliced.iterations):
            return f"slices with the first {sliced.iterations} iterations of {for_display(first.counter)}"
        cuts = (", ".join(f"{for_display(n)}={v}" for n, v in call.cut.items()) for call in sliced.calls)
        return f"slices with {'; '.join(filter(None, cuts))}"

    def _sliced(self, calls: Sequence[Call], seconds: float, most: float) -> Recipe | None:
        """Puts slices of about `seconds` in all on the bench, if that can be done within `most`."""
        slicer, each, roomy = self._slicer, seconds / len(calls), _ROOMY * most / len(calls)
        rates = [
            min(slicer.work(shape.sizes) / shape.each, _SLOW_RATE if shape.unfinished else math.inf)
            for shape in (call.shape for call in calls)
        ]
        recipe = None
        for _ in range(_ATTEMPTS):
            slices = [
                slicer.slice(call.shape.sizes, rate * each, rate * roomy, stopping=not calls[1:])
                for call, rate in zip(calls, rates, strict=True)
            ]
            cut = tuple(replace(call, cut=part.cut) for call, part in zip(calls, slices, strict=True))
            attempt = Recipe(cut, iterations=slices[0].iterations)
            if not any(part.cut or part.iterations for part in slices) or attempt == recipe:
                break
            try:
                self._time_on(recipe := attempt)
            except RunFailed:
                return None
            if seconds / 3 < self._bench.timer.sample_cost < 2 * seconds:
                break
            taken = [harness.seconds["timed"] for harness in self._bench.timer.harnesses]
            rates = [
                slicer.work(c.timed_sizes, recipe.iterations) / t
                for c, t in zip(recipe.calls, taken, strict=True)
            ]
        return recipe if recipe and self._bench.timer.sample_cost <= most else None

    def _whole_cost(self, timed: Sequence[Mapping[str, float]], iterations: int | None) -> float:
        """The seconds that the full-size calls take. An unfinished call is scaled up from its slice."""
        harnesses, total = self._bench.timer.harnesses, 0.0
        for at, (call, sizes) in enumerate(zip(self._task.profile.calls, timed, strict=True)):
            growth = self._slicer.work(call.shape.sizes) / self._slicer.work(sizes, iterations)
            scaled = harnesses[at % len(harnesses)].seconds["timed"] * growth
            total += max(call.shape.each, scaled * call.shape.unfinished)
        return total

    def _keep_whole(
        self, how: str, timed: Sequence[Mapping[str, float]], budget: float, iterations: int | None = None
    ) -> str:
        """Keeps the full-size calls for checking a winner, if the budget allows, and describes the outcome.

        `timed` has the sizes that stand for each call.
        """
        cost, calls = self._whole_cost(timed, iterations), self._task.profile.calls
        if not all(self._slicer.same_level(c.shape.sizes, t) for c, t in zip(calls, timed, strict=True)):
            how += " (small enough for a faster cache than the whole call's)"
        self._task.unseen_seconds = max(cost - sum(call.shape.each for call in calls), 0)
        if cost > _LONGEST_WHOLE * budget:
            return (
                f"; searched and checked only on {how}, since a whole call takes about {cost:.2g} s"
                f" (--budget {math.ceil(1.5 * cost / _LONGEST_WHOLE)} would check it whole)"
            )
        self._bench.keep_whole([self._replay(call) for call in calls], cost)
        return f"; searched on {how}, and a winner is checked whole"

    def _made_up(self) -> ChosenInputs:
        generator, problem, bench = self._task.generator, self._task.profile.problem, self._bench
        sizes = generator.sizes
        work, varies = USUAL_WORK * min(self._left / _AMPLE, 1), bool(sizes.free or sizes.irregular)
        for attempts_left in reversed(range(_ATTEMPTS if varies else 1)):
            values = sizes.for_work(work)
            recipe = Recipe((), values.named, values.fallback)
            described = self.generated(values).description or "as declared"
            try:
                self._time_on(recipe)
            except RunFailed as failure:
                if failure.status == "timeout" or not attempts_left:
                    cause = f"the original fails on made-up inputs (sizes {described}): {failure.detail}"
                    raise Unmeasurable(cause, ADVICE) from None
                work /= 64  # where the extents are a guess, smaller sizes may stay within the arrays
                continue
            affordable = self._left * _CHOSEN_CALL
            if bench.timer.seconds <= affordable:
                break
            work *= affordable / bench.timer.seconds / 2
        source = "chosen by Loopwright" if sizes.free or not generator.given else "from --arg"
        because = f" (not the program's: {problem})" if problem else ""
        return ChosenInputs(bench, values, f"random data, with sizes {source}: {described}{because}", recipe)
