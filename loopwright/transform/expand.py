"""Scalar expansion: gives each iteration its own element of a small array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from loopwright.frontend.source import for_display
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.text import Local
from loopwright.ir.types import CType, array_of
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step

MAX_ARRAY_BYTES = 32 << 10  # it lives on the stack, perhaps a thread's
_GUESSED_BYTES = 64


@dataclass(frozen=True, slots=True)
class Expand(Step):
    """for i: {t = ...; ... t}  ->  for i: {t[i] = ...; ... t[i]}, where i has few iterations."""

    name: ClassVar[str] = "expand"
    usage: ClassVar[str] = "expand(VARIABLE,LOOP)"
    variable: str
    loop: str

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (variable, loop), () = names, numbers
        return cls(variable, loop)

    @property
    def names(self) -> tuple[str, ...]:
        return self.variable, self.loop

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
        if not count or abs(bounds.step) != 1:
            reason = (
                f"`{variable.name}` needs a copy for each iteration, and their number has no constant limit"
            )
            raise step.refusal(loop.line, reason, f"strip {loop.label} first")
        if count * _bytes(variable.type) > MAX_ARRAY_BYTES:
            reason = (
                f"the copies of `{variable.name}` would take more than {MAX_ARRAY_BYTES >> 10} KiB of stack"
            )
            raise step.refusal(loop.line, reason, "use a smaller strip")
        require_movable(step, loop, variable)
        for leaf in tree.leaves(loop.body):
            target, first = leaf.statement.initialises, leaf.statement.text.pieces[0]
            if (
                target
                and target.symbol == variable
                and (variable.type.kind == "array" or str(first)[0] == "{")
            ):
                raise step.refusal(leaf.statement.line, f"`{variable.name}` has an initialiser in braces")
        if variable.type.const and variable.type.name and variable.type.kind not in ("int", "float"):
            raise step.refusal(loop.line, f"`{variable.name}` is constant")
        highs = bounds.high.alternatives("min")
        low = next(
            low
            for low in bounds.low.alternatives("max")
            if any((h - low).constant == count - 1 for h in highs)
        )
        array = namer.symbol(_plural(variable.name), array_of(variable.type.writable(), count), "local")
        homes[variable] = Local(array, (Poly.of(loop.var) - low,))
    return homes


def require_movable(step: Step, loop: Loop, variable: Symbol) -> None:
    for node, _ in tree.walk(loop.body):
        if any(
            isinstance(hole, Local) and hole.symbol == variable for t in tree.texts(node) for hole in t.hidden
        ):
            reason = f"a macro uses `{variable.name}` by name, so it cannot be given another"
            raise step.refusal(loop.line, reason, "pass it to the macro as an argument")


def _plural(name: str) -> str:
    return name if name.endswith("_of") else f"{name}_of"


def _bytes(ctype: CType) -> int:
    return (
        (ctype.count or 1) * _bytes(ctype.element) if ctype.kind == "array" else ctype.size or _GUESSED_BYTES
    )
