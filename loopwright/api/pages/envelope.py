"""Adds the security headers to every page, and shows an error as a page instead of as JSON."""

import json
from http import HTTPStatus
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopwright.api import problems
from loopwright.api.pages import addresses
from loopwright.api.pages.rendering import page

_POLICY = (
    "default-src 'none'",
    *(f"{kind} 'self'" for kind in ("script-src", "style-src", "img-src", "connect-src", "form-action")),
    "base-uri 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with `no-referrer`, a form's Origin would be null
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class PageMiddleware:
    """The API's guards and handlers refuse pages too. This only changes how a refusal looks."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not addresses.is_page(scope):
            await self._app(scope, receive, send)
            return
        started, refusal = False, None

        async def secured(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        async def translating(message: Message) -> None:
            nonlocal refusal
            headers = Headers(raw=message.get("headers", []))
            if refusal is not None:
                await _problem_page(Request(scope), json.loads(message["body"]), refusal)(
                    scope, receive, secured
                )
            elif headers.get("content-type") == problems.MEDIA_TYPE:
                refusal = headers
            else:
                await secured(message)

        try:
            await self._app(scope, receive, translating)
        except Exception:
            if not started:
                await _error_page(Request(scope), 500, problems.FAULT)(scope, receive, secured)
            raise


def _problem_page(request: Request, problem: dict[str, object], headers: Headers) -> Response:
    if problem["status"] == 401:
        query = request.scope["query_string"].decode("latin-1")
        asked = quote(request.scope["path"]) + (f"?{query}" if query else "")
        wanted = asked if request.method == "GET" and asked != addresses.SUBMIT else None
        return RedirectResponse(addresses.link(addresses.SIGN_IN[1:], next=wanted), 303)
    response = _error_page(request, int(str(problem["status"])), str(problem["detail"]))
    response.headers.update({name: headers[name] for name in ("retry-after", "allow") if name in headers})
    return response


def _error_page(request: Request, status: int, detail: str) -> Response:
    title = HTTPStatus(status).phrase
    cause = "there is no such page" if (status, detail) == (404, title) else detail
    return page(request, "error.html", status, code=status, title=title.capitalize(), cause=cause)
