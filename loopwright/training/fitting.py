"""The kinds of model that the default ranker can be, fitted from nothing."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.model.learned import Learned
from loopwright.training.boosting import boost
from loopwright.training.calibrating import Fit, Progress, fit_calibrated, part
from loopwright.training.loops import Loop, count, require
from loopwright.training.network import fit_network

_TREES = 400


def trees(loops: Sequence[Loop], progress: Progress) -> Learned:
    return boost(Learned(), loops, _TREES, progress)


def network(loops: Sequence[Loop], progress: Progress) -> Learned:
    return fit_network(loops, progress).exported()


def mean_of_both(loops: Sequence[Loop], progress: Progress) -> Learned:
    (*hidden, (weights, biases)) = network(loops, part(progress, 0, 2)).layers
    return Learned(
        (*hidden, (weights / 2, biases / 2)), trees(loops, part(progress, 1, 2)).forest.scaled(0.5)
    )


KINDS: dict[str, Fit] = {"trees": trees, "network": network, "mean of both": mean_of_both}
DEFAULT_KIND = "mean of both"  # the best on held-out families


def fit_default(loops: Sequence[Loop], progress: Progress, kind: str = DEFAULT_KIND) -> Learned:
    require(loops, "training", 20, 6)
    return replace(fit_calibrated(KINDS[kind], loops, progress), about={"kind": kind, **count(loops)})
