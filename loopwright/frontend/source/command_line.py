"""Reads the command line of gcc or clang into options, each in one spelling."""

import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from loopwright.errors import InputError

Option = tuple[str, ...]  # a flag, with its value if that is a word of its own; or an input file

_INCLUDE_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
_FORCED_HEADERS = ("-include", "-imacros")
PREPROCESSING = (*_INCLUDE_FOLDERS, *_FORCED_HEADERS, "-D", "-U")
_WITH_PATH = (*_INCLUDE_FOLDERS, "-include-pch", "-isysroot", "-iprefix", "-ivfsoverlay", "-B", "-L", "-T")
_WITH_VALUE = {
    *(*PREPROCESSING, *_WITH_PATH, "-iwithprefix", "-iwithprefixbefore", "-imultilib", "-l", "-u", "-z"),
    *("-o", "-x", "-MF", "-MT", "-MQ", "-MJ", "-aux-info", "-dumpdir", "-dumpbase", "-dumpbase-ext"),
    *("-dependency-file", "--serialize-diagnostics", "-mllvm", "--param", "-target", "-arch", "--config"),
    *("-Xclang", "-Xpreprocessor", "-Xassembler", "-Xlinker"),
}
_JOINED_PATH = re.compile(
    r"""(--sysroot | --gcc-toolchain | -resource-dir | -specs | -fplugin | -fpass-plugin | -fauto-profile
    | -fprofile-(?:instr-|sample-)?use | -fprofile-list | -fsanitize-(?:ignore|black)list) = (.+)""",
    re.VERBOSE,
)
# Each takes its value after `=` or as the next word.
_SYNONYMS = {
    "--include-directory": "-I",
    "--include-directory-after": "-idirafter",
    "--include": "-include",
    "--imacros": "-imacros",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--output": "-o",
    "--language": "-x",
    "--library-directory": "-L",
    "--sysroot": "--sysroot=",
    "--std": "-std=",
    "--specs": "-specs=",
    "-resource-dir": "-resource-dir=",
}
_RESPONSE_WORD = re.compile(r"""(?:\\.|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s\\])+""", re.DOTALL)
_QUOTING = re.compile(r"""\\(.)|'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def options(words: Iterable[str], folder: Path) -> list[Option]:
    """The options of a compiler that runs in `folder`, with response files read in.

    Options that are passed on to the preprocessor (by -Wp, -Xpreprocessor or -Xclang) come last, as the
    preprocessor gets them. A precompiled header is replaced by its source, since it is valid only for the
    flags that it was built with.
    """
    direct: list[Option] = []
    for_preprocessor: list[str] = []
    for_clang: list[str] = []
    for option in _grouped(_with_response_files(words, folder)):
        if option[0].startswith("-Wp,"):
            for_preprocessor += option[0].split(",")[1:]
        elif option[0] == "-Xpreprocessor":
            for_preprocessor.append(option[1])
        elif option[0] == "-Xclang":
            for_clang.append(option[1])
        else:
            direct.append(option)
    # The preprocessor's own -MD takes the name of a file, which the driver's does not.
    direct += _grouped("-MF" if word in ("-MD", "-MMD") else word for word in for_preprocessor)
    for option in _grouped(for_clang):
        if option[0].startswith(PREPROCESSING) or option[0] in ("-dependency-file", "-MT"):
            direct.append(option)
        elif option[0] not in ("-emit-pch", "-fno-pch-timestamp"):
            direct += [("-Xclang", word) for word in option]
    return _without_precompiled_headers(direct, folder)


def with_absolute_path(option: Option, folder: Path) -> Option:
    """The option with its path made absolute, so that it means the same in any folder."""
    flag, *value = option
    if not flag.startswith("-"):
        return (str(folder / flag),)
    if found := _JOINED_PATH.fullmatch(flag):
        installed = found[1] in ("-specs", "-fplugin") and not (folder / found[2]).exists()
        return option if installed else (f"{found[1]}={folder / found[2]}",)
    name = next((name for name in (*_WITH_PATH, *_FORCED_HEADERS) if flag.startswith(name)), None)
    if name is None or flag == "-I-":
        return option
    path = value[0] if value else flag.removeprefix(name)
    searched_for = name in (*_FORCED_HEADERS, "-T") and not (folder / path).exists()
    if searched_for or path.startswith(("=", "$SYSROOT")):
        return option
    absolute = os.path.join(folder, path)  # noqa: PTH118 (a Path would lose the last slash of a prefix)
    return (flag, absolute) if value else (name + absolute,)


def for_this_machine(command: Sequence[str], flags: Sequence[str]) -> list[str]:
    """On Arm, clang before 15 refuses `-march=native`. Every clang takes `-mcpu=native` there."""
    programs = (os.path.realpath(shutil.which(word) or word) for word in command)
    if platform.machine() != "aarch64" or not any("clang" in Path(each).name for each in programs):
        return list(flags)
    others = [flag for flag in flags if flag != "-march=native"]
    # The new flag goes first, so that a processor that the user names still wins.
    return ["-mcpu=native", *others] if "-march=native" in flags else others


def _with_response_files(words: Iterable[str], folder: Path, reading: Sequence[Path] = ()) -> Iterator[str]:
    for word in words:
        if not word.startswith("@"):
            yield word
            continue
        path = (folder / word[1:]).resolve()
        if path in reading:
            raise InputError("this response file includes itself", str(path))
        try:
            text = os.fsdecode(path.read_bytes())
        except OSError as error:
            cause = f"this response file of compiler flags cannot be read: {error.strerror}"
            raise InputError(
                f"{cause}; build the project first (with Ninja: -d keeprsp)", str(path)
            ) from None
        if "\0" in text:
            raise InputError("this response file holds a NUL byte; save it as UTF-8", str(path))
        inner = (_QUOTING.sub(_unquoted, found) for found in _RESPONSE_WORD.findall(text))
        yield from _with_response_files(inner, folder, [*reading, path])


def _unquoted(found: re.Match[str]) -> str:
    """In a response file, unlike in a shell, a backslash escapes any character, within quotes too."""
    return found[1] or _ESCAPE.sub(r"\1", found[2] or found[3] or "")


def _grouped(words: Iterable[str]) -> Iterator[Option]:
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if word == "--":
            yield from ((file,) for file in rest)
        elif short := _SYNONYMS.get(name):
            value = value if equals else next(rest, "")
            yield (short + value,) if short.endswith("=") else (short, value)
        elif word in _WITH_VALUE:
            yield word, next(rest, "")
        elif word.startswith("-include"):
            yield "-include", word.removeprefix("-include")
        elif word:
            yield (word,)


def _without_precompiled_headers(given: Sequence[Option], folder: Path) -> list[Option]:
    forced = {folder / option[1] for option in given if option[0] == "-include"}
    first: list[Option] = []
    for option in given:
        if option[0] == "-include-pch":
            header = folder / os.path.splitext(option[1])[0]  # noqa: PTH122 (the name may be empty)
            if header not in forced:
                first.append(("-include", str(header)) if header.is_file() else option)
    others = (option for option in given if not option[0].startswith(("-include-pch", "-fpch-")))
    return [*first, *others]
