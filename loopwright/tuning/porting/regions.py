"""Names the kernel that a nest becomes, and gives the forms that it can take."""

import re
from collections.abc import Iterator
from contextlib import suppress

from loopwright.analysis.kernels import bind
from loopwright.ir.binding import Binding
from loopwright.ir.refusal import Refusal
from loopwright.transform.exposing import exposed
from loopwright.tuning.subjects import Subject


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
