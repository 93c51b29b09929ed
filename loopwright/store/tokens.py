"""Access tokens. Only their hashes are stored."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, exists, insert, select, update

from loopwright.store.columns import now
from loopwright.store.tables import tokens


@dataclass(frozen=True, slots=True)
class Token:
    hash: str
    name: str
    admin: bool
    created: float
    revoked: float | None


_VALID = select(tokens).where(tokens.c.hash == bindparam("hash"), tokens.c.revoked.is_(None))
_ANY = select(exists(tokens))


def add(connection: Connection, digest: str, name: str, admin: bool) -> None:
    connection.execute(insert(tokens).values(hash=digest, name=name, admin=admin, created=now()))


def valid(connection: Connection, digest: str) -> Token | None:
    row = connection.execute(_VALID, {"hash": digest}).first()
    return Token(*row) if row else None


def any_made(connection: Connection) -> bool:
    """Revoked tokens count too, so that revoking the last token does not open the server to all."""
    return bool(connection.scalar(_ANY))


def every(connection: Connection) -> list[Token]:
    return [
        Token(*row) for row in connection.execute(select(tokens).order_by(tokens.c.name, tokens.c.created))
    ]


def revoke(connection: Connection, digest: str) -> None:
    connection.execute(
        update(tokens).where(tokens.c.hash == digest, tokens.c.revoked.is_(None)).values(revoked=now())
    )
