"""The small C program that confines a child, built on first use with the system's compiler."""

import fcntl
import functools
import os
import shutil
import tempfile
from importlib.resources import as_file, files
from pathlib import Path

from loopwright.errors import InputError
from loopwright.sandbox.outcome import Limits
from loopwright.sandbox.runner import Runner

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def system_compiler() -> str:
    for name in ("cc", "gcc", "clang"):
        if found := shutil.which(name, path=SYSTEM_PATH):
            return found
    raise InputError(f"there is no C compiler in {SYSTEM_PATH}; install gcc or clang")


def open_launcher() -> int:
    """A descriptor to execute the launcher from. No file exists that could be replaced or left behind."""
    program = _build()
    descriptor = os.memfd_create("loopwright-launcher", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(program)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK)
    return descriptor


@functools.cache
def _build() -> bytes:
    with (
        as_file(files("loopwright.sandbox") / "runtime" / "launcher.c") as source,
        tempfile.TemporaryDirectory(prefix="loopwright-") as folder,
    ):
        command = [system_compiler(), "-pipe", str(source), "-o", "launcher"]
        outcome = Runner().run(command, cwd=Path(folder), limits=Limits(120), env={"PATH": SYSTEM_PATH})
        if outcome.status != "ok":
            raise InputError(f"its launcher does not compile: {outcome.complaint()}")
        return Path(folder, "launcher").read_bytes()
