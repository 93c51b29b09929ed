"""`loopwright model`: training, judging and promoting models by hand."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from loopwright.cli import arguments, files, resources
from loopwright.cli.corpus import Folder, open_corpus
from loopwright.cli.output import print_json
from loopwright.cli.progress import hold_machine_lock, progress_bar
from loopwright.errors import InputError

if TYPE_CHECKING:
    from loopwright.training.loops import Loop

_PAPER_EPOCHS = 300
_STEPS = 20  # in which the progress of one fit is shown
_Target = Annotated[str, typer.Option(metavar="NAME", help="The target whose model it is.")]
_Epochs = Annotated[int, typer.Option(metavar="N", min=1, help="Of LoopLearner's training.")]
_Strategy = Annotated[
    bool, typer.Option("--strategy", help="The strategy for ports, in place of the ranker.")
]

commands = arguments.command_group("Train, judge and promote rankers and strategies.")


@contextmanager
def _working() -> Iterator[Callable[[str], Callable[[float], None]]]:
    """Holds the measuring lock. Yields a function that makes a progress callback for each activity."""
    from loopwright.model.extra import learn_extra

    def progress(activity: str) -> Callable[[float], None]:
        shown: set[int] = set()

        def step(fraction: float) -> None:
            if int(fraction * _STEPS) not in shown:
                shown.add(int(fraction * _STEPS))
                observer.progressed(fraction, activity)

        step(0)
        return step

    with progress_bar() as observer, hold_machine_lock(observer), learn_extra("training"):
        yield progress


def _loops(folder: Path | None, progress: Callable[[str], Callable[[float], None]]) -> list["Loop"]:
    from loopwright.training.loops import loops_of
    from loopwright.training.refreshing import current_records

    return loops_of(current_records(open_corpus(folder), progress("reading the corpus")))


@commands.command()
def train(
    target: _Target = "local",
    folder: Annotated[
        Path | None,
        typer.Option("--corpus", metavar="DIR", help="A corpus to learn from, beside the history."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Train from nothing but a corpus, into this file."
        ),
    ] = None,
    ranker: Annotated[
        Literal["learned", "looplearner"], typer.Option(help="The latter needs -o.")
    ] = "learned",
    epochs: _Epochs = _PAPER_EPOCHS,
    strategy: _Strategy = False,
    area_weight: Annotated[
        float | None,
        typer.Option(
            metavar="W",
            min=0,
            max=4,
            help="A strategy rewards a circuit's time times its area to this power.",
        ),
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Adapt the shipped model to a target's timings, and promote it if it is better on held-out loops."""
    if area_weight is not None and (not strategy or math.isnan(area_weight)):
        raise InputError("--area-weight is a number, and needs --strategy")
    if output:
        _train_file(folder, output, "strategy" if strategy else ranker, epochs, area_weight or 0.0, as_json)
        return
    if ranker != "learned":
        raise InputError(
            "only the default ranker is retrained for a target; train this one into a file, with -o"
        )
    from loopwright.cli.model_report import show_run

    with resources.database() as database, _working() as progress:
        from loopwright.service.models.retraining import retrain, retrain_strategy

        if strategy:
            progress(f"retraining the strategy for {target}")
            explored = list(open_corpus(folder).explorations().values()) if folder else []
            run = retrain_strategy(database, target, explored, area_weight)
        else:
            extra = _loops(folder, progress) if folder else []
            run = retrain(database, target, extra, progress(f"retraining for {target}"))
    if as_json:
        print_json(run)
    else:
        show_run(run)


def _train_file(
    folder: Path | None, output: Path, ranker: str, epochs: int, area_weight: float, as_json: bool
) -> None:
    files.check_writable(output)
    with _working() as progress:
        from loopwright.model.archive import version_of
        from loopwright.training.loops import count

        loops = [] if ranker == "strategy" else _loops(folder, progress)
        if ranker == "strategy":
            from loopwright.training.strategies.fitting import fit_strategy

            progress("training")
            fitted = fit_strategy(list(open_corpus(folder).explorations().values()), area_weight)
            content, data = fitted.content, dict(fitted.about)
        elif ranker == "learned":
            from loopwright.training.fitting import fit_default

            content, data = fit_default(loops, progress("training")).content, count(loops)
        else:
            from loopwright.model.looplearner.model import Design
            from loopwright.training.paper import fit_paper, in_papers_space

            loops = in_papers_space(loops)
            content, data = fit_paper(loops, Design(), epochs, progress("training")).content, count(loops)
    files.write_whole(output, content)
    made = {"version": version_of(content), "file": str(output), "data": data}
    print(json.dumps(made, indent=2) if as_json else f"Wrote version {made['version']} to {output}.")


@commands.command()
def evaluate(
    folder: Folder = None,
    part: Annotated[
        Literal["rankers", "paper"] | None,
        typer.Option(help="Only the whole space, or only LoopLearner's tables."),
    ] = None,
    epochs: _Epochs = _PAPER_EPOCHS,
    as_json: arguments.Json = False,
) -> None:
    """Train every kind of ranker on some of a corpus's families, and judge them on the others."""
    from loopwright.cli.model_report import show_evaluation

    with _working() as progress:
        from loopwright.training.evaluation import Evaluation

        evaluation = Evaluation(_loops(folder, progress), epochs, progress)
        parts = {"rankers": evaluation.rankers, "paper": evaluation.papers_tables}
        found = {**evaluation.data, **{name: run() for name, run in parts.items() if part in (None, name)}}
    if as_json:
        print_json(found)
    else:
        show_evaluation(found)


@commands.command("list")
def list_versions(
    target: Annotated[str | None, typer.Option(metavar="NAME", help="Only this target's.")] = None,
    as_json: arguments.Json = False,
) -> None:
    """List the training runs, newest first."""
    from loopwright.cli.model_report import show_versions
    from loopwright.model import archive
    from loopwright.service.models.rankers import versions

    with resources.database() as database:
        runs = versions(database, target)
    shipped = archive.version_of(archive.shipped("learned"))
    if as_json:
        print_json({"shipped": shipped, "items": runs})
    else:
        show_versions(runs, shipped)


@commands.command()
def promote(
    version: Annotated[
        str, typer.Argument(metavar="VERSION", help="From `model list`; `shipped`; or a .npz file.")
    ],
    target: _Target = "local",
    strategy: _Strategy = False,
    as_json: arguments.Json = False,
) -> None:
    """Make a version serve a target, whatever its figures. This is how to roll back."""
    from loopwright.model.archive import MAX_BYTES, BadModel
    from loopwright.service.models import rankers

    is_file = version.endswith(".npz") or "/" in version
    model = files.read_source(Path(version), MAX_BYTES) if is_file else version
    with resources.database() as database:
        try:
            promoted = rankers.promote(database, target, model, "strategy" if strategy else "learned")
        except BadModel as error:
            raise InputError(f"{error}; the current model goes on serving", version) from None
    made = {"target": target, "version": promoted}
    print(json.dumps(made, indent=2) if as_json else f"Version {promoted} now serves target '{target}'.")
