"""`loopwright corpus`: the nests and timings that a ranker is trained on."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli import arguments
from loopwright.errors import InputError

if TYPE_CHECKING:
    from loopwright.service.settings import Settings
    from loopwright.training.corpus import Corpus
    from loopwright.training.entry import Entry
    from loopwright.training.record import Record
    from loopwright.tuning.observer import Observer

Folder = Annotated[
    Path | None,
    typer.Option("--corpus", metavar="DIR", help="The corpus. [default: corpus in LOOPWRIGHT_HOME]"),
]
commands = typer.Typer(
    help="Collect timings to train a ranker on.", no_args_is_help=True, rich_markup_mode=None
)


def open_corpus(folder: Path | None) -> "Corpus":
    from loopwright.service.database import data_subfolder
    from loopwright.service.settings import Settings
    from loopwright.training.corpus import Corpus

    return Corpus(folder or data_subfolder(Settings().home, "corpus"))


@commands.command()
def generate(
    nests: Annotated[int, typer.Option(metavar="N", min=1, max=1_000_000, help="How many.")] = 200,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same nests.")] = 0,
    cc: Annotated[
        list[str] | None,
        typer.Option("--cc", metavar="CC", help="Repeated, the later ones get a tenth of the nests."),
    ] = None,
    only_held_out: Annotated[
        bool, typer.Option("--held-out", help="Only families that evaluation keeps out of training.")
    ] = False,
    folder: Folder = None,
    as_json: arguments.Json = False,
) -> None:
    """Add made-up nests, in the styles of applications."""
    from loopwright.training.entry import held_out
    from loopwright.training.generator import generate_entries

    entries = (e for e in generate_entries(seed, cc or ["cc"]) if held_out(e.family) or not only_held_out)
    _show_added(open_corpus(folder).add(islice(entries, nests)), {}, as_json)


@commands.command()
def add(
    code: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of C files, or one file.")],
    includes: arguments.Includes = None,
    defines: arguments.Defines = None,
    cc: arguments.Cc = None,
    cflags: arguments.Cflags = None,
    compile_commands: arguments.CompileCommands = None,
    folder: Folder = None,
    as_json: arguments.Json = False,
) -> None:
    """Add the nests of your own code, each with a copy of its file and headers."""
    from loopwright.cli.packing import pack
    from loopwright.cli.progress import progress_bar
    from loopwright.sandbox import private_runner
    from loopwright.training.harvesting import harvest

    files = [code] if code.is_file() else sorted(file for file in code.rglob("*.c") if file.is_file())
    if not files:
        raise InputError("there is no C file here", str(code))
    entries, skipped = [], {}
    with progress_bar() as observer, private_runner() as runner:
        for at, file in enumerate(files):
            observer.progressed(at / len(files), str(file))
            try:
                request = arguments.request_for(file, includes, defines, cc, cflags, compile_commands)
                bundle = pack(request, request, runner)
                entries += [*harvest(request, runner, bundle.name, bundle.files, bundle.options)]
            except InputError as error:
                skipped[str(file)] = str(error)
    _show_added(open_corpus(folder).add(entries), skipped, as_json)


def _show_added(count: int, skipped: dict[str, str], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"added": count, "skipped": skipped}, indent=2))
        return
    for file, reason in skipped.items():
        print(f"Skipped {file}: {reason}")
    print(f"Added {count} nest{'s' * (count != 1)}; `loopwright corpus measure` times them.")


@commands.command()
def measure(
    variants: Annotated[int, typer.Option(metavar="N", min=2, max=1000, help="Of each nest.")] = 16,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop after about this long.")
    ] = None,
    ranker: Annotated[
        str,
        typer.Option(metavar="NAME", help="What chooses the promising variants here: learned or analytic."),
    ] = "learned",
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Measure there; '' measures here. [default: LOOPWRIGHT_SERVER]"),
    ] = None,
    target: Annotated[str, typer.Option(metavar="NAME", help="A server's machine.")] = "local",
    folder: Folder = None,
    as_json: arguments.Json = False,
) -> None:
    """Time variants of the nests that are waiting. Stop it at any time: it resumes."""
    from loopwright.cli.progress import progress_bar
    from loopwright.service.settings import Settings

    if ranker not in ("learned", "analytic"):
        raise InputError(f"unknown ranker '{ranker}'; choose from learned, analytic")
    corpus, settings = open_corpus(folder), Settings()
    if not corpus.entries():
        raise InputError("the corpus is empty; fill it with `loopwright corpus generate` or `corpus add DIR`")
    waiting, deadline = corpus.waiting(), time.monotonic() + (math.inf if budget is None else budget)
    url, done = settings.server if server is None else server, 0
    if not url and target != "local":
        raise InputError(f"unknown target '{target}'; without --server, the only target is local")
    with progress_bar() as observer, ExitStack() as stack:
        observer.progressed(0, f"{len(waiting)} nests are waiting")
        terms = waiting, variants, deadline, settings, stack
        rounds = _measure_on_server(*terms, url, target) if url else _measure_here(*terms, ranker, observer)
        for records in rounds:
            corpus.store(records)
            done += len(records)
            observer.progressed(done / max(len(waiting), 1), f"{done} of {len(waiting)} nests measured")
    status(folder, as_json)


def _measure_here(
    entries: Sequence["Entry"],
    count: int,
    deadline: float,
    settings: "Settings",
    stack: ExitStack,
    ranker: str,
    observer: "Observer",
) -> Iterator[list["Record"]]:
    from loopwright.cli.progress import hold_machine_lock
    from loopwright.sandbox import private_runner
    from loopwright.training.collecting import collect

    stack.enter_context(hold_machine_lock(settings, observer))
    runner = stack.enter_context(private_runner())
    return stack.enter_context(closing(collect(entries, count, ranker, runner, deadline)))


def _measure_on_server(
    entries: Sequence["Entry"],
    count: int,
    deadline: float,
    settings: "Settings",
    stack: ExitStack,
    url: str,
    target: str,
) -> Iterator[list["Record"]]:
    from loopwright.client import Client
    from loopwright.training.remote import collect_remotely

    client = stack.enter_context(Client(url, settings.token))
    if target not in (known := [each["name"] for each in client.targets()]):
        raise InputError(f"unknown target '{target}'; the server has {', '.join(known)}")
    return collect_remotely(entries, count, client, target, deadline)


@commands.command()
def explore(
    functions: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="How many.")] = 32,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same functions.")] = 0,
    builds: Annotated[int, typer.Option(metavar="N", min=0, help="Of each function, on each platform.")] = 3,
    folder: Folder = None,
    as_json: arguments.Json = False,
) -> None:
    """Try rules on awkward functions and time their ports, to train a strategy on. It resumes."""
    from loopwright.cli.progress import hold_machine_lock, progress_bar
    from loopwright.sandbox import private_runner
    from loopwright.service.settings import Settings
    from loopwright.training.strategies.exploring import explore_variations

    corpus = open_corpus(folder)
    with progress_bar() as observer, hold_machine_lock(Settings(), observer), private_runner() as runner:
        added = explore_variations(corpus, functions, seed, builds, runner, observer)
    advice = "`loopwright model train --strategy` learns from them"
    print(json.dumps({"added": added}) if as_json else f"Explored {added} more functions; {advice}.")


@commands.command()
def status(folder: Folder = None, as_json: arguments.Json = False) -> None:
    """Count what has been measured, and what is waiting."""
    corpus = open_corpus(folder)
    records = corpus.records()
    measured = [record for record in records if record.rows]
    rows = [row for record in measured for row in record.rows]
    machines = Counter(
        f"{m.cpu}, {m.compiler} {m.compiler_version}, {m.flags}" for r in measured if (m := r.machine)
    )
    counts = {
        "families": len({record.entry.family for record in measured}),
        "nests": len(measured),
        "variants": len(rows),
        "labels": sum(row.label is not None for row in rows),
        "waiting": len(corpus.waiting()),
    }
    problems = {record.entry.name: record.problem for record in records if record.problem}
    if as_json:
        print(json.dumps({**counts, "machines": machines, "problems": problems}, indent=2))
        return
    print(
        "{nests} nests of {families} families: {variants} variants, {labels} with a label.".format(**counts)
    )
    for machine, nests in machines.most_common():
        print(f"  {nests} on {machine}")
    print(f"{counts['waiting']} are waiting, and {len(problems)} could not be measured (--json says why).")
