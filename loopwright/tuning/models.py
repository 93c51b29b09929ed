"""Finds the model that a request asks for."""

from loopwright.model.extra import learn_extra
from loopwright.model.ranker import Analytic, Model
from loopwright.tuning.request import Request
from loopwright.tuning.result import ModelReport


def shipped_model(ranker: str) -> Model:
    """Loads a shipped ranker, and only then imports the libraries that it needs."""
    if ranker == "analytic":
        return Analytic()
    from loopwright.model import archive, learned

    if ranker == learned.RANKER:
        return learned.read(archive.shipped(ranker))
    with learn_extra(f"the ranker '{ranker}'"):
        from loopwright.model.looplearner import model
    return model.read(archive.shipped(ranker))


def chosen_model(request: Request) -> tuple[Model, ModelReport, list[str]]:
    """Returns the request's ranker, its report, and notes for the job's result."""
    ranker, notes = request.options.ranker, []
    if request.weights is not None:
        from loopwright.model import archive, learned

        try:
            retrained = learned.read(request.weights)
            return retrained, ModelReport(ranker, retrained.version, retrained=True), []
        except archive.BadModel as error:
            notes.append(f"The shipped model made the predictions, in place of this target's: {error}.")
    elif ranker == "learned" and request.options.mode == "static":
        notes.append("No model has been retrained for this target, so the shipped one made the predictions.")
    model = shipped_model(ranker)
    return model, ModelReport(ranker, model.version), notes
