"""Joins the classes that answer the questions of `Reader`."""

from loopwright.frontend.lower.inlining import Inlining
from loopwright.frontend.lower.invariants import Invariants
from loopwright.frontend.lower.lvalues import Lvalues


class ExpressionReader(Inlining, Lvalues, Invariants):
    pass
