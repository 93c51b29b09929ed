"""`loopwright explain`, `variants` and `apply`: the commands that run none of the user's code."""

import contextlib
import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli import arguments, files, resources
from loopwright.cli.output import print_json
from loopwright.errors import InputError
from loopwright.folders import ResultFolder
from loopwright.sandbox import private_runner
from loopwright.store.text import decode

if TYPE_CHECKING:
    from loopwright.model.strategy.readiness import Readiness

_DEPENDENCES = 12


@arguments.with_compilation
def explain(
    file: arguments.File,
    function: arguments.Function = None,
    line: arguments.Line = None,
    compilation: arguments.Compilation = arguments.COMPILATION,
    reassociate: arguments.Reassociate = False,
    as_json: arguments.Json = False,
) -> None:
    """Show dependences, what is legal, and what is refused."""
    from loopwright.tuning import explain as explaining

    request = arguments.request_for(file, *compilation, function=function, line=line, reassociate=reassociate)
    with private_runner() as runner:
        nests = explaining.explain(request, runner)
    if as_json:
        print_json({"file": request.name, "nests": [asdict(nest) for nest in nests]})
        return
    for at, nest in enumerate(nests):
        typer.secho(f"{request.name}:{nest.line} in {nest.function}", bold=True)
        lines = []
        for loop in nest.loops:
            kind = "parallel" if loop.parallel else "carries a dependence" if loop.affine else "not affine"
            lines.append(f"{'  ' * loop.depth}{loop.label} (line {loop.line}): {kind}")
        for found in nest.dependences[:_DEPENDENCES]:
            direction = f"({', '.join(found.direction)}) in ({', '.join(found.loops)})"
            kind = found.kind if found.proven else f"possible {found.kind}"
            lines.append(f"{kind} dependence: {found.source} -> {found.sink}, {direction}")
        if more := len(nest.dependences[_DEPENDENCES:]):
            lines.append(f"and {more} more dependences, which --json lists")
        lines += [
            f"{title}: {'; '.join(items)}"
            for title, items in (("guards", nest.guards), ("legal", nest.legal))
            if items
        ]
        if nest.abstraction and not (at and nests[at - 1].function == nest.function):
            counts = (f"{name.replace('_', ' ')} {count}" for name, count in nest.abstraction.items())
            lines.append(f"abstraction of {nest.function}: {', '.join(counts)}")
            lines += _readiness(nest.readiness) if nest.readiness else []
        print("".join(f"  {text}\n" for text in lines), end="")
        for refusal in nest.refusals:
            remedy = f" ({refusal.remedy})" if refusal.remedy else ""
            typer.secho(f"  {request.name}:{refusal.line}: {refusal.reason}{remedy}", fg="yellow")
        print()
    if not nests:
        print("No loop was found.")


def _readiness(found: "Readiness") -> list[str]:
    lines = [f"likely to be ready for {', '.join(found.ready) or 'no port'}, since {'; '.join(found.path)}"]
    for test in dict.fromkeys(found.unready.values()):
        groups = ", ".join(group for group, own in found.unready.items() if own == test)
        lines.append(f"not for {groups}, chiefly since {test}")
    return lines


@arguments.with_compilation
def variants(
    file: arguments.File,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write them to.")],
    function: arguments.Function = None,
    line: arguments.Line = None,
    compilation: arguments.Compilation = arguments.COMPILATION,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**9, help="At most this many.")] = 100,
    space: arguments.SpaceName = "default",
    reassociate: arguments.Reassociate = False,
    as_json: arguments.Json = False,
) -> None:
    """Write legal variants as whole files, without measuring them."""
    from loopwright.tuning import variants as rewriting

    request = arguments.request_for(
        file, *compilation, function=function, line=line, space=space, reassociate=reassociate
    )
    with private_runner() as runner:
        found = list(rewriting.variants(request, runner, limit))
    named = {f"{file.stem}.{number:03}.c": variant for number, variant in enumerate(found, 1)}
    listed = [
        {"file": str(out / name), "function": each.function, "line": each.line, "schedule": each.schedule}
        for name, each in named.items()
    ]
    try:
        out.mkdir(parents=True, exist_ok=True)
        ResultFolder(out, _manifest_of(out)).write({name: variant.text for name, variant in named.items()})
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", str(out)) from None
    if as_json:
        print_json({"variants": listed})
    else:
        rows = ("{file}  {function}:{line}  {schedule}".format(**row) for row in listed)
        print("\n".join(rows) or "No variant is legal; `loopwright explain` says why.")


def _manifest_of(folder: Path) -> Path:
    """The list of the files written is kept in the data folder, so that `folder` holds only variants."""

    home = resources.settings().home
    with contextlib.suppress(OSError):
        for each in (home, home / "variants"):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home / "variants" / hashlib.sha256(bytes(folder.resolve())).hexdigest()


@arguments.with_compilation
def apply(
    file: arguments.File,
    schedule: Annotated[str, typer.Option(metavar="TEXT", help="Such as 'interchange(j,k); tile(i,j,32)'.")],
    function: arguments.Function = None,
    compilation: arguments.Compilation = arguments.COMPILATION,
    reassociate: arguments.Reassociate = False,
    output: arguments.Output = None,
    in_place: arguments.InPlace = False,
    as_json: arguments.Json = False,
) -> None:
    """Apply a schedule to a function, if it is legal. Without -o or --in-place, print the patch."""
    from loopwright.backends.c.patch import unified_diff
    from loopwright.tuning import variants as rewriting

    destination = arguments.destination(file, output, in_place)
    request = arguments.request_for(file, *compilation, function=function, reassociate=reassociate)
    with private_runner() as runner:
        text, rewrites = rewriting.apply(request, runner, schedule)
    if output:
        files.check_writable(output)
    files.write_patched(file, request.source, text, destination, in_place)
    patch = unified_diff(request.source, text, request.name).encode(errors="surrogateescape")
    if as_json:
        guards = [guard for rewrite in rewrites for guard in rewrite.guards]
        print_json({"patch": decode(patch), "guards": guards})
    elif not destination:
        typer.echo(patch, nl=False)
