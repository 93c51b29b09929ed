"""The exception for code that cannot be analysed or rewritten, with its line, reason and remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_UTF8 = re.compile(r"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")


class Refusal(Exception):
    """A loop cannot be analysed, or a step cannot be proved safe."""

    def __init__(self, line: int, reason: str, remedy: str | None = None) -> None:
        self.line, self.reason, self.remedy = line, _readable(reason), remedy and _readable(remedy)
        super().__init__(self.reason)


def _readable(text: str) -> str:
    """Decodes the UTF-8 in a message, whose names come from the source with one character for each byte."""
    if text.isascii():
        return text
    return _UTF8.sub(lambda found: found[0].encode("latin-1").decode(errors="replace"), text)


@contextmanager
def in_build(name: str) -> Iterator[None]:
    """Adds to a refusal which of a file's builds it comes from."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(refusal.line, f"in {name}, {refusal.reason}", refusal.remedy) from None


def differs_between_builds(line: int) -> Refusal:
    remedy = "if only one build matters, give its flags with --cflags instead of --compile-commands"
    return Refusal(line, "the new code would have to be different", remedy)
