"""`loopwright tune`"""

import json
import time
from dataclasses import replace
from typing import Annotated

import typer

from loopwright.cli import arguments, files
from loopwright.errors import InputError

_STARTED = time.monotonic() - time.process_time()  # Python's own start counts against the budget too


def tune(
    file: arguments.File,
    function: arguments.Function = None,
    line: arguments.Line = None,
    includes: arguments.Includes = None,
    defines: arguments.Defines = None,
    cc: arguments.Cc = None,
    cflags: arguments.Cflags = None,
    compile_commands: arguments.CompileCommands = None,
    arg: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A size or scalar to make inputs from.")
    ] = None,
    build: Annotated[
        str | None, typer.Option(metavar="CMD", help="Builds your program, in a copy of this folder.")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="CMD", help="Runs it there, to give real inputs.")
    ] = None,
    mode: Annotated[
        str, typer.Option("--mode", metavar="MODE", help="static, dynamic, search or exhaustive.")
    ] = "search",
    top_k: Annotated[int, typer.Option(metavar="K", help="How many candidates dynamic mode measures.")] = 5,
    threshold: Annotated[
        float, typer.Option(metavar="T", help="The predicted speedup that counts as a gain.")
    ] = 1.05,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="[default: 30; no limit if exhaustive]")
    ] = None,
    ranker: Annotated[str, typer.Option(metavar="NAME", help="What ranks the candidates.")] = "analytic",
    space: arguments.SpaceName = "default",
    threads: Annotated[int, typer.Option(metavar="N", help="Threads for the file's own OpenMP loops.")] = 1,
    reassociate: arguments.Reassociate = False,
    target: Annotated[str, typer.Option(metavar="NAME", help="The machine to measure on.")] = "local",
    output: arguments.Output = None,
    in_place: arguments.InPlace = False,
    as_json: arguments.Json = False,
) -> None:
    """Make the loops faster, and show the verified patch."""
    destination = arguments.destination(file, output, in_place)
    request = arguments.request_for(
        file, includes, defines, cc, cflags, compile_commands, function=function, line=line,
        args=arguments.named_numbers(arg), build=build, run=run, mode=mode, top_k=top_k, threshold=threshold,
        budget=budget, ranker=ranker, space=space, threads=threads, reassociate=reassociate,
    )  # fmt: skip
    if destination:
        files.check_writable(destination)

    from loopwright.cli import report
    from loopwright.cli.progress import progress_bar
    from loopwright.service.local import run_locally

    with progress_bar() as observer:
        document, result = run_locally(replace(request, spent=time.monotonic() - _STARTED), observer, target)
    if in_place and files.read_source(file) != request.source:
        raise InputError(
            f"it changed while it was tuned, and is left alone; the patch is job {document['id']}", str(file)
        )
    if destination and not (in_place and result.rewritten == request.source):
        files.write_whole(destination, result.rewritten)
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        report.show_job(document, request.name, destination)
