"""Random polynomials in a parameter and two iterators."""

from hypothesis import settings
from hypothesis import strategies as st

from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.types import INT

N, I, J = Symbol("n", "n", INT, "parameter"), *(Symbol(f"@{v}", v, INT, "iterator") for v in "ij")  # noqa: E741
SMALL = st.integers(-4, 4)
POLYS = st.recursive(
    st.one_of(SMALL, st.sampled_from([N, I, J])).map(Poly.of),
    lambda inner: st.one_of(
        st.builds(Poly.__add__, inner, inner),
        st.builds(Poly.__sub__, inner, inner),
        st.builds(Poly.__mul__, inner, inner),
        st.builds(combine, st.sampled_from(["min", "max"]), st.tuples(inner, inner)),
        st.builds(combine, st.sampled_from(["div", "rem"]), st.tuples(inner, st.integers(1, 3).map(Poly.of))),
    ),
    max_leaves=6,
)
SEEDED = settings(derandomize=True, deadline=None, max_examples=200, database=None)
