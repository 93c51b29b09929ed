"""Groups the accesses of a loop into variables: a number or an array, with every access that can reach it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from loopwright.analysis.dependences import (
    Dependence,
    Placed,
    collide_anywhere,
    dependences,
    may_conflict,
    may_meet,
)
from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.memory import Access, Base, PathStep
from loopwright.ir.nest import Branch, Loop, Nest, Node, Statement
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import LONG, OPAQUE, CType

Key = tuple[Base, tuple[PathStep, ...]]
Span = tuple[Poly, Poly]  # the lowest and the highest value
Arm = tuple[int, bool, int]  # a branch's identity, which of its arms, and the number of loops around it


@dataclass(frozen=True, slots=True)
class Use:
    """One access, and where it stands."""

    access: Access
    statement: Statement
    node: Node  # the statement itself, or the branch or irregular loop whose test or header it is
    loops: tuple[Loop, ...]
    arms: tuple[Arm, ...]


@dataclass(frozen=True, slots=True)
class Variable:
    """Memory that a loop reaches through these uses alone."""

    uses: tuple[Use, ...]  # in the order of the statements
    fixed: int  # the number of leading steps of the path that are the same for all uses and iterations

    @property
    def access(self) -> Access:
        return self.uses[0].access

    @property
    def rank(self) -> int:
        """The number of subscripts that choose an element. A single number has none."""
        return len(self.access.path) - self.fixed

    @property
    def indirect(self) -> bool:
        """Whether a subscript depends on data."""
        return any(None in use.access.path for use in self.uses)


def _uses(nodes: Iterable[Node], loops: tuple[Loop, ...], arms: tuple[Arm, ...] = ()) -> Iterator[Use]:
    for node in nodes:
        if own := tree.own_statement(node):
            yield from (Use(access, own, node, loops, arms) for access in own.accesses)
        if isinstance(node, Loop):
            yield from _uses(node.body, (*loops, node), arms)
        elif isinstance(node, Branch):
            for taken, arm in ((True, node.body), (False, node.otherwise)):
                yield from _uses(arm, loops, (*arms, (id(node), taken, len(loops))))


def carried_variables(
    nest: Nest, loop: Loop, around: tuple[Loop, ...], depth: int = 1, ignored: Collection[Symbol] = ()
) -> Iterator[tuple[Variable | None, Dependence]]:
    """Each variable through which the loop's iterations depend on each other, with one such dependence.

    It is None for memory that is no variable. `depth` takes in the loops that are perfectly nested within.
    """
    seen: set[Key] = set()
    for found in dependences(nest, loop, around):
        access = found.source.access
        carried = set(found.direction[:depth]) != {"="}
        if carried and (access.base, access.path) not in seen and access.base.symbol not in ignored:
            variable = _variable_of(nest, loop, around, access)
            seen.update(map(_key, variable.uses) if variable else [(access.base, access.path)])
            yield variable, found


def _key(use: Use) -> Key:
    return use.access.base, use.access.path


def _variable_of(nest: Nest, loop: Loop, around: tuple[Loop, ...], access: Access) -> Variable | None:
    """The variable that one of the loop's accesses belongs to.

    None where the loop may also reach that memory through another base, type or field, or where each
    iteration has its own elements.
    """

    def form(other: Access) -> tuple[object, ...]:
        fields = (step if isinstance(step, str) else None for step in other.path)
        return other.base, other.type, other.punned or other.partial, *fields

    if access.writes and access.exact and access.moves_with(loop.var):
        return None
    written, depth = replace(access, writes=True), len(around)
    near = (use for use in _uses([loop], around) if may_conflict(nest, use.access, written))
    everything, others = list(near), dict[Key, dict[int, Placed]]()
    for use in everything:
        others.setdefault(_key(use), {})[id(use.loops[-1])] = replace(use.access, conditions=()), use.loops
    keys, pending = {(access.base, access.path)}, list(others.pop((access.base, access.path)).values())
    while pending and others:
        placed = pending.pop()
        met = (key for key in others if any(may_meet(nest, placed, o, depth) for o in others[key].values()))
        for key in list(met):
            keys.add(key)
            pending += others.pop(key).values()
    uses = tuple(use for use in everything if _key(use) in keys)
    if any(form(use.access) != form(access) for use in uses):
        return None
    moving = {inner.var for inner in tree.loops([loop])}

    def stays(at: int) -> bool:
        step = access.path[at]
        still = isinstance(step, str) or (step is not None and moving.isdisjoint(step.symbols))
        return still and all(path[at] == step for _, path in keys)

    fixed = next((at for at in range(len(access.path)) if not stays(at)), len(access.path))
    plain = access.type.is_number and not (access.punned or access.partial) and access.base.kind != "unknown"
    rows_may_overlap = fixed < len(access.path) and collide_anywhere(nest, access, access)
    if not plain or rows_may_overlap or any(isinstance(step, str) for step in access.path[fixed:]):
        return None
    return Variable(uses, fixed)


def declared_length(access: Access, at: int) -> Symbol | None:
    """The length of the array that step `at` of the path subscripts, with its value in this build."""
    text, ctype = access.base.text, access.base.type
    for step in access.path[:at]:
        text, ctype = followed(text, ctype, step)
    if ctype.kind != "array" or not ctype.length or access.flat_path or access.base.symbol:
        return None
    return invariant(f"(long)(sizeof {text} / sizeof {text}[0])", ctype.count)


@lru_cache(maxsize=1024)
def invariant(text: str, value: int | None) -> Symbol:
    """An expression that a guard can test, with its value in this build."""
    return Symbol(text, text, LONG, "parameter", value=value)


def followed(text: str, ctype: CType, step: PathStep) -> tuple[str, CType]:
    """The C text and the type of a field, or of an array's first element."""
    if not isinstance(step, str):
        return f"{text}[0]", ctype.element
    return text if step.startswith("<") else f"{text}.{step}", ctype.fields.get(step, OPAQUE)


def subscript_span(use: Use, at: int, facts: Facts) -> Span | None:
    """Invariant bounds on step `at` of a use's path. Adds to `facts` what they rely on."""
    access, step, ranges = use.access, use.access.path[at], [loop.range for loop in use.loops]
    if isinstance(step, Poly):
        low, high = (facts.extreme(step, kind, ranges, access.conditions) for kind in ("min", "max"))
        return (low, high) if low and high else None
    reach = access.reach if at == 0 and not access.flat_path else None
    reach = reach if reach and all(end.invariant for end in reach) else None
    if (length := declared_length(access, at)) is None:
        return reach
    if reach and (length.value is None or facts.imply(-reach[1] + length.value - 1)):
        return facts.hull("max", [ZERO, reach[0]]), reach[1]
    if length.value is None:
        return ZERO, Poly.of(length) - 1
    # A build that makes the array longer runs the original.
    return (ZERO, Poly.of(length.value - 1)) if facts.add(-Poly.of(length) + length.value) else None


def spans(variable: Variable, facts: Facts) -> Sequence[Span] | None:
    """For each subscript, invariant bounds on it over all uses. Adds to `facts` what they rely on."""
    found = []
    for at in range(variable.fixed, len(variable.access.path)):
        each = [subscript_span(use, at, facts) for use in variable.uses]
        if None in each:
            return None
        lows, highs = zip(*filter(None, each), strict=True)
        found.append((facts.hull("min", lows), facts.hull("max", highs)))
    return found
