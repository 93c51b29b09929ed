"""Runs `tune` on a server, so that it looks as it does here."""

import hashlib
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from loopwright.backends.patch import unified_diff
from loopwright.cli.parcel import Parcel, pack, runnable_here
from loopwright.client import Client, Job, Refused, Unavailable
from loopwright.errors import InputError
from loopwright.frontend.source import for_display
from loopwright.sandbox import Runner
from loopwright.service.settings import Settings
from loopwright.tuning.capturing import capture_bundle
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request

_CANCELLING = 5.0  # seconds to keep trying, for someone who has pressed Ctrl-C
_FAULTS = ("a fault in Loopwright", "gave up after")  # any other failure is bad input


class Answer(NamedTuple):
    document: dict[str, Any]
    rewritten: bytes | None  # None where targets are compared
    children: tuple[dict[str, Any], ...] = ()


def run_remotely(
    request: Request, observer: Observer, url: str, targets: Sequence[str], fresh: bool, settings: Settings
) -> Answer:
    """Raises InputError as a local job would, and Unavailable for any other failure."""
    runner = Runner()
    with Client(url, settings.token) as client, runner.scratch() as scratch:
        chosen = _chosen(client, targets)
        here = runnable_here(request, runner)
        parcel, calls = pack(request, here, runner), None
        if request.options.mode != "static":
            observer.progressed(0, "finding inputs")
            calls = capture_bundle(here, runner, scratch / "inputs")
        sender = _Sender(client, request.source, parcel, chosen, fresh)
        observer.progressed(0, f"sending it to {client.url}")
        try:
            job = sender.submit_with(scratch / "inputs", calls, settings.home) if calls else sender.submit()
            job = _follow(client, job, observer)
        except KeyboardInterrupt:
            sender.cancel(settings.token)
            raise
        except Unavailable as error:
            left = f"; job {sender.job} stays on the server" if sender.job else ""
            raise Unavailable(f"{error}{left}") from None
        return _answer(client, job, request, parcel)


def _chosen(client: Client, targets: Sequence[str]) -> list[str]:
    """Asked first, so that a wrong address, token or name is found before the program is built and run."""
    described = client.targets()
    known = [target["name"] for target in described]
    # Every server lists `local`, though in a lab nobody need serve it.
    served = [
        target["name"] for target in described if target["name"] != "local" or target["workers"]
    ] or known
    listed = f"this server has {', '.join(served) or 'none yet'}"
    if not targets and len(served) != 1:
        raise InputError(f"choose a target with --target; {listed}")
    if unknown := [name for name in targets if name not in known]:
        raise InputError(f"unknown target '{unknown[0]}'; {listed}")
    return list(dict.fromkeys(targets)) or served


class _Sender:
    def __init__(
        self, client: Client, source: bytes, parcel: Parcel, targets: list[str], fresh: bool
    ) -> None:
        self._client, self._source, self._parcel, self._fresh = client, source, parcel, fresh
        options = {
            name: value for name, value in asdict(parcel.options).items() if name not in ("build", "run")
        }
        where = {"targets": targets} if targets[1:] else {"target": targets[0]}
        self._fields: dict[str, Any] = {"name": parcel.name, "fresh": fresh, **where, **options}
        self._key: str | None = None  # while a request is on its way
        self.job: str | None = None

    def submit(self, client: Client | None = None) -> Job:
        self._key = self._key or uuid.uuid4().hex
        try:
            job = (client or self._client).submit(
                self._source, self._parcel.files, idempotency_key=self._key, **self._fields
            )
        except Refused:
            self._key = None
            raise
        self.job = job["id"]
        return job

    def submit_with(self, inputs: Path, calls: str, home: Path) -> Job:
        """The same calls of the same code are not uploaded twice, so that the history can answer them."""
        subject = repr((self._client.url, self._source, self._parcel, calls))
        memo = home / "uploads" / hashlib.sha256(subject.encode()).hexdigest()
        # The server may have dropped that blob by now.
        with suppress(OSError, ValueError, Refused):
            if not self._fresh:
                self._fields["inputs_blob"] = memo.read_text()
                return self.submit()
        self._fields["inputs_blob"] = self._client.upload(inputs)
        with suppress(OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            memo.parent.mkdir(exist_ok=True)
            memo.write_text(self._fields["inputs_blob"])
        return self.submit()

    def cancel(self, token: str | None) -> None:
        if self._key is None:
            return
        try:
            with Client(self._client.url, token, patience=_CANCELLING) as client:
                # If the answer never came, the same key finds the job.
                client.cancel(self.job or self.submit(client)["id"])
        except (Refused, Unavailable) as error:
            print(f"loopwright: the job was not cancelled: {error}", file=sys.stderr)


def _follow(client: Client, job: Job, observer: Observer) -> Job:
    shown = None
    for kind, data in client.events(job["id"]):
        activity = data.get("waiting") or data.get("activity") or data.get("state")
        if kind == "progress" and activity != shown and data["state"] in ("queued", "running"):
            observer.progressed(data["progress"], _one_line(str(shown := activity)))
    return client.get(job["id"])


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _answer(client: Client, job: Job, request: Request, parcel: Parcel) -> Answer:
    if job["children"]:
        children = tuple(
            _local(client, client.get(child["id"]), request, parcel)[0] for child in job["children"]
        )
        return Answer({**job, "file": request.name}, None, children)
    document, rewritten = _local(client, job, request, parcel)
    if job["state"] != "done":
        raise failure(document)
    return Answer(document, rewritten)


def failure(job: dict[str, Any]) -> Exception:
    error = job["error"] or f"job {job['id']} was {job['state']}"
    return InputError(error) if job["error"] and not error.startswith(_FAULTS) else Unavailable(error)


def _local(client: Client, job: Job, request: Request, parcel: Parcel) -> tuple[dict[str, Any], bytes]:
    """The job under the file's own name."""
    rewritten = client.download(job["id"], "rewritten") if job["patch"] else request.source
    patch = unified_diff(request.source, rewritten, request.name).encode(errors="surrogateescape")
    notes = list(job["notes"])
    if parcel.dropped:
        notes.append(
            f"A server does not take {' '.join(parcel.dropped)}, which makes no difference to a loop."
        )
    if job["cached_from"]:
        notes.append(f"This repeats the answer of job {job['cached_from']}; --fresh asks for a new one.")
    error = job["error"]
    if error and error.startswith(f"{parcel.name}:"):
        error = request.name + error.removeprefix(parcel.name)
    changes = {
        "file": request.name,
        "patch": for_display(patch.decode("latin-1")),
        "notes": notes,
        "error": error,
    }
    return {**job, **changes}, rewritten
