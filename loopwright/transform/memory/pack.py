"""Copies what a loop reads again and again into a buffer, in the order that it is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from loopwright.analysis.dependences import dependences, may_meet
from loopwright.analysis.facts import Facts
from loopwright.ir import tree
from loopwright.ir.assignments import Location, assignment, copying, element_location, local_location
from loopwright.ir.memory import Access
from loopwright.ir.nest import Buffer, Loop, Nest, Node, Statement
from loopwright.ir.poly import Poly, combine
from loopwright.ir.ranges import Range
from loopwright.ir.text import Local
from loopwright.transform.loops.bounds import clip, derive_bounds
from loopwright.transform.memory.elements import (
    Key,
    array_name,
    is_replaceable,
    key_of,
    replace_elements,
    spelling,
)
from loopwright.transform.memory.expand import origin
from loopwright.transform.naming import Namer
from loopwright.transform.step import DependenceViolation, Step


@dataclass(slots=True)
class _Panel:
    """References in one innermost body that differ only in their constants."""

    path: tuple[Loop, ...]  # from the loop that the step names, down to the innermost body
    axes: tuple[Loop, ...]  # the loops whose counters the references use
    members: dict[Key, Location]
    uses: list[tuple[int, Key]]  # each with its statement's place in that body

    @property
    def statements(self) -> list[Statement]:
        return [node for at, _ in self.uses if isinstance(node := self.path[-1].body[at], Statement)]


@dataclass(frozen=True, slots=True)
class Pack(Step):
    """for i: for k: for j: ... b[j][k]  ->  for k: for j: t[k][j] = b[j][k]; for i: for k: for j: ... t[k][j]

    It copies the elements that every iteration of the loop reads again. The buffer has an axis for each inner
    loop that their subscripts use, so a column becomes a row and a strip of a matrix becomes dense. It is
    legal if the loop writes no element before reading it, and is sure to read every element that is copied.
    """

    name: ClassVar[str] = "pack"
    usage: ClassVar[str] = "pack(ARRAY,LOOP)"
    stage: ClassVar[str] = "tile"
    array: str
    loop: str

    @classmethod
    def proposals(cls, loop: Loop) -> Iterator[Self]:
        """Transposed copies of the arrays whose columns the innermost loop would walk again and again."""
        for access, axes in packable(loop):
            if axes[1:] and any(axes[-1].var in subscript.symbols for subscript in access.subscripts[:-1]):
                yield cls(array_name(access), loop.label)

    @property
    def action(self) -> str:
        return f"pack `{self.array}` for {self.loop}"

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loop)
        if nest.site.allocator is None:
            raise self.refusal(loop.line, "memory cannot be allocated here")
        if any(outer.pragma for outer in around):
            reason = "the threads of the loop around it would share the buffer"
            raise self.refusal(loop.line, reason, "pack before making that loop parallel")
        if loop.pragma and nest.site.thread_bound:
            raise self.refusal(loop.line, "each thread has its own copy of a variable that it uses")
        if any(access.barrier for access in tree.accesses(nest.body)):
            raise self.refusal(loop.line, "a call in the nest may never return, and the buffer would be lost")
        panels = [panel for panel in _panels(loop) if array_name(_first(panel)) == self.array]
        if not panels:
            raise self.refusal(loop.line, "its iterations repeat no plain read of that array")
        self._require_unchanged(nest, loop, around, panels)
        namer, ranges = Namer(nest), [outer.range for outer in around]
        outside = tuple(outer.label for outer in around)
        copies: list[Node] = []
        homes: dict[str, dict[int, dict[Key, Local]]] = {}
        for panel in panels:
            axes = self._axes(nest, panel, ranges)
            buffer, places = self._layout(panel, axes, ranges, namer)
            nest = replace(nest, buffers=(*nest.buffers, replace(buffer, refilled=outside)))
            copies.append(_copying(panel, axes, places, namer))
            for at, key in panel.uses:
                homes.setdefault(panel.path[-1].label, {}).setdefault(at, {})[key] = places[key]

        def redirected(node: Node) -> Node:
            if not isinstance(node, Loop) or (moved := homes.get(node.label)) is None:
                return node
            return replace(
                node, body=tuple(replace_elements(s, moved.get(at, {})) for at, s in enumerate(node.body))
            )

        reading = tree.transform(loop, redirected)
        return tree.splice(replace(nest, reordered=True, entered=True), loop.label, [*copies, reading])

    def _require_unchanged(
        self, nest: Nest, loop: Loop, around: Sequence[Loop], panels: list[_Panel]
    ) -> None:
        leaves = tree.leaves([loop])
        reads = {(panel.path[-1].label, key) for panel in panels for key in panel.members}
        for found in dependences(nest, loop, around):
            sink = leaves[found.sink.leaf].around[-1].label, key_of(found.sink.access)
            if found.source.access.writes and sink in reads:
                raise DependenceViolation(self, loop.line, found, "would be missed by the copy")
        # Dependences do not look within one run of a statement, which may be several joined by commas.
        for panel in panels:
            loops = (*around, *panel.path)
            for statement, (_, key) in zip(panel.statements, panel.uses, strict=True):
                read = panel.members[key].access, loops
                if any(a.writes and may_meet(nest, read, (a, loops), len(loops)) for a in statement.accesses):
                    raise self.refusal(statement.line, "a statement may write an element and then read it")

    def _axes(self, nest: Nest, panel: _Panel, around: list[Range]) -> list[Loop]:
        """The loops that fill the buffer. Refuses if they may read an element that the original does not."""
        tied = {axis.var for axis in panel.axes}
        for loop in panel.path * len(panel.path):
            own = {loop.var, *(inner.var for inner in panel.path if inner.var in loop.range.symbols)}
            tied |= own if own & tied else set()
        others = []
        for loop in (loop for loop in panel.path if loop not in panel.axes):
            # Elimination ignores steps, so a loop with a step is cut down to its first iteration.
            if abs(loop.range.step) > 1 and loop.var in tied:
                raise self.refusal(loop.line, f"what it reads depends on {loop.label}, which has a step")
            first = loop.range.first
            others.append(clip(loop, first, first) if abs(loop.range.step) > 1 else loop)
        axes, conditions = derive_bounds(self, [*panel.axes, *others], len(panel.axes), around)
        # Where a loop of the copy is empty, it does not matter whether the others run.
        inside = [*around, *(axis.range for axis in axes)]
        if not all(Facts(nest.assumptions.conditions).imply(condition, inside) for condition in conditions):
            raise self.refusal(
                panel.path[0].line, "the loop may not run, and then the elements may not exist"
            )
        return axes

    def _layout(
        self, panel: _Panel, axes: list[Loop], around: list[Range], namer: Namer
    ) -> tuple[Buffer, dict[Key, Local]]:
        ranges, places = list(around), []
        for axis in axes:
            ranges.append(axis.range)
            places.append(self._place(axis, ranges))
        subscripts, extents = [place for place, _ in places], [extent for _, extent in places]
        # A statement that is more than arithmetic may be a macro with a variable of a parameter's name.
        named = any(symbol.role == "parameter" for subscript in subscripts for symbol in subscript.symbols)
        if named and not all(statement.uniform for statement in panel.statements):
            raise self.refusal(axes[0].line, "its loops do not start at a constant")
        symbol = namer.symbol(f"{self.array}_packed", _first(panel).type.writable(), "local")
        several, at = len(panel.members) > 1, len(axes) - axes[-1].lanes
        if several:
            extents.insert(at, Poly.of(len(panel.members)))
        homes = {}
        for member, key in enumerate(panel.members):
            own = (*subscripts[:at], Poly.of(member), *subscripts[at:]) if several else tuple(subscripts)
            homes[key] = Local(symbol, own)
        return Buffer(symbol, tuple(extents)), homes

    def _place(self, axis: Loop, ranges: list[Range]) -> tuple[Poly, Poly]:
        """The buffer's subscript for an axis, and the buffer's length along that axis."""
        bounds, var, step = axis.range, Poly.of(axis.var), Poly.of(abs(axis.range.step))
        if bounds.most_trips and abs(bounds.step) == 1:
            return var - origin(bounds, bounds.most_trips), Poly.of(bounds.most_trips)
        low, high = (Facts().extreme(var, kind, ranges) for kind in ("min", "max"))
        if low is None or high is None or ((high - low).constant or 0) < 0:
            raise self.refusal(axis.line, f"the length of {axis.label} has no bound")
        return combine("div", [var - low, step]), combine("div", [high - low, step]) + 1


def packable(loop: Loop) -> list[tuple[Access, tuple[Loop, ...]]]:
    """The reads that `pack` would copy, each with the loops whose counters it uses."""
    return [(_first(panel), panel.axes) for panel in _panels(loop)]


def _first(panel: _Panel) -> Access:
    return next(iter(panel.members.values())).access


def _plain(loop: Loop, path: tuple[Loop, ...] = ()) -> Iterator[tuple[int, Statement, tuple[Loop, ...]]]:
    """The statements that are neither under a branch nor in a remainder or edge loop."""
    for at, node in enumerate(loop.body):
        if isinstance(node, Statement):
            yield at, node, (*path, loop)
        elif isinstance(node, Loop) and not tree.is_leftover(node):
            yield from _plain(node, (*path, loop))


def _panels(loop: Loop) -> list[_Panel]:
    panels: dict[object, _Panel] = {}
    for at, statement, path in _plain(loop):
        for access in statement.accesses:
            same = [other for other in statement.accesses if key_of(other) == key_of(access)]
            if not access.always or not all(is_replaceable(a, statement) and not a.writes for a in same):
                continue
            text = spelling(access, statement)
            moving = text.symbols().union(*(s.symbols for s in access.subscripts)) if text else {loop.var}
            axes = tuple(inner for inner in path if inner.var in moving)
            if text and axes and loop.var not in moving:
                shape = tuple(step.shape if isinstance(step, Poly) else step for step in access.path)
                panel = panels.setdefault((access.base, shape, id(path[-1])), _Panel(path, axes, {}, []))
                if [axis.var for axis in axes] == [axis.var for axis in panel.axes]:
                    read = replace(access, conditions=())
                    panel.members.setdefault(key_of(access), element_location(read, text, statement))
                    panel.uses.append((at, key_of(access)))
    return list(panels.values())


def _copying(panel: _Panel, axes: list[Loop], homes: dict[Key, Local], namer: Namer) -> Node:
    body: list[Node] = []
    line = panel.statements[0].line
    for key, element in panel.members.items():
        home = local_location(homes[key], element.access.type, line)
        body.append(copying(assignment(line, home, element), homes[key].symbol.type))
    for axis in reversed(axes):
        label = namer.label(axis.label, "pack")
        body = [
            replace(axis, label=label, body=tuple(body), locals=(), pragma=None, threaded=False, comments=())
        ]
    return tree.pinned(body[0], [loop.origin for loop in panel.path], axes[-1].origin)
