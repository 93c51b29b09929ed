"""Routes for the libraries whose functions a job may call."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Request, Response

from loopwright.api import examples, responses
from loopwright.api.context import Caller
from loopwright.api.paging import page_response
from loopwright.api.problems import describe_errors
from loopwright.service.history.lookup import Page
from loopwright.service.models import libraries

router = APIRouter(prefix="/v1", tags=["libraries"], responses=describe_errors(401, 403, 422, 429, 503))


@router.get("/libraries", response_model=responses.Page[responses.Library])
def list_libraries(request: Request, caller: Caller) -> Response:
    """What a job's `library` may name."""
    return page_response(request, Page(libraries.listing(caller.context.database)))


@router.post(
    "/libraries", status_code=201, response_model=responses.Library, responses=describe_errors(400, 413)
)
def register_library(
    document: Annotated[dict[str, Any], Body(examples=[examples.LEARNED])], caller: Caller
) -> dict[str, Any]:
    """For admins: what `loopwright library learn --server` sends. It replaces a library of the same name."""
    return libraries.register(caller.context.database, document, caller.user)


@router.delete("/libraries/{name}", status_code=204, responses=describe_errors(404))
def remove_library(
    name: Annotated[str, Path(description="The library's name.", examples=["vendor"])], caller: Caller
) -> None:
    """For admins: forgets one that was registered."""
    libraries.remove(caller.context.database, name, caller.user)
