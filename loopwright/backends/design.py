"""What a translator makes of a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files

from loopwright.ir.kernel import Kernel

DECLINED, FAILED = 1, 2  # what an entry point returns where it has changed nothing; 0 where it has run


@dataclass(frozen=True, slots=True)
class Design:
    """One way to run a kernel on a platform.

    The files define `int NAME(scalars..., arrays...)` with C linkage, as `kernel_c.prototype` spells it. That
    function returns DECLINED for arguments that the design does not cover, and FAILED, after one line on
    stderr, where the device fails. Either way the original's inputs are unchanged, and the caller runs the
    original.
    """

    kernel: Kernel = field(compare=False, repr=False)
    schedule: str  # the settings, written like steps: `threads(i,j,8,32); coarsen(i,4)`
    # By name. A name starts with the kernel's, or with `lw_` where all designs have the same text.
    files: Mapping[str, str] = field(compare=False, repr=False)
    objects: tuple[str, ...]  # what the Makefile builds from the files, and links
    reason: str = ""  # for the report: "each rank takes a block of rows, and swaps one row a step"
    settings: object = field(default=None, compare=False)  # the translator's own


def runtime_file(name: str) -> str:
    """Fixed text that translations share."""
    return (files("loopwright.backends") / "runtime" / name).read_text()
