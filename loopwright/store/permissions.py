"""Keeps data files from the machine's other users."""

import stat
from pathlib import Path

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def keep_from_others(path: Path) -> None:
    """Takes away every right of the group and of others. Raises OSError where that cannot be done."""
    if (mode := stat.S_IMODE(path.stat().st_mode)) & _OTHERS:
        try:
            path.chmod(mode & ~_OTHERS)
        except PermissionError as error:
            raise PermissionError(
                error.errno, f"other users can open {path.name}, and its mode cannot be changed"
            ) from None
