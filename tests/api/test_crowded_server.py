"""A server that has more clients than it has files."""

import contextlib
import resource
import socket
import threading
from collections import Counter

import httpx
import pytest
from live_server import eventually, problem

from loopwright.api.followers import Followers
from loopwright.client import Client
from loopwright.errors import Crowded

FILES = 160


@pytest.fixture
def small_server(start_server):
    """A server with few files, and a job of its own that goes on until it is cancelled."""
    server = start_server(open_files=FILES)
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] == FILES
    return server, server.hanging()


@contextlib.contextmanager
def crowd(server, paths):
    """A connection for each path, which asks for it; for None, one that says nothing."""
    with contextlib.ExitStack() as stack:
        links = []
        for path in paths:
            links.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)))
            )
            if path:
                links[-1].sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        yield links


def statuses(links):
    """How many connections have each status so far. Those without an answer count under None."""

    def status(link):
        try:
            return int(link.recv(12, socket.MSG_PEEK | socket.MSG_DONTWAIT).split()[1])
        except BlockingIOError:
            return None

    return Counter(map(status, links))


def healthy(server):
    with contextlib.suppress(httpx.TransportError):
        return server.http.get("/healthz").is_success


def test_surplus_polls_and_streams_get_503_and_harm_no_job(small_server):
    server, hanging = small_server
    poll, stream = f"/v1/jobs/{hanging}?wait=300", f"/v1/jobs/{hanging}/events"
    places = FILES * 3 // 8

    with crowd(server, [poll, stream] * FILES) as links, Client(server.url, patience=0) as client:
        eventually(lambda: statuses(links)[503] == len(links) - places)
        assert statuses(links).keys() <= {None, 200, 503}
        eventually(lambda: healthy(server))
        for path in (poll, stream):
            refused = server.http.get(path)
            assert "too many requests are waiting" in problem(refused, 503)
            assert refused.headers["Retry-After"]
        with pytest.raises(TimeoutError, match="still running"):
            client.wait(hanging, timeout=0.2)
        static = server.submit(mode="static")
        assert client.wait(static)["state"] == "done"
        assert server.job(hanging)["state"] == "running"

        threading.Timer(0.2, server.http.post, [f"/v1/jobs/{hanging}/cancel"]).start()
        assert list(client.events(hanging))[-1].data["state"] == "cancelled"


def test_clients_that_leave_or_say_nothing_make_room(small_server):
    server, hanging = small_server
    poll = f"/v1/jobs/{hanging}?wait="

    with crowd(server, [f"{poll}300"] * (FILES // 2)) as links:
        eventually(lambda: statuses(links)[503] == FILES // 8)
    eventually(lambda: server.http.get(f"{poll}0.01").is_success)

    with crowd(server, [None] * FILES) as links:
        for link in links:
            link.settimeout(60)
        assert links[-1].recv(12) == b"HTTP/1.1 503"
        assert links[0].recv(1) == b""
        eventually(lambda: httpx.get(f"{server.url}/healthz", trust_env=False).is_success)


def test_one_user_cannot_take_every_place():
    followers = Followers()

    with contextlib.ExitStack() as held:
        with contextlib.suppress(Crowded):
            for _ in range(10_000):
                held.enter_context(followers.place("greedy"))
        with pytest.raises(Crowded):
            held.enter_context(followers.place("greedy"))
        held.enter_context(followers.place("modest"))
    assert followers.least_pause == 0
