"""A PostgreSQL connection that notices when its server has frozen.

The server's machine still acknowledges every packet then, so no TCP timeout ends the wait. A statement
timeout would not do, since some statements rightly take long. So when a server is silent, this module tests
whether the server still accepts a new connection.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

_SUSPECT_SECONDS = 2.0

Answer = TypeVar("Answer")


class WatchedConnection(psycopg.Connection[Any]):
    _another: Callable[[], psycopg.Connection[Any]]
    _on_freeze: Callable[[], None]

    @classmethod
    def open(cls, on_freeze: Callable[[], None], *arguments: Any, **parameters: Any) -> "WatchedConnection":
        connection = cls.connect(*arguments, **parameters)
        connection._another = lambda: psycopg.connect(*arguments, **parameters)
        connection._on_freeze = on_freeze
        return connection

    def wait(self, gen: PQGen[Answer], *arguments: Any, **options: Any) -> Answer:
        return super().wait(self._watching(gen), *arguments, **options)

    def _watching(self, steps: PQGen[Answer]) -> PQGen[Answer]:
        """Wraps psycopg's generator, which is resumed ten times a second even while nothing is ready."""
        heard = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > _SUSPECT_SECONDS:
                    self._require_alive()
                    heard = time.monotonic()
                wanted = steps.send(ready)
        except StopIteration as end:
            answer: Answer = end.value
            return answer

    def _require_alive(self) -> None:
        try:
            self._another().close()
        except psycopg.errors.ConnectionTimeout:
            self.pgconn.finish()
            self._on_freeze()
            raise psycopg.OperationalError("it has stopped answering") from None
        except psycopg.OperationalError:
            pass  # a server that refuses the connection is alive
