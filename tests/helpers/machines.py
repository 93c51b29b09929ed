"""Makes this process's machine a poorer one, as a container's seccomp profile or an old kernel would."""

import ctypes
import errno
import os
import platform
import struct
import subprocess

import pytest

from loopwright.sandbox import Landlock

_CALLS = {
    "x86_64": {"unshare": 272, "setxattr": 188, "landlock": 444},
    "aarch64": {"unshare": 97, "setxattr": 5, "landlock": 444},
}
# For each form of view, the system calls that fail where it is the best that there is.
REFUSED = {
    "overlay": {},
    "mounted copy": {"setxattr": errno.ENOTSUP},
    "landlock": {"unshare": errno.EPERM},
    "no isolation": {"unshare": errno.EPERM, "landlock": errno.ENOSYS},
}
_LOAD, _JUMP_IF_EQUAL, _RETURN, _FAIL, _ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
_SET_SECCOMP, _NO_NEW_PRIVILEGES = 22, 38


def require(form):
    if form == "landlock" and (reason := Landlock.missing()):
        pytest.skip(reason)
    if (
        form in ("overlay", "mounted copy")
        and subprocess.run(["unshare", "-Urm", "true"], check=False).returncode
    ):
        pytest.skip("there are no user namespaces")


def allow_only(form):
    """For good, and for its children too."""
    program = [(_LOAD, 0, 0, 0)]
    for call, error in REFUSED[form].items():
        program += [(_JUMP_IF_EQUAL, 0, 1, _CALLS[platform.machine()][call]), (_RETURN, 0, 0, _FAIL | error)]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    libc, header = ctypes.CDLL(None, use_errno=True), struct.pack("HP", len(program), ctypes.addressof(code))
    assert libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert libc.prctl(_SET_SECCOMP, ctypes.c_ulong(2), header) == 0, os.strerror(ctypes.get_errno())
