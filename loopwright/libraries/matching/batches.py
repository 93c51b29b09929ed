"""Builds many tests of matches with one start of the compiler's driver and of the linker."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.frontend.source.compiler import first_error
from loopwright.ir.outline import Outline
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import FLAGS, BuildFailed, Library, Toolchain, write_new

_SHARED = ("-O0", "-fPIC", "-pipe", "-shared", "-nostartfiles", "-s", "-Wl,--build-id=none,-z,norelro")


@dataclass(frozen=True, slots=True)
class Built:
    setup: Library
    original: Library
    patched: Library


def unit(outline: Outline, setup: str, original: str, patched: str) -> str:
    """Joins a test's parts. `setup` is a generator's source, which has the nest's context in it."""
    return setup + units.nests_unit(outline, [original, patched]).removeprefix(units.context(outline))


def _numbered(source: str, at: int) -> str:
    def number(found: re.Match[str]) -> str:
        return f"{found[1]}{2 * at + int(found[2]) if found[2] else at}("

    return re.sub(r"\b(loopwright_(?:setup|entry|nest))([01]?)\(", number, source)


def build(toolchain: Toolchain, sources: Sequence[str]) -> list[Built | BuildFailed]:
    """Each source is a `unit`. Where they cannot be built together, they are built in halves."""
    folder, files = toolchain.subfolder(), list[str]()
    for at, source in enumerate(sources):
        write_new(file := folder / f"unit{at}.c", _numbered(source, at).encode("latin-1"))
        files.append(str(file))
    arguments = [*FLAGS["quick"], *_SHARED, *files, "-lm", "-o", str(folder / "tests.so")]
    outcome = toolchain.compiler.run(toolchain.runner, arguments)
    if outcome.status == "ok":
        whole = Library(f"{folder.name}/tests.so", "")
        return [Built(*map(whole.member, (at, 2 * at, 2 * at + 1))) for at in range(len(sources))]
    if half := len(sources) // 2:
        return [*build(toolchain, sources[:half]), *build(toolchain, sources[half:])]
    return [BuildFailed(first_error(outcome).split("error: ")[-1])]
