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
_PLAIN_PATH = re.compile(r"/[^$`*?[]+")  # absolute, with nothing left for the shell to expand
_OPTION = re.compile(r"^(?:[\w-]+=|-[A-Za-z](?=[./~]))")  # as in --out=/data/x or -C../build


def project_scope(cwd: Path, build: str, run: str, sources: Sequence[Path] = ()) -> Scope:
    """The project is `cwd`, the folders of its `sources`, and the build folders that the commands name.

    The build's logs are created, and shared.
    """
    words = [*_words(build), *_words(run)]
    paths = {_entry_of(cwd, _OPTION.sub("", word)) for word in words}
    named = {path if os.path.isdir(path) else path.parent for path in paths}  # noqa: PTH112
    builds = {folder for folder in named if any(os.path.isfile(folder / name) for name in _BUILD_FILES)}  # noqa: PTH113
    project = {cwd, *sources, *builds}
    for folder in list(project):
        with contextlib.suppress(OSError):
            found = _CMAKE_SOURCE.search(os.fsdecode((folder / CMAKE_CACHE).read_bytes()))
            if found and Path(found[1]).is_dir():
                project.add(Path(found[1]).resolve())
    nearby = named - project - temporary_folders()
    logs = tuple(_create_logs(_words(build), _words(run), project))
    outside = (path for path in sorted(paths - named - set(logs)) if project.isdisjoint(path.parents))
    return Scope(cwd, tuple(sorted(project)), tuple(sorted(nearby)), logs, FOR_A_BUILD, tuple(outside))


def _create_logs(build: Sequence[str], run: Sequence[str], project: set[Path]) -> Iterator[Path]:
    """The logs that a build names, as in `make > /tmp/build.log`, outlast the view.

    A log is a new file in a temporary folder, outside the project, that the commands name for nothing else.
    """
    targets, others = list[str](), list(run)
    for operator, word in pairwise(["", *build]):
        (targets if operator in (">", ">>") else others).append(word)
    for word in filter(_PLAIN_PATH.fullmatch, targets):
        path = Path(os.path.realpath(word))
        is_outside = project.isdisjoint(path.parents) and not temporary_folders().isdisjoint(path.parents)
        if is_outside and not any(Path(word).name in other for other in others):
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


def _entry_of(cwd: Path, word: str) -> Path:
    """The path that a word names, cut off after its first part that does not exist."""
    path = Path(os.path.realpath(cwd / os.path.expanduser(word)))  # noqa: PTH111 (Path's raises for ~nobody-known)
    return next(each for each in (path, *path.parents) if os.path.isdir(each.parent))  # noqa: PTH112
