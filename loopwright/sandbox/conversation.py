"""A long-lived child that answers a line with a line."""

from collections.abc import Callable
from typing import Self

from loopwright.sandbox.child import Child
from loopwright.sandbox.outcome import Outcome


class Ended(Exception):
    """The child died, printed too much or did not answer in time, and no longer runs."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        super().__init__(f"the program {outcome.describe()}")


class Conversation:
    """Made by `Runner.start`, and used by one thread at a time. The output cap is per question."""

    def __init__(
        self, child: Child, output_bytes: int, check: Callable[[], None], release: Callable[[Child], None]
    ) -> None:
        self._child, self._output_bytes = child, output_bytes
        self._check, self._release = check, release
        self._outcome: Outcome | None = None

    def ask(self, line: str, seconds: float) -> str:
        """Sends a line, and returns the child's next line without its newline."""
        try:
            self._check()
            if self._outcome is None:
                question = line.removesuffix("\n").encode(errors="surrogateescape") + b"\n"
                event = self._child.wait(seconds, self._output_bytes, question)
                if event == "answered":
                    answer = self._child.stdout.partition(b"\n")[0]
                    del self._child.stdout[: len(answer) + 1]
                    return answer.decode(errors="surrogateescape")
                self._outcome = self._child.finish(event, seconds, self._output_bytes)
                self._check()
            raise Ended(self._outcome)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._outcome is None:
            self._outcome = self._child.finish("exited", 0, 0)
        self._release(self._child)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
