"""The progress bar, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from loopwright.cli import resources
from loopwright.tuning.observer import Observer

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress


class _Bar(Observer):
    def __init__(self, progress: "Progress") -> None:
        self._progress, self._task = progress, progress.add_task("reading the source", total=1.0)

    def progressed(self, fraction: float, activity: str) -> None:
        self._progress.update(self._task, completed=fraction, description=activity, refresh=True)


class _Lines(Observer):
    """For a log, where a bar cannot be redrawn."""

    def __init__(self, console: "Console") -> None:
        self._console = console

    def progressed(self, fraction: float, activity: str) -> None:
        self._console.out(f"[{fraction:4.0%}] {activity}", highlight=False)


@contextmanager
def progress_bar() -> Iterator[Observer]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Lines(console)
        return
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # The bar is redrawn between timings, never by a thread during one.
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as progress:
        progress.refresh()
        yield _Bar(progress)


@contextmanager
def hold_machine_lock(observer: Observer) -> Iterator[None]:
    """Holds the machine's measuring lock, so that no worker times meanwhile."""
    from loopwright.service.fleet.machine_lock import MachineLock

    lock, patience = MachineLock(resources.settings().measuring_lock), 0.0
    while True:
        with lock.hold(patience) as free:
            if free:
                yield
                return
        observer.progressed(0, f"waiting for the measuring lock held by {lock.holder()}")
        patience = 60.0
