"""Trains LoopLearner as its paper does."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from loopwright.model.archive import Array
from loopwright.model.looplearner.model import Design, LoopLearner
from loopwright.model.looplearner.tokens import Encoder
from loopwright.model.looplearner.transformations import Transformation, transformation_of
from loopwright.training.loops import Loop, require
from loopwright.training.network import batches
from loopwright.transform.schedule import Schedule

_BATCH, _RATE, _MOMENTUM, _CLIP = 256, 0.001, 0.9, 10.0
_VALIDATION = 8  # one family in so many chooses the best epoch


def transformations(loop: Loop) -> dict[int, Transformation]:
    """The transformation of each row that lies in the paper's space."""
    assert loop.listing is not None
    found = (transformation_of(Schedule.parse(text), loop.listing) for text in loop.schedules)
    return {at: each for at, each in enumerate(found) if each}


def in_papers_space(loops: Sequence[Loop]) -> list[Loop]:
    return [loop.only(rows) for loop in loops if (rows := list(transformations(loop)))]


def speedups(model: LoopLearner, loop: Loop) -> Array:
    """`loop` has only rows of the paper's space."""
    assert loop.listing is not None
    encoded = model.encoded(list(transformations(loop).values()))
    return np.array(model.speedups(model.features(loop.listing), encoded))


def fit_paper(
    loops: Sequence[Loop],
    design: Design,
    epochs: int,
    progress: Callable[[float], None],
    encoder: Encoder | None = None,
) -> LoopLearner:
    """A batch is made of whole loops, so that their features are extracted once.

    However many the epochs, the rate falls to a third after each third of them.
    """
    loops = in_papers_space(loops)
    require(loops, "training LoopLearner", 10, 2)
    torch.manual_seed(0)
    listings = [loop.listing for loop in loops if loop.listing]
    spelled = [list(transformations(loop).values()) for loop in loops]
    known = tuple(sorted({each for own in spelled for each in own}))
    model = LoopLearner(design, encoder or Encoder.fit(design.encoding, listings), known)
    tokens = torch.from_numpy(np.stack([model.encoder.windows(listing)[0] for listing in listings]))
    encoded = list(map(model.encoded, spelled))
    labels = [torch.tensor(loop.speedups, dtype=torch.float32) for loop in loops]
    judges = set(sorted({loop.family for loop in loops})[::_VALIDATION])
    judging, learning = (
        [at for at, loop in enumerate(loops) if (loop.family in judges) == own] for own in (1, 0)
    )
    network, chance = model.network, np.random.default_rng(0)

    def loss(batch: list[int]) -> torch.Tensor:
        sizes = torch.tensor([len(labels[at]) for at in batch])
        features = network.extractor(tokens[batch]).repeat_interleave(sizes, dim=0)
        predicted = network(features, torch.cat([encoded[at] for at in batch]))
        return nn.functional.mse_loss(predicted, torch.cat([labels[at] for at in batch]))

    optimiser = torch.optim.SGD(network.parameters(), _RATE, _MOMENTUM)
    rates = torch.optim.lr_scheduler.StepLR(optimiser, math.ceil(epochs / 3), 1 / 3)
    least, best = math.inf, copy.deepcopy(network.state_dict())
    for epoch in range(epochs):
        network.train()
        for batch in batches([len(labels[at]) for at in learning], _BATCH, chance):
            optimiser.zero_grad()
            torch.autograd.backward(loss([learning[at] for at in batch]))
            nn.utils.clip_grad_value_(network.parameters(), _CLIP)
            optimiser.step()
        rates.step()
        network.eval()
        with torch.no_grad():
            if (error := float(loss(judging))) < least:
                least, best = error, copy.deepcopy(network.state_dict())
        progress((epoch + 1) / epochs)
    network.load_state_dict(best)
    return model
