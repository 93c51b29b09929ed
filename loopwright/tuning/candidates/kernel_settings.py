"""The settings of a user's own kernel, as candidates. Their original is the default setting."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from loopwright.errors import InputError
from loopwright.measure.timing.paired_timing import is_tight, timed_verdict
from loopwright.measure.timing.rounds import SCREENING, Rounds
from loopwright.measure.verdict import Figures, Verdict
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.request import Options
from loopwright.tuning.result import Measurement
from loopwright.user_kernels.bench import Bench
from loopwright.user_kernels.failures import SettingFailed
from loopwright.user_kernels.space import Setting
from loopwright.user_kernels.strategy import History, Strategy

_SMALLEST_BATCH, _LARGEST_BATCH = 4, 8  # a larger one keeps more compilers busy, and the model less informed
_OUTCLASSED, _LOSER = 0.5, 0.8  # of the leader's speed: after one round, and after more
_FINAL_ROUNDS = 40  # that are kept time for


def relative_time(result: Measurement) -> float | None:
    """A setting's time as a share of the default's in the same rounds, which a busy machine hardly moves."""
    return 1 / result.speedup if result.speedup else None


class KernelSettings(Kind):
    noun = "setting"

    def __init__(self, bench: Bench, history: History, options: Options) -> None:
        self._bench, self._history, self._mode = bench, history, options.mode
        self._space, self._default = bench.spec.space, bench.spec.default
        self.folder, self.timed = bench.folder, bench.device is not None
        self.must_gain = self.timed
        self.batch = min(max(bench.workers, _SMALLEST_BATCH), _LARGEST_BATCH)
        self.most = bench.spec.most_settings if options.mode == "search" else math.inf
        # Choosing far ahead keeps every compiler busy, but wastes measurements where their number is limited.
        ahead = max(self.batch, bench.workers) if self.most == math.inf else self.batch
        self._lookahead = ahead if bench.compiles_ahead else 0
        self._strategy = Strategy(bench.spec, history)
        self.timings: dict[Setting, float | None] = {}
        self._ahead = [self._default]  # chosen, and not handed to the driver yet
        if options.mode == "dynamic":
            self._ahead += [each for each in history.ranked if each != self._default][: options.top_k]
        self._strategy.exclude(self._ahead)
        self._chance = random.Random(0)

    def _setting(self, name: str) -> Setting:
        setting = self._space.named(name)
        assert setting is not None
        return setting

    def propose(self, count: int, deadline: float) -> list[str]:
        """For a GPU, more are chosen than are asked for, so that they compile while this batch is timed."""
        self._ahead = [each for each in self._ahead if each not in self.timings]
        wanted = count + self._lookahead - len(self._ahead)
        if wanted > 0 and self._mode != "dynamic":
            in_order = self._mode == "exhaustive"
            choose = self._strategy.propose_in_order if in_order else self._strategy.propose
            self._ahead += choose(wanted, self.timings)
        batch = self._bench.first_built(self._ahead, count)
        self._ahead = [each for each in self._ahead if each not in batch]
        return [self._space.label(each) for each in batch]

    def learn(self, result: Measurement) -> bool:
        if (setting := self._space.named(result.schedule)) is not None:
            self.timings[setting] = relative_time(result)
        return setting is not None

    def predicted(self, name: str) -> float | None:
        return self._history.speedup(self._setting(name))

    def measure(self, names: Sequence[str], deadline: float) -> list[Verdict | None]:
        settings = [self._setting(name) for name in names]
        return self._time(settings, self._bench.check(settings), SCREENING, deadline, math.inf)

    def retime(
        self, names: Sequence[str], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> list[Verdict | None]:
        settings = [self._setting(name) for name in names]
        return self._time(settings, self._bench.check_afresh(settings), rounds, deadline, grace)

    def _time(
        self,
        settings: Sequence[Setting],
        failures: Sequence[SettingFailed | None],
        rounds: Rounds,
        deadline: float,
        grace: float,
    ) -> list[Verdict | None]:
        """Times the settings that passed their check in rounds, each round with the default."""
        failed = {setting: failure for setting, failure in zip(settings, failures, strict=True) if failure}
        samples: dict[Setting, list[float]] = {each: [] for each in (self._default, *settings)}
        baseline = samples[self._default]
        running = [each for each in settings if each not in failed and self.timed]
        for done in range(1, rounds.most + 1):
            if not running:
                break
            order = list(dict.fromkeys([self._default, *running]))
            for setting in self._chance.sample(order, len(order)):
                try:
                    samples[setting].append(self._bench.sample(setting))
                except SettingFailed as failure:
                    if setting == self._default:
                        cause = f"the default setting fails now and then: {failure.detail}"
                        raise InputError(cause) from None
                    failed[setting] = failure
            running = [each for each in running if each not in failed]
            if rounds.screening and running:
                peaks = {each: min(baseline) / min(samples[each]) for each in running}
                record = max([*peaks.values(), *(1 / each for each in self.timings.values() if each)])
                bar = (_LOSER if done > 1 else _OUTCLASSED) * record
                running = [each for each in running if peaks[each] > bar]
            tight = (is_tight(baseline, samples[each]) for each in running)
            if done >= rounds.least and (rounds.screening or all(tight)):
                break
            if time.monotonic() > deadline + (grace if done < rounds.least else 0):
                break
        return [_verdict(failed.get(each), baseline, samples[each]) for each in settings]

    def completed(self, result: Measurement) -> Measurement:
        if self._bench.device is None:
            return result
        seconds = median(result.samples) if result.samples else None
        return replace(result, figures=Figures("measured", self._bench.device.name, kernel_seconds=seconds))

    @property
    def baseline_seconds(self) -> float:
        return self._bench.default_seconds

    def kept_back(self, best: float, each: float, allowed: float) -> float:
        """The finalists, and then the winner, are checked and timed in a new process."""
        needed = 2 * self._bench.start_seconds + _FINAL_ROUNDS * self.baseline_seconds + self.finalists * each
        return min(needed, allowed / 2) if self.timed else 0.0

    def length(self, name: str) -> int:
        return 0  # no setting is easier to read than another


def _verdict(failure: SettingFailed | None, baseline: Sequence[float], samples: Sequence[float]) -> Verdict:
    if failure:
        return Verdict(failure.kind, detail=failure.detail)
    if not samples:
        return Verdict("untested", detail="compiled, and never run")
    return timed_verdict(baseline, samples)
