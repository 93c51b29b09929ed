"""A stand-in for a worker: a process of its own, with a secret, that may be another user's."""

import contextlib
import ctypes
import os
from unittest import mock

from loopwright.sandbox import Bubblewrap, Landlock, Limits, Runner, landlock, launcher

SECRET = "the canary sings"
ORDINARY_USER = 54321
_PR_SET_DUMPABLE = 4


def begin(user):
    os.setpgid(0, 0)
    os.close(launcher.open_launcher())  # its source may be where that user cannot read
    become(user)
    os.environ["LOOPWRIGHT_CANARY"] = SECRET


def become(user):
    if user != os.getuid():
        os.chdir("/")
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)  # as if it had been started as that user


def run(form, folder, argv, caps=None, grants=None, seconds=60):
    """`landlock-N` holds this kernel to what version N of Landlock can do."""
    name, _, version = form.partition("-")
    with contextlib.ExitStack() as stack:
        if version:
            older = min(int(version), landlock.kernel_abi())
            stack.enter_context(mock.patch.object(landlock, "kernel_abi", return_value=older))
        forms = {"bubblewrap": Bubblewrap, "landlock": Landlock}
        runner = Runner() if name == "plain" else forms[name](folder, caps)
        if grants and runner.confined:
            runner.grant(grants)
        return runner.run([str(word) for word in argv], cwd=folder, limits=Limits(seconds))
