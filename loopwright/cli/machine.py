"""The commands that run on a server or a lab machine, and `loopwright doctor`."""

import contextlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from loopwright.cli import arguments
from loopwright.errors import InputError

if TYPE_CHECKING:
    from loopwright.service.settings import Settings

Check = Annotated[
    bool, typer.Option("--check", help="Only tell, by the exit status, whether one is running here.")
]


def serve(
    host: Annotated[str, typer.Option(metavar="H", help="Beyond loopback, users need tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Serve the HTTP API. Without a broker, it also runs the jobs, in a sandbox."""
    from loopwright.api import server

    server.serve(host, port)


def doctor(cc: arguments.Cc = None, as_json: arguments.Json = False) -> None:
    """Check the compiler, timing, sandbox and database."""
    from loopwright.service.doctor import examine

    checks = examine(cc or "cc")
    if as_json:
        print(
            json.dumps(
                {"ok": all(check.ok for check in checks), "checks": [asdict(c) for c in checks]}, indent=2
            )
        )
        return
    for check in checks:
        mark = typer.style("ok     ", fg="green") if check.ok else typer.style("PROBLEM", fg="red")
        typer.echo(f"{mark} {check.name}: {check.detail}")


def worker(
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Measure this target's jobs. Its first worker defines it."),
    ] = None,
    static: Annotated[bool, typer.Option("--static", help="Answer static jobs, for every target.")] = False,
    redefine: Annotated[
        bool, typer.Option("--redefine", help="Make this machine the target's definition, and exit.")
    ] = False,
    check: Check = False,
) -> None:
    """Run a lab's jobs on this machine, in a sandbox. SIGTERM hands them back."""
    if check:
        _probe("worker")
    from loopwright.service import enrolment
    from loopwright.service.settings import Settings

    if target is not None:
        enrolment.check_name(target)
    elif redefine or not static:
        raise InputError(
            "--redefine needs --target NAME" if redefine else "give --target NAME, --static or both"
        )
    settings = Settings()
    if target and redefine:
        _redefine(settings, target)
        return
    from loopwright.workers import broker, consumer, pair

    broker.broker_url(settings)
    with contextlib.suppress(KeyboardInterrupt):  # stopped before it had anything to hand back
        raise typer.Exit(pair.run(target) if target and static else consumer.run(settings, target))


def reconciler(check: Check = False) -> None:
    """Requeue the jobs of lost workers, wake idle ones, and apply retention."""
    if check:
        _probe("reconciler")
    from loopwright.service.settings import Settings
    from loopwright.workers.reconciler import run

    run(Settings())


def trainer(check: Check = False) -> None:
    """Retrain the ranker for each target that has enough new timings. It needs the `learn` extra."""
    if check:
        _probe("trainer")
    from loopwright.service.settings import Settings
    from loopwright.workers.trainer import run

    raise typer.Exit(run(Settings()))


def _redefine(settings: "Settings", target: str) -> None:
    from loopwright.service import enrolment
    from loopwright.service.database import connect
    from loopwright.service.workspace import Workspace

    with connect(settings) as database:
        changes = enrolment.redefine(database, target, enrolment.examine(Workspace(database, settings)))
    print(f"Target '{target}' is defined as this machine.", *changes, sep="\n  ")


def _probe(role: Literal["worker", "reconciler", "trainer"]) -> NoReturn:
    from loopwright.service.pulse import Pulse
    from loopwright.service.settings import Settings

    alive = Pulse(Settings().home, role).is_fresh()
    print(f"a {role} is running here" if alive else f"no {role} has been active here in the last minute")
    raise typer.Exit(0 if alive else 1)


COMMANDS = (serve, worker, reconciler, trainer, doctor)
