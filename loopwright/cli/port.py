"""`loopwright port`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from loopwright.cli import arguments
from loopwright.errors import InputError


def port(
    file: arguments.File,
    to: Annotated[
        str, typer.Option(metavar="KIND", help="openmp, mpi, opencl, cuda or fpga (hls and verilog).")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    function: arguments.Function = None,
    line: arguments.Line = None,
    includes: arguments.Includes = None,
    defines: arguments.Defines = None,
    cc: arguments.Cc = None,
    cflags: arguments.Cflags = None,
    compile_commands: arguments.CompileCommands = None,
    arg: arguments.Args = None,
    build: arguments.Build = None,
    run: arguments.Run = None,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="[default: 30]")] = None,
    threads: Annotated[
        int, typer.Option(metavar="N", help="Threads or ranks. [default: every core, and at least 2]")
    ] = 1,
    reassociate: arguments.Reassociate = False,
    as_json: arguments.Json = False,
) -> None:
    """Translate the loops for another kind of machine, tune them, and write a folder that checks itself."""
    request = arguments.request_for(
        file, includes, defines, cc, cflags, compile_commands, function=function, line=line,
        args=arguments.named_numbers(arg), build=build, run=run, budget=budget, threads=threads,
        reassociate=reassociate, to=to,
    )  # fmt: skip
    _check_folder(out)

    from loopwright.cli.ports import show_port
    from loopwright.cli.progress import progress_bar
    from loopwright.folders import write_folder
    from loopwright.service.local import run_locally

    with progress_bar() as observer:
        document, result = run_locally(request, observer)
    try:
        write_folder(out, result.folder)
    except OSError as error:
        raise InputError(f"cannot write there: {error.strerror}", str(out)) from None
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        show_port(document, request.name, out if result.folder else None)
    if not result.folder:
        raise _unported(document["loops"], request.name, to)


def _check_folder(out: Path) -> None:
    """A folder of the user's own files is never written into, since their names may be the port's."""
    if out.exists() and not out.is_dir():
        raise InputError("it is not a folder", str(out))
    earlier = any(out.glob("check/check.c")) or any(out.glob("*/check/check.c"))
    if out.is_dir() and any(out.iterdir()) and not earlier:
        raise InputError("the folder has other files in it; name a new one, or an earlier port's", str(out))


def _unported(loops: list[dict[str, Any]], name: str, to: str) -> InputError:
    for loop in sorted(loops, key=lambda loop: (not loop["candidates"], not loop["refusals"])):
        first = None if loop["candidates"] else next(iter(loop["refusals"]), None)
        cause = first or loop
        return InputError(f"nothing was ported to {to}: {cause['reason']}", name, cause["line"])
    return InputError("there is no loop to port", name)
