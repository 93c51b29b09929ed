"""Which job an idempotency key made."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from loopwright.store.columns import insert_if_absent
from loopwright.store.tables import receipts

_FIND = select(receipts.c.digest, receipts.c.job).where(
    receipts.c.owner == bindparam("owner"), receipts.c.key == bindparam("key")
)
_ADD = insert_if_absent(receipts).returning(receipts.c.job)


@dataclass(frozen=True, slots=True)
class Receipt:
    digest: str
    job: str


def find(connection: Connection, owner: str, key: str) -> Receipt | None:
    row = connection.execute(_FIND, {"owner": owner, "key": key}).first()
    return Receipt(*row) if row else None


def add(connection: Connection, owner: str, key: str, receipt: Receipt) -> bool:
    """False if the key has one. It waits for any other transaction that is adding one."""
    row = {"owner": owner, "key": key, "digest": receipt.digest, "job": receipt.job}
    return connection.scalar(_ADD, row) is not None
