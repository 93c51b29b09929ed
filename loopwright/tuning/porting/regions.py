"""Chooses what becomes one kernel: a nest, or neighbours that can then share their transfers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from loopwright.analysis.kernels import bind
from loopwright.analysis.nests import Found, joined, neighbours
from loopwright.ir.binding import Binding
from loopwright.ir.refusal import Refusal
from loopwright.transform.exposing import exposed
from loopwright.tuning.request import Options
from loopwright.tuning.subjects import Subject


def runs_of(found: Sequence[Found], subjects: Sequence[Subject], options: Options) -> list[Subject]:
    known, runs = {id(subject.found): subject for subject in subjects}, []
    for row in neighbours(each for each in found if id(each) in known):
        if (run := joined(row)).nest is not None:
            with suppress(Refusal):
                parts = tuple(known[id(part)] for part in row)
                runs.append(replace(Subject.of(run, run.nest, options), parts=parts))
    return runs


def entry_name(subject: Subject, platform: str, taken: set[str]) -> str:
    """Adds it to `taken`."""
    stem = f"{re.sub(r'[^A-Za-z0-9_]', '_', subject.found.function).strip('_') or 'loop'}_{platform}"
    name, number = stem, 1
    while name in taken or name in subject.nest.site.taken:
        number += 1
        name = f"{stem}{number}"
    taken.add(name)
    return name


def bindings(subject: Subject, name: str) -> Iterator[Binding]:
    """The nest with its parallel loops brought outward, and then as it was written. Raises Refusal."""
    written = bind(subject.nest, name)
    steps, nest = exposed(subject.nest)
    if steps.steps:
        with suppress(Refusal):
            yield bind(nest, name, str(steps))
    yield written
