"""Runs the job of `tune` or `port`, here or on a server."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from loopwright.errors import InputError, Unavailable
from loopwright.tuning.request import Request

Document = dict[str, Any]

_STARTED = time.monotonic() - time.process_time()  # Python's own start counts against the budget too
_FAULTS = ("a fault in Loopwright", "gave up after")  # any other failure is bad input


@dataclass(frozen=True, slots=True)
class Answer:
    document: Document
    rewritten: bytes | None = None  # None where targets are compared
    folder: Mapping[str, bytes] = field(default_factory=dict)  # a port's; for several targets, one in each
    children: tuple[Document, ...] = ()
    assembly: bytes | None = None  # reordered

    def require_done(self) -> None:
        for job in self.children or (self.document,):
            if job["state"] != "done":
                error = job["error"] or f"job {job['id']} was {job['state']}"
                raise (
                    InputError(error)
                    if job["error"] and not error.startswith(_FAULTS)
                    else Unavailable(error)
                )


def seconds_since_start() -> float:
    return time.monotonic() - _STARTED


def shown_patch(request: Request, rewritten: bytes) -> str:
    """The `patch` of a job's document, under the file's own name."""
    from loopwright.backends.c.patch import unified_diff
    from loopwright.frontend.source.tokens import for_display

    patch = unified_diff(request.source, rewritten, request.name)
    return for_display(patch.encode(errors="surrogateescape").decode("latin-1"))


def run_job(
    request: Request, server: str | None, targets: Sequence[str], fresh: bool, porting: bool
) -> Answer:
    """An empty `server` means here, whatever the environment says."""
    from loopwright.cli.progress import progress_bar
    from loopwright.service.settings import Settings

    settings = Settings()
    if url := settings.server if server is None else server:
        from loopwright.cli.remote import run_remotely

        with progress_bar() as observer:
            return run_remotely(request, observer, url, targets, fresh, porting, settings)
    if elsewhere := [name for name in targets if name != "local"]:
        raise InputError(f"unknown target '{elsewhere[0]}'; without --server, the only target is local")
    if porting and request.options.to is None:
        raise InputError("say what to port to, with --to KIND")
    from loopwright.service.jobs.local import run_locally

    with progress_bar() as observer:
        started = replace(request, spent=seconds_since_start())
        document, result = run_locally(started, observer, settings=settings)
    return Answer(document, result.rewritten, result.folder, assembly=result.assembly)
