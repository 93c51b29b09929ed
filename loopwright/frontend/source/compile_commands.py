"""A file's compilers and flags, from a compilation database."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.command_line import options, with_absolute_path

# What may stand before the compiler: a cache, a distributor, or settings of the environment.
_LAUNCHER = re.compile(r"(.*/)?(ccache|sccache|distcc|icecc|buildcache|env)|\w+=.*")


@dataclass(frozen=True, slots=True)
class Compilation:
    """One run of the compiler on one file. Its paths are absolute."""

    file: Path
    folder: Path
    words: tuple[str, ...]

    @property
    def precompiles(self) -> bool:
        return self.file.suffix == ".h" or not {"c-header", "c++-header", "-xc-header"}.isdisjoint(self.words)

    def split(self) -> tuple[str, str]:
        """The compiler, and flags that mean the same from any folder. The outputs are left out."""
        compiler, *rest = self.words
        flags = [
            word
            for option in options(rest, self.folder)
            if not option[0].startswith(("-o", "-M"))
            if option[0].startswith("-") or (self.folder / option[0]).resolve() != self.file
            for word in with_absolute_path(option, self.folder)
        ]
        return str(self.folder / compiler) if "/" in compiler else compiler, shlex.join(flags)


def builds_of(database: Path, file: Path, run: str | None = None) -> list[tuple[str, str]]:
    """The compiler and flags of each way in which the file is built, starting with the one to time."""
    entries = [each for each in compilations(database) if each.file == file.resolve()]
    if not entries:
        raise InputError(f"it has no entry for {file}", str(_file(database)))
    return list(dict.fromkeys(entry.split() for entry in by_relevance(entries, run)))


def by_relevance(entries: Iterable[Compilation], run: str | None) -> list[Compilation]:
    """First those whose output is named after a program of the `run` command, then those that optimise."""
    programs = {Path(word).name for word in (run or "").split() if "/" in word}

    def rank(entry: Compilation) -> tuple[bool, bool]:
        # CMake builds `app` in CMakeFiles/app.dir, Meson in app.p, and Automake as app-main.o.
        outputs = (Path(output) for flag, output in pairwise(entry.words) if flag == "-o")
        targets = {re.sub(r"\.(dir|p)$|-[^-]*\.l?o$", "", part) for path in outputs for part in path.parts}
        levels = [word for word in entry.words if word.startswith("-O")] or ["-O0"]
        return programs.isdisjoint(targets), levels[-1] in ("-O0", "-Og")

    return sorted(entries, key=rank)


def _file(database: Path) -> Path:
    return database / "compile_commands.json" if database.is_dir() else database


def compilations(database: Path) -> list[Compilation]:
    path = _file(database)
    try:
        entries = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None
    except (ValueError, RecursionError) as error:
        cause = f"this is not a compilation database, since it is not JSON ({error})"
        raise InputError(cause, str(path), getattr(error, "lineno", None)) from None
    if not isinstance(entries, list):
        raise InputError("this is not a compilation database, which is a JSON array of entries", str(path))
    found = []
    for number, entry in enumerate(entries, 1):
        try:
            found.append(_compilation(entry, path.parent))
        except ValueError as error:
            raise InputError(f"entry {number} of this compilation database {error}", str(path)) from None
    # A tool that traces a build also records the process that clang starts to do the work.
    return _with_header_sources([each for each in found if each.words[1:2] != ("-cc1",)])


def _compilation(entry: object, base: Path) -> Compilation:
    """Raises ValueError, with the rest of a sentence about the entry."""
    if not isinstance(entry, dict):
        raise ValueError("is not a JSON object")
    for key in ("directory", "file"):
        if key not in entry:
            raise ValueError(f'has no "{key}"')
    folder = (base / _text(entry["directory"], "directory")).resolve()
    file = (folder / _text(entry["file"], "file")).resolve()
    if entry.get("arguments") or ("arguments" in entry and "command" not in entry):
        key = "arguments"
        if not isinstance(entry[key], list):
            raise ValueError('has "arguments" that are not an array of strings')
        words = [_text(word, key) for word in entry[key]]
    elif "command" in entry:
        key = "command"
        command = _text(entry[key], key)
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ValueError(f'has a "command" that cannot be split into words: {error}') from None
    else:
        raise ValueError('has neither "command" nor "arguments"')
    words = list(dropwhile(_LAUNCHER.fullmatch, words))
    if not words or not words[0] or words[0].startswith("-"):
        raise ValueError(f'names no compiler in its "{key}"')
    # Without the `--` before the file, further flags can be appended.
    return Compilation(file, folder, tuple(word for word in words if word != "--"))


def _text(value: object, key: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f'has something other than a string in its "{key}"')
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", value):
        raise ValueError(f'has a NUL or an invalid character in its "{key}"')
    return value


def _with_header_sources(found: Sequence[Compilation]) -> list[Compilation]:
    """Replaces a precompiled header by the header that another entry makes it from."""
    sources = {
        each.folder / output: each.file
        for each in found
        if each.precompiles
        for flag, output in pairwise(each.words)
        if flag == "-o"
    }

    def resolved(each: Compilation) -> Compilation:
        words = list(each.words)
        for at, (flag, value) in enumerate(pairwise(each.words)):
            if flag == "-include-pch" and (header := sources.get(each.folder / value)):
                words[at : at + 2] = "-include", str(header)
        return replace(each, words=tuple(words))

    return list(map(resolved, found))
