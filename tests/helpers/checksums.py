"""The state of a folder, for tests that it was left alone."""

import hashlib
import os
import stat
from pathlib import Path


def checksums(folder):
    """For all that is in it: the content, and what `ls -l` shows."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            about = path.lstat()
            state = [about.st_mode, about.st_uid, about.st_gid]
            if stat.S_ISLNK(about.st_mode):
                state.append(path.readlink())
            elif stat.S_ISREG(about.st_mode):
                with path.open("rb") as file:
                    digest = hashlib.sha1(file.read(32 << 20)).hexdigest()
                state += [about.st_size, about.st_mtime_ns, about.st_nlink, digest]
            found[str(path.relative_to(folder))] = state
    return found


def changed(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
