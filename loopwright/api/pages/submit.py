"""The page that submits a job."""

import hashlib
import io
from typing import IO, Annotated, get_args

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData, UploadFile

from loopwright.api import problems
from loopwright.api.context import Caller, UserContext
from loopwright.api.pages import addresses, excerpts, samples
from loopwright.api.pages.browser import Form
from loopwright.api.pages.highlighting import Highlighter
from loopwright.api.pages.job_form import SWITCHES, JobForm
from loopwright.api.pages.rendering import page
from loopwright.errors import InputError
from loopwright.service.access import policy
from loopwright.service.errors import NotFound
from loopwright.service.json_values import Json
from loopwright.service.models import libraries
from loopwright.store.database import DatabaseUnavailable
from loopwright.store.targets import LOCAL
from loopwright.store.text import decode
from loopwright.tuning.request import KINDS, RANKERS, Options, SpaceName

router = APIRouter()


@router.get(addresses.SUBMIT)
def show_form(
    request: Request, caller: Caller, example: str = "", earlier: Annotated[str, Query(alias="from")] = ""
) -> Response:
    """The form: empty, or filled in from an example or from an earlier job."""
    if earlier:
        job, source = caller.history.job(earlier), caller.history.source(earlier) or b""
        form = JobForm.of_job(job, decode(source))
        return _page(request, caller, form, job["error"], recoded=form.source.encode() != source)
    if not example:
        return _page(request, caller, JobForm())
    if example not in samples.TITLES:
        raise NotFound(f"there is no example '{example}'")
    form = JobForm(samples.source_of(example), typed={"name": f"{example}.c"})
    return _page(request, caller, form, example=example)


@router.post(addresses.SUBMIT)
def submit(request: Request, caller: Caller, posted: Form) -> Response:
    form = JobForm.from_post(posted)
    try:
        submission = form.request(**_files(caller, form, posted)).submission()
        job = caller.context.intake.submit(caller.user, submission).job
    except DatabaseUnavailable:
        raise
    except InputError as error:
        uploaded = bool(_uploads(posted, "file") or _uploads(posted, "headers"))
        status = problems.status_of(error)
        return _page(request, caller, form, str(error), status, uploaded=uploaded)
    return RedirectResponse(addresses.link("jobs", job["id"]), 303)


def _files(caller: UserContext, form: JobForm, posted: FormData) -> Json:
    """Uploads become blobs, as they would through the API, and so keep their bytes."""
    fields: Json = {}
    headers: dict[str, IO[bytes]] = {}
    if form.earlier:
        headers = {name: io.BytesIO(content) for name, content in caller.history.files(form.earlier).items()}
        source = caller.history.source(form.earlier)
        if source and excerpts.lines_of(source) == form.source.removesuffix("\n").split("\n"):  # not edited
            fields["source_blob"] = _upload(caller, io.BytesIO(source))
    headers |= _uploads(posted, "headers")
    fields["files"] = {name: {"blob": _upload(caller, file)} for name, file in headers.items()}
    for name, file in _uploads(posted, "file").items():
        fields |= {"name": name, "source_blob": _upload(caller, file)}
    return fields


def _uploads(posted: FormData, field: str) -> dict[str, IO[bytes]]:
    """A browser sends a file with no name where none was chosen."""
    parts = posted.getlist(field)
    return {part.filename: part.file for part in parts if isinstance(part, UploadFile) and part.filename}


def _upload(caller: UserContext, file: IO[bytes]) -> str:
    content = file.read()
    name = hashlib.sha256(content).hexdigest()
    caller.context.intake.upload(caller.user, name, len(content), file)
    return name


def _page(
    request: Request,
    caller: UserContext,
    form: JobForm,
    error: str | None = None,
    status: int = 200,
    *,
    example: str = "",
    uploaded: bool = False,
    recoded: bool = False,
) -> Response:
    targets = caller.history.targets()
    served = [target["name"] for target in targets if target["workers"] and target["kind"] == "cpu"]
    able = {found["name"] for target in targets for found in target["platforms"] if found["builds"]}
    file, remark = excerpts.locate_error(error or "")
    if uploaded or file != (form.typed.get("name") or "input.c"):
        remark = None
    lines = excerpts.lines_of(form.source.encode(errors="replace")) if remark else []
    return page(
        request,
        "submit.html",
        status,
        form=form,
        source=form.source if len(form.source) <= policy.SOURCE_BYTES else "",
        chosen=form.targets or ([LOCAL] if LOCAL in served or not served else served[:1]),
        targets=targets,
        kinds=[kind for kind, platforms in KINDS.items() if able.issuperset(platforms)],
        libraries=[each["name"] for each in libraries.listing(caller.context.database) if each["targets"]],
        rankers=RANKERS,
        spaces=get_args(SpaceName),
        switches=SWITCHES,
        posted=request.method == "POST",
        defaults=Options(),
        examples=samples.TITLES,
        example=example,
        error=error,
        remark=remark,
        excerpt=excerpts.annotate(lines, [remark] if remark else [], Highlighter()),
        earlier=caller.history.spec(form.earlier) if form.earlier else None,
        uploaded=uploaded,
        recoded=recoded,
    )
