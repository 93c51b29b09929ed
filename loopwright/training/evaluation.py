"""Trains rankers on some families of a corpus, and judges them on the others."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from loopwright.model.archive import Array
from loopwright.model.labels import LEAST
from loopwright.model.learned import Learned
from loopwright.model.looplearner.model import Design, LoopLearner
from loopwright.model.looplearner.networks import ARCHITECTURES
from loopwright.model.looplearner.tokens import ENCODINGS, Encoder, Encoding
from loopwright.model.ranker import analytic_predictions
from loopwright.training import metrics, paper
from loopwright.training.calibrating import Progress
from loopwright.training.entry import held_out
from loopwright.training.fitting import DEFAULT_KIND, KINDS, fit_default
from loopwright.training.loops import Loop, count, require
from loopwright.training.network import fit_network
from loopwright.transform.schedule import Schedule
from loopwright.tuning.request import Options

DEEP = 200  # variants that were timed
DESIGNS = (
    *(Design(encoding, "compact", architecture) for architecture in ARCHITECTURES for encoding in ENCODINGS),
    Design(transformations="one-hot"),
)
_THRESHOLDS = (1.0, 1.05, 1.1, 1.2, 1.3, 1.4, 1.5)
Predictor = Callable[[Loop], Array]
Json = dict[str, Any]


def _analytic(loop: Loop) -> Array:
    predictions = analytic_predictions(list(map(Schedule.parse, loop.schedules)), loop.inputs.tolist())
    return np.array([prediction.speedup for prediction in predictions])


def _baselines() -> dict[str, Predictor]:
    chance = np.random.default_rng(0)
    return {
        "random": lambda loop: np.exp(chance.normal(0, 0.3, len(loop.speedups))),
        "exhaustive": lambda loop: loop.speedups,
        "analytic": _analytic,
    }


class Evaluation:
    def __init__(self, loops: Sequence[Loop], epochs: int, progress: Callable[[str], Progress]) -> None:
        """`progress` is told what is about to be trained."""
        self._training = [loop for loop in loops if not held_out(loop.family)]
        self._judges = [loop for loop in loops if held_out(loop.family)]
        require(self._judges, "evaluating, on held-out families,", 5)
        require(self._training, "training, on the other families,", 20, 6)
        self._epochs, self._progress = epochs, progress
        self._encoder, self._paper = cache(self._fit_encoder), cache(self._fit_paper)
        self._default = cache(self._fit_default)
        self.data = {"training": count(self._training), "held_out": count(self._judges), "epochs": epochs}

    def _fit_encoder(self, encoding: Encoding) -> Encoder:
        return Encoder.fit(encoding, [loop.listing for loop in self._training if loop.listing])

    def _fit_paper(self, design: Design) -> LoopLearner:
        step = self._progress(f"LoopLearner: {design}")
        return paper.fit_paper(self._training, design, self._epochs, step, self._encoder(design.encoding))

    def _fit_default(self) -> Learned:
        return fit_default(self._training, self._progress("the default ranker"))

    def _by_default(self, loop: Loop) -> Array:
        return self._default().predict(loop.inputs)[0]

    def rankers(self) -> Json:
        """Judges the rankers on the whole space. Only the default is calibrated, which changes no ranking."""
        predictors = _baselines()
        for kind in (kind for kind in KINDS if kind != DEFAULT_KIND):
            model = KINDS[kind](self._training, self._progress(kind))
            predictors[kind] = lambda loop, model=model: np.exp(model.scores(loop.inputs))  # type: ignore[misc]
        reading = fit_network(
            self._training, self._progress("network with tokens"), self._encoder("fasttext")
        )
        predictors["network with tokens"] = lambda loop: np.exp(reading.scores(loop))
        predictors |= {
            (default := f"{DEFAULT_KIND} (the default)"): self._by_default,
            "looplearner": self._among_all,
        }
        deep = [loop for loop in self._judges if loop.timed >= DEEP]
        thresholds = dict.fromkeys(predictors, Options().threshold)
        thresholds[default] = self._default().calibration.advising(thresholds[default])
        return {
            name: {
                "data": count(loops),
                "rankers": {
                    ranker: metrics.choices([(loop, predict(loop)) for loop in loops], thresholds[ranker])
                    for ranker, predict in predictors.items()
                },
            }
            for name, loops in {"deep": deep, "all": self._judges}.items()
            if loops
        }

    def _among_all(self, loop: Loop) -> Array:
        """LoopLearner's predictions, with what lies outside its space last."""
        predicted = np.full(len(loop.speedups), LEAST / 2)
        if rows := list(paper.transformations(loop)):
            predicted[rows] = paper.speedups(self._paper(Design()), loop.only(rows))
        return predicted

    def papers_tables(self, designs: Sequence[Design] = DESIGNS) -> Json:
        """Computes the paper's tables, within the paper's space."""
        training, judges = paper.in_papers_space(self._training), paper.in_papers_space(self._judges)
        require(judges, "evaluating within the paper's space", 5)
        predictors: dict[str, Predictor] = {**_baselines(), "the default ranker": self._by_default}
        for design in designs:
            predictors[str(design)] = lambda loop, d=design: paper.speedups(self._paper(d), loop)  # type: ignore[misc]
        sequences = [
            np.array([each.sequence for loop in loops for each in paper.transformations(loop).values()])
            for loops in (training, judges)
        ]
        tables = {}
        for name, predict in predictors.items():
            seen, judged = ([(loop, predict(loop)) for loop in loops] for loops in (training, judges))
            tables[name] = _tables(seen, judged, *sequences)
        return {"data": count(judges), "rankers": tables}


def _tables(seen: metrics.Judged, judged: metrics.Judged, learned: Array, sequences: Array) -> Json:
    """`learned` and `sequences` name each row's sequence of transformations."""
    (taught, recalled), (measured, predicted) = metrics.pairs(seen), metrics.pairs(judged)
    owners = np.repeat(np.arange(len(judged)), [len(loop.speedups) for loop, _ in judged])

    def figures(before: Array, rows: Array) -> metrics.Figures:
        training = metrics.classes(taught[before], recalled[before])["accuracy"]
        return {"training_accuracy": training, **metrics.classes(measured[rows], predicted[rows])}

    coverage = {name: len(set(owners[sequences == name])) for name in sorted(set(sequences.tolist()))}
    return {
        "table3": figures(learned != "", sequences != ""),
        "table4": {str(k): metrics.top(judged, k) for k in (1, 3, 5)},
        "table6": {
            name: {
                **figures(learned == name, sequences == name),
                "loops": loops,
                "coverage": loops / len(judged),
            }
            for name, loops in sorted(coverage.items(), key=lambda pair: -pair[1])
        },
        "thresholds": {f"{t:g}": metrics.classes(measured, predicted, t) for t in _THRESHOLDS},
    }
