"""The list of jobs, a job's page, and its files."""

import json
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, get_args

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from loopwright.api import downloads
from loopwright.api.context import Caller
from loopwright.api.pages import addresses, browser, commands
from loopwright.api.pages.browser import Form
from loopwright.api.pages.job_view import JobView
from loopwright.api.pages.rendering import BLANK_IS_NONE, page
from loopwright.api.paging import DEFAULT_LIMIT, JOB_CURSOR
from loopwright.folders import PORTED, in_one_folder
from loopwright.service.access.users import OPERATOR
from loopwright.service.errors import NotFound
from loopwright.service.history.lookup import Download
from loopwright.store.jobs import State

router = APIRouter(prefix="/jobs")


@router.get("")
def show_jobs(
    request: Request,
    caller: Caller,
    function: str = "",
    state: Annotated[State | None, BLANK_IS_NONE] = None,
    before: Annotated[str | None, Query(pattern=JOB_CURSOR)] = None,
) -> Response:
    found = caller.history.jobs(
        limit=DEFAULT_LIMIT, before=before, function=function.strip() or None, state=state
    )
    filters = {"function": function, "state": state}
    return page(request, "jobs.html", jobs=found, filters=filters, states=get_args(State), before=before)


@router.get("/{job_id}")
def show_job(request: Request, job_id: str, caller: Caller) -> Response:
    job, spec = caller.history.job(job_id), caller.history.spec(job_id)
    return page(
        request,
        "job.html",
        job=job,
        view=JobView(caller.history, job),
        artifacts={each.name: each for each in caller.history.artifacts(job_id)},
        ported=PORTED,
        has_source=spec.source is not None,
        commands=commands.commands_to_repeat(
            job, spec, browser.own_url(request), tokens=caller.user is not OPERATOR
        ),
    )


@router.post("/{job_id}/cancel")
def cancel(job_id: str, caller: Caller, _form: Form) -> Response:
    job = caller.context.intake.cancel(caller.user, job_id)
    return RedirectResponse(addresses.link("jobs", job["id"]), 303)


@router.get("/{job_id}/artifacts/{name}")
def save_artifact(job_id: str, name: str, caller: Caller) -> Response:
    download = caller.history.artifact(job_id, name)
    if name == PORTED:  # unpacked in a project, the bare files would replace its Makefile
        folder = f"{download.file.removesuffix('.tar.gz')}-{caller.history.head(job_id).id[:8]}"
        content = in_one_folder(b"".join(download.chunks), folder)
        download = replace(download, size=len(content), chunks=iter([content]))
    return downloads.send_file(caller, download)


@router.get("/{job_id}/source")
def save_source(job_id: str, caller: Caller) -> Response:
    if (source := caller.history.source(job_id)) is None:
        raise NotFound(f"the source of job {job_id} was too large to keep")
    return downloads.send_file(caller, _whole(PurePosixPath(caller.history.head(job_id).file).name, source))


@router.get("/{job_id}/json")
def save_document(job_id: str, caller: Caller) -> Response:
    content = json.dumps(caller.history.job(job_id), indent=2).encode()
    return downloads.send_file(caller, _whole(f"{job_id}.json", content))


def _whole(file: str, content: bytes) -> Download:
    return Download(file, "application/octet-stream", len(content), iter([content]))
