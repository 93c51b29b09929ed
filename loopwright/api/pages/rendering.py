"""Renders a template into a response."""

from typing import Any

import jinja2
from pydantic import BeforeValidator
from starlette.requests import Request
from starlette.responses import HTMLResponse

import loopwright
from loopwright.api.pages import addresses, assets, browser, commands, wording
from loopwright.service.access.users import OPERATOR

BLANK_IS_NONE = BeforeValidator(lambda text: text or None)  # a form sends its empty fields too

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(wording.FILTERS)
_templates.globals.update(link=addresses.link, asset=assets.address, version=loopwright.__version__)
_templates.globals.update(tunes_kernel=commands.tunes_kernel)


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    known = browser.secret_of(request.scope)
    secret, user = known or browser.new_secret(), request.scope.get("user")
    frame = {"user": user, "signed_in": user and user is not OPERATOR, "proof": browser.proof_of(secret)}
    text = _templates.get_template(template).render(**frame, **values)
    response = HTMLResponse(text.encode(errors="replace"), status)
    # A form posted from another site comes without the cookie, and must not cause it to be replaced.
    if not known and request.method == "GET" and status == 200:
        browser.remember(request, response, secret)
    return response
