"""Browsers that have signed in with a token. Only the hashes of their cookies are stored."""

from sqlalchemy import Connection, bindparam, delete, insert, select

from loopwright.store.columns import now
from loopwright.store.tables import sign_ins, tokens
from loopwright.store.tokens import Token

SECONDS = 14 * 86400  # how long a sign-in lasts
_MOST = 50  # sign-ins for one token; the oldest are dropped

_VALID = (
    select(tokens)
    .join(sign_ins)
    .where(sign_ins.c.hash == bindparam("hash"), sign_ins.c.created > now() - SECONDS)
    .where(tokens.c.revoked.is_(None))
)


def add(connection: Connection, digest: str, token: str) -> None:
    row = sign_ins.c
    kept = select(row.hash).where(row.token == token).order_by(row.created.desc()).limit(_MOST - 1)
    connection.execute(delete(sign_ins).where(row.token == token, row.hash.not_in(kept)))
    connection.execute(insert(sign_ins).values(hash=digest, token=token, created=now()))


def valid(connection: Connection, digest: str) -> Token | None:
    """The sign-in's token, unless the sign-in has expired or the token was revoked."""
    row = connection.execute(_VALID, {"hash": digest}).first()
    return Token(*row) if row else None


def remove(connection: Connection, digest: str) -> None:
    connection.execute(delete(sign_ins).where(sign_ins.c.hash == digest))
