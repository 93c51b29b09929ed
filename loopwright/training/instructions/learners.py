"""The paper's four learners over the five features, and the scorer that goes beyond them."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from loopwright.errors import InputError
from loopwright.instructions import features
from loopwright.instructions.schedulers import Relation, Scorer
from loopwright.model.extra import learn_extra
from loopwright.training.instructions import elf, network
from loopwright.training.instructions.examples import Examples, count_cells
from loopwright.training.instructions.scoring import fit_scorer

Counts = NDArray[np.int64]
_LEAF = 8  # the fewest triples in a leaf of the tree


@cache
def bits() -> NDArray[np.float32]:
    """Each cell as booleans: one for odd, and one for each value of every other feature."""
    odd, *others = np.unravel_index(np.arange(features.CELLS), features.SHAPE)
    columns = [np.eye(size)[values] for size, values in zip(features.SHAPE[1:], others, strict=True)]
    return np.column_stack([odd, *columns]).astype(np.float32)


def _table(positive: Counts, negative: Counts) -> NDArray[np.bool_]:
    """A cell that is empty or tied follows the cells that differ from it only in their classes."""
    lead = (positive - negative).reshape(features.SHAPE)
    return (np.where(lead == 0, lead.sum(axis=(1, 2), keepdims=True), lead) > 0).ravel()


def _tree(positive: Counts, negative: Counts) -> NDArray[np.bool_]:
    with learn_extra("a decision tree"):
        from sklearn.tree import DecisionTreeClassifier

    weights = np.concatenate([positive, negative])
    seen = np.flatnonzero(weights)
    smallest = min(0.5, _LEAF / weights.sum())
    tree = DecisionTreeClassifier(criterion="entropy", min_weight_fraction_leaf=smallest, random_state=0)
    tree.fit(bits()[seen % features.CELLS], seen < features.CELLS, sample_weight=weights[seen])
    return np.asarray(tree.predict(bits()), bool)


Fit = Callable[
    [NDArray[np.float32], NDArray[np.float64], NDArray[np.float64], NDArray[np.float32]], NDArray[np.float64]
]


def _approximated(fit: Fit) -> Callable[[Counts, Counts], NDArray[np.bool_]]:
    """A cell's triples are all one input, so it is fitted once, to their share, weighted by their number."""

    def learn(positive: Counts, negative: Counts) -> NDArray[np.bool_]:
        total = positive + negative
        seen = np.flatnonzero(total)
        return fit(bits()[seen], positive[seen] / total[seen], total[seen] / total.sum(), bits()) > 0.5

    return learn


PAPER = {"table": _table, "tree": _tree, "elf": _approximated(elf.fit), "network": _approximated(network.fit)}
LEARNERS = (*PAPER, "rich-small", "rich")


def learn(learner: str, programs: Sequence[Examples]) -> Relation | Scorer:
    """`rich-small` has the richer features, and `rich` the long blocks as well."""
    if not any(len(each.triples) for each in programs):
        raise InputError("the order matters in none of the small blocks, so there is nothing to learn")
    if learner in PAPER:
        classes, positive, negative = count_cells(programs)
        return Relation(classes, PAPER[learner](positive, negative))
    taken = [(each, ~each.long | (learner == "rich")) for each in programs]
    pairs = np.concatenate([each.pairs[which] for each, which in taken])
    return fit_scorer(pairs, np.concatenate([each.regrets[which] for each, which in taken]))
