"""Shows C source, which need not be UTF-8, as Unicode. The stored files keep their own bytes."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")
_AS_LATIN_1 = {chr(0xDC00 + byte): chr(byte) for byte in range(0x80, 0x100)}


def decode(content: bytes) -> str:
    """Reads UTF-8. A byte that is not part of a UTF-8 character is shown as its Latin-1 character."""
    return readable(content.decode(errors="surrogateescape"))


def readable(text: str) -> str:
    """Shows the bytes that `surrogateescape` kept as Latin-1, and any other surrogate as a question mark."""
    return _SURROGATE.sub(lambda found: _AS_LATIN_1.get(found[0], "?"), text)
