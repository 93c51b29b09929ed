"""A file's compiler and flags, from a compilation database."""

import json
import shlex
from pathlib import Path

from loopwright.errors import InputError

_LAUNCHERS = ("ccache", "sccache", "distcc")
_PATH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")


def compile_command(database: Path, file: Path) -> tuple[str, str]:
    path = database / "compile_commands.json" if database.is_dir() else database
    try:
        for entry in json.loads(path.read_bytes()):
            folder = path.parent / entry["directory"]
            if (folder / entry["file"]).resolve() == file.resolve():
                return _split(
                    entry.get("arguments") or shlex.split(entry["command"]), folder.resolve(), file.resolve()
                )
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            f"this is not a compilation database ({error})", str(path), getattr(error, "lineno", None)
        ) from None
    raise InputError(f"it has no entry for {file}", str(path))


def _split(words: list[str], folder: Path, file: Path) -> tuple[str, str]:
    """Its paths are relative to its own folder, and ours to the current one."""
    compiler, *rest = words[1:] if Path(words[0]).name in _LAUNCHERS else words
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
