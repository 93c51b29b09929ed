"""How results reach the disk: in place, and into folders."""

import os
import resource
import signal
import stat
import subprocess

import pytest
from checksums import changed, checksums

from loopwright import folders
from loopwright.cli import files
from loopwright.errors import InputError

KERNEL = "void f(int n, double *b) {\n  for (int i = 0; i < n; i++) b[i] *= 2;\n}\n"
PORT = ("port", "k.c", "--to", "openmp", "--arg", "n=300", "--budget", 1, "--out")


@pytest.mark.parametrize("linked", [False, True])
def test_in_place_keeps_owner_group_mode_attributes_and_hard_links(loopwright, tmp_path, linked):
    (file := tmp_path / "k.c").write_text(KERNEL)
    if os.getuid() == 0:
        os.chown(file, 4321, 8765)
    file.chmod(0o640)
    os.setxattr(file, "user.origin", b"mine")
    if linked:
        (tmp_path / "other.c").hardlink_to(file)
    before = file.stat()

    loopwright("apply", "k.c", "--schedule", "unroll(i,2)", "--in-place")

    after = file.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (before.st_uid, before.st_gid, 0o640)
    assert os.getxattr(file, "user.origin") == b"mine"
    assert [path.read_text() != KERNEL for path in tmp_path.iterdir()] == [True] * (1 + linked)


@pytest.mark.parametrize("new", [b"short", b"long" * 100])
def test_a_linked_file_gets_exactly_its_new_content(tmp_path, new):
    (file := tmp_path / "k.c").write_bytes(b"the old content")
    (tmp_path / "other.c").hardlink_to(file)

    files.rewrite({file: (b"the old content", new)})

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [new, new]


def test_an_output_that_is_a_hard_link_of_the_source_leaves_the_source_alone(tmp_path):
    (source := tmp_path / "k.c").write_bytes(b"source")
    (tmp_path / "out.c").hardlink_to(source)

    files.write_whole(tmp_path / "out.c", b"tuned")

    assert (source.read_bytes(), (tmp_path / "out.c").read_bytes()) == (b"source", b"tuned")


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("room", [10, 150])
def test_a_write_that_finds_no_room_leaves_the_file_as_it_was(tmp_path, linked, room):
    (file := tmp_path / "k.c").write_bytes(old := b"o" * 100)
    if linked:
        (tmp_path / "other.c").hardlink_to(file)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            files.rewrite({file: (old, b"n" * 200)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old] * (1 + linked)


def test_a_port_replaces_only_what_an_earlier_port_wrote_in_that_folder(loopwright, tmp_path):
    for name, text in {"k.c": KERNEL, "Makefile": "# mine", "README.md": "mine"}.items():
        (tmp_path / name).write_text(text)
    loopwright(*PORT, "k-omp")
    (tmp_path / "k-omp/notes.txt").write_text("mine")
    before = checksums(tmp_path)

    assert "the folder has other files in it" in loopwright(*PORT, ".", status=2).stderr
    itself = loopwright("port", "k-omp/k.c", *PORT[2:], "k-omp", status=2)
    assert "the file that is being ported" in itself.stderr
    assert checksums(tmp_path) == before

    loopwright(*PORT, "k-omp")
    rewritten = changed(before, checksums(tmp_path))
    assert "k-omp/Makefile" in rewritten
    assert rewritten.isdisjoint(["k-omp/notes.txt", "k.c", "Makefile"])

    (tmp_path / "k-omp/Makefile").write_text("# edited")
    assert "k-omp/Makefile: it has been changed" in loopwright(*PORT, "k-omp", status=2).stderr


def test_results_replace_no_other_file_and_follow_no_link(tmp_path):
    folders.ResultFolder(out := tmp_path / "out").write({"a.c": b"first"})
    (out / "mine.c").write_text("mine")
    (out / "link.c").symlink_to(tmp_path / "nowhere")
    before = checksums(tmp_path)

    for name in ("mine.c", "link.c"):
        with pytest.raises(InputError, match=f"{name}: Loopwright did not write it here"):
            folders.ResultFolder(out).write({"a.c": b"second", name: b"new"})

    assert checksums(tmp_path) == before
    folders.ResultFolder(out).write({"a.c": b"second"})
    assert (out / "a.c").read_bytes() == b"second"


def test_variants_replace_earlier_variants_and_nothing_else(loopwright, tmp_path):
    (tmp_path / "k.c").write_text(KERNEL)
    loopwright("variants", "k.c", "--limit", 1, "--out", ".")
    (tmp_path / "k.c").write_text(KERNEL.replace("*= 2", "*= 7"))
    (tmp_path / "k.002.c").write_text("mine")

    loopwright("variants", "k.c", "--limit", 1, "--out", ".")
    refused = loopwright("variants", "k.c", "--limit", 2, "--out", ".", status=2)

    assert "*= 7" in (tmp_path / "k.001.c").read_text()
    assert "k.002.c: Loopwright did not write it here" in refused.stderr
    assert (tmp_path / "k.002.c").read_text() == "mine"


def test_reordered_assembly_does_not_replace_a_file_of_the_users(loopwright, tmp_path):
    (tmp_path / "k.c").write_text(KERNEL)
    (tmp_path / "k-reordered.s").write_text("mine")

    refused = loopwright("tune", "k.c", "--in-place", "--reorder-instructions", status=2)

    assert "k-reordered.s: Loopwright did not write it" in refused.stderr


def test_an_archive_in_one_folder_unpacks_as_a_port_that_may_be_replaced(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    archive = folders.in_one_folder(
        folders.pack_archive({"Makefile": b"port", "check/check.c": b""}), "k-ported"
    )

    subprocess.run(["tar", "-xz"], input=archive, cwd=tmp_path, check=True)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["Makefile", "k-ported"]
    folders.ResultFolder(tmp_path / "k-ported").write({"Makefile": b"another port"})
    assert (tmp_path / "Makefile").read_text() == "mine"
