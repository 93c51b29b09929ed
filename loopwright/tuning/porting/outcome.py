"""What porting one nest to one platform comes to."""

from collections.abc import Callable
from dataclasses import dataclass

from loopwright.backends.c import Rewrite
from loopwright.backends.patch import rewritten
from loopwright.measure.folder import Host, Region
from loopwright.measure.platforms.base import Platform
from loopwright.measure.target import Target
from loopwright.measure.toolchain import Toolchain
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request
from loopwright.tuning.result import LoopReport


@dataclass(frozen=True, slots=True)
class Setting:
    """What the nests of a job share on one platform."""

    request: Request
    platform: Platform
    toolchain: Toolchain  # it starts the harness as the platform needs
    host: Host
    target: Target
    observer: Observer
    progress: Callable[[str], None]
    check: BuildCheck  # of the file as the user wrote it, before any rules

    def build_error(self, rewrite: Rewrite) -> str | None:
        """What the user's compiler, with their flags, says against the file with this in it."""
        return self.check.error(rewritten(self.host.source, [rewrite]))


@dataclass(frozen=True, slots=True)
class Ported:
    report: LoopReport
    region: Region | None = None  # None where the nest stays as it is
    startup_seconds: float = 0.0  # by which the first call is slower than later ones
    in_program: bool = False  # the report's seconds are those of all the calls that the program makes
