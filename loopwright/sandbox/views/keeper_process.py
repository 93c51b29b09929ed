"""The process that holds a view's mounts, and kills the view's programs when the command ends.

    python keeper_process.py MARK SCRATCH [WRITABLE...]

It makes a mount namespace in which all but SCRATCH, the WRITABLE paths and the kernel's own file systems is
read-only, and prints what kind it got. It then answers each line of JSON, a mount to make, with whether that
worked. When its input ends, as it does however the command dies, it kills every process that is in the
namespace or has MARK in its environment.

A process with threads cannot make a user namespace, so this is a script. It imports little, to start quickly.
"""

# pathlib is slow to import.
# ruff: noqa: PTH102, PTH115, PTH123, PTH208

import ctypes
import errno
import json
import os
import re
import sys
import time

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 1 << 12, 1 << 14, 1 << 19
_LOCKED_FLAGS = {"nosuid": 2, "nodev": 4, "noexec": 8}  # a remount must repeat these
_KERNELS_OWN = ("/dev", "/proc", "/sys")
_SIGKILL, _MOST_SWEEPS = 9, 200
_libc = ctypes.CDLL(None, use_errno=True)


def mount_table() -> dict[str, tuple[str, list[str]]]:
    """For each mount point, the type of its file system and its options."""
    with open("/proc/self/mounts", "rb") as file:
        rows = [line.split(b" ")[1:4] for line in file]
    return {
        os.fsdecode(re.sub(rb"\\(\d{3})", _unescaped, point)): (
            os.fsdecode(kind),
            os.fsdecode(options).split(","),
        )
        for point, kind, options in rows
    }


def _unescaped(octal: re.Match[bytes]) -> bytes:
    return bytes([int(octal[1], 8)])


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _checked(_libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), options.encode()))


def _unshare() -> str:
    """Root does without a user namespace, in which other users' files would have no owner."""
    if _libc.unshare(_NEW_MOUNTS) == 0:
        return "mounts"
    user, group = os.geteuid(), os.getegid()
    _checked(_libc.unshare(_NEW_USERS | _NEW_MOUNTS))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    return "users"


def _make_read_only(writable: list[str]) -> None:
    _mount("", "/", _RECURSIVE | _SLAVE)  # from here on, no mount is seen outside
    mounts = mount_table()
    for path in sorted(writable):
        _mount(path, path, _BIND | _RECURSIVE)
    for point, (_, options) in mounts.items():
        if "ro" in options or any(f"{point}/".startswith(f"{path}/") for path in (*writable, *_KERNELS_OWN)):
            continue
        try:
            _mount("", point, _REMOUNT | _BIND | _READ_ONLY | sum(_LOCKED_FLAGS.get(o, 0) for o in options))
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EBUSY):  # otherwise it is covered, or out of reach
                raise
    if not os.statvfs("/").f_flag & os.ST_RDONLY:
        raise OSError("the root is still writable")


def _held(path: str) -> str:
    """A name for what is at the path now, which later mounts cannot cover."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _overlay(folder: str, layer: str, work: str) -> None:
    """Without `volatile`, unmounting would flush the whole file system of the layer."""
    options = f"lowerdir={_held(folder)},upperdir={layer},workdir={work},userxattr,volatile"
    _mount("overlay", folder, 0, "overlay", options)


def _serve(held: dict[str, str]) -> None:
    """Relative paths start in the scratch folder."""
    for line in sys.stdin:
        try:
            match json.loads(line):
                case ["overlay", folder, layer, work]:
                    _overlay(folder, layer, work)
                case ["overlay in memory", folder, empty]:
                    _mount("tmpfs", empty, 0, "tmpfs")
                    for name in ("layer", "work"):
                        os.mkdir(f"{empty}/{name}")
                    _overlay(folder, f"{empty}/layer", f"{empty}/work")
                case ["bind", source, target]:
                    _mount(held.get(source, source), target, _BIND | _RECURSIVE)
                case _:
                    return
            print("ok", flush=True)
        except OSError as error:
            print(error.strerror, flush=True)
    time.sleep(0.1)  # the command was killed, perhaps between the fork and the exec of one more program


def _is_member(process: str, mark: bytes, namespace: str | None) -> bool:
    if namespace and os.readlink(f"/proc/{process}/ns/mnt") == namespace:
        return True
    with open(f"/proc/{process}/environ", "rb") as file:
        return mark in file.read().split(b"\0")


def _kill_members(mark: bytes, namespace: str | None) -> None:
    """Process groups would not do: Ninja and `mpiexec`, for two, start their children in new ones."""
    for _ in range(_MOST_SWEEPS):
        found = False
        for process in os.listdir("/proc"):
            try:
                if process.isdigit() and int(process) != os.getpid() and _is_member(process, mark, namespace):
                    os.kill(int(process), _SIGKILL)
                    found = True
            except OSError:
                continue
        if not found:
            return
        time.sleep(0.01)


def main(mark: str, scratch: str, *writable: str) -> None:
    kind, namespace, held = "none", None, {}
    try:
        made = _unshare()
        _make_read_only([scratch, *writable])
        os.chdir(scratch)
        held = {path: _held(path) for path in (scratch, *writable)}
        kind, namespace = made, os.readlink("/proc/self/ns/mnt")
    except OSError:
        pass
    try:
        print(kind, flush=True)
        _serve(held)
    finally:
        _kill_members(os.fsencode(mark), namespace)


if __name__ == "__main__":
    main(*sys.argv[1:])
