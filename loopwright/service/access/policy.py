"""What a server accepts. The sandbox confines a job; these rules refuse the senseless ones early."""

import codecs
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from loopwright.errors import InputError
from loopwright.service.errors import TooLarge
from loopwright.tuning.request import Options

SOURCE_BYTES = 8 << 20  # each file
JOB_BYTES = 32 << 20  # the source and its files together
BLOB_BYTES = 256 << 20
UPLOAD_BYTES = 8 << 30  # all of one user's uploads that have not expired
MAX_FILES = 1000
MAX_TARGETS = 16
MAX_BUDGET = 3600.0
MAX_TOP_K = 1000
MAX_THREADS = 256

_COMPILER = re.compile(r"cc|(gcc|clang)(-\d{1,2})?", re.ASCII)
_DEFINE = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?(=.*)?", re.ASCII)
_SWITCHES = """
    associative-math builtin common cx-limited-range fast-math finite-math-only inline inline-functions
    loop-interchange loop-unroll-and-jam math-errno omit-frame-pointer openmp openmp-simd peel-loops
    pic PIC pie PIE predictive-commoning prefetch-loop-arrays reciprocal-math rounding-math signed-char
    protect-parens signaling-nans signed-zeros slp-vectorize stack-protector stack-protector-strong
    strict-aliasing strict-overflow trapping-math tree-loop-vectorize tree-slp-vectorize tree-vectorize
    unroll-all-loops unroll-loops unsafe-math-optimizations unsigned-char unswitch-loops vectorize wrapv
"""
_PATH_FLAGS = ("-include", "-imacros", "-iquote", "-isystem", "-idirafter")
# Nothing here names a file, loads a plugin, or passes an option on to another program.
_FLAG = re.compile(
    rf"""
    -O([0-3sgz]|fast)? | -g[0-3]? | -w | -ansi | -pedantic(-errors)? | -pthread | -lm
    | -std=(c|gnu)\d[0-9a-z]
    | -m(arch|tune|cpu|fpmath|prefer-vector-width)=\w[\w.+-]*
    | -m(no-)?(s?sse[\w.]*|avx[\w.]*|fma4?|f16c|bmi2?|popcnt|lzcnt) | -m64
    | -f(no-)?({"|".join(_SWITCHES.split())})
    | -f(fp-contract|fp-model|fp-exception-behavior|excess-precision|vect-cost-model)=[a-z-]+
    | -W[a-z][a-z0-9+-]*(=[a-z0-9+=-]+)?
    | -U[A-Za-z_]\w*
    """,
    re.ASCII | re.VERBOSE,
)


def admit_options(options: Options) -> Options:
    """Raises InputError for options that a server refuses. Limits the budget, so that every job ends."""
    refuse_commands(options.build, options.run)
    for build in options.each_build():
        if not _COMPILER.fullmatch(build.cc):
            raise InputError(f"compiler {build.cc!r} is not allowed; choose cc, gcc, clang, gcc-N or clang-N")
        _check_flags(build.cflags)
    for define in options.defines:
        _check_define(define)
    for folder in options.include_dirs:
        _check_path(folder, "include folder")
    for name in (options.function, *options.args):
        if name is not None and not (name and name.isprintable()):
            raise InputError(f"{name!r} is not a name in C")
    for name, most in (("budget", MAX_BUDGET), ("top_k", MAX_TOP_K), ("threads", MAX_THREADS)):
        if (getattr(options, name) or 0) > most:
            raise InputError(f"{name} may be at most {most:g}")
    return replace(options, budget=MAX_BUDGET) if options.seconds > MAX_BUDGET else options


def refuse_commands(build: str | None, run: str | None) -> None:
    if build is not None or run is not None:
        raise InputError("a server never runs 'build' or 'run' commands; give 'args', or a file with a main")


def check_names(source: str, files: Collection[str]) -> None:
    """The names must make a tree of files inside the job's folder."""
    if len(files) > MAX_FILES:
        raise TooLarge(f"a job may have at most {MAX_FILES} files")
    taken: set[PurePosixPath] = set()
    folders = {PurePosixPath()}
    for name in (source, *files):
        path = _check_path(name, "file name")
        if name.endswith("/") or path in folders:
            raise InputError(f"file name {name!r} names a folder")
        if path in taken or not taken.isdisjoint(path.parents):
            raise InputError(f"file name {name!r} clashes with another file of the job")
        taken.add(path)
        folders.update(path.parents)


def check_content(name: str, chunks: Iterable[bytes], *, may_be_empty: bool) -> int:
    """Raises InputError for a file that cannot be C source. Returns the file's size."""
    size, line, blank = 0, 1, True
    for chunk in chunks:
        if (size := size + len(chunk)) > SOURCE_BYTES:
            raise TooLarge(f"a file may be at most {SOURCE_BYTES >> 20} MiB", name)
        if (offset := chunk.find(b"\0")) >= 0:
            raise InputError(
                "this is not C source: it holds a NUL byte", name, line + chunk.count(b"\n", 0, offset)
            )
        line += chunk.count(b"\n")
        blank = blank and not chunk.removeprefix(codecs.BOM_UTF8).strip()
    if blank and not may_be_empty:
        raise InputError("the source is empty", name)
    return size


def check_targets(names: Collection[str], known: Collection[str]) -> None:
    if not 0 < len(set(names)) == len(names) <= MAX_TARGETS:
        raise InputError(f"'targets' must name from 1 to {MAX_TARGETS} targets, each once")
    for name in names:
        if name not in known:
            raise InputError(f"unknown target '{name}'; choose from {', '.join(known)}")


def _check_flags(flags: str) -> None:
    try:
        words = iter(shlex.split(flags))
    except ValueError as error:
        raise InputError(f"cannot split cflags into words: {error}") from error
    for word in words:
        if word.startswith("-D"):
            _check_define(word[2:] or next(words, ""))
        elif word.startswith("-I"):
            _check_path(word[2:] or next(words, ""), "include folder")
        elif word in _PATH_FLAGS:
            _check_path(next(words, ""), f"the path after {word}")
        elif not _FLAG.fullmatch(word):
            raise InputError(f"compiler flag {word!r} is not allowed on a server")


def _check_define(define: str) -> None:
    if not (define.isprintable() and _DEFINE.fullmatch(define)):
        raise InputError(f"define {define!r} is not NAME or NAME=VALUE on one line")


def _check_path(name: str, what: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"{what} {name!r} leaves the job's folder")
    # A compiler reads these first characters as an option, a file of options or its system root.
    if not name or not name.isprintable() or str(path)[0] in "-@=$" or '"' in name or "\\" in name:
        raise InputError(f"{what} {name!r} is not a plain relative path")
    if len(name.encode()) > 255:
        raise InputError(f"{what} {name[:40]!r}... is longer than 255 bytes")
    return path
