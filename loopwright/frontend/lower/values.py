"""The one reader of expressions, put together from its parts."""

from loopwright.frontend.lower.inlining import Inlining
from loopwright.frontend.lower.invariants import Invariants
from loopwright.frontend.lower.lvalues import Lvalues


class Values(Inlining, Lvalues, Invariants):
    pass
