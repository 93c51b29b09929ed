"""The paper's networks. Each turns a loop's tokens into features once, and then scores transformations."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

Architecture = Literal["densenet", "gru"]
ARCHITECTURES: tuple[Architecture, ...] = get_args(Architecture)
# The paper gives six dense layers of two convolutions, or two recurrent layers, but no widths.
_DENSE_LAYERS, _STEM, _GROWTH, _BOTTLENECK = 6, 16, 8, 16
FEATURES = _STEM + _DENSE_LAYERS * _GROWTH
_RECURRENT, _HIDDEN = 32, 64


class DenseNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Conv1d(width, _STEM, 3, padding=1)
        self.layers = nn.ModuleList(
            nn.Sequential(
                *(nn.BatchNorm1d(channels), nn.ReLU(), nn.Conv1d(channels, _BOTTLENECK, 1)),
                *(nn.BatchNorm1d(_BOTTLENECK), nn.ReLU(), nn.Conv1d(_BOTTLENECK, _GROWTH, 3, padding=1)),
            )
            for channels in range(_STEM, FEATURES, _GROWTH)
        )
        self.last = nn.Sequential(nn.BatchNorm1d(FEATURES), nn.ReLU())

    def forward(self, tokens: Tensor) -> Tensor:
        maps = self.stem(tokens.transpose(1, 2))
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps)], dim=1)
        pooled: Tensor = self.last(maps).mean(dim=2)
        return pooled


class Recurrent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.units = nn.GRU(width, _RECURRENT, num_layers=2, batch_first=True)
        self.last = nn.Linear(_RECURRENT, FEATURES)

    def forward(self, tokens: Tensor) -> Tensor:
        """Takes the features from the state after the last token, which padding would wash out."""
        lengths = tokens.any(dim=2).sum(dim=1).clamp(min=1)
        states = self.units(tokens[:, : int(lengths.max())])[0]
        features: Tensor = self.last(states[torch.arange(len(tokens)), lengths - 1])
        return features


class Network(nn.Module):
    def __init__(self, architecture: Architecture, width: int, transformation_width: int) -> None:
        super().__init__()
        self.extractor = DenseNet(width) if architecture == "densenet" else Recurrent(width)
        # With no hidden layer, every loop would rank the transformations alike.
        self.head = nn.Sequential(
            nn.Linear(FEATURES + transformation_width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        )

    def forward(self, features: Tensor, transformations: Tensor) -> Tensor:
        """The speedups, from a row of each for every pair."""
        speedups: Tensor = 1 + self.head(torch.cat([features, transformations], dim=1))[:, 0]
        return speedups
