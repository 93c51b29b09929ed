"""The architectures, the CPUs that LLVM knows for each, and the programs that build for them."""

import difflib
import platform
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import InputError, Unavailable
from loopwright.sandbox import Limits, Outcome, Runner

_LLVM_VERSIONS = range(40, 13, -1)  # before 14, llvm-mca has no in-order pipeline and no JSON of this shape
_LIMITS = Limits(seconds=300, output_bytes=256 << 20)


@dataclass(frozen=True, slots=True)
class Architecture:
    name: str  # as uname has it
    title: str
    cpu_option: str  # of gcc and clang
    comment: str  # starts one anywhere in a line

    @property
    def triple(self) -> str:
        return f"{self.name}-linux-gnu"

    @property
    def native(self) -> bool:
        return platform.machine() == self.name

    def gnu(self, program: str) -> str:
        """The name of `gcc` or `as` for this architecture."""
        return program if self.native else f"{self.triple}-{program}"

    @property
    def emulator(self) -> tuple[str, ...]:
        """The words that go before a program's name to run it on this machine."""
        return () if self.native else (f"qemu-{self.name}", "-cpu", "max", "-L", f"/usr/{self.triple}")


AARCH64 = Architecture("aarch64", "AArch64", "-mcpu", "//")
X86_64 = Architecture("x86_64", "x86-64", "-march", "#")
ARCHITECTURES = (AARCH64, X86_64)


@dataclass(frozen=True, slots=True)
class Processor:
    name: str  # LLVM's
    architecture: Architecture

    @property
    def flag(self) -> str:
        return f"{'-mtune' if self.name == 'generic' else self.architecture.cpu_option}={self.name}"


def llvm_tool(name: str) -> str:
    """Debian and Ubuntu install LLVM's programs under names that end in a version."""
    for candidate in (name, *(f"{name}-{version}" for version in _LLVM_VERSIONS)):
        if shutil.which(candidate):
            return candidate
    raise Unavailable(f"{name} was not found; install LLVM 14 or later (Debian's package is llvm)")


def run_tool(runner: Runner, argv: list[str], folder: Path) -> Outcome:
    try:
        return runner.run(argv, cwd=folder, limits=_LIMITS, env={"LC_ALL": "C"})
    except (FileNotFoundError, PermissionError):
        raise Unavailable(f"{argv[0]} could not be started") from None


def find_processor(name: str, runner: Runner) -> Processor:
    """Finds a CPU by LLVM's name for it, or this machine's for `native`."""
    with runner.scratch() as folder:
        if name == "native":
            name = _host(runner, folder)
        known = {}
        # Both have a `generic`, which is then this machine's.
        for architecture in sorted(ARCHITECTURES, key=lambda each: not each.native):
            known[architecture] = _names(architecture, runner, folder)
            if name in known[architecture]:
                return Processor(name, architecture)
    close = difflib.get_close_matches(name.lower(), [each for names in known.values() for each in names], 1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    lists = "".join(f"\n  {each.title}: {', '.join(known[each])}" for each in ARCHITECTURES)
    raise InputError(f"unknown CPU '{name}'{hint}; choose native, or one of{lists}")


def _host(runner: Runner, folder: Path) -> str:
    """A CPU may be newer than LLVM. gcc then names an older one with its features, or else `generic` does."""
    architecture = next((each for each in ARCHITECTURES if each.native), None)
    if architecture is None:
        raise InputError("this machine is neither AArch64 nor x86-64; name a CPU that is")
    said = run_tool(runner, [llvm_tool("llvm-mca"), "--version"], folder).stdout.decode(errors="replace")
    if found := re.search(r"Host CPU: ([\w.-]+)", said):
        return found[1]
    option, like = architecture.cpu_option, []
    with suppress(Unavailable):
        asked = run_tool(runner, ["gcc", f"{option}=native", "-###", "-E", "-x", "c", "/dev/null"], folder)
        like = re.findall(rf"{option}=([\w.-]+)", asked.stderr.decode(errors="replace"))
    known = _names(architecture, runner, folder)
    return next((name for name in like if name in known), "generic")


def _names(architecture: Architecture, runner: Runner, folder: Path) -> list[str]:
    (folder / "empty.s").touch()
    argv = [llvm_tool("llvm-mca"), f"-mtriple={architecture.triple}", "-mcpu=help", "empty.s"]
    outcome = run_tool(runner, argv, folder)
    said = (outcome.stdout + outcome.stderr).decode(errors="replace").partition("Available features")[0]
    if not (names := re.findall(r"^ +(\S+) +- Select the ", said, re.MULTILINE)):
        raise Unavailable(f"llvm-mca lists no CPU for {architecture.title}: {outcome.complaint()}")
    return names
