"""The page of targets."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from loopwright.api.context import Caller
from loopwright.api.pages import addresses
from loopwright.api.pages.rendering import page
from loopwright.service.history import statistics
from loopwright.service.history.trends import Trends
from loopwright.store.jobs import STATIC_QUEUE
from loopwright.store.targets import LOCAL

router = APIRouter()


@router.get("/targets")
def show_targets(request: Request, caller: Caller) -> Response:
    database, targets = caller.context.database, caller.history.targets()
    figures, trends = statistics.gather(database), Trends(database, caller.user)
    noises = {target["name"]: trends.noise(target["name"]) for target in targets}
    return page(request, "targets.html", targets=targets, figures=figures, noises=noises, static=STATIC_QUEUE)


@router.get("/history")
def find_history(caller: Caller) -> Response:
    """Redirects to the history of the target that the user used last."""
    used = (job["target"] for job in caller.history.jobs(limit=1).items)
    served = (target["name"] for target in caller.history.targets() if target["workers"])
    return RedirectResponse(addresses.link("targets", next(filter(None, (*used, *served)), LOCAL)), 303)
