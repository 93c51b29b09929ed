"""Builds and runs the user's program around an instrumented file, in a private view of their project."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import first_error
from loopwright.measure.build.toolchain import (
    MAX_COMPILE_SECONDS,
    BuildFailed,
    Toolchain,
    read_regular,
    write_new,
)
from loopwright.measure.profile.project_folders import project_scope
from loopwright.sandbox import Limits, Outcome, Scope, View, open_view

MAX_OUTPUT_BYTES = 256 << 20
MAX_BUILD_SECONDS = 1800.0
_MAX_PROGRAM_BYTES = 1 << 30


@dataclass(frozen=True, slots=True)
class UserProgram:
    toolchain: Toolchain
    command: list[str]
    cwd: Path
    view: View | None  # closed when nothing refers to it; a server's sandbox needs none
    build: Callable[[bytes], object]  # builds it again with this text of the file; raises BuildFailed
    binary: Path | None = None  # where all that `build` makes is this file, outside the view

    def set_aside(self) -> None:
        """Keeps the program as it is built now, for `run(aside=True)`."""
        if self.binary:
            self.binary.replace(self.binary.with_suffix(".old"))
        elif self.view:
            self.view.set_aside()

    def run(self, seconds: float, aside: bool = False, until: Callable[[], bool] | None = None) -> Outcome:
        environment = {"OMP_NUM_THREADS": str(self.toolchain.threads)}
        limits = Limits(max(seconds, 0.05), MAX_OUTPUT_BYTES)
        command = [str(self.binary.with_suffix(".old"))] if aside and self.binary else self.command
        with self.view.aside() if aside and self.view and not self.binary else nullcontext():
            return self.toolchain.runner.run(
                command,
                cwd=self.cwd,
                limits=limits,
                env=environment,
                keep_output=False,
                view=self.view,
                until=until,
            )

    def explain(self, outcome: Outcome) -> str:
        """The words to add to the message about a failed run."""
        return self.view.explain(outcome) if self.view else ""


def own_main(toolchain: Toolchain, instrumented: bytes, folder: Path, seconds: float) -> UserProgram:
    """Builds the file as a program by itself. The flags may name further sources and libraries."""
    binary, cwd = _link(toolchain, folder, seconds, instrumented), toolchain.compiler.cwd
    build = partial(_link, toolchain, folder, max(seconds, MAX_COMPILE_SECONDS))
    if toolchain.runner.confined:
        return UserProgram(toolchain, [str(binary)], cwd, None, build, binary)
    root = cwd.resolve()
    view = open_view(Scope(root, (root,), (folder.resolve(),), (toolchain.folder.resolve(),)))
    return UserProgram(toolchain, [str(binary)], view.path(root), view, build, binary)


def _link(toolchain: Toolchain, folder: Path, seconds: float, instrumented: bytes) -> Path:
    source, binary = toolchain.folder / "program.c", toolchain.folder / "program"
    compiler = toolchain.compiler
    write_new(source, instrumented)
    # The file's own folder comes first, as it would if the file were compiled where it is.
    inputs = ["-iquote", str(folder), *compiler.preprocessor_flags, str(source), *compiler.link_flags, "-lm"]
    outcome = compiler.run(toolchain.runner, [*inputs, "-o", str(binary)], Limits(seconds))
    if outcome.status != "ok":
        raise BuildFailed(first_error(outcome).split("): ")[-1])
    return binary


def by_commands(
    toolchain: Toolchain,
    instrumented: bytes,
    file: Path,
    build: str | None,
    run: str,
    has_main: bool,
    view: View | None = None,
) -> UserProgram:
    """Works in a new view of the current folder, unless the paths and commands are those of `view`.

    Without `build`, the file's own program is put there.
    """
    root, target = toolchain.compiler.cwd.resolve(), file.resolve()
    if view is None:
        scope = project_scope(root, build or "", run, [target.parent])
        view = open_view(replace(scope, shared=(toolchain.folder.resolve(), *scope.shared)))
        root, target = view.path(root), view.path(target)
        build, run = view.moved(build or ""), view.moved(run)

    def rebuild(text: bytes) -> None:
        view.write(target, text)
        if build:
            limits = Limits(MAX_BUILD_SECONDS, MAX_OUTPUT_BYTES)
            outcome = toolchain.runner.run(
                ["/bin/sh", "-c", build], cwd=root, limits=limits, keep_output=False, view=view
            )
            if outcome.status != "ok":
                raise BuildFailed(f"the --build command {build_failure(outcome, view)}")
        elif has_main:
            binary = _link(toolchain, file.parent, MAX_BUILD_SECONDS, text)
            for name in {file.stem, "a.out"}:
                if not (root / name).is_dir():
                    view.write(root / name, read_regular(binary, _MAX_PROGRAM_BYTES), executable=True)

    try:
        rebuild(instrumented)
    except BuildFailed as failure:
        if build:
            raise InputError(str(failure)) from None
        raise InputError(f"the file does not build by itself ({failure}); give --build", file.name) from None
    return UserProgram(toolchain, ["/bin/sh", "-c", run], root, view, rebuild)


def build_failure(outcome: Outcome, view: View) -> str:
    """The rest of a sentence whose subject is the build."""
    error = first_error(outcome).replace(f"{view.path(view.scope.cwd)}/", "")
    return f"{outcome.describe()}: {error}{view.explain(outcome, guess=False)}"
