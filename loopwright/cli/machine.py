"""The commands that run on a server or a lab machine, and `loopwright doctor`."""

import contextlib
from dataclasses import asdict
from typing import Annotated, Literal, NoReturn

import typer

from loopwright.cli import arguments, resources
from loopwright.cli.output import print_json
from loopwright.errors import InputError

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
    """Check the compiler, timing, sandbox, database, and the toolchains for ports."""
    from loopwright.service.doctor import examine

    checks = examine(cc or "cc")
    if as_json:
        ok = all(check.ok or check.optional for check in checks)
        print_json({"ok": ok, "checks": [asdict(check) for check in checks]})
        return
    for check in checks:
        failure = ("missing", "yellow") if check.optional else ("PROBLEM", "red")
        word, colour = ("ok", "green") if check.ok else failure
        typer.echo(f"{typer.style(f'{word:7}', fg=colour)} {check.name}: {check.detail}")
        for lack in check.missing:
            typer.echo(f"{'':9} {lack}")


def worker(
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Measure this target's jobs. Its first worker defines it."),
    ] = None,
    kind: Annotated[
        str,
        typer.Option(
            "--kind",
            metavar="KIND",
            help="The target's: cpu, or what its jobs are ported to, as in `port --to`.",
        ),
    ] = "cpu",
    static: Annotated[bool, typer.Option("--static", help="Answer static jobs, for every target.")] = False,
    redefine: Annotated[
        bool, typer.Option("--redefine", help="Make this machine the target's definition, and exit.")
    ] = False,
    check: Check = False,
) -> None:
    """Run a lab's jobs on this machine, in a sandbox. SIGTERM hands them back."""
    if check:
        _probe("worker")
    from loopwright.service.fleet import enrolment, target_kinds

    target_kinds.check_kind(kind)
    if target is not None:
        enrolment.check_name(target)
    elif kind != "cpu":
        raise InputError("--kind needs --target NAME")
    elif redefine or not static:
        raise InputError(
            "--redefine needs --target NAME" if redefine else "give --target NAME, --static or both"
        )
    settings = resources.settings()
    if target and redefine:
        _redefine(target, kind)
        return
    from loopwright.workers import broker, consumer, pair

    broker.broker_url(settings)
    with contextlib.suppress(KeyboardInterrupt):  # stopped before it had anything to hand back
        raise typer.Exit(
            pair.run(target, kind) if target and static else consumer.run(settings, target, kind=kind)
        )


def reconciler(check: Check = False) -> None:
    """Requeue the jobs of lost workers, wake idle ones, and apply retention."""
    if check:
        _probe("reconciler")
    from loopwright.workers.reconciler import run

    run(resources.settings())


def trainer(check: Check = False) -> None:
    """Retrain the ranker for each target that has enough new timings. It needs the `learn` extra."""
    if check:
        _probe("trainer")
    from loopwright.workers.trainer import run

    raise typer.Exit(run(resources.settings()))


def _redefine(target: str, kind: str) -> None:
    from loopwright.service.fleet import enrolment
    from loopwright.service.fleet.workspace import Workspace

    with resources.database() as database:
        machine = enrolment.examine(Workspace(database, resources.settings(), kind))
        changes = enrolment.redefine(database, target, machine)
    print(f"Target '{target}' is defined as this machine.", *changes, sep="\n  ")


def _probe(role: Literal["worker", "reconciler", "trainer"]) -> NoReturn:
    from loopwright.service.fleet.heartbeat import HeartbeatFile

    alive = HeartbeatFile(resources.settings().home, role).is_fresh()
    print(f"a {role} is running here" if alive else f"no {role} has been active here in the last minute")
    raise typer.Exit(0 if alive else 1)


COMMANDS = (serve, worker, reconciler, trainer, doctor)
