"""Responses that a browser saves as files. A download is cut off if its token is revoked."""

from collections.abc import Iterable, Sequence
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from loopwright.api.context import UserContext
from loopwright.service.history import export
from loopwright.service.history.lookup import Download
from loopwright.service.json_values import Json

_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}


def send_file(caller: UserContext, download: Download) -> StreamingResponse:
    headers = {"Content-Length": str(download.size), **_attachment_headers(download.file)}
    chunks = map(caller.check_token, download.chunks)
    return StreamingResponse(chunks, media_type=download.media_type, headers=headers)


def send_export(caller: UserContext, form: str, pages: Iterable[Sequence[Json]]) -> StreamingResponse:
    lines = export.WRITERS[form](map(caller.check_token, pages))
    return StreamingResponse(
        lines, media_type=_MEDIA_TYPES[form], headers=_attachment_headers(f"history.{form}")
    )


def _attachment_headers(file: str) -> dict[str, str]:
    quoted = quote(file)
    saved_as = f'filename="{quoted}"' if quoted == file else f"filename*=UTF-8''{quoted}"
    return {"Content-Disposition": f"attachment; {saved_as}", "X-Content-Type-Options": "nosniff"}
