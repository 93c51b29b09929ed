"""Routes for jobs, and for the files that go in and come out."""

from dataclasses import asdict
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse

from loopwright.api import following, responses
from loopwright.api.context import Services
from loopwright.api.paging import DEFAULT_LIMIT, Before, Limit, paged
from loopwright.api.requests import JobRequest
from loopwright.service.history import Page
from loopwright.store.jobs import State

LONGEST_WAIT = 300.0

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

router = APIRouter(prefix="/v1", tags=["jobs"])


@router.post("/jobs", status_code=202, response_model=responses.Job)
def submit_job(body: JobRequest, services: Services) -> Response:
    job = services.intake.submit(body.submission())
    return JSONResponse(job, 202, {"Location": f"/v1/jobs/{job['id']}"})


@router.get("/jobs", response_model=responses.Page[responses.JobSummary])
def list_jobs(
    request: Request,
    services: Services,
    limit: Limit = DEFAULT_LIMIT,
    before: Before = None,
    function: str | None = None,
    state: State | None = None,
) -> Response:
    return paged(request, services.history.jobs(limit=limit, before=before, function=function, state=state))


@router.get("/jobs/{job_id}", response_model=responses.Job)
async def get_job(
    job_id: str,
    services: Services,
    wait: Annotated[float, Query(ge=0, description="Seconds to wait for the job's end; 300 at most.")] = 0,
) -> Response:
    await following.wait_for_end(services, job_id, min(wait, LONGEST_WAIT))
    return JSONResponse(await run_in_threadpool(services.history.job, job_id))


@router.post("/jobs/{job_id}/cancel", response_model=responses.Job)
def cancel_job(job_id: str, services: Services) -> Response:
    return JSONResponse(services.intake.cancel(job_id))


@router.get(
    "/jobs/{job_id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def follow_job(
    job_id: str, services: Services, last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0
) -> Response:
    job = services.history.head(job_id)  # a 404 is possible only before the stream starts
    stream = following.events(services, job.id, last_event_id)
    return StreamingResponse(stream, media_type="text/event-stream", headers={"Cache-Control": "no-store"})


@router.get("/jobs/{job_id}/artifacts", response_model=responses.Page[responses.Artifact])
def list_artifacts(request: Request, job_id: str, services: Services) -> Response:
    items = [
        {**asdict(artifact), "url": f"/v1/jobs/{job_id}/artifacts/{artifact.name}"}
        for artifact in services.history.artifacts(job_id)
    ]
    return paged(request, Page(items, None))


@router.get("/jobs/{job_id}/artifacts/{name}", response_class=Response, responses={200: {"content": _BYTES}})
def download_artifact(job_id: str, name: str, services: Services) -> Response:
    file, content = services.history.artifact(job_id, name)
    quoted = quote(file)
    saved_as = f'filename="{file}"' if quoted == file else f"filename*=UTF-8''{quoted}"
    headers = {"Content-Disposition": f"attachment; {saved_as}", "X-Content-Type-Options": "nosniff"}
    return Response(content, media_type="application/octet-stream", headers=headers)


@router.post("/blobs", status_code=201, openapi_extra={"requestBody": {"required": True, "content": _BYTES}})
async def upload_blob(request: Request, services: Services) -> responses.Blob:
    content = await request.body()
    return responses.Blob(hash=await run_in_threadpool(services.intake.upload, content), size=len(content))
