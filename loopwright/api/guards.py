"""Authentication and rate limits. They run before any route, and before a body is read."""

import ipaddress
import math
import os
import re
import time

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from loopwright.api import peers
from loopwright.api.pages import addresses, browser
from loopwright.api.problems import problem, unauthorized, unavailable
from loopwright.api.threads import reading
from loopwright.service.access.users import OPERATOR, Access, is_sign_in
from loopwright.store.database import DatabaseUnavailable

PUBLIC = ("/healthz", "/readyz", "/openapi.json")

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_MOST_BUCKETS = 10_000


def is_loopback(host: str) -> bool:
    """Never resolves a name: an attacker's name that points at this machine must be refused."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class RateLimit:
    """A token bucket for each caller, which holds one second's requests."""

    def __init__(self, per_second: float) -> None:
        self._rate, self._burst = per_second, max(per_second, 1.0)
        self._buckets: dict[str, tuple[float, float]] = {}  # requests left, and when; least recent first

    def take(self, caller: str, now: float) -> float:
        """Zero if the request may go ahead, or else the seconds until one may."""
        if not self._rate:
            return 0.0
        left, then = self._buckets.pop(caller, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._rate)
        self._buckets[caller] = (left - 1 if left >= 1 else left), now
        if len(self._buckets) > _MOST_BUCKETS:
            del self._buckets[next(iter(self._buckets))]
        return max(1 - left, 0.0) / self._rate


class AccessGuard:
    """Puts the request's user in its scope, or refuses it."""

    def __init__(self, app: ASGIApp, access: Access, rate_limit: float) -> None:
        self._app, self._access, self._limit = app, access, RateLimit(rate_limit)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            refusal = await self._refusal(scope)
        except DatabaseUnavailable as error:
            refusal = unavailable(error)
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if scope["path"] in PUBLIC or scope["path"].startswith(addresses.STATIC):
            if (
                not self._access.closed
                and (reason := _other_user_refusal(scope, headers))
                and not await self._needs_tokens()
            ):
                return problem(403, reason)
            return None
        token = scope["token"] = _bearer(headers) or _signed_in(scope)
        user = scope["user"] = self._access.recall(token) or await reading(self._access.identify, token)
        if user is OPERATOR and (reason := _other_user_refusal(scope, headers)):
            return problem(403, reason)
        caller = user.name if user else f"from {(scope['client'] or ['nowhere'])[0]}"
        if seconds := self._limit.take(caller, time.monotonic()):
            return problem(429, "too many requests; slow down", {"Retry-After": str(math.ceil(seconds))})
        if user is None and scope["path"] not in (addresses.SIGN_IN, addresses.SIGN_OUT):
            missing = "this server needs a token: send 'Authorization: Bearer TOKEN'"
            return unauthorized("the token is unknown or was revoked" if token else missing)
        return None

    async def _needs_tokens(self) -> bool:
        # A probe must not queue for a thread behind requests that wait on a dead database.
        return self._access.closed or await reading(self._access.needs_tokens)


def _bearer(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" and not is_sign_in(token.strip()) else ""


def _signed_in(scope: Scope) -> str:
    """A cookie is accepted only for pages, since the API has no protection against forged requests."""
    secret = browser.secret_of(scope) if addresses.is_page(scope) else ""
    return secret if is_sign_in(secret) else ""


def _other_user_refusal(scope: Scope, headers: Headers) -> str | None:
    """Why a server without tokens refuses a request: it answers only the Unix user who runs it."""
    advice = "; for others, its owner makes tokens with `loopwright token create NAME`"
    # uvicorn puts this header in place of the client's address, which could then name any connection.
    if "x-forwarded-for" in headers:
        return f"this server has no tokens, so it takes no requests through a proxy{advice}"
    try:
        own = scope["client"] and peers.owner_of(scope["client"], scope["server"]) == os.geteuid()
    except OSError as error:
        return (
            f"this server has no tokens, and cannot tell which Unix user is asking ({error.strerror}){advice}"
        )
    if not own:
        return f"this server has no tokens, so it answers only the Unix user who runs it{advice}"
    return _other_origin_refusal(headers)


def _other_origin_refusal(headers: Headers) -> str | None:
    """Without tokens, only this check keeps a web page in the user's browser from using the server."""
    host = headers.get("host", "")
    authority = _AUTHORITY.fullmatch(host)
    if not authority or not is_loopback(authority["v6"] or authority["name"]):
        return "the Host header must be localhost or a loopback address"
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return "requests from other origins are refused"
    return None
