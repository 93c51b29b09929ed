"""Routes for targets and what was measured on them."""

from fastapi import APIRouter, Request, Response

from loopwright.api import responses
from loopwright.api.context import Services
from loopwright.api.paging import DEFAULT_LIMIT, Before, Limit, paged
from loopwright.service.history import Page

router = APIRouter(prefix="/v1", tags=["targets"])


@router.get("/targets", response_model=responses.Page[responses.NamedTarget])
def list_targets(request: Request, services: Services) -> Response:
    return paged(request, Page(services.history.targets(), None))


@router.get("/targets/{name}/history", response_model=responses.Page[responses.RecordedMeasurement])
def target_history(
    request: Request,
    name: str,
    services: Services,
    limit: Limit = DEFAULT_LIMIT,
    before: Before = None,
    function: str | None = None,
) -> Response:
    return paged(request, services.history.measurements(name, limit=limit, before=before, function=function))
