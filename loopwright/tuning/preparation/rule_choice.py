"""Finds the rules that make a job's functions ready for its platforms."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice

from loopwright.errors import InputError
from loopwright.ir.refusal import Refusal
from loopwright.measure.platforms.base import Platform
from loopwright.model import archive
from loopwright.model.strategy import model
from loopwright.model.strategy.exploration import Exploration, Visit
from loopwright.model.strategy.readiness import group_of
from loopwright.model.strategy.walk import walk
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import LoadedSource
from loopwright.tuning.preparation.stages import Stage, actions
from loopwright.tuning.request import Request
from loopwright.tuning.result import ModelReport

MAX_STATES, _DETOURS = 24, 8  # of one function
_LIKED = 0.65  # a share of the best value; a step that changes nothing that matters has the discount


@dataclass(frozen=True, slots=True)
class Choice:
    """The states that a walk from one function visited, and the best of them."""

    platforms: Sequence[Platform]
    visited: list[Stage]  # the function as it was is the first
    asked: dict[Stage, bool]  # those that were put to the translators, and whether they were taken whole
    furthest: Stage

    @property
    def start(self) -> Stage:
        return self.visited[0]

    @property
    def gains(self) -> bool:
        return _blocked(self.furthest, self.platforms) < _blocked(self.start, self.platforms)

    def exploration(self) -> Exploration:
        group = group_of(self.platforms[0].name)
        visits = [
            Visit(s.abstraction, {group: self.asked[s]} if s in self.asked else {}) for s in self.visited
        ]
        for at, stage in enumerate(self.visited):
            if stage.before:
                visits[self.visited.index(stage.before[0])].moves.append((stage.before[1].name, at))
        family = hashlib.sha256(repr(tuple(self.start.abstraction)).encode()).hexdigest()[:16]
        return Exploration(family, visits)


def _blocked(stage: Stage, platforms: Sequence[Platform]) -> int:
    return sum(len(stage.obstacles(platform)) for platform in platforms)


def choose(start: Stage, platforms: Sequence[Platform], strategy: model.Strategy, deadline: float) -> Choice:
    """Applies rules in the order that the strategy's table prefers, until the translators take the function.

    The readiness tree decides at which states the translators are asked.
    """
    group, names = group_of(platforms[0].name), actions()
    table, visited, asked = strategy.tables[group], [start], {start: False}
    start.platforms = platforms

    def taken(stage: Stage) -> bool:
        return asked.setdefault(stage, not _blocked(stage, platforms))

    @cache
    def preferences(stage: Stage) -> dict[str, float]:
        return table.preferences(stage.abstraction, names)

    def ending() -> Stage | None:
        detours = 0
        for stage in islice(walk(start, preferences), MAX_STATES):
            assert stage.before is not None
            parent, step = stage.before
            if parent is not visited[-1] or preferences(parent)[step.name] < _LIKED:
                # The table has nothing good left for the last state, which the tree may have misjudged.
                if taken(visited[-1]):
                    break
                detours += 1
            if detours > _DETOURS or time.monotonic() > deadline:
                break
            visited.append(stage)
            if group in strategy.tree.ready(stage.abstraction) and taken(stage):
                break
        return visited[-1] if taken(visited[-1]) else None

    if end := ending():
        while end.before and taken(end.before[0]):
            end = end.before[0]
        return Choice(platforms, visited, asked, end)

    def left(stage: Stage) -> tuple[int, int, int, int]:
        """Of states with as many obstacles, the one whose loops are understood best tells the most."""
        unread = sum(len(found.refusals) for found in stage.found)
        return _blocked(stage, platforms), unread, len(stage.path), -stage.abstraction.independent_loops

    return Choice(platforms, visited, asked, min(asked, key=left))


def chosen_strategy(request: Request) -> tuple[model.Strategy, ModelReport, list[str]]:
    """Returns the request's strategy, its report, and notes for the job's result."""
    notes = []
    if request.strategy is not None:
        try:
            retrained = model.read(request.strategy)
            return retrained, ModelReport(model.NAME, retrained.version, retrained=True), []
        except archive.BadModel as error:
            notes.append(f"The shipped strategy chose the rules, in place of this target's: {error}.")
    return model.shipped(), ModelReport(model.NAME, model.shipped().version), notes


def blocked_functions(
    request: Request, opened: LoadedSource, platforms: Sequence[Platform], runner: Runner
) -> list[str]:
    """The names of the functions with a nest that a rule might make portable."""
    if opened.program.fragment:
        return []
    names = []
    for name in dict.fromkeys(found.function for found in opened.found):
        own = [found for found in opened.found if found.function == name]
        with suppress(Refusal, InputError):
            stage = Stage(request.with_options(function=name), runner, read=(opened.program, own))
            refused = [{id(found) for found, _ in stage.obstacles(platform)} for platform in platforms]
            # A nest that `--line` names, and that can be ported, is what was asked for.
            suffices = request.options.line and all(len(each) < len(own) for each in refused)
            if any(refused) and not suffices:
                names.append(name)
    return names
