"""How near a first guess comes to the best recorded GPU design, for a program that it was not fitted to.

    python benchmarks/gpu_replay.py

Each program in references/h100.csv is left out in turn. Shapes are ranked by how they did in the other
programs of its kind, and the first that was recorded for it is its guess. It needs no GPU.
"""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean

Slowdowns = Mapping[str, float]  # of one program: each shape's kernel time over the best


def shape_of(design: str) -> str:
    """Without the names of loops and arrays, and with launches of one shape counted once."""
    launches = re.split(r"; (?=threads)", re.sub(r"(?<=[(,])[A-Za-z_][\w#]*,?", "", design))
    return " | ".join(dict.fromkeys(launches))


def recorded() -> dict[str, Slowdowns]:
    times: dict[str, dict[str, float]] = defaultdict(dict)
    with (Path(__file__).parent / "references" / "h100.csv").open() as file:
        for row in csv.DictReader(file):
            times[row["file"]].setdefault(shape_of(row["design"]), float(row["kernel_us"]))
    return {name: {shape: t / min(own.values()) for shape, t in own.items()} for name, own in times.items()}


def kind_of(shapes: Slowdowns) -> tuple[bool, bool]:
    """Whether it has two parallel loops, and an inner loop to tile. Neither depends on any time."""
    text = " ".join(shapes)
    return bool(re.search(r"threads\(\d+,", text)), bool(re.search(r"share\(\d", text))


def guess(shapes: Sequence[str], others: Sequence[Slowdowns]) -> str:
    """Every shape starts with one average result, so that a single lucky one does not put it first."""
    average = fmean([math.log(each) for other in others for each in other.values()] or [0])
    return min(
        shapes, key=lambda s: fmean([average, *(math.log(other[s]) for other in others if s in other)])
    )


def main() -> None:
    programs, guessed, blind = recorded(), [], []
    print("| Program | Designs | Guess | Over the best |\n|---|---|---|---|")
    for name, own in programs.items():
        others = [each for other, each in programs.items() if other != name and kind_of(each) == kind_of(own)]
        chosen = guess(sorted(own), others)  # the file's order would tell which did well
        print(f"| {name} | {len(own)} | `{chosen}` | {own[chosen]:.2f}x |")
        guessed.append(own[chosen])
        blind.append(geometric_mean(own.values()))
    print(f"\nThe guess takes {geometric_mean(guessed):.2f} times the best's time (geometric mean).")
    print(f"A recorded design that is picked at random takes {geometric_mean(blind):.2f} times.")


if __name__ == "__main__":
    main()
