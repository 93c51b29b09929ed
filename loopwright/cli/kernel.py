"""`loopwright kernel`"""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from loopwright.cli import arguments, files
from loopwright.cli.output import print_json
from loopwright.cli.progress import progress_bar
from loopwright.cli.running import seconds_since_start
from loopwright.errors import InputError
from loopwright.tuning.request import Options, Request


def kernel(
    file: Annotated[Path, typer.Argument(metavar="SPEC.json", help="The kernel's spec, in the T1 format.")],
    mode: Annotated[
        str, typer.Option("--mode", metavar="MODE", help="static, dynamic, search or exhaustive.")
    ] = "search",
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="[default: the spec's Budget, or 30; no limit if exhaustive]"),
    ] = None,
    top_k: Annotated[int, typer.Option(metavar="K", help="How many dynamic mode measures.")] = 5,
    history: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="T4.json", help="Results at another size or on another device. Repeat it for more."
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ignore this machine's earlier runs.")] = False,
    t4_file: Annotated[
        Path | None, typer.Option("--t4", metavar="OUT.json", help="Write every result in the T4 format.")
    ] = None,
    header: Annotated[
        Path | None, typer.Option(metavar="OUT.h", help="Write the best setting as a header.")
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Find the fastest setting of the parameters of your own CUDA or OpenCL kernel."""
    from loopwright.cli import kernel_report
    from loopwright.service.jobs.kernel_jobs import run_kernel, stored_runs
    from loopwright.tuning.jobs.user_kernel import MODES
    from loopwright.user_kernels import t4
    from loopwright.user_kernels.spec import load

    if mode not in MODES:
        raise InputError(f"unknown mode '{mode}'; choose from {', '.join(MODES)}")
    options = Options(mode=MODES[MODES.index(mode)], budget=budget, top_k=top_k, ranker="analytic", cflags="")
    if t4_file and mode == "static":
        raise InputError("static mode measures nothing, so it has no results for --t4")
    spec = load(file)
    _check_outputs([path for path in (t4_file, header) if path], [file, *(history or ()), *spec.files_read])
    earlier = [
        *(t4.read_timings(path, spec.space) for path in history or ()),
        *([] if fresh else stored_runs(spec)),
    ]
    request = Request(spec.text, file.name, file.parent, Path.cwd(), options, spent=seconds_since_start())
    with progress_bar() as observer:
        job, answer = run_kernel(spec, request, observer, earlier)
    document = kernel_report.document(spec, job, answer)
    try:  # a file that cannot be written must not cost the answer, nor a closed pipe the files
        if t4_file:
            files.write_whole(t4_file, json.dumps(answer.t4(spec), indent=1).encode())
        if header and document["header"]:
            files.write_whole(header, document["header"].encode())
    finally:
        if as_json:
            print_json(document)
        else:
            kernel_report.show(document)
    if header and not document["header"]:
        raise InputError("it is not written, since no setting is known to be the best", str(header))


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    taken = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        files.check_writable(path)
        if os.path.realpath(path) in taken:
            raise InputError("this command also reads or writes it; name another file", str(path))
        taken.add(os.path.realpath(path))
