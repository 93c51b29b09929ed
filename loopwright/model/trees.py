"""Boosted trees, evaluated for 64 rows at a time in the bits of a word."""

import numpy as np

from loopwright.model.archive import Array

DEPTH = 6
LEAVES = 1 << DEPTH


class Forest:
    """Complete trees, each in breadth-first order. A row goes right where its value exceeds the threshold."""

    def __init__(self, columns: Array, thresholds: Array, leaves: Array) -> None:
        if not columns.shape == thresholds.shape == (len(leaves), LEAVES - 1) or leaves.shape[1] != LEAVES:
            raise ValueError("the trees are not complete")
        self.columns, self.thresholds = columns.astype(np.int16), thresholds.astype(np.float32)
        self.leaves = leaves.astype(np.float32)
        # Many nodes ask the same question, which is then answered once.
        keys = self.columns.astype(np.int64) << 32 | self.thresholds.view(np.uint32)
        _, first, asked = np.unique(keys.T.ravel(), return_index=True, return_inverse=True)
        self._columns = self.columns.T.ravel()[first]
        self._thresholds = self.thresholds.T.ravel()[first, None]
        self._asked = asked.reshape(LEAVES - 1, len(leaves))
        self._starts = np.arange(len(leaves), dtype=np.intp)[:, None] * LEAVES

    @staticmethod
    def empty() -> "Forest":
        return Forest(np.zeros((0, LEAVES - 1)), np.zeros((0, LEAVES - 1)), np.zeros((0, LEAVES)))

    def scaled(self, factor: float) -> "Forest":
        return Forest(self.columns, self.thresholds, self.leaves * factor)

    def followed_by(self, other: "Forest") -> "Forest":
        parts = ((forest.columns, forest.thresholds, forest.leaves) for forest in (self, other))
        return Forest(*map(np.concatenate, zip(*parts, strict=True)))

    def __call__(self, inputs: Array) -> Array:
        """Rows are taken a few hundred at a time, so that their bits stay in the cache."""
        parts = [self._sum(inputs[at : at + 256]) for at in range(0, len(inputs), 256)]
        return np.concatenate(parts) if parts else np.zeros(0, np.float32)

    def _sum(self, inputs: Array) -> Array:
        count, trees = len(inputs), len(self.leaves)
        width = 8 if count <= 8 else -(-count // 64) * 64
        padded = np.zeros((inputs.shape[1], width), np.float32)
        padded[:, :count] = inputs.T
        answers = np.packbits(padded[self._columns] > self._thresholds, axis=1)
        nodes: Array = answers.view(np.uint8 if width == 8 else np.uint64).take(self._asked, axis=0)
        turns: list[Array] = []
        leaf = np.zeros((trees, count), np.uint8)
        for depth in range(DEPTH):
            level = nodes[(1 << depth) - 1 : (2 << depth) - 1]
            for turn in turns:  # each earlier turn picks a half of this level
                left, right = level[: len(level) // 2], level[len(level) // 2 :]
                level = left ^ ((left ^ right) & turn)
            turns.append(level[0])
            leaf += leaf + np.unpackbits(level[0].view(np.uint8), axis=1, count=count)
        total: Array = self.leaves.ravel().take(self._starts + leaf).sum(axis=0)
        return total
