"""Runs a sweep in place as wavefronts, so that it has parallel loops.

    for i: for j: S(i, j)    ->    for front: for i: if (front - w * i is a value of j) S(i, front - w * i)

That is legal where every dependence leads to a later front, which the weight `w` is chosen to assure. The
iterations of one front are then independent. A time loop around the sweep gets a weight too.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from loopwright.analysis.distances import max_distance
from loopwright.analysis.flattening.storage import Storage
from loopwright.analysis.slicing import loaded_symbols
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.memory import Access
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, LONG

_DEEPEST, _HEAVIEST, _SHORTEST = 4, 64, 17  # loops of a band, a weight, and iterations of a loop


def in_fronts(nest: Nest, body: Sequence[ir.Node], storage: Storage) -> tuple[tuple[ir.Node, ...], list[str]]:
    """Turns into wavefronts the outermost bands with no parallel loop in or around them.

    Returns the new body, and the text of one step for each such band.
    """
    sources = {n.label: (n, around) for n, around in tree.walk(nest.body) if isinstance(n, Loop)}
    done: dict[str, ir.For] = {}
    steps = []
    for root, around in ir.walk(body):
        if not isinstance(root, ir.For) or any(outer.parallel or outer.label in done for outer in around):
            continue
        if root.label not in sources or any(_is_wide(loop) and loop.parallel for loop in ir.loops([root])):
            continue
        band = _band(root, sources.keys())
        loops, outer = [sources[loop.label][0] for loop in band], sources[root.label][1]
        if band[1:] and (weights := _weights(nest, loops, outer, root, storage)):
            done[root.label] = _swept(band, weights)
            steps.append(f"fronts({','.join([*(loop.label for loop in band), *map(str, weights)])})")
    return ir.transformed(body, lambda n: done.get(n.label, n) if isinstance(n, ir.For) else n), steps


def _is_wide(loop: ir.For) -> bool:
    return (loop.range.most_trips or _SHORTEST) >= _SHORTEST


def _band(root: ir.For, known: Collection[str]) -> list[ir.For]:
    """The rectangular loops from `root` in. Scalars that can be recomputed may stand between them."""
    band: list[ir.For] = []
    loop: ir.Node = root
    changed = {ir.symbol_of(node.target) for node, _ in ir.walk([root]) if isinstance(node, ir.Assign)}
    while isinstance(loop, ir.For) and loop.label in known and abs(loop.range.step) == 1:
        if not loop.range.symbols.isdisjoint(outer.var for outer in band) or (band and not _is_wide(loop)):
            break
        band.append(loop)
        if not loop.body or len(band) == _DEEPEST:
            break
        *leading, loop = loop.body
        own = {local for local in band[-1].locals if local.type.is_number}
        theirs = {local for outer in band for local in outer.locals}
        later = {ir.symbol_of(node.target) for node, _ in ir.walk([loop]) if isinstance(node, ir.Assign)}
        plain = all(isinstance(node, ir.Assign) and ir.symbol_of(node.target) in own for node in leading)
        if not plain or (loaded_symbols(leading) - theirs) & changed or later & theirs:
            break
    return band


def _position(bounds: Range) -> Poly:
    return bounds.travelled * bounds.sign


def _weights(
    nest: Nest, band: Sequence[Loop], around: Sequence[Loop], root: ir.For, storage: Storage
) -> list[int] | None:
    """For each loop from the inside out, the least weight that puts every sink on a later front."""
    reduced = {reduction.symbol for reduction in root.reductions}
    repeated = {local for loop in band for local in loop.locals}

    def is_free(access: Access) -> bool:
        homes = storage.homes(access.base, access.path)
        return access.base.symbol in repeated or (bool(homes) and reduced.issuperset(homes))

    weights, front = [1], _position(band[-1].range)
    for depth in reversed(range(len(band) - 1)):
        inner = band[depth + 1], front
        back = max_distance(nest, (*around, *band[:depth]), inner, inner, band[depth], is_free).distance
        if back == math.inf or back >= _HEAVIEST:
            return None
        weights.insert(0, int(max(back, -1)) + 1)
        front += _position(band[depth].range) * weights[0]
    return weights


def _swept(band: Sequence[ir.For], weights: Sequence[int]) -> ir.For:
    root, (*shared, solved) = band[0], band
    front = Symbol(f"@{root.label} front", "front", LONG, "iterator")
    rest, last = Poly.of(front), solved.range.span
    for loop, weight in zip(shared, weights, strict=False):
        rest, last = rest - _position(loop.range) * weight, last + loop.range.span * weight

    def counted(old: ir.Expression) -> ir.Expression:
        return ir.Affine(Poly.of(solved.var), old.type) if old == ir.Variable(solved.var) else old

    body = ir.rewritten([*(node for loop in shared for node in loop.body[:-1]), *solved.body], counted)
    body = ir.substituted(body, {solved.var: solved.range.first + rest * solved.range.sign})
    ends = (
        ir.Operation(">=", (ir.Affine(gap), ir.Affine(ZERO)), INT) for gap in (rest, solved.range.span - rest)
    )
    nodes: tuple[ir.Node, ...] = (ir.If(solved.line, ir.Operation("&&", tuple(ends), INT), body),)
    variables = tuple(local for loop in band for local in loop.locals)
    reduced = frozenset(reduction.symbol for reduction in root.reductions)
    for loop in reversed(shared):
        own = variables if loop is shared[-1] else ()
        nodes = (ir.For(loop.label, loop.line, loop.range, nodes, own, reduced, root.reductions),)
    return replace(
        root, label=f"{root.label}.front", range=Range(front, ZERO, last, 1), body=nodes, locals=()
    )
