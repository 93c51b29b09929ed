"""`loopwright library`: learning what a library does, and finding where it can be called."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopwright.cli import arguments, files
from loopwright.errors import InputError

if TYPE_CHECKING:
    from loopwright.client import Client
    from loopwright.libraries.spec.linking import Linkage
    from loopwright.sandbox import Runner
    from loopwright.tuning.libraries import Matched

_Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="A server's libraries; '' for this machine's. [default: LOOPWRIGHT_SERVER]"
    ),
]
commands = typer.Typer(
    help="Learn what a library does, and replace loops with its calls.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _client(server: str | None) -> "Client | None":
    from loopwright.client import Client
    from loopwright.service.settings import Settings

    settings = Settings()
    url = settings.server if server is None else server
    return Client(url, settings.token) if url else None


@contextmanager
def _confined(linkage: "Linkage") -> Iterator["Runner"]:
    from loopwright import sandbox
    from loopwright.service.settings import Settings

    with sandbox.scratch_folder() as folder:
        runner = Settings().confinement.sandbox(folder, linkage.folders)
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
    from loopwright.cli.progress import hold_machine_lock, progress_bar
    from loopwright.libraries import learned
    from loopwright.libraries.programs import program
    from loopwright.libraries.spec.catalogue import shipped_specs
    from loopwright.libraries.spec.reading import read_spec
    from loopwright.libraries.synthesis import learning
    from loopwright.sandbox import private_runner
    from loopwright.service.settings import Settings

    if not 0 < budget < math.inf:
        raise InputError(f"budget must be a positive number, not {budget}")
    if output:
        files.check_writable(output)
    with private_runner() as runner:
        read = read_spec(Path(spec) if Path(spec).exists() else shipped_specs().get(spec, Path(spec)), runner)
    with (
        progress_bar() as observer,
        hold_machine_lock(Settings(), observer),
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
        print(json.dumps({"name": library.name, "functions": functions}, indent=2))
    else:
        _show_learned(library.name, functions)
    if output:
        files.write_whole(
            output, json.dumps(learned.as_json(library), separators=(",", ":")).encode() + b"\n"
        )
    elif any(each.cases for each in library.functions):
        _store(learned.as_json(library), server)


def _show_learned(name: str, functions: Sequence[Mapping[str, Any]]) -> None:
    for each in functions:
        outcome = (
            f"learned in {each['seconds']:.1f} s" if each["learned"] else f"not learned: {each['reason']}"
        )
        typer.secho(f"/* {each['name']}: {outcome} */", fg="green" if each["learned"] else "yellow")
        print(each["c"] or "")
    count = sum(each["learned"] for each in functions)
    print(f"/* {count} of the {len(functions)} functions of {name} were learned. */")


def _store(document: dict[str, Any], server: str | None) -> None:
    from loopwright.service.database import connect
    from loopwright.service.models import libraries

    if client := _client(server):
        with client:
            client.register_library(document)
        return
    with connect() as database:
        libraries.register(database, document)


@commands.command("list")
def list_libraries(server: _Server = None, as_json: arguments.Json = False) -> None:
    """List the learned and the shipped libraries, with their functions."""
    from loopwright.cli.records import show_list
    from loopwright.service.database import connect
    from loopwright.service.models import libraries

    if client := _client(server):
        with client:
            found = client.libraries()
    else:
        with connect() as database, database.read() as connection:
            here = libraries.installed(connection)
            found = [each | {"installed": each["name"] in here} for each in libraries.listing(database)]

    def row(each: Mapping[str, Any]) -> Sequence[str]:
        places = ", ".join(["here"] * each.get("installed", False) + each["targets"])
        return each["name"], "shipped" if each["shipped"] else "learned", places, " ".join(each["functions"])

    show_list(found, "libraries", ("Library", "Origin", "Installed", "Functions"), row, as_json)


@commands.command()
def remove(name: Annotated[str, typer.Argument(metavar="NAME")], server: _Server = None) -> None:
    """Forget a library that was learned."""
    from loopwright.service.database import connect
    from loopwright.service.models import libraries

    if client := _client(server):
        with client:
            client.remove_library(name)
        return
    with connect() as database:
        libraries.remove(database, name)


@commands.command()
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
    includes: arguments.Includes = None,
    defines: arguments.Defines = None,
    cc: arguments.Cc = None,
    cflags: arguments.Cflags = None,
    compile_commands: arguments.CompileCommands = None,
    output: arguments.Output = None,
    in_place: arguments.InPlace = False,
    as_json: arguments.Json = False,
) -> None:
    """List the code that a library's function computes, test each call against it, and offer the patch."""
    from loopwright.sandbox import private_runner
    from loopwright.service.database import connect
    from loopwright.service.models import libraries
    from loopwright.service.settings import Settings
    from loopwright.store.text import readable
    from loopwright.tuning.libraries import match_file

    destination = arguments.destination(file, output, in_place)
    request = arguments.request_for(
        file, includes, defines, cc, cflags, compile_commands, function=function, line=line, reassociate=True
    )
    if destination:
        files.check_writable(destination)
    with connect() as database, database.read() as connection:
        own, known = libraries.require(connection, library or ()), libraries.documents(connection)
        plain = [name for name in ("openblas", "blis") if name in libraries.installed(connection)]
    names = list(dict.fromkeys(library or [*own, *plain[:1]]))
    if not names:
        raise InputError(
            "no library is installed; install OpenBLAS, or run `loopwright library learn SPEC.toml`"
        )
    with private_runner() as runner:
        asked = replace(request, libraries=tuple(known.values()), confinement=Settings().confinement)
        found = match_file(asked, names, runner)
    if in_place:
        files.rewrite({file: (request.source, found.rewritten)})
    elif destination:
        files.write_whole(destination, found.rewritten)
    if as_json:
        offered, rejected = (
            [asdict(m) for m in found.matches if bool(m.problem) is bad] for bad in (False, True)
        )
        answer = {
            "matches": offered,
            "rejected": rejected,
            "patch": readable(found.patch),
            "flags": found.flags,
        }
        print(json.dumps({"file": request.name, **answer, "notes": found.notes}, indent=2))
    else:
        _show_matches(found, request.name, names, destination)


def _show_matches(found: "Matched", name: str, libraries: Sequence[str], written: Path | None) -> None:
    for each in found.matches:
        lines = f"{each.line}-{each.last_line}" if each.last_line > each.line else each.line
        typer.secho(f"{name}:{lines} in {each.function}, with {each.library}", bold=True)
        for call in each.calls:
            print(f"  {call.function}({', '.join(f'{key}: {text}' for key, text in call.arguments.items())})")
        verdict = (
            f"Not offered: {each.problem}."
            if each.problem
            else "It agrees with the original on random inputs."
        )
        typer.secho(f"  {verdict}", fg="yellow" if each.problem else "green")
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
