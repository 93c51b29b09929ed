"""Compares two versions of a whole function, where the loops of one cannot be run by themselves."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.side_effects import called_functions
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.compiler import first_error
from loopwright.frontend.source.pure_functions import PURE, library_name
from loopwright.ir.types import CType
from loopwright.measure.build.toolchain import (
    FLAGS,
    MAX_COMPILE_SECONDS,
    Toolchain,
    runtime_source,
    write_new,
)
from loopwright.sandbox import Limits

# Made-up data may overflow, which two builds must then do alike.
CHECK_FLAGS = (*FLAGS["quick"], "-fwrapv", "-fno-strict-aliasing")
# What the function does not reach is dropped, with whatever that needs from other files.
LINK_FLAGS = ("-w", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-lm")
_SEEDS = tuple(map(str, range(1, 13)))
_HARMLESS = frozenset({"malloc", "calloc", "free", "memcpy", "memmove", "memset", "__assert_fail", "abort"})
_DEPTH = 3  # of pointers to structs
_LONG_ENOUGH, _TOO_SHORT = 3e-4, 2e-5  # seconds of one call
_TIMING_SECONDS = 2.0
_DECLARED = """
#undef main
long lw_size(const char *); double lw_real(void); int lw_again(void);
void *lw_buffer(int, int); void *lw_rows(int, int);
void lw_fill(void *, unsigned long, int, int); void lw_watch(const void *, unsigned long);
"""


class Uncallable(Exception):
    """The message says why the function cannot be called on made-up arguments."""


@dataclass(frozen=True, slots=True)
class Comparison:
    before: bytes  # each version, with the code that calls it
    after: bytes
    seeds: tuple[str, ...]  # on which the first version ran
    same: bool
    slowdown: float | None = None  # the second's time over the first's


class Caller:
    """The C that makes up a function's arguments and calls it. Raises Uncallable."""

    def __init__(self, program: Program, function: Function, unwatched: Collection[str] = ()) -> None:
        """`unwatched` are globals whose last values may differ, since nothing can read them."""
        reached = _reached(program, function)
        spans = (each.declaration for each in reached)
        self._words = {word for each in spans for word in program.unit.tokens[each.start : each.end]}
        self.sizes: list[str] = []
        assembly = self._words & {"asm", "__asm", "__asm__"}
        if function.name == "main" or assembly or any(e.syntax.unread or e.syntax.altered for e in reached):
            raise Uncallable("it is `main`, or has assembly or other code in it that is not understood")
        shared = {v.name: v for each in reached for v in each.variables.values() if v.storage == "global"}
        lines: list[str] = []
        for name, variable in shared.items():
            if not variable.type.innermost.const:
                lines += self._made(name, name, variable.type, 0)
                if name not in unwatched:
                    lines.append(f"lw_watch(&{name}, sizeof {name});")
        arguments = []
        for at, variable in enumerate(parameters_of(function)):
            ctype, name = variable.type.writable(), f"lw_{at}"
            if ctype.kind == "array":
                ctype = CType("pointer", 8, target=ctype.element)
            lines.append(f"static {f'void *{name}' if ctype.kind == 'pointer' else spelled(ctype, name)};")
            lines += self._made(name, variable.name, ctype, 0)
            arguments.append(name)
        result = "lw_result = (double)" if function.returns.is_number else ""
        call = f"{result}{function.name}({', '.join(arguments)});"
        lines += ["static double lw_result;", "lw_watch(&lw_result, 8);", f"while (lw_again()) {call}"]
        self._text = _DECLARED + "void lw_call(void) {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"

    def _made(self, place: str, name: str, ctype: CType, depth: int) -> Iterator[str]:
        if ctype.kind == "int":
            self.sizes.append(name)
            yield f'{place} = lw_size("{name}");'
        elif ctype.kind == "float":
            yield f"{place} = lw_real();"
        elif ctype.kind == "array":
            yield f"lw_fill({place}, sizeof {place}, {numbers_of(ctype)});"
        elif ctype.kind == "struct":
            for field, own in ctype.fields.items():
                if field in self._words and not own.innermost.const:
                    yield from self._made(f"{place}.{field}", field, own, depth)
        elif ctype.kind == "pointer" and (target := ctype.element).kind != "function":
            maker, held = ("rows", target.element) if target.kind == "pointer" else ("buffer", target)
            yield f"{place} = lw_{maker}({numbers_of(held)});"
            if target.kind == "struct" and depth < _DEPTH:
                yield from self._made(f"(*({spelled(target, '*')}){place})", name, target, depth + 1)

    def unit(self, source: bytes) -> bytes:
        """The source with the code that calls the function, to be linked with `caller.c`."""
        text = source.removeprefix(b"\xef\xbb\xbf")
        return b"#define main lw_users_main\n" + text + b"\n" + self._text.encode("latin-1")

    def program(self, source: bytes, sizes: Mapping[str, int]) -> bytes:
        """One file, whose `main` makes a call at these sizes. The source must have none of its own."""
        listed = ", ".join(f'"{name}={value}"' for name, value in sizes.items())
        runtime = f"\n#define LW_SIZES {listed}\n{runtime_source('caller.c')}"
        return source + (runtime + self._text).encode("latin-1")


def _reached(program: Program, function: Function) -> list[Function]:
    """The function and all that it calls. Made-up arguments must never reach a call with effects."""
    reached, unread = called_functions(program, function)
    for name in unread:
        if not name or program.unit.definition(name) or library_name(name) not in PURE | _HARMLESS:
            called = f"`{name}`" if name else "a function through a pointer"
            raise Uncallable(f"it calls {called}, which must not be given made-up arguments")
    return reached


def parameters_of(function: Function) -> list[Variable]:
    if (parameters := function.tree.parameters) is None:
        raise Uncallable("it has no prototype with fixed parameters")
    return list(parameters)


def spelled(ctype: CType, name: str) -> str:
    if not ctype.spellable:
        raise Uncallable("it takes a type that has no name")
    return ctype.writable().declare(name)


def numbers_of(ctype: CType) -> str:
    """The numbers that fill an array of this type. A struct gets numbers only if its fields agree."""
    ctype = ctype.innermost
    kinds = {own.innermost for own in ctype.fields.values()} if ctype.kind == "struct" else {ctype}
    ctype = kinds.pop() if len(kinds) == 1 else ctype
    return f"{int(ctype.kind == 'float')}, {ctype.size if ctype.is_number else 0}"


def compare(toolchain: Toolchain, program: Program, caller: Caller, after: bytes, timed: bool) -> Comparison:
    """`program` is the first version. Raises Uncallable."""
    folder, texts = toolchain.subfolder(), [caller.unit(program.source.data), caller.unit(after)]
    compiler = toolchain.compiler
    write_new(folder / "caller.c", runtime_source("caller.c").encode())

    def build(text: bytes, flags: Sequence[str], name: str) -> str:
        write_new(unit := folder / f"{name}.c", text)
        inputs = ["-iquote", str(program.folder), *compiler.preprocessor_flags, str(unit)]
        arguments = [*flags, *inputs, str(folder / "caller.c"), *LINK_FLAGS, "-o", str(folder / name)]
        outcome = compiler.run(toolchain.runner, arguments, Limits(MAX_COMPILE_SECONDS))
        if outcome.status != "ok":
            raise Uncallable(f"it does not build by itself ({first_error(outcome).split('): ')[-1]})")
        return str(folder / name)

    def run(*command: str) -> list[str]:
        limits = Limits(40 if command[1] == "check" else _TIMING_SECONDS)
        outcome = toolchain.runner.run(command, cwd=folder, limits=limits)
        return outcome.stdout.decode(errors="replace").splitlines() if outcome.status == "ok" else []

    def seconds(binary: str, sizes: Sequence[str]) -> float:
        try:
            return float(run(binary, "time", *sizes)[-1])
        except (IndexError, ValueError):
            return 0.0

    builds = [(text, flags) for flags in [CHECK_FLAGS, ()][: 1 + timed] for text in texts]
    old, new, *fast = toolchain.together([partial(build, *each, f"v{at}") for at, each in enumerate(builds)])
    expected = [line for line in run(old, "check", *_SEEDS) if not line.endswith("fails")]
    seeds = tuple(seed for seed in _SEEDS if any(line.startswith(f"{seed} ") for line in expected))
    if not seeds:
        raise Uncallable("the original fails on made-up arguments")
    same = run(new, "check", *seeds) == expected
    slowdown = None
    if same and fast and (sizes := _long_call(partial(seconds, fast[0]), caller.sizes)):
        rounds = [[seconds(binary, sizes) for binary in fast] for _ in range(3)]
        first, second = map(min, zip(*rounds, strict=True))
        slowdown = second / first if 0 < first < 1e6 and 0 < second < 1e6 else None
    return Comparison(texts[0], texts[1], seeds, same, slowdown)


def _long_call(seconds: "partial[float]", names: Sequence[str]) -> list[str] | None:
    """Sizes at which a call can be timed: all of them alike, or else the first alone large."""
    deadline = time.monotonic() + _TIMING_SECONDS
    for growing in ("*", *names[:1]):
        best, found = 0.0, []
        for power in range(4, 21, 2 if growing == "*" else 4):
            sizes = ["*=3", f"{growing}={1 << power}"]
            if time.monotonic() > deadline or not (took := seconds(sizes)):
                break
            best, found = took, sizes
            if took > _LONG_ENOUGH or not names:
                break
        if best > _TOO_SHORT:
            return found
    return None
