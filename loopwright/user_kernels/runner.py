"""The sandboxed process that holds a device's context. `runtime/runner.h` lists its requests."""

import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import first_error
from loopwright.measure.platforms.base import inherited_variables
from loopwright.sandbox import Conversation, Ended, Limits, Runner
from loopwright.user_kernels.arguments import Array
from loopwright.user_kernels.failures import Kind, SettingFailed
from loopwright.user_kernels.spec import Launch, Spec

COMPILE_SECONDS = 120.0
POCL_CACHE = "pocl-cache"
MAX_LAUNCHES, _SLOTS = 32, 64  # as in runner.h
_BUILDS = {
    "CUDA": (
        ["nvcc", "-cudart", "none", "-Wno-deprecated-gpu-targets", "cuda.c", "-ldl"],
        "CUDA needs nvcc: install NVIDIA's CUDA Toolkit, and put it on PATH",
    ),
    "OpenCL": (
        ["cc", "opencl.c", "-lOpenCL"],
        "OpenCL needs cc, its headers and its loader: apt install gcc ocl-icd-opencl-dev",
    ),
}


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    is_processor: bool
    architecture: str  # as nvcc names it
    most_threads: int  # in a group


@dataclass(frozen=True, slots=True)
class Program:
    """One setting, ready to be loaded."""

    file: Path  # a binary, or OpenCL source
    entry: str
    options: str
    launch: Launch


def build_runner(spec: Spec, sandbox: Runner, folder: Path) -> None:
    (own := folder / "runtime").mkdir()  # apart, so that no header of ours hides one of the user's
    for file in (files("loopwright.user_kernels") / "runtime").iterdir():
        (own / file.name).write_bytes(file.read_bytes())
    command, needs = _BUILDS[spec.language]
    try:
        outcome = sandbox.run([*command, "-o", "../runner"], cwd=own, limits=Limits(COMPILE_SECONDS))
    except FileNotFoundError:
        raise InputError(needs) from None
    if outcome.status != "ok":
        raise InputError(f"{needs} ({first_error(outcome)})")


def write_arguments(spec: Spec, folder: Path) -> None:
    for at, argument in enumerate(spec.arguments):
        if argument.data:
            argument.data.array().tofile(folder / f"argument-{at}")


class KernelRunner:
    """Runs kernels for one thread at a time. After a crash or a hang, it starts a new process."""

    def __init__(self, spec: Spec, sandbox: Runner, folder: Path, number: int) -> None:
        self._spec, self._sandbox, self._folder = spec, sandbox, folder
        self._output = folder / f"output-{number}"
        self._process: Conversation | None = None
        self._slots: dict[Program, int] = {}  # the one that was used longest ago comes first
        self._has_arguments = False
        self.launches = 0  # of the present process

    def open(self) -> Device:
        """Raises `SettingFailed` where there is no device."""
        self.close()
        environment = inherited_variables("CUDA_VISIBLE_DEVICES")
        # PoCL makes as many threads as the machine has cores, even where fewer may be used.
        environment["POCL_MAX_PTHREAD_COUNT"] = str(len(os.sched_getaffinity(0)))
        environment["POCL_CACHE_DIR"] = str(self._folder / POCL_CACHE)
        self._process = self._sandbox.start(
            [str(self._folder / "runner")], cwd=self._folder / "source", limits=Limits(0), env=environment
        )
        wanted = self._spec.device
        name = wanted.name
        if self._spec.language == "OpenCL":
            name = os.environ.get("LOOPWRIGHT_OPENCL_DEVICE", name)
        numbers = [-1 if each is None else each for each in (wanted.platform_id, wanted.device_id)]
        try:
            kind, name, architecture, threads = self._ask("open", *numbers, name)
        except SettingFailed:
            self.close()
            raise
        return Device(name.strip(), kind == "cpu", architecture, int(threads))

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process, self._slots, self._has_arguments, self.launches = None, {}, False, 0

    def load(self, program: Program) -> int:
        if self._process is None:
            self._prepare(arguments=False)
        if (slot := self._slots.pop(program, None)) is None:
            if len(self._slots) == _SLOTS:
                del self._slots[next(iter(self._slots))]
            slot = min(set(range(_SLOTS)) - set(self._slots.values()))
            try:
                self._ask("load", slot, program.file, program.entry, program.options)
            except SettingFailed as failure:
                raise SettingFailed("compile_error", failure.detail) from None
        self._slots[program] = slot
        return slot

    def save(self, program: Program, file: Path) -> None:
        self._ask("save", self.load(program), file)
        self._ask("drop", self._slots.pop(program))

    def run(self, program: Program, limit: float) -> tuple[float, dict[int, Array]]:
        """Launches a program once on the initial data. Returns the seconds, and the outputs by position."""
        self._ask("start", self._shaped(program))
        (seconds,) = self._ask("finish", seconds=limit)
        outputs = {}
        for at in self._spec.outputs:
            data = self._spec.arguments[at].data
            assert data is not None
            self._ask("fetch", at, self._output)
            outputs[at] = np.fromfile(self._output, data.dtype, data.count)
        return float(seconds), outputs

    def time(self, program: Program, launches: int, limit: float) -> list[float]:
        if program not in self._slots or not self.launches:  # a first launch may have to compile
            self.run(program, limit)
        return [float(each) for each in self._ask("time", self._shaped(program), launches, seconds=2 * limit)]

    def _shaped(self, program: Program) -> int:
        self._prepare(arguments=True)
        slot, launch = self.load(program), program.launch
        self._ask("shape", slot, *launch.threads, *launch.group, launch.shared_bytes, *launch.local_bytes)
        self.launches += 1
        return slot

    def _prepare(self, arguments: bool) -> None:
        """A failure here is no setting's fault, and would meet every later one too."""
        try:
            if self._process is None:
                self.open()
            if arguments and not self._has_arguments:
                for at, each in enumerate(self._spec.arguments):
                    symbol = each.name if each.constant or each.memory == "Symbol" else ""
                    self._ask("argument", each.memory, self._folder / f"argument-{at}", symbol, each.access)
                self._has_arguments = True
        except SettingFailed as failure:
            raise InputError(f"the device cannot be used: {failure.detail}") from None

    def _ask(self, *fields: object, seconds: float = COMPILE_SECONDS) -> list[str]:
        assert self._process is not None
        try:
            word, _, rest = self._process.ask("\t".join(map(str, fields)), seconds).partition(" ")
        except Ended as ended:
            self.close()
            kind: Kind = "timeout" if ended.outcome.status == "timeout" else "crashed"
            raise SettingFailed(kind, f"it {ended.outcome.describe()}") from None
        if word == "ok":
            return rest.split("\t")
        if word != "refused":
            self.close()
        detail = rest.encode(errors="replace").decode().replace("\t", " ")
        raise SettingFailed("launch_failed" if word == "refused" else "crashed", detail)
