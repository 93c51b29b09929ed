"""The libraries that a job may name: those that were learned here, and those that are shipped."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from loopwright.errors import InputError
from loopwright.libraries.spec.catalogue import shipped_libraries, shipped_specs
from loopwright.libraries.spec.linking import Linkage
from loopwright.service.access.users import User
from loopwright.service.errors import Forbidden, NotFound
from loopwright.service.json_values import Json
from loopwright.store import libraries, workers
from loopwright.store.database import Database


def documents(connection: Connection) -> dict[str, Json]:
    """Every library by name. A learned library comes first, and hides a shipped one of its name."""
    own = libraries.documents(connection)
    return own | {name: each for name, each in shipped_libraries().items() if name not in own}


def require(connection: Connection, names: Iterable[str]) -> dict[str, str]:
    """Raises InputError for an unknown library. Returns the digests of the libraries learned here."""
    digests = libraries.column(connection, "digest")
    known = dict.fromkeys([*digests, *shipped_libraries()])
    for name in (name for name in names if name not in known):
        if name in shipped_specs():
            raise InputError(f"library '{name}' has not been learned; run `loopwright library learn {name}`")
        raise InputError(f"unknown library {name!r}; choose from {', '.join(known)}")
    return digests


def installed(connection: Connection, readable: Sequence[str] | None = None) -> list[str]:
    """The libraries whose files this machine has; with `readable`, only those in a sandbox's folders."""
    linkages = {name: each["linkage"] for name, each in shipped_libraries().items()}
    linkages |= libraries.column(connection, "linkage")
    return [name for name, each in linkages.items() if Linkage(**each).present(readable)]


def register(database: Database, document: object, user: User | None = None) -> Json:
    from loopwright.libraries import learned  # the API seldom needs the formulas

    _require_admin(user)
    checked = learned.as_json(learned.from_json(document))
    with database.write() as connection:
        libraries.put(connection, checked)
    return next(each for each in listing(database) if each["name"] == checked["name"])


def remove(database: Database, name: str, user: User | None = None) -> None:
    _require_admin(user)
    with database.write() as connection:
        if not (name.isprintable() and libraries.remove(connection, name)):
            raise NotFound(f"no library {name!r} has been learned here")


def _require_admin(user: User | None) -> None:
    if user and not user.admin:
        raise Forbidden("only an admin may change the libraries")


def listing(database: Database) -> list[Json]:
    with database.read() as connection:
        known, live = documents(connection), workers.live(connection)
        own = libraries.column(connection, "digest")
    return [
        {
            "name": name,
            "shipped": name not in own,
            "functions": [each["signature"]["name"] for each in document["functions"] if each["cases"]],
            "targets": sorted({worker.queue for worker in live if name in worker.libraries}),
        }
        for name, document in known.items()
    ]
