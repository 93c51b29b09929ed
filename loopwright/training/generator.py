"""Makes up nests from a seed: a family's choices, a layout, and sizes that fit one of the caches or none."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from itertools import count

from loopwright.training.entry import Entry
from loopwright.training.spelling import ELEMENTS, FUNCTION, Spelling, statements
from loopwright.training.templates import Array, Body, Family, effort, evaluate, families
from loopwright.tuning.request import DEFAULT_CFLAGS

# Bytes of data, the most effort that may go with them, and how often each is drawn.
_CLASSES = ((16e3, 300e3, 2e6, 22), (300e3, 5e6, 5e6, 56), (12e6, 32e6, 16e6, 22))
_LEAST_EFFORT = 1e5  # less is too short to time
_LEAST_SIZE = 12
_SKEW = 0.6  # the spread of the logarithms of a nest's sizes
_FLAGS = {DEFAULT_CFLAGS: 80, "-O3": 9, "-O2": 5, "-Ofast -march=native": 6}


def generate_entries(seed: int, compilers: Sequence[str] = ("cc",)) -> Iterator[Entry]:
    """Yields nests without end, each family in turn. One in ten goes to a compiler other than the first."""
    for number in count():
        for family in families():
            name = f"{family.name}-{seed}-{number}"
            yield _entry(name, family, compilers, random.Random(name))


def _entry(name: str, family: Family, compilers: Sequence[str], chance: random.Random) -> Entry:
    body, element = family.body(chance), chance.choice(family.types)
    text = " ".join(statements(body))
    arrays = [array for array in family.arrays if re.search(rf"\b{array.name}\[", text)]
    small = [size for size, (_, high) in family.ranges.items() if high <= 40]
    spelling = Spelling(body, arrays, element, small, chance)
    source, args = spelling.write(_sizes(family, body, arrays, element, chance))
    flags = chance.choices(list(_FLAGS), list(_FLAGS.values()))[0]
    other, choice = chance.random() < 0.1, chance.choice(compilers[1:] or compilers)
    return Entry(
        name, family.name, source, FUNCTION, args=args, cc=choice if other else compilers[0], cflags=flags
    )


def _sizes(
    family: Family, body: Body, arrays: Sequence[Array], element: str, chance: random.Random
) -> dict[str, int]:
    ranged = {name: round(_between(*ends, chance)) for name, ends in family.ranges.items()}
    lengths = " ".join(length for array in arrays for length in array.lengths)
    free = [name for name in dict.fromkeys(re.findall(r"[a-z]+", lengths)) if name not in ranged]
    least, most, allowed, _ = chance.choices(_CLASSES, [share for *_, share in _CLASSES])[0]
    wanted = _between(least, most, chance)
    # Where every element is used many times, only a lopsided shape outgrows a cache within the effort.
    skews = {name: chance.lognormvariate(0, _SKEW * chance.choice((0.3, 1, 2))) for name in free}
    unit = chance.choice((1, 1, 1, 4, 10, 16, 64))
    widths = {"T": ELEMENTS[element], "S": max(4, ELEMENTS[element]), "record": 4 * ELEMENTS[element]}

    def at(scale: float) -> dict[str, int]:
        sizes = {name: max(_LEAST_SIZE, round(scale * skew)) for name, skew in skews.items()}
        return {name: size - size % unit * (size > 2 * unit) for name, size in sizes.items()} | ranged

    def fits(sizes: dict[str, int]) -> bool:
        data = sum(
            widths.get(array.type, 4) * math.prod(evaluate(length, sizes) for length in array.lengths)
            for array in arrays
        )
        needed = effort(body, sizes)
        return needed < _LEAST_EFFORT or (data <= wanted and needed <= allowed)

    scale = 1.0
    while fits(at(scale * 1.1)):
        scale *= 1.1
    return at(scale)


def _between(low: float, high: float, chance: random.Random) -> float:
    return math.exp(chance.uniform(math.log(low), math.log(high)))
