"""Running untrusted programs inside bubblewrap."""

import errno
import functools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loopwright.sandbox.child import Child, Launch, not_a_program
from loopwright.sandbox.outcome import Limits
from loopwright.sandbox.runner import Runner, find_program, rlimit_option

MEMORY_BYTES = 4 << 30
FILE_BYTES = 2 << 30
TMPFS_BYTES = 256 << 20
PROCESSES = 512  # threads count too; the kernel does not hold root to it

_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "TMPDIR": "/tmp"}
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_SYSTEM_EXTRAS = ("/etc/alternatives", "/etc/ld.so.cache", "/sys/devices/system/cpu")

# The kernel sends the parent-death signal when the launching *thread* ends. A conversation may
# outlive the thread that asked for it, so it is launched from one that lasts as long as the process.
_launcher = ThreadPoolExecutor(max_workers=1, thread_name_prefix="sandbox-launcher")


class Bubblewrap(Runner):
    """Children see the system's programs and libraries, and one writable folder. No network."""

    confined = True
    name = "bubblewrap"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder.absolute()
        # Within the one mount, so that a child sees scratch folders made after it started.
        self._scratch_parent = self._folder
        self._bwrap = shutil.which("bwrap") or "bwrap"

    def _launch(self, argv: Sequence[str], cwd: Path, limits: Limits, env: Mapping[str, str]) -> Launch:
        cwd = cwd.absolute()
        if not self._shows(cwd):
            raise FileNotFoundError(errno.ENOENT, "No such folder in the sandbox", str(cwd))
        if not self._shows(find_program(argv[0], cwd, env.get("PATH", _ENVIRONMENT["PATH"]))):
            raise not_a_program(argv[0])
        command = [
            self._bwrap,
            *("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--hostname", "sandbox"),
            *_system_mounts(),
            *("--proc", "/proc", "--dev", "/dev", "--size", str(TMPFS_BYTES), "--tmpfs", "/tmp"),
            *("--bind", str(self._folder), str(self._folder), "--chdir", str(cwd)),
            # The root and /dev are memory with no cap on their size.
            *("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
            *(word for name, value in env.items() for word in ("--setenv", name, value)),
            "--",
            "/usr/bin/prlimit",
            "--core=0",
            rlimit_option("data", min(limits.memory_bytes or MEMORY_BYTES, MEMORY_BYTES)),
            rlimit_option("fsize", FILE_BYTES),
            rlimit_option("nproc", PROCESSES),
            "--",
            *argv,
        ]
        # bwrap is process 1 inside, where its environment can be read: it gets a clean one too.
        return Launch(command, cwd, _ENVIRONMENT, wrapped=True)

    def _interactive_child(self, launch: Launch) -> Child:
        return _launcher.submit(super()._interactive_child, launch).result()

    def _shows(self, path: Path) -> bool:
        real = path.resolve()
        return any(real.is_relative_to(root) for root in (self._folder.resolve(), *_SYSTEM_FOLDERS))


@functools.cache
def _system_mounts() -> tuple[str, ...]:
    words: list[str] = []
    for name in _SYSTEM_FOLDERS:
        if Path(name).is_symlink():
            words += ["--symlink", str(Path(name).readlink()), name]
        else:
            words += ["--ro-bind-try", name, name]
    for name in _SYSTEM_EXTRAS:
        words += ["--ro-bind-try", name, name]
    return tuple(words)


def self_test() -> str | None:
    """None if the sandbox runs a program and confines it; otherwise why not, and what to do."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed; install it, on Debian with `apt-get install bubblewrap`"
    with tempfile.TemporaryDirectory(prefix="loopwright-") as parent:
        folder, canary = Path(parent, "job"), Path(parent, "canary")
        folder.mkdir()
        canary.touch()
        script = 'touch written && if test -e "$0" || test -w /usr; then echo open; else echo confined; fi'
        outcome = Bubblewrap(folder).run(["sh", "-c", script, str(canary)], cwd=folder, limits=Limits(20))
    if outcome.status != "ok":
        cause = outcome.stderr.decode(errors="replace").strip() or f"it {outcome.describe()}"
        return (
            f"bubblewrap cannot start a sandbox ({cause}); it needs version 0.7 or later and user "
            "namespaces, which Docker's default profile, AppArmor or the sysctl "
            "user.max_user_namespaces may forbid"
        )
    if outcome.stdout.strip() != b"confined":
        return "bubblewrap does not hide the host's files; check that `bwrap` on PATH is the real one"
    return None
