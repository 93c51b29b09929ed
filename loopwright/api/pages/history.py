"""A target's history: its loops, its measurements, and one loop wherever it was timed."""

from datetime import UTC, date, datetime, time
from statistics import geometric_mean
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from loopwright.api import downloads
from loopwright.api.context import Caller, UserContext
from loopwright.api.pages import scales
from loopwright.api.pages.rendering import BLANK_IS_NONE, page
from loopwright.api.paging import DEFAULT_LIMIT, HISTORY_CURSOR
from loopwright.service.errors import NotFound
from loopwright.service.history import trends
from loopwright.service.history.trends import Trends
from loopwright.store.outcomes import Outcome
from loopwright.store.selection import Selection
from loopwright.tuning.result import Status

_LOOPS, _TRANSFORMATIONS = 25, 10  # on a page

router = APIRouter(prefix="/targets")


class Filters(BaseModel):
    search: str = Field(default="", max_length=200)
    function: str = ""
    outcome: Annotated[Status | None, BLANK_IS_NONE] = None
    since: Annotated[date | None, BLANK_IS_NONE] = None
    to: Annotated[date | None, BLANK_IS_NONE] = None  # the last day included, unlike the API's `until`
    before: str | None = Field(default=None, pattern=HISTORY_CURSOR)

    def selection(self, target: str, *, of_loops: bool = False) -> Selection:
        return Selection(
            target,
            self.function.strip() or None,
            None if of_loops else self.outcome,
            datetime.combine(self.since, time.min, UTC) if self.since else None,
            datetime.combine(self.to, time.max, UTC) if self.to else None,
        )


_Filters = Annotated[Filters, Query()]


@router.get("/{name}")
def show_loops(request: Request, name: str, caller: Caller, filters: _Filters) -> Response:
    found = Trends(caller.context.database, caller.user).loops(
        filters.selection(name, of_loops=True), filters.search, limit=_LOOPS, before=filters.before
    )
    summary = None
    if loops := found.summarised:
        speedups = [loop.speedup for loop in loops]
        summary = {
            "mean": geometric_mean(speedups),
            "best": max(loops, key=lambda loop: loop.speedup),
            "rewritten": sum(loop.schedule is not None for loop in loops),
            "transformations": trends.winning_transformations(loops)[:_TRANSFORMATIONS],
            "course": trends.moving_average(loops),
            "x": scales.of_times([loop.created for loop in loops]),
            "y": scales.of_ratios(speedups),
        }
    capped = len(loops) == trends.SUMMARISED
    return _page(request, caller, name, "loops", filters, found=found, summary=summary, capped=capped)


@router.get("/{name}/measurements")
def show_measurements(request: Request, name: str, caller: Caller, filters: _Filters) -> Response:
    found = caller.history.measurements(filters.selection(name), limit=DEFAULT_LIMIT, before=filters.before)
    outcomes = [status for status in get_args(Status) if status != "predicted"]
    return _page(request, caller, name, "measurements", filters, found=found, outcomes=outcomes)


@router.get("/{name}/compare")
def compare(
    request: Request,
    name: str,
    caller: Caller,
    job: str = "",
    loop: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> Response:
    """Compares one loop's timings. Without `job`, the loop is the one that was timed last."""
    history = Trends(caller.context.database, caller.user)
    recent = history.loops(Selection(name), limit=DEFAULT_LIMIT).page
    rows = history.compare_loop(job, loop) if job else []
    if job and not rows:
        raise NotFound(f"job '{job}' has no such timed loop")
    if recent and not job:
        rows = history.compare_loop(recent[0].job, recent[0].position)
    others: dict[tuple[str, str, int], Outcome] = {}
    for each in recent:
        others.setdefault((each.file, each.function, each.line), each)
    scale = scales.from_zero(row.latest.speedup for row in rows)
    return _page(
        request, caller, name, "compare", Filters(), rows=rows, scale=scale, others=list(others.values())
    )


@router.get("/{name}/history.{form}")
def export(name: str, form: Literal["csv", "jsonl"], caller: Caller, filters: _Filters) -> Response:
    return downloads.send_export(caller, form, caller.history.every_page(filters.selection(name), None))


def _page(
    request: Request, caller: UserContext, name: str, tab: str, filters: Filters, **values: Any
) -> Response:
    targets = {target["name"]: target for target in caller.history.targets()}
    return page(
        request,
        f"history_{tab}.html",
        target=targets[name],
        names=list(targets),
        tab=tab,
        filters=filters.model_dump(exclude={"before"}),
        shared=filters.model_dump(include={"function", "since", "to"}),
        before=filters.before,
        **values,
    )
