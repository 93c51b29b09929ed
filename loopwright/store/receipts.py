"""Which job an idempotency key made."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, insert, select

from loopwright.store.columns import lock
from loopwright.store.tables import receipts

_FIND = select(receipts.c.digest, receipts.c.job).where(
    receipts.c.owner == bindparam("owner"), receipts.c.key == bindparam("key")
)
_ADD = insert(receipts)


@dataclass(frozen=True, slots=True)
class Receipt:
    digest: str
    job: str


def reserve(connection: Connection, owner: str, key: str) -> Receipt | None:
    """The key's receipt. If it has none, no other transaction can add one before this one ends."""
    lock(connection, f"receipt {owner} {key}")
    row = connection.execute(_FIND, {"owner": owner, "key": key}).first()
    return Receipt(*row) if row else None


def add(connection: Connection, owner: str, key: str, receipt: Receipt) -> None:
    connection.execute(_ADD, {"owner": owner, "key": key, "digest": receipt.digest, "job": receipt.job})
