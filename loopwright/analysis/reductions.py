"""Finds what a loop reduces: the numbers and histograms that it only updates, and with one operator."""

from loopwright.analysis.variables import Variable


def reduction_operator(variable: Variable, reassociate: bool) -> str | None:
    """None where the order of the variable's updates matters."""
    operator, *others = {use.access.reduction or use.access.gathers for use in variable.uses}
    return None if others or (variable.access.type.kind == "float" and not reassociate) else operator
