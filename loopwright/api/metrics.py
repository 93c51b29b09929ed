"""What Prometheus reads: this process's requests, and the state of the whole service."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopwright.service.history import statistics
from loopwright.store.database import Database


def registry_for(database: Database) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_ServiceState(database))
    return registry


class _ServiceState(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        found = statistics.gather(self._database)
        depths = {queue: depth for queue, (depth, _) in found.queues.items()}
        ages = {queue: age for queue, (_, age) in found.queues.items()}
        for name, meaning, label, values in (
            ("jobs", "Jobs in each state.", "state", found.jobs),
            ("queue_depth", "Jobs that wait.", "queue", depths),
            ("queue_age_seconds", "How long ago the oldest waiting job was submitted.", "queue", ages),
            ("workers", "Live workers.", "queue", found.workers),
        ):
            gauge = GaugeMetricFamily(f"loopwright_{name}", meaning, labels=[label])
            for key, value in values.items():
                gauge.add_metric([key], value)
            yield gauge


class CountRequests:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._count = Counter(
            "loopwright_http_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "loopwright_http_request_seconds",
            "Time until an answer starts.",
            ["method", "route"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, answered = time.perf_counter(), False

        def record(status: int) -> None:
            # Labels never come from the request itself, or anyone could make new series without end.
            route = getattr(scope.get("route"), "path", "none")
            method = scope["method"] if scope["method"] in ("GET", "POST") else "other"
            self._count.labels(method, route, status).inc()
            if b"wait=" not in scope["query_string"]:  # a long poll is slow on purpose
                self._seconds.labels(method, route).observe(time.perf_counter() - began)

        async def noting(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                record(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except Exception:
            if not answered:
                record(500)
            raise
