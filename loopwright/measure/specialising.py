"""Gives the timed build of a nest what the compiler knows of it in its own file.

Such a build is right only for the inputs that it was made for, so the checks on random inputs never use it.
"""

import math
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Knowledge, Outline
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import BuildFailed, Library, Toolchain
from loopwright.measure.harness import MAX_RUN_SECONDS, Harness, Input, RunFailed
from loopwright.measure.inputs.recipe import Assuming

_SPY = "void loopwright_note(const char *, double);\n"
_MOST_NOTES = 128  # that the harness holds
_EXACT = 2.0**53  # a note is a double, which holds every integer below this
_LINE, _NATURAL = 64, 16  # bytes: no alignment beyond the first helps, and `malloc` gives the second


class Specialiser:
    def __init__(self, toolchain: Toolchain, nest: Nest, outline: Outline, known: Knowledge) -> None:
        self._toolchain, self._outline = toolchain, outline
        read = {v.name for v in outline.live_ins if v.read and not v.result and not units.is_constant(v)}
        pointers = {v.name: v for v in units.arguments(outline) if v.read and v.type.kind == "pointer"}
        bases = {access.base for access in tree.accesses(nest.body)}
        # Through a table of rows, or a pointer in memory, there may be a second way to the same array.
        direct = all(base.kind in ("object", "local") or base.text in pointers for base in bases)
        direct = direct and all(base.kind != "rows" for base in bases)
        shared = sum(base.kind != "local" and base.reachable for base in bases) > 1
        self._pointers = tuple(n for n, v in pointers.items() if direct and shared and not v.type.restrict)
        objects = {v.name for v in units.objects(outline)}
        self._known = replace(
            known,
            constants=tuple(name for name in known.constants if name in read),
            integers=tuple(name for name in known.integers if name in read or not name.isidentifier()),
            local_arrays=tuple(name for name in known.local_arrays if name in objects),
            distinct=tuple(name for name in known.distinct if name in self._pointers),
            aligned=tuple(name for name in known.aligned if name in pointers),
        )
        self._spies: dict[tuple[str, ...], Library] = {}

    def facts(self, inputs: Sequence[Input], assuming: Assuming, deadline: float) -> units.Facts:
        """The facts that hold on all these inputs, among those that are known or are to be assumed."""
        if assuming == "nothing":
            return units.Facts()
        known = self._known
        constants = (*known.constants, *(known.integers if "sizes" in assuming else ()))
        addresses = {
            name: f"(unsigned long){name} % {_LINE}" for name in (*known.aligned, *known.local_arrays)
        }
        seen = self._values(inputs, (*constants, *known.loaded, *addresses.values()), deadline)
        values = {name: seen[name][0] for name in constants if name in seen and len(set(seen[name])) == 1}
        alignments = {n: math.gcd(_LINE, *map(int, seen[at])) for n, at in addresses.items() if at in seen}
        return units.Facts(
            values=tuple((name, _literal(value)) for name, value in values.items() if abs(value) < _EXACT),
            loaded=tuple(field for field in known.loaded if field in seen),
            # Made-up inputs hold random numbers in a table's place.
            tables=() if any(given.made_up for given in inputs) else known.tables,
            local_arrays=known.local_arrays,
            distinct=self._pointers if "restrict" in assuming else known.distinct,
            alignments=tuple((name, size) for name, size in alignments.items() if size >= _NATURAL),
        )

    def _values(
        self, inputs: Sequence[Input], wanted: Sequence[str], deadline: float
    ) -> dict[str, list[float]]:
        """Each expression's value on each input as the nest starts; none where they cannot be read."""
        expressions, notes = tuple(dict.fromkeys(wanted))[:_MOST_NOTES], []
        if not expressions:
            return {}
        try:
            if expressions not in self._spies:
                text = " ".join(f'loopwright_note("{at}", {each});' for at, each in enumerate(expressions))
                source = _SPY + units.nest_unit(self._outline, text)
                self._spies[expressions] = self._toolchain.library(source, "quick", deadline)
            for given in inputs:
                with closing(Harness(self._toolchain, given, {})) as harness:
                    harness.time(self._spies[expressions], 1, MAX_RUN_SECONDS, deadline)
                    notes.append(harness.notes(deadline))
        except (BuildFailed, RunFailed):
            return {}
        return {
            expression: [each[str(at)] for each in notes]
            for at, expression in enumerate(expressions)
            if all(str(at) in each for each in notes)
        }


def _literal(value: float) -> str:
    return re.sub(r"\.0$", "", repr(value)) if value or math.copysign(1, value) > 0 else "-0.0"
