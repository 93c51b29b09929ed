"""Saying no, with the evidence."""

from collections.abc import Iterator
from contextlib import contextmanager


class Refusal(Exception):
    """A loop cannot be analysed, or a step cannot be proved safe."""

    def __init__(self, line: int, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.line, self.reason, self.remedy = line, reason, remedy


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
