"""The programs that blocks come from: each is one family of the corpus, with its nests and their variants."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import InputError
from loopwright.sandbox import Runner
from loopwright.training.corpus import Corpus
from loopwright.training.instructions.drivers import driver
from loopwright.training.record import Record
from loopwright.tuning import variants
from loopwright.tuning.request import Options, Request

_NESTS = 4  # of a family
_UNMEASURED = 3  # variants of a nest, beside the fastest that was measured


@dataclass(frozen=True, slots=True)
class Nest:
    driver: str
    sources: Sequence[str]  # the original first


def families(corpus: Corpus, count: int) -> dict[str, list[Record]]:
    """Chooses families evenly spaced in the order of their names, each with its quickest nests."""
    found: dict[str, list[Record]] = defaultdict(list)
    for record in corpus.records():
        if record.seconds and driver(record.entry):
            found[record.entry.family].append(record)
    names = sorted(name for name, records in found.items() if len(records) >= _NESTS) or sorted(found)
    if len(names) < count:
        raise InputError(
            f"{count} families of generated nests are needed, and it has {len(names)}", str(corpus.folder)
        )
    chosen = (names[at * len(names) // count] for at in range(count))
    return {name: sorted(found[name], key=lambda record: record.seconds or 0)[:_NESTS] for name in chosen}


def nests(records: Sequence[Record], runner: Runner) -> list[Nest]:
    return [Nest(driver(each.entry) or "", list(dict.fromkeys(_sources(each, runner)))) for each in records]


def _sources(record: Record, runner: Runner) -> Iterator[str]:
    entry = record.entry
    yield entry.source
    options = Options(function=entry.function)
    request = Request(entry.source.encode("latin-1"), entry.path, Path.cwd(), Path.cwd(), options)
    try:
        for variant in variants.variants(request, runner, _UNMEASURED):
            yield variant.text.decode("latin-1")
        if best := max(record.rows, key=lambda row: row.speedup or 0, default=None):
            yield variants.apply(request, runner, best.schedule)[0].decode("latin-1")
    except InputError:  # a schedule that is legal only at the flags with which it was measured
        return
