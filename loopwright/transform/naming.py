"""Stable labels for new loops, and symbols for new variables."""

from dataclasses import replace

from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Loop, Nest, Node
from loopwright.ir.poly import Role, Symbol
from loopwright.ir.types import CType


class Namer:
    """Makes labels and symbols that depend on the nest alone, so that a schedule replays alike."""

    def __init__(self, nest: Nest) -> None:
        self._made = nest.assumptions.cache.setdefault("symbols", {})
        self._labels = set(tree.labels(nest.body))
        self._keys = {symbol.key for symbol in (*nest.locals, *(b.symbol for b in nest.buffers))}
        self._keys.update(symbol.key for loop in tree.loops(nest.body) for symbol in (loop.var, *loop.locals))

    def label(self, base: str, suffix: str) -> str:
        """`i.outer`, and then `i.outer2`."""
        return _unused(f"{base}.{suffix}", self._labels)

    def numbered(self, base: str) -> str:
        """`i.1`, and then `i.2`."""
        return _unused(f"{base}.", self._labels, 1)

    def symbol(self, name: str, ctype: CType, role: Role) -> Symbol:
        # Keys order the terms of a printed sum: `~` puts a lane or an offset after the user's iterator.
        key = _unused(f"~{name}", self._keys)
        made: Symbol = self._made.setdefault(
            (key, ctype.declare(name), role), Symbol(key, name, ctype, role, generated=True)
        )
        return made

    def another(self, variable: Symbol) -> Symbol:
        """A new copy of a variable: `sum1` and then `sum2`, whether `sum` or `sum1` is copied."""
        stem = variable.name.rstrip("0123456789") if variable.generated else variable.name
        if stem[-1].isdigit():
            stem += "_"
        name = _unused(f"~{stem}", set(self._keys), 1).removeprefix("~")
        return self.symbol(name, variable.type, "local")

    def copy(self, node: Node, suffix: str) -> Node:
        def relabel(old: Node) -> Node:
            return (
                replace(old, label=self.label(old.label, suffix))
                if isinstance(old, Loop | IrregularLoop)
                else old
            )

        return tree.transform(node, relabel)


def _unused(stem: str, taken: set[str], first: int | None = None) -> str:
    number = first or 1
    name = stem if first is None else f"{stem}{number}"
    while name in taken:
        number += 1
        name = f"{stem}{number}"
    taken.add(name)
    return name
