"""The sandbox of namespaces: bubblewrap hides all that is not the job's."""

import functools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopwright.sandbox.child import Launch
from loopwright.sandbox.confined import ENVIRONMENT, SYSTEM_FOLDERS, Sandbox
from loopwright.sandbox.outcome import Limits

TMPFS_BYTES = 256 << 20

# With these capabilities, the launcher turns root into a user whose processes the kernel limits.
_FOR_LEAVING_ROOT = {"DAC_OVERRIDE": 1, "KILL": 5, "SETGID": 6, "SETUID": 7, "SETPCAP": 8}
_FOR_NAMESPACES = {"NET_ADMIN": 12, "SYS_ADMIN": 21}


class Bubblewrap(Sandbox):
    """Children have their own mounts, process ids and network, and a private /tmp."""

    name = "bubblewrap"
    needs = (
        "version 0.7 or later and user namespaces, which Docker's default profile, AppArmor or the sysctl "
        "user.max_user_namespaces may forbid"
    )
    _private_tmp = True

    @classmethod
    def missing(cls) -> str | None:
        if shutil.which("bwrap"):
            return None
        return "bubblewrap is not installed; install it, on Debian with `apt-get install bubblewrap`"

    def _confine(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], limits: Limits, ledger: int
    ) -> Launch:
        command = [
            shutil.which("bwrap") or "bwrap",
            *("--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts", "--unshare-cgroup-try"),
            *("--die-with-parent", "--hostname", "sandbox", "--cap-drop", "ALL", *_identity()),
            *_system_mounts(),
            # /dev/full reads like /dev/zero, but cannot be mapped as shared memory, which no cap would see.
            *("--proc", "/proc", "--dev", "/dev", "--dev-bind", "/dev/full", "/dev/zero"),
            *("--size", str(TMPFS_BYTES), "--tmpfs", "/tmp"),
            *_mounts("--ro-bind-try", [name for name in self._readable if not name.startswith("/proc/")]),
            *_mounts("--dev-bind-try", self._devices),
            *("--bind", str(self._folder), str(self._folder), "--chdir", str(cwd)),
            # The root and /dev are memory with no cap on their size.
            *("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
            *(word for name, value in env.items() for word in ("--setenv", name, value)),
            *("--", *self._launcher_words(ledger, 0, 0, limits), "--", *argv),
        ]
        # bwrap is process 1 inside, where its environment can be read: it gets a clean one too.
        return Launch(command, cwd, {**ENVIRONMENT, "TMPDIR": "/tmp"}, 3, (self._launcher,), ledger)


def _identity() -> list[str]:
    """bwrap's options for the user. A user namespace would map only root's id, so root avoids one."""
    if os.getuid() == 0:
        found = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
        held = int(found[1], 16) if found else 0
        if all(held >> bit & 1 for bit in (_FOR_LEAVING_ROOT | _FOR_NAMESPACES).values()):
            return [word for name in _FOR_LEAVING_ROOT for word in ("--cap-add", f"CAP_{name}")]
    return ["--unshare-user-try"]


@functools.cache
def _system_mounts() -> tuple[str, ...]:
    words: list[str] = []
    for name in SYSTEM_FOLDERS:
        if Path(name).is_symlink():
            words += ["--symlink", str(Path(name).readlink()), name]
        else:
            words += ["--ro-bind-try", name, name]
    return tuple(words)


def _mounts(option: str, names: Sequence[str]) -> list[str]:
    """Skips paths in the system's folders: those are mounted already, and may be symbolic links."""
    hidden = (name for name in names if not any(map(Path(name).is_relative_to, SYSTEM_FOLDERS)))
    return [word for name in hidden for word in (option, name, name)]
