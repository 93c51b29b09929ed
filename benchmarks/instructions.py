"""Learned instruction scheduling: the paper's table, the shipped models on other code, speed, real timings.

`table` and `shipped` are simulated, so a busy machine does not disturb them. `table` resumes from --work.
`speed` and `host` are timed.
"""

import argparse
import hashlib
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import loopwright
from threadpoolctl import threadpool_limits

from loopwright.instructions import features
from loopwright.instructions.blocks import read_assembly
from loopwright.instructions.compiling import compile_to_assembly
from loopwright.instructions.dependences import dependences, random_order
from loopwright.instructions.machine import Machine
from loopwright.instructions.models import shipped_model
from loopwright.instructions.processors import find_processor
from loopwright.instructions.reordering import reorder
from loopwright.instructions.schedulers import CriticalPath, schedule
from loopwright.sandbox import Runner
from loopwright.training.instructions import evaluation
from loopwright.training.instructions.collecting import Profile
from loopwright.training.instructions.dataset import samples
from loopwright.training.instructions.search import SMALL
from loopwright.training.instructions.training_samples import TrainingSamples

HERE = Path(__file__).resolve().parent
KERNELS = sorted((HERE / "kernels").glob("*.c"))
SOME_KERNELS = KERNELS[::4]
ROUNDS = 7
told = partial(print, file=sys.stderr, flush=True)


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def interval(ratio: evaluation.Ratio) -> str:
    return f"{ratio.mean:.3f} ({ratio.low:.3f}, {ratio.high:.3f})"


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def table(options: argparse.Namespace, runner: Runner) -> None:
    for cpu in options.cpu or ("cortex-a53", "atom"):
        training = TrainingSamples(HERE.parent / "corpus", options.programs, cpu, options.work, runner, told)
        folder = f"{cpu}/folds-{features.VERSION}-{options.programs}"
        folds = [
            training.kept(f"{folder}/{name}", partial(fold, training, name), dict)[0]
            for name in training.programs
        ]
        blocks = {block["text"]: block for each in folds for block in each["blocks"]}.values()
        ran = {block["text"] for each in folds for block in each["blocks"] if block["ran"]}
        taught = [training.examples(name) for name in training.programs]
        print(
            f"\n{cpu}: {len(folds)} programs, {len(blocks)} distinct blocks"
            f" of {sum(each['size'] for each in blocks)} instructions;"
            f" {sum(each['size'] <= SMALL for each in blocks)} small,"
            f" {sum(each['choice'] for each in blocks)} with a choice, {len(ran)} executed,"
            f" {len({each['problem'] for each in blocks})} distinct in timings and dependences;"
            f" {sum(2 * len(each.triples) for each in taught)} triples,"
            f" {sum(int(each.long.sum()) for each in taught)} pairs from long blocks"
        )
        heading(
            *("Scheduler", "Relevant, 10^6 cycles", "Ratio", "All, 10^6 cycles", "Ratio", "Small, ratio"),
            *(
                "Unweighted, ratio",
                "Optimal choices",
                "Where it matters",
                "Simulator exact",
                "Its mean error",
            ),
        )
        for name, each in evaluation.table([each["tallies"] for each in folds]).items():
            row(
                name,
                *(f"{each.cycles['relevant'] / 1e6:.1f}", interval(each.ratios["relevant"])),
                *(f"{each.cycles['all'] / 1e6:.1f}", interval(each.ratios["all"])),
                *(interval(each.ratios[column]) for column in ("small", "unweighted")),
                *(f"{share:.1%}" for share in (each.optimal_choices, each.optimal_telling_choices)),
                *(f"{each.agreement:.1%}", f"{each.error:.2%}"),
            )


def fold(training: TrainingSamples, name: str) -> list[dict[str, object]]:
    told(f"leaving out {name}")
    blocks = [
        {
            "text": digest([each.text for each in sample.block.instructions]),
            "problem": digest(sample.problem.key),
            "size": sample.problem.size,
            "choice": sample.problem.has_choice,
            "ran": sample.executions > 0,
        }
        for sample in training.samples(name)
    ]
    return [{"tallies": evaluation.fold(training, name), "blocks": blocks}]


def shipped(options: argparse.Namespace, runner: Runner) -> None:
    """On kernels that are not in the corpus, with each distinct block counted once."""
    heading(
        "CPU", "Model", "Learned", "Critical path", "Optimal choices", "Simulator exact", "Its mean error"
    )
    for cpu in options.cpu or ("cortex-a53", "cortex-a55", "atom", "thunderx", "native"):
        machine = Machine(processor := find_processor(cpu, runner), runner)
        model = shipped_model(processor.name)
        preferences = {"learned": model.preference, "path": CriticalPath()}
        folds = []
        for kernel in SOME_KERNELS:
            text = compile_to_assembly(kernel, processor, runner, None, "-O3 -Dvolatile=").decode("latin-1")
            found = samples([Profile("cc", text, [0], [1])], machine, runner)
            folds.append(evaluation.judge(found, preferences, machine.mca))
        rows = evaluation.table(folds)
        learned = rows["learned"]
        row(
            *(
                processor.name,
                model.cpu,
                *(interval(rows[name].ratios["unweighted"]) for name in preferences),
            ),
            *(f"{learned.optimal_choices:.1%}", f"{learned.agreement:.1%}", f"{learned.error:.2%}"),
        )


def joined(texts: list[str]) -> str:
    """Several files of assembly as one, each with labels of its own."""
    parts = []
    for at, text in enumerate(texts):
        names = "|".join(map(re.escape, re.findall(r"^([A-Za-z_][\w.]*):", text, re.MULTILINE)))
        parts.append(re.sub(rf"(?<![\w.])(?:\.L\w+|{names})(?![\w.])", rf"\g<0>_{at}", text))
    return "".join(parts)


def long_block(size: int) -> str:
    """AArch64, with loads, arithmetic and stores on registers that are drawn at random."""
    chance = random.Random(size)
    shapes = (
        *("ldr d{a}, [x0, {at}]", "ldr d{a}, [x1, {at}]", "str d{a}, [x0, {at}]", "add x{x}, x{x}, {at}"),
        *(
            "fmadd d{a}, d{b}, d{c}, d{a}",
            "fmul d{a}, d{b}, d{c}",
            "fadd d{a}, d{b}, d{c}",
            "mul x{x}, x{x}, x2",
        ),
    )
    lines = []
    for _ in range(size):
        a, b, c = chance.sample(range(32), 3)
        shape = chance.choice(shapes)
        lines.append(shape.format(a=a, b=b, c=c, x=chance.randrange(3, 18), at=8 * chance.randrange(256)))
    return "".join(f"\t{line}\n" for line in lines)


def scheduling_seconds(text: bytes, cpu: str, runner: Runner) -> float:
    """To build the DAG of each block and schedule it, once the timings are known. The median of three."""
    machine = Machine(find_processor(cpu, runner), runner)
    blocks = machine.study(read_assembly(text, machine.processor, runner).blocks)
    preference, times = shipped_model(cpu).preference, []
    for _ in range(3):
        started = time.perf_counter()
        for block in blocks:
            schedule(machine.problem(block), preference)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def speed(_: argparse.Namespace, runner: Runner) -> None:
    inputs = []
    for cpu in ("cortex-a53", "atom"):
        processor = find_processor(cpu, runner)
        texts = [
            compile_to_assembly(each, processor, runner, None, "-O3 -funroll-loops -Dvolatile=")
            for each in KERNELS
        ]
        inputs.append(
            (f"{len(texts)} kernels in one file", cpu, joined([e.decode("latin-1") for e in texts]))
        )
    inputs += [("One block", "cortex-a53", long_block(size)) for size in (500, 1000, 2000, 4000)]
    heading(
        *("Input", "CPU", "Instructions", "Scheduling, s", "A second"),
        *("Whole command, s", "A second", "Peak memory, MB"),
    )
    with tempfile.TemporaryDirectory() as name:
        file = Path(name) / "input.s"
        for title, cpu, text in inputs:
            file.write_text(text, "latin-1")
            arguments = (Path(name), "reorder", file, "--cpu", cpu, "-o", file.with_name("output.s"))
            run, watched = loopwright(*arguments), loopwright(*arguments, watch_memory=True)
            count, alone = run.answer["instructions"], scheduling_seconds(file.read_bytes(), cpu, runner)
            row(
                *(title, cpu, count, f"{alone:.2f}", f"{count / alone:.0f}"),
                *(f"{run.seconds:.1f}", f"{count / run.seconds:.0f}", round(watched.peak_bytes / 1e6)),
            )


def host(_: argparse.Namespace, runner: Runner) -> None:
    """The original runs twice in each round, which shows what a ratio of no effect looks like."""
    processor = find_processor("native", runner)
    ratios: list[list[float]] = []
    heading(
        f"On {processor.name}", "Blocks moved", "Simulated", "Real", "A random order", "The original again"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kernel in SOME_KERNELS:
            text = compile_to_assembly(kernel, processor, runner, None, "-O3")
            result = reorder(text, processor.name, runner)
            read, chance = read_assembly(text, processor, runner), random.Random(0)
            shuffled = read.reordered(
                (block, random_order(dependences(block.instructions, processor.architecture), chance))
                for block in read.blocks
            )
            programs = {"original": text, "reordered": result.text, "random": shuffled, "again": text}
            for program, assembly in programs.items():
                (folder / "program.s").write_bytes(assembly)
                subprocess.run(["gcc", "program.s", "-lm", "-o", program], cwd=folder, check=True)
            seconds: dict[str, list[float]] = {program: [] for program in programs}
            printed = set()
            for program in (
                each for _ in range(ROUNDS) for each in chance.sample(list(seconds), len(seconds))
            ):
                ran = subprocess.run([folder / program], capture_output=True, text=True, check=True)
                printed.add(ran.stdout)
                seconds[program].append(float(ran.stderr))
            if len(printed) > 1:
                raise SystemExit(f"{kernel.name} prints something else once it is reordered")
            original, *others = map(statistics.median, seconds.values())
            ratios.append([result.cycles_after / result.cycles_before, *(each / original for each in others)])
            row(kernel.stem, result.blocks_changed, *(f"{each:.3f}" for each in ratios[-1]))
    row("Geometric mean", "", *(interval(evaluation.geometric(each)) for each in zip(*ratios, strict=True)))


def main() -> None:
    parts = {each.__name__: each for each in (table, shipped, speed, host)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--cpu", action="append", help="for `table` and `shipped`; may be repeated")
    parser.add_argument("--programs", type=int, default=18)
    parser.add_argument("--work", type=Path, default=Path("build/instructions"))
    options = parser.parse_args()
    with threadpool_limits(1):
        for part in options.parts:
            parts[part](options, Runner())


if __name__ == "__main__":
    main()
