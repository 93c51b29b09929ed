"""A kernel's designs for a device, a cluster or a circuit, as candidates."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, islice, zip_longest

from loopwright.backends.c.rewrite import Rewrite
from loopwright.backends.design import Design
from loopwright.backends.host.call import call_site
from loopwright.ir.binding import Binding
from loopwright.ir.poly import Symbol
from loopwright.ir.refusal import Refusal
from loopwright.measure.build.toolchain import BuildFailed, OutOfTime
from loopwright.measure.check.outputs import written_kinds
from loopwright.measure.harness import RunFailed
from loopwright.measure.platforms.base import Platform, Trial
from loopwright.measure.platforms.port_folder import Region
from loopwright.measure.platforms.trials import Trials, tolerance
from loopwright.measure.timing.rounds import Rounds
from loopwright.measure.verdict import Figures, Verdict
from loopwright.tuning.build_check import unbuildable
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.candidates.ports.outcome import (
    FIRST_SECONDS,
    PortContext,
    Ported,
    program_seconds,
    report_failure,
    search_designs,
)
from loopwright.tuning.candidates.ports.regions import bindings
from loopwright.tuning.candidates.ports.sizing import PortInputs, choose_port_inputs
from loopwright.tuning.inputs import ADVICE, Unmeasurable
from loopwright.tuning.payoff import Startup
from loopwright.tuning.reports import bare_report, to_report
from loopwright.tuning.request import GPUS
from loopwright.tuning.result import Guarantee, LoopReport, Measurement
from loopwright.tuning.tasks import TuningTask

_SIMULATING = 0.4  # of the time; the rest is for the figures of the designs that pass


def portable_forms(task: TuningTask, name: str, platform: Platform, plain: bool = False) -> list[Binding]:
    """The task's forms that the platform takes. Raises a Refusal if there are none.

    With `plain`, a GPU gets none of the forms that are only its own, since a rule may give a better one.
    """
    taken, refusals = [], []
    for binding in bindings(task, name, for_gpu=platform.name in GPUS and not plain):
        guessed = {symbol: 64 for symbol in binding.kernel.scalars if symbol.type.kind == "int"}
        try:
            next(iter(platform.designs(binding.kernel, guessed)))
            taken.append(binding)
        except Refusal as refusal:
            refusals.append(refusal)
    if not taken:
        raise refusals[-1]
    return taken


def report_refusal(task: TuningTask, platform: str, refusal: Refusal) -> Ported:
    report, own = bare_report(task.found, f"it cannot be ported to {platform}"), to_report(refusal)
    refusals = (own, *(each for each in report.refusals if each != own))
    return Ported(replace(report, refusals=refusals, platform=platform))


class _PartlyCaptured(Unmeasurable):
    """A snapshot holds only the pages that the nest touched, and the port would read others too."""


def port_kernel(
    task: TuningTask, forms: list[Binding], setting: PortContext, deadline: float, replay: bool = True
) -> Ported:
    started = time.monotonic()
    try:
        inputs = choose_port_inputs(setting.toolchain, task, setting.platform, replay)
        with closing(inputs.bench):
            kind = _Designs(task, forms, setting, inputs)
            report = search_designs(kind, task, setting, inputs, (started, deadline), kind.guarantee)
            return kind.ported(report)
    except Refusal as refusal:
        return report_refusal(task, setting.platform.name, refusal)
    except (Unmeasurable, BuildFailed, RunFailed, OutOfTime) as failure:
        if replay and isinstance(failure, _PartlyCaptured):
            return port_kernel(task, forms, setting, deadline, replay=False)
        return report_failure(task, setting, failure)


class _Designs(Kind):
    noun, batch, must_gain, first_seconds = "design", 4, False, FIRST_SECONDS

    def __init__(
        self, task: TuningTask, forms: list[Binding], setting: PortContext, inputs: PortInputs
    ) -> None:
        self._task, self._setting, self._inputs = task, setting, inputs
        self._platform = setting.platform
        self.folder, self.timed = setting.toolchain.folder, self._platform.timed and self._platform.tools.runs
        self.most = math.inf if self._platform.tools.runs else 1
        self._trials = Trials(setting.toolchain, setting.platform, setting.host, inputs.bench)
        self._forms = {id(binding.kernel): binding for binding in forms}
        self._sizes: dict[int, dict[Symbol, int]] = {}
        self._known: dict[str, Design] = {}  # all that have been listed so far
        self._results: dict[str, Measurement] = {}
        self._built: dict[str, Trial] = {}
        self._unproposed: list[str] = []
        self._refined: set[str] = set()
        everything = setting.request.options.mode == "exhaustive"
        first, *others = map(self._designs, forms)
        # The first form is the likelier to win, so the others get only their best guesses.
        guesses = zip_longest(first, *(islice(other, None if everything else self.batch) for other in others))
        listed = filter(None, chain.from_iterable(guesses))
        self._waiting: Iterator[Design] = islice(listed, None if everything else self._platform.most)

    def _region(self, binding: Binding, design: Design | None) -> Region:
        task, kernel = self._task, binding.kernel
        rewrite = self._call_site(binding, self._platform.data_prefix if design else None)
        checking = tolerance(kernel), written_kinds(task.nest, task.outline), task.generator.source
        return Region(kernel.name, task.outline, rewrite, design, *checking, self._inputs.checks, binding)

    def _call_site(self, binding: Binding, data_prefix: str | None) -> Rewrite:
        """The code that calls the kernel. Raises Refusal if the user's flags reject it."""
        # With this flag a call builds by itself, but not beside a second.
        repeats = any("redundant-decls" in flag for flag in self._setting.host.compiler.warning_flags)
        if not repeats and not self._setting.build_error(plain := call_site(binding, False, data_prefix)):
            return plain
        if error := self._setting.build_error(quiet := call_site(binding, True, data_prefix)):
            raise Refusal(self._task.found.line, unbuildable("the call of its kernel", error))
        return quiet

    def _schedule(self, design: Design) -> str:
        return "; ".join(filter(None, (design.kernel.steps, f"to({self._platform.name})", design.schedule)))

    def _designs(self, binding: Binding) -> Iterator[Design]:
        kernel, limit = binding.kernel, time.monotonic() + FIRST_SECONDS
        values = self._trials.arguments(self._region(binding, None), kernel, limit)
        if values is None:
            unread = replace(binding, arrays=tuple(replace(each, sure=True) for each in binding.arrays))
            partly = unread.arrays != binding.arrays
            if partly and self._trials.arguments(self._region(unread, None), kernel, limit):
                lack = "its inputs lack memory that a subscript could reach"
                raise _PartlyCaptured(f"{lack}, so the original would run")
            checked = "; ".join(call_site(binding).guards)
            reason = f"its inputs fail the port's guard, so the original would run: {checked}"
            raise Unmeasurable(reason, ADVICE)
        self._sizes[id(kernel)] = {s: int(values[s.name]) for s in kernel.scalars if s.type.kind == "int"}
        return iter(self._platform.designs(kernel, self._sizes[id(kernel)]))

    def _list_next(self) -> bool:
        """Lists one more design. False where none is waiting."""
        design = next(self._waiting, None)
        if design is not None and (name := self._schedule(design)) not in self._known:
            self._known[name] = design
            self._unproposed.append(name)
        return design is not None

    def _refine(self) -> bool:
        """Queues the best design's neighbours.

        False if there is no best design, or they were queued before.
        """
        timed = [row for row in self._results.values() if row.speedup and row.schedule in self._known]
        best = min(timed, key=design_cost, default=None)
        if best is None or best.schedule in self._refined:
            return False
        self._refined.add(best.schedule)
        design = self._known[best.schedule]
        self._waiting = iter(self._platform.neighbours(design, self._sizes[id(design.kernel)]))
        return True

    def propose(self, count: int, deadline: float) -> list[str]:
        proposed: list[str] = []
        while len(proposed) < count and (
            self._unproposed or self._list_next() or (not proposed and self._refine())
        ):
            proposed += [name for name in self._unproposed[:1] if name not in self._results]
            del self._unproposed[:1]
        return proposed

    def learn(self, result: Measurement) -> bool:
        own = f"to({self._platform.name})" in result.schedule
        if own:
            self._results[result.schedule] = result
        return own

    def writable(self, name: str) -> bool:
        """Lists designs until this one is found, since another worker may have measured it."""
        while name not in self._known and self._list_next():
            pass
        return name in self._known

    def measure(self, names: Sequence[str], deadline: float) -> list[Verdict | None]:
        designs = [self._known[name] for name in names]
        regions = [self._region(self._forms[id(design.kernel)], design) for design in designs]
        self._built |= {self._schedule(trial.design): trial for trial in self._trials.run(regions, deadline)}
        return self._verdicts(names)

    def _verdicts(self, names: Sequence[str]) -> list[Verdict | None]:
        return [self._built[name].verdict if name in self._built else None for name in names]

    def _build(self, names: Sequence[str], deadline: float) -> list[Trial]:
        """Builds any designs that another worker measured, and returns the trials that pass."""
        if elsewhere := [name for name in names if name not in self._built]:
            self.measure(elsewhere, deadline)
        trials = (self._built[name] for name in names if name in self._built)
        return [trial for trial in trials if trial.verdict.status in ("verified", "slower")]

    def retime(
        self, names: Sequence[str], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> list[Verdict | None]:
        before = {name: trial.verdict for name, trial in self._built.items()}
        trials = self._build(names, deadline + grace)
        if not self._platform.timed:
            self._platform.assess(trials, deadline)
            return self._verdicts(names)
        with suppress(OutOfTime):
            self._trials.time(trials, rounds, deadline, grace)
        verdicts = zip(names, self._verdicts(names), strict=True)
        return [None if verdict is before.get(name) else verdict for name, verdict in verdicts]

    def check(self, name: str, deadline: float, grace: float) -> Verdict | None:
        """Builds and checks a design that another worker measured. Any other was checked as it was built."""
        if name in self._built or self._build([name], time.monotonic() + FIRST_SECONDS):
            return None
        verdict = self._built[name].verdict if name in self._built else Verdict("timeout")
        return None if verdict.status == "untested" else verdict

    def completed(self, result: Measurement) -> Measurement:
        trial = self._built.get(result.schedule)
        if trial is None or trial.figures is None:
            return result
        return replace(result, figures=replace(trial.figures, steady_seconds=trial.steady_seconds))

    def kept_back(self, best: float, each: float, allowed: float) -> float:
        return super().kept_back(best, each, allowed) if self._platform.timed else (1 - _SIMULATING) * allowed

    def playoff_seconds(self, left: float) -> float:
        return super().playoff_seconds(left) if self.timed else max(left, 0.001) * self._platform.tools.runs

    def cost(self, result: Measurement) -> tuple[float, ...]:
        return design_cost(result)

    def guarantee(self, name: str) -> Guarantee:
        design = self._known.get(name)
        binding = self._forms[id(design.kernel)] if design else next(iter(self._forms.values()))
        return "assumed" if binding.assumed else "proved" if binding.kernel.exact else "tested"

    def ported(self, report: LoopReport) -> Ported:
        if report.recommended is None:
            return Ported(report)
        design = self._known[report.recommended]
        binding = self._forms[id(design.kernel)]
        region = self._region(binding, design)
        report = replace(report, reason=design.reason, guards=region.rewrite.guards, assumed=binding.assumed)
        in_program = bool(program_seconds(self._task, self._setting))
        return Ported(report, region, Startup(self._trials.startup_seconds, "start the device", in_program))


def design_cost(result: Measurement) -> tuple[bool, float, float]:
    """Without a device's clock, ratios within a round compare better than seconds from different rounds."""
    figures, speedup = result.figures or Figures("estimated", ""), result.speedup
    seconds = math.inf if figures.seconds is None else figures.seconds
    return (
        figures.fits is False,
        figures.steady_seconds or (1 / speedup if speedup else seconds),
        figures.cycles or math.inf,
    )
