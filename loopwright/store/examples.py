"""Features and timings that a target's model learns from."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, func, select

from loopwright.store.claims import Claim
from loopwright.store.columns import insert_if_absent, json_digest
from loopwright.store.tables import RANKER, examples, jobs


def add(
    connection: Connection, claim: Claim, place: object, example: dict[str, Any], model: str = RANKER
) -> None:
    """A resumed job keeps its first example for each `place`. A strategy's example counts as one timing."""
    key = {"job": claim.job, "place": json_digest(place)}
    variants = len(example["speedups"]) if model == RANKER else 1
    row = {"target": claim.target, "variants": variants, "example": example, "model": model}
    connection.execute(insert_if_absent(examples).values(**key, **row).inline())


def count_since(connection: Connection, target: str, number: int, model: str = RANKER) -> tuple[int, int]:
    """Counts the timings after example `number`, and also returns the newest example's number."""
    totals = select(func.sum(examples.c.variants), func.max(examples.c.number))
    variants, last = connection.execute(
        totals.filter_by(target=target, model=model).where(examples.c.number > number)
    ).one()
    return int(variants or 0), last or number


def owners(connection: Connection, target: str, model: str = RANKER) -> list[str]:
    query = (
        select(jobs.c.owner)
        .join_from(examples, jobs)
        .where(examples.c.target == target, examples.c.model == model)
    )
    return sorted(connection.scalars(query.distinct()))


def latest(
    connection: Connection, target: str, owner: str, variants: int, model: str = RANKER
) -> Iterator[dict[str, Any]]:
    """Yields one user's examples, newest first, until they hold `variants` timings."""
    query = select(examples.c.number, examples.c.variants).join_from(examples, jobs)
    query = query.where(examples.c.target == target, examples.c.model == model, jobs.c.owner == owner)
    query = query.order_by(examples.c.number.desc())
    for number, count in connection.execute(query.limit(variants)).all():
        if variants <= 0:
            return
        variants -= count
        yield connection.execute(select(examples.c.example).filter_by(number=number)).scalar_one()
