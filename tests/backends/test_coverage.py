"""What the back ends prove about overwritten elements, held against running the loops."""

from random import Random

from loopwright.analysis.facts import Facts
from loopwright.backends.coverage import assigns_all, first_overwritten
from loopwright.backends.kernel_nodes import at, counter_symbol, local_symbol
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, pointer_to

ARRAY = local_symbol("a", pointer_to(INT))
COUNTERS = [counter_symbol(name) for name in "ijk"]


def stores(index, offsets=(0,)):
    return tuple(ir.Assign(1, at(ARRAY, index + offset), ir.Constant(0, INT)) for offset in offsets)


def loop(var, low, high, body, step=1):
    first, last = (Poly.of(low), Poly.of(high))[:: 1 if step > 0 else -1]
    return (ir.For(var.name, 1, Range(var, first, last, step), body),)


def random_nest(chance):
    """Some loops are empty, skip iterations, run downward, or start where an outer one is."""
    counters = COUNTERS[: chance.randint(1, 3)]
    index = sum((Poly.of(var) * chance.choice([0, 1, 1, -1, 2, -2, 3, 4, 6]) for var in counters), ZERO)
    body = stores(index, chance.choice([(0,), (0,), (0, 1), (0, 2), (0, 1, 2)]))
    for depth, var in reversed(list(enumerate(counters))):
        low = Poly.of(chance.choice([0, 0, 1, *counters[:depth]]))
        high = chance.choice([low + 1, low + 1, low + 2, low + 2, low - 1, Poly.of(2)])
        body = loop(var, low, high, body, chance.choice([1, 1, 1, -1, 2]))
    return body


def elements_written(nodes, values):
    for node in nodes:
        if isinstance(node, ir.Assign):
            yield int(node.target.flat.evaluate(values))
            continue
        first, last = (int(end.evaluate(values)) for end in (node.range.first, node.range.last))
        for value in range(first, last + node.range.sign, node.range.step):
            yield from elements_written(node.body, {**values, node.var: value})


def elements_of(rows):
    low, high, width = (each.offset for each in (rows.low, rows.high, rows.width))
    starts = range(low, high - width + 2, rows.pitch.offset) if rows.pitch else [low]
    return {start + column for start in starts for column in range(width)}


def test_only_elements_that_the_loops_write_are_said_to_be_overwritten():
    chance, proved = Random(1), {"runs": 0, "rows": 0, "spans": 0}
    for _ in range(400):
        nest = random_nest(chance)
        written = set(elements_written(nest, {}))

        for rows in first_overwritten(nest, ARRAY, Facts(())):
            assert {rows.low.offset, rows.high.offset} <= elements_of(rows) <= written, nest
            proved["rows" if rows.pitch else "runs"] += 1
        low, high = min(written, default=0), max(written, default=0)
        for first, last in ((low, high), (low - 1, high), (low, high + 1)):
            if assigns_all(nest, ARRAY, Poly.of(first), Poly.of(last), Facts(())):
                assert written.issuperset(range(first, last + 1)), nest
                proved["spans"] += 1

    assert min(proved.values()) >= 5, proved


def test_rows_that_are_filled_backwards_cover_their_array():
    i, j, _ = COUNTERS
    nest = loop(i, 0, 2, loop(j, 0, 3, stores(Poly.of(i) * 4 - j + 3)))

    assert assigns_all(nest, ARRAY, ZERO, Poly.of(11), Facts(()))
    assert not assigns_all(nest, ARRAY, ZERO, Poly.of(12), Facts(()))
