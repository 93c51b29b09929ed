"""Routes for probes and monitoring."""

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from loopwright.api import responses
from loopwright.api.context import Services
from loopwright.api.problems import describe_errors
from loopwright.store import targets

router = APIRouter(tags=["operation"])


@router.get("/healthz", response_model_exclude_none=True)
async def check_alive() -> responses.Health:
    """The process answers. Nothing else is checked, since restarting it would mend nothing else."""
    return responses.Health(status="ok")


@router.get("/readyz", response_model_exclude_none=True, responses=describe_errors(503))
def check_ready(services: Services) -> responses.Health:
    """Jobs can be accepted. They can while the broker is down, so that only makes the status `degraded`."""
    services.database.ask(targets.names)
    problem = services.queue.problem()
    if services.stopping.is_set() or (problem and not services.brokered):
        raise HTTPException(503, problem or "the server is stopping", {"Retry-After": "2"})
    return responses.Health(status="degraded" if problem else "ok", detail=problem)


@router.get(
    "/metrics",
    response_class=Response,
    responses={
        200: {"content": {"text/plain": {"example": 'loopwright_jobs{state="queued"} 3.0\n'}}},
        **describe_errors(401, 403, 429, 503),
    },
)
def read_metrics(request: Request) -> Response:
    """For Prometheus, with any user's token. The figures name no user and no job."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)
