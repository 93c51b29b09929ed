"""Bad input names its file, line and cause; the way that a file is encoded changes nothing."""

import pytest
from support import find, parse_nest, rewrite

from loopwright.errors import InputError
from loopwright.frontend.source.tokens import MAX_SOURCE_BYTES
from loopwright.frontend.source.unit import MAX_BRACKET_DEPTH

PLAIN = b"""\
void f(int n, float *data) {
    /* by columns */
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            data[i * n + j] *= 2;
}
"""
DEEP = b"int x =\n" + b"(" * (MAX_BRACKET_DEPTH + 1) + b"1" + b")" * (MAX_BRACKET_DEPTH + 1) + b";"


@pytest.mark.parametrize(
    ("source", "options", "line", "cause"),
    [
        pytest.param(b"void f(void) {\n  int x = ;\n}\n", {}, 2, "expected expression", id="syntax"),
        pytest.param(b"int a[9];\nfor (int i = 0; i < 9; i++)\n  b[i] = 0;", {}, 3, "undeclared", id="bare"),
        pytest.param(b'\n#include "absent.h"\n', {}, 2, "folder with -I", id="header"),
        pytest.param(b" \n", {}, 1, "empty", id="empty"),
        pytest.param(b"/* nothing */\n", {}, 1, "no code", id="comment"),
        pytest.param(b"\x7fELF\n\0\0", {}, 2, "binary", id="binary"),
        pytest.param("int x;".encode("utf-16"), {}, 1, "UTF-16", id="utf-16"),
        pytest.param(b";" * (MAX_SOURCE_BYTES + 1), {}, None, "larger than the limit", id="size"),
        pytest.param(DEEP, {}, 2, "nested deeper than the limit", id="brackets"),
        pytest.param(PLAIN, {"function": "g"}, None, "no function 'g'", id="function"),
        pytest.param(PLAIN, {"line": 1}, 1, "no loop on this line", id="line"),
    ],
)
def test_bad_input_is_explained(source, options, line, cause):
    with pytest.raises(InputError) as raised:
        find(source, **options)

    assert (raised.value.file, raised.value.line) == ("test.c", line)
    assert cause in raised.value.cause


def test_a_missing_compiler_is_named():
    with pytest.raises(InputError, match="'no-such-cc' was not found"):
        find(PLAIN, cc="no-such-cc")


@pytest.mark.parametrize(
    "encode",
    [
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="BOM"),
        pytest.param(lambda text: text.replace(b"columns", b"caf\xe9"), id="Latin-1"),
        pytest.param(lambda text: text.replace(b"    ", b"\t"), id="tabs"),
        pytest.param(lambda text: text.rstrip(), id="no final newline"),
        pytest.param(lambda text: text.replace(b"data", "données".encode()), id="UTF-8 name"),
    ],
)
def test_the_encoding_changes_nothing_and_is_kept(encode):
    assert rewrite(encode(PLAIN), "interchange(j,i)") == encode(rewrite(PLAIN, "interchange(j,i)"))


def test_line_directives_do_not_move_a_nest():
    assert parse_nest(b'#line 500 "generated.y"\n' + PLAIN).site.line == 4


def test_a_long_table_is_still_an_array():
    nest = parse_nest(f"""\
        static const short table[] = {{{"1, " * 30_000}}};
        void f(int n, int *a) {{ for (int i = 0; i < n; i++) a[i] = table[i]; }}""")

    assert [access.base.text for access in nest.body[0].body[0].accesses] == ["table", "a"]
