"""What `test_private_views` does in a process of another user, or on a poorer machine."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import jailer
import machines

from loopwright.measure.profile.project_folders import project_scope
from loopwright.sandbox import Limits, Runner, Scope, open_view
from loopwright.sandbox import private_view as choice
from loopwright.sandbox.views import keeper_process
from loopwright.sandbox.views.copying import list_folders


def begin(form, user):
    text = Path(keeper_process.__file__).read_bytes()
    jailer.become(user)
    # The tests' own Python and checkout may be in root's home, which is closed to that user.
    if not os.access(sys.executable, os.X_OK):
        sys.executable = shutil.which("python3", path=os.defpath)
    if not os.access(keeper_process.__file__, os.R_OK):
        os.write(copy := os.memfd_create("keeper"), text)
        keeper_process.__file__ = f"/proc/{os.getpid()}/fd/{copy}"
    machines.allow_only(form)


def _shell(view, script):
    command = ["sh", "-c", view.moved(script)]
    return Runner(view).run(command, cwd=view.path(view.scope.cwd), limits=Limits(60))


def run_scripts(project, scripts, temporary=None):
    """Each one's outcome, and the view's explanation of it."""
    with (
        mock.patch.object(tempfile, "tempdir", temporary and str(temporary)),
        mock.patch.dict(os.environ, {"TMPDIR": str(temporary)} if temporary else {}),
        open_view(Scope(project, (project,))) as view,
    ):
        return [(outcome := _shell(view, script), view.explain(outcome)) for script in scripts]


def build(project, command):
    with open_view(project_scope(project, command, "")) as view:
        return _shell(view, command)


def moved(project, text):
    with open_view(Scope(project, (project,))) as view:
        return view.moved(text), view.path(project)


def set_aside_and_swap(project):
    with open_view(Scope(project, (project,))) as view:
        _shell(view, "echo first > version; rm -r src; mkdir src; rm linked")
        view.set_aside()
        view.write(view.path(project / "version"), b"second\n")
        seen = []
        for _ in range(3):
            seen.append(_shell(view, "cat version src/* linked").stdout)
            view.swap()
        view.swap()
        return seen, {path.name: stored.read_bytes() for path, (stored, _) in view.changed_files().items()}


def change_after_listing(project):
    """Each kind of entry is removed, or replaced by each other kind, between the listing and the copy."""

    def folder(path):
        path.mkdir()
        (path / "inner").write_text("data")
        (path / "link").symlink_to("inner")

    makers = {
        "file": lambda path: path.write_text(f"{project}/kept"),
        "link": lambda path: path.symlink_to(project / "kept"),
        "folder": folder,
        "pipe": os.mkfifo,
        "nothing": lambda _path: None,
    }
    changes = {project / f"{old}-{new}": (old, new) for old in ("file", "link", "folder") for new in makers}
    (project / "kept").write_text("kept\n")
    for path, (old, _) in changes.items():
        makers[old](path)

    def list_and_change(*arguments):
        listing = list_folders(*arguments)
        for path, (old, new) in changes.items():
            (shutil.rmtree if old == "folder" else os.unlink)(path)
            makers[new](path)
        return listing

    with (
        mock.patch.object(choice, "list_folders", list_and_change),
        open_view(Scope(project, (project,))) as view,
    ):
        return _shell(view, "cat kept && echo new > file-nothing && cat file-nothing")
