"""Measures a corpus on this machine, in rounds: every core builds for a while, and then one alone times.

It is several times quicker than a job for each nest. A nest's variants are compiled together, and are checked
on the timed inputs only, since none of them becomes a patch.
"""

import math
import os
import random
import signal
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context, parent_process
from pathlib import Path

from loopwright.backends.c.rewrite import render
from loopwright.errors import InputError
from loopwright.frontend.source.compiler import Compiler
from loopwright.ir.refusal import Refusal
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import BuildFailed, Library, Toolchain
from loopwright.measure.check.outputs import Outputs, inexact
from loopwright.measure.harness import Harness, Input, RunFailed
from loopwright.measure.timing.rounds import Rounds, TimedVariant, Timer
from loopwright.measure.verdict import Verdict
from loopwright.model.labels import is_noisy
from loopwright.model.listing import Listing
from loopwright.model.ranker import Ranker
from loopwright.sandbox import Runner, private_runner, remove_folder
from loopwright.search.sampling import sample_schedules
from loopwright.search.space import Space
from loopwright.search.strategy import Search
from loopwright.training.entry import Entry
from loopwright.training.opening import open_entry, options_of
from loopwright.training.record import Record, Row
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.driver import Driver
from loopwright.tuning.models import shipped_model
from loopwright.tuning.observer import Observer
from loopwright.tuning.result import Measurement

_ROUND_SECONDS = 60.0  # of building; what an interruption can lose
_TOGETHER = 24  # variants in one library
_SLOWEST_CALL = 0.25  # seconds
_FIRST, _AGAIN = Rounds(3, 3, paced=False), Rounds(6, 6, paced=False)
_CLOSE, _MOST_CLOSE = 0.85, 0.2  # of the best: those that are timed again, and at most that share of all


@dataclass(frozen=True, slots=True)
class _Built:
    record: Record
    folder: Path
    given: Input
    outputs: Outputs
    original: Library
    variants: list[Library | None]


def collect(
    entries: Sequence[Entry], count: int, guide: str, runner: Runner, deadline: float = math.inf
) -> Generator[list[Record], None, None]:
    """Yields each round's records, of up to `count` variants a nest. The ranker `guide` picks variants."""
    cores, waiting = len(os.sched_getaffinity(0)), list(reversed(list(enumerate(entries))))
    spawn = get_context("spawn")
    with runner.scratch() as root, ProcessPoolExecutor(cores, spawn, initializer=_start_builder) as pool:
        compiler = Compiler.of("cc", "", root)
        Toolchain(compiler, runner, root, 1).build_harness()
        while waiting and time.monotonic() < deadline:
            until = min(time.monotonic() + _ROUND_SECONDS, deadline)
            running: set[Future[_Built | Record]] = set()
            built: list[_Built | Record] = []
            while running or (waiting and time.monotonic() < until):
                while waiting and len(running) < cores and time.monotonic() < until:
                    number, entry = waiting.pop()
                    running.add(pool.submit(_build, entry, count, guide, root / str(number)))
                ended, running = wait(running, return_when=FIRST_COMPLETED)
                built += [future.result() for future in ended]
            yield [each if isinstance(each, Record) else _time(each, compiler, runner) for each in built]


def _start_builder() -> None:
    """Ignores interrupts, so that the parent can let builds end, and exits if the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        parent = parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _build(entry: Entry, count: int, guide: str, folder: Path) -> _Built | Record:
    folder.mkdir()
    with private_runner(shared=(folder,)) as runner:
        return _build_with(runner, entry, count, guide, folder)


def _build_with(runner: Runner, entry: Entry, count: int, guide: str, folder: Path) -> _Built | Record:
    (folder / "source").mkdir()
    (folder / "harness").symlink_to("../harness")
    try:
        opened = open_entry(entry, folder / "source", runner)
        task, values = opened.task, opened.values
        toolchain = Toolchain(opened.compiler, runner, folder, 1)
        setup = toolchain.library(task.generator.source, "helper", math.inf)
        ranker = Ranker(shipped_model(guide), task.nest, values, opened.target)
        search = Search(Space(task.nest, "default"), ranker, options_of(entry))
        rows, texts = [], [task.nest.site.text]
        for schedule in sample_schedules(search, count, random.Random(entry.name)):
            with suppress(Refusal):
                texts.append(render(nest := search.space.nest(schedule)).text)
                rows.append(Row(str(schedule), ranker.encode(schedule, nest)))

        def libraries(some: list[str]) -> list[Library | None]:
            try:
                library = toolchain.library(units.nests_unit(task.outline, some), "timed", math.inf)
            except BuildFailed:
                half = len(some) // 2
                return libraries(some[:half]) + libraries(some[half:]) if half else [None]
            return [library.member(at) for at in range(len(some))]

        parts = (texts[at : at + _TOGETHER] for at in range(0, len(texts), _TOGETHER))
        original, *variants = (library for part in parts for library in libraries(part))
    except (InputError, Refusal, BuildFailed) as error:
        return Record(entry, str(error).replace(str(folder), ""))
    if original is None or not rows:
        return Record(entry, "no transformation is legal" if original else "it does not compile by itself")
    features = ranker.features
    about = opened.target, values.named, values.fallback, None, Listing.of(task.nest)
    record = Record(entry, None, *about, features.setting, features.original, tuple(rows))
    given = task.generator.input(setup, values, 0, signed=False)
    return _Built(record, folder, given, Outputs(task.nest, task.outline, original), original, variants)


def _time(built: _Built, compiler: Compiler, runner: Runner) -> Record:
    toolchain, record = Toolchain(compiler, runner, built.folder, 1), built.record
    try:
        with closing(Harness(toolchain, built.given, {"timed": built.original})) as harness:
            harness.start(math.inf, patience=4 * _SLOWEST_CALL)
            if harness.seconds["timed"] > _SLOWEST_CALL:
                return Record(record.entry, f"a call takes more than {_SLOWEST_CALL:g} s")
            results = _measure(harness, built)
    except RunFailed as failure:
        return Record(record.entry, f"the original fails on made-up inputs: {failure.detail}")
    finally:
        remove_folder(built.folder)
    rows = (
        replace(row, status=found.status, speedup=found.speedup, interval=found.interval)
        for row in record.rows
        if (found := results.get(row.schedule))
    )
    baseline = (sample for found in results.values() for sample in found.baseline_samples)
    return replace(record, rows=tuple(rows), seconds=min(baseline, default=None))


class _Compiled(Kind):
    """A nest's variants, all built already."""

    def __init__(self, harness: Harness, built: _Built) -> None:
        self._harness, self._outputs, self._timer = harness, built.outputs, Timer([harness], built.original)
        self.libraries = {
            row.schedule: each for row, each in zip(built.record.rows, built.variants, strict=True)
        }

    def measure(self, names: Sequence[str], deadline: float) -> list[Verdict | None]:
        failures = {name: _check(self._harness, self._outputs, self.libraries[name]) for name in names}
        passed = [name for name in names if failures[name] is None]
        timed = dict(zip(passed, self.retime(passed, _FIRST, deadline), strict=True))
        return [failures[name] or timed[name] for name in names]

    def retime(
        self, names: Sequence[str], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> list[Verdict | None]:
        variants = [TimedVariant(library, serial=True) for name in names if (library := self.libraries[name])]
        return self._timer.time_in_rounds(variants, rounds, deadline, grace)


def _measure(harness: Harness, built: _Built) -> dict[str, Measurement]:
    """Times every variant, and then the leaders and the noisy ones a second time."""
    kind = _Compiled(harness, built)
    driver = Driver(kind, (built.record.entry.name, 0, ""), Observer())
    driver.measure(kind.libraries, math.inf)
    timed = {name: (m.speedup, m.interval) for name, m in driver.results.items() if m.speedup and m.samples}
    ranked = sorted(timed, key=lambda name: -timed[name][0])[: math.ceil(_MOST_CLOSE * len(timed))]
    close = [name for name in ranked if timed[name][0] > _CLOSE * timed[ranked[0]][0]]
    noisy = [name for name in timed if name not in close and is_noisy(*timed[name])]
    driver.retime(close + noisy, _AGAIN, math.inf)
    return driver.results


def _check(harness: Harness, outputs: Outputs, library: Library | None) -> Verdict | None:
    """Checks a variant's outputs. None if it passes, and is to be timed."""
    if library is None:
        return Verdict("compile_error")
    try:
        error = outputs.error(harness, library, math.inf)
        if isinstance(error, Verdict):
            return error
        # Only its time is wanted, so it is allowed as much as a reordered sum.
        return None if outputs.tolerable(harness, error, True, math.inf) else inexact(error)
    except RunFailed as failure:
        return Verdict(failure.status)
