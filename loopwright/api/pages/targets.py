"""The page of targets."""

from fastapi import APIRouter, Request, Response

from loopwright.api.context import Caller
from loopwright.api.pages.rendering import page
from loopwright.service import statistics
from loopwright.store.jobs import STATIC_QUEUE

router = APIRouter()


@router.get("/targets")
def show_targets(request: Request, caller: Caller) -> Response:
    figures = statistics.gather(caller.context.database)
    return page(
        request, "targets.html", targets=caller.history.targets(), figures=figures, static=STATIC_QUEUE
    )
