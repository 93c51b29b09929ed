"""A browser's cookie, and the CSRF token that proves that a form came from one of this server's pages.

The cookie holds a sign-in's secret, or a random value where nobody has signed in. Each form carries a digest
of the cookie, which another site can neither read nor compute.
"""

import hmac
import secrets
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Scope

from loopwright.service.access import policy
from loopwright.store import sign_ins

_PROOF = "csrf"  # the field's name
_MOST_FIELDS = 100


def secret_of(scope: Scope) -> str:
    """Empty where the browser has no cookie."""
    connection = HTTPConnection(scope)
    return connection.cookies.get(_name(connection), "")


def new_secret() -> str:
    return f"new_{secrets.token_urlsafe(32)}"


def remember(request: Request, response: Response, secret: str) -> None:
    # Lax, so that a link from another site can open a job. No GET changes anything.
    secure = own_url(request).startswith("https:")
    response.set_cookie(
        _name(request), secret, sign_ins.SECONDS, secure=secure, httponly=True, samesite="lax"
    )


def own_url(request: Request) -> str:
    """The server as the browser sees it. TLS ends at a proxy, so the request's own scheme may not tell."""
    headers = (request.headers.get(name, "") for name in ("x-forwarded-proto", "origin"))
    scheme = "https" if any(x.startswith("https") for x in (request.scope["scheme"], *headers)) else "http"
    return f"{scheme}://{request.headers.get('host', 'localhost')}"


def proof_of(secret: str) -> str:
    return hmac.new(secret.encode(), b"form", "sha256").hexdigest()


async def _checked_form(request: Request) -> AsyncIterator[FormData]:
    """Checks the CSRF token and the origin; a neighbouring port or subdomain can plant a cookie."""
    if _from_elsewhere(request):
        raise HTTPException(403, "forms from other sites are refused")
    # These limits are generous, since BodyLimit and Intake check the sizes.
    limits = {
        "max_files": policy.MAX_FILES + 2,
        "max_fields": _MOST_FIELDS,
        "max_part_size": policy.JOB_BYTES,
    }
    async with request.form(**limits) as form:
        secret, proof = secret_of(request.scope), str(form.get(_PROOF))
        if not (secret and proof.isascii() and hmac.compare_digest(proof, proof_of(secret))):
            raise HTTPException(403, "this form has expired, or cookies are off; load its page again")
        yield form


Form = Annotated[FormData, Depends(_checked_form)]


def _from_elsewhere(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):  # sent only over TLS and to loopback
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _name(connection: HTTPConnection) -> str:
    """The cookie's name holds the port, since a host's ports share cookies but may be different servers."""
    port = connection.headers.get("host", "").rpartition(":")[2]
    return f"loopwright-{port}" if port.isascii() and port.isdigit() else "loopwright"
