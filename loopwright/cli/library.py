"""`loopwright library`: learning what a library does, and finding where it can be called."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopwright.cli import arguments, files, resources
from loopwright.cli.output import Document, print_json, show_list
from loopwright.cli.progress import hold_machine_lock, progress_bar
from loopwright.errors import InputError
from loopwright.sandbox import Runner, private_runner, scratch_folder

if TYPE_CHECKING:
    from loopwright.libraries.spec.linking import Linkage
    from loopwright.tuning.libraries import Matched

_Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="A server's libraries; '' for this machine's. [default: LOOPWRIGHT_SERVER]"
    ),
]
commands = arguments.command_group("Learn what a library does, and replace loops with its calls.")


class _InDatabase:
    """The library methods of `Client`, on this machine's database."""

    def libraries(self) -> list[dict[str, Any]]:
        from loopwright.service.models import libraries

        with resources.database() as database:
            here = database.ask(libraries.installed)
            return [each | {"installed": each["name"] in here} for each in libraries.listing(database)]

    def register_library(self, document: Document) -> None:
        from loopwright.service.models import libraries

        with resources.database() as database:
            libraries.register(database, document)

    def remove_library(self, name: str) -> None:
        from loopwright.service.models import libraries

        with resources.database() as database:
            libraries.remove(database, name)


@contextmanager
def _confined(linkage: "Linkage") -> Iterator[Runner]:

    with scratch_folder() as folder:
        runner = resources.settings().confinement.sandbox(folder, linkage.folders)
        try:
            yield runner
        finally:
            runner.cancel()


@commands.command()
def learn(
    spec: Annotated[str, typer.Argument(metavar="SPEC.toml", help="A spec, or the name of a shipped one.")],
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="Of searching, for each case of a function.")
    ] = 50,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Write it here, in place of storing it."),
    ] = None,
    server: _Server = None,
    as_json: arguments.Json = False,
) -> None:
    """Learn a library's functions by calling them, and store them for `match` and `tune --library`."""
    from loopwright.libraries import learned
    from loopwright.libraries.programs import program
    from loopwright.libraries.spec.catalogue import shipped_specs
    from loopwright.libraries.spec.reading import read_spec
    from loopwright.libraries.synthesis import learning

    if not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number, not {budget}")
    if output:
        files.check_writable(output)
    with private_runner() as runner:
        read = read_spec(Path(spec) if Path(spec).exists() else shipped_specs().get(spec, Path(spec)), runner)
    with (
        progress_bar() as observer,
        hold_machine_lock(observer),
        _confined(read.linkage) as runner,
    ):
        library = learning.learn(read, runner, budget, observer.progressed)
    functions = [
        {
            "name": each.signature.name,
            "learned": bool(each.cases),
            "c": program(each.signature, each.cases) if each.cases else None,
            "reason": each.reason,
            "seconds": round(each.seconds, 2),
        }
        for each in library.functions
    ]
    if as_json:
        print_json({"name": library.name, "functions": functions})
    else:
        _show_learned(library.name, functions)
    if output:
        files.write_whole(
            output, json.dumps(learned.as_json(library), separators=(",", ":")).encode() + b"\n"
        )
    elif any(each.cases for each in library.functions):
        with resources.server(server) as client:
            (client or _InDatabase()).register_library(learned.as_json(library))


def _show_learned(name: str, functions: Sequence[Document]) -> None:
    for each in functions:
        outcome = (
            f"learned in {each['seconds']:.1f} s" if each["learned"] else f"not learned: {each['reason']}"
        )
        typer.secho(f"/* {each['name']}: {outcome} */", fg="green" if each["learned"] else "yellow")
        print(each["c"] or "")
    count = sum(each["learned"] for each in functions)
    print(f"/* {count} of the {len(functions)} functions of {name} were learned. */")


@commands.command("list")
def list_libraries(server: _Server = None, as_json: arguments.Json = False) -> None:
    """List the learned and the shipped libraries, with their functions."""
    with resources.server(server) as client:
        found = (client or _InDatabase()).libraries()

    def row(each: Document) -> dict[str, str]:
        return {
            "Library": each["name"],
            "Origin": "shipped" if each["shipped"] else "learned",
            "Installed": ", ".join(["here", *each["targets"]] if each.get("installed") else each["targets"]),
            "Functions": " ".join(each["functions"]),
        }

    show_list(found, "libraries", row, as_json)


@commands.command()
def remove(name: Annotated[str, typer.Argument(metavar="NAME")], server: _Server = None) -> None:
    """Forget a library that was learned."""
    with resources.server(server) as client:
        (client or _InDatabase()).remove_library(name)


@commands.command()
@arguments.with_compilation
def match(
    file: arguments.File,
    library: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Repeat it for several. [default: those you learned, and a shipped BLAS]"
        ),
    ] = None,
    function: arguments.Function = None,
    line: arguments.Line = None,
    compilation: arguments.Compilation = arguments.COMPILATION,
    output: arguments.Output = None,
    in_place: arguments.InPlace = False,
    as_json: arguments.Json = False,
) -> None:
    """List the code that a library's function computes, test each call against it, and offer the patch."""
    from loopwright.service.models import libraries
    from loopwright.store.text import readable
    from loopwright.tuning.libraries import match_file

    destination = arguments.destination(file, output, in_place)
    request = arguments.request_for(file, *compilation, function=function, line=line, reassociate=True)
    if destination:
        files.check_writable(destination)
    with resources.database() as database, database.read() as connection:
        own, known = libraries.require(connection, library or ()), libraries.documents(connection)
        plain = [name for name in ("openblas", "blis") if name in libraries.installed(connection)]
    names = list(dict.fromkeys(library or [*own, *plain[:1]]))
    if not names:
        raise InputError(
            "no library is installed; install OpenBLAS, or run `loopwright library learn SPEC.toml`"
        )
    asked = replace(request, libraries=tuple(known.values()), confinement=resources.settings().confinement)
    with private_runner() as runner:
        found = match_file(asked, names, runner)
    files.write_patched(file, request.source, found.rewritten, destination, in_place)
    if as_json:
        answer = {
            "file": request.name,
            "matches": [asdict(each) for each in found.matches if not each.problem],
            "rejected": [asdict(each) for each in found.matches if each.problem],
            "patch": readable(found.patch),
        }
        print_json({**answer, "flags": found.flags, "notes": found.notes})
    else:
        _show_matches(found, request.name, names, destination)


def _show_matches(found: "Matched", name: str, libraries: Sequence[str], written: Path | None) -> None:
    for each in found.matches:
        lines = f"{each.line}-{each.last_line}" if each.last_line > each.line else each.line
        typer.secho(f"{name}:{lines} in {each.function}, with {each.library}", bold=True)
        for call in each.calls:
            print(f"  {call.function}({', '.join(f'{key}: {text}' for key, text in call.arguments.items())})")
        if each.problem:
            typer.secho(f"  Not offered: {each.problem}.", fg="yellow")
        else:
            typer.secho("  It agrees with the original on random inputs.", fg="green")
    if not found.matches:
        print(f"Nothing here is computed by a function of {' or '.join(libraries)}.")
    for note in found.notes:
        typer.secho(note, fg="yellow")
    if found.patch:
        typer.echo(f"\nWrote {written}." if written else b"\n" + found.patch.encode(errors="surrogateescape"))
        print(f"Build with: {' '.join(found.flags)}")
        print(
            "A call may round differently, and may be slower; `tune --reassociate --library NAME` times it."
        )
