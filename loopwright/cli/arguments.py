"""The options that commands share, and the request that they make."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from loopwright.cli.files import read_source
from loopwright.errors import InputError
from loopwright.frontend.source.compile_commands import builds_of
from loopwright.tuning.request import DEFAULT_CFLAGS, Options, Request, build_options

File = Annotated[
    Path, typer.Argument(metavar="FILE.c", help="A C file, a function, or a bare loop with its declarations.")
]
Function = Annotated[str | None, typer.Option(metavar="NAME", help="Only this function.")]
Line = Annotated[int | None, typer.Option(metavar="N", help="Only the nest that holds this line.")]
Includes = Annotated[list[str] | None, typer.Option("-I", metavar="DIR", help="A folder of headers.")]
Defines = Annotated[list[str] | None, typer.Option("-D", metavar="NAME=V", help="A macro.")]
Cc = Annotated[str | None, typer.Option("--cc", metavar="CC", help="gcc or clang. [default: cc]")]
Cflags = Annotated[
    str | None, typer.Option(metavar="FLAGS", help=f"Your build's flags. [default: {DEFAULT_CFLAGS}]")
]
CompileCommands = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Take the compiler and flags from compile_commands.json.")
]
SpaceName = Annotated[
    str, typer.Option("--space", metavar="NAME", help="The schedules to try: default or looplearner.")
]
Reassociate = Annotated[
    bool, typer.Option("--reassociate", help="Allow floating-point sums to be reordered.")
]
Args = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A size or scalar to make inputs from.")
]
Build = Annotated[
    str | None, typer.Option(metavar="CMD", help="Builds your program, in a private view of this folder.")
]
Run = Annotated[str | None, typer.Option(metavar="CMD", help="Runs it there, to give real inputs.")]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Run the job there; '' runs it here. [default: LOOPWRIGHT_SERVER]"),
]
Targets = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A server's machine. Repeat it to compare several.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Measure anew what a server has answered before.")]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="OUT.c", help="Write the whole file here.")
]
InPlace = Annotated[bool, typer.Option("--in-place", help="Rewrite FILE.c itself.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]


class Compilation(NamedTuple):
    """The options that say how a file is compiled."""

    includes: Includes = None
    defines: Defines = None
    cc: Cc = None
    cflags: Cflags = None
    compile_commands: CompileCommands = None


COMPILATION = Compilation()


def with_compilation(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the options of `Compilation` in place of a command's `compilation` parameter."""

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        compilation = Compilation(*map(values.pop, Compilation._fields))
        command(compilation=compilation, **values)

    parameters = list(inspect.signature(command).parameters.values())
    at = [each.name for each in parameters].index("compilation")
    parameters[at : at + 1] = inspect.signature(Compilation).parameters.values()
    vars(expanded)["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded


def request_for(
    file: Path,
    includes: list[str] | None,
    defines: list[str] | None,
    cc: str | None,
    cflags: str | None,
    compile_commands: Path | None,
    **options: Any,
) -> Request:
    source = read_source(file)
    builds = [(cc or "cc", DEFAULT_CFLAGS if cflags is None else cflags)]
    if compile_commands is not None:
        recorded = builds_of(compile_commands, file, options.get("run"))
        builds = [(cc or own_cc, f"{flags} {cflags or ''}".strip()) for own_cc, flags in recorded]
    chosen = Options(
        include_dirs=tuple(includes or ()), defines=tuple(defines or ()), **build_options(builds), **options
    )
    # The patch applies from the current folder if the file is inside it, and else from the file's own.
    absolute, cwd = file.parent.resolve() / file.name, Path.cwd()
    name = absolute.relative_to(cwd) if absolute.is_relative_to(cwd) else Path(absolute.name)
    return Request(source, str(name), absolute.parent, cwd, chosen)


def command_group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)


def destination(file: Path, output: Path | None, in_place: bool) -> Path | None:
    if output and in_place:
        raise InputError("give either -o or --in-place, not both")
    return file if in_place else output


def named_numbers(pairs: list[str] | None) -> dict[str, int | float]:
    found: dict[str, int | float] = {}
    for pair in pairs or ():
        name, _, text = pair.partition("=")
        try:
            number = float(int(text, 0)) if text.strip().lower().startswith("0x") else float(text)
        except ValueError:
            number = math.nan
        if not name.strip() or not math.isfinite(number):
            raise InputError(f"cannot read --arg {pair}; write it as NAME=NUMBER, such as n=1000")
        found[name.replace(" ", "")] = int(number) if number.is_integer() else number
    return found
