"""Every error as an RFC 9457 problem."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from loopwright.errors import InputError
from loopwright.service.errors import Conflict, NotFound, TooLarge
from loopwright.store.database import Unavailable
from loopwright.store.text import readable

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type[Exception], int] = {NotFound: 404, Conflict: 409, TooLarge: 413, Unavailable: 503}
_MOST_ERRORS = 20


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **extra: Any) -> JSONResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    return JSONResponse({**body, "detail": readable(detail), **extra}, status, headers, MEDIA_TYPE)


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def bad_input(_request: Request, error: InputError) -> JSONResponse:
        return problem(_STATUSES.get(type(error), 422), str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(_request: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):
            return problem(415, "send the job as JSON, with the header 'Content-Type: application/json'")
        errors = [_explain(each) for each in error.errors()[:_MOST_ERRORS]]
        return problem(422, "; ".join(f"{each['field']}: {each['detail']}" for each in errors), errors=errors)

    @app.exception_handler(HTTPException)
    async def refused(_request: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    async def fault(_request: Request, _error: Exception) -> JSONResponse:
        return problem(500, "a fault in Loopwright; the server's log has the cause")


def _explain(error: Mapping[str, Any]) -> dict[str, str]:
    """Leaves out the offending value, which may be megabytes of source."""
    if error["type"] == "json_invalid":
        return {"field": "body", "detail": f"not JSON: {error['ctx']['error']} at offset {error['loc'][-1]}"}
    field = ".".join(str(part)[:80] for part in error["loc"][1:]) or "body"
    detail = "unknown field" if error["type"] == "extra_forbidden" else error["msg"]
    return {"field": readable(field), "detail": readable(detail)}
