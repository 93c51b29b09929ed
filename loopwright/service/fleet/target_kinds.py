"""The kinds of target: which toolchains a machine has, and what that lets its jobs be ported to."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from loopwright.errors import InputError
from loopwright.measure.machine import CPU, InstalledPlatform
from loopwright.sandbox import Runner
from loopwright.tuning.request import KINDS, PORT_MODES, Options

GPU_KINDS = ("cuda", "opencl")  # only workers of these kinds give jobs a GPU
_RANKS = 2


def check_kind(kind: str) -> None:
    if kind != CPU and kind not in KINDS:
        raise InputError(f"unknown kind of target '{kind}'; choose from {', '.join((CPU, *KINDS))}")


def platforms_of(kinds: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for kind in kinds for name in KINDS.get(kind, ())))


def detect(runner: Runner, names: Iterable[str]) -> dict[str, InstalledPlatform]:
    """Tries the toolchains of these platforms, side by side."""
    names = list(names)
    with ThreadPoolExecutor(len(names) or 1) as pool:
        return dict(zip(names, pool.map(partial(_detect, runner), names), strict=True))


def _detect(runner: Runner, name: str) -> InstalledPlatform:
    from loopwright.measure.platforms import platform_for  # the API has no use for the translators

    try:
        platform = platform_for(name, runner, _RANKS)
        tools = platform.tools
    except Exception as error:  # one broken toolchain must not keep a worker from its other jobs
        return InstalledPlatform(
            False, False, False, "unknown", None, (f"a toolchain for {name} that can be examined ({error})",)
        )
    timed = tools.runs and platform.timed
    return InstalledPlatform(tools.builds, tools.runs, timed, tools.detail, tools.device, tools.missing)


def lacks(kind: str, found: Mapping[str, InstalledPlatform]) -> str | None:
    """The tools that a machine lacks for a target of this kind, if any. Emulated CUDA is not enough."""
    unfit = [
        name
        for name in platforms_of([kind])
        if not (found[name].timed if name == "cuda" else found[name].runs)
    ]
    return _missing(unfit, found) if unfit else None


@dataclass(frozen=True, slots=True)
class Capabilities:
    """The part of a target's definition that says what may be asked of it."""

    kind: str = CPU
    platforms: Mapping[str, InstalledPlatform] = field(default_factory=dict)

    def options_for(self, target: str, options: Options) -> Options:
        """Checks a job's options against the target. On a target that is not a CPU, every job is a port."""
        if options.to is None and self.kind != CPU:
            if options.mode not in PORT_MODES:
                raise InputError(
                    f"target '{target}' is of kind {self.kind}, so its jobs are ports, "
                    f"and a port has no {options.mode} mode"
                )
            return replace(options, to=self.kind)
        able = {name for name, found in self.platforms.items() if found.builds}
        if absent := [name for name in KINDS.get(options.to or "", ()) if name not in able]:
            raise InputError(
                f"target '{target}' cannot port to {options.to} until it is redefined with "
                f"{_missing(absent, self.platforms)}"
            )
        return options


def _missing(names: Iterable[str], found: Mapping[str, InstalledPlatform]) -> str:
    return "; ".join(
        "; ".join(found[name].missing if name in found else ()) or f"the toolchain for {name}"
        for name in names
    )
