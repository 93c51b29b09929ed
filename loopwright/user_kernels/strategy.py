"""Chooses the settings to measure next, by their expected improvement under a model of those so far."""

import heapq
import itertools
import random
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from loopwright.user_kernels.arguments import Array
from loopwright.user_kernels.space import Setting
from loopwright.user_kernels.spec import Spec
from loopwright.user_kernels.surrogate import Features, GaussianProcess

Timings = Mapping[Setting, float | None]  # in any one unit; None where a setting failed

_RANDOM_START = 8
_SAMPLED, _LEADERS, _FROM_HISTORY = 1000, 6, 300  # the settings that are scored for each batch
_FITTED = 200  # the most timings that a model is fitted to, since its cost is their cube


def _speeds(timings: Timings) -> dict[Setting, float]:
    """Each setting's speed as a share of the fastest, which keeps very slow ones from dominating."""
    fastest = min(filter(None, timings.values()), default=1.0)
    return {setting: fastest / seconds if seconds else 0.0 for setting, seconds in timings.items()}


def _to_fit(speeds: Mapping[Setting, float], chance: random.Random) -> tuple[list[Setting], Array]:
    """A failed setting counts as the slowest that worked."""
    settings = sorted(speeds, key=speeds.__getitem__, reverse=True)
    if len(settings) > _FITTED:
        settings = settings[: _FITTED // 2] + chance.sample(settings[_FITTED // 2 :], _FITTED // 2)
    slowest = min(filter(None, speeds.values()), default=0.0)
    return settings, np.array([speeds[each] or slowest for each in settings])


class SpeedModel:
    """One run's speeds: as measured where it has them, and predicted for the other settings."""

    def __init__(self, timings: Timings, features: Features) -> None:
        self.speeds, self._features = _speeds(timings), features
        settings, targets = _to_fit(self.speeds, random.Random(0))
        self._centre, self._spread = targets.mean(), targets.std() or 1.0
        rows = features(settings)
        self._process = GaussianProcess(features.ordered, rows.shape[1])
        for _ in range(3):
            self._process.fit(rows, (targets - self._centre) / self._spread)
        self._known = dict(self.speeds)

    def __call__(self, settings: Sequence[Setting]) -> list[float]:
        if unknown := [each for each in settings if each not in self._known]:
            predicted = self._centre + self._spread * self._process.mean(self._features(unknown))
            self._known.update(zip(unknown, np.clip(predicted, 0, 1).tolist(), strict=True))
        return [self._known[each] for each in settings]


def sensitivities(spec: Spec, timings: Timings, best: Setting) -> dict[str, float]:
    """For each parameter, the mean share of the speed that is lost where only it differs from `best`."""
    model = SpeedModel(timings, Features(spec))
    working = [each for each in spec.space.neighbours(best) if timings.get(each, 1.0)]
    losses = {}
    for at, parameter in enumerate(spec.space.parameters):
        if changed := [each for each in working if each[at] != best[at]]:
            losses[parameter.name] = max(1 - float(np.mean(model(changed))) / model([best])[0], 0.0)
    return dict(sorted(losses.items(), key=lambda pair: -pair[1]))


class History:
    """What the same kernel measured in earlier runs, at other sizes or on other devices."""

    def __init__(self, spec: Spec, runs: Sequence[Timings] = ()) -> None:
        self._default, self.features = spec.default, Features(spec)
        self.runs = [SpeedModel(each, self.features) for each in runs if any(each.values())]
        measured = list(
            dict.fromkeys(each for run in self.runs for each, speed in run.speeds.items() if speed)
        )
        valid = [each for each in measured if not spec.space.broken(each)]
        shares = dict(zip(valid, self.speeds(valid).mean(axis=1).tolist(), strict=True)) if valid else {}
        # The best on average come first, each with its mean share of the runs' best speeds.
        self.ranked = dict(sorted(shares.items(), key=lambda pair: -pair[1]))
        self.leaders = [
            heapq.nlargest(_FROM_HISTORY // 6, shares.keys() & run.speeds.keys(), key=run.speeds.__getitem__)
            for run in self.runs
        ]

    def speedup(self, setting: Setting) -> float | None:
        """Over the default setting, as the earlier runs predict it."""
        if not self.runs:
            return None
        own, default = self.speeds([setting, self._default]).mean(axis=1).tolist()
        return own / default if default else None

    def speeds(self, settings: Sequence[Setting]) -> Array:
        return (
            np.array([run(settings) for run in self.runs], np.float32)
            .reshape(len(self.runs), len(settings))
            .T
        )


class Strategy:
    def __init__(self, spec: Spec, history: History, seed: int = 0) -> None:
        self._space, self._history, self._chance = spec.space, history, random.Random(seed)
        self._in_order = iter(spec.space)
        self._proposed: dict[Setting, None] = {}
        self._favourites = [
            *itertools.islice(history.ranked, _FROM_HISTORY),
            *itertools.chain(*history.leaders),
        ]
        self._starts = [*self._favourites[:1], *(each[0] for each in history.leaders if each)]
        self._neighbours: dict[Setting, list[Setting]] = {}
        width, runs = history.features([]).shape[1], len(history.runs)
        self._process = GaussianProcess(history.features.ordered + runs, width + runs, runs)

    def exclude(self, settings: Iterable[Setting]) -> None:
        """Keeps settings that were chosen elsewhere from being proposed."""
        self._proposed |= dict.fromkeys(settings)

    def propose(self, count: int, timings: Timings) -> list[Setting]:
        """Settings that are neither timed nor proposed yet. There are none once the space is exhausted."""
        self.exclude(timings)
        chosen = self._new(self._starts)[:count]
        if len(chosen) < count:
            self.exclude(chosen)
            if sum(map(bool, timings.values())) >= (2 if self._starts else _RANDOM_START):
                chosen += self._most_promising(count - len(chosen), timings)
            else:
                chosen += self._new(self._sample(4 * count))[: count - len(chosen)]
        self.exclude(chosen)
        return chosen + self.propose_in_order(count - len(chosen), timings)

    def propose_in_order(self, count: int, timings: Timings) -> list[Setting]:
        unseen = (each for each in self._in_order if each not in self._proposed and each not in timings)
        chosen = list(itertools.islice(unseen, count))
        self.exclude(chosen)
        return chosen

    def _new(self, settings: Iterable[Setting]) -> list[Setting]:
        return [each for each in dict.fromkeys(settings) if each not in self._proposed]

    def _sample(self, count: int) -> list[Setting]:
        if (listed := self._space.listed) is not None:
            return self._chance.sample(listed, min(count, len(listed)))
        return self._space.sample(count, self._chance)

    def _rows(self, settings: Sequence[Setting]) -> Array:
        """The earlier runs' speeds say which settings are alike, and also serve as trends."""
        earlier = self._history.speeds(settings)
        return np.hstack([earlier, self._history.features(settings), 4 * (earlier - 0.5)])

    def _around(self, settings: Iterable[Setting]) -> list[Setting]:
        found = []
        for setting in settings:
            if setting not in self._neighbours:
                self._neighbours[setting] = list(self._space.neighbours(setting))
            found += self._neighbours[setting]
        return found

    def _most_promising(self, count: int, timings: Timings) -> list[Setting]:
        settings, targets = _to_fit(_speeds(timings), self._chance)
        targets = (targets - targets.mean()) / (targets.std() or 1.0)
        self._process.fit(self._rows(settings), targets)
        pool = self._new([*self._around(settings[:_LEADERS]), *self._favourites, *self._sample(_SAMPLED)])
        if not pool:
            return []
        # One step uphill from the most promising finds what a sample of a large space misses.
        promise = self._process.posterior(self._rows(pool)).expected_improvement(targets.max())
        pool = [pool[at] for at in np.argsort(-promise)[: _SAMPLED // 4]]
        pending = [each for each in self._proposed if each not in timings]
        pool = pending + self._new([*pool, *self._around(pool[:_LEADERS])])
        posterior, taken = self._process.posterior(self._rows(pool)), list(range(len(pending)))
        for at in taken:
            posterior.assume_measured(at)
        for _ in range(min(count, len(pool) - len(pending))):
            promise = posterior.expected_improvement(targets.max())
            promise[taken] = -np.inf
            taken.append(int(np.argmax(promise)))
            posterior.assume_measured(taken[-1])
        return [pool[at] for at in taken[len(pending) :]]
