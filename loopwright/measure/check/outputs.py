"""Compares a variant's outputs with the original's."""

import math
from functools import partial

from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.measure.build.toolchain import Library
from loopwright.measure.harness import Harness
from loopwright.measure.verdict import Verdict

# The harness's letters for kinds of number.
_FLOATS, _INTEGERS = {4: "f", 8: "d"}, {1: "b", 2: "h", 4: "i", 8: "l"}
TOLERANCES = {"f": 1e-4, "d": 1e-10}
INTEGER_TOLERANCE = 1e-2  # a rounded value may fall on the other side of a whole number
LARGEST_ERROR = 1e300  # JSON has no infinity
_MOST_TILT = 1e-3
_HOPELESS = 3.0  # a first run is stopped at this many times the original's
_STALL = 0.25  # seconds; a busy machine can hold a run up for this long, so an earlier stop gets a second try


def has_floating_point(nest: Nest) -> bool:
    """Whether an exact build can differ from the timed one."""
    operations = {operation for leaf in tree.leaves(nest.body) for operation in leaf.statement.operations}
    return not operations.isdisjoint(("float", "inline", "call"))


def written_kinds(nest: Nest, outline: Outline) -> str:
    """The harness's letters for the kinds of number that the nest writes."""
    stores = (a for a in tree.accesses(nest.body) if a.writes and a.base.kind != "local" and not a.barrier)
    pending = [*(access.type for access in stores), *(v.type for v in outline.live_ins if v.result)]
    kinds: set[str] = set()
    while pending:
        ctype = pending.pop().innermost
        pending += ctype.fields.values()
        if ctype.kind == "opaque":
            kinds.update(_FLOATS.values())
        elif not ctype.fields:
            kinds.add((_FLOATS if ctype.kind == "float" else _INTEGERS).get(ctype.size, "l"))
    return "".join(sorted(kinds)) or "b"


class Outputs:
    """Compares outputs with the original's. Each check raises RunFailed if the variant crashes or hangs."""

    def __init__(self, nest: Nest, outline: Outline, original: Library) -> None:
        self.kinds, self._original = written_kinds(nest, outline), original
        self._tolerance = max(TOLERANCES.get(kind, 0.0) for kind in self.kinds)
        self._allowances: dict[Harness, float] = {}

    def exactly(
        self, harness: Harness, library: Library, reassociated: bool, deadline: float, build: str = "exact"
    ) -> Verdict | None:
        """Checks an exact build, bit for bit unless its sums were reordered. None if it passes."""
        limit = check_limit(harness, build)
        error = harness.check(library, build, self.kinds, limit, deadline)
        sizes = harness.input.sizes
        if error is None:
            return Verdict("timeout", detail=f"it did not end within {limit:.1f} s ({sizes})")
        if reassociated and error > math.sqrt(self._tolerance):
            detail = f"reordering its sums changes them too much ({sizes})"
            return Verdict("inexact", max_error=min(error, LARGEST_ERROR), detail=detail)
        return wrong(harness) if error and not reassociated else None

    def error(self, harness: Harness, library: Library, deadline: float) -> float | Verdict:
        """How far the timed build's outputs are from the original's; a verdict if it is far too slow."""
        limit = _HOPELESS * harness.seconds["timed"] + 0.05
        error = harness.check(library, "timed", self.kinds, limit, deadline)
        if error is None and limit < _STALL:
            error = harness.check(library, "timed", self.kinds, limit, deadline)
        if error is None:
            detail = f"stopped after {_HOPELESS:g} times the original's time, so it is at least this slow"
            return Verdict("slower", harness.seconds["timed"] / limit, detail=detail)
        return min(error, LARGEST_ERROR)

    def tolerable(self, harness: Harness, error: float, reassociated: bool, deadline: float) -> bool:
        """Whether the error is no more than rounding.

        Sums that the user allows to be reordered may move by ten times what fusing does to the original.
        Random data may be ill-conditioned where the user's is not, so there, what rounding upward does to
        the original counts too.
        """
        if not reassociated or error > math.sqrt(self._tolerance):
            return error <= self._tolerance
        if error > self._tolerance and harness not in self._allowances:
            check = partial(harness.check, kinds=self.kinds, limit=check_limit(harness))
            fused = check(self._original, "exact", deadline=deadline) if "exact" in harness.seconds else 0
            made_up = harness.input.made_up
            tilted = check(self._original, "timed", deadline=deadline, tilted=True) if made_up else 0
            self._allowances[harness] = 10 * max(fused or 0, min(tilted or 0, _MOST_TILT))
        return error <= max(self._tolerance, self._allowances.get(harness, 0))


def inexact(error: float) -> Verdict:
    detail = f"at these flags the compiler rounds it differently, which moves its results by {error:.2g}"
    return Verdict("inexact", max_error=error, detail=detail)


def wrong(harness: Harness) -> Verdict:
    detail = f"its output differs from the original's ({harness.input.sizes}); this is a bug in Loopwright"
    return Verdict("wrong", detail=detail)


def check_limit(harness: Harness, build: str = "timed") -> float:
    """The seconds after which a variant that is being checked counts as hung."""
    return 20 * harness.seconds[build] + 2
