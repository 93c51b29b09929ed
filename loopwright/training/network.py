"""Fits a network on the features, with PyTorch; on request with LoopLearner's token encoder beside them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from loopwright.model.archive import Array
from loopwright.model.learned import Learned, prior
from loopwright.model.looplearner.networks import FEATURES, DenseNet
from loopwright.model.looplearner.tokens import Encoder
from loopwright.training.loops import Loop, Table
from loopwright.training.objective import gradients

_WIDTHS, _DROPOUT, _INPUT_DROPOUT = (192, 64), 0.1, 0.1
_EPOCHS, _BATCH_ROWS, _RATE, _DECAY = 30, 512, 3e-3, 0.1
_LEAST_SPREAD = 0.25  # a feature that hardly varies here may vary much elsewhere


class FeatureNetwork(nn.Module):
    def __init__(self, inputs: Array, encoder: Encoder | None) -> None:
        super().__init__()
        spread = inputs.std(axis=0)
        # One that never varies has taught nothing, such as a cache's size in the data of one machine.
        self.mean, self.scale = inputs.mean(axis=0), (spread > 1e-3) / np.maximum(spread, _LEAST_SPREAD)
        self.encoder, self.tokens = encoder, DenseNet(encoder.width) if encoder else None
        first, second = _WIDTHS
        width = inputs.shape[1] + (FEATURES if encoder else 0)
        self.layers = nn.Sequential(
            *(nn.Dropout(_INPUT_DROPOUT), nn.Linear(width, first), nn.ReLU()),
            *(nn.Dropout(_DROPOUT), nn.Linear(first, second), nn.ReLU(), nn.Linear(second, 1)),
        )
        self._windows: dict[Loop, Array] = {}

    def forward(self, loops: Sequence[Loop]) -> Tensor:
        inputs = np.concatenate([loop.inputs for loop in loops])
        rows = torch.from_numpy(((inputs - self.mean) * self.scale).astype(np.float32))
        if self.tokens:
            features = self.tokens(torch.from_numpy(np.stack([self._window(loop) for loop in loops])))
            sizes = torch.tensor([len(loop.inputs) for loop in loops])
            rows = torch.cat([rows, features.repeat_interleave(sizes, dim=0)], dim=1)
        scores: Tensor = self.layers(rows)[:, 0] + torch.from_numpy(prior(inputs))
        return scores

    def _window(self, loop: Loop) -> Array:
        assert self.encoder is not None
        assert loop.listing is not None
        if loop not in self._windows:
            self._windows[loop] = self.encoder.windows(loop.listing)[0]
        return self._windows[loop]

    @torch.no_grad()
    def scores(self, loop: Loop) -> Array:
        found: Array = self([loop]).numpy()
        return found

    def exported(self) -> Learned:
        """Converts a network without tokens to NumPy, with the inputs' scaling in the first layer."""
        linear = (layer for layer in self.layers if isinstance(layer, nn.Linear))
        (weights, biases), *rest = (
            (each.weight.detach().numpy().T, each.bias.detach().numpy()) for each in linear
        )
        weights = (weights * self.scale[:, None]).astype(np.float32)
        return Learned(((weights, biases - self.mean @ weights), *rest))


def batches(sizes: Sequence[int], rows: int, chance: np.random.Generator) -> Iterator[list[int]]:
    """Yields batches of about `rows` rows, each a list of loops' positions, in a random order."""
    batch: list[int] = []
    for at in chance.permutation(len(sizes)).tolist():
        batch.append(at)
        if sum(sizes[each] for each in batch) >= rows:
            yield batch
            batch = []
    if batch:
        yield batch


def fit_network(
    loops: Sequence[Loop], progress: Callable[[float], None], encoder: Encoder | None = None
) -> FeatureNetwork:
    torch.manual_seed(0)
    chance, sizes = np.random.default_rng(0), [len(loop.speedups) for loop in loops]
    network = FeatureNetwork(Table(loops).inputs, encoder)
    steps = [batch for _ in range(_EPOCHS) for batch in batches(sizes, _BATCH_ROWS, chance)]
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=len(steps), pct_start=0.15)
    for done, batch in enumerate(steps, 1):
        chosen = [loops[at] for at in batch]
        table, scores = Table(chosen), network(chosen)
        slopes, _ = gradients(scores.detach().numpy(), table.targets, table.weights, table.starts, table.loop)
        optimiser.zero_grad()
        scores.backward(torch.from_numpy(slopes / len(slopes)))
        optimiser.step()
        rates.step()
        progress(done / len(steps))
    return network.eval()
