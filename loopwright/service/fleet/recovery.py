"""Recovers the jobs whose process has died. Any process may call these functions at any time."""

import logging

from sqlalchemy import Connection

from loopwright.service.fleet.process_identity import is_alive
from loopwright.store import claims
from loopwright.store.claims import Lease
from loopwright.store.database import Database

MAX_ATTEMPTS = 3

_log = logging.getLogger(__name__)


def requeue_lost_jobs(connection: Connection) -> None:
    """Puts back the server's jobs whose worker died or froze, unless they keep losing workers."""
    for lease in claims.leases(connection, "server", locking=True):
        if not (lease.expired or is_alive(lease.holder) is False):
            continue
        fields = {"job": lease.claim.job, "attempt": lease.claim.attempt}
        if lease.lost_attempts + 1 < MAX_ATTEMPTS:
            claims.requeue(connection, lease.claim, lost=True)
            _log.warning("its worker was lost, so it is queued again", extra=fields)
        else:
            error = f"gave up after {MAX_ATTEMPTS} attempts: each time, its worker died or stopped answering"
            error += f" (last seen at: {lease.activity})" if lease.activity else ""
            claims.end(connection, lease.claim, "failed", error=error)
            _log.error("%s", error, extra=fields)


def fail_dead_commands(database: Database) -> None:
    """Fails the jobs of commands that died. A suspended command is alive, even if its lease has ended."""
    # There is nearly always nothing to do, so the first check takes no write lock.
    with database.read() as connection:
        if not any(map(_is_dead, claims.leases(connection, "command"))):
            return
    with database.write() as connection:
        for lease in filter(_is_dead, claims.leases(connection, "command", locking=True)):
            claims.end(connection, lease.claim, "failed", error="its command ended without saving a result")


def _is_dead(command: Lease) -> bool:
    alive = is_alive(command.holder)
    return command.expired if alive is None else not alive
