"""Signing in with a token, and out again."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from loopwright.api.context import Services
from loopwright.api.pages import addresses, browser
from loopwright.api.pages.browser import Form
from loopwright.api.pages.rendering import page
from loopwright.service.access.users import Access, is_sign_in

router = APIRouter()


@router.get(addresses.SIGN_IN)
def show_sign_in(request: Request) -> Response:
    wanted = addresses.on_this_server(request.query_params.get("next", ""))
    if request.scope["user"]:
        return RedirectResponse(wanted, 303)
    return page(request, "sign_in.html", wanted=wanted, refused=False)


@router.post(addresses.SIGN_IN)
def sign_in(request: Request, form: Form, services: Services) -> Response:
    wanted = addresses.on_this_server(str(form.get("next", "")))
    secret = services.access.sign_in(str(form.get("token", "")).strip())
    if secret is None:
        return page(request, "sign_in.html", 403, wanted=wanted, refused=True)
    return _redirect_with_cookie(request, services.access, wanted, secret)


@router.post(addresses.SIGN_OUT)
def sign_out(request: Request, _form: Form, services: Services) -> Response:
    return _redirect_with_cookie(request, services.access, addresses.SIGN_IN, browser.new_secret())


def _redirect_with_cookie(request: Request, access: Access, address: str, secret: str) -> Response:
    """Replaces the cookie. The earlier value stops working, wherever a copy of it may be."""
    if is_sign_in(earlier := browser.secret_of(request.scope)):
        access.sign_out(earlier)
    response = RedirectResponse(address, 303)
    browser.remember(request, response, secret)
    return response
