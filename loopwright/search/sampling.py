"""Chooses the variants of a nest that a ranker can learn from: the promising, the ordinary and the poor."""

import math
import random
import time
from collections.abc import Iterator
from itertools import islice

from loopwright.search.space import Space
from loopwright.search.strategy import Search, diverse
from loopwright.transform.schedule import Schedule

_SURVEY_SECONDS = 0.02  # for each variant that is wanted
_LEADING, _FAMILIES, _NEAR, _PAPER = 0.25, 0.2, 0.15, 0.2  # their shares; the rest is drawn at random
_ATTEMPTS = 4  # for each that is wanted


def sample_schedules(search: Search, count: int, chance: random.Random) -> list[Schedule]:
    """Chooses `count` schedules, or fewer if the nest has few legal ones."""
    search.survey(time.monotonic() + _SURVEY_SECONDS * count)
    chosen: dict[Schedule, None] = {}

    def take(schedules: Iterator[Schedule], most: float) -> None:
        new = (schedule for schedule in schedules if schedule not in chosen)
        for schedule in islice(new, max(0, min(round(most), count - len(chosen)))):
            chosen[schedule] = None

    ranking = search.ranking()
    take(iter(diverse(ranking, round(_LEADING * count))), count)
    leaders = list(chosen)
    seeds = [schedule for schedule in ranking if schedule in search.families]
    take(iter(chance.sample(seeds, len(seeds))), _FAMILIES * count)
    take(_near(search, leaders, chance, count), _NEAR * count)
    take(_from_paper(search, chance, count), _PAPER * count)
    take(iter(chance.sample(ranking, len(ranking))), count)
    take(_near(search, list(chosen), chance, count), count)
    take(search.space.everything(), count)
    return list(chosen)


def _near(search: Search, schedules: list[Schedule], chance: random.Random, count: int) -> Iterator[Schedule]:
    """Schedules next to these, such as a search would try."""
    space = search.space
    for _ in range(_ATTEMPTS * count if schedules and not space.closed else 0):
        others = chance.choice((space.resizings, space.neighbours))(chance.choice(schedules))
        yield from search.score(list(islice(others, chance.randint(1, 5)))[-1:], math.inf)[:1]


def _from_paper(search: Search, chance: random.Random, count: int) -> Iterator[Schedule]:
    space = Space(search.space.root, "looplearner")
    for _ in range(_ATTEMPTS * count):
        schedule = Schedule()
        for stage in space.stages:
            moves = list(stage.moves(space.nest(schedule))) if chance.random() < 0.5 else []
            schedule = (space.extended(schedule, chance.choice(moves)) if moves else None) or schedule
        if schedule.steps and search.space.is_new(schedule):
            yield schedule
