"""Damages good input at random, for the tests of what reads it.

LOOPWRIGHT_TEST_ROUNDS multiplies the number of cases, and LOOPWRIGHT_TEST_SEED chooses others.
"""

import os
from random import Random

_ROUNDS = int(os.environ.get("LOOPWRIGHT_TEST_ROUNDS", "1"))
_SEED = os.environ.get("LOOPWRIGHT_TEST_SEED", "")


def chances(cases):
    return (Random(f"{_SEED}{number}") for number in range(cases * _ROUNDS))


def mutated(items, chance, spare):
    """A copy with a few runs dropped, repeated, swapped or replaced by some of `spare`."""
    items = list(items)
    for _ in range(chance.choice((1, 1, 1, 2, 3, 6))):
        at, other = (chance.randrange(len(items) + 1) for _ in range(2))
        end = at + chance.choice((1, 1, 1, 2, 5))
        match chance.randrange(11):
            case 0 | 1:
                del items[at:end]
            case 2 | 3:
                items[other:other] = items[at:end]
            case 4:
                items[at:end] = reversed(items[at:end])
            case 5:
                del items[at:]
            case 6 | 7:
                items.insert(at, chance.choice(spare))
            case _:
                items[at : at + 1] = [chance.choice(spare)]
    return items
