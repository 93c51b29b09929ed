"""Features and timings that a target's model learns from."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, func, select

from loopwright.store.claims import Claim
from loopwright.store.columns import insert_if_absent
from loopwright.store.tables import examples, jobs


def add(connection: Connection, claim: Claim, place: object, example: dict[str, Any]) -> None:
    """A job that is resumed keeps the first example of each nest."""
    key = {"job": claim.job, "place": hashlib.sha256(json.dumps(place).encode()).hexdigest()}
    row = {"target": claim.target, "variants": len(example["speedups"]), "example": example}
    connection.execute(insert_if_absent(examples).values(**key, **row).inline())


def since(connection: Connection, target: str, number: int) -> tuple[int, int]:
    """How many timings are newer than that example, and the number of the last."""
    totals = select(func.sum(examples.c.variants), func.max(examples.c.number))
    variants, last = connection.execute(
        totals.filter_by(target=target).where(examples.c.number > number)
    ).one()
    return int(variants or 0), last or number


def owners(connection: Connection, target: str) -> list[str]:
    query = select(jobs.c.owner).join_from(examples, jobs).where(examples.c.target == target)
    return sorted(connection.scalars(query.distinct()))


def latest(connection: Connection, target: str, owner: str, variants: int) -> Iterator[dict[str, Any]]:
    """A user's, newest first, until they hold that many timings."""
    query = select(examples.c.number, examples.c.variants).join_from(examples, jobs)
    query = query.where(examples.c.target == target, jobs.c.owner == owner).order_by(examples.c.number.desc())
    for number, count in connection.execute(query.limit(variants)).all():
        if variants <= 0:
            return
        variants -= count
        yield connection.execute(select(examples.c.example).filter_by(number=number)).scalar_one()
