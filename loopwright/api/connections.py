"""How many connections the server takes.

A connection is an open file, and jobs and the database need files in the same process. So connections get
only a share of the process's limit on files, and long polls and event streams only a share of the
connections.
"""

import contextlib
import resource
import socket
from typing import Any

from loopwright.api.problems import problem

_MOST_FILES = 8192  # more connections than one process can serve
_NEARLY = 0.9


def most_connections() -> int:
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MOST_FILES) * 3 // 4


def most_followers() -> int:
    return most_connections() * 2 // 3


class Listener(socket.socket):
    """Answers a surplus connection with 503 and closes it, before it accepts the next."""

    nearly_full = False  # as of the latest connection

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        # A new file gets the lowest free descriptor, so the descriptor tells how many files are open.
        self.nearly_full = connection.fileno() > _NEARLY * most_connections()
        if connection.fileno() < most_connections():
            return connection, address
        with connection, contextlib.suppress(OSError):
            connection.send(_refusal(), socket.MSG_DONTWAIT)
            connection.recv(1 << 16, socket.MSG_DONTWAIT)  # closing with a request unread would reset it
        raise BlockingIOError  # the event loop serves its other connections before it asks again


def _refusal() -> bytes:
    headers = {"Retry-After": "2", "Connection": "close"}
    response = problem(503, "the server has too many open connections; try again shortly", headers)
    head = b"".join(b"%s: %s\r\n" % header for header in response.raw_headers)
    return b"HTTP/1.1 503 Service Unavailable\r\n%s\r\n%s" % (head, response.body)
