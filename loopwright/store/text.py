"""Text that came from C source, which need not be UTF-8."""


def decode(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")


def readable(text: str) -> str:
    """Valid Unicode for a string that may carry undecoded bytes as surrogates."""
    if text.isascii():
        return text
    try:
        return decode(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        return text.encode(errors="replace").decode()
