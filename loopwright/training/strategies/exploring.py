"""Tries rules on a function, asks every translator about every state, and builds some that are taken."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from loopwright.errors import InputError
from loopwright.measure.check.callers import Caller
from loopwright.measure.platforms import platform_for
from loopwright.model.strategy.exploration import Cost, Exploration, Visit
from loopwright.model.strategy.model import shipped
from loopwright.model.strategy.readiness import GROUPS
from loopwright.model.strategy.table import Table
from loopwright.model.strategy.walk import walk
from loopwright.sandbox import Runner
from loopwright.training.corpus import Corpus
from loopwright.training.strategies import applications
from loopwright.tuning.jobs.port import port
from loopwright.tuning.load_source import target_of
from loopwright.tuning.observer import Observer
from loopwright.tuning.preparation.prepared_file import cost_of
from loopwright.tuning.preparation.stages import Stage, actions
from loopwright.tuning.request import Options, Request
from loopwright.tuning.result import Result

_SEARCHED, _MOST, _DETOUR = 8, 70, 6  # states: in one search; in all; after a step off the way
_BUDGET = 1.5  # seconds of a port, which then has little more than its first design


def first_stage(source: bytes, function: str, runner: Runner) -> Stage:
    options = Options(function=function, threads=2)
    return Stage(Request(source, "input.c", Path.cwd(), Path.cwd(), options), runner)


def port_stage(stage: Stage, platform: str, sizes: Mapping[str, int], runner: Runner) -> Result | None:
    """Ports a state for one call of the whole function, the same work in every state. None if that fails."""
    first = stage.path[0]
    source = Caller(first.program, first.code.function).program(stage.request.source, sizes)
    options = replace(stage.request.options, to=platform, budget=_BUDGET)
    with suppress(InputError):
        result = port(replace(stage.request, source=source, options=options), runner, Observer())
        inputs = (report.inputs or "" for report in result.loops if report.candidates)
        if not result.preparations and all("captured" in origin for origin in inputs):
            return result
    return None


def build_cost(stage: Stage, platform: str, sizes: Mapping[str, int], runner: Runner) -> Cost | None:
    result = port_stage(stage, platform, sizes, runner)
    return cost_of([report for report in result.loops if report.candidates]) if result else None


class Explorer:
    def __init__(self, start: Stage, runner: Runner) -> None:
        self._runner = runner
        self.platforms = {group: platform_for(name, runner, 2) for group, name in GROUPS.items()}
        self.stages: list[Stage] = []
        self.visits: list[Visit] = []
        self._numbers: dict[bytes, int] = {}
        self.visit(start)

    def visit(self, stage: Stage) -> Visit:
        if (at := self._numbers.setdefault(stage.identity, len(self.stages))) == len(self.stages):
            taken = {group: not stage.obstacles(platform) for group, platform in self.platforms.items()}
            self.stages.append(stage)
            self.visits.append(Visit(stage.abstraction, taken))
        if stage.before:
            moves = self.visits[self._numbers[stage.before[0].identity]].moves
            if (move := (stage.before[1].name, at)) not in moves:
                moves.append(move)
        return self.visits[at]

    def search(self, table: Table, chance: random.Random) -> None:
        """Finds a way by the table, and by chance; then takes each step off that way, and goes on."""
        names = actions()

        def guessed(favoured: str | None, stage: Stage) -> dict[str, float]:
            shares = table.preferences(stage.abstraction, names)
            return {a: 1 if a == favoured else share * chance.uniform(0.7, 1) for a, share in shares.items()}

        # Where the table finds none, it may have too little faith in some action.
        for favoured in (None, *names):
            if not any(all(visit.accepted.values()) for visit in self.visits):
                self._until_taken(islice(walk(self.stages[0], partial(guessed, favoured)), _SEARCHED))
        way = max(self.stages, key=lambda s: (sum(self.visit(s).accepted.values()), -len(s.path))).path
        steps = dict.fromkeys((stage.before[1].name for stage in way if stage.before), 1.0)
        detours = [(stage, action) for stage in way[:-1] for action in names]
        chance.shuffle(detours)
        for stage, action in detours:
            for other in islice(stage.moves(action), 1 if len(self.stages) < _MOST else 0):
                if not all(self.visit(other).accepted.values()):
                    self._until_taken(islice(walk(other, lambda _: steps), _DETOUR))

    def _until_taken(self, stages: Iterator[Stage]) -> None:
        any(all(self.visit(stage).accepted.values()) for stage in stages)

    def finals(self, group: str) -> list[int]:
        """The states at which a walk for the group could end, the nearest first, one for each abstraction."""
        found: dict[object, int] = {}
        for at, stage in sorted(enumerate(self.stages), key=lambda pair: len(pair[1].path)):
            *earlier, last = [self.visit(each).accepted[group] for each in stage.path]
            if last and not any(earlier):
                found.setdefault(stage.abstraction, at)
        return [at for at in found.values() if at]

    def build(self, group: str, numbers: Sequence[int], sizes: Mapping[str, int]) -> None:
        for at in numbers:
            cost = build_cost(self.stages[at], GROUPS[group], sizes, self._runner)
            self.visits[at].accepted[group] = cost is not None
            self.visits[at].costs |= {group: cost} if cost else {}


def explore_variations(
    corpus: Corpus, functions: int, seed: int, builds: int, runner: Runner, observer: Observer
) -> int:
    """Explores generated functions, storing each as it ends, and returns how many were new."""
    for name in GROUPS.values() if builds else ():
        if not (tools := platform_for(name, runner, 2).tools).runs or tools.missing:
            raise InputError(f"exploring runs every open toolchain; missing for {name}: {tools.missing[0]}")
    known, table, added = corpus.explorations(), shipped().tables["gpu"], 0
    for at, variation in enumerate(islice(applications.variations(seed), functions)):
        if (name := f"{seed}-{at}") in known:
            continue
        observer.progressed(at / functions, variation.family)
        start, chance = first_stage(variation.source, applications.FUNCTION, runner), random.Random(name)
        explorer = Explorer(start, runner)
        explorer.search(table, chance)
        for group in GROUPS:
            nearest, *others = explorer.finals(group) or [0]
            chosen = [nearest, *chance.sample(others, len(others))][: builds if nearest else 0]
            explorer.build(
                group, chosen, applications.SIMULATED_SIZES if group == "fpga" else applications.SIZES
            )
        machine = target_of(start.request, start.program, runner)
        described = f"{machine.cpu}, {machine.compiler} {machine.compiler_version}, {machine.flags}"
        corpus.store_explorations({name: Exploration(variation.family, explorer.visits)}, described)
        added += 1
    return added
