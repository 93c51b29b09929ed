"""Finding a form of the sandbox that works on this machine."""

from loopwright.errors import InputError
from loopwright.sandbox.bubblewrap import Bubblewrap, self_test

Sandbox = Bubblewrap


def choose(kind: str = "auto") -> type[Sandbox]:
    """Tests the forms, and gives one that confines a program. Call it with a job's folder."""
    if kind not in ("auto", "bubblewrap"):
        raise InputError(f"there is no sandbox {kind!r}; choose auto or bubblewrap")
    if (reason := self_test()) is not None:
        raise InputError(f"submitted code is never run without a sandbox, and {reason}")
    return Bubblewrap
