"""One child process: its group, its pipes and its end."""

import contextlib
import errno
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from loopwright.sandbox.outcome import Excess, Outcome, Status

Event = Literal["exited", "answered", "timeout", "flooded"]

_TAIL_BYTES = 4096
_LONGEST_POLL_SECONDS = 3600.0  # poll() overflows on an unbounded wait


@dataclass(frozen=True, slots=True)
class Launch:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] | None
    wrappers: int = 0  # processes between us and the program; they report signal n as status 128 + n
    passed: tuple[int, ...] = ()  # descriptors
    ledger: int | None = None  # an eventfd that counts bytes of shared memory; the Child closes it
    ends_on_request: bool = False  # on SIGTERM, the wrapper kills and reaps its descendants


class Child:
    """A running process. One thread at a time may use it, but any thread may call `kill`."""

    def __init__(self, launch: Launch, *, interactive: bool, keep_output: bool) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.wrappers, self._ends_on_request = launch.wrappers, launch.ends_on_request
        self.killed = False
        self._excess: Excess | None = None
        self._ledger, self._shared_bytes = launch.ledger, 0
        self._keep_stdout, self._keep_stderr = keep_output, keep_output and not interactive
        self._printed = 0
        self._lock = threading.RLock()  # re-entrant, so that a signal handler may kill
        self._reaped = False
        self._exit_fd: int | None = None
        self._started = time.monotonic()
        try:
            self._process = _spawn(launch, interactive)
        except BaseException:
            self._close_ledger()
            raise
        self.pid = self._process.pid
        try:
            assert self._process.stdout
            assert self._process.stderr
            self._stdin_fd = self._process.stdin.fileno() if self._process.stdin else -1
            self._pipes = {
                self._process.stdout.fileno(): self.stdout,
                self._process.stderr.fileno(): self.stderr,
            }
            self._exit_fd = _readable_on_exit(self._process.pid)
            self._poll = select.poll()
            self._poll.register(self._exit_fd, select.POLLIN)
            for fd in self._pipes:
                os.set_blocking(fd, False)
                self._poll.register(fd, select.POLLIN)
            if interactive:
                os.set_blocking(self._stdin_fd, False)
        except BaseException:
            self.close()
            raise

    def wait(self, seconds: float, output_bytes: int, question: bytes | None = None) -> Event:
        """Collects output until the child ends, breaks a limit, or answers `question` with a line."""
        deadline = time.monotonic() + seconds
        self._printed = len(self.stdout)
        unsent = self._send(question) if question else b""
        if unsent:
            self._poll.register(self._stdin_fd, select.POLLOUT)
        exited = False
        while True:
            if self._printed > output_bytes:
                return "flooded"
            if question and (exited or not unsent) and b"\n" in self.stdout:
                return "answered"
            if exited:
                return "exited"
            left = deadline - time.monotonic()
            ready = dict(self._poll.poll(1000 * min(max(left, 0), _LONGEST_POLL_SECONDS)))
            if exited := self._exit_fd in ready:
                # A background grandchild may hold the pipes open, so their end is never waited for.
                self.kill()
                for fd in list(self._pipes):
                    while self._printed <= output_bytes and self._read(fd):
                        pass
                continue
            if left <= 0:
                return "timeout"
            for fd in ready.keys() & self._pipes.keys():
                self._read(fd)
            if self._stdin_fd in ready and not (unsent := self._send(unsent)):
                self._poll.unregister(self._stdin_fd)

    def finish(self, event: Event, seconds: float, output_bytes: int) -> Outcome:
        """Ends the child, and builds its outcome from the event and the limits of the last `wait`."""
        elapsed = time.monotonic() - self._started
        self.close()
        code = self._process.returncode
        if self.wrappers and 128 < code <= 128 + signal.SIGSYS:
            code = 128 - code
        status: Status = "crashed" if code < 0 else "failed" if code else "ok"
        limit, cap = 0.0, None
        if self._excess:
            status, limit, cap = "exceeded", self._excess.limit, self._excess.cap
        elif event == "timeout":
            status, limit = event, seconds
        elif event == "flooded":
            status, limit = event, output_bytes
        return Outcome(status, code, bytes(self.stdout), bytes(self.stderr), elapsed, limit, cap)

    def shared_bytes(self) -> int:
        """The total of anonymous shared memory that the child has asked for."""
        with self._lock, contextlib.suppress(BlockingIOError):
            if self._ledger is not None:
                self._shared_bytes += os.eventfd_read(self._ledger)
        return self._shared_bytes

    def kill(self, excess: Excess | None = None) -> None:
        # Until the leader is reaped its number cannot be reused, so the group is surely ours.
        with self._lock, contextlib.suppress(ProcessLookupError, PermissionError):
            if not self._reaped:
                self.killed, self._excess = True, self._excess or excess
                os.killpg(self.pid, signal.SIGTERM if self._ends_on_request else signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with self._lock:
            self._reaped = True
            exit_fd, self._exit_fd = self._exit_fd, None
        self._close_ledger()
        was_killed = self._process.returncode is None and self._process.wait() == -signal.SIGKILL
        if was_killed and self._ends_on_request:
            _kill_session(self.pid)
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()
        if exit_fd is not None:
            os.close(exit_fd)

    def _close_ledger(self) -> None:
        with self._lock:
            ledger, self._ledger = self._ledger, None
        if ledger is not None:
            os.close(ledger)

    def _send(self, data: bytes) -> bytes:
        """Writes what the pipe takes, and returns the rest."""
        try:
            return data[os.write(self._stdin_fd, data) :]
        except BlockingIOError:
            return data
        except BrokenPipeError:
            return b""  # `wait` then reports the child's exit, or a timeout

    def _read(self, fd: int) -> bool:
        try:
            chunk = os.read(fd, 1 << 16)
        except BlockingIOError:
            return False
        if not chunk:
            self._poll.unregister(fd)
            del self._pipes[fd]
            return False
        self._printed += len(chunk)
        buffer = self._pipes[fd]
        buffer += chunk
        if not (self._keep_stdout if buffer is self.stdout else self._keep_stderr):
            del buffer[:-_TAIL_BYTES]
        return True


def _spawn(launch: Launch, interactive: bool) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            launch.argv,
            cwd=launch.cwd,
            env=launch.env,
            stdin=subprocess.PIPE if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pass_fds=launch.passed if launch.ledger is None else (*launch.passed, launch.ledger),
            start_new_session=True,  # its own group, and no terminal to read or to type into
        )
    except OSError as error:
        if error.errno in (errno.EACCES, errno.ENOEXEC, errno.ENOTDIR):
            raise not_a_program(launch.argv[0]) from error
        raise


def _kill_session(leader: int) -> None:
    """Kills the descendants of a wrapper that was itself killed, as when memory runs out."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(int(process.name)) == leader:
                os.killpg(os.getpgid(int(process.name)), signal.SIGKILL)


def not_a_program(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such executable program", name)


def _readable_on_exit(pid: int) -> int:
    """A descriptor that becomes readable when the process ends, leaving it unreaped."""
    with contextlib.suppress(OSError, AttributeError):
        return os.pidfd_open(pid)

    # Kernels before 5.3, and some container runtimes, have no process descriptors.
    readable, writable = os.pipe()

    def watch() -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        os.close(writable)

    threading.Thread(target=watch, daemon=True).start()
    return readable
