"""Measures a corpus on a server's workers, as jobs in sample mode. The server learns from them too."""

import hashlib
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict

from loopwright.client import Client, Job, Refused
from loopwright.training.entry import Entry
from loopwright.training.record import Record

_AHEAD = 32  # jobs that wait on the server
_STORED_SECONDS = 60.0
_SECONDS_EACH, _LEAST_BUDGET, _MOST_BUDGET = 3.0, 60.0, 3600.0


def collect_remotely(
    entries: Sequence[Entry], count: int, client: Client, target: str, deadline: float
) -> Iterator[list[Record]]:
    """A job that was submitted before an interruption is found again by its key."""
    waiting, running = deque(entries), deque[tuple[Entry, str]]()
    records: list[Record] = []
    stored = time.monotonic()
    while time.monotonic() < deadline and (waiting or running):
        while waiting and len(running) < _AHEAD:
            entry = waiting.popleft()
            try:
                running.append((entry, _submit(entry, count, client, target)["id"]))
            except Refused as refusal:
                if refusal.status not in (413, 422):
                    raise
                records.append(Record(entry, str(refusal)))
        if running:
            entry, job = running[0]
            with suppress(TimeoutError):
                ended = client.wait(job, min(deadline - time.monotonic(), _STORED_SECONDS))
                records.append(_record(entry, ended))
                running.popleft()
        if time.monotonic() > stored + _STORED_SECONDS:
            yield records
            records, stored = [], time.monotonic()
    yield records


def _submit(entry: Entry, count: int, client: Client, target: str) -> Job:
    return client.submit(
        entry.source.encode("latin-1"),
        {name: text.encode("latin-1") for name, text in entry.files.items()},
        idempotency_key=hashlib.sha256(repr((entry, count, target)).encode()).hexdigest(),
        name=entry.path,
        target=target,
        function=entry.function,
        line=entry.line,
        cc=entry.cc,
        cflags=entry.cflags,
        args=entry.args,
        mode="sample",
        top_k=count,
        budget=min(max(_SECONDS_EACH * count, _LEAST_BUDGET), _MOST_BUDGET),
    )


def _record(entry: Entry, job: Job) -> Record:
    loop = next((loop for loop in job["loops"] if loop.get("sample")), None)
    if job["state"] != "done" or loop is None or (sample := loop["sample"]) is None:
        reasons = (job["error"], *(loop["reason"] for loop in job["loops"]))
        return Record(entry, next(filter(None, reasons), f"its job is {job['state']}"))
    rows = [
        [c["schedule"], c["status"], c["measured"], *(c["interval"] or ()), sample["vectors"][c["schedule"]]]
        for c in loop["candidates"]
        if c["schedule"] in sample["vectors"]
    ]
    about = {"entry": asdict(entry), "problem": None, "machine": job["machine"], "seconds": loop["seconds"]}
    return Record.from_json({**sample, **about, "rows": rows})
