"""A command's job that tunes the user's own kernel. The search starts from earlier runs in the history."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy.exc import DBAPIError

from loopwright.service.database import connect
from loopwright.service.jobs.local import run_locally
from loopwright.service.settings import Settings
from loopwright.store import measurements, targets
from loopwright.store.database import DatabaseUnavailable
from loopwright.store.selection import Selection
from loopwright.store.tables import LOCAL_USER
from loopwright.tuning.jobs.user_kernel import KernelAnswer, earlier_runs, tune_kernel
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Request
from loopwright.tuning.result import Result
from loopwright.user_kernels.spec import Spec
from loopwright.user_kernels.strategy import Timings

_ROWS = 20_000  # the newest measurements of a kernel that are read


def stored_runs(spec: Spec) -> list[Timings]:
    """The kernel's earlier timings. Empty if the database fails; the job's result reports that failure."""
    with contextlib.suppress(DatabaseUnavailable, DBAPIError), connect(Settings()) as database:
        with database.read() as connection:
            selection = Selection(targets.LOCAL, function=spec.name)
            found = measurements.search(connection, selection, LOCAL_USER, limit=_ROWS, before=None)
        return earlier_runs(spec, [each.measurement for each in found])
    return []


def run_kernel(
    spec: Spec, request: Request, observer: Observer, earlier: Sequence[Timings]
) -> tuple[str | None, KernelAnswer]:
    """Returns the job's id, or None if the job could not be saved, and the answer."""
    answers: list[KernelAnswer] = []

    def tuner(request: Request, _runner: object, observer: Observer, *_: object) -> Result:
        answers.append(tune_kernel(spec, request, observer, earlier))
        return answers[-1].result

    document, result = run_locally(request, observer, tuner=tuner)
    return document["id"], replace(answers[-1], result=result)
