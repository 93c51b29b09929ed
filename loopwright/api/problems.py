"""Every error as an RFC 9457 problem."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from loopwright.errors import Crowded, InputError
from loopwright.service.errors import Backlogged, Conflict, Forbidden, NotFound, Revoked, TooLarge
from loopwright.store.database import DatabaseUnavailable
from loopwright.store.text import readable

MEDIA_TYPE = "application/problem+json"
FAULT = "a fault in Loopwright; the server's log has the cause"

_STATUSES: dict[type[Exception], int] = {
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    Backlogged: 429,
}
_MOST_ERRORS = 20
_NO_DATABASE = "the server cannot use its database; try again shortly"
# What each status means here, and a `detail` that it may come with.
_MEANINGS = {
    400: ("The body cannot be decoded.", "the body is not JSON in UTF-8"),
    401: ("The token is missing, unknown or revoked.", "the token is unknown or was revoked"),
    403: (
        "It is for admins; or a server without tokens got a foreign `Host` or `Origin`.",
        "requests from other origins are refused",
    ),
    404: ("It does not exist, or it is another user's.", "there is no job '5f0c'"),
    409: ("The job has ended, or a command is running it.", "job 5f0c has already ended: it is done"),
    413: ("A size limit was passed.", "input.c: a file may be at most 8 MiB"),
    415: ("The body is not sent as JSON.", "send the job as JSON"),
    422: ("A field or a parameter is refused.", "unknown target 'moon'; choose from local"),
    429: ("Too many requests, or too many unfinished jobs.", "too many requests; slow down"),
    503: ("The database cannot be used, or too many requests are open.", _NO_DATABASE),
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}

_log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str = Field(description="The cause.")
    errors: list[dict[str, str]] = Field(
        [], description="For a malformed request: each `field` and its `detail`."
    )


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI description of these statuses, for a route's `responses`."""
    found: dict[int | str, dict[str, Any]] = {}
    for status in statuses:
        meaning, detail = _MEANINGS[status]
        content = {"schema": {"$ref": "#/components/schemas/Problem"}, "example": _body(status, detail)}
        headers = {"headers": _RETRY_AFTER} if status in (429, 503) else {}
        found[status] = {"description": meaning, "content": {MEDIA_TYPE: content}, **headers}
    return found


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **extra: Any) -> JSONResponse:
    return JSONResponse({**_body(status, detail), **extra}, status, headers, MEDIA_TYPE)


def status_of(error: InputError) -> int:
    return _STATUSES.get(type(error), 422)


def unauthorized(detail: str) -> JSONResponse:
    return problem(401, detail, {"WWW-Authenticate": "Bearer"})


def unavailable(error: DatabaseUnavailable) -> JSONResponse:
    """The cause names hosts and roles, and the caller may be anyone, so only the log gets the cause."""
    _log.warning("%s", error)
    return problem(503, _NO_DATABASE, {"Retry-After": "2"})


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def bad_input(_request: Request, error: InputError) -> JSONResponse:
        if isinstance(error, DatabaseUnavailable):
            return unavailable(error)
        if isinstance(error, Revoked):
            return unauthorized(str(error))
        retry = {"Retry-After": "30"} if isinstance(error, Backlogged) else None
        return problem(status_of(error), str(error), retry)

    @app.exception_handler(Crowded)
    async def crowded(_request: Request, error: Crowded) -> JSONResponse:
        return problem(503, str(error), {"Retry-After": "2", "Connection": "close"}, type=error.PROBLEM_TYPE)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_request: Request, _error: ClientDisconnect) -> JSONResponse:
        return problem(400, "the body was cut short")

    @app.exception_handler(RequestValidationError)
    async def invalid(_request: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):
            return problem(415, "send the job as JSON, with the header 'Content-Type: application/json'")
        # A location starts with the part of the request, which a message does not need.
        errors = explain_errors([{**each, "loc": each["loc"][1:]} for each in error.errors()[:_MOST_ERRORS]])
        return problem(422, summary(errors), errors=errors)

    @app.exception_handler(HTTPException)
    async def refused(_request: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    async def fault(_request: Request, _error: Exception) -> JSONResponse:
        return problem(500, FAULT)


def explain_errors(errors: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """Turns pydantic's errors into pairs of a `field` and a `detail`."""
    return [_explain(each) for each in errors[:_MOST_ERRORS]]


def summary(errors: Sequence[Mapping[str, str]]) -> str:
    return "; ".join(f"{each['field']}: {each['detail']}" for each in errors)


def _body(status: int, detail: str) -> dict[str, Any]:
    return {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": readable(detail),
    }


def _explain(error: Mapping[str, Any]) -> dict[str, str]:
    """Leaves out the offending value, which may be megabytes of source."""
    if error["type"] == "json_invalid":
        return {"field": "body", "detail": f"not JSON: {error['ctx']['error']} at offset {error['loc'][-1]}"}
    field = ".".join(str(part)[:80] for part in error["loc"]) or "body"
    detail = "unknown field" if error["type"] == "extra_forbidden" else error["msg"]
    return {"field": readable(field), "detail": readable(detail)}
