"""The page of models."""

from fastapi import APIRouter, Request, Response

from loopwright.api.context import Caller
from loopwright.api.pages import scales
from loopwright.api.pages.rendering import page
from loopwright.service.history import trends
from loopwright.service.history.trends import Trends
from loopwright.service.json_values import Json
from loopwright.service.models import rankers

router = APIRouter()


@router.get("/models")
def show_models(request: Request, caller: Caller, target: str = "") -> Response:
    """Without `target`, shows the first target on which the user has measured predictions."""
    database = caller.context.database
    history, names = Trends(database, caller.user), [each["name"] for each in caller.history.targets()]
    judged = ((name, history.predictions(name)) for name in ([target] if target else names))
    target, predictions = next((each for each in judged if each[1]), (target or names[0], []))
    listed: list[Json] = [
        each | {"shipped": rankers.shipped(each["name"])} for each in rankers.listing(database)
    ]
    runs = [run for model in listed for run in model["versions"] if run["target"] == target]
    return page(
        request,
        "models.html",
        models=listed,
        names=names,
        target=target,
        runs=sorted(runs, key=lambda run: run["created"], reverse=True),
        predictions=predictions,
        accuracies=trends.accuracies(predictions),
        judged=trends.JUDGED,
        scale=scales.of_ratios([value for each in predictions for value in (each.predicted, each.measured)]),
    )
