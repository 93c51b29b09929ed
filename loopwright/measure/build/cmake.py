"""A port's CMakeLists.txt: one static library, for a project to add as a subdirectory and link."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

_PATH_FLAGS = ("-iquote", "-I", "-isystem", "-idirafter", "-include", "-imacros")
_LISTS = """\
# In your project, in place of {file}:
#     add_subdirectory(THIS_FOLDER)
#     target_link_libraries(YOUR_PROGRAM PRIVATE {target})
cmake_minimum_required(VERSION 3.18)
project({target} C)

set(port {target})
add_library(${{port}} STATIC)
set_target_properties(${{port}} PROPERTIES POSITION_INDEPENDENT_CODE ON LINKER_LANGUAGE C)
target_include_directories(${{port}} INTERFACE "${{CMAKE_CURRENT_SOURCE_DIR}}")
target_link_libraries(${{port}} PUBLIC m)
{host}
{platform}
"""
_HOST = """
# With the flags that it was ported for.
target_sources(${{port}} PRIVATE {file})
set_source_files_properties({file} PROPERTIES LANGUAGE C COMPILE_OPTIONS
    "{flags}")
"""


def target_name(stem: str, platform: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', stem)}_{platform}"


def _escaped(word: str) -> str:
    """Escapes a word as one element of a CMake list, within a quoted argument."""
    return re.sub(r'([\\"$;])', r"\\\1", word.replace("\n", " "))


def _anchored(flags: Sequence[str], own: Iterable[str]) -> list[str]:
    """Makes paths into the port's folder absolute, since CMake compiles in another folder."""
    words, held = list(map(_escaped, flags)), set(own)
    for at, (flag, path) in enumerate(pairwise(flags), 1):
        is_folder = flag in _PATH_FLAGS[:-2]
        if flag in _PATH_FLAGS and not path.startswith("/") and (is_folder or path in held):
            words[at] = "${CMAKE_CURRENT_SOURCE_DIR}/" + words[at]
    return words


def cmake_lists(
    target: str, file: str, flags: Sequence[str] | None, headers: Iterable[str], platform: str
) -> str:
    """`flags` are None for a file that is a bare loop, and so is not compiled."""
    host = "" if flags is None else _HOST.format(file=file, flags=";".join(_anchored(flags, headers)))
    return _LISTS.format(file=file, target=target, host=host, platform=platform.strip("\n"))
