"""The state that a tuning job keeps in any mode."""

import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.rewrite import Rewrite
from loopwright.ir.nest import Nest
from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.sandbox import Runner
from loopwright.tuning.build_check import BuildCheck, unbuildable
from loopwright.tuning.driver import MORE_BUDGET
from loopwright.tuning.load_source import LoadedSource
from loopwright.tuning.models import chosen_model
from loopwright.tuning.nest import NestTuner
from loopwright.tuning.observer import Observer
from loopwright.tuning.reports import Tuned, without_patch
from loopwright.tuning.request import Request
from loopwright.tuning.tasks import TuningTask

if TYPE_CHECKING:
    from loopwright.tuning.candidates.instruction_order import Reorderer


OUT_OF_TIME = "the budget ended before it was {}"
PICK_IT = f"{MORE_BUDGET}, or pick it out with --line"


class Job(ABC):
    def __init__(self, request: Request, runner: Runner, observer: Observer) -> None:
        self._request, self._runner, self._observer = request, runner, observer
        self._model, self.model, self.notes = chosen_model(request)
        self._started = time.monotonic() - request.spent
        self._deadline = self._started + request.options.seconds
        self.tuned: dict[int, Tuned] = {}  # by the id of the `FoundNest`
        self.spanning: list[Tuned] = []  # code that is no one nest, and was timed as a library's call
        self.patched: bytes | None = None  # the file, where it has such calls
        self.flags: tuple[str, ...] = ()
        self.reorderer: Reorderer | None = None

    @abstractmethod
    def run(self, opened: LoadedSource, tasks: list[TuningTask], target: Target, check: BuildCheck) -> None:
        """Fills in `tuned`."""

    def _tuner(
        self, found: FoundNest, nest: Nest, values: Values, target: Target, check: BuildCheck | None
    ) -> NestTuner:
        return NestTuner(
            found, nest, values, target, self._request.options, self._observer, self._model, check
        )

    def rewrites(self) -> list[Rewrite]:
        return [tuned.rewrite for tuned in self.tuned.values() if tuned.rewrite]

    def keep_what_builds(self, check: BuildCheck) -> None:
        """Drops patches that build alone but not together, as under a limit on the size of a stack frame."""
        kept: list[Rewrite] = []
        for key, tuned in list(self.tuned.items()) if check.error_with(self.rewrites()) else ():
            if tuned.rewrite and (error := check.error_with([*kept, tuned.rewrite])):
                reason = unbuildable("its patch beside the others", error)
                self.tuned[key] = Tuned(without_patch(tuned.report, reason, bool(tuned.report.speedup)))
            elif tuned.rewrite:
                kept.append(tuned.rewrite)

    def _progress(self, activity: str) -> None:
        self._runner.check()
        spent = (time.monotonic() - self._started) / (self._deadline - self._started)
        self._observer.progressed(min(spent, 1.0), activity)
