"""Writes the inspection as C: it finds the extents that depend on data, and checks that arrays are apart."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from loopwright.backends.c.arithmetic import IN_LONG
from loopwright.backends.c.guards import Guard
from loopwright.backends.c.typed_code import INDENT, Dialect, braced
from loopwright.backends.host.copies import Columns
from loopwright.ir import typed_code as ir
from loopwright.ir.binding import Inspected, Inspection
from loopwright.ir.memory import Extent
from loopwright.ir.nest import Site
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import LONG

_FARTHEST = 1 << 30  # of a subscript, as of any size
_PADDING, _SLACK = 16, 1 << 22  # a table's copy may have so many times the elements in use, and so many more


def wrap_in_inspection(
    inspection: Inspection, site: Site, label: str, fresh: Callable[[str], str], call: Sequence[str]
) -> list[str]:
    """A block that makes the call, unless the inspection leaves the work to the original."""
    return _Inspector(inspection, site, label, fresh).lines(call)


def _ends(pair: tuple[Poly, Poly] | None) -> tuple[str, str]:
    low, high = pair or (ZERO, ZERO)
    return IN_LONG.text(low), IN_LONG.text(high)


def _widened(ends: tuple[str, str], value: str) -> list[str]:
    return [
        f"if ({value} < {ends[0]}) {ends[0]} = {value};",
        f"if ({value} > {ends[1]}) {ends[1]} = {value};",
    ]


class _Inspector(Dialect):
    """Writes a first pass that finds each array's extent and, for tables, a second that finds each row's."""

    infinity = "__builtin_inff()"

    def __init__(self, inspection: Inspection, site: Site, label: str, fresh: Callable[[str], str]) -> None:
        self._inspection, self._arrays, self._fresh = inspection, inspection.arrays, fresh
        self._label, self._decline, self._guard = label, f"goto {label};", Guard((), (), site)
        self._declared: dict[str, str] = {}  # the declaration of each variable that is in use
        self._names: dict[object, str] = {}
        self._symbols: dict[Symbol, Symbol] = {}
        self._tables = [each for each in self._arrays.values() if each.width]
        self._rising: Sequence[Symbol] = ()
        self._first_pass = True

    def _variable(self, stem: str, declaration: str = "long {} = 0;", owner: object = None) -> str:
        if (stem, owner) not in self._names:
            name = self._names[stem, owner] = self._fresh(stem)
            self._declared[name] = declaration.format(name)
        return self._names[stem, owner]

    def _own(self, symbol: Symbol) -> Symbol:
        """A counter or a local of the nest, under a name that hides nothing."""
        if symbol not in self._symbols:
            ctype = LONG if symbol.role == "iterator" else symbol.type
            declaration = f"{ctype.declare('{}')} = {'0' if ctype.is_number else '{{0}}'};"
            name = self._variable(f"{symbol.name.rstrip('_')}_seen", declaration, symbol)
            self._symbols[symbol] = Symbol(name, name, ctype, symbol.role)
        return self._symbols[symbol]

    def _renamed(self, poly: Poly) -> Poly:
        counters = sorted((s for s in poly.symbols if s.role == "iterator"), key=lambda s: s.key)
        return poly.substitute({s: Poly.of(self._own(s)) for s in counters})

    def lines(self, call: Sequence[str]) -> list[str]:
        found = [each.argument.extent for each in self._arrays.values() if each.found]
        pairs = [_ends(pair) for extent in found for pair in (extent.rows, extent.elements) if pair]
        body = ["/* Only the data says which elements the loops reach. */"] if pairs else []
        body += self.block(self._inspection.body)
        body += [
            f"if ({low} > {high} || {low} < -{_FARTHEST} || {high} > {_FARTHEST}) {self._decline}"
            for low, high in pairs
        ]
        body += [*self._rows(), *self._apart(), *braced("", call)]
        blocks = [*(Columns(table.argument).name for table in self._tables), self._spans]
        declared = [f"long {low} = __LONG_MAX__, {high} = -__LONG_MAX__;" for low, high in pairs]
        declared += [f"long *{name} = 0;" for name in blocks[:-1]]
        closing = [f"{self._label}:", *(f"__builtin_free({name});" for name in blocks)]
        return braced("", [*declared, *self._declared.values(), *body, *closing])

    def _rows(self) -> list[str]:
        """Finds the columns of each row. A table that is mostly gaps is not worth copying."""
        if not self._tables:
            return []
        lines, row, used = list[str](), self._variable("row"), self._variable("used", "double {} = 0;")
        for table in self._tables:
            (top, bottom), columns = _ends(table.argument.extent.rows), Columns(table.argument)
            size = f"2 * sizeof(long) * (unsigned long)({bottom} - {top} + 1)"
            lines += [f"if (!({columns.name} = (long *)__builtin_malloc({size}))) {self._decline}"]
            low, high = columns.of(row)
            lines += self._each_row(
                table, [f"{low} = {_FARTHEST} + 1;", f"{high} = -{_FARTHEST} - 1;"], False
            )
        self._first_pass = False
        lines += self.block(self._inspection.body)
        for table in self._tables:
            (top, bottom), (left, right) = map(
                _ends, (table.argument.extent.rows, table.argument.extent.elements)
            )
            low, high = Columns(table.argument).of(row)
            lines += [f"{used} = 0;", *self._each_row(table, [f"{used} += (double)({high} - {low} + 1);"])]
            padded = f"(double)({bottom} - {top} + 1) * (double)({right} - {left} + 1)"
            lines.append(f"if ({padded} > {_PADDING} * {used} + {_SLACK}) {self._decline}")
        return lines

    def _each_row(self, table: Inspected, body: Iterable[str], used: bool = True) -> list[str]:
        row, (top, bottom) = self._variable("row"), _ends(table.argument.extent.rows)
        low, high = Columns(table.argument).of(row)
        header = f"for ({row} = {top}; {row} <= {bottom}; {row}++)"
        return braced(header, braced(f"if ({low} <= {high})", body) if used else body)

    @property
    def _spans(self) -> str:
        return self._variable("stretches", "unsigned long (*{})[3] = 0;")

    def _apart(self) -> list[str]:
        """Sorts the stretches of memory by their starts, and looks for a written one that meets another."""
        spans, total, at = self._spans, self._variable("stretch_count"), self._variable("at")
        rows = (_ends(table.argument.extent.rows) for table in self._tables)
        most = " + ".join(
            [*(f"{bottom} - {top} + 1" for top, bottom in rows), str(len(self._inspection.spans) + 1)]
        )
        allocation = f"(unsigned long (*)[3])__builtin_malloc(sizeof *{spans} * (unsigned long)({most}))"
        lines = [
            "/* Each has a start, an end, and whether it is written. */",
            f"if (!({spans} = {allocation})) {self._decline}",
        ]
        new = f"{spans}[{total}]"

        def added(extents: Sequence[Extent], written: bool, row: str = "") -> list[str]:
            (start, end), *others = (self._guard.addresses(extent, row) for extent in extents)
            found = [f"{new}[0] = {start};", f"{new}[1] = {end};"]
            for address in (each for pair in others for each in pair):
                found += _widened((f"{new}[0]", f"{new}[1]"), address)
            return [*found, f"{spans}[{total}++][2] = {int(written)};"]

        lines += [line for written, extents in self._inspection.spans for line in added(extents, written)]
        for table in self._tables:
            row = self._variable("row")
            own = replace(table.argument.extent, elements=Columns(table.argument).polys(row))
            lines += self._each_row(table, added([own], table.written, row))
        gap, hole = self._variable("gap"), self._variable("hole")
        reached, changed = (self._variable(name, "unsigned long {} = 0;") for name in ("reached", "changed"))

        def moved(target: str, source: str) -> str:
            return f"__builtin_memmove({spans}[{target}], {spans}[{source}], sizeof *{spans});"

        later = f"{hole} >= {gap} && {spans}[{hole} - {gap}][0] > {new}[0]"
        shifting = [f"for ({hole} = {at}; {later}; {hole} -= {gap})", INDENT + moved(hole, f"{hole} - {gap}")]
        inserting = braced(
            f"for ({at} = {gap}; {at} < {total}; {at}++)", [moved(total, at), *shifting, moved(hole, total)]
        )
        lines += ["/* Shell's sort. */", f"for ({gap} = 1; {gap} < {total} / 3; {gap} = 3 * {gap} + 1) {{}}"]
        lines += braced(f"for (; {gap} > 0; {gap} /= 3)", inserting)
        start, end, written = (f"{spans}[{at}][{part}]" for part in range(3))
        meeting = [
            f"if ({start} < ({written} ? {reached} : {changed})) {self._decline}",
            f"if ({end} > {reached}) {reached} = {end};",
            f"if ({written}) {changed} = {end};",
        ]
        return lines + braced(f"for ({at} = 0; {at} < {total}; {at}++)", meeting)

    def block(self, nodes: Iterable[ir.Node], variables: Iterable[Symbol] = ()) -> list[str]:
        return super().block(nodes)

    def loop(self, loop: ir.For) -> list[str]:
        step, inspection = loop.range.step, self._inspection
        first, last = (f"({self.poly(self._renamed(end))})" for end in (loop.range.first, loop.range.last))
        order, advance = "<=" if step > 0 else ">=", str(step)
        if loop.label in inspection.once:
            return braced(f"if ({first} {order} {last})", self.block(loop.body))
        name = self._own(loop.var).name
        if loop.label in inspection.ends_only:  # from the first iteration straight to the last
            rest = f"({last} - {name})" if abs(step) == 1 else f"({last} - {name}) / {step} * {step}"
            advance = f"{rest} != 0 ? {rest} : {step}"
        outer = self._rising
        own = inspection.rising.get(loop.label, ()) if self._first_pass else ()
        self._rising = own or outer
        body, self._rising = self.block(loop.body), outer
        marks = list(map(self._marks, own))
        body = [*(f"{floor} = {peak};" for floor, peak in marks), *body]
        header = f"for ({name} = {first}; {name} {order} {last}; {name} += {advance})"
        return [*(f"{peak} = -__LONG_MAX__;" for _, peak in marks), *braced(header, body)]

    def _marks(self, array: Symbol) -> tuple[str, str]:
        """The variables for the highest element of the earlier iterations, and of this iteration too."""
        return self._variable(f"{array.name}_floor"), self._variable(f"{array.name}_peak")

    def assignment(self, node: ir.Assign) -> list[str]:
        element = node.target
        if not (isinstance(element, ir.Element) and element.array in self._arrays):
            return super().assignment(node)
        array = self._arrays[element.array]
        if not (self._first_pass or array.width):
            return []
        argument, at, lines = array.argument, self._variable("at"), list[str]()
        if array.width:
            row, (chosen, column) = self._variable("row"), ir.row_and_column(element, array.width)
            lines += [f"{row} = {self.expression(chosen)};", f"{at} = {self.expression(column)};"]
            if not self._first_pass:
                return lines + _widened(Columns(argument).of(row), at)
            lines += _widened(_ends(argument.extent.rows), row)
        else:
            lines.append(f"{at} = {self.expression(element.index)};")
        if argument.member and not argument.member.scalar:
            lines += [f"if ({at} < 0) {self._decline}", f"{at} /= {argument.member.count};"]
        lines += _widened(_ends(argument.extent.elements), at)
        if element.array in self._rising:
            floor, peak = self._marks(element.array)
            lines += [f"if ({at} <= {floor}) {self._decline}", f"if ({at} > {peak}) {peak} = {at};"]
        if array.watched:
            base = self._row(array, self._variable("row")) if array.width else argument.pointer
            address = self._variable("address", "unsigned long {} = 0;")
            ends = self._written_so_far(element.array)
            lines += [f"{address} = (unsigned long)&{base}[{at}];", *_widened(ends, address)[:1]]
            lines += [f"{address} += sizeof {argument.pointer}{'[0]' * (2 if array.width else 1)};"]
            lines += _widened(ends, address)[1:]
        return lines

    def _written_so_far(self, symbol: Symbol) -> tuple[str, str]:
        if not self._arrays[symbol].found:
            return self._guard.addresses(self._arrays[symbol].argument.extent, "")
        start = self._variable(f"{symbol.name}_start", "unsigned long {} = ~0ul;")
        return start, self._variable(f"{symbol.name}_end", "unsigned long {} = 0;")

    def _load(self, place: str, ctype: str, size: int, array: Inspected) -> str:
        """A load that gives up where the original may have changed the value by now, as the old one may lead
        anywhere.
        """
        others = [
            self._written_so_far(symbol)
            for symbol, each in self._arrays.items()
            if each.watched
            and self._first_pass
            and not (each.argument.member and each.argument.pointer == array.argument.pointer)
        ]
        if not others:
            return place
        address = self._variable("address", "unsigned long {} = 0;")
        meets = " || ".join(f"({address} + {size} > {start} && {address} < {end})" for start, end in others)
        steps = (
            f"{address} = (unsigned long)&{place}; if ({meets}) {self._decline} *({ctype} const *){address};"
        )
        return f"(__extension__({{ {steps} }}))"

    def _row(self, table: Inspected, row: str) -> str:
        pointer = table.argument.pointer
        return self._load(f"{pointer}[{row}]", f"__typeof__(&{pointer}[0][0])", LONG.size, table)

    def element(self, element: ir.Element) -> str:
        if element.array not in self._arrays:
            return f"{self._own(element.array).name}[{self.expression(element.index)}]"
        array, name = self._arrays[element.array], element.type.name or ""
        pointer, member = array.argument.pointer, array.argument.member
        if array.width:
            row, column = map(self.expression, ir.row_and_column(element, array.width))
            place = f"{self._row(array, row)}[{column}]"
        elif member and member.scalar:
            place = f"{pointer}[{self.expression(element.index)}].{member.path}"
        elif member:
            index = self.operand(element.index)
            field = f"{pointer}[{index} / {member.count}].{member.path}"
            place = f"((const {name} *)&{field})[{index} % {member.count}]"
        else:
            place = f"{pointer}[{self.expression(element.index)}]"
        return self._load(place, name, element.type.size, array)

    def expression(self, expression: ir.Expression) -> str:
        match expression:
            case ir.Variable(symbol) if symbol.role == "iterator":
                return self.operand(ir.Affine(Poly.of(symbol), symbol.type))
            case ir.Variable(symbol) if symbol.role != "parameter":
                return self._own(symbol).name
            case ir.Affine():
                return super().expression(replace(expression, poly=self._renamed(expression.poly)))
            case ir.Operation("+" | "-" | "*" | "/") if expression.type.kind == "float":
                # Each result is rounded as on the device, whatever this file's compiler would like to fuse.
                text = f" {expression.operator} ".join(map(self.operand, expression.operands))
                sign = "-" if len(expression.operands) == 1 else ""
                return f"__extension__(volatile {expression.type.name}){{{sign}{text}}}"
        return super().expression(expression)

    def function(self, call: ir.Call) -> str:
        return f"__builtin_{super().function(call)}"
