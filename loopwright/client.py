"""A client of a Loopwright server, over HTTP alone.

with Client("http://lab:8000", token) as client:
    job = client.wait(client.submit(source, target="zen3", mode="dynamic")["id"])
    print(job["speedup"], job["patch"])
"""

import builtins
import json
import math
import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack, cast
from urllib.parse import quote

import httpx

from loopwright import folders
from loopwright.errors import Crowded, InputError, Unavailable

__all__ = ["Client", "Event", "Job", "JobSummary", "Measurement", "Refused", "Target", "Unavailable"]

State = Literal["queued", "running", "done", "failed", "cancelled"]
Mode = Literal["static", "dynamic", "search", "exhaustive", "sample"]
Context = Literal["program", "function", "nest"]  # where a winner was timed
Json = dict[str, Any]

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TRANSIENT = (429, 502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_CROWDED_PAUSE = 2.0  # a crowded server is asked again at this interval, for as long as the job takes
_FIRST_CONTACT = 2.0  # seconds; an address that has never answered is more likely wrong than restarting
_POLL_SECONDS, _READ_SECONDS = 25.0, 60.0
_INLINE_BYTES = 1 << 20  # of text in a request; the rest goes as blobs
_PAGE = 200


class Refused(InputError):
    """The server answered with a 4xx status."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Figures(TypedDict):
    basis: Literal["measured", "simulated", "estimated"]
    device: str
    seconds: float | None
    kernel_seconds: float | None
    cycles: int | None
    clock_mhz: float | None
    area: dict[str, int] | None
    fits: bool | None
    method: str | None


class Candidate(TypedDict):
    rank: int
    schedule: str
    predicted: float | None
    measured: float | None
    interval: list[float] | None
    status: str
    guarantee: str
    max_error: float | None
    detail: str | None
    chance: float | None
    figures: Figures | None


class Loop(TypedDict):
    function: str
    line: int
    label: str
    refusals: list[Json]
    candidates: list[Candidate]
    recommended: str | None
    speedup: float | None
    reason: str
    inputs: str | None
    seconds: float | None
    guards: list[str]
    sample: Json | None
    platform: str | None
    assumed: list[str]
    confirmed_in: Context | None
    remedy: str | None


class Unmeasured(TypedDict):
    reason: str
    remedy: str | None


class _Outcome(TypedDict):
    id: str
    state: State
    error: str | None
    target: str | None  # None for a job that compares targets
    speedup: float | None  # None where nothing was timed, in any mode
    confirmed_in: Context | None
    unmeasured: Unmeasured | None
    cached_from: str | None


class Child(_Outcome):
    waiting: str | None
    to: str | None
    schedules: list[str]
    seconds: float | None
    tuned_seconds: float | None
    basis: str | None
    device: str | None
    inputs: list[str]
    machine: Json | None


class _Head(_Outcome):
    file: str
    function: str | None
    mode: Mode
    origin: str
    owner: str
    parent: str | None
    created: str


class JobSummary(_Head):
    schedules: list[str]


class Job(_Head):
    started: str | None
    finished: str | None
    attempt: int
    progress: float
    activity: str | None
    waiting: str | None
    options: Json
    machine: Json | None
    patch: str
    loops: list[Loop]
    notes: list[str]
    model: Json | None
    preparations: list[Json]
    flags: list[str]
    children: list[Child]
    fastest: str | None


class Measurement(TypedDict):
    job: str
    target: str
    worker: str | None
    created: str
    machine: Json | None
    function: str
    line: int
    nest: str
    schedule: str
    status: str
    predicted: float | None
    speedup: float | None
    interval: list[float] | None
    max_error: float | None
    detail: str | None
    samples: list[float]
    baseline_samples: list[float]
    seed: int
    confirmation: bool
    model: str | None
    figures: Figures | None
    confirmed_in: Context | None


class Target(TypedDict):
    name: str
    kind: str
    machine: Json | None
    toolchains: list[Json]
    platforms: list[Json]
    workers: list[Json]
    queued: int


class Artifact(TypedDict):
    name: str
    sha256: str
    size: int
    url: str


class Model(TypedDict):
    name: str
    kind: str
    default: bool
    description: str
    versions: list[Json]


class Event(NamedTuple):
    kind: str  # progress, measurement, or end, whose data is the job
    data: Json


class JobOptions(TypedDict, total=False):
    name: str
    target: str
    targets: Sequence[str]
    inputs_blob: str
    fresh: bool
    function: str | None
    line: int | None
    include_dirs: Sequence[str]
    defines: Sequence[str]
    cc: str
    cflags: str
    other_builds: Sequence[str]
    args: Mapping[str, float]
    mode: Mode
    top_k: int
    threshold: float
    budget: float | None
    ranker: str
    space: str
    threads: int
    reassociate: bool
    library: str | Sequence[str]
    reorder_instructions: bool
    to: str | None


class Filters(TypedDict, total=False):
    function: str | None
    since: date | str | None
    until: date | str | None
    outcome: str | None
    limit: int | None


class Client:
    """Every request is tried again for `patience` seconds while the server is away or asks for a pause."""

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 120.0) -> None:
        url, token = url or os.environ.get("LOOPWRIGHT_SERVER"), token or os.environ.get("LOOPWRIGHT_TOKEN")
        if not url:
            raise InputError("name a server, or set LOOPWRIGHT_SERVER")
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
            raise InputError("a server's address looks like http://HOST:PORT or https://HOST")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("this is not a token; `loopwright token create NAME` on the server makes one")
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._patience, self._answered = patience, False
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(_READ_SECONDS, connect=10),
            trust_env=address.host not in _LOOPBACK,  # a proxy cannot reach this machine's own server
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self,
        source: str | bytes,
        files: Mapping[str, str | bytes] | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Makes one job, however often the request has to be sent. `files` are headers, by relative path."""
        room = _INLINE_BYTES

        def packed(content: str | bytes) -> str | dict[str, str]:
            nonlocal room
            data = content.encode() if isinstance(content, str) else content
            text = data.decode(errors="replace")
            if len(data) > room or text.encode() != data:
                return {"blob": self.upload(data)}
            room -= len(data)
            return text

        main = packed(source)
        body: Json = {"source": main} if isinstance(main, str) else {"source_blob": main["blob"]}
        body |= {"files": {name: packed(content) for name, content in (files or {}).items()}, **options}
        key = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return cast(Job, self._json("POST", "/v1/jobs", json=body, headers=key))

    def get(self, job: str) -> Job:
        return cast(Job, self._json("GET", _path("jobs", job)))

    def wait(self, job: str, timeout: float = math.inf) -> Job:
        """Returns the job once it has ended, in any state. After a TimeoutError, the job goes on running."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _POLL_SECONDS)
            try:
                found = cast(Job, self._json("GET", _path("jobs", job), params={"wait": f"{seconds:.3f}"}))
            except Crowded:
                time.sleep(min(seconds, _CROWDED_PAUSE))
                continue
            if found["state"] not in ("queued", "running"):
                return found
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job} is still {found['state']}")
            time.sleep(_FIRST_PAUSE)  # a server that is stopping answers at once

    def cancel(self, job: str) -> Job:
        return cast(Job, self._json("POST", _path("jobs", job, "cancel")))

    def events(self, job: str) -> Iterator[Event]:
        """Yields a job's events up to `end`. A broken stream is resumed, and no measurement comes twice."""
        headers: dict[str, str] = {}
        pauses = self._pauses()
        while True:
            try:
                response = self._send("GET", _path("jobs", job, "events"), True, headers=headers)
            except Crowded:
                time.sleep(_CROWDED_PAUSE)
                pauses = self._pauses()
                continue
            with closing(response):
                try:
                    for fields in _server_sent(response.iter_lines()):
                        pauses = self._pauses()
                        if "id" in fields:
                            headers["Last-Event-ID"] = fields["id"]
                        if "data" in fields:
                            yield Event(fields.get("event", "message"), json.loads(fields["data"]))
                        if fields.get("event") == "end":
                            return
                except httpx.RequestError:
                    pass
            if (pause := next(pauses, None)) is None:
                raise Unavailable(f"{self.url} keeps breaking off the events of job {job}")
            time.sleep(pause)

    def list(
        self, *, function: str | None = None, state: State | None = None, limit: int | None = None
    ) -> Iterator[JobSummary]:
        """Yields the summaries of jobs, newest first."""
        return self._items("/v1/jobs", {"function": function, "state": state, "limit": limit})

    def artifacts(self, job: str) -> builtins.list[Artifact]:
        return cast(builtins.list[Artifact], self._json("GET", _path("jobs", job, "artifacts"))["items"])

    def download(self, job: str, artifact: str) -> bytes:
        """An artifact's bytes: `patch`, say, or `rewritten` for the whole file in its own encoding."""
        return self._send("GET", _path("jobs", job, "artifacts", artifact)).content

    def folder(self, job: str, into: Path | str | None = None) -> dict[str, bytes]:
        """A port's files, by their paths. With `into`, the files are also written to that folder."""
        archive = bytearray()
        with closing(self._send("GET", _path("jobs", job, "artifacts", folders.PORTED), True)) as response:
            try:
                for chunk in response.iter_bytes():
                    archive += chunk
                    if len(archive) > folders.MOST_BYTES:
                        raise ValueError("it is too large")
                files = folders.unpack_archive(bytes(archive))
            except (httpx.RequestError, ValueError) as error:
                raise Unavailable(f"the folder from {self.url} cannot be used: {error}") from error
        if into is not None:
            folders.ResultFolder(Path(into)).write(files)
        return files

    def upload(self, content: bytes | Path) -> str:
        """Stores a blob, and gives its hash. A file is streamed."""
        headers = {"Content-Type": "application/octet-stream"}
        if isinstance(content, Path):
            headers["Content-Length"] = str(content.stat().st_size)
        body = _Chunks(content) if isinstance(content, Path) else content
        return str(self._json("POST", "/v1/blobs", content=body, headers=headers)["hash"])

    def targets(self) -> builtins.list[Target]:
        return cast(builtins.list[Target], self._json("GET", "/v1/targets")["items"])

    def history(self, target: str, **filters: Unpack[Filters]) -> Iterator[Measurement]:
        """Yields a target's measurements, newest first, fetching pages as they are needed."""
        return self._items(_path("targets", target, "history"), filters)

    def export(
        self, target: str, form: Literal["csv", "jsonl"], **filters: Unpack[Filters]
    ) -> Iterator[bytes]:
        """The history as the chunks of a file."""
        query = _query({**filters, "format": form})
        with closing(self._send("GET", _path("targets", target, "history"), True, params=query)) as response:
            try:
                yield from response.iter_bytes()
            except httpx.RequestError as error:
                raise Unavailable(f"the export from {self.url} broke off: {error}") from error

    def models(self) -> builtins.list[Model]:
        return cast(builtins.list[Model], self._json("GET", "/v1/models")["items"])

    def libraries(self) -> builtins.list[Json]:
        return cast(builtins.list[Json], self._json("GET", "/v1/libraries")["items"])

    def register_library(self, document: Mapping[str, Any]) -> Json:
        """For admins. `document` is what `loopwright library learn -o FILE` writes."""
        return self._json("POST", "/v1/libraries", json=document)

    def remove_library(self, name: str) -> None:
        self._send("DELETE", _path("libraries", name))

    def _items(self, path: str, filters: Mapping[str, Any]) -> Iterator[Any]:
        left = math.inf if filters.get("limit") is None else filters["limit"]
        query = _query(filters)
        while left > 0:
            page = self._json("GET", path, params=query | {"limit": str(min(left, _PAGE))})
            yield from page["items"]
            left -= len(page["items"])
            if page["next"] is None:
                return
            # Only the link's query is used, so that a proxy's prefix stays and the token goes nowhere else.
            query = dict(httpx.URL(page["next"]).params)

    def _json(self, method: str, path: str, **request: Any) -> Json:
        try:
            answer = self._send(method, path, **request).json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise Unavailable(f"{self.url} does not answer as a Loopwright server does")
        return answer

    def _send(self, method: str, path: str, stream: bool = False, **request: Any) -> httpx.Response:
        started, pauses = time.monotonic(), self._pauses()
        while True:
            asked = 0.0
            try:
                response = self._http.send(self._http.build_request(method, path, **request), stream=stream)
                self._answered = True
                if response.is_success:
                    return response
                with closing(response):
                    response.read()
            except httpx.RequestError as error:
                problem = f"cannot reach {self.url}: {str(error) or type(error).__name__}"
            else:
                if response.status_code not in _TRANSIENT:
                    raise self._failure(response)
                if _problem(response).get("type") == Crowded.PROBLEM_TYPE:
                    raise Crowded(_detail(response))
                problem, asked = f"{self.url} is unavailable: {_detail(response)}", _retry_after(response)
            pause, spent = next(pauses, None), time.monotonic() - started
            if pause is None or spent + asked > (self._patience if self._answered else _FIRST_CONTACT):
                raise Unavailable(problem)
            time.sleep(max(pause, asked))

    def _pauses(self) -> Iterator[float]:
        pause, deadline = _FIRST_PAUSE, time.monotonic() + self._patience
        while time.monotonic() < deadline:
            yield pause
            pause = min(1.5 * pause, _LONGEST_PAUSE)

    def _failure(self, response: httpx.Response) -> Exception:
        if response.is_server_error:
            return Unavailable(f"{self.url} failed: {_detail(response)}")
        if response.has_redirect_location:
            return Refused(response.status_code, f"{self.url} redirects to {response.headers['Location']}")
        hint = "; set LOOPWRIGHT_TOKEN" if response.status_code == httpx.codes.UNAUTHORIZED else ""
        return Refused(response.status_code, _detail(response) + hint)


class _Chunks:
    """A file that is read from its start on every attempt."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def _query(values: Mapping[str, Any]) -> dict[str, str]:
    given = {name: value for name, value in values.items() if value is not None}
    return {
        name: value.isoformat() if isinstance(value, date) else str(value) for name, value in given.items()
    }


def _problem(response: httpx.Response) -> Json:
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        return {}


def _detail(response: httpx.Response) -> str:
    return str(_problem(response).get("detail", f"{response.status_code} {response.reason_phrase}"))


def _retry_after(response: httpx.Response) -> float:
    seconds = response.headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 0.0


def _server_sent(lines: Iterator[str]) -> Iterator[dict[str, str]]:
    """Yields the fields of each event. A truncated event is dropped; a comment has the empty name."""
    fields: dict[str, str] = {}
    for line in lines:
        if line:
            name, _, value = line.partition(":")
            fields[name] = value.removeprefix(" ")
        elif fields:
            yield fields
            fields = {}
