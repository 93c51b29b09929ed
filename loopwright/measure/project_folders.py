"""Finds the folders that a user's build and run commands work in."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from loopwright.sandbox import Scope
from loopwright.sandbox.views.copying import FOR_A_BUILD
from loopwright.sandbox.views.view import temporary_folders

CMAKE_CACHE = "CMakeCache.txt"
_BUILD_FILES = (CMAKE_CACHE, "Makefile", "makefile", "GNUmakefile", "build.ninja")
_CMAKE_SOURCE = re.compile(r"^CMAKE_HOME_DIRECTORY:\w+=(.+)$", re.MULTILINE)
_OPTION = re.compile(r"^(?:[\w-]+=|-[A-Za-z](?=[./~]))")  # as in --out=/data/x or -C../build


def project_scope(cwd: Path, commands: Sequence[str], sources: Sequence[Path] = ()) -> Scope:
    """The project is `cwd`, the folders of its `sources`, and the build folders that the commands name."""
    named = {_folder_of(cwd, _OPTION.sub("", word)) for command in commands for word in _words(command)}
    builds = {folder for folder in named if any(os.path.isfile(folder / name) for name in _BUILD_FILES)}  # noqa: PTH113
    project = {cwd, *sources, *builds}
    for folder in list(project):
        with contextlib.suppress(OSError):
            found = _CMAKE_SOURCE.search(os.fsdecode((folder / CMAKE_CACHE).read_bytes()))
            if found and Path(found[1]).is_dir():
                project.add(Path(found[1]).resolve())
    nearby = named - project - temporary_folders()
    return Scope(cwd, tuple(sorted(project)), tuple(sorted(nearby)), allowance=FOR_A_BUILD)


def build_logs(command: str, scope: Scope) -> Iterator[Path]:
    """Creates the logs that a build command names, as in `make > /tmp/build.log`, which outlast the view.

    Only a new file in a temporary folder, outside the project, is taken for a log.
    """
    for operator, word in pairwise(_words(command)):
        if operator in (">", ">>") and (path := Path(word)).is_absolute():
            path = Path(os.path.realpath(path))
            if not temporary_folders().isdisjoint(path.parents) and set(scope.project).isdisjoint(
                path.parents
            ):
                with contextlib.suppress(OSError):
                    path.touch(exist_ok=False)
                    yield path


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(map(os.path.expandvars, lexer))
    except ValueError:  # the shell will say what is wrong
        return []


def _folder_of(cwd: Path, word: str) -> Path:
    """The folder that the word names, or else the nearest one around that path."""
    path = Path(os.path.realpath(cwd / os.path.expanduser(word)))  # noqa: PTH111 (Path's raises for ~nobody-known)
    return next(filter(os.path.isdir, (path, *path.parents)))
