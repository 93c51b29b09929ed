"""`loopwright port`"""

import contextlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from loopwright.cli import arguments
from loopwright.cli.running import run_job
from loopwright.errors import InputError
from loopwright.folders import ResultFolder, write_folder
from loopwright.tuning.request import PortMode


def port(
    file: arguments.File,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    to: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="openmp, mpi, opencl, cuda or fpga (hls and verilog). [default: the target's kind]",
        ),
    ] = None,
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
    mode: Annotated[
        PortMode,
        typer.Option(help="dynamic tries the likeliest K designs, and exhaustive all that are listed."),
    ] = "search",
    top_k: Annotated[int, typer.Option(metavar="K", help="How many designs dynamic mode tries.")] = 5,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="[default: 30]")] = None,
    threads: Annotated[
        int, typer.Option(metavar="N", help="Threads or ranks. [default: every core, and at least 2]")
    ] = 1,
    reassociate: arguments.Reassociate = False,
    target: arguments.Targets = None,
    server: arguments.Server = None,
    fresh: arguments.Fresh = False,
    as_json: arguments.Json = False,
) -> None:
    """Translate the loops for another kind of machine, tune them, and write a folder that checks itself."""
    request = arguments.request_for(
        file, includes, defines, cc, cflags, compile_commands, function=function, line=line,
        args=arguments.named_numbers(arg), build=build, run=run, budget=budget, threads=threads,
        reassociate=reassociate, to=to, mode=mode, top_k=top_k,
    )  # fmt: skip
    _check_folder(out, file)
    answer = run_job(request, server, list(dict.fromkeys(target or ())), fresh, porting=True)
    try:
        ResultFolder(out).write(answer.folder)
    except OSError as error:
        raise InputError(f"cannot write there: {error.strerror}{_rescued(answer.folder)}", str(out)) from None
    except InputError as error:
        raise InputError(error.cause + _rescued(answer.folder), error.file) from None

    from loopwright.cli import port_report

    if as_json:
        print(json.dumps(answer.document, indent=2))
    elif answer.children:
        port_report.show_ports(answer.document, answer.children, request.name, out)
    else:
        port_report.show_port(answer.document, request.name, out)
    answer.require_done()
    for job in answer.children or (answer.document,):
        if not any(loop["recommended"] for loop in job["loops"]):
            raise _unported(job["loops"], request.name, job["options"]["to"])


def _rescued(files: Mapping[str, bytes]) -> str:
    """Puts a finished port in the temporary folder, which may be on another disk, and says where."""
    with contextlib.suppress(OSError):
        write_folder(spare := Path(tempfile.mkdtemp(prefix="port-")), files)
        return f"; the port is in {spare} instead"
    return ""


def _check_folder(out: Path, file: Path) -> None:
    """A folder of the user's own files is never written into, since their names may be the port's."""
    if out.exists() and not out.is_dir():
        raise InputError("it is not a folder", str(out))
    folder = ResultFolder(out)
    earlier = folder.written
    if out.is_dir() and any(out.iterdir()) and not earlier:
        raise InputError("the folder has other files in it; name a new one, or an earlier port's", str(out))
    if any((out / name).resolve() == file.resolve() for name in earlier):
        raise InputError(
            "the port would replace the file that is being ported; name another folder", str(out)
        )
    folder.require_replaceable(earlier)


def _unported(loops: list[dict[str, Any]], name: str, to: str) -> InputError:
    for loop in sorted(loops, key=lambda loop: (not loop["candidates"], not loop["refusals"])):
        first = None if loop["candidates"] else next(iter(loop["refusals"]), None)
        cause = first or loop
        return InputError(f"nothing was ported to {to}: {cause['reason']}", name, cause["line"])
    return InputError("there is no loop to port", name)
