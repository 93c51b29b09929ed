"""Builds and runs the user's program around an instrumented file, without touching their folder."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.compiler import first_error
from loopwright.measure.toolchain import BuildFailed, Toolchain, write_new
from loopwright.sandbox import Limits, Outcome

MAX_OUTPUT_BYTES = 256 << 20
MAX_BUILD_SECONDS = 1800.0
MAX_TREE_BYTES, MAX_TREE_FILES = 2 << 30, 100_000
_LINKED_BYTES = 16 << 20  # a larger file is taken for data, and linked rather than copied
_BUILT = (".o", ".a", ".so")


@dataclass(frozen=True, slots=True)
class UserProgram:
    toolchain: Toolchain
    command: list[str]
    cwd: Path

    def run(self, seconds: float) -> Outcome:
        environment = {"OMP_NUM_THREADS": str(self.toolchain.threads)}
        limits = Limits(max(seconds, 0.05), MAX_OUTPUT_BYTES)
        return self.toolchain.runner.run(
            self.command, cwd=self.cwd, limits=limits, env=environment, keep_output=False
        )


def own_main(toolchain: Toolchain, instrumented: bytes, folder: Path, seconds: float) -> UserProgram:
    """The file as a program by itself. Further sources and libraries may be named among the flags."""
    source, binary, compiler = (
        toolchain.folder / "program.c",
        toolchain.folder / "program",
        toolchain.compiler,
    )
    write_new(source, instrumented)
    # The file's own folder comes first, as it would if the file were compiled where it is.
    inputs = ["-iquote", str(folder), *compiler.preprocessor_flags, str(source), *compiler.link_flags, "-lm"]
    outcome = compiler.run(toolchain.runner, [*inputs, "-o", str(binary)], Limits(seconds))
    if outcome.status != "ok":
        raise BuildFailed(first_error(outcome).split("): ")[-1])
    return UserProgram(toolchain, [str(binary)], compiler.cwd)


def by_commands(
    toolchain: Toolchain,
    instrumented: bytes,
    file: Path,
    build: str | None,
    run: str,
    has_main: bool,
    copied: bool = False,
) -> UserProgram:
    """Works in a copy of the current folder, unless that is `copied` already.

    Without `build`, the file's own program is put there.
    """
    root = toolchain.compiler.cwd.resolve()
    copy = root if copied else toolchain.folder / "tree"
    if not file.resolve().is_relative_to(root):
        raise InputError(
            "--build and --run work in a copy of the current folder, which does not hold this file", str(file)
        )
    if not copied:
        copy_tree(root, copy)
    write_new(copy / file.resolve().relative_to(root), instrumented)

    def shell(command: str) -> list[str]:
        return ["/bin/sh", "-c", moved(command, root, copy)]

    if build:
        outcome = toolchain.runner.run(
            shell(build), cwd=copy, limits=Limits(MAX_BUILD_SECONDS, MAX_OUTPUT_BYTES), keep_output=False
        )
        if outcome.status != "ok":
            raise InputError(f"the --build command {outcome.describe()}: {first_error(outcome)}")
    elif has_main:
        try:
            binary = own_main(toolchain, instrumented, file.parent, MAX_BUILD_SECONDS).command[0]
        except BuildFailed as failure:
            raise InputError(
                f"the file does not build by itself ({failure}); give --build", file.name
            ) from None
        for name in {file.stem, "a.out"}:
            if not (copy / name).is_dir():
                (copy / name).unlink(missing_ok=True)
                shutil.copy2(binary, copy / name)
    return UserProgram(toolchain, shell(run), copy)


def moved(command: str, root: Path, copy: Path) -> str:
    """With the paths that lead to the user's folder, or into it, leading to the copy."""
    return re.sub(rf"""{re.escape(str(root))}(?![^/\s'";&|):])""", lambda _: str(copy), command)


def copy_tree(root: Path, copy: Path) -> None:
    files = size = 0
    for folder, folders, names in os.walk(root):
        here, there = Path(folder), copy / Path(folder).relative_to(root)
        there.mkdir(parents=True)
        links = [name for name in folders if name.startswith(".") or (here / name).is_symlink()]
        folders[:] = [name for name in folders if name not in links and not copy.is_relative_to(here / name)]
        for name in links + names:
            original = here / name
            if original.is_symlink():
                target = original.resolve()
                (there / name).symlink_to(
                    copy / target.relative_to(root) if target.is_relative_to(root) else target
                )
            elif not original.is_file() or not os.access(original, os.R_OK) or _is_data(original):
                (there / name).symlink_to(original)
            else:
                files, size = files + 1, size + original.stat().st_size
                if files > MAX_TREE_FILES or size > MAX_TREE_BYTES:
                    limits = f"{MAX_TREE_FILES} files and {MAX_TREE_BYTES >> 30} GiB"
                    raise InputError(f"the current folder is beyond what can be copied: {limits}")
                shutil.copy2(original, there / name)


def _is_data(path: Path) -> bool:
    return path.stat().st_size > _LINKED_BYTES and path.suffix not in _BUILT and not os.access(path, os.X_OK)
