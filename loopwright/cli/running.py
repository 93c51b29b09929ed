"""Runs the job of `tune` or `port`, here or on a server."""

import time
from collections.abc import Sequence
from dataclasses import replace

from loopwright.cli import resources
from loopwright.cli.answer import Answer
from loopwright.cli.progress import progress_bar
from loopwright.errors import InputError
from loopwright.tuning.request import Request

_STARTED = time.monotonic() - time.process_time()  # Python's own start counts against the budget too


def seconds_since_start() -> float:
    return time.monotonic() - _STARTED


def run_job(
    request: Request, server: str | None, targets: Sequence[str], fresh: bool, porting: bool
) -> Answer:
    with resources.server(server) as client:
        if client:
            from loopwright.cli.remote import run_remotely

            with progress_bar() as observer:
                return run_remotely(client, request, observer, targets, fresh, porting)
    if elsewhere := [name for name in targets if name != "local"]:
        raise InputError(f"unknown target '{elsewhere[0]}'; without --server, the only target is local")
    if porting and request.options.to is None:
        raise InputError("say what to port to, with --to KIND")
    from loopwright.service.jobs.local import run_locally

    with progress_bar() as observer:
        document, result = run_locally(replace(request, spent=seconds_since_start()), observer)
    return Answer(document, result.rewritten, result.folder, assembly=result.assembly)
