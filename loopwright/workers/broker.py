"""Waking workers through Celery and Redis. A message only says that there is work: it may be lost."""

import os
import time
from collections import deque
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from celery import Celery
from kombu.exceptions import KombuError

from loopwright.errors import InputError
from loopwright.service.settings import Settings
from loopwright.workers.repeating import RepeatingThread

TASK = "loopwright.work"

_SOCKET_SECONDS = 5
_MOST_WAITING = 64  # messages on one queue; one message is enough for a worker to take every job
_FULL_SECONDS = 0.5  # after finding a queue that long, how long no message is sent to it


def queue_name(queue: str) -> str:
    """The name of the Celery queue, which is also the key of its list in Redis."""
    return f"loopwright.{queue}"


def make_app(settings: Settings) -> Celery:
    url = broker_url(settings)
    # These variables override Celery's configuration, which would send messages somewhere else.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("loopwright", broker=url, set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_acks_late=True,
        task_publish_retry=False,
        worker_pool="prefork",
        worker_concurrency=1,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_redirect_stdouts=False,
        worker_proc_alive_timeout=60,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        broker_transport_options={
            "socket_timeout": _SOCKET_SECONDS,
            "socket_connect_timeout": _SOCKET_SECONDS,
            "socket_keepalive": True,
            # An ack that is sent to Redis while it is down fails, and then fills the one prefetch slot for
            # good. Nothing is lost by keeping acks in the worker, since the reconciler repeats calls.
            "ack_emulation": False,
        },
    )
    return app


def broker_url(settings: Settings) -> str:
    """The broker's URL. An empty or partial one is refused, since Celery would fill in an address."""
    url = settings.broker_url or ""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        valid = valid and (parts.path.removeprefix("/") or "0").isdecimal() and ";" not in url
    except ValueError:
        valid = False
    if not valid:
        # The URL is not repeated: it may hold a password.
        raise InputError(
            "LOOPWRIGHT_BROKER_URL must name a Redis server, as in redis://:PASSWORD@HOST:6379/0"
        )
    return parts._replace(query=_with_tls_checks(parts.query)).geturl() if parts.scheme == "rediss" else url


def _with_tls_checks(query: str) -> str:
    """The server's certificate and name are checked, unless the URL says otherwise.

    kombu checks nothing where `ssl_cert_reqs` is missing or misspelt, and redis-py checks the name by
    default only from version 6.
    """
    settings = dict(parse_qsl(query))
    requirement = settings.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if requirement not in ("required", "optional", "none"):
        raise InputError("ssl_cert_reqs in LOOPWRIGHT_BROKER_URL must be required, optional or none")
    if requirement != "none":
        settings.setdefault("ssl_check_hostname", "true")
    return urlencode(settings | {"ssl_cert_reqs": requirement})


class Broker:
    """Sends from a thread of its own, so that nobody waits for Redis."""

    def __init__(self, settings: Settings) -> None:
        self._app = make_app(settings)
        self._redis = redis.Redis.from_url(
            broker_url(settings), socket_timeout=_SOCKET_SECONDS, socket_connect_timeout=_SOCKET_SECONDS
        )
        # Each has a queue, a job if there is one, and the queue's length from which it is dropped.
        self._unsent: deque[tuple[str, str | None, int]] = deque(maxlen=1000)
        self._problem: str | None = None
        self._full_until: dict[str, float] = {}  # by queue
        self._sender = RepeatingThread("waking workers", self._send, 1.0)

    def wake(self, job_id: str, queue: str) -> None:
        if time.monotonic() > self._full_until.get(queue, 0.0):
            self._unsent.append((queue, job_id, _MOST_WAITING))
            self._sender.hurry()

    def remind(self, queue: str, count: int) -> None:
        self._unsent.extend([(queue, None, count)] * count)
        self._sender.hurry()

    def problem(self) -> str | None:
        return self._problem

    def start(self) -> None:
        self._sender.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._sender.__exit__()
        self._redis.close()

    def _send(self) -> None:
        try:
            if not self._unsent:
                self._redis.ping()
            while self._unsent:
                queue, job_id, enough = self._unsent.popleft()
                if (waiting := self._redis.llen(queue_name(queue))) < enough:
                    self._app.send_task(TASK, args=(job_id,), queue=queue_name(queue), ignore_result=True)
                elif waiting >= _MOST_WAITING:
                    self._full_until[queue] = time.monotonic() + _FULL_SECONDS
        except (redis.RedisError, KombuError, OSError) as error:
            self._unsent.clear()  # the reconciler calls again
            self._problem = "the broker cannot be reached; jobs are accepted, and will run when it is back"
            raise InputError(f"cannot use the broker: {error}") from error
        self._problem = None
