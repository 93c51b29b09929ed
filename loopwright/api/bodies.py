"""Keeping request bodies from filling the memory."""

import asyncio
import itertools
import re
import tempfile

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopwright.api.pages import addresses
from loopwright.api.problems import problem
from loopwright.service.access.policy import BLOB_BYTES

BODY_BYTES = 12 << 20

_SMALL_BYTES = 128 << 10
_MOST_VALUES = 50_000  # several times what a valid job can have
_JSON_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{,]', re.DOTALL)


class BodyLimit:
    """Refuses a large body by its declared length, or else as soon as it passes the limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._parsing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        most = _most_bytes(scope)
        size = f"{most >> 20} MiB" if most >> 20 else f"{most >> 10} KiB"
        reason = f"this request's body may be at most {size}"
        declared, received = int(headers.get("content-length", 0)), 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                raise HTTPException(413, reason)
            return message

        if declared > most:
            await problem(413, reason)(scope, receive, send)
        elif (scope["method"], scope["path"]) in (("POST", "/v1/jobs"), ("POST", addresses.SUBMIT)) and (
            declared > _SMALL_BYTES or "transfer-encoding" in headers
        ):
            await self._in_turn(scope, counting, send)
        else:
            await self._app(scope, counting, send)

    async def _in_turn(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A parsed job takes several times its body's size, so large bodies wait on disk for their turn."""
        with tempfile.TemporaryFile() as file:
            try:
                async for chunk in Request(scope, receive).stream():
                    file.write(chunk)
                async with self._parsing:
                    file.seek(0)
                    unread: list[Message] = [{"type": "http.request", "body": file.read()}]
                    if scope["path"] != addresses.SUBMIT:
                        _check_json(unread[0]["body"])

                    async def replaying() -> Message:
                        return unread.pop() if unread else await receive()

                    await self._app(scope, replaying, send)
            except HTTPException as error:
                await problem(error.status_code, error.detail)(scope, receive, send)
            except ClientDisconnect:
                pass


def _most_bytes(scope: Scope) -> int:
    if scope["path"] == "/v1/blobs":
        return BLOB_BYTES
    # Anyone may send the form that signs in.
    return _SMALL_BYTES if scope["path"] != addresses.SUBMIT and addresses.is_page(scope) else BODY_BYTES


def _check_json(body: bytes) -> None:
    """A body of empty lists grows twentyfold when parsed, so its values are counted first."""
    if b"\0" in body:
        raise HTTPException(400, "the body is not JSON in UTF-8")
    if next(itertools.islice(_JSON_VALUE.finditer(body), _MOST_VALUES, None), None):
        raise HTTPException(413, "the body holds too many values")
