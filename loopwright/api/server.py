"""`loopwright serve`: the API, with a worker of its own unless there is a broker."""

import contextlib
import gc
import logging
import os
import socket
from types import FrameType
from typing import Any

import uvicorn
from anyio.to_thread import current_default_thread_limiter

from loopwright.api import threads
from loopwright.api.app import create_app
from loopwright.api.connections import Listener
from loopwright.api.context import Context
from loopwright.api.guards import is_loopback
from loopwright.errors import InputError
from loopwright.service import logs
from loopwright.service.access.users import Access
from loopwright.service.database import connect
from loopwright.service.jobs.execution import Tuner, default_tuner
from loopwright.service.jobs.submission import Intake
from loopwright.service.settings import Settings
from loopwright.workers import queue_for

_log = logging.getLogger(__name__)

_BACKLOG = 1024
# Longer than clients keep an idle connection, so that it is not closed just as they use it.
_KEEP_ALIVE_SECONDS = 75
_TICKS_PER_SECOND = 10


def serve(host: str, port: int, *, settings: Settings | None = None, tuner: Tuner = default_tuner) -> None:
    """Serves until SIGINT or SIGTERM. Port 0 picks a free one."""
    settings = settings or Settings()
    logs.configure(settings)
    with (
        contextlib.ExitStack() as signals,
        _listen(host, port) as listener,
        connect(settings) as database,
        queue_for(settings, database, tuner) as queue,
    ):
        access = Access(database, exposed=not is_loopback(listener.getsockname()[0]))
        if access.needs_tokens() and all(token["revoked"] for token in access.tokens()):
            _log.warning(
                "this server needs tokens, and has none: make one with `loopwright token create NAME`"
            )
        intake = Intake(database, queue, settings.max_unfinished)
        context = Context(database, access, intake, queue, bool(settings.broker_url))
        server = _Server(context, settings, listener)
        gc.freeze()  # imported objects live for ever, and scanning them would stall requests
        # uvicorn handles signals only while it runs. This extends that until the jobs are handed back.
        signals.enter_context(server.capture_signals())
        print(f"Loopwright is serving on {_url(listener)}", flush=True)
        server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, context: Context, settings: Settings, listener: Listener) -> None:
        config = uvicorn.Config(
            create_app(context, settings.rate_limit),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            loop="asyncio",  # uvloop would not call the listener's own `accept`
            ws="none",
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=3,
        )
        super().__init__(config)
        self._stopping, self._listener = context.stopping, listener
        self._idle: set[Any] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        current_default_thread_limiter().total_tokens = threads.OTHERS
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_SECOND == 0:
            self._close_idle()
        return await super().on_tick(counter)

    def _close_idle(self) -> None:
        """When file descriptors run short, closes the connections that have been idle for a second."""
        connections: set[Any] = self.server_state.connections if self._listener.nearly_full else set()
        idle = {each for each in connections if not each.cycle or each.cycle.response_complete}
        for connection in idle & self._idle:
            connection.shutdown()
        self._idle = idle

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler raises the signal again at the end, before the job is handed back.
        self.should_exit = True
        self._stopping.set()


def _listen(host: str, port: int) -> Listener:
    if not 0 <= port <= 65535:
        raise InputError(f"the port must be between 0 and 65535, not {port}")
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listener = socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from error
    # Connections inherit this. Without it, each answer waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Listener(fileno=listener.detach())


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
