"""Opens the best form of view that this machine allows."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from loopwright.sandbox import landlock
from loopwright.sandbox.runner import Runner
from loopwright.sandbox.scratch import scratch_folder
from loopwright.sandbox.views.copying import list_folders
from loopwright.sandbox.views.keeper import Keeper
from loopwright.sandbox.views.mounted import SYSTEM_FOLDERS, MountedView
from loopwright.sandbox.views.relocated import RelocatedView
from loopwright.sandbox.views.view import SHARED_MEMORY, Scope, View


@contextlib.contextmanager
def private_runner(shared: tuple[Path, ...] = ()) -> Iterator[Runner]:
    """A runner in a private view, for compilers with the user's flags and for the user's programs."""
    with open_view(Scope(Path.cwd().resolve(), shared=shared)) as view:
        yield Runner(view)


def open_view(scope: Scope) -> View:
    with contextlib.ExitStack() as undo:
        cleanup = contextlib.ExitStack()
        undo.callback(cleanup.close)
        scratch = cleanup.enter_context(scratch_folder())
        project = tuple(folder for folder in scope.project if folder != Path("/"))
        listing = list_folders(project, scope.allowance.entries, {scratch, *scope.shared})
        nearby = {*scope.nearby, *listing.linked_folders()}
        scope = replace(
            scope,
            project=project,
            nearby=tuple(filter(_is_the_users, sorted(nearby))),
            files=tuple(file for file in scope.files if _is_the_users(file.parent)),
        )
        keeper = Keeper(scratch, scope.really_written())
        cleanup.callback(keeper.close)
        view: View
        if keeper.has_namespace:
            view = MountedView(scope, scratch, keeper, cleanup, listing)
        else:
            if not (version := max(landlock.kernel_abi(), 0)):
                _warn_of_no_isolation()
            view = RelocatedView(scope, scratch, keeper, cleanup, listing, version)
        undo.pop_all()
        return view


def _is_the_users(folder: Path) -> bool:
    """Whether a folder holds the user's files, rather than the system's programs and libraries."""
    if folder.is_relative_to(SHARED_MEMORY):
        return True
    top = Path(*folder.parts[:2])
    return folder not in SYSTEM_FOLDERS and (top not in SYSTEM_FOLDERS or top.name in ("var", "run"))


@functools.cache
def _warn_of_no_isolation() -> None:
    print(
        "loopwright: warning: this machine allows neither user namespaces nor Landlock, so nothing can be"
        " isolated. Your program is built and run in a copy of its folder, but what it writes by an absolute"
        " path, or through a link that leaves the folder, reaches the real file.",
        file=sys.stderr,
        flush=True,
    )
