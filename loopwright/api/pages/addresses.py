"""Which paths are pages."""

import re
from urllib.parse import quote, urlencode

from starlette.datastructures import Headers
from starlette.types import Scope

SUBMIT, SIGN_IN, SIGN_OUT, STATIC = "/", "/sign-in", "/sign-out", "/static/"

_PAGES = {"", "jobs", "targets", "history", "models", "sign-in", "sign-out", "static"}
_API = {"v1", "healthz", "readyz", "metrics", "openapi.json"}
# A browser takes a second slash or a backslash, even after a tab, as the start of another host's name.
_OWN = re.compile(r"/(?!/)[\w/.~%?&=+,:-]*", re.ASCII)


def is_page(scope: Scope) -> bool:
    """A path that no route serves counts as a page if a browser asks for it."""
    first = scope["path"].removeprefix("/").partition("/")[0]
    return first in _PAGES or (first not in _API and "text/html" in Headers(scope=scope).get("accept", ""))


def link(*parts: str, **query: object) -> str:
    """A path, with those query parameters that have a value."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    path = "/" + "/".join(quote(part, safe="") for part in parts)
    return f"{path}?{urlencode(given)}" if given else path


def on_this_server(address: str) -> str:
    """The address to go to after signing in. An address on another host is replaced by the home page."""
    return address if _OWN.fullmatch(address) else SUBMIT
