"""Prints the statements of a loop over lanes. Conditions that differ by lane become masks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from loopwright.backends.c.lanes.interleaving import Interleaving
from loopwright.backends.c.lanes.scalars import Scalars
from loopwright.backends.c.lanes.unrolling import unrolled_copies
from loopwright.backends.c.lanes.values import Mask, Values, bare
from loopwright.backends.c.lanes.watch import Watch
from loopwright.backends.c.scope import Names, Scope, indented
from loopwright.ir import typed_code as ir
from loopwright.ir.counting import leaves_early
from loopwright.ir.nest import Site
from loopwright.ir.poly import Symbol
from loopwright.ir.types import LONG, array_of
from loopwright.transform.lanes.programs import LaneProgram


def lane_block(program: LaneProgram, site: Site, names: Names, scope: Scope, label: str) -> list[str]:
    """The declarations and the statements of a block that runs all lanes.

    Where the program watches its loads, the block may instead store nothing, and go to the label.
    """
    return _Statements(program, site, names, scope, label).whole()


class _Statements:
    def __init__(self, program: LaneProgram, site: Site, names: Names, scope: Scope, label: str) -> None:
        self._values = values = Values(program, site, names, scope)
        self._program, self._divergence, self._unit = program, program.divergence, site.indent_unit
        self._types, self._each = values.types, values.each
        self._watch = Watch(program.code, values, label, self._add)
        self._interleaving = Interleaving(values)
        self._lines: list[str] = []
        self._masks: list[str] = []  # those within the innermost loop, from which a `break` takes its lanes

    def whole(self) -> list[str]:
        values, code = self._values, self._program.code
        arrays = []
        for array in self._program.on_stack:
            ctype = array_of(array_of(array.type, code.count), code.arrays[array].offset)
            values.scope.variables[array] = values.fresh(array.name), ctype
            arrays.append(f"{ctype.declare(values.scope.name(array))} = {{{{0}}}};")
        with self._nested() as body:
            self._add(*self._watch.start())
            self._block(code.body, None)
            self._block(code.stores, None)
            if code.tail:
                self._flush()
                values.by_lane(
                    f"\n{self._unit}".join(["{", *indented(self._serial(code.tail), self._unit), "}"]), None
                )
        macros = self._types.macros
        return [
            *(line for lines in macros.values() for line in lines),
            *self._types.typedefs.values(),
            *(f"{ctype} {', '.join(names)};" for ctype, names in values.declarations.items()),
            *arrays,
            *(f"int {name};" for name in sorted(values.counters)),
            *body,
            *(f"#undef {name}" for name in macros),
        ]

    def _serial(self, nodes: Sequence[ir.Node]) -> Iterator[str]:
        """Scalar code for one lane."""
        text = self._values.one_lane.expression
        for node in (each for each in nodes if self._divergence.matter([each])):
            if isinstance(node, ir.Assign):
                yield f"{text(node.target)} = {text(node.value)};"
            elif isinstance(node, ir.Break):
                yield "break;"
            else:
                opening = (
                    f"if ({text(node.test)})"
                    if isinstance(node, ir.If)
                    else self._header(node, self._values.one_lane)
                )
                yield from (f"{opening} {{", *indented(self._serial(node.body), self._unit))
                if isinstance(node, ir.If) and node.otherwise:
                    yield from ("} else {", *indented(self._serial(node.otherwise), self._unit))
                yield "}"

    def _flush(self) -> None:
        """The vector statements so far run for one group of lanes after another."""
        values, lines = self._values, self._values.lines
        if lines and values.groups > 1:
            g = values.group.name
            opening = f"for ({g} = 0; {g} < {values.groups}; {g}++) {{"
            lines = [f"#pragma GCC unroll {values.groups}", opening, *indented(lines, self._unit), "}"]
        self._lines += lines
        values.lines = []

    def _add(self, *lines: str) -> None:
        self._flush()
        self._lines += lines

    @contextmanager
    def _nested(self) -> Iterator[list[str]]:
        self._flush()
        outer, self._lines = (self._lines, {*self._values.safe}), []
        yield self._lines
        self._flush()
        self._lines, self._values.safe = outer

    @contextmanager
    def _braced(self, opening: str) -> Iterator[None]:
        with self._nested() as inner:
            yield
        self._add(f"{opening} {{", *indented(inner, self._unit), "}")

    def _any(self, mask: str) -> str:
        groups = range(self._values.groups)
        return self._types.any(" | ".join(f"{mask}[{at}]" for at in groups) if self._each else mask)

    def _in_hand(self, mask: Mask) -> Mask:
        return mask and mask + self._each

    def _block(self, nodes: Sequence[ir.Node], mask: Mask) -> None:
        """Some lane of the mask is active, or else the nodes need none."""
        for at, node in enumerate(nodes):
            if id(node) not in self._divergence.unread:
                self._watch.before(node, self._in_hand(mask))
            match node:
                case _ if not self._divergence.matter([node]):
                    pass
                case ir.Assign():
                    self._assignment(node, self._in_hand(mask))
                case ir.If():
                    self._if(node, mask)
                case ir.Break():
                    self._break(mask)
                    return
                case _:
                    self._loop(node, mask)
            if mask and self._masks and leaves_early([node]):
                if mask != self._masks[0]:
                    self._guarded(nodes[at + 1 :], mask)
                    return
                self._add(f"if (!{self._any(mask)})", f"{self._unit}break;")

    def _guarded(self, nodes: Sequence[ir.Node], mask: str) -> None:
        """For a mask that may have no active lane."""
        if any(map(self._needs_active_lane, (node for node, _ in ir.walk(nodes)))):
            with self._braced(f"if ({self._any(mask)})"):
                self._block(nodes, mask)
        else:
            self._block(nodes, mask)

    def _needs_active_lane(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Assign):
            return isinstance(node.target, ir.Lvalue) or self._values.needs_active_lane(node.value)
        return (
            self._values.needs_active_lane(node.test)
            if isinstance(node, ir.If)
            else not isinstance(node, ir.Break)
        )

    def _assignment(self, node: ir.Assign, mask: Mask) -> None:
        values, target = self._values, node.target
        values.start(node.value)
        if self._interleaving.takes(node):
            self._interleaving.store(node)
        elif isinstance(target, ir.Lvalue):
            self._store(target, values.vector(node.value, mask), mask)
        elif values.varies(target):
            name, text = values.variable(ir.symbol_of(target)), values.vector(node.value, mask)
            if mask and id(node) in self._divergence.blended:
                text = self._types.pick(mask, text, name, target.type)
            values.lines.append(f"{name} = {bare(text)};")
        else:
            self._add(f"{values.shared.expression(target)} = {bare(values.operand(node.value, mask))};")

    def _store(self, target: ir.Lvalue, text: str, mask: Mask) -> None:
        """An idle lane's element in the user's memory is never written, not even with its own value."""
        values, ctype = self._values, target.type
        own = target.base.symbol in self._program.code.arrays
        if values.in_order(target) and (own or not mask):
            place = values.whole(target)
            text = self._types.pick(mask, text, place, ctype) if mask else bare(text)
            values.lines.append(f"{place} = {text};")
        else:
            values.move(values.held(text, ctype), target, mask, stores=True)
        if not mask and not ir.operands(target):
            values.safe.add(target)

    def _if(self, node: ir.If, mask: Mask) -> None:
        values, own = self._values, self._in_hand(mask)
        values.start(node.test)
        if not values.varies(node.test):
            with self._braced(f"if ({bare(values.operand(node.test, own))})"):
                self._block(node.body, mask)
            if node.otherwise:
                with self._braced("else"):
                    self._block(node.otherwise, mask)
            return
        test = values.test(node.test, own)
        if mask and self._masks == [mask] and not node.otherwise and [*map(type, node.body)] == [ir.Break]:
            values.lines.append(f"{own} &= ~{test};")
            return
        taken = values.declare("active", self._types.mask, kept=True)
        values.lines.append(f"{taken}{self._each} = {bare(values.both(own, test))};")
        arms = [(node.body, taken)]
        if self._divergence.matter(node.otherwise):
            arms.append((node.otherwise, values.declare("others", self._types.mask, kept=True)))
            values.lines.append(
                f"{arms[1][1]}{self._each} = {bare(values.both(own, f'~{taken}{self._each}'))};"
            )
        for nodes, inner in arms:
            outer, self._masks = self._masks, self._masks and [*self._masks, inner]
            self._guarded(nodes, inner)
            self._masks = outer

    def _break(self, mask: Mask) -> None:
        if self._masks[1:]:
            self._values.lines += [f"{each}{self._each} &= ~{mask}{self._each};" for each in self._masks]
        else:
            self._add("break;")

    def _loop(self, loop: ir.For | ir.Repeat, mask: Mask) -> None:
        values, outer, self._masks = self._values, self._masks, []
        if id(loop) in self._divergence.uneven:
            own, mask = self._in_hand(mask), values.declare("running", self._types.mask, kept=True)
            values.lines.append(
                f"{mask}{self._each} = {own or f'~{self._types.splat(str(0), self._types.mask)}'};"
            )
            self._masks = [mask]
        if copies := unrolled_copies(loop):
            self._add(f"#pragma GCC unroll {copies}")
        with self._braced(self._header(loop, values.shared)):
            self._block(loop.body, mask)
        self._masks = outer

    def _header(self, loop: ir.For | ir.Repeat, scalars: Scalars) -> str:
        if isinstance(loop, ir.Repeat):
            return "for (;;)"
        name, bounds, poly = self._values.bind(loop.var, LONG, vector=False), loop.range, scalars.poly
        end, order = (bounds.last + 1, "<") if bounds.step > 0 else (bounds.last, ">=")
        limit = poly(end) if isinstance(end.atom, Symbol) or end.constant is not None else f"({poly(end)})"
        advance = {1: f"{name}++", -1: f"{name}--"}.get(bounds.step, f"{name} += {bounds.step}")
        return f"for ({name} = {poly(bounds.first)}; {name} {order} {limit}; {advance})"
