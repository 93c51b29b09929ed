"""The vector types of one loop over lanes, and the few operations that C has no operator for."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from loopwright.ir import typed_code as ir
from loopwright.ir.nest import Site
from loopwright.ir.types import DOUBLE, FLOAT, INT, CType

_WORDS = {1: "char", 2: "short", 4: "int", 8: "long"}
_CHAR = CType("int", 1, name="char")
# By the bytes of a vector: the feature that has such vectors, and what gathers their sign bits.
_X86 = {
    16: ("__SSE2__", "__builtin_ia32_movmskps", FLOAT),
    32: ("__AVX__", "__builtin_ia32_movmskps256", FLOAT),
    64: ("__AVX512DQ__", "__builtin_ia32_cvtd2mask512", INT),
}
_X86_BYTES = {
    16: ("__SSE2__", "__builtin_ia32_pmovmskb128", _CHAR),
    32: ("__AVX2__", "__builtin_ia32_pmovmskb256", _CHAR),
    64: ("__AVX512BW__", "__builtin_ia32_cvtb2mask512", _CHAR),
}
X86_WORDS = {1: ("b", "char"), 2: ("w", "short"), 4: ("d", "int"), 8: ("q", "long long")}


def integers_like(ctype: CType, signed: bool = True) -> CType:
    return ir.NUMBERS[CType("int", ctype.size, signed)]


def x86_vector(element_size: int, size: int) -> str:
    """The type that x86's built-in functions take for integers."""
    return f"{X86_WORDS[element_size][1]} __attribute__((__vector_size__({size})))"


class VectorTypes:
    """Every vector has `width` lanes. A mask has -1 in each lane that is active, and 0 in the others."""

    def __init__(self, site: Site, width: int, widest: int, fresh: Callable[[str], str]) -> None:
        self.site, self.width, self.fresh = site, width, cache(fresh)
        self.mask = ir.NUMBERS[CType("int", widest)]
        self.typedefs: dict[str, str] = {}
        self.macros: dict[str, list[str]] = {}  # the lines that define each

    def of(self, ctype: CType, in_memory: bool = False, lanes: int | None = None) -> str:
        """With `in_memory`, the type through which any elements may be loaded and stored."""
        word = ctype.name if ctype.kind == "float" else ("" if ctype.signed else "u") + _WORDS[ctype.size]
        lanes = lanes or self.width
        name = self.fresh(f"{word}_v{lanes}{'_at' if in_memory else ''}")
        traits = f"__vector_size__({ctype.size * lanes})"
        traits += ", __aligned__(1), __may_alias__" if in_memory else ""
        traits += ", __unused__"  # a feature test may leave out the macro that needs it
        self.typedefs.setdefault(name, f"typedef {ctype.name} {name} __attribute__(({traits}));")
        return name

    def splat(self, scalar: str, ctype: CType) -> str:
        """Taking zero away keeps the sign of a zero, as adding it would not."""
        zero = f"__extension__ ({self.of(ctype)}){{0}}"
        return f"({zero})" if scalar in ("0", "0.0", "0.0f") else f"({scalar} - {zero})"

    def steps(self, ctype: CType) -> str:
        """The numbers of the lanes."""
        numbers = ", ".join(map(str, range(self.width)))
        return f"(__extension__ ({self.of(ctype)}){{{numbers}}})"

    def converted(self, text: str, source: CType, target: CType) -> str:
        if source.kind == "int" != target.kind and source.size < INT.size:
            return self.converted(self.converted(text, source, INT), INT, target)
        if source.kind == target.kind == "int" and source.size < target.size:
            return self._widened(text, source, target)
        return self._in_steps(text, source, target)

    def _widened(self, text: str, source: CType, target: CType) -> str:
        """x86 has one instruction for it, where gcc would widen each half and join the two."""
        given, size = source.size * self.width, target.size * self.width
        if given < 16 or size not in (32, 64):
            return self._in_steps(text, source, target)
        form = f"{'s' if source.signed else 'z'}x{X86_WORDS[source.size][0]}{X86_WORDS[target.size][0]}"
        operand, result = f"({x86_vector(source.size, given)})(v)", self.of(target)
        feature, call = "__AVX2__", f"256({operand})"
        if size == 64:
            unused = f"({x86_vector(target.size, size)}){{0}}"
            feature, call = "__AVX512BW__", f"512_mask({operand}, {unused}, {(1 << self.width) - 1:#x})"
        fast = f"(__extension__ ({result})__builtin_ia32_pmov{form}{call})"
        test, plain = f"defined({feature}) && !defined(__clang__)", self._in_steps("(v)", source, target)
        return f"{self.define(f'LW_{result}_{form}'.upper(), 'v', test, fast, plain)}({text})"

    def define(self, wanted: str, parameters: str, test: str, fast: str, plain: str) -> str:
        """Gives the name of a macro that is `fast` in the builds that pass the test."""
        head = f"#define {self.fresh(wanted)}({parameters})"
        self.macros[self.fresh(wanted)] = [
            f"#if {test}",
            f"{head} {fast}",
            "#else",
            f"{head} {plain}",
            "#endif",
        ]
        return self.fresh(wanted)

    def for_each_lane(self, statements: str) -> str:
        """For a macro. The statements find the lane's number under the name `fresh("at")`."""
        at = self.fresh("at")
        return f"do {{ int {at}; for ({at} = 0; {at} < {self.width}; {at}++) {{ {statements} }} }} while (0)"

    def _in_steps(self, text: str, source: CType, target: CType) -> str:
        """Integers change their size by one step at a time, since gcc takes a longer one lane by lane."""
        if source == target:
            return text
        between = target
        if source.kind == target.kind == "int":
            if source.size == target.size:
                return f"({self.of(target)}){text}"
            size = source.size * 2 if source.size < target.size else source.size // 2
            between = target if size == target.size else ir.NUMBERS[replace(source, size=size)]
        elif min(source.size, target.size) < INT.size:
            between = INT
        return self._in_steps(f"__builtin_convertvector({text}, {self.of(between)})", between, target)

    def pick(self, mask: str, yes: str, no: str, ctype: CType) -> str:
        name = self.fresh("LW_PICK")
        bits = "((m) & (__typeof__(m))(yes)) | (~(m) & (__typeof__(m))(no))"
        self.macros[name] = [f"#define {name}(m, yes, no) ((__typeof__(+(yes)))({bits}))"]
        return f"{name}({self.converted(mask, self.mask, integers_like(ctype))}, {yes}, {no})"

    def any(self, mask: str) -> str:
        name, size = self.fresh("LW_ANY"), self.mask.size * self.width
        lines = [f"#define {name}(m) ({' | '.join(f'(m)[{at}]' for at in range(self.width))})"]
        if size in _X86:
            feature, builtin, element = (_X86 if self.mask.size >= INT.size else _X86_BYTES)[size]
            operand = f"({element.name} __attribute__((__vector_size__({size}))))(m)"
            lines = [
                f"#ifdef {feature}",
                f"#define {name}(m) {builtin}({operand})",
                "#else",
                *lines,
                "#endif",
            ]
        self.macros[name] = lines
        return f"{name}({mask})"

    def square_root(self, variable: str, ctype: CType) -> str:
        """A statement that takes the root in place. Compilers would take it lane by lane, to set `errno`."""
        name, size = self.fresh(f"LW_SQRT{'F' if ctype == FLOAT else ''}"), ctype.size * self.width
        form = "pd" if ctype == DOUBLE else "ps"
        ways = {
            {16: "__AVX__", 32: "__AVX__", 64: "__AVX512F__"}.get(size): f'"vsqrt{form} %0, %0" : "+x"',
            "__SSE2__" if size == 16 else None: f'"sqrt{form} %0, %0" : "+x"',
            "__aarch64__"
            if size == 16
            else None: f'"fsqrt %0.{self.width}{form[1]}, %0.{self.width}{form[1]}" : "+w"',
        }
        lines: list[str] = []
        for feature, assembly in ((feature, way) for feature, way in ways.items() if feature):
            lines += [
                f"#{'elif' if lines else 'if'} defined({feature})",
                f"#define {name}(v) __asm__({assembly}(v))",
            ]
        at, root = self.fresh("at"), f"__builtin_sqrt{'f' if ctype == FLOAT else ''}"
        each = (
            f"for ({at} = 0; {at} < {self.width}; {at}++) if ((v)[{at}] >= 0) (v)[{at}] = {root}((v)[{at}]);"
        )
        plain = f"#define {name}(v) do {{ int {at}; {each} }} while (0)"
        self.macros[name] = [*lines, "#else", plain, "#endif"] if lines else [plain]
        return f"{name}({variable});"
