"""Turns a corpus into training samples for one CPU. Each step's result is kept in a folder, so it can resume.

`sources/PROGRAM.json.xz` holds a program's C, `CPU/PROGRAM.json.xz` its assembly and counts, and
`CPU/examples-VERSION/PROGRAM.json.xz` what the searches found. Each is an object with `format` and `items`.
"""

import json
import lzma
import random
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from loopwright.errors import InputError
from loopwright.instructions import features
from loopwright.instructions.machine import Machine
from loopwright.instructions.processors import find_processor
from loopwright.sandbox import Runner
from loopwright.training.corpus import Corpus
from loopwright.training.instructions.collecting import Profile, profiles
from loopwright.training.instructions.dataset import Sample, samples
from loopwright.training.instructions.examples import Examples, examples
from loopwright.training.instructions.programs import Nest, families, nests
from loopwright.training.record import Record

FORMAT = 1
T = TypeVar("T")


class TrainingSamples:
    def __init__(
        self, corpus: Path, count: int, cpu: str, work: Path, runner: Runner, told: Callable[[str], None]
    ) -> None:
        self.machine = Machine(find_processor(cpu, runner), runner)
        self._corpus, self._count, self._work, self._runner, self._told = corpus, count, work, runner, told
        self._cpu = self.machine.processor.name
        self._samples: dict[str, list[Sample]] = {}
        self._examples: dict[str, Examples] = {}
        self.programs = self.kept(f"programs-{count}", lambda: list(self._families), str)

    def samples(self, program: str) -> list[Sample]:
        if program not in self._samples:
            found = self.kept(
                f"{self._cpu}/{program}", lambda: self._profile(program), lambda e: Profile(**e)
            )
            self._samples[program] = samples(found, self.machine, self._runner)
        return self._samples[program]

    def examples(self, program: str) -> Examples:
        def search() -> list[Any]:
            found = self.samples(program)
            self._told(f"searching {program} for the best orders on {self._cpu}")
            return [examples(found, random.Random(program)).to_json()]

        if program not in self._examples:
            name = f"{self._cpu}/examples-{features.VERSION}/{program}"
            (self._examples[program],) = self.kept(name, search, Examples.from_json)
        return self._examples[program]

    @cached_property
    def _families(self) -> dict[str, list[Record]]:
        return families(Corpus(self._corpus), self._count)

    def _profile(self, program: str) -> list[Any]:
        def write() -> list[Any]:
            if program not in self._families:
                raise InputError("it was filled from another corpus", str(self._work))
            return [asdict(nest) for nest in nests(self._families[program], self._runner)]

        self._told(f"compiling and running {program} for {self._cpu}")
        own = self.kept(f"sources/{program}", write, lambda each: Nest(**each))
        return [asdict(each) for nest in own for each in profiles(nest, self.machine.processor, self._runner)]

    def kept(self, name: str, make: Callable[[], list[Any]], parse: Callable[[Any], T]) -> list[T]:
        """The items under a name in the folder, which are made only if they are not there."""
        path = self._work / f"{name}.json.xz"
        if not path.exists():
            packed = lzma.compress(json.dumps({"format": FORMAT, "items": make()}).encode(), preset=1)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.with_suffix(".part").write_bytes(packed)
                path.with_suffix(".part").replace(path)
            except OSError as error:
                raise InputError(f"cannot be written: {error.strerror}", str(path)) from None
        try:
            stored = json.loads(lzma.decompress(path.read_bytes()))
            if stored["format"] != FORMAT:
                cause = f"it has format {stored['format']}; this Loopwright reads format {FORMAT}"
                raise InputError(cause, str(path))
            return [parse(each) for each in stored["items"]]
        except (OSError, lzma.LZMAError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"it is damaged ({error}); remove it, and it is made again", str(path)) from None
