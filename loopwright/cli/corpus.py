"""`loopwright corpus`: the nests and timings that a ranker is trained on."""

import json
import math
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli import arguments, resources
from loopwright.cli.output import counted, print_json
from loopwright.cli.progress import hold_machine_lock, progress_bar
from loopwright.errors import InputError
from loopwright.sandbox import private_runner

if TYPE_CHECKING:
    from loopwright.training.corpus import Corpus

Folder = Annotated[
    Path | None,
    typer.Option("--corpus", metavar="DIR", help="The corpus. [default: corpus in LOOPWRIGHT_HOME]"),
]
commands = arguments.command_group("Collect timings to train a ranker on.")


def open_corpus(folder: Path | None) -> "Corpus":
    from loopwright.service.database import data_subfolder
    from loopwright.training.corpus import Corpus

    return Corpus(folder or data_subfolder(resources.settings().home, "corpus"))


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
@arguments.with_compilation
def add(
    code: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of C files, or one file.")],
    compilation: arguments.Compilation = arguments.COMPILATION,
    folder: Folder = None,
    as_json: arguments.Json = False,
) -> None:
    """Add the nests of your own code, each with a copy of its file and headers."""
    from loopwright.cli.packing import pack
    from loopwright.training.harvesting import harvest

    files = [code] if code.is_file() else sorted(file for file in code.rglob("*.c") if file.is_file())
    if not files:
        raise InputError("there is no C file here", str(code))
    entries, skipped = [], {}
    with progress_bar() as observer, private_runner() as runner:
        for at, file in enumerate(files):
            observer.progressed(at / len(files), str(file))
            try:
                request = arguments.request_for(file, *compilation)
                bundle = pack(request, request, runner)
                entries += [*harvest(request, runner, bundle.name, bundle.files, bundle.options)]
            except InputError as error:
                skipped[str(file)] = str(error)
    _show_added(open_corpus(folder).add(entries), skipped, as_json)


def _show_added(count: int, skipped: dict[str, str], as_json: bool) -> None:
    if as_json:
        print_json({"added": count, "skipped": skipped})
        return
    for file, reason in skipped.items():
        print(f"Skipped {file}: {reason}")
    print(f"Added {counted(count, 'nest')}; `loopwright corpus measure` times them.")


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

    if ranker not in ("learned", "analytic"):
        raise InputError(f"unknown ranker '{ranker}'; choose from learned, analytic")
    corpus = open_corpus(folder)
    if not corpus.entries():
        raise InputError("the corpus is empty; fill it with `loopwright corpus generate` or `corpus add DIR`")
    waiting, deadline = corpus.waiting(), time.monotonic() + (math.inf if budget is None else budget)
    done = 0
    with resources.server(server) as client, progress_bar() as observer, ExitStack() as stack:
        if not client and target != "local":
            raise InputError(f"unknown target '{target}'; without --server, the only target is local")
        observer.progressed(0, f"{len(waiting)} nests are waiting")
        if client:
            from loopwright.training.remote import collect_remotely

            if target not in (known := [each["name"] for each in client.targets()]):
                raise InputError(f"unknown target '{target}'; the server has {', '.join(known)}")
            rounds = collect_remotely(waiting, variants, client, target, deadline)
        else:
            from loopwright.training.collecting import collect

            stack.enter_context(hold_machine_lock(observer))
            runner = stack.enter_context(private_runner())
            rounds = stack.enter_context(closing(collect(waiting, variants, ranker, runner, deadline)))
        for records in rounds:
            corpus.store(records)
            done += len(records)
            observer.progressed(done / max(len(waiting), 1), f"{done} of {len(waiting)} nests measured")
    status(folder, as_json)


@commands.command()
def explore(
    functions: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="How many.")] = 32,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same functions.")] = 0,
    builds: Annotated[int, typer.Option(metavar="N", min=0, help="Of each function, on each platform.")] = 3,
    folder: Folder = None,
    as_json: arguments.Json = False,
) -> None:
    """Try rules on awkward functions and time their ports, to train a strategy on. It resumes."""
    from loopwright.training.strategies.exploring import explore_variations

    corpus = open_corpus(folder)
    with progress_bar() as observer, hold_machine_lock(observer), private_runner() as runner:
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
        print_json({**counts, "machines": machines, "problems": problems})
        return
    print(
        "{nests} nests of {families} families: {variants} variants, {labels} with a label.".format(**counts)
    )
    for machine, nests in machines.most_common():
        print(f"  {nests} on {machine}")
    print(f"{counts['waiting']} are waiting, and {len(problems)} could not be measured (--json says why).")
