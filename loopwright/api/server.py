"""`loopwright serve`: the API and a worker in one process."""

import logging
import os
import socket
import threading
from types import FrameType

import uvicorn

from loopwright.api.app import create_app
from loopwright.api.context import Context
from loopwright.api.guards import is_loopback
from loopwright.errors import InputError
from loopwright.service.database import connect
from loopwright.service.execution import Tuner, default_tuner
from loopwright.service.history import History
from loopwright.service.settings import Settings
from loopwright.service.submission import Intake
from loopwright.service.working import JobRunner
from loopwright.service.workspace import Workspace
from loopwright.store.targets import LOCAL
from loopwright.workers.embedded import EmbeddedWorker


def serve(host: str, port: int, *, settings: Settings | None = None, tuner: Tuner = default_tuner) -> None:
    """Serves until SIGINT or SIGTERM. Port 0 picks a free one."""
    settings = settings or Settings()
    with _listen(host, port) as listener, connect(settings) as database:
        workspace = Workspace(database, settings.home)
        workspace.verify()
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("loopwright").setLevel(logging.INFO)
        worker = EmbeddedWorker(JobRunner(database, workspace, tuner), LOCAL)
        context = Context(Intake(database, worker), History(database), worker.is_alive, threading.Event())
        server = _Server(context)
        # uvicorn takes the signals only while it runs; this covers the worker's start and its stop.
        with server.capture_signals(), worker:
            print(f"Loopwright is serving on {_url(listener)}", flush=True)
            server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, context: Context) -> None:
        app = create_app(context)
        super().__init__(uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=3))
        self._stopping = context.stopping

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler raises the signal again at the end, before the job is handed back.
        self.should_exit = True
        self._stopping.set()


def _listen(host: str, port: int) -> socket.socket:
    if not is_loopback(host):
        raise InputError(
            f"cannot serve on '{host}': the server has no tokens, so it listens on loopback only"
        )
    if not 0 <= port <= 65535:
        raise InputError(f"the port must be between 0 and 65535, not {port}")
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listener = socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from error
    # Connections inherit this. Without it, each answer waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
