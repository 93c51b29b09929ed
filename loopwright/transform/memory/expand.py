"""Scalar expansion: gives each iteration its own element of a small array."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.text import Local
from loopwright.ir.types import array_of
from loopwright.transform.memory.stack import MAX_ARRAY_BYTES, most_bytes
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step


@dataclass(frozen=True, slots=True)
class Expand(Step):
    """for i: {t = ...; ... t}  ->  for i: {t[i] = ...; ... t[i]}

    It is legal because `t` is private to the body, so no value passes between iterations. The loop must have
    a constant limit on its iterations, which becomes the length of the array.
    """

    name: ClassVar[str] = "expand"
    usage: ClassVar[str] = "expand(VARIABLE,LOOP)"
    variable: str
    loop: str

    @property
    def action(self) -> str:
        return f"expand `{self.variable}` over {self.loop}"

    def apply(self, nest: Nest) -> Nest:
        loop, _ = self.affine_loop(nest, self.loop)
        chosen = [local for local in loop.locals if for_display(local.name) == self.variable]
        if not chosen:
            raise self.refusal(loop.line, "it is not private to that loop's body")
        if loop.pragma:
            raise self.refusal(loop.line, "the loop is parallel", f"strip {loop.label} first")
        homes = arrays_for(self, loop, chosen, Namer(nest))
        body = tuple(tree.substitute(node, {}, homes) for node in loop.body)
        kept = tuple(local for local in loop.locals if local not in homes)
        arrays = tuple(home.symbol for home in homes.values())
        return tree.splice(nest, loop.label, [replace(loop, body=body, locals=kept)], arrays)


def arrays_for(step: Step, loop: Loop, variables: Iterable[Symbol], namer: Namer) -> dict[Symbol, Local]:
    """For each variable, the element of a new array that this iteration of the loop owns."""
    homes: dict[Symbol, Local] = {}
    bounds, count = loop.range, loop.range.most_trips
    for variable in variables:
        name = variable.name
        if not count:
            reason = f"`{name}` needs a copy for each iteration, and their number has no constant limit"
            raise step.refusal(loop.line, reason, f"strip {loop.label} first")
        if abs(bounds.step) != 1:
            raise step.refusal(loop.line, f"`{name}` needs a copy for each iteration, and the step is not 1")
        if count * most_bytes(variable.type) > MAX_ARRAY_BYTES:
            reason = f"the copies of `{name}` would take more than {MAX_ARRAY_BYTES >> 10} KiB"
            raise step.refusal(loop.line, reason, "use a smaller strip")
        require_movable(step, loop, variable)
        _require_assignable(step, loop, variable)
        plural = name if name.endswith("_of") else f"{name}_of"
        array = namer.symbol(plural, array_of(variable.type.writable(), count), "local")
        homes[variable] = Local(array, (Poly.of(loop.var) - origin(bounds, count),))
    return homes


def origin(bounds: Range, count: int) -> Poly:
    """The lower bound that the counter exceeds by less than `count`."""
    lows, highs = bounds.low.alternatives("max"), bounds.high.alternatives("min")
    return next(low for low in lows for high in highs if (high - low).constant == count - 1)


def _require_assignable(step: Step, loop: Loop, variable: Symbol) -> None:
    """An element of an array cannot have an initialiser, so that must work as an assignment."""
    ctype = variable.type
    for leaf in tree.leaves(loop.body):
        statement = leaf.statement
        initialised = statement.initialises and statement.initialises.symbol == variable
        if initialised and (ctype.kind == "array" or statement.text.traits.aggregate):
            raise step.refusal(statement.line, f"`{variable.name}` has an initialiser in braces")
    if ctype.const and ctype.name and not ctype.is_number:
        raise step.refusal(loop.line, f"`{variable.name}` is constant")


def require_movable(step: Step, loop: Loop, variable: Symbol) -> None:
    hidden = (hole for node, _ in tree.walk(loop.body) for text in tree.texts(node) for hole in text.hidden)
    if any(isinstance(hole, Local) and hole.symbol == variable for hole in hidden):
        reason = f"a macro uses `{variable.name}` by name, so it cannot be given another"
        raise step.refusal(loop.line, reason, "pass it to the macro as an argument")
