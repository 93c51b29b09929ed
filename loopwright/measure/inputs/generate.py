"""Makes up inputs: sizes from the user or chosen, extents from the accesses, and random data."""

import math
import random
import re
from collections.abc import Callable, Mapping

from loopwright.frontend.source.tokens import for_display, tokenize
from loopwright.ir import tree
from loopwright.ir.memory import Base, Extent
from loopwright.ir.nest import IrregularLoop, Nest
from loopwright.ir.outline import LiveIn, Outline
from loopwright.ir.types import CType
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import Library
from loopwright.measure.harness import Input
from loopwright.measure.inputs.sizes import Sizes, Values, array_lengths

_ROW_LENGTH = 16  # the mean step of an array that holds loop bounds, as the rows of a sparse matrix do
_AMPLE = 1 << 23  # elements of an array whose extent is not known
_SMALL, _CHECKING_WORK = (2, 9, 37), 2e6
# Timing uses positive data, which keeps clear of NaNs; half of the checks use both signs, and zeros.
_LEAST_REAL = {True: -1, False: 0.125}
_REAL = "(loopwright_reals[0] + (1 - loopwright_reals[0]) * (loopwright_random() / 4294967296.0))"
_SOMETIMES_ZERO = "loopwright_random() % 16 ? loopwright_random() : 0"
_FROM_CONSTANT = re.compile(r"\([^;]*=\s*\d+\s*;[^;-]*;")
SUPPORT = """
unsigned loopwright_random(void);
void loopwright_map(const volatile void *, unsigned long);
void *loopwright_allocate(unsigned long);
#define LOOPWRIGHT_SET(place, value) \\
    { __typeof__(place) loopwright_new = (value); \\
      __builtin_memcpy((void *)&(place), (const void *)&loopwright_new, sizeof(place)); }
"""


class Generator:
    """Writes a C function that sets up a nest's inputs. One input is a list of numbers for that function."""

    def __init__(self, nest: Nest, outline: Outline, given: Mapping[str, float]) -> None:
        self.nest, self.outline, self.given = nest, outline, dict(given)
        initial = {
            v.name: v.initial for v in outline.live_ins if v.initial is not None and v.type.kind == "int"
        }
        self.sizes = Sizes(nest, initial | self.given)
        self.any_sizes = Sizes(nest, {})
        self._numbers: list[Callable[[Values], float]] = []
        self._depth = 0
        accesses = tree.accesses(nest.body)
        self._indirect = any(not access.exact for access in accesses)
        lengths = [a.base.type.count for a in accesses if not a.exact and a.base.type.count]
        # Tables in which only the data says how long each row is. Their rows are short, since they are many.
        columns = [(a.base, a.path[-1]) for a in accesses if a.base.kind == "rows"]
        regular = {base for base, column in columns if column is not None}
        self._ragged = {base for base, _ in columns} - regular
        self._index_limit = min([*lengths, _ROW_LENGTH] if self._ragged else lengths, default=1 << 30)
        # A subscript that is masked, or has a narrow type, may reach this far whatever the sizes.
        self._reach = max((a.reach[1].constant or 0 for a in accesses if a.reach), default=0)
        irregular = [node for node, _ in tree.walk(nest.body) if isinstance(node, IrregularLoop)]
        pieces = (piece for node in irregular for piece in node.header.text.pieces)
        self.in_headers = set(tokenize(" ".join(piece for piece in pieces if isinstance(piece, str))))
        # What a loop counts up to from a constant is the length of a row. Other bounds are where rows start.
        headers = ("".join(p for p in node.header.text.pieces if isinstance(p, str)) for node in irregular)
        self._offsets = {
            word for text in headers if not _FROM_CONSTANT.search(text) for word in tokenize(text)
        }
        self._bases = {access.base.text: access.base for access in accesses if access.base.kind != "rows"}
        self._rows = [access.base for access in accesses if access.base.kind == "rows"]
        self._extents = {extent.base: extent for extent in self.sizes.extents}
        self._bases |= {base.text: base for base in self._extents if base.kind != "rows"}
        self.source = self._write()

    @property
    def names(self) -> set[str]:
        """The names that `--arg` can set."""
        return {*self.sizes.symbols, *(v.name for v in self.outline.live_ins if v.type.is_number and v.read)}

    def input(self, library: Library, values: Values, seed: int, signed: bool) -> Input:
        numbers = (_LEAST_REAL[signed], *(number(values) for number in self._numbers))
        words = " ".join(str(int(number)) if number == int(number) else repr(number) for number in numbers)
        shown = {name: values.named[name] for name in sorted(self.names) if name in values.named}
        shown |= {
            v.name: self._free_size(values)
            for v in self.outline.live_ins
            if self._is_size(v) and v.name not in shown
        }
        listed = ", ".join(f"{for_display(name)}={value:.10g}" for name, value in shown.items())
        return Input(f"generate ./{library.name} {words}", listed, seed=seed)

    def awkward(self, library: Library, work: float = math.inf) -> list[Input]:
        """Inputs to check on, whose sizes leave remainders and partial tiles, or no full group."""
        sizes, chance = self.any_sizes, random.Random(1)
        large = sizes.scale_for(min(work, _CHECKING_WORK))
        varies = sizes.free or sizes.irregular
        scales = sorted({min(scale, large) for scale in (*_SMALL, large)}) if varies else [large]
        # Outside its arrays the original is undefined, and a right variant may then differ from it.
        chosen = filter(sizes.natural, (sizes.at(scale, chance) for scale in scales))
        return [self.input(library, values, seed, seed % 2 == 1) for seed, values in enumerate(chosen, 1)]

    def _number(self, compute: Callable[[Values], float], real: bool = False) -> str:
        self._numbers.append(compute)
        return f"loopwright_{'reals' if real else 'numbers'}[{len(self._numbers)}]"

    def _is_size(self, live_in: LiveIn) -> bool:
        """Whether a live-in is an integer that an array's length or an irregular loop's header uses."""
        lengths = {word for other in self.outline.live_ins for word in tokenize(array_lengths(other.type))}
        return (
            live_in.type.kind == "int"
            and live_in.read
            and not live_in.result
            and live_in.name in lengths | self.in_headers
        )

    def _free_size(self, values: Values) -> float:
        """The value of a size that no affine bound uses.

        A subscript may multiply it by any other size, and an array of unknown extent must hold the product.
        """
        largest = max([1, *values.named.values()])
        return min(values.fallback, max(_AMPLE // largest, 2)) if self._indirect else values.fallback

    def _largest_index(self, values: Values) -> float:
        return min(values.fallback, self._index_limit, *(v for v in values.named.values() if v > 1))

    def _write(self) -> str:
        outline = self.outline
        self._limit = self._number(self._largest_index)
        steps: list[tuple[int, str]] = []
        for live_in in units.objects(outline):
            name, ctype = live_in.name, live_in.type
            steps.append((0, f"loopwright_map(&{name}, sizeof {name});\n{self._fill(name, ctype, name)}"))
        declarations = []
        for live_in in units.arguments(outline):
            # A length must have its value before a type that uses it is declared.
            ctype = units.passed_type(live_in).writable()
            declarations.append(f"{ctype.declare(live_in.name)} = {self._scalar(live_in) or '{0}'};")
            if ctype.kind in ("struct", "union"):
                steps.append((0, self._fill(live_in.name, ctype, live_in.name)))
        for live_in in units.objects(outline):
            if value := self._scalar(live_in):
                steps.append((1, f"LOOPWRIGHT_SET({live_in.name}, {value})"))
        read = {v.name: units.passed_type(v) for v in outline.live_ins if v.read}
        pointers = {name: ctype for name, ctype in read.items() if ctype.kind == "pointer"}
        pointers |= {text: base.type for text, base in self._bases.items() if base.assignable}
        # A field is set after the struct that holds it is made, and a holder's text is the shorter.
        steps += [(1 + len(text), self._allocate(text, ctype)) for text, ctype in pointers.items()]
        for name, symbol in self.sizes.symbols.items():
            if not name.isidentifier():
                value = self._number(lambda values, name=name: values.named[name])  # type: ignore[misc]
                steps.append((1 + len(symbol.lvalue or ""), f"LOOPWRIGHT_SET({symbol.lvalue}, {value})"))
        steps += [(1 << 20, self._allocate_rows(base)) for base in dict.fromkeys(self._rows)]
        stores = [
            f"*({units.stored_type(v)} *){units.slot(v)} = ({units.stored_type(v)}){v.name};"
            for v in units.arguments(outline)
        ]
        parameters = (
            "char *loopwright_arguments, const long *loopwright_numbers, const double *loopwright_reals"
        )
        opening = f'__attribute__((visibility("default"))) void loopwright_setup({parameters}) {{'
        ordered = [text for _, text in sorted(steps, key=lambda step: step[0])]
        return "\n".join(
            [SUPPORT, units.context(outline), opening, *declarations, "{", *ordered, *stores, "}}\n"]
        )

    def _scalar(self, live_in: LiveIn) -> str | None:
        name, real = live_in.name, live_in.type.kind == "float"
        if not live_in.type.is_number:
            return None
        if name in self.sizes.symbols or name in self.given or self._is_size(live_in):
            return self._number(
                lambda values: values.named.get(name, self.given.get(name, self._free_size(values))), real
            )
        if live_in.initial is not None:
            return str(live_in.initial)
        if real:
            return "0.25 + loopwright_random() / 8589934592.0"
        return "0" if live_in.result else "1 + loopwright_random() % 7"

    def _ends(self, extent: Extent | None, rows: bool, wide: bool) -> tuple[str, str]:
        """An array's first subscript, at most 0, and its last; ample room where they are not known."""

        def span(values: Values) -> tuple[int, int]:
            ends = None if extent is None else extent.rows if rows else extent.elements
            if known := self.sizes.span(ends, values):
                return min(known[0], 0), max(known[1], 0)
            # Where every size is given, the scale bounds nothing and has grown to its limit.
            scaled = self.sizes.free or any(map(self._is_size, self.outline.live_ins))
            scale = values.fallback if scaled else min(values.fallback, _AMPLE // (2 * _ROW_LENGTH))
            size = int(max([scale, *values.named.values()]))
            ample = size + 2 if wide else min(max(2 * _ROW_LENGTH * size, size * size), _AMPLE) + 256
            if not wide:  # a filter's input is as large as its output
                spans = filter(None, (self.sizes.span(each.elements, values) for each in self.sizes.extents))
                ample = max([ample, *(high + 2 * size + 256 for _, high in spans)])
            return 0, max(ample, 0 if wide else 2 * _ROW_LENGTH * size, min(self._reach, _AMPLE))

        return self._number(lambda values: span(values)[0]), self._number(lambda values: span(values)[1])

    def _allocate(self, text: str, ctype: CType) -> str:
        base, element = self._bases.get(text), ctype.element
        incomplete = element.kind in ("struct", "union") and not element.fields
        if incomplete or element.kind in ("void", "function"):
            return f"LOOPWRIGHT_SET({text}, loopwright_allocate(8 * {self._ends(None, False, False)[1]}))"
        extent = self._extents.get(base) if base else None
        low, high = self._ends(extent, False, element.kind in ("array", "struct"))
        return self._array(text, element, low, high, text)

    def _array(self, text: str, element: CType, low: str, high: str, name: str) -> str:
        size = f"(long)sizeof *{text}"
        memory = f"(char *)loopwright_allocate(({high} - {low} + 1) * {size}) - {low} * {size}"
        return f"LOOPWRIGHT_SET({text}, (void *)({memory}))\n{self._each(text, element, low, high, name)}"

    def _allocate_rows(self, base: Base) -> str:
        extent = self._extents.get(base)
        (first, last), (low, high) = self._ends(extent, True, True), self._ends(extent, False, True)
        high = str(_ROW_LENGTH) if base in self._ragged else high
        row, length = f"{base.text}[loopwright_row]", f"({high} - {low} + 3) * (long)sizeof **{base.text}"
        return (
            "{ long loopwright_row;\n"
            f"char *loopwright_rows = loopwright_allocate(({last} - {first} + 1) * {length});\n"
            f"for (loopwright_row = {first}; loopwright_row <= {last}; loopwright_row++) {{\n"
            f"LOOPWRIGHT_SET({row}, (void *)(loopwright_rows + (loopwright_row - {first}) * {length}"
            f" - {low} * (long)sizeof **{base.text}))\n"
            f"{self._each(row, base.type.element.element, low, high, base.text)} }} }}"
        )

    def _each(self, text: str, element: CType, low: str, high: str, name: str) -> str:
        self._depth += 1
        index = f"loopwright_index{self._depth}"
        if element.kind == "int" and tokenize(name)[-1] in self._offsets:
            step = f"{index} == {low} ? 0 : {text}[{index} - 1] + loopwright_random() % {2 * _ROW_LENGTH}"
            body = f"LOOPWRIGHT_SET({text}[{index}], {step})"
        else:
            body = self._fill(f"{text}[{index}]", element, name)
        self._depth -= 1
        return (
            body and f"{{ long {index}; for ({index} = {low}; {index} <= {high}; {index}++) {{ {body} }} }}"
        )

    def _fill(self, text: str, ctype: CType, name: str) -> str:
        if ctype.kind == "float":
            return f"LOOPWRIGHT_SET({text}, {_REAL})"
        if ctype.kind == "int":
            # Signed data stays small, so that the original does not overflow.
            spread = f" % {self._limit}" if self._indirect else " % 61 + 1" if ctype.signed else " | 1"
            value = f"(loopwright_random() >> 4){spread}"
            if not (self._indirect or self.sizes.irregular):
                either = "(int)(loopwright_random() % 123) - 61" if ctype.signed else _SOMETIMES_ZERO
                value = f"loopwright_reals[0] < 0 ? (long)({either}) : (long)({value})"
            return f"LOOPWRIGHT_SET({text}, {value})"
        if ctype.kind == "array" and (ctype.length or ("[" not in text and "." not in text)):
            return self._each(text, ctype.element, "0", f"(long)(sizeof {text} / sizeof *{text}) - 1", name)
        members = list(ctype.fields.items())[: 1 if ctype.kind == "union" else None]
        return " ".join(
            self._fill(text if field[0] == "<" else f"{text}.{field}", member, field)
            for field, member in members
        )
