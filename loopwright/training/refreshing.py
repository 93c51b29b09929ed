"""Works out a record's features anew, where they are of another version. Its timings stay."""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing import get_context

from loopwright.ir.refusal import Refusal
from loopwright.measure.inputs.sizes import Values
from loopwright.model.features import SETTING, VERSION, Featurizer
from loopwright.sandbox import private_runner
from loopwright.search.space import Space
from loopwright.training.corpus import Corpus
from loopwright.training.opening import open_entry
from loopwright.training.record import Record
from loopwright.transform.schedule import Schedule

_STORED = 100  # records at a time


def current_records(corpus: Corpus, progress: Callable[[float], None]) -> list[Record]:
    """The corpus's records, after computing and storing new features for any that are out of date."""
    records = corpus.records()
    stale = [record for record in records if record.features != VERSION and record.rows]
    if not stale:
        return records
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn")) as pool:
        for at in range(0, len(stale), _STORED):
            progress(at / len(stale))
            corpus.store(pool.map(refresh, stale[at : at + _STORED]))
    return corpus.records()


def refresh(record: Record) -> Record:
    """Computes a record's features anew, leaving out any schedule that is no longer legal."""
    assert record.machine is not None
    try:
        with private_runner() as runner, runner.scratch() as folder:
            nest = open_entry(record.entry, folder, runner).task.nest
    except Refusal as refusal:  # but a missing compiler must not cost the timings
        return Record(record.entry, str(refusal))
    # This machine's vectors may not be those that it was measured with.
    widest = round(2 ** record.setting[SETTING.index("widest bytes")])
    space = Space(replace(nest, site=replace(nest.site, vector_bytes=widest)), "default")
    features = Featurizer(space.root, Values(record.sizes, record.scale), record.machine)
    rows = []
    for row in record.rows:
        with suppress(Refusal):
            schedule = Schedule.parse(row.schedule)
            rows.append(replace(row, vector=features.of(schedule, space.nest(schedule))))
    return replace(
        record, setting=features.setting, original=features.original, rows=tuple(rows), features=VERSION
    )
