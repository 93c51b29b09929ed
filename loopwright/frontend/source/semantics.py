"""What the flags, pragmas and attributes allow a compiler to do with a function, and so allow a rewrite."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from loopwright.frontend.source.compiler import Compiler
from loopwright.frontend.source.unit import Declaration, Unit
from loopwright.sandbox import Runner

# No compiler reorders floating-point sums without one of these.
RELAXING_FLAG = re.compile(r"-Ofast|-f(fast-math|unsafe-math-optimizations|associative-math)|-ffp-model=fast")
_ARITHMETIC_FLAG = re.compile(
    r"""-O\w* | -f(no-)?( (fast|associative|trapping|rounding)-math | unsafe-math-optimizations | signed-zeros
    | signaling-nans | wrapv | strict-(aliasing|overflow) )""",
    re.VERBOSE,
)
_GCC_REASSOCIATES = {
    ("-fassociative-math", "[enabled]"),
    *((flag, "[disabled]") for flag in ("-fsigned-zeros", "-ftrapping-math", "-frounding-math")),
    ("-fsignaling-nans", "[disabled]"),
}
_CLANG_PROBE = "float sum(float a, float b, float c) { return (a + b) + c; }\n"
_CLANG_REASSOCIATES = re.compile(rb"= fadd (fast|reassoc\b.*\bnsz)\b")
_STRICT_PRAGMA = re.compile(
    r"""\#\s*pragma\s+( STDC\s+FENV_(ACCESS\s+ON|ROUND) | fenv_access\s*\(\s*on
    | clang\s+fp\b.*\b(reassociate\s*\(\s*off | exceptions\s*\(\s*(strict|maytrap))
    | float_control\s*\(\s*(precise|except)\s*(\)|,\s*(on|push)) )""",
    re.VERBOSE,
)
_PUSH = re.compile(r"#\s*pragma\s+(GCC\s+push_options|float_control\s*\((.*,)?\s*push)")
_POP = re.compile(r"#\s*pragma\s+(GCC\s+pop_options|float_control\s*\(\s*pop)")
_GCC_OPTIMIZE = re.compile(r"#\s*pragma\s+GCC\s+optimize\b(.*)")
_OPTIMIZE_OFF = re.compile(r"#\s*pragma\s+clang\s+optimize\s+(on|off)")


@dataclass(frozen=True, slots=True)
class Semantics:
    reassociates: bool  # floating-point sums may be reordered
    wraps: bool  # signed overflow is defined
    strict_aliasing: bool

    def __and__(self, other: "Semantics") -> "Semantics":
        """What a rewrite may assume if it has to hold under both."""
        return Semantics(
            self.reassociates and other.reassociates,
            self.wraps or other.wraps,
            self.strict_aliasing and other.strict_aliasing,
        )


class SemanticsReader:
    """Reads `Semantics`. Pragmas and attributes only take freedoms away, as other compilers ignore them."""

    def __init__(self, unit: Unit, compiler: Compiler, runner: Runner) -> None:
        self._unit, self._compiler, self._runner = unit, compiler, runner
        self._by_flags: dict[tuple[str, ...], Semantics] = {}

    def of(self, function: Declaration, hidden_pragmas: Iterable[str]) -> Semantics:
        """What holds for a function and its callees, whose bodies are analysed as part of its loops."""
        unit, semantics = self._unit, self._with_flags(())
        called = unit.needed(unit.mentioned(function.start, function.end), bodies=True)
        defined = {name for each in (function, *called) if each.body is not None for name in each.names}
        # An attribute on a prototype holds for the definition.
        for each in {function, *(each for each in called if defined.intersection(each.names))}:
            pragmas = self._pragmas(each)
            given = [found[1] for line in pragmas if (found := _GCC_OPTIMIZE.match(line))]
            semantics &= self._with_flags(tuple(_flags([*given, *self._optimize_attributes(each)])))
            switches = [found[1] for line in pragmas if (found := _OPTIMIZE_OFF.match(line))]
            unoptimised = switches[-1:] == ["off"]
            head = unit.tokens[each.start : each.body or each.end]
            if unoptimised or {"optnone", "__optnone__"} & {*head} or any(map(_STRICT_PRAGMA.match, pragmas)):
                semantics = replace(semantics, reassociates=False)
        for line in hidden_pragmas:
            if found := _GCC_OPTIMIZE.match(line):
                semantics &= self._with_flags(tuple(_flags([found[1]])))
            elif _STRICT_PRAGMA.match(line) or line.endswith("clang optimize off"):
                semantics = replace(semantics, reassociates=False)
        return semantics

    def _pragmas(self, declaration: Declaration) -> list[str]:
        """The top-level pragmas in force where the declaration starts, and all the pragmas within it."""
        tokens, in_force, pushed = self._unit.tokens, list[str](), list[int]()
        for line in (tokens[at] for at in self._unit.pragmas if at < declaration.start):
            if _PUSH.match(line):
                pushed.append(len(in_force))
            elif _POP.match(line) and pushed:
                del in_force[pushed.pop() :]
            in_force.append(line)
        return in_force + [token for token in tokens[declaration.start : declaration.end] if token[0] == "#"]

    def _optimize_attributes(self, declaration: Declaration) -> Iterator[str]:
        unit = self._unit
        for at in range(declaration.start, declaration.body or declaration.end):
            if unit.tokens[at] in ("optimize", "__optimize__") and at + 1 in unit.closing:
                yield " ".join(unit.tokens[at + 2 : unit.closing[at + 1]])

    def _with_flags(self, flags: tuple[str, ...]) -> Semantics:
        if flags not in self._by_flags:
            compiler = replace(self._compiler, code_flags=(*self._compiler.code_flags, *flags))
            self._by_flags[flags] = Semantics(
                self._reassociates(compiler), compiler.wraps, compiler.strict_aliasing
            )
        return self._by_flags[flags]

    def _reassociates(self, compiler: Compiler) -> bool:
        """Asks the compiler whether it may reorder sums, as gcc and clang resolve conflicts differently."""
        if not any(map(RELAXING_FLAG.fullmatch, compiler.code_flags)):
            return False
        if not self._unit.predefined("__clang__"):
            listed = compiler.run(self._runner, ["-Q", "--help=optimizers"]).stdout.decode(errors="replace")
            return {tuple(line.split()) for line in listed.splitlines()} >= _GCC_REASSOCIATES
        with self._runner.scratch() as scratch:
            (probe := scratch / "probe.c").write_text(_CLANG_PROBE)
            code = compiler.run(self._runner, ["-S", "-emit-llvm", "-o", "-", str(probe)]).stdout
        return bool(_CLANG_REASSOCIATES.search(code)) and b"llvm.arithmetic.fence" not in code


def _flags(arguments: Sequence[str]) -> Iterator[str]:
    """The flags that gcc reads in the arguments of `optimize`, as far as they bear on arithmetic."""
    for word in re.findall(r"[\w=-]+", re.sub(r'"\s*"', "", ",".join(arguments))):
        prefix = "" if word[0] == "-" else "-" if word[0] == "O" else "-O" if word.isdigit() else "-f"
        if _ARITHMETIC_FLAG.fullmatch(prefix + word):
            yield prefix + word
