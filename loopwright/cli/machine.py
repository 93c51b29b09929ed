"""`loopwright serve` and `loopwright doctor`: this machine."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from loopwright.cli import arguments


def serve(
    host: Annotated[str, typer.Option(metavar="H", help="A loopback address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Serve the HTTP API on this machine, running jobs in a sandbox."""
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
