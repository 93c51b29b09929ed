"""Lists as `{"items": [...], "next": ...}`."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import JSONResponse

from loopwright.service.history import Page

DEFAULT_LIMIT = 50

Limit = Annotated[int, Query(ge=1, le=500)]
Before = Annotated[int | None, Query(ge=1, lt=2**63, description="Taken from the previous page's `next`.")]


def paged(request: Request, page: Page) -> JSONResponse:
    following = None
    if page.before is not None:
        url = request.url.include_query_params(before=page.before)
        following = f"{url.path}?{url.query}"
    return JSONResponse({"items": page.items, "next": following})
