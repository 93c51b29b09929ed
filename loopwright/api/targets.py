"""Routes for targets, what was measured on them, and the rankers."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response

from loopwright.api import downloads, examples, responses
from loopwright.api.context import Caller
from loopwright.api.paging import BEFORE, DEFAULT_LIMIT, HISTORY_CURSOR, page_response
from loopwright.api.problems import describe_errors
from loopwright.errors import InputError
from loopwright.service.history.lookup import LARGEST_PAGE, Page
from loopwright.service.models import rankers
from loopwright.store.selection import Selection
from loopwright.tuning.result import Status

_LIMIT = f"Rows on a page: {DEFAULT_LIMIT} by default, {LARGEST_PAGE} at most. An export has all by default."

router = APIRouter(prefix="/v1", tags=["targets"], responses=describe_errors(401, 403, 422, 429, 503))


@router.get("/targets", response_model=responses.Page[responses.NamedTarget])
def list_targets(request: Request, caller: Caller) -> Response:
    """The kinds of machine that jobs can name, with their live workers and their queues."""
    return page_response(request, Page(caller.history.targets()))


@router.get(
    "/targets/{name}/history",
    response_model=responses.Page[responses.RecordedMeasurement],
    responses={200: {"content": examples.EXPORTS}, **describe_errors(404)},
)
def read_history(
    request: Request,
    name: Annotated[str, Path(description="The target's name.", examples=["local"])],
    caller: Caller,
    function: Annotated[str | None, Query(description="Only this function's loops.")] = None,
    since: Annotated[datetime | None, Query(description="From this date or time on; UTC by default.")] = None,
    until: Annotated[datetime | None, Query(description="Before this date or time.")] = None,
    outcome: Annotated[Status | None, Query(description="Only measurements with this `status`.")] = None,
    limit: Annotated[int | None, Query(ge=1, description=_LIMIT)] = None,
    before: Annotated[str | None, Query(pattern=HISTORY_CURSOR, description=BEFORE)] = None,
    form: Annotated[
        Literal["json", "csv", "jsonl"],
        Query(alias="format", description="A page, or else a streamed export."),
    ] = "json",
) -> Response:
    """What your jobs measured on a target, newest first. An admin gets everyone's."""
    selection = Selection(name, function, outcome, since, until)
    if form == "json":
        if (limit := limit or DEFAULT_LIMIT) > LARGEST_PAGE:
            raise InputError(
                f"a page has at most {LARGEST_PAGE} rows; follow 'next', or ask for format=jsonl"
            )
        return page_response(request, caller.history.measurements(selection, limit=limit, before=before))
    return downloads.send_export(caller, form, caller.history.every_page(selection, limit, before))


@router.get("/models", response_model=responses.Page[responses.Model])
def list_models(request: Request, caller: Caller) -> Response:
    """The rankers that a job's `ranker` may name, with the versions that were retrained for each target."""
    return page_response(request, Page(rankers.listing(caller.context.database)))
