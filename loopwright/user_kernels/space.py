"""The settings of a kernel's parameters that meet its conditions."""

import itertools
import math
import random
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from loopwright.errors import InputError
from loopwright.user_kernels.expressions import Expression, Undefined

Value = int | float | str
Setting = tuple[int, ...]  # for each parameter, the position of its value

_LISTED = 100_000  # combinations; a larger space is only ever sampled
_PATIENCE = 10.0  # seconds to look for one setting
_SAMPLE_STEPS, _RESTART_STEPS = 10_000, 500  # dead ends in one sample, and in looking for one setting
_REMEMBERED = 200_000  # answers of one condition


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    values: tuple[Value, ...]


class _Condition:
    def __init__(self, expression: Expression, parameters: Sequence[Parameter]) -> None:
        self.expression = expression
        self._parameters = {at: each for at, each in enumerate(parameters) if each.name in expression.names}
        self.positions = tuple(self._parameters)
        self._answers: dict[Setting, bool] = {}

    def holds(self, setting: Sequence[int]) -> bool:
        key = tuple([setting[at] for at in self.positions])
        if (answer := self._answers.get(key)) is None:
            names = {each.name: each.values[setting[at]] for at, each in self._parameters.items()}
            try:
                answer = bool(self.expression(names))
            except Undefined:
                answer = False
            if len(self._answers) < _REMEMBERED:
                self._answers[key] = answer
        return answer


class Space:
    """Settings are found by backtracking, and a condition is tested as soon as its parameters have values."""

    def __init__(self, parameters: Sequence[Parameter], conditions: Sequence[Expression]) -> None:
        self.parameters = tuple(parameters)
        self.combinations = math.prod(len(each.values) for each in parameters)
        self._conditions = [_Condition(each, parameters) for each in conditions]
        self._order: list[int] = []
        unplaced = [set(each.positions) for each in self._conditions]
        while unplaced := [rest for each in unplaced if (rest := each - set(self._order))]:
            fewest = min(unplaced, key=len)
            self._order += sorted(fewest)
        self._order += [at for at in range(len(parameters)) if at not in self._order]
        self._tests: list[list[_Condition]] = [[] for _ in parameters]
        for each in self._conditions:
            self._tests[max(map(self._order.index, each.positions), default=0)].append(each)

    def values(self, setting: Setting) -> dict[str, Value]:
        return {each.name: each.values[at] for each, at in zip(self.parameters, setting, strict=True)}

    def label(self, setting: Setting) -> str:
        """A setting's name in records and tables, without the parameters that have only one value."""
        named = zip(self.parameters, setting, strict=True)
        return (
            shlex.join(f"{each.name}={each.values[at]}" for each, at in named if each.values[1:]) or "default"
        )

    @staticmethod
    def parse(label: str) -> dict[str, str]:
        return {name: value for name, _, value in (word.partition("=") for word in shlex.split(label))}

    def named(self, label: str) -> Setting | None:
        return next(iter(self.match([(self.parse(label), None)])), None)

    def match(
        self, results: Sequence[tuple[Mapping[str, object], float | None]]
    ) -> dict[Setting, float | None]:
        """Those results of one run whose values are in this space.

        A parameter that has one value both here and there, such as a size, need not have the same.
        """
        columns: list[list[int | None]] = []
        for parameter, positions in zip(self.parameters, self._positions, strict=True):
            given = [values.get(parameter.name) for values, _ in results]
            if not parameter.values[1:] and all(each == given[0] for each in given):
                columns.append([0] * len(given))
            else:
                columns.append([positions.get(each) if isinstance(each, Value) else None for each in given])
        found = zip(zip(*columns, strict=True), results, strict=True)
        return {setting: seconds for setting, (_, seconds) in found if None not in setting}

    @cached_property
    def _positions(self) -> list[dict[Value, int]]:
        """For each parameter, the position of each value, keyed by the value and by its text."""
        return [
            {key: at for at, value in enumerate(each.values) for key in (value, str(value))}
            for each in self.parameters
        ]

    def broken(self, setting: Setting) -> str | None:
        """The first condition that the setting breaks."""
        return next((each.expression.text for each in self._conditions if not each.holds(setting)), None)

    def __iter__(self) -> Iterator[Setting]:
        return self._within_patience([range(len(each.values)) for each in self.parameters])

    @cached_property
    def listed(self) -> list[Setting] | None:
        """All settings, unless the space is too large."""
        return list(self) if self.combinations <= _LISTED else None

    def nearest(self, wanted: Setting) -> Setting:
        """A valid setting that keeps the wanted values, or values near them, where it can."""
        if not self.broken(wanted):
            return wanted
        choices = [
            sorted(range(len(each.values)), key=lambda other: abs(other - at))
            for each, at in zip(self.parameters, wanted, strict=True)
        ]
        if (found := next(self._within_patience(choices), None)) is None:
            raise InputError("no setting meets all the conditions")
        return found

    def sample(self, count: int, chance: random.Random) -> list[Setting]:
        """Draws `count` settings, perhaps with repeats; fewer if the conditions make them rare."""
        found: list[Setting] = []
        steps = 0
        while len(found) < count and steps < _SAMPLE_STEPS:
            choices = [chance.sample(range(len(each.values)), len(each.values)) for each in self.parameters]
            for setting in itertools.islice(self._walk(choices, [0] * len(choices), 0), _RESTART_STEPS):
                steps += 1
                if setting is not None:
                    found.append(setting)
                    break
            steps += 1
        return found

    def neighbours(self, setting: Setting, reach: int = 16) -> Iterator[Setting]:
        """The valid settings that differ in one parameter, by at most `reach` places."""
        for position, (parameter, at) in enumerate(zip(self.parameters, setting, strict=True)):
            for other in range(max(at - reach, 0), min(at + reach + 1, len(parameter.values))):
                changed = (*setting[:position], other, *setting[position + 1 :])
                if other != at and not self.broken(changed):
                    yield changed

    def _within_patience(self, choices: Sequence[Sequence[int]]) -> Iterator[Setting]:
        since = time.monotonic()
        for found in self._walk(choices, [0] * len(choices), 0):
            if found is not None:
                yield found
                since = time.monotonic()
            elif time.monotonic() - since > _PATIENCE:
                raise InputError(
                    f"no further setting that meets the conditions was found in {_PATIENCE:g} s; "
                    "give each parameter a Default, or fewer values"
                )

    def _walk(
        self, choices: Sequence[Sequence[int]], partial: list[int], depth: int
    ) -> Iterator[Setting | None]:
        """Yields None at each dead end, so that the caller can give up."""
        if depth == len(self._order):
            yield tuple(partial)
            return
        position = self._order[depth]
        for at in choices[position]:
            partial[position] = at
            if all(each.holds(partial) for each in self._tests[depth]):
                yield from self._walk(choices, partial, depth + 1)
            else:
                yield None
