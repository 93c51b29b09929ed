"""Lists as `{"items": [...], "next": ...}`."""

from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import JSONResponse

from loopwright.service.history.lookup import Page

DEFAULT_LIMIT = 50
BEFORE = "Where the page starts. Follow `next`, which has it."
# What `before` looks like: in a list of jobs, and in a history.
NUMBER = r"^[0-9]{1,18}$"
PLACE = r"^[0-9]{1,12}\.[0-9]{1,20}_[0-9]{1,18}$"


def page_response(request: Request, page: Page) -> JSONResponse:
    following = None
    if page.before is not None:
        following = (
            f"{quote(request.scope['path'])}?{urlencode({**request.query_params, 'before': page.before})}"
        )
    return JSONResponse({"items": page.items, "next": following})
