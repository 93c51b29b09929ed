"""Builds, checks and times the settings of one kernel.

For a GPU, settings are compiled in the background while one process checks and times others. Where the device
is the processor itself, compiling would disturb a timing. There, several processes build and check a batch
together, and each then times its own settings while the others wait.
"""

import contextlib
import itertools
import math
import os
import queue
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

from loopwright.errors import InputError
from loopwright.sandbox import Confinement, Runner, remove_folder, scratch_folder
from loopwright.user_kernels.arguments import Expectation, first_mismatch
from loopwright.user_kernels.compiling import compile_cuda, write_program, write_sources
from loopwright.user_kernels.expressions import Undefined
from loopwright.user_kernels.failures import SettingFailed
from loopwright.user_kernels.runner import (
    MAX_LAUNCHES,
    POCL_CACHE,
    Device,
    KernelRunner,
    Program,
    build_runner,
    write_arguments,
)
from loopwright.user_kernels.space import Setting
from loopwright.user_kernels.spec import Spec

_FIRST_LIMIT, _LEAST_LIMIT, _HANG_FACTOR = 60.0, 2.0, 30  # seconds for a launch; the last times the default's
_SAMPLE_SECONDS = 0.001  # a short kernel is launched until a sample takes this long
_MOST_WORKERS, _MOST_THREADS, _MOST_BYTES = 16, 384, 4 << 30  # within the sandbox's caps
_KEPT_BUILDS = 256
_SHORTEST = 1e-9  # an event's clock may not tick during a launch


@dataclass(slots=True)
class _Checked:
    program: Program
    runner: KernelRunner
    seconds: float  # of its latest launch


class Bench:
    """`device` is None where CUDA has no GPU. Settings are then only compiled, and `no_device` says why."""

    def __init__(self, spec: Spec, sandbox: Runner, folder: Path) -> None:
        self.spec, self._sandbox, self.folder = spec, sandbox, folder
        self.compile_seconds: dict[Setting, float] = {}
        self._builds: dict[Setting, Future[Program]] = {}
        self._checked: dict[Setting, _Checked] = {}
        self._expectations: dict[int, Expectation] = {}
        self._tried: set[Setting] = set()  # since builds were last removed
        self._limit = _FIRST_LIMIT
        self._numbers: dict[Setting, int] = {}
        write_sources(spec, folder)
        build_runner(spec, sandbox, folder)
        self._timer = KernelRunner(spec, sandbox, folder, 0)
        self.device: Device | None = None
        self.no_device = ""
        opening = time.monotonic()
        try:
            self.device = self._timer.open()
        except SettingFailed as failure:
            if spec.language == "OpenCL":
                raise InputError(f"{failure.detail}; without a GPU, apt install pocl-opencl-icd") from None
            self.no_device = failure.detail
        self._on_processor = bool(self.device and self.device.is_processor)
        self.compiles_ahead = not self._on_processor
        self.start_seconds = time.monotonic() - opening  # of a new process
        self.workers = self._worker_count()
        self._runners = [self._timer]
        self._runners += [KernelRunner(spec, sandbox, folder, at + 1) for at in range(self.workers)]
        self._idle: queue.SimpleQueue[KernelRunner] = queue.SimpleQueue()
        for runner in self._runners[:-1] if self._on_processor else self._runners[1:]:
            self._idle.put(runner)
        self._pool = ThreadPoolExecutor(self.workers)

    def _worker_count(self) -> int:
        cores = len(os.sched_getaffinity(0))
        if self._on_processor:  # each has a thread for every core, and its own copy of the arrays
            fitting = _MOST_BYTES // (2 * self.spec.argument_bytes + 1)
            return max(1, min(cores, _MOST_WORKERS // 2, _MOST_THREADS // (cores + 4), fitting))
        # One core is left to the process that launches. Each of OpenCL's compilers holds a context.
        return max(1, min(cores - bool(self.device), _MOST_WORKERS if self.spec.language == "CUDA" else 4))

    def close(self) -> None:
        self._sandbox.cancel()
        self._pool.shutdown(cancel_futures=True)
        for runner in self._runners:
            runner.close()

    def establish_reference(self) -> None:
        """Runs the default setting, which gives every output that the spec has no reference for."""
        spec = self.spec
        try:
            self.build([spec.default])
            program = self._builds[spec.default].result()
            if self.device is None:
                return
            if not spec.outputs:
                raise InputError("no argument is a Vector that the kernel writes, so nothing can be checked")
            write_arguments(spec, self.folder)
            _, outputs = self._timer.run(program, self._limit)
            for at, found in outputs.items():
                expectation = Expectation(spec.arguments[at].name, found)
                if at in spec.references:
                    data, given = spec.references[at]
                    method, threshold = given.validation_method, given.validation_threshold
                    expectation = Expectation(expectation.name, data.array(), method, threshold)
                self._expectations[at] = expectation
            if not spec.references and not any(self._tells(at) for at in outputs):
                raise SettingFailed("wrong", "it writes no number to its outputs, so nothing can be checked")
            self._check(spec.default, self._timer)
        except SettingFailed as failure:
            varies = failure.detail.endswith("differ") and not spec.references
            unsteady = " from one launch to the next" if varies else ""
            raise InputError(
                f"the default setting ({spec.space.label(spec.default)}) fails: {failure.detail}{unsteady}. "
                "Mend the kernel or the spec, or give the parameters another Default"
            ) from None
        sharing = self.workers if self._on_processor else 1
        self._limit = _LEAST_LIMIT + _HANG_FACTOR * sharing * self.default_seconds

    @property
    def default_seconds(self) -> float:
        return self._checked[self.spec.default].seconds if self.device else 0.0

    def _tells(self, at: int) -> bool:
        expected = self._expectations[at].expected
        initial = np.fromfile(self.folder / f"argument-{at}", expected.dtype)
        return bool(np.any((expected != initial) & np.isfinite(expected)))

    def build(self, settings: Iterable[Setting]) -> None:
        """Starts to compile the settings, where that cannot disturb a timing."""
        for setting in settings:
            if setting not in self._builds:
                try:
                    program = self._program(setting)
                    self._builds[setting] = self._pool.submit(self._compile, setting, program)
                except SettingFailed as failure:
                    self._builds[setting] = Future()
                    self._builds[setting].set_exception(failure)

    def first_built(self, settings: Sequence[Setting], count: int) -> list[Setting]:
        """Returns the first `count` settings to compile or fail, so that a slow one holds up no other."""
        self.build(settings)
        if self.compiles_ahead:
            list(itertools.islice(as_completed([self._builds[each] for each in settings]), count))
            settings = [each for each in settings if self._builds[each].done()]
        return list(settings[:count])

    def _program(self, setting: Setting) -> Program:
        if broken := self.spec.space.broken(setting):
            raise SettingFailed("invalid", f"it breaks `{broken}`")
        try:
            threads = math.prod(self.spec.launch(setting).group)
        except Undefined as error:
            raise SettingFailed("invalid", error.cause) from None
        if self.device and threads > (most := self.device.most_threads):
            raise SettingFailed(
                "launch_failed", f"a group has {threads} threads, and the device allows {most}"
            )
        return write_program(self.spec, setting, self._stem(setting))

    def _stem(self, setting: Setting) -> Path:
        return self.folder / f"setting-{self._numbers.setdefault(setting, len(self._numbers))}"

    @contextlib.contextmanager
    def _compiling(self, setting: Setting) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.compile_seconds[setting] = time.monotonic() - started

    @contextlib.contextmanager
    def _idle_runner(self) -> Iterator[KernelRunner]:
        runner = self._idle.get()
        try:
            yield runner
        finally:
            self._idle.put(runner)

    def _compile(self, setting: Setting, program: Program) -> Program:
        if self._on_processor:
            return program  # the process that checks it compiles it
        with self._compiling(setting):
            if self.spec.language == "CUDA":
                architecture = self.device.architecture if self.device else None
                return compile_cuda(self.spec, program, architecture, self._sandbox)
            binary = replace(program, file=program.file.with_suffix(".bin"))
            with self._idle_runner() as runner:
                runner.save(program, binary.file)
            return binary

    def check(self, settings: Sequence[Setting]) -> list[SettingFailed | None]:
        """Launches each setting once, and compares its outputs. Only settings that pass can be timed."""
        if len(self._tried) >= _KEPT_BUILDS:
            self._remove_builds()
        self._tried |= set(settings) - {self.spec.default}
        self.build(settings)
        if self._on_processor:
            return list(self._pool.map(self._check_on_processor, settings))
        return [self._failure(setting, self._timer) for setting in settings]

    def _remove_builds(self) -> None:
        """A long search would pass the sandbox's cap on files. A finalist is simply built again."""
        for setting in self._tried:
            self._builds.pop(setting, None)
            self._checked.pop(setting, None)
            for file in self._stem(setting).parent.glob(f"{self._stem(setting).name}.*"):
                file.unlink()
        self._tried.clear()
        if self._on_processor:
            for runner in self._runners:
                runner.close()
            remove_folder(self.folder / POCL_CACHE)

    def _check_on_processor(self, setting: Setting) -> SettingFailed | None:
        with self._idle_runner() as runner:
            used = runner.launches
            failure = self._failure(setting, runner)
            # A stray write of an earlier setting may have damaged the process, so a new one decides.
            if used and failure and failure.kind == "crashed":
                failure = self._failure(setting, runner)
            return failure

    def _failure(self, setting: Setting, runner: KernelRunner) -> SettingFailed | None:
        try:
            self._check(setting, runner)
        except SettingFailed as failure:
            return failure
        return None

    def _check(self, setting: Setting, runner: KernelRunner) -> None:
        program = self._builds[setting].result()
        if self.device is None:
            return
        with self._compiling(setting) if self._on_processor else contextlib.nullcontext():
            runner.load(program)
        seconds, outputs = runner.run(program, self._limit)
        if mismatch := first_mismatch(self._expectations, outputs):
            raise SettingFailed("wrong", mismatch)
        self._checked[setting] = _Checked(program, runner, seconds)

    def check_afresh(self, settings: Sequence[Setting]) -> list[SettingFailed | None]:
        """Checks the settings again in one new process, which then times them."""
        for future in self._builds.values():
            future.cancel()
        self._builds = {setting: each for setting, each in self._builds.items() if not each.cancelled()}
        self.build(settings)
        for future in self._builds.values():
            future.exception()  # no compiler runs from here on
        for runner in self._runners:
            runner.close()
        self._checked[self.spec.default].runner = self._timer
        return [self._failure(setting, self._timer) for setting in settings]

    def sample(self, setting: Setting) -> float:
        """The seconds of a launch, by the device's events. Raises `SettingFailed`."""
        checked = self._checked[setting]
        launches = min(math.ceil(_SAMPLE_SECONDS / max(checked.seconds, _SHORTEST)), MAX_LAUNCHES)
        checked.seconds = max(median(checked.runner.time(checked.program, launches, self._limit)), _SHORTEST)
        return checked.seconds


@contextlib.contextmanager
def open_bench(spec: Spec, confinement: Confinement) -> Iterator[Bench]:
    with scratch_folder() as outer:
        (folder := outer / "kernel").mkdir()
        sandbox = confinement.sandbox(folder, ())
        try:
            with contextlib.closing(Bench(spec, sandbox, folder)) as bench:
                bench.establish_reference()
                yield bench
        finally:
            sandbox.cancel()
