"""Source that is not UTF-8 is shown without losing a character."""

import pytest

from loopwright.store.text import decode, readable


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("/* café */".encode(), "/* café */"),
        ("/* café */".encode("latin-1"), "/* café */"),
        ("/* π */".encode() + b" /* \xa9 */", "/* π */ /* © */"),
        (bytes(range(256)), bytes(range(256)).decode("latin-1")),
    ],
    ids=["UTF-8", "Latin-1", "both", "every byte"],
)
def test_bytes_that_are_not_utf8_are_shown_as_latin1(content, shown):
    assert decode(content) == readable(content.decode(errors="surrogateescape")) == shown


def test_a_surrogate_that_stands_for_no_byte_becomes_a_question_mark():
    assert readable("a\ud800b\udce9") == "a?bé"
