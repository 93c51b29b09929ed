"""Other processes go on changing a folder while a view of it is made."""

import errno
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import view_scenarios as scenarios
from machines import REFUSED, require

from loopwright.errors import InputError
from loopwright.sandbox.views import copying
from loopwright.sandbox.views.copying import FOR_A_BUILD, copy_entries, list_folders


@pytest.fixture
def real(tmp_path):
    (folder := tmp_path / "real").mkdir()
    (folder / "file").write_text("data")
    return folder


def copied(real, listing):
    copy = real.with_name("copy")
    assert copy_entries(listing.entries, lambda path: copy / path.relative_to(real), FOR_A_BUILD) == []
    return copy


@pytest.mark.parametrize("form", REFUSED)
def test_what_vanishes_or_changes_type_after_it_is_listed_is_passed_over(form, tmp_path):
    require(form)
    (project := tmp_path / "project").mkdir()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), scenarios.begin, (form, os.getuid())
    ) as process:
        outcome = process.submit(scenarios.change_after_listing, project).result(120)

    assert (outcome.stdout, outcome.stderr) == (b"kept\nnew\n", b"")


def test_a_file_that_vanishes_while_it_is_copied_keeps_its_mode_and_time(real, monkeypatch):
    (real / "file").chmod(0o750)
    about, reflink = (real / "file").stat(), copying._reflink
    monkeypatch.setattr(copying, "_reflink", lambda *files: (real / "file").unlink() or reflink(*files))

    copy = copied(real, list_folders([real], 10, ())) / "file"

    assert copy.read_text() == "data"
    assert (copy.stat().st_mode, copy.stat().st_mtime_ns) == (about.st_mode, about.st_mtime_ns)


def test_a_folder_that_vanishes_before_it_is_entered_is_not_taken_for_closed(real, monkeypatch):
    (gone := real / "gone").mkdir()
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: gone.rmdir() or access(path, mode))

    listing = list_folders([real], 10, ())

    assert ([path for path, _ in listing.entries], listing.unread) == ([real, real / "file"], [])


def test_a_link_that_vanishes_while_it_is_followed_leads_nowhere(real, monkeypatch):
    (real / "link").symlink_to(real.parent)
    listing, readlink = list_folders([real], 10, ()), os.readlink
    monkeypatch.setattr(os, "readlink", lambda path: Path(path).unlink() or readlink(path))

    assert listing.linked_folders() == set()


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO, errno.ENOENT])
def test_a_copy_that_cannot_be_written_is_an_error_even_if_the_file_is_gone(real, monkeypatch, number):
    def fail(*_):
        (real / "file").unlink()
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(copying, "_reflink", lambda *_: False)
    monkeypatch.setattr(shutil, "copyfileobj", fail)

    with pytest.raises(InputError, match=os.strerror(number)):
        copied(real, list_folders([real], 10, ()))
