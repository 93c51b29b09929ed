"""The schedules that won on a target, by the likeness of their nests. They hold none of a user's names."""

from sqlalchemy import Connection, select, update

from loopwright.store.columns import insert_if_absent, now
from loopwright.store.tables import MAX_RECORDED_SCHEDULE, tuning_records


def add(connection: Connection, target: str, likeness: str, schedule: str) -> None:
    if len(schedule) > MAX_RECORDED_SCHEDULE:
        return
    key = {"target": target, "likeness": likeness, "schedule": schedule}
    connection.execute(insert_if_absent(tuning_records).values(**key, won=now()))
    connection.execute(update(tuning_records).filter_by(**key).values(won=now()))


def latest(connection: Connection, target: str, likeness: str, limit: int) -> list[str]:
    """Not the fastest: speedups on different nests do not compare, and submitted code can forge its own."""
    query = select(tuning_records.c.schedule).filter_by(target=target, likeness=likeness)
    return list(connection.scalars(query.order_by(tuning_records.c.won.desc()).limit(limit)))
