"""Finding a form of the sandbox that works on this machine."""

import tempfile
from pathlib import Path

from loopwright.errors import InputError
from loopwright.sandbox.bubblewrap import Bubblewrap
from loopwright.sandbox.confined import Sandbox
from loopwright.sandbox.landlock import Landlock
from loopwright.sandbox.outcome import Limits

_FORMS: tuple[type[Sandbox], ...] = (Bubblewrap, Landlock)  # the first hides more
_TRIAL = """
    : > made && chmod +x made || exit
    if (: < "$0") || chmod 700 "$0"; then echo open; else echo confined; fi
"""


def choose(kind: str = "auto") -> type[Sandbox]:
    """Tests the forms, and gives one that confines a program. Call it with a job's folder."""
    forms = [form for form in _FORMS if kind in ("auto", form.name)]
    if not forms:
        raise InputError(f"there is no sandbox {kind!r}; choose auto, bubblewrap or landlock")
    reasons = []
    for form in forms:
        if (reason := form.missing() or _fault(form)) is None:
            return form
        reasons.append(reason)
    raise InputError(f"submitted code is never run without a sandbox, and {'; and '.join(reasons)}")


def _fault(form: type[Sandbox]) -> str | None:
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
