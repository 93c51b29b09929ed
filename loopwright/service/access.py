"""Users, and the tokens that stand for them. A user is a name; they may have several tokens."""

import hashlib
import re
import secrets
from dataclasses import dataclass

from loopwright.errors import InputError
from loopwright.service.documents import TOKEN_ID_LENGTH, Json, token_document
from loopwright.service.errors import NotFound
from loopwright.store import tokens
from loopwright.store.database import Database
from loopwright.store.tables import LOCAL_USER

_NAME = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)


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

    def needs_tokens(self) -> bool:
        self.closed = self.closed or self._database.ask(tokens.any_made)
        return self.closed

    def identify(self, token: str | None) -> User | None:
        """Never cached, so that a revoked token stops working at once."""
        if not self.needs_tokens():
            return OPERATOR
        if not token:
            return None
        found = self._database.ask(lambda connection: tokens.valid(connection, _digest(token)))
        return User(found.name, found.admin) if found else None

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
        """All of a user's tokens, or one by its id. Returns how many were still valid."""
        with self._database.write() as connection:
            every = tokens.every(connection)
            chosen = [token for token in every if token.hash[:TOKEN_ID_LENGTH] == name_or_id]
            if not (chosen := chosen or [token for token in every if token.name == name_or_id]):
                raise NotFound("no token has that user or id; `loopwright token list` shows them")
            for token in chosen:
                tokens.revoke(connection, token.hash)
        return sum(token.revoked is None for token in chosen)


def _digest(token: str) -> str:
    # A slow hash would add nothing: a token is 256 random bits, not a password.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
