"""Users, and the tokens that stand for them. A user is a name; they may have several tokens."""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass

from loopwright.errors import InputError
from loopwright.service.documents import TOKEN_ID_LENGTH, Json, token_document
from loopwright.service.errors import NotFound, Revoked
from loopwright.store import tokens
from loopwright.store.database import Database
from loopwright.store.tables import LOCAL_USER

_NAME = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)
_TRUST_SECONDS = 1.0  # a server goes this long without looking a valid token up again


@dataclass(frozen=True, slots=True)
class User:
    name: str
    admin: bool = False

    @property
    def confined_to(self) -> str | None:
        """The only owner whose jobs and measurements they may see; None for everyone's."""
        return None if self.admin else self.name


# Whoever can open the database itself, or reach a server that has no tokens.
OPERATOR = User(LOCAL_USER, admin=True)


class Access:
    def __init__(self, database: Database, *, exposed: bool = False) -> None:
        """`exposed`: other machines can reach the server."""
        self._database = database
        self.closed = exposed or database.path is None  # once true, it stays so
        self._trusted: dict[str, tuple[User, float]] = {}  # by hash, with the time until when

    def needs_tokens(self) -> bool:
        self.closed = self.closed or self._database.ask(tokens.any_made)
        return self.closed

    def recall(self, token: str) -> User | None:
        """The user, if `identify` found them a moment ago. It never waits."""
        user, until = self._trusted.get(_digest(token), (None, 0.0))
        return user if time.monotonic() < until else None

    def identify(self, token: str | None) -> User | None:
        if not self.needs_tokens():
            return OPERATOR
        if not token:
            return None
        until = time.monotonic() + _TRUST_SECONDS  # from before the look, which a revocation may follow
        if found := self._database.ask(lambda connection: tokens.valid(connection, _digest(token))):
            self._trusted[found.hash] = (user := User(found.name, found.admin)), until
            return user
        return None

    def confirm(self, token: str, user: User) -> None:
        """For a request that goes on: raises Revoked unless it would be let in now."""
        if (self.recall(token) or self.identify(token)) != user:
            raise Revoked("the token was revoked" if token else "this server now needs a token")

    def create_token(self, name: str, *, admin: bool = False) -> str:
        if not _NAME.fullmatch(name):
            raise InputError(f"a user's name is up to 64 letters, digits and . _ @ -, unlike {name!r}")
        token = f"lw_{secrets.token_urlsafe(32)}"
        with self._database.write() as connection:
            tokens.add(connection, _digest(token), name, admin)
        return token

    def tokens(self) -> list[Json]:
        return [token_document(token) for token in self._database.ask(tokens.every)]

    def revoke(self, name_or_id: str) -> int:
        """All of a user's tokens, or one by its id. Returns how many, once no server accepts them."""
        with self._database.write() as connection:
            every = tokens.every(connection)
            chosen = [token for token in every if token.hash[:TOKEN_ID_LENGTH] == name_or_id]
            if not (chosen := chosen or [token for token in every if token.name == name_or_id]):
                raise NotFound("no token has that user or id; `loopwright token list` shows them")
            for token in chosen:
                tokens.revoke(connection, token.hash)
        time.sleep(_TRUST_SECONDS)
        return sum(token.revoked is None for token in chosen)


def _digest(token: str) -> str:
    # A slow hash would add nothing: a token is 256 random bits, not a password.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
