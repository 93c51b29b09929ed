"""Routes for jobs, and for the files that go in and come out."""

import hashlib
import itertools
import tempfile
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from loopwright.api import downloads, examples, following, responses, threads
from loopwright.api.context import Caller, user_context
from loopwright.api.paging import BEFORE, DEFAULT_LIMIT, JOB_CURSOR, page_response
from loopwright.api.problems import describe_errors
from loopwright.api.requests import JobRequest
from loopwright.service.history.lookup import LARGEST_PAGE, Page
from loopwright.store.jobs import State

LONGEST_WAIT = 300.0

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_BYTES = {"application/octet-stream": _BINARY}
_ACCEPTED_HEADERS = {
    "Location": {"description": "The job's path.", "schema": {"type": "string"}},
    "Idempotent-Replayed": {
        "description": "`true` if an earlier request made the job.",
        "schema": {"type": "string"},
    },
}

_JobId = Annotated[str, Path(description="The job's id.", examples=[examples.JOB_ID])]
_Key = Annotated[
    str | None,
    Header(
        pattern=r"^[ -~]{1,255}$",
        description="Makes a retry safe: the same request with the same key gives the same job.",
    ),
]

router = APIRouter(prefix="/v1", tags=["jobs"], responses=describe_errors(401, 403, 422, 429, 503))


@router.post(
    "/jobs",
    status_code=202,
    response_model=responses.Job,
    responses={202: {"headers": _ACCEPTED_HEADERS}, **describe_errors(400, 413, 415)},
)
async def submit_job(request: Request, body: JobRequest, idempotency_key: _Key = None) -> Response:
    """Stores a job. One that repeats a successful job of yours is done at once, unless it is `fresh`."""
    caller = await user_context(request)
    accepted = await threads.submitting(
        caller.context.intake.submit, caller.user, body.submission(), idempotency_key
    )
    headers = {"Location": f"/v1/jobs/{accepted.job['id']}"}
    if accepted.replayed:
        headers["Idempotent-Replayed"] = "true"
    return JSONResponse(accepted.job, 202, headers)


@router.get("/jobs/{job_id}", response_model=responses.Job, responses=describe_errors(404))
async def get_job(
    request: Request,
    job_id: _JobId,
    wait: Annotated[float, Query(ge=0, description="Seconds to wait for the job's end; 300 at most.")] = 0,
) -> Response:
    """The job, with its result or else the ranking so far."""
    caller = await user_context(request)
    await following.wait_for_end(request, caller, job_id, min(wait, LONGEST_WAIT))
    return JSONResponse(await threads.reading(caller.history.job, job_id))


@router.get("/jobs", response_model=responses.Page[responses.JobSummary])
def list_jobs(
    request: Request,
    caller: Caller,
    limit: Annotated[int, Query(ge=1, le=LARGEST_PAGE, description="Jobs on a page.")] = DEFAULT_LIMIT,
    before: Annotated[str | None, Query(pattern=JOB_CURSOR, description=BEFORE)] = None,
    function: Annotated[str | None, Query(description="Only jobs that asked for or found it.")] = None,
    state: Annotated[State | None, Query(description="Only jobs in this state.")] = None,
) -> Response:
    """Your jobs, newest first. An admin gets everyone's."""
    return page_response(
        request, caller.history.jobs(limit=limit, before=before, function=function, state=state)
    )


@router.post("/jobs/{job_id}/cancel", response_model=responses.Job, responses=describe_errors(404, 409))
def cancel_job(job_id: _JobId, caller: Caller) -> Response:
    """Stops the job, or a parent's unfinished children. What was measured stays."""
    return JSONResponse(caller.context.intake.cancel(caller.user, job_id))


@router.get(
    "/jobs/{job_id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {"example": examples.EVENTS}}}, **describe_errors(404)},
)
def follow_job(
    job_id: _JobId,
    caller: Caller,
    last_event_id: Annotated[
        str, Header(pattern=r"^([0-9]{1,18}(\.[0-9]{1,18})*)?$", description="Resumes after this event.")
    ] = "",
) -> Response:
    """Server-sent events: `progress` and `measurement`, then `end` with the job."""
    family = caller.history.family(job_id)  # a 404 is possible only before the stream starts
    numbers = itertools.chain(map(int, filter(None, last_event_id.split("."))), itertools.repeat(0))
    return following.EventStream(caller, job_id, dict(zip(family, numbers, strict=False)))


@router.get(
    "/jobs/{job_id}/artifacts",
    response_model=responses.Page[responses.Artifact],
    responses=describe_errors(404),
)
def list_artifacts(request: Request, job_id: _JobId, caller: Caller) -> Response:
    """The files of a job that is done."""
    items = [
        {**asdict(artifact), "url": f"/v1/jobs/{job_id}/artifacts/{artifact.name}"}
        for artifact in caller.history.artifacts(job_id)
    ]
    return page_response(request, Page(items))


@router.get(
    "/jobs/{job_id}/artifacts/{name}",
    response_class=Response,
    responses={200: {"content": {**_BYTES, "application/gzip": _BINARY}}, **describe_errors(404)},
)
def download_artifact(
    job_id: _JobId, name: Annotated[str, Path(description="As listed.", examples=["patch"])], caller: Caller
) -> Response:
    """One of a job's files, byte for byte. A port's folder is `ported.tar.gz`."""
    return downloads.send_file(caller, caller.history.artifact(job_id, name))


@router.post(
    "/blobs",
    status_code=201,
    responses=describe_errors(413),
    openapi_extra={"requestBody": {"required": True, "content": _BYTES}},
)
async def upload_blob(request: Request, caller: Caller) -> responses.Blob:
    """Stores bytes that JSON cannot carry, for your own jobs to name by their hash."""
    digest, size = hashlib.sha256(), 0
    async with caller.context.uploading[caller.user.name]:
        with tempfile.TemporaryFile() as file:
            async for chunk in request.stream():
                digest.update(chunk)
                size += file.write(chunk)
            await threads.storing(caller.context.intake.upload, caller.user, digest.hexdigest(), size, file)
    return responses.Blob(hash=digest.hexdigest(), size=size)
