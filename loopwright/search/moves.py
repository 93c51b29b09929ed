"""The moves that spaces are made of. A move is a few steps; whether it is legal is found by trying it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Loop, Nest
from loopwright.model.looplearner.factors import PAPER_TILES, UNROLL_FACTORS
from loopwright.transform.loops.absorb import Absorb
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.loops.interchange import Interchange, Reorder
from loopwright.transform.loops.split import Interior, Separate
from loopwright.transform.loops.tile import Strip, Tile
from loopwright.transform.memory.expand import Expand
from loopwright.transform.memory.replace import Hoist, Replace, Reuse
from loopwright.transform.step import Step
from loopwright.transform.vector.jam import Jam
from loopwright.transform.vector.sink import Sink
from loopwright.transform.vector.unroll import Unroll

TILES = (*PAPER_TILES, 64, 128, 256)
STRIPS = (64, 256, 1024)
_MAX_PERMUTED = 4  # in a deeper band, only swaps are tried


@dataclass(frozen=True, slots=True)
class Perhaps:
    """A step that the move does without where it is refused."""

    step: Step


Move = tuple[Step | Perhaps, ...]


def _main(nest: Nest) -> list[tuple[Loop, tuple[Loop, ...]]]:
    """The loops outside remainders and copies."""
    return [
        (node, around)
        for node, around in tree.walk(nest.body)
        if isinstance(node, Loop) and not tree.is_leftover(node)
    ]


def proposed(nest: Nest, kinds: Sequence[type[Step]]) -> Iterator[Move]:
    """The moves that these kinds of step propose for themselves."""
    return ((step,) for kind in kinds for loop, _ in _main(nest) for step in kind.proposals(loop))


def bands(nest: Nest) -> list[list[Loop]]:
    """The longest runs of perfectly nested loops."""
    return [tree.band(loop) for loop, around in _main(nest) if not (around and tree.band(around[-1])[1:])]


def _deepest(nest: Nest) -> list[tuple[Loop, ...]]:
    """Each innermost loop at the greatest depth, after the loops around it."""
    paths = [(*around, loop) for loop, around in _main(nest) if not tree.loops(loop.body)]
    depth = max((sum(not loop.var.generated for loop in path) for path in paths), default=0)
    return [path for path in paths if sum(not loop.var.generated for loop in path) == depth]


def distributions(nest: Nest) -> Iterator[Move]:
    """Distributions that make a nest perfect, after expanding any scalars that tie statements together."""
    imperfect = [loop for loop, _ in _main(nest) if loop.body[1:] and tree.loops(loop.body)]
    if imperfect[1:]:
        yield tuple(Perhaps(Distribute(loop.label)) for loop in reversed(imperfect))
    for loop in imperfect:
        yield (Distribute(loop.label),)
        yield (Absorb(loop.label),)
        shared = [v for v in loop.locals if sum(v in tree.symbols([node]) for node in loop.body) > 1]
        if shared:
            expansions = (Expand(for_display(variable.name), loop.label) for variable in shared)
            yield Strip((loop.label,), (STRIPS[1],)), *expansions, Distribute(loop.label)


def interchanges(nest: Nest) -> Iterator[Move]:
    for band in bands(nest):
        labels = [loop.label for loop in band if not loop.lanes]
        swaps = [(a, b) for at, a in enumerate(labels) for b in labels[at + 1 :]]
        yield from ((Interchange(pair),) for pair in swaps)
        for order in permutations(labels) if len(labels) <= _MAX_PERMUTED else ():
            moved = tuple(label for label, old in zip(order, labels, strict=True) if label != old)
            if moved[2:]:
                yield (Reorder(moved),)


def sinkings(nest: Nest) -> Iterator[Move]:
    for loop, _ in _main(nest):
        if not tree.loops(loop.body) or loop.var.generated:
            continue
        if not tree.is_innermost(tree.band(loop)[-1]):
            yield (Sink(loop.label),)
        for size in STRIPS if loop.range.most_trips is None else ():
            yield Strip((loop.label,), (size,)), Sink(loop.label)


def paper_tilings(nest: Nest) -> Iterator[Move]:
    """The level is how many of a band's loops are tiled, from the outside."""
    for band in bands(nest):
        for level in range(1, len(band) + 1) if not any(loop.var.generated for loop in band) else ():
            labels = tuple(loop.label for loop in band[:level])
            yield from ((Tile(labels, (size,) * level),) for size in PAPER_TILES)


def tilings(nest: Nest) -> Iterator[Move]:
    for band in bands(nest):
        labels = tuple(
            loop.label for loop in band if not loop.var.generated and loop.range.most_trips is None
        )
        for chosen in dict.fromkeys((labels[-3:], labels[-2:], labels[:2])):
            if chosen[1:]:
                yield from ((Tile(chosen, (size,) * len(chosen)),) for size in TILES)
                # The innermost loop wants to stay long, for vectors and for the prefetcher.
                for size, long in ((16, 512), (64, 512), (32, 2048)):
                    yield (Tile(chosen, (*(size,) * (len(chosen) - 1), long)),)
                # A compiler unrolls and vectorises a small tile whole, once its length is fixed.
                full = tuple(Perhaps(Separate(f"{label}.outer")) for label in chosen[-2:])
                for size in PAPER_TILES[:2]:
                    yield Tile(chosen[-2:], (size, size)), *full
                yield Tile(chosen, (256,) * len(chosen)), Tile(chosen, (16,) * len(chosen))


def trimmings(nest: Nest) -> Iterator[Move]:
    """Ways to take loads and tests out of the deepest loops."""
    for path in _deepest(nest):
        yield (Hoist(path[-1].label),)
        if any("select" in leaf.statement.operations for leaf in tree.leaves(path[-1].body)):
            long = [loop for loop in path if loop.range.most_trips is None and not loop.var.generated]
            yield from ((Interior(loop.label, count),) for loop in long[-1:] for count in (1, 2, 4))


def blockings(nest: Nest) -> Iterator[Move]:
    """Ways to keep a block of values in registers; first for all the deepest loops at once."""
    each = [list(_blockings(path)) for path in _deepest(nest)]
    if each[1:]:
        for alike in zip(*each, strict=False):
            steps = dict.fromkeys(
                step if isinstance(step, Perhaps) else Perhaps(step) for move in alike for step in move
            )
            yield tuple(steps)
    for moves in each:
        yield from moves


def _blockings(path: Sequence[Loop]) -> Iterator[Move]:
    inner = path[-1].label
    outer = [loop.label for loop in reversed(path[:-1]) if not loop.var.generated][:3]
    held = Perhaps(Replace(inner))
    reused = Perhaps(Reuse(inner))
    yield (Replace(inner),)
    yield (Reuse(inner),)
    # The outer loop is cut first, so that its remainder stays a plain copy.
    for at, near in enumerate(outer):
        yield from ((held, Jam(near, factor), reused) for factor in (4, 8))
        for far in outer[at + 1 :]:
            yield from ((held, Jam(far, a), Jam(near, b), reused) for a, b in ((2, 4), (4, 2)))


def _innermost(nest: Nest) -> list[str]:
    irregular = (node for node, _ in tree.walk(nest.body) if isinstance(node, IrregularLoop))
    loops: list[Loop | IrregularLoop] = [*(loop for loop, _ in _main(nest) if not loop.lanes), *irregular]
    return [loop.label for loop in loops if tree.is_innermost(loop)]


def inner_distributions(nest: Nest) -> Iterator[Move]:
    yield from ((Distribute(path[-1].label),) for path in _deepest(nest) if not path[-1].lanes)


def paper_distributions(nest: Nest) -> Iterator[Move]:
    yield tuple(Perhaps(Distribute(loop.label)) for loop, _ in reversed(_main(nest)))


def unrollings(nest: Nest) -> Iterator[Move]:
    for factor in UNROLL_FACTORS:
        yield tuple(Perhaps(Unroll(label, factor)) for label in _innermost(nest))
