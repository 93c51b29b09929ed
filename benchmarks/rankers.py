"""How long the rankers take to score 1,000 encoded candidates, and what retraining costs."""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
from common import loopwright

from loopwright.model import archive, learned
from loopwright.model.looplearner import model as looplearner
from loopwright.training import paper
from loopwright.training.corpus import Corpus
from loopwright.training.loops import loops_of

CORPUS = Path(__file__).resolve().parent.parent / "corpus"
_CANDIDATES, _ROUNDS = 1000, 41


def milliseconds(step: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        step()
        return time.perf_counter() - started

    return 1000 * median(once() for _ in range(_ROUNDS))


def scoring() -> None:
    loop = max(loops_of(Corpus(CORPUS).records()), key=lambda loop: len(loop.speedups))
    default, inputs = (
        learned.read(archive.shipped("learned")),
        np.resize(loop.inputs, (_CANDIDATES, len(learned.INPUTS))),
    )
    print(f"The default scores {_CANDIDATES} in {milliseconds(lambda: default.predict(inputs)):.1f} ms")
    model = looplearner.read(archive.shipped("looplearner"))
    encoded = model.encoded(list(islice(cycle(paper.transformations(loop).values()), _CANDIDATES)))
    taken = milliseconds(lambda: model.speedups(model.features(loop.listing), encoded))
    print(f"LoopLearner reads the loop and scores {_CANDIDATES} in {taken:.1f} ms")


def retraining() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = loopwright(Path(folder), "model", "train", "--corpus", CORPUS, watch_memory=True)
    timings, megabytes = run.answer["data"]["variants"], run.peak_bytes / 1e6
    print(f"Retraining on {timings} timings takes {run.seconds:.0f} s and {megabytes:.0f} MB")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    scoring()
    retraining()
