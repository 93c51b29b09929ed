"""Parts of the project's own corpus, and a make-believe machine on which its timings come out differently."""

from functools import cache
from pathlib import Path

from loopwright.model.examples import Example
from loopwright.model.features import NAMES
from loopwright.training.corpus import Corpus

FOLDER = Path(__file__).parents[2] / "corpus"


@cache
def records():
    return [record for record in Corpus(FOLDER).records() if record.rows]


def some_records(count):
    """Of generated nests with few variants, spread over the families."""
    small = [record for record in records() if len(record.rows) < 30 and not record.entry.line]
    return small[:count]


def example(record, unrolling=1.0):
    """As if unrolling made every variant that much faster."""
    rows = [row for row in record.rows if row.label]
    speedups = (row.label * (unrolling if row.vector[NAMES.index("unroll")] else 1) for row in rows)
    vectors = tuple(row.vector for row in rows)
    return Example(record.entry.family, record.setting, record.original, vectors, tuple(speedups))
