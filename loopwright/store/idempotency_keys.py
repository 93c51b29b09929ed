"""Which job an idempotency key made."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from loopwright.store.columns import insert_if_absent
from loopwright.store.tables import idempotency_keys

_FIND = select(idempotency_keys.c.digest, idempotency_keys.c.job).where(
    idempotency_keys.c.owner == bindparam("owner"), idempotency_keys.c.key == bindparam("key")
)
_ADD = insert_if_absent(idempotency_keys).returning(idempotency_keys.c.job)


@dataclass(frozen=True, slots=True)
class KeyUse:
    digest: str  # of the request
    job: str


def find(connection: Connection, owner: str, key: str) -> KeyUse | None:
    row = connection.execute(_FIND, {"owner": owner, "key": key}).first()
    return KeyUse(*row) if row else None


def add(connection: Connection, owner: str, key: str, use: KeyUse) -> bool:
    """Returns False if the key is in use. Waits for any other transaction that is adding the same key."""
    row = {"owner": owner, "key": key, "digest": use.digest, "job": use.job}
    return connection.scalar(_ADD, row) is not None
