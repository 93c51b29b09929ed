"""A rewrite keeps the bytes of its file, and its diff applies."""

import os
import subprocess
import sys
from random import Random

import pytest
from support import CASES, rewrite

from loopwright.backends.c.patch import unified_diff

PLAIN = b"""/* head */
void kernel(int n, float *a, float *b) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) {
            /* note */
            a[i * n + j] = b[j];
        }
}
"""
STYLES = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "BOM": lambda text: b"\xef\xbb\xbf" + text,
    "Latin-1": lambda text: text.replace(b"note", b"caf\xe9").replace(b"head", b"\xa9"),
    "UTF-8": lambda text: text.replace(b"note", "\N{GREEK SMALL LETTER PI}".encode()),
    "tabs": lambda text: text.replace(b"    ", b"\t"),
    "no final newline": lambda text: text.rstrip(),
}
TOOLS = {"patch": ["patch", "-p1", "--binary", "--fuzz=0"], "git": ["git", "apply", "-"]}


def patched(tool, folder, name, old, new):
    file = folder / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(old)
    diff = unified_diff(old, new, name).encode(errors="surrogateescape")
    environment = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(folder.parent)}
    done = subprocess.run(tool, input=diff, cwd=folder, env=environment, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout, done.stderr, diff)
    return file.read_bytes()


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_the_style_of_the_file_is_kept_and_the_diff_applies(style, tmp_path):
    old = style(PLAIN)

    new = rewrite(old, "interchange(j,i)")

    assert new == style(rewrite(PLAIN, "interchange(j,i)"))
    for tool in TOOLS.values():
        assert patched(tool, tmp_path, "kernel.c", old, new) == new


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
@pytest.mark.parametrize(
    "name", ["my src/a b.c", "./kernel.c", 'say "hi".c', "na\N{LATIN SMALL LETTER I WITH DIAERESIS}ve.c"]
)
def test_a_diff_names_awkward_paths(tool, name, tmp_path):
    assert patched(tool, tmp_path, name, b"a\nb\n", b"a\nc\n") == b"a\nc\n"


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_a_diff_applies_among_lines_that_look_alike(tool, tmp_path):
    random = Random(1)
    for _ in range(60):
        head, old, new, tail = (
            random.choices([b"}\n", b"{\n", b"x;\n"], k=random.randrange(9)) for _ in range(4)
        )
        before, after = b"".join([*head, *old, *tail, b"x"]), b"".join([*head, b"y\n", *new, *tail, b"x"])

        assert patched(tool, tmp_path, "kernel.c", before, after) == after


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_a_diff_applies_where_other_characters_look_like_line_ends(tool, tmp_path):
    old = b"a\rb\n\x0c\n/* \xc2\x85 \xe2\x80\xa8 */ c\nd\r"
    new = old.replace(b"d", b"e")

    assert patched(tool, tmp_path, "kernel.c", old, new) == new


def test_only_equal_files_have_an_empty_diff():
    assert unified_diff(PLAIN, PLAIN, "kernel.c") == ""
    assert unified_diff(b"a\n", b"a\nb\n", "kernel.c").endswith("@@ -1 +1,2 @@\n a\n+b\n")


def test_variants_do_not_depend_on_the_order_of_hashes(tmp_path):
    def written(seed):
        source, folder = CASES / "kernels" / "dense_layer.c", tmp_path / seed
        command = [sys.executable, "-m", "loopwright", "variants", source, "--limit", "12", "--out", folder]
        environment = {**os.environ, "PYTHONHASHSEED": seed, "LOOPWRIGHT_HOME": str(tmp_path)}
        subprocess.run(command, env=environment, capture_output=True, check=True)
        return [file.read_bytes() for file in sorted(folder.glob("*.c"))]

    first = written("1")

    assert len(first) == 12
    assert written("2") == first
