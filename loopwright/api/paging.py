"""Lists as `{"items": [...], "next": ...}`."""

from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import JSONResponse

from loopwright.service.history.lookup import Page

DEFAULT_LIMIT = 50
BEFORE = "Where the page starts. Follow `next`, which has it."
# The patterns of the cursor `before`: in a list of jobs, and in a history.
JOB_CURSOR = r"^[0-9]{1,18}$"
HISTORY_CURSOR = r"^[0-9]{1,12}\.[0-9]{1,20}_[0-9]{1,18}$"


def page_response(request: Request, page: Page) -> JSONResponse:
    query = urlencode({**request.query_params, "before": page.before})
    following = None if page.before is None else f"{quote(request.scope['path'])}?{query}"
    return JSONResponse({"items": page.items, "next": following})
