"""`loopwright tune`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from loopwright.cli import arguments, files
from loopwright.cli.output import print_json
from loopwright.cli.running import run_job
from loopwright.errors import InputError
from loopwright.tuning.request import Options
from loopwright.tuning.result import REORDERED, REORDERED_MARK


@arguments.with_compilation
def tune(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE.c]",
            help="A C file, a function, or a bare loop. Without it, the program of --build and --run.",
        ),
    ] = None,
    function: arguments.Function = None,
    line: arguments.Line = None,
    compilation: arguments.Compilation = arguments.COMPILATION,
    arg: arguments.Args = None,
    build: arguments.Build = None,
    run: arguments.Run = None,
    mode: Annotated[
        str, typer.Option("--mode", metavar="MODE", help="static, dynamic, search, exhaustive or sample.")
    ] = "search",
    top_k: Annotated[int, typer.Option(metavar="K", help="How many dynamic and sample modes measure.")] = 5,
    threshold: Annotated[
        float, typer.Option(metavar="T", help="The predicted speedup that counts as a gain.")
    ] = 1.05,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="[default: 30; no limit if exhaustive]")
    ] = None,
    ranker: Annotated[
        str, typer.Option(metavar="NAME", help="learned, analytic or looplearner.")
    ] = "learned",
    space: arguments.SpaceName = "default",
    threads: Annotated[int, typer.Option(metavar="N", help="Share loops among N threads, with OpenMP.")] = 1,
    reassociate: arguments.Reassociate = False,
    library: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Time its calls too. Repeat it for several.")
    ] = None,
    reorder_instructions: Annotated[
        bool,
        typer.Option(
            "--reorder-instructions",
            help="Time the winner with its instructions reordered too, and write its assembly beside the C.",
        ),
    ] = False,
    target: arguments.Targets = None,
    server: arguments.Server = None,
    fresh: arguments.Fresh = False,
    output: arguments.Output = None,
    in_place: arguments.InPlace = False,
    as_json: arguments.Json = False,
) -> None:
    """Make the loops faster, and show the verified patch."""
    targets = list(dict.fromkeys(target or ()))
    options: dict[str, Any] = {
        "build": build, "run": run, "mode": mode, "top_k": top_k, "threshold": threshold, "budget": budget,
        "ranker": ranker, "space": space, "threads": threads, "reassociate": reassociate,
        "library": tuple(dict.fromkeys(library or ())), "reorder_instructions": reorder_instructions,
    }  # fmt: skip
    if file is None:
        includes, defines, cc, cflags, compile_commands = compilation
        if not run or not (build or compile_commands):
            raise InputError(
                "name a C file; or, for a whole program, --run with --build or --compile-commands"
            )
        for_a_file = {
            "--function": function, "--line": line, "--arg": arg, "--cc": cc, "-o": output,
            "--server": server, "--target": set(targets) - {"local"}, "--mode static": mode == "static",
            "--library": library, "--reorder-instructions": reorder_instructions,
        }  # fmt: skip
        if given := [name for name, value in for_a_file.items() if value]:
            raise InputError(f"{given[0]} needs a file; a whole program is built and run here")
        from loopwright.cli.program import tune_whole

        whole = Options(
            include_dirs=tuple(includes or ()), defines=tuple(defines or ()), cflags=cflags or "", **options
        )
        tune_whole(whole, compile_commands, in_place, as_json)
        return
    destination = arguments.destination(file, output, in_place)
    args = arguments.named_numbers(arg)
    request = arguments.request_for(file, *compilation, function=function, line=line, args=args, **options)
    if destination and targets[1:]:
        raise InputError("each target has a patch of its own, so -o and --in-place need just one --target")
    assembly = destination.with_name(f"{destination.stem}-{REORDERED}") if destination else None
    if destination:
        files.check_writable(destination)
    if assembly and reorder_instructions:
        _check_assembly_path(assembly)

    answer = run_job(request, server, targets, fresh, porting=False)
    document, rewritten = answer.document, answer.rewritten

    from loopwright.cli import report

    written, refusal = None, None
    try:
        if rewritten is not None:
            files.write_patched(file, request.source, rewritten, destination, in_place)
        written = destination
        if answer.assembly and assembly:
            files.write_whole(assembly, answer.assembly)
    except InputError as error:  # the patch is shown all the same
        saved = f"; the patch is job {document['id']}" if document["id"] else ""
        refusal = InputError(error.cause + saved, error.file)
    if as_json:
        print_json(document)
    elif answer.children:
        report.show_targets(document, answer.children, request.name)
    else:
        report.show_job(document, request.name, written)
        if answer.assembly and not refusal:
            hint = "For the reordered assembly, add -o OUT.c or --in-place."
            print(f"Wrote {assembly}." if assembly else hint)
    if refusal:
        raise refusal
    answer.require_done()


def _check_assembly_path(path: Path) -> None:
    files.check_writable(path)
    if path.exists() and not files.read_source(path).startswith(REORDERED_MARK):
        raise InputError("Loopwright did not write it, so it is not replaced; move it away", str(path))
