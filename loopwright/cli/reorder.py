"""`loopwright reorder`, and `loopwright scheduler train`, which makes its models."""

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli import arguments, files
from loopwright.cli.output import print_json
from loopwright.errors import InputError
from loopwright.sandbox import private_runner

if TYPE_CHECKING:
    from loopwright.instructions.reordering import Reordered

_CPU = "LLVM's name, such as cortex-a53 or atom; or native."
_LISTED = 10  # blocks
commands = arguments.command_group("Learn the preference by which `reorder` schedules instructions.")


def reorder(
    file: Annotated[Path, typer.Argument(metavar="FILE.s", help="Assembly from gcc or clang, or a .c file.")],
    cpu: Annotated[str, typer.Option(metavar="NAME", help=_CPU)] = "native",
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT.s", help="Write the whole file here.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="From `scheduler train`, in place of a shipped one.")
    ] = None,
    keep_memory_order: Annotated[
        bool, typer.Option("--keep-memory-order", help="Let no access pass another, as volatile ones need.")
    ] = False,
    includes: arguments.Includes = None,
    defines: arguments.Defines = None,
    cc: Annotated[
        str | None, typer.Option("--cc", metavar="CC", help="For a .c file. [default: gcc]")
    ] = None,
    cflags: Annotated[str, typer.Option(metavar="FLAGS", help="For a .c file; the CPU's is added.")] = "-O3",
    as_json: arguments.Json = False,
) -> None:
    """Reorder the instructions of each basic block for a CPU. Without -o, only report the cycles."""
    from loopwright.instructions import models, reordering
    from loopwright.instructions.compiling import compile_to_assembly
    from loopwright.instructions.processors import find_processor

    name = str(file)
    text = files.read_source(file, reordering.MAX_ASSEMBLY_BYTES)
    if output:
        files.check_writable(output)
    learned = models.read_model(files.read_source(model, models.MAX_BYTES), str(model)) if model else None
    if file.suffix == ".c" and output and output.exists() and output.samefile(file):
        raise InputError("the assembly would replace its own source; give -o another name", name)
    with private_runner() as runner:
        if file.suffix == ".c":
            extra = [*(f"-I{each}" for each in includes or ()), *(f"-D{each}" for each in defines or ())]
            text = compile_to_assembly(file, find_processor(cpu, runner), runner, cc, cflags, extra)
            name = f"{file} (compiled)"
        result = reordering.reorder(
            text, cpu, runner, name=name, model=learned, keep_memory_order=keep_memory_order
        )
    if output:
        files.write_whole(output, result.text)
    if as_json:
        fields = {key: value for key, value in asdict(result).items() if key != "text"}
        print_json({**fields, "blocks_changed": result.blocks_changed})
    else:
        _show(result)


def _show(result: "Reordered") -> None:
    best = sorted(result.changes, key=lambda each: each.cycles_after - each.cycles_before)[:_LISTED]
    for each in sorted(best, key=lambda each: each.line):
        cycles = f"{each.cycles_before} -> {each.cycles_after} cycles"
        print(f"line {each.line}: {each.instructions} instructions, {cycles}")
    if more := result.blocks_changed - len(best):
        print(f"and {more} more, which --json lists")
    print(
        f"{result.blocks_changed} of {result.blocks} blocks reordered for {result.cpu}:"
        f" {result.cycles_before} -> {result.cycles_after} cycles, as llvm-mca simulates each block once."
    )
    if result.model != result.cpu:
        print(f"The timings are {result.cpu}'s, and the preference is the {result.model} model's.")
    if not result.in_order:
        print(f"{result.cpu} reorders instructions by itself, so expect no real gain.")
    for note in result.notes:
        typer.secho(note, fg="yellow")


@commands.command()
def train(
    corpus: Annotated[Path, typer.Argument(metavar="CORPUS", help="A folder of measured, generated nests.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The model, a .npz file.")],
    cpus: Annotated[
        list[str] | None, typer.Option("--cpu", metavar="NAME", help=f"{_CPU} Repeat it for a general model.")
    ] = None,
    learner: Annotated[
        str, typer.Option(metavar="NAME", help="table, tree, elf, network, rich-small or rich.")
    ] = "rich",
    programs: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many of its families to compile.")
    ] = 18,
    work: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep what is made here, to resume or reuse it.")
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Compile a corpus for a CPU, search for the best orders of its blocks, and learn from them."""
    from threadpoolctl import threadpool_limits

    from loopwright.instructions.models import GENERAL, Model
    from loopwright.training.instructions.learners import LEARNERS, PAPER, learn
    from loopwright.training.instructions.training_samples import TrainingSamples

    cpus = list(dict.fromkeys(cpus or ["native"]))
    if learner not in LEARNERS:
        raise InputError(f"unknown learner '{learner}'; choose from {', '.join(LEARNERS)}")
    if learner in PAPER and cpus[1:]:
        raise InputError(f"'{learner}' learns the instruction classes of one CPU; give --cpu once")
    files.check_writable(output)
    told = partial(print, file=sys.stderr)
    with private_runner() as runner, runner.scratch() as folder, threadpool_limits(1):
        courses = [TrainingSamples(corpus, programs, cpu, work or folder, runner, told) for cpu in cpus]
        taught = [each.examples(name) for each in courses for name in each.programs]
        cpu = GENERAL if cpus[1:] else courses[0].machine.processor.name
        files.write_whole(output, Model(learner, cpu, learn(learner, taught)).packed())
    long = sum(int(each.long.sum()) for each in taught)
    small = sum(len(each.triples) for each in taught)
    if as_json:
        print_json({"cpu": cpu, "learner": learner, "small_pairs": small, "long_pairs": long})
    else:
        print(
            f"Wrote a model for {cpu}. The searches found {small} pairs in small blocks and {long} in long."
        )
