"""Gathers a file's local headers, and the flags that find them, so that it compiles in another folder."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import Compiler
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import asked_compiler, read_program
from loopwright.tuning.request import Request

_FOLDER_FLAGS = ("-iquote", "-I", "-isystem", "-idirafter")  # in the order that they are searched
_VARIABLES = {"CPATH": "-I", "C_INCLUDE_PATH": "-isystem"}
_FILE_FLAGS = ("-include", "-imacros")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_MARKER = re.compile(r'^# \d+ "((?:[^"\\]|\\.)*)"', re.MULTILINE)
_ELSEWHERE = ".external"  # in the job's folder, for headers that lie outside the file's own tree


@dataclass(frozen=True, slots=True)
class GatheredHeaders:
    name: str  # of the source, in the new folder
    files: dict[str, bytes]  # without the source
    build_flags: tuple[tuple[str, ...], ...]  # for the preprocessor, in each of the request's builds

    @property
    def flags(self) -> tuple[str, ...]:
        return self.build_flags[0]


class _Build(NamedTuple):
    flags: list[tuple[str, str, Path]]  # each with its value, and that value as a path
    folders: list[Path]
    headers: dict[Path, bytes]


def gather(request: Request, here: Request, runner: Runner, tops: Sequence[Path] = ()) -> GatheredHeaders:
    """Collects the file's headers, keeping the file's path relative to one of `tops`.

    `here` is the request as this machine can compile it. Submitted code, which is what a confined runner
    runs, gets nothing from outside its own folder.
    """
    file = request.folder / Path(request.name).name
    builds = [
        _read_build(*pair, runner) for pair in zip(request.each_build(), here.each_build(), strict=True)
    ]
    folders = [folder for build in builds for folder in build.folders]
    headers = {path: content for build in builds for path, content in build.headers.items()}
    anchors = [top for top in tops if file.is_relative_to(top)] + folders
    layout = _Layout(file, [*anchors, *(step for path in headers for step in _steps(path))])
    files = {
        layout.place(path): _with_relative_includes(path, headers, layout)
        for path in headers
        if _plain(path) != file
    }
    # A path such as `src/../include` needs its first folder to be there, if only as an empty one.
    needed = {layout.place(step) for path in headers for step in _steps(path)} - {"."}
    empty = [f for f in needed if not any(name.startswith(f"{f}/") for name in (*files, layout.place(file)))]
    files |= {f"{folder}/.keep": b"" for folder in sorted(empty)}
    return GatheredHeaders(layout.place(file), files, tuple(_placed_flags(build, layout) for build in builds))


def _read_build(request: Request, here: Request, runner: Runner) -> _Build:
    compiler, file = asked_compiler(request), request.folder / Path(request.name).name
    system = _system_folders(asked_compiler(here), runner)
    inherited = [
        (flag, f) for name, flag in _VARIABLES.items() for f in os.environ.get(name, "").split(":") if f
    ]
    pairs = (*_pairs(compiler.preprocessor_flags), *inherited)
    flags = [(flag, value, request.cwd / value) for flag, value in pairs]
    flags = [(flag, value, path) for flag, value, path in flags if _plain(path) not in system]
    folders = [
        path for wanted in _FOLDER_FLAGS for flag, _, path in flags if flag == wanted and path.is_dir()
    ]
    local = [path for path in _read_files(here, runner) if _is_local(path, system, [file.parent, *folders])]
    within = request.cwd.resolve() if runner.confined else None
    return _Build(flags, folders, _with_other_branches(file, request.source, local, folders, within))


def _placed_flags(build: _Build, layout: "_Layout") -> tuple[str, ...]:
    words: list[str] = []
    for flag, value, path in build.flags:
        if flag in ("-D", "-U"):
            words.append(flag + value)
        elif flag in _FILE_FLAGS:
            words += [flag, layout.place(path) if path in build.headers else value]
        elif path.is_dir():
            words += [flag, layout.place(path)]
    return tuple(words)


def _with_relative_includes(header: Path, headers: Mapping[Path, bytes], layout: "_Layout") -> bytes:
    """Generated headers, such as CMake's precompiled one, include others by their absolute paths."""

    def relative(match: re.Match[bytes]) -> bytes:
        name = Path(os.fsdecode(match[1]))
        if not name.is_absolute() or name not in headers:
            return match[0]
        path = os.path.relpath(layout.place(name), Path(layout.place(header)).parent)
        return b'#include "%s"' % os.fsencode(path)

    return _INCLUDE.sub(relative, headers[header])


class _Layout:
    """Places files in the new folder. Each tree keeps its shape, so that `../x.h` leads to the same file."""

    def __init__(self, file: Path, folders: Iterable[Path]) -> None:
        plain = list(dict.fromkeys(map(_plain, (file.parent, *folders))))
        tops = [folder for folder in plain if not any(other in folder.parents for other in plain)]
        tops.sort(key=lambda top: not file.is_relative_to(top))
        self._places = {top: Path(_ELSEWHERE, str(at)) if at else Path() for at, top in enumerate(tops)}

    def place(self, path: Path) -> str:
        path = _plain(path)
        top = next(top for top in self._places if path.is_relative_to(top))
        return str(self._places[top] / path.relative_to(top))


def _plain(path: Path) -> Path:
    """Resolves `..` by name, as it will be resolved in a folder that has no links."""
    return Path(os.path.normpath(path))


def _steps(path: Path) -> list[Path]:
    """The folders that a file's path passes through around each `..`, and the one that it ends in."""
    turns = [part for part in path.parents if part.name == ".."]
    return [path.parent, *turns, *(turn.parent for turn in turns)]


def _pairs(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter([part for word in flags for part in (word.split(",")[1:] if word[:4] == "-Wp," else [word])])
    for word in words:
        if flag := next((f for f in (*_FOLDER_FLAGS, *_FILE_FLAGS, "-D", "-U") if word.startswith(f)), None):
            yield flag, word.removeprefix(flag) or next(words, "")


def _system_folders(compiler: Compiler, runner: Runner) -> list[Path]:
    """The folders that the compiler searches by default."""
    variables = ("env", *(f"--unset={name}" for name in _VARIABLES))
    plain = replace(compiler, command=(*variables, *compiler.command), code_flags=())
    said = plain.run(runner, ["-E", "-v", "-x", "c", os.devnull]).stderr.decode(errors="replace")
    listed = said.partition("search starts here:")[2].partition("End of search list")[0]
    return [_plain(Path(line.strip())) for line in listed.splitlines() if line.startswith(" ")]


def _read_files(request: Request, runner: Runner) -> list[Path]:
    """The files that the compiler reads besides the source, by the paths that it uses."""
    compiler = asked_compiler(request)
    with runner.scratch() as scratch:
        copy = scratch / "input.c"
        copy.write_bytes(request.source)
        arguments = ["-E", *compiler.preprocessor_flags, "-iquote", str(request.folder), str(copy)]
        outcome = compiler.run(runner, arguments)
    if outcome.status != "ok":
        read_program(request, runner)  # which raises the error as a local job would
    names = dict.fromkeys(_MARKER.findall(os.fsdecode(outcome.stdout)))
    paths = (request.cwd / re.sub(r"\\(.)", r"\1", name) for name in names)
    return [path for path in paths if path.is_file()]


def _is_local(path: Path, system: Sequence[Path], named: Sequence[Path]) -> bool:
    """A folder such as /usr/include/libpng is searched only where it is named, so its headers go along."""
    within = [folder for folder in (*system, *map(_plain, named)) if _plain(path).is_relative_to(folder)]
    return not within or max(within, key=lambda folder: len(folder.parts)) not in system


def _with_other_branches(
    file: Path, source: bytes, read: Sequence[Path], folders: Sequence[Path], within: Path | None
) -> dict[Path, bytes]:
    """Adds headers that are only mentioned, since the target may take another branch of an `#if`."""

    def allowed(path: Path) -> bool:
        is_file = os.path.isfile(path)  # noqa: PTH113 (Path.is_file can raise)
        return is_file and (within is None or path.resolve().is_relative_to(within))

    contents = {file: source} | {path: _content(path) for path in read if allowed(path)}
    pending, followed = list(contents), set(map(_plain, contents))
    while pending:
        path = pending.pop()
        for match in _INCLUDE.finditer(contents[path]):
            name = Path(os.fsdecode(match[1]))
            if path == file and name.is_absolute() and name in read:
                cause = (
                    f"the absolute path {name} cannot be followed elsewhere; include it by its name, with -I"
                )
                raise InputError(cause, str(path), contents[path].count(b"\n", 0, match.start()) + 1)
            candidates = () if name.is_absolute() else (folder / name for folder in (path.parent, *folders))
            found = next(filter(allowed, candidates), None)
            if found and found not in contents and b"\0" not in (content := _content(found)):
                contents[found] = content
                if _plain(found) not in followed:
                    pending.append(found)
                followed.add(_plain(found))
    return contents


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", str(path)) from None
