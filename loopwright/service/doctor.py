"""Checks that this machine can do each part of the job, by doing it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from loopwright import migrations, sandbox
from loopwright.errors import InputError
from loopwright.service import database
from loopwright.service.fleet import target_kinds
from loopwright.service.settings import Settings
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import KINDS, Options, Request
from loopwright.tuning.result import Measurement

_SAMPLE = b"""#include <stdlib.h>
void scale(int n, float *a) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            a[i * n + j] *= 2;
}
int main(void) {
    scale(500, calloc(500 * 500, sizeof(float)));
    return 0;
}
"""


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    detail: str
    optional: bool = False  # everything else works if this check fails
    missing: tuple[str, ...] = ()  # missing tools, each with how to install it


class _Samples(Observer):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def measured(self, measurement: Measurement) -> None:
        self.seconds += measurement.baseline_samples


def examine(cc: str) -> list[Check]:
    return [
        *_guarded("compiler", lambda: _tuner(cc)),
        *_guarded("sandbox", _sandbox),
        *_guarded("database", _database),
        *_guarded("ports", _ports),
    ]


def _guarded(name: str, checks: Callable[[], list[Check]]) -> list[Check]:
    try:
        return checks()
    except InputError as error:
        return [Check(name, False, str(error))]


def _tuner(cc: str) -> list[Check]:
    options = Options(cc=cc, mode="dynamic", top_k=1, budget=20)
    samples = _Samples()
    with sandbox.private_runner() as runner:
        result = tune(Request(_SAMPLE, "sample.c", Path.cwd(), Path.cwd(), options), runner, samples)
    assert runner.view is not None
    machine, loop = result.machine, result.loops[0]
    compiler = f"{machine.compiler} {machine.compiler_version}; -march=native is {machine.march}"
    caches = ", ".join(f"{size >> 10} KiB" for size in machine.caches)
    cpu = f"{machine.cpu}; {machine.cores} cores; caches {caches}; {8 * machine.vector_bytes}-bit vectors"
    if captured := (loop.inputs or "").startswith("captured"):
        capture = (
            f"inputs are taken from a running program, which {runner.view.isolation} keeps from your files"
        )
    else:
        capture = " ".join((loop.inputs or loop.reason, *result.notes))
    checks = [
        Check("compiler", True, compiler),
        Check("processor", True, cpu),
        Check("capture", captured, capture),
    ]
    if not samples.seconds:
        return [*checks, Check("timing", False, loop.reason)]
    usual = median(samples.seconds)
    noise = median(abs(sample - usual) for sample in samples.seconds) / usual
    return [*checks, Check("timing", True, f"repeated runs differ by about {noise:.1%}")]


def _sandbox() -> list[Check]:
    try:
        form = sandbox.choose(Settings().sandbox)
    except InputError as error:
        return [Check("sandbox", False, f"{error} (only `serve` and `worker` need it)")]
    return [Check("sandbox", True, f"{form.name} works")]


def _database() -> list[Check]:
    with database.connect() as opened:
        place = opened.path or "PostgreSQL"  # its URL may hold a password
    return [Check("database", True, f"revision {migrations.REVISIONS[-1]}, in {place}")]


def _ports() -> list[Check]:
    """The toolchains that a local `port` finds. A worker searches again, inside its sandbox."""
    checks = []
    with sandbox.private_runner() as runner:
        detected = target_kinds.detect(runner, target_kinds.platforms_of(KINDS))
    for name, found in detected.items():
        able = "built, checked and timed" if found.timed else "built and checked, but not timed on a device"
        able = able if found.runs else "built, but never run" if found.builds else "written, but never built"
        ready = target_kinds.lacks(name, {name: found}) is None
        title = f"fpga ({name})" if name in KINDS["fpga"] else name
        checks.append(Check(title, ready, f"{found}; ports are {able}", True, found.missing))
    return checks
