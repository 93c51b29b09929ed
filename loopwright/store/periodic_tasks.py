"""Periodic tasks. Once a task is due, the first process that asks runs it."""

from sqlalchemy import Connection, select, update

from loopwright.store.columns import insert_if_absent, now
from loopwright.store.fleet_tables import periodic_tasks


def claim(connection: Connection, name: str, every: float) -> float | None:
    """Takes the task if it is due. Returns the seconds since its last run (0 at first), or else None."""
    mine = periodic_tasks.c.name == name
    since = connection.scalar(select(now() - periodic_tasks.c.done).where(mine))
    if since is None:
        first = (
            insert_if_absent(periodic_tasks).values(name=name, done=now()).returning(periodic_tasks.c.name)
        )
        return 0.0 if connection.scalar(first) else None
    # A time in the future means that the clock was set back.
    due = (periodic_tasks.c.done <= now() - every) | (periodic_tasks.c.done > now() + every)
    taken = connection.execute(update(periodic_tasks).where(mine, due).values(done=now())).rowcount
    return float(since) if taken else None
