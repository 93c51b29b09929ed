"""Saying no, with the evidence."""


class Refusal(Exception):
    """A loop cannot be analysed, or a step cannot be proved safe."""

    def __init__(self, line: int, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.line, self.reason, self.remedy = line, reason, remedy
