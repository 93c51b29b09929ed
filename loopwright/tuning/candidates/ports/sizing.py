"""Sets a nest up for porting: on whole calls, since transfers do not shrink with a slice as work does."""

import time
from contextlib import suppress
from dataclasses import dataclass

from loopwright.measure.bench import Bench
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.harness import Input, RunFailed
from loopwright.measure.inputs.recipe import Recipe
from loopwright.measure.inputs.sizes import USUAL_WORK, Sizes, Values, work
from loopwright.measure.platforms.base import Platform
from loopwright.tuning.inputs import ADVICE, Inputs, Unmeasurable
from loopwright.tuning.tasks import TuningTask

_PATIENCE = 2400.0  # seconds; a quarter of it is the longest that one call of the original may take
_OVERSIZE = 10  # times a simulator's usual work, beyond which the sizes that were asked for are not simulated


@dataclass(frozen=True, slots=True)
class PortInputs:
    bench: Bench
    origin: str
    checks: tuple[Input, ...]  # for the folder; the first is of the timed sizes
    values: Values  # the timed sizes


def choose_port_inputs(
    toolchain: Toolchain, task: TuningTask, platform: Platform, replay: bool = True
) -> PortInputs:
    """Puts the nest on a bench, which the caller must close. Raises Unmeasurable.

    Without `replay`, the data is random and only the sizes are the program's.
    """
    generator, profile = task.generator, task.profile
    sizes = generator.sizes
    source = "chosen by Loopwright" if sizes.free or not generator.given else "from --arg"
    values, calls = sizes.for_work(platform.work), tuple(profile.calls)
    if calls:
        # What was not recorded is chosen to fit what was, so that the folder's check passes the guard.
        values = Sizes(task.nest, {**sizes.fixed, **calls[0].shape.sizes}).at(sizes.scale_for(USUAL_WORK))
    oversized = work(task.nest.body, values) > _OVERSIZE * platform.work
    if oversized and not (platform.timed and platform.tools.runs) and generator.any_sizes.free:
        values, calls = generator.any_sizes.for_work(platform.work), ()
        source = "cut down, since nothing is timed at them"
    inputs = Inputs(toolchain, task, time.monotonic() + _PATIENCE, platform.work)
    made, bench = inputs.generated(values), None
    origin = f"captured from the program: {'; '.join(str(call.shape) for call in calls)}"
    with suppress(RunFailed):
        bench = inputs.follow(Recipe(calls)) if calls and replay else None
    if bench is None:
        source = "as in the program" if calls else source
        origin = f"random data, with sizes {source}: {made.description or 'as declared'}"
        origin += f" (not the program's: {profile.problem})" if profile.problem else ""
        try:
            bench = inputs.follow(Recipe((), values.named, values.fallback))
        except RunFailed as failure:
            raise Unmeasurable(f"the original fails on made-up inputs: {failure.detail}", ADVICE) from None
    return PortInputs(bench, origin, (made, *(harness.input for harness in bench.random)), values)
