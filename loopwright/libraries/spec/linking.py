"""How a program gets at a library: its include and its flags."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopwright.frontend.source.compiler import Compiler, first_error
from loopwright.libraries.spec.catalogue import SHIPPED
from loopwright.sandbox import Limits, Runner

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # of a library
_BUILD_SECONDS = 120.0
_SYSTEM_FOLDERS = ("/usr/lib", "/usr/lib64", "/usr/local/lib")


class NotInstalled(Exception):
    """The library cannot be linked. The message is what the compiler said."""


@dataclass(frozen=True, slots=True)
class Linkage:
    """How a program includes and links a library. Every field is a JSON value."""

    library: str | None  # an absolute path, or a name for the loader
    header: str | None
    folder: str | None = None  # where the header is, unless among the system's; empty for a shipped one
    flags: tuple[str, ...] = ()
    adapter: bool = False  # the header defines the functions, each after `LW_ADAPTER`

    @property
    def include(self) -> str:
        name = f"<{self.header}>" if self.folder is None else f'"{self.header}"'
        return f"#include {name}" if self.header else ""

    @property
    def compile_flags(self) -> tuple[str, ...]:
        folder = self.folder or SHIPPED
        own = () if self.folder is None else (f"-I{folder}",)
        return *own, *(flag for flag in self.flags if flag.startswith(("-I", "-D")))

    @property
    def link_flags(self) -> tuple[str, ...]:
        others = tuple(flag for flag in self.flags if not flag.startswith(("-I", "-D")))
        if self.library is None:
            return others
        path = Path(self.library)
        plain = re.fullmatch(r"lib(.+)\.so", path.name)
        named = f"-l{plain[1]}" if plain else f"-l:{path.name}"
        searched = (f"-L{path.parent}", f"-Wl,-rpath,{path.parent}") if path.is_absolute() else ()
        return *searched, named, *others

    @property
    def folders(self) -> tuple[str, ...]:
        """The folders that a sandbox must let its programs read."""
        named = (
            flag[2:] for flag in (*self.compile_flags, *self.link_flags) if flag.startswith(("-I", "-L"))
        )
        return tuple(folder for folder in dict.fromkeys(named) if Path(folder).is_dir())

    def present(self, readable: Sequence[str] | None = None) -> bool:
        """Whether the library's files are here, by their names alone. `readable` are a sandbox's folders."""
        flags = self.link_flags
        folders = [Path(flag[2:]) for flag in flags if flag.startswith("-L")]
        seen = ["/usr", *readable] if readable is not None else ["/"]
        folders = [folder for folder in folders if any(map(folder.is_relative_to, seen))]
        folders += [*map(Path, _SYSTEM_FOLDERS), *Path("/usr/lib").glob("*-linux-gnu")]
        names = (
            flag[3:] if flag[2:3] == ":" else f"lib{flag[2:]}.so" for flag in flags if flag.startswith("-l")
        )
        return all(any(os.path.exists(folder / name) for folder in folders) for name in names)  # noqa: PTH110

    def build(self, runner: Runner, output: Path) -> None:
        """Builds a shared object through which all the library's functions are found. Raises NotInstalled."""
        source = output.with_suffix(".c")
        source.write_text(f"#define LW_ADAPTER\n{self.include if self.adapter else ''}\nint lw_linked;\n")
        arguments = ["-O2", "-fPIC", "-shared", *self.compile_flags, str(source), "-Wl,--no-as-needed"]
        arguments += [*self.link_flags, "-lm", "-o", str(output)]
        outcome = Compiler.of("cc", "", output.parent).run(runner, arguments, Limits(_BUILD_SECONDS))
        if outcome.status != "ok":
            said = outcome.stderr.decode(errors="replace")
            missing = re.search(r"cannot find (\S+?):?(\s|$)", said)
            raise NotInstalled(f"the linker cannot find {missing[1]}" if missing else first_error(outcome))
