"""The sandbox that needs no privileges: Landlock for files, and seccomp for the rest."""

import ctypes
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopwright.sandbox.child import Launch
from loopwright.sandbox.confined import SYSTEM_FOLDERS, Sandbox
from loopwright.sandbox.outcome import Limits

_CREATE_RULESET, _ASK_VERSION = 444, 1


class Landlock(Sandbox):
    """Children share the worker's mounts and process ids, and are denied what is not theirs."""

    name = "landlock"
    needs = "seccomp's notifications, and to read its children's memory (kernel.yama.ptrace_scope 0 or 1)"

    @classmethod
    def missing(cls) -> str | None:
        if kernel_abi() > 0:
            return None
        return (
            "Landlock is not available; it needs Linux 5.13 or later with `landlock` in the boot option "
            "lsm=, and in a container a seccomp profile that allows it, as Docker's does from version 23"
        )

    def _confine(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], limits: Limits, ledger: int
    ) -> Launch:
        # To the launcher, version 0 means that bubblewrap has hidden the files already.
        launcher = self._launcher_words(ledger, os.getpid(), max(kernel_abi(), 1), limits)
        devices = (f"+{name}" for name in self._devices)
        command = [*launcher, *SYSTEM_FOLDERS, *self._readable, *devices, "--", *argv]
        return Launch(command, cwd, env, 1, (self._launcher,), ledger, ends_on_request=True)


@functools.cache
def kernel_abi() -> int:
    """Landlock's version, or -1 without it."""
    return int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION))
