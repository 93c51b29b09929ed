"""Lists as `{"items": [...], "next": ...}`."""

from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import JSONResponse

from loopwright.service.history import Page

DEFAULT_LIMIT = 50
BEFORE = "Where the page starts. Follow `next`, which has it."


def paged(request: Request, page: Page) -> JSONResponse:
    following = None
    if page.before is not None:
        following = (
            f"{quote(request.scope['path'])}?{urlencode({**request.query_params, 'before': page.before})}"
        )
    return JSONResponse({"items": page.items, "next": following})
