"""Packs a request for a server: the file, its local headers, and flags that mean the same there."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loopwright.cli.files import read_source
from loopwright.errors import InputError
from loopwright.frontend.compiler import Compiler
from loopwright.measure.machine import COMPILER_NAME, identity, predefined
from loopwright.sandbox import Runner
from loopwright.service.policy import admit_options
from loopwright.tuning.opening import asked_compiler, read_program
from loopwright.tuning.request import Options, Request

_FOLDER_FLAGS = ("-iquote", "-I", "-isystem", "-idirafter")  # in the order that they are searched
_VARIABLES = {"CPATH": "-I", "C_INCLUDE_PATH": "-isystem"}
_FILE_FLAGS = ("-include", "-imacros")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_MARKER = re.compile(r'^# \d+ "((?:[^"\\]|\\.)*)"', re.MULTILINE)
_EXTENSION = re.compile(r"__(S?SSE|AVX|AMX|FMA|BMI|F16C|GFNI|VAES|ARM_FEATURE)\w*")
# These change neither what a loop computes nor the code of its body.
_HARMLESS = re.compile(
    r"""-g.* | -pipe | -pg | --coverage | --param=ssp-buffer-size=\d+ | -m(no-)?omit-leaf-frame-pointer
    | -f(no-)?( (function|data)-sections | visibility.* | \w+-prefix-map=.* | plt | exceptions | ident | lto.*
    | (asynchronous-)?unwind-tables | semantic-interposition | stack-(clash-protection|protector.*|usage)
    | cf-protection.* | sanitize.* | profile-arcs | test-coverage | color-diagnostics | message-length=\d+
    | max-errors=\d+ | fat-lto-objects | use-ld=\w+ )""",
    re.VERBOSE,
)
_ELSEWHERE = ".external"  # in the job's folder, for headers that lie outside the file's own tree


@dataclass(frozen=True, slots=True)
class Parcel:
    name: str  # of the source, in the job's folder
    files: dict[str, bytes]
    options: Options
    dropped: tuple[str, ...]  # flags


def runnable_here(request: Request, runner: Runner) -> Request:
    """The compiler and the processor that were asked for are the target's, and may not be this machine's."""
    compiler, options = asked_compiler(request), request.options
    if not shutil.which(request.cwd / compiler.command[0]) and not shutil.which(compiler.command[0]):
        options = replace(options, cc="cc") if COMPILER_NAME.fullmatch(options.cc) else options
        compiler = asked_compiler(replace(request, options=options))
    if chosen := [flag for flag in compiler.code_flags if flag.startswith("-m") and flag != "-march=native"]:
        wanted = predefined([*compiler.command, *chosen], runner, request.cwd)
        present = predefined([*compiler.command, "-march=native"], runner, request.cwd) or {}
        if wanted is None or any(_EXTENSION.fullmatch(macro) for macro in wanted.keys() - present.keys()):
            others = (word for word in shlex.split(options.cflags) if word not in chosen)
            options = replace(options, cflags=shlex.join([*others, "-march=native"]))
    return replace(request, options=options)


def pack(request: Request, here: Request, runner: Runner) -> Parcel:
    """`here` is the request as this machine can compile it."""
    compiler, file = asked_compiler(request), request.folder / Path(request.name).name
    code_flags, dropped = _admitted(compiler.code_flags)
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
    headers = _with_other_branches(file, request.source, local, folders)
    anchors = [request.cwd] * file.is_relative_to(request.cwd) + folders
    layout = _Layout(file, [*anchors, *(step for path in headers for step in _steps(path))])
    files = {layout.place(path): content for path, content in headers.items() if _plain(path) != file}
    # A path such as `src/../include` needs its first folder to be there, if only as an empty one.
    needed = {layout.place(step) for path in headers for step in _steps(path)} - {"."}
    empty = [f for f in needed if not any(name.startswith(f"{f}/") for name in (*files, layout.place(file)))]
    files |= {f"{folder}/.keep": b"" for folder in sorted(empty)}
    words = list(code_flags)
    for flag, value, path in flags:
        if flag in ("-D", "-U"):
            words.append(flag + value)
        elif flag in _FILE_FLAGS:
            words += [flag, layout.place(path) if path in headers else value]
        elif path.is_dir():
            words += [flag, layout.place(path)]
    options = replace(
        request.options,
        cc=_server_name(compiler, runner),
        cflags=shlex.join(words),
        include_dirs=(),
        defines=(),
        build=None,
        run=None,
    )
    return Parcel(layout.place(file), files, options, tuple(dropped))


class _Layout:
    """Each tree of folders keeps its shape, so that `../x.h` leads to the same file."""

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
    """Without `..`, which is resolved by name, as it will be in a folder that has no links."""
    return Path(os.path.normpath(path))


def _steps(path: Path) -> list[Path]:
    """The folders that a file's path passes through around each `..`, and the one that it ends in."""
    turns = [part for part in path.parents if part.name == ".."]
    return [path.parent, *turns, *(turn.parent for turn in turns)]


def _admitted(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    kept: list[str] = []
    dropped: list[str] = []
    refused: list[str] = []
    for flag in shlex.split(shlex.join(flags).replace("--param ", "--param=")):
        try:
            admit_options(Options(cflags=shlex.quote(flag)))
            kept.append(flag)
        except InputError:
            (dropped if _HARMLESS.fullmatch(flag) else refused).append(flag)
    if refused:
        raise InputError(
            f"a server does not accept {' '.join(refused)}, and without that it might tune other code than"
            " you build; take it out of the flags, or tune locally"
        )
    return kept, dropped


def _pairs(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter([part for word in flags for part in (word.split(",")[1:] if word[:4] == "-Wp," else [word])])
    for word in words:
        if flag := next((f for f in (*_FOLDER_FLAGS, *_FILE_FLAGS, "-D", "-U") if word.startswith(f)), None):
            yield flag, word.removeprefix(flag) or next(words, "")


def _server_name(compiler: Compiler, runner: Runner) -> str:
    named = re.search(rf"(?:^|[/-])({COMPILER_NAME.pattern})$", compiler.command[-1])
    if named:
        return named[1]
    if macros := predefined(compiler.command, runner, compiler.cwd):
        return identity(macros)[0]
    raise InputError(
        f"a server has no compiler {compiler.command[0]!r}; choose cc, gcc, clang, gcc-N or clang-N"
    )


def _system_folders(compiler: Compiler, runner: Runner) -> list[Path]:
    """Those that the compiler searches unasked."""
    variables = ("env", *(f"--unset={name}" for name in _VARIABLES))
    plain = replace(compiler, command=(*variables, *compiler.command), code_flags=())
    said = plain.run(runner, ["-E", "-v", "-x", "c", os.devnull]).stderr.decode(errors="replace")
    listed = said.partition("search starts here:")[2].partition("End of search list")[0]
    return [_plain(Path(line.strip())) for line in listed.splitlines() if line.startswith(" ")]


def _read_files(request: Request, runner: Runner) -> list[Path]:
    """What the compiler reads besides the file itself, by the paths that it takes."""
    compiler = asked_compiler(request)
    with runner.scratch() as scratch:
        copy = scratch / "input.c"
        copy.write_bytes(request.source)
        outcome = compiler.run(
            runner, ["-E", *compiler.preprocessor_flags, "-iquote", str(request.folder), str(copy)]
        )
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
    file: Path, source: bytes, read: Sequence[Path], folders: Sequence[Path]
) -> dict[Path, bytes]:
    """The target may take another branch of an `#if`, so headers that are only mentioned go along too."""
    contents = {file: source} | {path: read_source(path) for path in read}
    pending, followed = list(contents), set(map(_plain, contents))
    while pending:
        path = pending.pop()
        for match in _INCLUDE.finditer(contents[path]):
            name = Path(os.fsdecode(match[1]))
            if name.is_absolute() and name in read:
                cause = f"a server cannot follow the absolute path {name}; include it by its name, with -I"
                raise InputError(cause, str(path), contents[path].count(b"\n", 0, match.start()) + 1)
            candidates = () if name.is_absolute() else (folder / name for folder in (path.parent, *folders))
            found = next(filter(os.path.isfile, candidates), None)
            if found and found not in contents and b"\0" not in (content := read_source(found)):
                contents[found] = content
                pending += [found] * (_plain(found) not in followed)
                followed.add(_plain(found))
    return contents
