"""Prints the code that skips the clean blocks at the start of a search."""

from collections.abc import Callable
from dataclasses import replace

from loopwright.backends.c.lanes.scalars import Scalars
from loopwright.backends.c.scope import Names, Scope
from loopwright.backends.c.typed_code import INDENT, braced
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, converted, unary
from loopwright.ir.nest import Statement
from loopwright.ir.poly import Symbol
from loopwright.ir.types import LONG, UNSIGNED_LONG, CType
from loopwright.transform.memory.elements import last_name
from loopwright.transform.searches.clean_test import TRUE, negated, own_symbol, with_values
from loopwright.transform.searches.plan import Search, Stream

_SMALL_BLOCK = 32  # gcc unrolls a shorter loop before it looks for vectors


class Skipping:
    """The code for one search, in a scope of its own."""

    def __init__(
        self, search: Search, names: Names, scope: Scope, mark: Callable[[str, str, Scope], str], unit: str
    ) -> None:
        """`mark` declares a variable before the nest, for how far earlier searches have read."""
        self.search, self._names, self._scope, self._mark, self._unit = search, names, scope, mark, unit
        self._code = Scalars(scope, {}, scope.name)

    def variable(self, name: str, ctype: CType) -> ir.Variable:
        symbol = Symbol(f"~{name}", name, ctype, "local", generated=True)
        self._names.bind(symbol, ctype, self._scope)
        return ir.Variable(symbol)

    def before_loop(self, block: int, counter: ir.Expression) -> list[str]:
        """Advances `counter`, which has the search's first value, past the clean iterations."""
        return self._in_users_indent(self._skip(block, counter))

    def whole_statement(self, statement: Statement) -> list[str]:
        """A statement whose search is in a helper, with the helper written out."""
        code, at = statement.code.nodes, self.search.at
        own = dict.fromkeys(filter(None, map(own_symbol, ir.expressions(code))))
        for symbol in own:
            self._scope.variables[symbol] = self._names.fresh(symbol.name, self._scope), symbol.type
        lines = [f"{ir.NUMBERS[symbol.type].declare(self._scope.name(symbol))} = 0;" for symbol in own]
        lines += self._code.block(code[:at])
        lines += self._skip(statement.skips, self.search.counter)
        return self._in_users_indent(braced("", [*lines, *self._code.block(code[at:])]))

    def _in_users_indent(self, lines: list[str]) -> list[str]:
        depths = ((len(line) - len(line.lstrip())) // len(INDENT) for line in lines)
        return [self._unit * depth + line.lstrip() for depth, line in zip(depths, lines, strict=True)]

    def _skip(self, block: int, counter: ir.Expression) -> list[str]:
        search, text = self.search, self._code.expression
        start, up = {search.counter: counter}, search.sign > 0
        onward, short_of = ("+", "<") if up else ("-", ">")
        room, done, step = (self.variable(name, LONG) for name in ("room", "done", "step"))
        safe, flag = (text(self.variable(name, LONG)) for name in ("safe", "found"))
        lines = [f"long {text(room)} = {self._room(counter)}, {safe}, {text(done)} = 0, {text(step)};"]
        limits, notes, places = [f"{safe} = {text(room)};"], [], {}
        for stream in search.streams:
            at = self.variable(f"{last_name(stream.element.use.text.partition('[')[0])}_at", LONG)
            lines.append(
                f"const long {text(at)} = {text(converted(with_values(stream.index, start), LONG))};"
            )
            places[stream] = at
            if stream.wraps_at is not None:
                left = " - ".join(
                    [self._code.operand(ir.Constant(stream.wraps_at, LONG)), text(at)][:: search.sign]
                )
                limits.insert(0, f"if ({text(room)} > {left}) {text(room)} = {left};")
            if (end := self._end(stream)) is None:
                end = self._mark(
                    text(at).replace("_at", "_read"), "-(1l << 60)" if up else "1l << 60", self._scope
                )
                reached = text(binary(onward, at, done))
                notes.append(f"if ({end} {short_of} {reached}) {end} = {reached};")
            if stream.provided != TRUE:
                limits.append(f"if (!{self._code.operand(stream.provided)}) {safe} = 0;")
            otherwise = "else " if stream.provided != TRUE else ""
            left = " - ".join([end, text(at)][:: search.sign])
            limits.append(f"{otherwise}if ({safe} > {left}) {safe} = {left};")

        def dirty(offset: ir.Expression) -> str:
            values = {search.counter: converted(binary("+", counter, offset), counter.type)}
            clean = _at_offset(search.clean, values, {s.element: (s, at) for s, at in places.items()}, offset)
            return self._code.operand(negated(clean))

        size = max(stream.element.type.size for stream in search.streams)
        flag_type = ir.NUMBERS[CType("int", size, signed=False)].name
        lines += limits
        for length in (block, _SMALL_BLOCK) if block > _SMALL_BLOCK else (block,):
            # A block is read upward, whichever way the search goes.
            within = binary("+", done if up else binary("-", ir.Constant(1 - length, LONG), done), step)
            body = [
                f"{flag_type} {flag} = 0;",
                f"for ({text(step)} = 0; {text(step)} < {length}; {text(step)}++)",
                f"{INDENT}{flag} |= ({flag_type}){dirty(within)};",
                f"if ({flag}) break;",
            ]
            lines += braced(f"for (; {text(done)} + {length} <= {safe}; {text(done)} += {length})", body)
        if notes:  # these are the original's own reads, which show the next search how far it may go
            lines += [
                f"while ({text(done)} < {text(room)} && !{dirty(done if up else unary('-', done))})",
                f"{INDENT}{text(done)}++;",
            ]
        lines += [
            *notes,
            f"{text(counter)} = {text(converted(binary(onward, counter, done), counter.type))};",
        ]
        return braced(f"if ({text(with_values(search.bound, start))})" if search.bound else "", lines)

    def _room(self, counter: ir.Expression) -> str:
        """How many iterations the bound and the counter's type allow; at most a number that no array has."""
        search, most = self.search, ir.Constant(1 << 60, UNSIGNED_LONG)
        limit: ir.Expression = most
        if search.may_overflow:
            edge = ir.Constant(counter.type.maximum if search.sign > 0 else counter.type.minimum, LONG)
            limit = converted(binary("-", *(edge, counter)[:: search.sign]), UNSIGNED_LONG)
        if search.bound:
            left, right = (
                with_values(each, {search.counter: counter}) for each in search.bound.operands[:: search.sign]
            )
            if left.type.size < LONG.size and not search.may_overflow:
                return self._code.expression(binary("-", converted(right, LONG), left))
            gap = binary("-", converted(right, UNSIGNED_LONG), converted(left, UNSIGNED_LONG))
            gap = binary("+", gap, TRUE) if "=" in search.bound.operator else gap
            limit = ir.Operation("?", (binary("<", gap, limit), gap, limit), UNSIGNED_LONG)
        return self._code.expression(converted(limit, LONG))

    def _end(self, stream: Stream) -> str | None:
        """A subscript short of which all elements exist. `sizeof` holds in every build."""
        if stream.declared and self.search.sign < 0:
            return "(-1)"
        if stream.declared:
            array = self._code.expression(replace(stream.element, path=stream.element.path[: stream.axis]))
            return f"(long)(sizeof {array} / sizeof {array}[0])"
        return self._code.operand(stream.last) if stream.last else None


def _at_offset(
    old: ir.Expression,
    values: dict[ir.Expression, ir.Expression],
    streams: dict[ir.Lvalue, tuple[Stream, ir.Variable]],
    offset: ir.Expression,
) -> ir.Expression:
    """The test of a later iteration, with subscripts in `long`, which compilers can see never wrap."""
    if isinstance(old, ir.Lvalue) and old in streams:
        stream, at = streams[old]
        path = (*old.path[: stream.axis], binary("+", at, offset), *old.path[stream.axis + 1 :])
        return replace(old, path=path)
    if isinstance(old, ir.Cast):
        return replace(old, operand=_at_offset(old.operand, values, streams, offset))
    if isinstance(old, ir.Operation | ir.Call):
        return replace(
            old, operands=tuple(_at_offset(each, values, streams, offset) for each in old.operands)
        )
    return values.get(old, old)
