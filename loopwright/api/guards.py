"""Checks made before a request reaches a route."""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopwright.api.problems import problem

BODY_BYTES = 32 << 20

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<name>[^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    """Names are never resolved: a foreign one that points at this machine is the attack."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class LocalOnly:
    """With no tokens, only this keeps a web page in the user's browser from using the server."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (reason := _foreign(Headers(scope=scope))):
            await problem(403, reason)(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _foreign(headers: Headers) -> str | None:
    host = headers.get("host", "")
    authority = _AUTHORITY.fullmatch(host)
    if not authority or not is_loopback(authority["v6"] or authority["name"]):
        return "the Host header must be localhost or a loopback address"
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return "requests from other origins are refused"
    return None


class BodyLimit:
    """Refuses a large body by its declared length, or else as soon as it passes the limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reason = f"a request's body may be at most {BODY_BYTES >> 20} MiB"
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > BODY_BYTES:
                raise HTTPException(413, reason)
            return message

        if scope["type"] == "http" and int(Headers(scope=scope).get("content-length", 0)) > BODY_BYTES:
            await problem(413, reason)(scope, receive, send)
        else:
            await self._app(scope, counting, send)
