"""Digraphs, universal character names and line splices are C like any other."""

import re
from random import Random

import pytest
from support import find, output_of, rewrite

from loopwright.errors import InputError

PROGRAM = """\
#include <stdio.h>
#define GLUE(a, b) a##b
#define MAẞ(größe) ((größe) * 3)
void kernel(int n, unsigned *t, unsigned *größe) {
    for (int c = 0; c < n; c++) {
        /* a column */
        for (int zähler = 0; zähler < n; zähler++) {
            unsigned maß[2] = {t[zähler * n + c], sizeof "text"}; // two parts
            größe[c] += maß[0] * MAẞ(maß[1]) << GLUE(1, u);
        }
    }
}
int main(void) {
    unsigned t[49], s[7] = {0};
    for (unsigned at = 0; at < 49; at++) t[at] = at * at;
    kernel(7, t, s);
    for (int at = 0; at < 7; at++) printf("%u\\n", s[at]);
}
"""
DIGRAPHS = {"{": "<%", "}": "%>", "[": "<:", "]": ":>", "#": "%:"}


def digraphs(text):
    return "".join(DIGRAPHS.get(letter, letter) for letter in text)


def universal(text):
    return "".join(letter if letter.isascii() else f"\\u{ord(letter):04x}" for letter in text)


def spliced(text, splice="\\\n"):
    """Divides tokens and comments at random, but not a universal character name, where C forbids it."""
    random = Random(text)
    return re.sub(r"\\\w+|.", lambda part: part[0] + splice * (random.random() < 0.2), text)


SPELLINGS = {
    "digraphs": digraphs,
    "universal": universal,
    "spliced": spliced,
    "all, with CRLF": lambda text: spliced(digraphs(universal(text)), "\\ \n").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_nest_is_rewritten_however_it_is_spelled(spelling, tmp_path):
    source = SPELLINGS[spelling](PROGRAM).encode()

    patched = rewrite(source, "interchange(c,zähler); unroll(c,2)", function="kernel")

    assert b"c += 2" in patched
    assert output_of(patched, tmp_path) == output_of(PROGRAM, tmp_path)
    assert (patched[:100], patched[-150:]) == (source[:100], source[-150:])


@pytest.mark.parametrize("directive", ["%:", "%\\\n:"])
def test_a_directive_in_a_nest_is_seen_however_it_is_spelled(directive):
    source = f"""void f(int n, int *a) {{
    for (int i = 0; i < n; i++) {{
{directive}ifdef OTHER
        a[i] = a[i - 1];
{directive}endif
        a[i]++;
    }}
}}"""

    (found,) = find(source)

    assert (found.nest, found.refusals[0].line) == (None, 3)
    assert "`#ifdef` stands inside the nest" in found.refusals[0].reason


def test_a_refusal_spells_a_name_as_a_reader_would():
    source = universal(PROGRAM.replace("maß[0]", "GLUE(ma, ß)[0]"))

    with pytest.raises(InputError, match="a macro uses `maß` by name"):
        rewrite(source, "unroll(zähler,2)", function="kernel")


def test_a_trigraph_is_named_as_the_cause():
    (found,) = find(
        "void f(int n, int *a) {\nfor (int i = 0; i < n; i++)\na??(i??) = 1;\n}", cflags="-std=c99"
    )

    assert (found.nest, found.refusals[0].reason) == (None, "the loop has the trigraph `??(`")


def test_a_no_break_space_is_named():
    with pytest.raises(InputError, match=r"test\.c:2: stray .*; the line has U\+00A0 NO-BREAK SPACE"):
        find("int größe;\nint\u00a0a;\n", cc="gcc")
