"""Where `history` and `targets` read: a server if one is named, or else the database."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Literal

from loopwright.cli import resources
from loopwright.cli.output import Document
from loopwright.client import Client, Filters
from loopwright.service.history import export
from loopwright.service.history.lookup import History, only_match, pages
from loopwright.store.selection import Selection

Form = Literal["csv", "jsonl"]

_ID_LENGTH = 32


class _InDatabase:
    def __init__(self, history: History) -> None:
        self._history = history

    def job(self, prefix: str) -> Document:
        return self._history.job(self._history.resolve(prefix))

    def jobs(self, function: str | None, limit: int) -> Iterable[Document]:
        found = pages(
            lambda size, place: self._history.jobs(limit=size, before=place, function=function), limit
        )
        return itertools.chain.from_iterable(found)

    def targets(self) -> Iterable[Document]:
        return self._history.targets()

    def measurements(self, selection: Selection, limit: int) -> Iterable[Document]:
        return itertools.chain.from_iterable(self._history.every_page(selection, limit))

    def export(self, selection: Selection, form: Form, limit: int | None) -> Iterable[bytes]:
        return map(str.encode, export.WRITERS[form](self._history.every_page(selection, limit)))


class _OnServer:
    def __init__(self, client: Client) -> None:
        self._client = client

    def job(self, prefix: str) -> Document:
        if len(prefix) < _ID_LENGTH:
            jobs = self._client.list() if prefix else ()
            prefix = only_match(prefix, [job["id"] for job in jobs if job["id"].startswith(prefix)])
        return self._client.get(prefix)

    def jobs(self, function: str | None, limit: int) -> Iterable[Document]:
        return self._client.list(function=function, limit=limit)

    def targets(self) -> Iterable[Document]:
        return self._client.targets()

    def measurements(self, selection: Selection, limit: int) -> Iterable[Document]:
        return self._client.history(selection.target, **_filters(selection, limit))

    def export(self, selection: Selection, form: Form, limit: int | None) -> Iterable[bytes]:
        return self._client.export(selection.target, form, **_filters(selection, limit))


@contextlib.contextmanager
def open_history(server: str | None) -> Iterator[_InDatabase | _OnServer]:
    with resources.server(server) as client:
        if client:
            yield _OnServer(client)
        else:
            with resources.database() as database:
                yield _InDatabase(History(database))


def _filters(chosen: Selection, limit: int | None) -> Filters:
    return Filters(
        function=chosen.function, outcome=chosen.outcome, since=chosen.since, until=chosen.until, limit=limit
    )
