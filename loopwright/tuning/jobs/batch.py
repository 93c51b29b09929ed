"""Measures a batch of another worker's job."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice

from loopwright.backends.c.rewrite import render
from loopwright.errors import InputError
from loopwright.frontend.c.locate import JOINER
from loopwright.ir.refusal import Refusal
from loopwright.measure.bench import Variant
from loopwright.measure.build.toolchain import OutOfTime, Toolchain
from loopwright.measure.harness import RunFailed
from loopwright.sandbox import Runner
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule
from loopwright.tuning.adjacent_nests import find_fusible_runs
from loopwright.tuning.candidates.rewrites import BatchVariants
from loopwright.tuning.distributed import Batch
from loopwright.tuning.driver import Driver
from loopwright.tuning.inputs import Inputs, Unmeasurable
from loopwright.tuning.load_source import open_request, target_of
from loopwright.tuning.observer import Observer
from loopwright.tuning.program.capturing import Capturer
from loopwright.tuning.request import Request
from loopwright.tuning.result import Measurement
from loopwright.tuning.tasks import TuningTask

_GROUP = 6  # variants that are timed together, and then reported


def measure_batch(
    request: Request, batch: Batch, runner: Runner, observer: Observer, skip: Sequence[Measurement] = ()
) -> None:
    """Times a batch beside the original, on the leader's inputs.

    Unmeasured schedules go back to the leader.
    """
    deadline, place = time.monotonic() + batch.seconds, batch.place
    done = {m.schedule for m in skip if m.place == place}
    predicted = {text: speedup for text, speedup in batch.schedules if text not in done}
    if not predicted:
        return
    if request.options.to:
        from loopwright.tuning.jobs.port import port  # most workers never load the translators

        port(request, runner, observer, skip, batch=batch)
        return
    line = None if JOINER in batch.nest else batch.line
    request = request.with_options(function=batch.function, line=line)
    opened = open_request(request, runner)
    target = target_of(request, opened.program, runner)
    observer.started(target)
    known = chain(opened.found, (run.found for run in find_fusible_runs(opened.found)))
    found = next((f for f in known if (f.function, f.line, f.label) == place), None)
    if found is None or found.nest is None:
        raise InputError("this worker does not find the batch's nest", request.name, batch.line)
    task = TuningTask.of(found, found.nest, request.options)
    variants = _variants(Space(found.nest, request.options.space), list(predicted))
    with runner.scratch() as folder, suppress(OutOfTime, RunFailed, Unmeasurable):
        toolchain = Toolchain(opened.program.compiler, runner, folder, request.options.threads)
        Capturer(toolchain, opened.program, request, deadline).recapture(task, batch.inputs.calls)
        with closing(Inputs(toolchain, task, deadline).follow(batch.inputs)) as bench:
            while time.monotonic() < deadline and (group := dict(islice(variants, _GROUP))):
                runner.check()
                Driver(BatchVariants(bench, group, predicted, batch.model), place, observer).measure(
                    group, deadline
                )


def _variants(space: Space, texts: Sequence[str]) -> Iterator[tuple[str, Variant]]:
    for text in texts:
        with suppress(Refusal):
            nest = space.nest(Schedule.parse(text))
            yield text, Variant.of(render(nest), nest.reassociated)
