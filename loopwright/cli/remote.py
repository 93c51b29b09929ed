"""Runs `tune` or `port` on a server, and gives the answer the same form as a local job's."""

import hashlib
import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from loopwright.cli.answer import Answer, patch_text
from loopwright.cli.output import printable
from loopwright.cli.packing import SourceBundle, pack, runnable_here
from loopwright.client import Client, Job, Refused, Target
from loopwright.errors import InputError, Unavailable
from loopwright.measure.machine import CPU
from loopwright.sandbox import private_runner
from loopwright.service.settings import Settings
from loopwright.tuning.observer import Observer
from loopwright.tuning.program.capturing import capture_bundle
from loopwright.tuning.request import KINDS, Request
from loopwright.tuning.result import REORDERED

_CANCELLING = 5.0  # seconds to keep trying, for someone who has pressed Ctrl-C


def run_remotely(
    client: Client, request: Request, observer: Observer, targets: Sequence[str], fresh: bool, porting: bool
) -> Answer:
    """Raises InputError as a local job would, and Unavailable for any other failure."""
    settings = Settings()
    with private_runner() as runner, ExitStack() as folders:
        scratch = folders.enter_context(runner.scratch())
        kinds = _choose_targets(client, targets, porting, request.options.to)
        chosen, here = list(kinds), runnable_here(request, runner)
        if porting and request.options.to is None:
            # Inputs of adjacent nests are also captured together, unless every target is OpenMP.
            to = min(kinds.values(), key=lambda kind: kind == "openmp")
            here = replace(here, options=replace(here.options, to=to))
        bundle, captured = pack(request, here, runner), None
        if request.options.mode != "static":
            observer.progressed(0, "finding inputs")
            captured = capture_bundle(here, runner, scratch / "inputs", folders)
        sender = _Sender(client, request.source, bundle, chosen, fresh)
        observer.progressed(0, f"sending it to {client.url}")
        try:
            if captured:
                job = sender.submit_with(scratch / "inputs", captured.calls, settings.home)
            else:
                job = sender.submit()
            job = _follow(client, job, observer)
        except KeyboardInterrupt:
            sender.cancel(settings.token)
            raise
        except Unavailable as error:
            left = f"; job {sender.job} stays on the server" if sender.job else ""
            raise Unavailable(f"{error}{left}") from None
        answer = _answer(client, job, request, bundle)
        for document in answer.children or (answer.document,):
            document["notes"] += captured.private_notes if captured else ()
        if captured and captured.capturer.launched and answer.document["patch"]:
            from loopwright.cli.confirming import confirm_here  # it loads most of the tuner

            return confirm_here(answer, here, captured, runner, observer)
        return answer


def _choose_targets(client: Client, targets: Sequence[str], porting: bool, to: str | None) -> dict[str, str]:
    """Maps each chosen target to its kind. Reports a wrong address, token or name before the build."""
    known = {target["name"]: target for target in client.targets()}
    # Every server lists `local`, though in a lab nobody need serve it.
    served = [name for name, target in known.items() if name != "local" or target["workers"]] or list(known)
    listed = f"this server has {', '.join(served) or 'none yet'}"
    if not targets:
        targets = [name for name in served if not _why_unsuited(known[name], porting, to)] or served
        if len(targets) != 1:
            raise InputError(f"choose a target with --target; {listed}")
    for name in targets:
        if name not in known:
            raise InputError(f"unknown target '{name}'; {listed}")
        if reason := _why_unsuited(known[name], porting, to):
            raise InputError(f"target '{name}' {reason}")
    return {name: known[name]["kind"] for name in targets}


def _why_unsuited(target: Target, porting: bool, to: str | None) -> str | None:
    kind = target["kind"]
    if not porting:
        return None if kind == CPU else f"is of kind {kind}, so it gives no patch; use `loopwright port`"
    if to is None:
        return f"is of kind {CPU}; say what to port to, with --to KIND" if kind == CPU else None
    lacks = [
        lack
        for each in target["platforms"]
        if each["name"] in KINDS[to] and not each["builds"]
        for lack in each["missing"]
    ]
    return f"cannot port to {to} until it is redefined with {'; '.join(lacks)}" if lacks else None


class _Sender:
    def __init__(
        self, client: Client, source: bytes, bundle: SourceBundle, targets: list[str], fresh: bool
    ) -> None:
        self._client, self._source, self._bundle, self._fresh = client, source, bundle, fresh
        options = {
            name: value for name, value in asdict(bundle.options).items() if name not in ("build", "run")
        }
        where = {"targets": targets} if targets[1:] else {"target": targets[0]}
        self._fields: dict[str, Any] = {"name": bundle.name, "fresh": fresh, **where, **options}
        self._key: str | None = None  # while a request is on its way
        self.job: str | None = None

    def submit(self, client: Client | None = None) -> Job:
        self._key = self._key or uuid.uuid4().hex
        try:
            job = (client or self._client).submit(
                self._source, self._bundle.files, idempotency_key=self._key, **self._fields
            )
        except Refused:
            self._key = None
            raise
        self.job = job["id"]
        return job

    def submit_with(self, inputs: Path, calls: str, home: Path) -> Job:
        """Reuses an earlier upload of the same calls of the same code, so that the history can answer."""
        subject = repr((self._client.url, self._source, self._bundle, calls))
        memo = home / "uploads" / hashlib.sha256(subject.encode()).hexdigest()
        # The server may have dropped that blob by now.
        with suppress(OSError, ValueError, Refused):
            if not self._fresh:
                self._fields["inputs_blob"] = memo.read_text()
                return self.submit()
        self._fields["inputs_blob"] = self._client.upload(inputs)
        with suppress(OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            memo.parent.mkdir(mode=0o700, exist_ok=True)
            memo.write_text(self._fields["inputs_blob"])
        return self.submit()

    def cancel(self, token: str | None) -> None:
        if self._key is None:
            return
        try:
            with Client(self._client.url, token, patience=_CANCELLING) as client:
                # If the server's reply was lost, submitting with the same key finds the job.
                client.cancel(self.job or self.submit(client)["id"])
        except (Refused, Unavailable) as error:
            print(f"loopwright: the job was not cancelled: {error}", file=sys.stderr)


def _follow(client: Client, job: Job, observer: Observer) -> Job:
    shown = None
    for kind, data in client.events(job["id"]):
        activity = data.get("waiting") or data.get("activity") or data.get("state")
        if kind == "progress" and activity != shown and data["state"] in ("queued", "running"):
            observer.progressed(data["progress"], printable(str(shown := activity)))
    return client.get(job["id"])


def _answer(client: Client, job: Job, request: Request, bundle: SourceBundle) -> Answer:
    if not job["children"]:
        answer = _local_answer(client, job, request, bundle)
        answer.require_done()
        return answer
    answers = [_local_answer(client, client.get(child["id"]), request, bundle) for child in job["children"]]
    folder = {
        f"{each.document['target']}/{name}": content
        for each in answers
        for name, content in each.folder.items()
    }
    return Answer({**job, "file": request.name}, None, folder, tuple(each.document for each in answers))


def _local_answer(client: Client, job: Job, request: Request, bundle: SourceBundle) -> Answer:
    """Downloads a job's files, and restores the file's local name in its document."""
    rewritten = client.download(job["id"], "rewritten") if job["patch"] else request.source
    notes = list(job["notes"])
    if bundle.dropped:
        notes.append(
            f"A server does not take {' '.join(bundle.dropped)}, which makes no difference to a loop."
        )
    if job["cached_from"]:
        notes.append(f"This repeats the answer of job {job['cached_from']}; --fresh asks for a new one.")
    error = job["error"]
    if error and error.startswith(f"{bundle.name}:"):
        error = request.name + error.removeprefix(bundle.name)
    changes = {
        "file": request.name,
        "patch": patch_text(request, rewritten),
        "notes": notes,
        "error": error,
    }
    ported = job["state"] == "done" and any(
        loop.get("platform") and loop["recommended"] for loop in job["loops"]
    )
    stored = client.artifacts(job["id"]) if request.options.reorder_instructions else []
    assembly = client.download(job["id"], REORDERED) if any(a["name"] == REORDERED for a in stored) else None
    folder = client.folder(job["id"]) if ported else {}
    return Answer({**job, **changes}, rewritten, folder, assembly=assembly)
