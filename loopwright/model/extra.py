"""The libraries that only training and LoopLearner need."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopwright.errors import InputError

_LIBRARIES = ("torch", "gensim", "lightgbm", "scipy", "sklearn")


@contextmanager
def learn_extra(purpose: str) -> Iterator[None]:
    """Turns a failed import of one of these libraries into advice to install the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in _LIBRARIES:
            raise
        raise InputError(f"{purpose} needs {library}; install Loopwright with its `learn` extra") from None
