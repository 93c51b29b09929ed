"""Packs a request for a server: the file, its local headers, and flags that mean the same there."""

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import Compiler
from loopwright.measure.machine import COMPILER_NAME, identity, predefined_macros
from loopwright.sandbox import Runner
from loopwright.service.access.policy import admit_options
from loopwright.tuning.headers import gather
from loopwright.tuning.load_source import asked_compiler
from loopwright.tuning.request import Options, Request, build_options

_EXTENSION = re.compile(r"__(S?SSE|AVX|AMX|FMA|BMI|F16C|GFNI|VAES|ARM_FEATURE)\w*")
# These flags change neither what a loop computes nor the code of its body.
_HARMLESS = re.compile(
    r"""-[gW].* | -pipe | -pg | --coverage | --param=ssp-buffer-size=\d+ | -m(no-)?omit-leaf-frame-pointer
    | -f(no-)?( (function|data)-sections | visibility.* | \w+-prefix-map=.* | plt | exceptions | ident | lto.*
    | (asynchronous-)?unwind-tables | semantic-interposition | stack-(clash-protection|protector.*|usage)
    | cf-protection.* | sanitize.* | profile-arcs | test-coverage | color-diagnostics | message-length=\d+
    | max-errors=\d+ | fat-lto-objects | use-ld=\w+ )""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class SourceBundle:
    name: str  # of the source, in the job's folder
    files: dict[str, bytes]
    options: Options
    dropped: tuple[str, ...]  # harmless flags that a server does not accept


def runnable_here(request: Request, runner: Runner) -> Request:
    """Replaces a compiler or a -m flag that this machine lacks; the user chose those for the target."""
    builds = [_runnable_build(build, runner) for build in request.each_build()]
    return replace(request, options=replace(request.options, **build_options(builds)))


def _runnable_build(request: Request, runner: Runner) -> tuple[str, str]:
    compiler, options = asked_compiler(request), request.options
    if not shutil.which(request.cwd / compiler.command[0]) and not shutil.which(compiler.command[0]):
        options = replace(options, cc="cc") if COMPILER_NAME.fullmatch(options.cc) else options
        compiler = asked_compiler(replace(request, options=options))
    if chosen := [flag for flag in compiler.code_flags if flag.startswith("-m") and flag != "-march=native"]:
        wanted = predefined_macros([*compiler.command, *chosen], runner, request.cwd)
        present = predefined_macros([*compiler.command, "-march=native"], runner, request.cwd) or {}
        if wanted is None or any(_EXTENSION.fullmatch(macro) for macro in wanted.keys() - present.keys()):
            others = (word for word in shlex.split(options.cflags) if word not in chosen)
            options = replace(options, cflags=shlex.join([*others, "-march=native"]))
    return options.cc, options.cflags


def pack(request: Request, here: Request, runner: Runner) -> SourceBundle:
    """`here` is the request as this machine can compile it."""
    gathered = gather(request, here, runner, [request.cwd])
    builds, dropped = [], []
    for build, preprocessor_flags in zip(request.each_build(), gathered.build_flags, strict=True):
        compiler = asked_compiler(build)
        code_flags, harmless = _split_flags([*compiler.code_flags, *compiler.warning_flags])
        builds.append((_server_name(compiler, runner), shlex.join([*code_flags, *preprocessor_flags])))
        dropped += [flag for flag in harmless if flag not in dropped]
    options = replace(
        request.options, **build_options(builds), include_dirs=(), defines=(), build=None, run=None
    )
    return SourceBundle(gathered.name, gathered.files, options, tuple(dropped))


def _split_flags(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags that a server accepts, and harmless ones that are dropped. Any other raises InputError."""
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


def _server_name(compiler: Compiler, runner: Runner) -> str:
    named = re.search(rf"(?:^|[/-])({COMPILER_NAME.pattern})$", compiler.command[-1])
    if named:
        return named[1]
    if macros := predefined_macros(compiler.command, runner, compiler.cwd):
        return identity(macros)[0]
    raise InputError(
        f"a server has no compiler {compiler.command[0]!r}; choose cc, gcc, clang, gcc-N or clang-N"
    )
