"""What both forms of the sandbox share: the launcher, the system's folders and the caps."""

import errno
import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

from loopwright.sandbox.child import Child, Launch, not_a_program
from loopwright.sandbox.grants import Grants, mpi_environment
from loopwright.sandbox.launcher import SYSTEM_PATH, open_launcher
from loopwright.sandbox.outcome import Caps, Limits
from loopwright.sandbox.runner import Runner, find_program
from loopwright.sandbox.watcher import Watcher

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
SYSTEM_EXTRAS = ("/etc/alternatives", "/etc/ld.so.cache", "/sys/devices/system/cpu")
ENVIRONMENT = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
_UNLIMITED = (1 << 63) - 1


class Sandbox(Runner):
    """One job's runner. Children read the system's programs and libraries, and write in one folder."""

    confined = True
    name: ClassVar[str]
    needs: ClassVar[str]  # what the form requires of a machine, to follow "it needs" in a message
    _private_tmp: ClassVar[bool] = False

    def __init__(self, folder: Path, caps: Caps | None = None) -> None:
        super().__init__()
        self._folder, self._caps = folder.absolute(), caps or Caps()
        # Within the folder, so that a child sees scratch folders made after it started.
        self._scratch_parent = self._folder
        self._watcher = Watcher(folder.resolve(), self._caps, self._private_tmp)
        self._launcher = open_launcher()
        weakref.finalize(self, os.close, self._launcher)
        self._grants: Grants | None = None

    def grant(self, grants: Grants) -> None:
        """Gives these rights to the children that are started from now on."""
        self._grants = grants

    @classmethod
    def missing(cls) -> str | None:
        """What this machine lacks for this form of sandbox, if anything."""
        raise NotImplementedError

    def _confine(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], limits: Limits, ledger: int
    ) -> Launch:
        raise NotImplementedError

    def _launcher_words(self, ledger: int, worker: int, abi: int, limits: Limits) -> list[str]:
        caps, level = self._caps, (self._grants is not None) + bool(self._devices)
        # A GPU's driver reserves far more memory than it touches. The watcher still counts touched memory.
        most = _UNLIMITED if self._devices else caps.process_bytes
        data_bytes = min(limits.memory_bytes or most, most)
        numbers = (self._launcher, ledger, worker, abi, level, data_bytes, caps.file_bytes, caps.processes)
        return [f"/proc/self/fd/{self._launcher}", *map(str, numbers), str(self._folder.resolve())]

    @property
    def _readable(self) -> tuple[str, ...]:
        """The paths that children may read, besides the system's folders."""
        return SYSTEM_EXTRAS + (self._grants.readable if self._grants else ())

    @property
    def _devices(self) -> tuple[str, ...]:
        return self._grants.devices if self._grants else ()

    def _environment(self, env: Mapping[str, str]) -> dict[str, str]:
        temporary = "/tmp" if self._private_tmp else str(self._folder)
        own = {**ENVIRONMENT, "TMPDIR": temporary}
        if self._grants:
            # Toolchains keep caches in the home folder, so the job's folder serves as one.
            own |= {"HOME": str(self._folder), "PATH": ":".join((*self._grants.programs, SYSTEM_PATH))}
            own |= mpi_environment(temporary)
            if self._grants.libraries:
                own["LD_LIBRARY_PATH"] = ":".join(self._grants.libraries)
        return {**own, **env}

    def _launch(self, argv: Sequence[str], cwd: Path, limits: Limits, env: Mapping[str, str]) -> Launch:
        cwd, env = cwd.absolute(), self._environment(env)
        if not self._shows(cwd):
            raise FileNotFoundError(errno.ENOENT, "No such folder in the sandbox", str(cwd))
        if not self._shows(find_program(argv[0], cwd, env["PATH"])):
            raise not_a_program(argv[0])
        return self._confine(argv, cwd, env, limits, os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))

    def _interactive_child(self, launch: Launch) -> Child:
        return _lasting_thread(os.getpid()).submit(super()._interactive_child, launch).result()

    def _adopt(self, child: Child) -> None:
        super()._adopt(child)
        self._watcher.add(child)

    def _review(self, child: Child) -> None:
        self._watcher.check_folder(child)

    def _release(self, child: Child) -> None:
        self._watcher.remove(child)
        super()._release(child)

    def _shows(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        granted = [os.path.realpath(name) for name in self._grants.readable] if self._grants else []
        return any(
            real.is_relative_to(root) for root in (str(self._folder.resolve()), *SYSTEM_FOLDERS, *granted)
        )


@functools.cache
def _lasting_thread(_process: int) -> ThreadPoolExecutor:
    """A thread that starts interactive children, and never ends.

    A child gets its parent-death signal when the *thread* that started it ends. A forked process inherits no
    threads, so the cache is keyed by the process id.
    """
    return ThreadPoolExecutor(max_workers=1, thread_name_prefix="sandbox-launcher")
