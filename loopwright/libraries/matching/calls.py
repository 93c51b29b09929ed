"""A call that stands for some loops: its arguments in the user's words, and what is checked before it."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from loopwright.analysis.facts import Facts
from loopwright.analysis.kernels import Operations
from loopwright.backends.c.arithmetic import IN_LONG, Arithmetic
from loopwright.backends.c.errno import ERRNO, ERRNO_DECLARATION
from loopwright.backends.c.guards import Guard
from loopwright.backends.c.scope import indented
from loopwright.backends.c.typed_code import braced, listed, pointer_type
from loopwright.ir import typed_code as ir
from loopwright.ir.memory import Base, Extent
from loopwright.ir.nest import Nest
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.ir.types import INT, LONG
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Load, Unknown
from loopwright.libraries.learned import Case, Learned, Library
from loopwright.libraries.matching import magnitudes
from loopwright.libraries.matching.surroundings import Surroundings
from loopwright.libraries.matching.unifying import RESULT, Solution
from loopwright.libraries.printing import Writer
from loopwright.libraries.spec.signatures import RETURN, Parameter

_WIDTH = 85  # of a line of arguments


@dataclass(frozen=True, slots=True)
class Code:
    """The text of a call, with its parts in the order in which they run."""

    survey: tuple[str, ...]  # looks at the data, and leaves whether the call may be made in a flag
    lines: tuple[str, ...]
    arguments: dict[str, str]


class Call:
    """One library function in the place of a nest. Raises Unknown where the arguments cannot be given."""

    def __init__(
        self,
        library: Library,
        function: Learned,
        case: Case,
        solution: Solution,
        nest: Nest,
        read: Operations,
        surroundings: Surroundings,
    ) -> None:
        assert solution.effect is not None
        self.library, self.signature, self.case = library, function.signature, case
        self._solution, self._effect, self.nest = solution, solution.effect, nest
        self._around, self.declared = surroundings, surroundings.declares(function.signature.name)
        self._shared = {each.symbol: each for each in read.storage.shared.values()}
        self.tests = (*read.storage.tests, *(f"{text} != 0" for text in read.storage.pointers))
        self.depth = max(len(around) for _, around in ir.walk(read.body))  # of the loops that it stands for
        self._output = self.signature[case.effects[0].array.name]
        self._extents = dict(self._effect.ranges) | {each.var: each.high for each in solution.folds}
        self._indirect = any(isinstance(own.index, Load) for _, own in solution.loads) or any(
            isinstance(each.high, Load) for each in solution.folds
        )
        targets = (node.target.type for node, _ in ir.walk(read.body) if isinstance(node, ir.Assign))
        wider = any(own.kind == "float" and own.size > self._output.ctype.size for own in targets)
        # A table of rows is in no one piece, and a wider accumulator was meant to keep more digits.
        if wider or any(each.width for each in self._shared.values()):
            raise Unknown
        # A formula has no roundings to `float`, which a function of `double` would then leave out.
        worked = (
            e for e in ir.expressions(read.body) if not isinstance(e, ir.Variable | ir.Element | ir.Constant)
        )
        reals = {each.type for each in worked if each.type.kind == "float"}
        if any(own.size < self._output.ctype.size for own in reals):
            raise Unknown
        self._arithmetic = max([self._output.ctype, *reals], key=lambda own: (own.kind == "float", own.size))
        if not all(self._fits(self.signature[s.name], value) for s, value in solution.scalars.items()):
            raise Unknown
        # As a formula, a choice is a sum of both its arms, which need not both have values.
        printed = (*solution.scalars.values(), solution.rest or f.Sum())
        if any(f.calls(own, "gt") for own in printed):
            raise Unknown
        moved = magnitudes.moved_factors(case.effects[0], solution, self._output.ctype)
        for factor, zero in moved.items():
            text = self._writer(lambda wanted: wanted).value(f.of(factor))
            self.tests += (magnitudes.moderate_test(text, self._output.ctype, zero),)
        facts = Facts(read.facts.known)
        if not all(map(facts.add, self._conditions())):
            raise Unknown
        self.facts, self.apart = tuple(facts.known), tuple(self._overlaps())
        self.code(lambda wanted: wanted, "flag", True)

    @property
    def name(self) -> str:
        return f"{self.library.name}.{self.signature.name}"

    @property
    def cost(self) -> tuple[bool, int, int]:
        """Of two functions that fit, the better leaves less work, and has fewer parameters to spare."""
        plain = sum(value.constant in (0, 1) for value in self._solution.scalars.values())
        left = self._solution.rest is not None and self._solution.rest.factor != RESULT
        return left, plain, len(self.signature.parameters)

    @property
    def ignores_old(self) -> bool:
        """Whether an unset output does no harm wherever its old value is multiplied by 0."""
        rest = self._solution.rest
        return bool(self.case.discards) and (rest is None or self._effect.old not in f.loads(rest))

    def _fits(self, scalar: Parameter, value: f.Sum) -> bool:
        """Whether a scalar parameter that is narrower than the output holds the loop's value exactly."""
        if scalar.ctype.size >= self._output.ctype.size:
            return True
        if (number := value.constant) is not None:
            return scalar.takes(number) and struct.unpack("f", struct.pack("f", number))[0] == number
        own = value.factor.symbol.type if isinstance(value.factor, f.Scalar) else None
        return own is not None and (
            own == scalar.ctype or (own.kind == scalar.ctype.kind == "int" and scalar.ctype.holds(own))
        )

    def _conditions(self) -> Iterator[Poly]:
        known = self._solution.integers
        for each in (self.signature[name] for name in self.signature.sizes):
            if (value := known.get(each.symbol)) is not None:
                yield value - self.case.strides.get(each.name, ONE).substitute(known)
                if not (isinstance(value.atom, Symbol) and each.ctype.holds(value.atom.type)):
                    yield -value + min(each.ctype.maximum, INT.maximum)

    def _pointer(self, array: Symbol, writable: bool = False, bracketed: bool = True) -> str:
        """A pointer to the array's first number. `writable` casts any `const` away."""
        shared = self._shared[array]
        if (
            shared.type.target
            and shared.type.element.is_number
            and not (writable and shared.type.element.const)
        ):
            return shared.text
        address = shared.text if shared.type.target else f"&{shared.text}"
        cast = f"({pointer_type(array.type.element, writable or array is self._effect.array)}){address}"
        return f"({cast})" if bracketed else cast

    def _extent(self, array: Symbol, low: Poly, high: Poly) -> Extent:
        text = self._pointer(array)
        return Extent(Base("pointer", text, text, array.type), (low, high))

    def _reach(self, load: Load, ends: dict[Symbol, Poly]) -> Extent:
        """The elements that a load covers. Only a constant step can be negative."""
        assert isinstance(load.index, Poly)
        low, high = {}, {}
        for var in (symbol for symbol in load.index.symbols if symbol.role == "iterator"):
            extent = ends.get(var) or self._extents[var]
            if not isinstance(extent, Poly):
                raise Unknown
            last = extent.substitute({v: e - 1 for v, e in self._extents.items() if isinstance(e, Poly)}) - 1
            backward = ((load.index.coefficient(var) or ZERO).constant or 0) < 0
            low[var], high[var] = (last, ZERO) if backward else (ZERO, last)
            if not last.invariant or (
                not extent.invariant and any(c < 0 for m, c in extent.terms.items() if m)
            ):
                raise Unknown
        return self._extent(load.array, load.index.substitute(low), load.index.substitute(high))

    def _overlaps(self) -> Iterator[tuple[Extent, Extent]]:
        """The parts of one array that must be apart. The nest's own guard compares only whole arrays."""
        effect, places = self._effect, self._solution.arrays
        bases = {self._shared[own.array].base for _, own in self._solution.loads}
        if not all(self._indirect and bases.issuperset(pair) for pair in self.nest.assumptions.may_alias):
            raise Unknown
        for load, own in self._solution.loads:
            if own.array is effect.array and load.array is not self._output.symbol:
                if places[load.array] == places.get(self._output.symbol):
                    if load.array.name not in self.case.shares:
                        raise Unknown
                elif self._indirect:
                    raise Unknown
                else:
                    yield self._reach(effect.old, {}), self._reach(own, {})

    def _survey(self, fresh: Callable[[str], str], flag: str) -> tuple[list[str], dict[Symbol, Poly]]:
        """Scans the index arrays for how far the other arrays are read. Also gives the sizes that follow."""
        solution, unit, at = self._solution, self.nest.site.indent_unit, fresh("at")
        declared, lines, ends, sizes = [f"long {at};"], [], dict[Symbol, Poly](), dict[Symbol, Poly]()

        def named(text: str) -> Poly:
            return Poly.of(Symbol(text, text, LONG, "parameter"))

        def scan(extent: Extent, step: str) -> None:
            """Writes one reduction without a branch, which compilers vectorise."""
            low, high = extent.elements or (ZERO, ZERO)
            header = f"for ({at} = {IN_LONG.text(low)}; {at} < {IN_LONG.compared(high + 1)}; {at}++)"
            body = step.replace("@", f"{extent.base.text}[{at}")
            lines.extend([f"if ({flag})", unit + header, 2 * unit + body])

        for fold in (each for each in solution.folds if isinstance(each.high, Load)):
            assert isinstance(fold.high, Load)
            starts = self._reach(fold.high, {})
            (low, high), text = starts.elements or (ZERO, ZERO), starts.base.text
            lines.append(f"{flag} = {flag} && {text}[{IN_LONG.text(low - 1)}] == 0;")
            scan(starts, f"{flag} &= @ - 1] <= @];")
            ends[fold.var] = named(f"(long){text}[{IN_LONG.text(high)}]")
        reaches = []
        for load, own in solution.loads:
            if isinstance(own.index, Load):
                # As an unsigned number, a negative index is larger than any other.
                kind, last = own.index.array.type.element, fresh("last")
                unsigned = "unsigned long" if kind.size > INT.size else "unsigned"
                declared.append(f"{unsigned} {last} = 0;")
                index = f"({unsigned})@]"
                scan(self._reach(own.index, ends), f"{last} = {index} > {last} ? {index} : {last};")
                lines.append(f"{flag} = {flag} && {last} < {INT.maximum};")
                reach = self._extent(own.array, ZERO, named(f"(long){last}"))
            else:
                reach = self._reach(own, ends)
            stated = self.signature[load.array.name].size or ""
            if stated in self.signature.sizes and reach.elements:
                sizes.setdefault(
                    self.signature[stated].symbol, reach.elements[1] + 1 - solution.arrays[load.array][1]
                )
            if load.array is not self._output.symbol:
                reaches.append(reach)
        pairs = [(self._reach(self._effect.old, {}), reach) for reach in reaches]
        _, test = Guard((), pairs, self.nest.site).condition(fresh)
        return [*declared, *lines, f"{flag} = {flag} && {test};"], sizes

    def _writer(self, fresh: Callable[[str], str]) -> Writer:
        def spell(symbol: Symbol) -> str:
            return self._pointer(symbol) if symbol in self._shared else symbol.name

        writer = Writer(self._arithmetic, spell, fresh, self.nest.site.indent_unit)
        writer.declared = self._around.has_math
        writer.variables = {each.symbol: each.text for each in self._shared.values() if each.type.is_number}
        return writer

    def _domain_checks(self, fresh: Callable[[str], str], flag: str) -> list[str]:
        """Tests that leave the data to the original if that might set `errno`, or the call overflow."""
        lines = []
        domains = magnitudes.error_domains(self.case.effects[0], self._solution)
        for argument, test in dict.fromkeys([*domains, *magnitudes.term_limits(self._solution)]):
            ranges = [
                (v, e) for v, e in self._extents.items() if v in f.free(argument) and isinstance(e, Poly)
            ]
            if all(extent.invariant for _, extent in ranges):  # so memory can be read in order
                indices = [load.index for load in f.loads(argument) if isinstance(load.index, Poly)]
                ranges.sort(key=lambda each: any(index.coefficient(each[0]) == ONE for index in indices))
            symbols = f.free(argument).union(*(extent.symbols for _, extent in ranges))
            unbound = {symbol for symbol in symbols if symbol.role == "iterator"} - dict(ranges).keys()
            if self.nest.site.c89 or unbound or f.reductions(argument):
                raise Unknown
            writer = self._writer(fresh)

            def check(writer: Writer = writer, argument: f.Sum = argument, test: str = test) -> str:
                return f"{flag} &= {test.format(writer.value(argument))};"

            lines.append(f"if ({flag})")
            lines += indented(writer.everywhere(ranges, check), self.nest.site.indent_unit)
        return lines

    def code(self, fresh: Callable[[str], str], flag: str, header: bool, spoiling: bool = False) -> Code:
        """Without the library's `header`, what the file lacks is declared here, or given as a number.

        For a test, `spoiling` first fills with NaN an output whose old value the call must ignore.
        """
        solution, signature, site, output = self._solution, self.signature, self.nest.site, self._output
        survey, found = self._survey(fresh, flag) if self._indirect else ([], {})
        sizes, lines, passed, arguments = found | solution.integers, [], [], {}
        survey += self._domain_checks(fresh, flag)
        writer = self._writer(fresh)
        result = None if output.symbol in solution.arrays else fresh("result")
        for each in signature.parameters:
            text = f"&{result}" if each is output and result else self._argument(each, sizes, writer, header)
            arguments[each.name] = text
            if each.passing == "reference":
                lines.append(f"{each.type} {(name := fresh(each.name))} = {text};")
                text = f"&{name}"
            passed.append(text)
        unread = all(load.array is not self._effect.array for load in f.loads(self._effect.value))
        if spoiling and unread and self.case.discards and not result:
            writer.stores([replace(self._effect, value=writer.named('__builtin_nan("")'))])
            lines, writer.lines[:] = [*lines, *writer.lines], []
        call = listed(f"{signature.name}(", passed, ")", width=_WIDTH, indent=site.indent_unit)
        declared = [] if header or self.declared else [f"extern {signature.prototype(named=False)};"]
        # A sum that has lost a factor is checked before it is stored, so that the original can still run.
        checked = result is not None and magnitudes.is_rescaled(solution)
        if result and output.name == RETURN:
            call = f"{result} = {call}" if checked else f"const {output.type} {result} = {call}"
        elif result and not checked:
            lines.append(f"{output.type} {result};")
        lines = [*declared, *lines, *self._keeping_errno(f"{call};".split("\n"), fresh)]
        if result and checked:
            lines.append(f"{flag} = {magnitudes.safe_result_test(result, output.ctype)};")
            guarded = braced(f"if ({flag})", lines, site.indent_unit)
            survey, lines = [f"{output.type} {result} = 0;", *survey, *guarded], []
        elif len(self._effect.ranges) == 1 and magnitudes.is_rescaled(solution):
            survey += self._undone_on_overflow(lines, fresh, flag)
            lines = [] if solution.rest is not None else ["/* The call has stored its results. */"]
        if solution.rest is not None:
            returned = writer.named(result, output.ctype) if result else f.of(self._effect.old)
            value = f.replace(solution.rest, {RESULT: returned})
            if site.c89 and self._effect.ranges:
                raise Unknown
            writer.stores([replace(self._effect, value=value)])
        return Code(tuple(survey), (*lines, *writer.lines), arguments)

    def _undone_on_overflow(self, call: list[str], fresh: Callable[[str], str], flag: str) -> list[str]:
        """Undoes a call whose rescaled sums have overflowed, so that the original can still run."""
        ((var, extent),) = self._effect.ranges
        site, writer, kept = self.nest.site, self._writer(fresh), fresh("kept")
        if site.c89:
            raise Unknown

        def each(line: str) -> list[str]:
            def filled() -> str:
                return line.format(
                    new=writer.value(f.of(self._effect.old)), old=f"{kept}[{writer.name(var)}]"
                )

            return writer.everywhere([(var, extent)], filled)

        element, unit = self._output.ctype, site.indent_unit
        size = f"sizeof *{kept} * (unsigned long){IN_LONG.operand(extent)}"
        checked = each(f"{flag} &= {magnitudes.finite_test('{new}', element)};")
        undone = [f"if (!{flag})", *indented(each("{new} = {old};"), unit)]
        steps = [*each("{old} = {new};"), *call, *checked, *undone, f"__builtin_free({kept});"]
        return [
            f"{element.name} *{kept} = {flag} ? ({element.name} *)__builtin_malloc({size}) : 0;",
            f"{flag} = {kept} != 0;",
            *braced(f"if ({flag})", steps, unit),
        ]

    def _keeping_errno(self, call: list[str], fresh: Callable[[str], str]) -> list[str]:
        """Restores `errno`, which a library may change while it starts threads or opens a device."""
        saved = fresh("old_errno")
        return [ERRNO_DECLARATION, f"const int {saved} = {ERRNO};", *call, f"{ERRNO} = {saved};"]

    def _argument(self, each: Parameter, sizes: dict[Symbol, Poly], writer: Writer, header: bool) -> str:
        solution = self._solution
        if each.passing == "null":
            return "0"
        if each.choices:
            text = self.case.choices[each.name]
            known = self._around.has_constant(text, each.choices[text]) or (
                header and self._around.is_free(text)
            )
            return text if known or not text.isidentifier() else str(each.choices[text])
        if each.symbol in solution.scalars:
            return writer.value(solution.scalars[each.symbol])
        if each.symbol in sizes:
            value = sizes[each.symbol]
            if value.constant is not None or (
                isinstance(value.atom, Symbol) and each.ctype.holds(value.atom.type)
            ):
                return Arithmetic(value.atom.type if isinstance(value.atom, Symbol) else INT).text(value)
            return f"({each.type}){IN_LONG.operand(value).removeprefix('(long)')}"
        if each.symbol not in solution.arrays:
            raise Unknown
        array, offset = solution.arrays[each.symbol]
        text = self._pointer(array, writable=not each.const, bracketed=False)
        return text if offset == ZERO else f"{text} + {IN_LONG.operand(offset)}"
