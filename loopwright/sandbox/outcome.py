"""What a program may use, and how it ended."""

import signal
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "failed", "crashed", "timeout", "flooded", "exceeded"]
Cap = Literal["memory", "processes", "folder"]


@dataclass(frozen=True, slots=True)
class Limits:
    seconds: float
    output_bytes: int = 1 << 20  # stdout and stderr together
    memory_bytes: int | None = None  # private writable memory, not address space


@dataclass(frozen=True, slots=True)
class Caps:
    """What all the programs of one sandbox may hold together. The last two are for each process and file."""

    memory_bytes: int = 8 << 30
    processes: int = 512  # threads count too
    folder_bytes: int = 4 << 30
    process_bytes: int = 4 << 30  # private writable memory
    file_bytes: int = 2 << 30


@dataclass(frozen=True, slots=True)
class Excess:
    cap: Cap
    limit: int


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    returncode: int  # minus the signal's number where one killed it
    stdout: bytes
    stderr: bytes
    seconds: float
    limit: float = 0  # the seconds, bytes or processes that the program exceeded
    cap: Cap | None = None  # the cap that the program exceeded

    def describe(self) -> str:
        """The rest of a sentence whose subject is the program."""
        match self.status:
            case "timeout":
                return f"ran past {round(self.limit or self.seconds, 2):g} s"
            case "flooded":
                return f"printed more than {_size(self.limit)}"
            case "exceeded" if self.cap == "memory":
                return f"took the job past {_size(self.limit)} of memory"
            case "exceeded" if self.cap == "processes":
                return f"took the job past {self.limit:g} processes and threads"
            case "exceeded":
                return f"took the job past {_size(self.limit)} of files"
            case "crashed":
                return f"was killed by {_signal_name(-self.returncode)}"
            case _:
                return f"exited with status {self.returncode}"

    def complaint(self) -> str:
        return self.stderr.decode(errors="replace").strip() or f"it {self.describe()}"


def _size(count: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{round(count / scale, 1):g} {unit}"
    return f"{count:g} bytes"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
