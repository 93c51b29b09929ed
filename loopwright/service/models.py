"""The rankers that a job may name."""

from loopwright.service.documents import Json
from loopwright.tuning.request import RANKERS, Options

_DESCRIPTIONS = {
    "analytic": ("analytic", "A cost model of caches, vector units and latencies. It needs no training."),
}


def models() -> list[Json]:
    return [
        {"name": name, "kind": kind, "default": name == Options().ranker, "description": description}
        for name in RANKERS
        for kind, description in [_DESCRIPTIONS[name]]
    ]
