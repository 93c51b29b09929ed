"""Finding a form of the sandbox that works on this machine."""

import functools
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from loopwright.errors import InputError
from loopwright.sandbox.bubblewrap import Bubblewrap
from loopwright.sandbox.confined import Sandbox
from loopwright.sandbox.grants import toolchain_grants
from loopwright.sandbox.landlock import Landlock
from loopwright.sandbox.outcome import Limits

_FORMS: tuple[type[Sandbox], ...] = (Bubblewrap, Landlock)  # the first hides more
_TRIAL = """
    : > made && chmod +x made || exit
    if (: < "$0") || chmod 700 "$0"; then echo open; else echo confined; fi
"""


@dataclass(frozen=True, slots=True)
class Confinement:
    """How a command confines a library, whose code is not the user's own."""

    kind: str = "auto"
    tool_folders: tuple[Path, ...] = ()

    def sandbox(self, folder: Path, readable: Iterable[str]) -> Sandbox:
        """A sandbox that may also read `readable` and use a GPU. It has no network."""
        sandbox, grants = _chosen(self.kind)(folder), toolchain_grants(self.tool_folders)
        sandbox.grant(replace(grants, readable=(*grants.readable, *readable)).with_gpus())
        return sandbox


def choose(kind: str = "auto") -> type[Sandbox]:
    """Tests the forms of sandbox, and returns the first class that confines a program here."""
    forms = [form for form in _FORMS if kind in ("auto", form.name)]
    if not forms:
        raise InputError(f"there is no sandbox {kind!r}; choose auto, bubblewrap or landlock")
    reasons = []
    for form in forms:
        if (reason := form.missing() or _why_unusable(form)) is None:
            return form
        reasons.append(reason)
    raise InputError(f"submitted code is never run without a sandbox, and {'; and '.join(reasons)}")


_chosen = functools.cache(choose)


def _why_unusable(form: type[Sandbox]) -> str | None:
    if not Path("/proc/thread-self/children").exists():
        return f"{form.name} cannot cap a job on a kernel built without CONFIG_PROC_CHILDREN"
    with tempfile.TemporaryDirectory(prefix="loopwright-") as parent:
        folder, canary = Path(parent, "job"), Path(parent, "canary")
        folder.mkdir()
        canary.touch()
        try:
            outcome = form(folder).run(["sh", "-c", _TRIAL, str(canary)], cwd=folder, limits=Limits(60))
        except (InputError, OSError) as error:
            return f"{form.name} cannot start a sandbox ({error})"
    if outcome.status != "ok":
        return f"{form.name} cannot start a sandbox ({outcome.complaint()}); it needs {form.needs}"
    if outcome.stdout.strip() != b"confined":
        return f"{form.name} does not keep a program from the machine's files"
    return None
