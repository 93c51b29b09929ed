"""Jobs whose process is gone. Anyone may run these, at any time."""

from collections.abc import Callable, Iterator

from sqlalchemy import Connection

from loopwright.service.holder import is_alive
from loopwright.store import claims
from loopwright.store.claims import Lease
from loopwright.store.database import Database
from loopwright.store.jobs import Origin

MAX_ATTEMPTS = 3


def requeue_lost_jobs(database: Database) -> None:
    """Puts back the server's jobs whose worker died or froze, unless they keep losing workers."""

    def lost(lease: Lease) -> bool:
        return lease.expired or is_alive(lease.holder) is False

    if not _any(database, "server", lost):
        return
    with database.write() as connection:
        for lease in _matching(connection, "server", lost):
            if lease.lost_attempts + 1 < MAX_ATTEMPTS:
                claims.requeue(connection, lease.claim, lost=True)
            else:
                error = (
                    f"gave up after {MAX_ATTEMPTS} attempts: each time, its worker died or stopped answering"
                )
                claims.end(connection, lease.claim, "failed", error=error)


def fail_dead_commands(database: Database) -> None:
    """A command's job is never run again. A suspended command is still alive, whatever its lease says."""

    def dead(lease: Lease) -> bool:
        alive = is_alive(lease.holder)
        return lease.expired if alive is None else not alive

    if not _any(database, "command", dead):
        return
    with database.write() as connection:
        for lease in _matching(connection, "command", dead):
            claims.end(connection, lease.claim, "failed", error="the command that ran this job died")


def _any(database: Database, origin: Origin, test: Callable[[Lease], bool]) -> bool:
    """A look without the write lock, since there is nearly always nothing to do."""
    with database.read() as connection:
        return any(_matching(connection, origin, test))


def _matching(connection: Connection, origin: Origin, test: Callable[[Lease], bool]) -> Iterator[Lease]:
    return filter(test, claims.leases(connection, origin))
