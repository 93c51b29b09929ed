"""`port --server`, and the archive that a server sends."""

import gzip
import io
import json
import subprocess
import tarfile

import pytest

from loopwright import folders
from loopwright.errors import InputError

PROGRAM = """\
#include "../include/factor.h"
void scale(int n, float *a) {
    for (int i = 0; i < n; i++)
        a[i] = a[i] * FACTOR + OFFSET;
}
"""


def test_a_port_is_made_in_the_servers_sandbox_and_checks_itself_here(loopwright, client, tmp_path):
    for name, text in {"my src/a$b#.c": PROGRAM, "include/factor.h": "#define FACTOR 0.5f\n"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    command = (
        "port",
        "my src/a$b#.c",
        "-D",
        'OFFSET=sizeof "it\'s $(a) #1\\\\"',
        "--budget",
        2,
        "--out",
        "out",
    )

    job = json.loads(loopwright(*command, "--to", "opencl", "--arg", "n=5000", "--json").stdout)

    (loop,) = job["loops"]
    assert (job["origin"], loop["inputs"]) == ("server", "random data, with sizes from --arg: n=5000")
    assert loop["candidates"][0]["figures"]["basis"] == "measured"
    # Only the workers of a GPU's kind open one to their jobs.
    assert loop["candidates"][0]["figures"]["device"].startswith("CPU")
    checked = subprocess.run(
        ["make", "-sC", tmp_path / "out", "check"], capture_output=True, text=True, check=False
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "n=5000: agrees exactly" in checked.stdout
    assert "say what to port to" in loopwright(*command, status=2).stderr


def archive(*members):
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as written:
        for name, kind in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "Makefile"
            written.addfile(member)
    return gzip.compress(plain.getvalue())


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (archive(("../up", tarfile.REGTYPE)), "outside the folder"),
        (archive(("/root", tarfile.REGTYPE)), "outside the folder"),
        (archive((".", tarfile.REGTYPE)), "outside the folder"),
        (archive(("soft", tarfile.SYMTYPE)), "not a plain file"),
        (archive(("hard", tarfile.LNKTYPE)), "not a plain file"),
        (archive(("pipe", tarfile.FIFOTYPE)), "not a plain file"),
        (archive(("a", tarfile.REGTYPE), ("a/b", tarfile.REGTYPE)), "inside another file"),
        (archive(("a", tarfile.REGTYPE), ("a", tarfile.REGTYPE)), "one twice"),
        (folders.pack_archive({"zeros": bytes(200_000)}), "too large"),
        (folders.pack_archive({"a": b"a"})[:40], "damaged"),
        (b"<html>", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_holds_only_a_modest_tree_of_files(monkeypatch, data, reason):
    monkeypatch.setattr(folders, "MOST_BYTES", 100_000)

    with pytest.raises(ValueError, match=reason):
        folders.unpack_archive(data)


def test_a_folder_is_not_written_through_links(tmp_path):
    (out := tmp_path / "out").mkdir()
    (kept := tmp_path / "kept").write_text("kept")
    (out / "Makefile").symlink_to(kept)
    (out / "check").symlink_to(tmp_path)

    folders.write_folder(out, {"Makefile": b"new"})
    with pytest.raises(InputError, match="it is a link"):
        folders.write_folder(out, {"check/kept": b"new"})

    assert (kept.read_text(), (out / "Makefile").read_text()) == ("kept", "new")
