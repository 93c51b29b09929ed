"""Reads an entry's nest as a job would."""

import random
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import Compiler
from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.sandbox import Runner
from loopwright.training.entry import Entry
from loopwright.tuning.load_source import open_request, target_of
from loopwright.tuning.request import Options, Request
from loopwright.tuning.tasks import TuningTask

_WORK = (3e5, 1e6, 3e6, 8e6)  # statements, for an entry that leaves its sizes open


@dataclass(frozen=True, slots=True)
class OpenEntry:
    task: TuningTask
    values: Values
    target: Target
    compiler: Compiler


def options_of(entry: Entry) -> Options:
    return Options(entry.function, entry.line, cc=entry.cc, cflags=entry.cflags, args=entry.args)


def open_entry(entry: Entry, folder: Path, runner: Runner) -> OpenEntry:
    """Writes the entry's files into `folder`, and reads its nest. Raises InputError or Refusal."""
    for name, text in {**entry.files, entry.path: entry.source}.items():
        if not (file := (folder / name).resolve()).is_relative_to(folder.resolve()):
            raise InputError(f"the file '{name}' lies outside the entry's folder")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode("latin-1"))
    home = (folder / entry.path).parent
    request = Request(entry.source.encode("latin-1"), entry.path, home, folder, options_of(entry))
    opened = open_request(request, runner)
    found = next((found for found in opened.found if found.nest), None)
    if found is None or found.nest is None:
        raise InputError("it has no loop that can be rewritten")
    task = TuningTask.of(found, found.nest, request.options)
    sizes = task.generator.sizes
    scale = sizes.scale_for(random.Random(entry.name).choice(_WORK))
    values = sizes.at(scale if sizes.free or not entry.args else max(entry.args.values()))
    return OpenEntry(task, values, target_of(request, opened.program, runner), opened.program.compiler)
