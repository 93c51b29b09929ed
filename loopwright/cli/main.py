"""The `loopwright` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import signal
from collections.abc import Callable
from types import FrameType
from typing import Annotated

import typer

from loopwright import __version__
from loopwright.cli import (
    corpus,
    failures,
    kernel,
    library,
    machine,
    model,
    port,
    records,
    reorder,
    rewriting,
    tokens,
    tune,
)
from loopwright.sandbox import remove_abandoned_folders

_COLLECT_AFTER = 200_000

app = typer.Typer(
    help="Makes the hot loops of ordinary C faster, and hands back a verified patch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    tune.tune,
    port.port,
    kernel.kernel,
    rewriting.explain,
    rewriting.variants,
    rewriting.apply,
    reorder.reorder,
]
_COMMANDS += [records.history, records.targets, *machine.COMMANDS]
for command in _COMMANDS:
    app.command()(command)
app.add_typer(corpus.commands, name="corpus")
app.add_typer(model.commands, name="model")
app.add_typer(library.commands, name="library")
app.add_typer(reorder.commands, name="scheduler")
app.add_typer(records.database, name="db")
app.add_typer(tokens.commands, name="token")


def _version(wanted: bool) -> None:
    if wanted:
        print(f"loopwright {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    remove_abandoned_folders()


def _interrupt(_number: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def main() -> None:
    # Imports create many objects that live for ever, and collecting garbage among them is slow.
    gc.set_threshold(_COLLECT_AFTER)
    # Only an exception stops the children and removes the scratch folders.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)
    try:
        with failures.report_failures():
            app(prog_name="loopwright")
    finally:
        gc.freeze()  # spares a last collection at exit
