"""Users and their tokens. A user is only a name, and may have several tokens.

A browser trades a token for a sign-in: a secret that stands for the token until either one ends.
"""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass

from loopwright.errors import InputError
from loopwright.service.errors import NotFound, Revoked
from loopwright.service.json_values import Json, iso_time
from loopwright.store import sign_ins, tokens
from loopwright.store.database import Database
from loopwright.store.tables import LOCAL_USER

_NAME = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)
_SIGN_IN = "in_"  # starts a sign-in's secret, as "lw_" does a token
_TRUST_SECONDS = 1.0  # a server goes this long without looking a valid token up again
_MOST_TRUSTED = 10_000
_ID_LENGTH = 12  # a token's id is the start of its hash


@dataclass(frozen=True, slots=True)
class User:
    name: str
    admin: bool = False

    @property
    def confined_to(self) -> str | None:
        """The only owner whose jobs and measurements this user may see; None for an admin."""
        return None if self.admin else self.name


# Whoever can open the database itself, or runs a server that has no tokens.
OPERATOR = User(LOCAL_USER, admin=True)


class Access:
    def __init__(self, database: Database, *, exposed: bool = False) -> None:
        """`exposed`: other machines can reach the server."""
        self._database = database
        self.closed = exposed or database.path is None  # tokens are needed; never reset
        self._trusted: dict[str, tuple[User, float]] = {}  # by hash, with the time until when

    def needs_tokens(self) -> bool:
        self.closed = self.closed or self._database.ask(tokens.any_made)
        return self.closed

    def recall(self, token: str) -> User | None:
        """The token's user, if `identify` found that user within the last second. Never blocks."""
        user, until = self._trusted.get(_digest(token), (None, 0.0))
        return user if time.monotonic() < until else None

    def identify(self, token: str | None) -> User | None:
        """The user of a token, or of a sign-in's secret."""
        if not self.needs_tokens():
            return OPERATOR
        if not token:
            return None
        until = time.monotonic() + _TRUST_SECONDS  # from before the query, which a revocation may follow
        valid, digest = sign_ins.valid if is_sign_in(token) else tokens.valid, _digest(token)
        if found := self._database.ask(valid, digest):
            if len(self._trusted) > _MOST_TRUSTED:
                self._trusted = {}
            self._trusted[digest] = (user := User(found.name, found.admin)), until
            return user
        return None

    def confirm(self, token: str, user: User) -> None:
        """For a long-running request: raises Revoked unless the token is still accepted."""
        if (self.recall(token) or self.identify(token)) != user:
            raise Revoked("the token was revoked" if token else "this server now needs a token")

    def sign_in(self, token: str) -> str | None:
        """The secret for a browser's cookie. None unless the token is valid."""
        if not self._database.ask(tokens.valid, _digest(token)):
            return None
        secret = f"{_SIGN_IN}{secrets.token_urlsafe(32)}"
        with self._database.write() as connection:
            sign_ins.add(connection, _digest(secret), _digest(token))
        return secret

    def sign_out(self, secret: str) -> None:
        with self._database.write() as connection:
            sign_ins.remove(connection, _digest(secret))
        self._trusted.pop(_digest(secret), None)

    def create_token(self, name: str, *, admin: bool = False) -> str:
        if not _NAME.fullmatch(name):
            raise InputError(f"a user's name is up to 64 letters, digits and . _ @ -, unlike {name!r}")
        token = f"lw_{secrets.token_urlsafe(32)}"
        with self._database.write() as connection:
            tokens.add(connection, _digest(token), name, admin)
        return token

    def tokens(self) -> list[Json]:
        return [
            {
                "id": token.hash[:_ID_LENGTH],
                "name": token.name,
                "role": "admin" if token.admin else "user",
                "created": iso_time(token.created),
                "revoked": iso_time(token.revoked),
            }
            for token in self._database.ask(tokens.every)
        ]

    def revoke(self, name_or_id: str) -> int:
        """Revokes a user's tokens, or one by its id. Returns their number once no server accepts them."""
        with self._database.write() as connection:
            every = tokens.every(connection)
            chosen = [token for token in every if token.hash[:_ID_LENGTH] == name_or_id]
            if not (chosen := chosen or [token for token in every if token.name == name_or_id]):
                raise NotFound("no token has that user or id; `loopwright token list` shows them")
            for token in chosen:
                tokens.revoke(connection, token.hash)
        time.sleep(_TRUST_SECONDS)
        return sum(token.revoked is None for token in chosen)


def is_sign_in(secret: str) -> bool:
    return secret.startswith(_SIGN_IN)


def _digest(token: str) -> str:
    # A slow hash would add nothing: a token is 256 random bits, not a password.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
