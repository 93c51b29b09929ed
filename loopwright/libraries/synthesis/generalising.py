"""The programs that one library function can stand for, and the constraints that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Effect, Factor, Scalar, Sum
from loopwright.libraries.graphs import Graph, common, graph_of
from loopwright.libraries.learned import Case

_MOST = 81


def equivalents(effect: Effect) -> Iterator[Effect]:
    """Variants with each scalar kept, 1, or 0 if that drops no input; and a reduction in more work."""
    scalars = list(
        dict.fromkeys(e for e in f.factors(effect.value) if isinstance(e, Scalar) and not f.varies(e))
    )
    inputs = {load.array for load in f.loads(effect.value)} - {effect.array}
    for values in islice(product((None, 1, 0), repeat=len(scalars)), _MOST):
        held: dict[Factor, Sum] = {
            s: f.number(v) for s, v in zip(scalars, values, strict=True) if v is not None
        }
        try:
            value = f.replace(effect.value, held)
        except f.Unknown:
            continue
        if {load.array for load in f.loads(value)} >= inputs and f.loads(value) and value != f.of(effect.old):
            yield replace(effect, value=value)
            if f.reductions(value):
                yield replace(effect, value=f.apply("tanh", value * f.number(2) + f.number(1)))


def constraints(cases: Sequence[Case]) -> Graph | None:
    """The graph that all of a function's uses share; None if no single effect can match it."""
    graphs = [
        graph_of(each) for case in cases if not case.effects[1:] for each in equivalents(case.effects[0])
    ]
    return common(graphs) if graphs else None
