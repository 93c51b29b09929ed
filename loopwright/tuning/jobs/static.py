"""A job in static mode: it ranks each nest's schedules, and runs nothing."""

import time

from loopwright.ir import tree
from loopwright.ir.time_limits import time_limit
from loopwright.measure.inputs.sizes import USUAL_WORK, Sizes
from loopwright.measure.target import Target
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.jobs.base import OUT_OF_TIME, PICK_IT, Job
from loopwright.tuning.load_source import LoadedSource
from loopwright.tuning.reports import Tuned, bare_report
from loopwright.tuning.tasks import TuningTask

# Seconds of ranking in static mode: for one nest, for each of many, and at most for one, given a budget.
_STATIC_ONE, _STATIC_EACH, _STATIC_MOST = 0.5, 0.15, 10.0


class StaticJob(Job):
    def run(self, opened: LoadedSource, tasks: list[TuningTask], target: Target, check: BuildCheck) -> None:
        # One compilation usually answers for all nests. If it fails, each looks for a variant that builds.
        self._predict(opened, tasks, target, None)
        if check.error_with(self.rewrites()):
            self._predict(opened, tasks, target, check)
            self.keep_what_builds(check)

    def _predict(
        self, opened: LoadedSource, tasks: list[TuningTask], target: Target, check: BuildCheck | None
    ) -> None:
        options = self._request.options
        known = {id(task.found): task.generator.sizes for task in tasks}
        nests = [(found, found.nest) for found in opened.found if found.nest]
        # A deeper nest has more to gain, and its schedules take longer to work out.
        weights = [4 ** max(map(tree.depth, nest.body), default=0) for _, nest in nests]
        for at, (found, nest) in enumerate(nests):
            usual = max(_STATIC_ONE * weights[at] / sum(weights), _STATIC_EACH)
            most = _STATIC_MOST if options.budget else usual
            self._progress(f"ranking {found.function}, line {found.line}")
            share = (self._deadline - time.monotonic()) / (len(nests) - at)
            self.tuned[id(found)] = Tuned(bare_report(found, OUT_OF_TIME.format("ranked"), PICK_IT))
            if share <= 0:
                continue
            with time_limit(_STATIC_ONE, lambda: time.monotonic() > self._deadline):
                sizes = known.get(id(found)) or Sizes(nest, options.args)
                values = sizes.for_work(USUAL_WORK * 4)
                tuner = self._tuner(found, nest, values, target, check)
                tuned = tuner.predict(time.monotonic() + min(0.8 * share, most))
                named = sorted(values.named.items())
                assumed = ", ".join(f"{name}={value:.10g}" for name, value in named if name in sizes.symbols)
                inputs = f"none run; sizes assumed: {assumed or 'as declared'}"
                self.tuned[id(found)] = tuned.with_report(inputs=inputs)
