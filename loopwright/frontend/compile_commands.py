"""A file's compiler and flags, from a compilation database."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import InputError

_LAUNCHERS = ("ccache", "sccache", "distcc")
_PATH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")


@dataclass(frozen=True, slots=True)
class Compilation:
    """One run of the compiler on one file. Its paths are absolute."""

    file: Path
    folder: Path
    words: tuple[str, ...]

    def split(self) -> tuple[str, str]:
        """The compiler, and flags that mean the same from any folder."""
        return _split(self.words, self.folder, self.file)


def compile_command(database: Path, file: Path) -> tuple[str, str]:
    for compilation in compilations(database):
        if compilation.file == file.resolve():
            return compilation.split()
    raise InputError(f"it has no entry for {file}", str(_file(database)))


def _file(database: Path) -> Path:
    return database / "compile_commands.json" if database.is_dir() else database


def compilations(database: Path) -> list[Compilation]:
    path, found = _file(database), []
    try:
        for entry in json.loads(path.read_bytes()):
            folder = (path.parent / entry["directory"]).resolve()
            compiler, *rest = entry.get("arguments") or shlex.split(entry["command"])
            if Path(compiler).name in _LAUNCHERS:
                compiler, *rest = rest
            found.append(Compilation((folder / entry["file"]).resolve(), folder, (compiler, *map(str, rest))))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            f"this is not a compilation database ({error})", str(path), getattr(error, "lineno", None)
        ) from None
    return found


def _split(words: Sequence[str], folder: Path, file: Path) -> tuple[str, str]:
    """Its paths are relative to its own folder, and ours to the current one."""
    compiler, *rest = words
    flags: list[str] = []
    for before, word in zip(["", *rest], rest, strict=False):
        joined = next((flag for flag in _PATH_FLAGS if word.startswith(flag) and word != flag), None)
        if before in _PATH_FLAGS and (before != "-include" or (folder / word).exists()):
            flags.append(str(folder / word))
        elif joined:
            flags.append(joined + str(folder / word.removeprefix(joined)))
        elif word.startswith("-") or (folder / word).resolve() != file:
            flags.append(word)
    return str(folder / compiler) if "/" in compiler else compiler, shlex.join(flags)
