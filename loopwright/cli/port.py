"""`loopwright port`"""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from loopwright.cli import arguments
from loopwright.cli.output import print_json
from loopwright.cli.running import run_job
from loopwright.errors import InputError
from loopwright.folders import ResultFolder, write_folder
from loopwright.tuning.request import PortMode


@arguments.with_compilation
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
    compilation: arguments.Compilation = arguments.COMPILATION,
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
        file, *compilation, function=function, line=line,
        args=arguments.named_numbers(arg), build=build, run=run, budget=budget, threads=threads,
        reassociate=reassociate, to=to, mode=mode, top_k=top_k,
    )  # fmt: skip
    _check_folder(out, file)
    answer = run_job(request, server, list(dict.fromkeys(target or ())), fresh, porting=True)
    try:
        ResultFolder(out).write(answer.folder)
    except OSError as error:
        raise InputError(
            f"cannot write there: {error.strerror}{_save_elsewhere(answer.folder)}", str(out)
        ) from None
    except InputError as error:
        raise InputError(error.cause + _save_elsewhere(answer.folder), error.file) from None

    from loopwright.cli import port_report

    if as_json:
        print_json(answer.document)
    elif answer.children:
        port_report.show_ports(answer.document, answer.children, request.name, out)
    else:
        port_report.show_port(answer.document, request.name, out)
    answer.require_done()
    for job in answer.children or (answer.document,):
        if not any(loop["recommended"] for loop in job["loops"]):
            raise _nothing_ported_error(job["loops"], request.name, job["options"]["to"])


def _save_elsewhere(files: Mapping[str, bytes]) -> str:
    """Writes a finished port to the temporary folder, which may be on another disk, and says where."""
    with contextlib.suppress(OSError):
        write_folder(spare := Path(tempfile.mkdtemp(prefix="port-")), files)
        return f"; the port is in {spare} instead"
    return ""


def _check_folder(out: Path, file: Path) -> None:
    """Refuses a folder that holds the user's own files, since a port's files could replace them."""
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


def _nothing_ported_error(loops: list[dict[str, Any]], name: str, to: str) -> InputError:
    for loop in sorted(loops, key=lambda loop: (not loop["candidates"], not loop["refusals"])):
        first = None if loop["candidates"] else next(iter(loop["refusals"]), None)
        cause = first or loop
        return InputError(f"nothing was ported to {to}: {cause['reason']}", name, cause["line"])
    return InputError("there is no loop to port", name)
