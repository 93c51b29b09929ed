"""The schedules that won on a target, by their nests' structural hash. They hold none of a user's names."""

from sqlalchemy import Connection, select, update

from loopwright.store.columns import insert_if_absent, now
from loopwright.store.tables import MAX_RECORDED_SCHEDULE, tuning_records


def add(connection: Connection, target: str, structural_hash: str, schedule: str) -> None:
    if len(schedule) > MAX_RECORDED_SCHEDULE:
        return
    key = {"target": target, "structural_hash": structural_hash, "schedule": schedule}
    connection.execute(insert_if_absent(tuning_records).values(**key, won=now()))
    connection.execute(update(tuning_records).filter_by(**key).values(won=now()))


def latest(connection: Connection, target: str, structural_hash: str, limit: int) -> list[str]:
    """Newest first, not fastest: speedups of different nests do not compare, and a job can forge them."""
    query = select(tuning_records.c.schedule).filter_by(target=target, structural_hash=structural_hash)
    return list(connection.scalars(query.order_by(tuning_records.c.won.desc()).limit(limit)))
