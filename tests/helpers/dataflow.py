"""Runs a nest's accesses in Python, at small sizes. No compiler is needed, so a case takes milliseconds."""

from itertools import product

from loopwright.ir import tree
from loopwright.ir.nest import Branch, Loop
from loopwright.ir.poly import Poly


class Values(dict):
    """Counters by their symbols, and parameters by their names."""

    def __missing__(self, symbol):
        return self[symbol.name] if symbol.value is None else symbol.value


def holds(polys, **sizes):
    return all(poly.evaluate(Values(sizes)) >= 0 for poly in polys)


def instances(nodes, values):
    """Each run of a statement, in order, with the values of the counters. Both arms of a branch run."""
    for node in nodes:
        if isinstance(node, Loop):
            first, last = (int(end.evaluate(values)) for end in (node.range.first, node.range.last))
            for counter in range(first, last + node.range.sign, node.range.step):
                yield from instances(node.body, Values(values | {node.var: counter}))
        elif isinstance(node, Branch):
            yield from instances((node.test, *tree.children(node)), values)
        else:
            yield node, values


def element(access, values):
    return access.base, tuple(s.evaluate(values) if isinstance(s, Poly) else s for s in access.path)


def dataflow(nest, **sizes):
    """For each element of memory that the nest touches, a hash of how its last value was computed."""
    memory = {}
    for statement, values in instances(nest.body, Values(sizes)):
        made = [a for a in statement.accesses if all(each.evaluate(values) >= 0 for each in a.conditions)]
        read = [memory.setdefault(e, hash(e)) for e in (element(a, values) for a in made if not a.writes)]
        copies = len(read) == 1 and not statement.operations
        for access in made:
            if access.writes:
                memory[element(access, values)] = read[0] if copies else hash((statement.line, *read))
    return {key: value for key, value in memory.items() if key[0].kind != "local"}


def assert_same_dataflow(old, new, sizes=(0, 1, 2, 3, 5, 8, 9)):
    """At every `n` and `m` that the guard lets through."""
    needed = new.assumptions.values + new.assumptions.layout + (new.assumptions.entry if new.entered else ())
    tried = [{"n": n, "m": m} for n, m in product(sizes, repeat=2) if holds(needed, n=n, m=m)]
    assert any(dataflow(old, **each) for each in tried), "the nest never runs"
    for each in tried:
        before, after = dataflow(old, **each), dataflow(new, **each)
        assert after.keys() <= before.keys(), f"it touches more elements at {each}"
        assert {key: after.get(key, hash(key)) for key in before} == before, each
