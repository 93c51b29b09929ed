"""The style sheet, the script and the icon. Each address holds a digest, so browsers may cache them."""

import hashlib
from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Response

from loopwright.api.pages import addresses
from loopwright.service.errors import NotFound

_MEDIA_TYPES = {"pages.css": "text/css", "pages.js": "text/javascript", "icon.svg": "image/svg+xml"}

router = APIRouter()


@cache
def address(name: str) -> str:
    return f"{addresses.STATIC}{name}?v={hashlib.sha256(_content(name)).hexdigest()[:12]}"


@router.get(addresses.STATIC + "{name}")
async def send_asset(name: str) -> Response:
    if name not in _MEDIA_TYPES:
        raise NotFound("there is no such file")
    return Response(
        _content(name), headers={"Cache-Control": "max-age=604800"}, media_type=_MEDIA_TYPES[name]
    )


@cache
def _content(name: str) -> bytes:
    return (files(__package__) / "static" / name).read_bytes()
