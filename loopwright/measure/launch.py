"""Builds and runs the user's program around an instrumented file, in a private view of their project."""

from dataclasses import dataclass, replace
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.compiler import first_error
from loopwright.measure.project_folders import project_scope
from loopwright.measure.toolchain import BuildFailed, Toolchain, read_regular, write_new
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

    def run(self, seconds: float) -> Outcome:
        environment = {"OMP_NUM_THREADS": str(self.toolchain.threads)}
        limits = Limits(max(seconds, 0.05), MAX_OUTPUT_BYTES)
        return self.toolchain.runner.run(
            self.command, cwd=self.cwd, limits=limits, env=environment, keep_output=False, view=self.view
        )

    def explain(self, outcome: Outcome) -> str:
        """What to add to the message of a failed run."""
        return self.view.explain(outcome) if self.view else ""


def own_main(toolchain: Toolchain, instrumented: bytes, folder: Path, seconds: float) -> UserProgram:
    """The file as a program by itself. Further sources and libraries may be named among the flags."""
    binary, cwd = _link(toolchain, instrumented, folder, seconds), toolchain.compiler.cwd
    if toolchain.runner.confined:
        return UserProgram(toolchain, [str(binary)], cwd, None)
    root = cwd.resolve()
    view = open_view(Scope(root, (root,), (folder.resolve(),), (toolchain.folder.resolve(),)))
    return UserProgram(toolchain, [str(binary)], view.path(root), view)


def _link(toolchain: Toolchain, instrumented: bytes, folder: Path, seconds: float) -> Path:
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
        root, target, build, run = (
            view.path(root),
            view.path(target),
            view.moved(build or ""),
            view.moved(run),
        )
    view.write(target, instrumented)
    if build:
        limits = Limits(MAX_BUILD_SECONDS, MAX_OUTPUT_BYTES)
        outcome = toolchain.runner.run(
            ["/bin/sh", "-c", build], cwd=root, limits=limits, keep_output=False, view=view
        )
        if outcome.status != "ok":
            raise InputError(f"the --build command {build_failure(outcome, view)}")
    elif has_main:
        try:
            binary = _link(toolchain, instrumented, file.parent, MAX_BUILD_SECONDS)
        except BuildFailed as failure:
            raise InputError(
                f"the file does not build by itself ({failure}); give --build", file.name
            ) from None
        for name in {file.stem, "a.out"}:
            if not (root / name).is_dir():
                view.write(root / name, read_regular(binary, _MAX_PROGRAM_BYTES), executable=True)
    return UserProgram(toolchain, ["/bin/sh", "-c", run], root, view)


def build_failure(outcome: Outcome, view: View) -> str:
    """The rest of a sentence whose subject is the build."""
    error = first_error(outcome).replace(f"{view.path(view.scope.cwd)}/", "")
    return f"{outcome.describe()}: {error}{view.explain(outcome, guess=False)}"
