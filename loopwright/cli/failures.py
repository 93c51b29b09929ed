"""How a command fails: with one line that names the cause, and never with a traceback."""

import contextlib
import errno
import io
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loopwright.errors import DISK_FULL, InputError, Unavailable

_PACKAGE = Path(__file__).parents[1]


class _Output(io.FileIO):
    """Standard output or error. After one failed write, the rest is discarded."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self.fileno() == 2:
                return len(data)  # progress that cannot be shown is no reason to give up a job
            if isinstance(error, BrokenPipeError):
                sys.exit(1)  # the reader has seen enough, as `head` does
            raise InputError(f"cannot be written: {error.strerror}", "standard output") from None


def _reopen(number: int, stream: io.TextIOWrapper | Any) -> io.TextIOWrapper:
    if stream is None:  # closed: a write must fail, and not reach the next file that is opened
        os.dup2(os.open(os.devnull, os.O_RDONLY), number)
    return io.TextIOWrapper(
        io.BufferedWriter(_Output(number, "w", closefd=False)),
        encoding=stream.encoding if stream else None,
        errors="backslashreplace",
        line_buffering=bool(stream and (stream.line_buffering or stream.write_through)),
    )


def _explain(error: BaseException) -> tuple[str, int]:
    """The message, and the exit status."""
    match error:
        case InputError():
            return str(error), 2
        case Unavailable():
            return str(error), 1
        case OSError(filename=None) if error.errno in DISK_FULL:  # named files have their own message
            return f"{error.strerror}, for temporary files; make room, or set TMPDIR to another disk", 2
        case OSError(strerror=str(cause), filename=file):
            return f"{file}: {cause}" if file else cause, 2
        case RuntimeError(__context__=OSError(errno=errno.ELOOP) as loop):  # as `Path.resolve` reports it
            return _explain(loop)
        case MemoryError():
            return "out of memory", 1
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)]
    place = f" at {Path(own[-1].filename).relative_to(_PACKAGE)}:{own[-1].lineno}" if own else ""
    said = str(error).partition("\n")[0]
    return f"a fault in Loopwright: {type(error).__name__}{place}: {said}", 1


def _report(error: BaseException | None) -> int:
    if not isinstance(error, Exception):
        return 1  # an interruption needs no message
    message, status = _explain(error)
    if sys.flags.dev_mode:
        traceback.print_exception(error)
    print(f"loopwright: {message}", file=sys.stderr)
    return status


@contextlib.contextmanager
def report_failures() -> Iterator[None]:
    """Wraps a whole command. With PYTHONDEVMODE=1, a traceback comes before the message."""
    sys.stdout, sys.stderr = _reopen(1, sys.stdout), _reopen(2, sys.stderr)
    threading.excepthook = lambda failure: _report(failure.exc_value)
    sys.unraisablehook = lambda failure: _report(failure.exc_value)
    try:
        try:
            yield
        finally:
            sys.stdout.flush()  # at exit, it would be too late to report a full disk
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(_report(error))
