"""The rules by name. A package adds its own through the entry points of `loopwright.rules`."""

from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points

from loopwright.errors import InputError
from loopwright.frontend.c.syntax import AST
from loopwright.ir.refusal import Refusal
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.inline import Inline
from loopwright.transform.rules.localise import Localise
from loopwright.transform.rules.loops import Chunk, Collapse, Normalise
from loopwright.transform.rules.rule import Rule
from loopwright.transform.rules.statements import Flatten, Select, Unshift
from loopwright.transform.rules.unswap import Unswap
from loopwright.transform.rules.variables import Lift, Lower, Unindex
from loopwright.transform.rules.whiles import Count

GROUP = "loopwright.rules"
_OWN: tuple[type[Rule], ...] = (
    *(Flatten, Collapse, Normalise, Unindex, Inline, Select, Unshift),
    *(Lift, Lower, Localise, Count, Chunk, Unswap),
)


@cache
def rules() -> dict[str, type[Rule]]:
    found = {rule.name: rule for rule in _OWN}
    for point in entry_points(group=GROUP):
        try:
            rule = point.load()
        except Exception as error:
            raise InputError(
                f"the rule '{point.name}' from {point.value} cannot be loaded: {error}"
            ) from None
        if (
            not (isinstance(rule, type) and issubclass(rule, Rule))
            or found.setdefault(rule.name, rule) is not rule
        ):
            raise InputError(f"{point.value} is not a Rule, or has the name of another")
    return found


def applicable(
    code: Code, kind: type[Rule], loops: Container[AST] | None = None
) -> Iterator[tuple[Rule, bytes]]:
    """Each use of a rule that is proved safe, the outer loops first, with the file that it gives."""
    for loop, label in code.loops.labels.items():
        if loops is not None and loop not in loops:
            continue
        offered: list[Rule] = []
        with suppress(Refusal):
            offered += kind.offers(code, loop, label)
        for rule in offered:
            with suppress(Refusal):
                yield rule, rule.rewrite(code)
