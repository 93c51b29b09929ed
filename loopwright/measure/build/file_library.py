"""Builds a whole file as a library for the harness, with stubs in place of calls that act on the world."""

import re
from functools import cached_property
from itertools import count
from pathlib import Path

from loopwright.frontend.c.program import Program
from loopwright.frontend.source.pure_functions import PURE
from loopwright.measure.build.toolchain import (
    Library,
    Toolchain,
    build_limits,
    build_output,
)

# These touch nothing outside the process. `abort` and `exit` report a function's failed checks.
_HARMLESS = re.compile(
    r"(__)?(mem(cpy|move|set|cmp|chr|pcpy)|b(cmp|zero|copy)|st[rp]n?(len|cpy|cmp|cat|dup)|strr?chr|v?sn?printf)(_chk)?"
    r"|[mc]alloc|realloc|free|aligned_alloc|(posix_)?memalign|qsort|bsearch|l?l?div"
    r"|s?rand(om|_r)?|[delms]rand48|time|clock|clock_gettime|gettimeofday|pthread_(mutex|spin|rwlock)_\w+"
    r"|abort|_?exit|__assert_fail|__errno_location|__ctype_\w+|to(low|upp)er|omp_\w+|loopwright_\w+"
)
_MATHEMATICAL = re.compile(r"/(c?mathcalls[\w-]*|math|complex|fenv)\.h$")  # of a header's path
# The compiler may add calls of these.
_PRINTING = re.compile(r"(__)?f?(puts|putc|putchar|fwrite|printf)(_chk|_unlocked)?")
_CLOCKS_OWN = ("open", "close", "mmap")  # see clocks.h
_STUBS = {"pointer": "loopwright_no_pointer", "float": "loopwright_no_real"}


class FileLibraries:
    """A function is called on made-up arguments here, so it must not reach `unlink`, `system` or their like.

    The stubs are put in by the linker, so the compiler sees the calls that it sees in the user's build.
    """

    def __init__(self, toolchain: Toolchain, program: Program) -> None:
        self._toolchain, self._program = toolchain, program
        self._folder, self._numbers = toolchain.subfolder(), count()

    def compile(self, source: bytes, deadline: float) -> Path:
        """The source must end with the text of `entry_point`, which defines the stubs."""
        unit, toolchain = self._folder / f"file{next(self._numbers)}.c", self._toolchain

        flags = ["-fPIC", "-fno-semantic-interposition", "-pipe", '-DLOOPWRIGHT_UNWRAPPED="__real_"']
        found = ["-iquote", str(self._program.folder), *toolchain.compiler.preprocessor_flags]
        toolchain.compile(
            unit, source, [*flags, *found, "-c", str(unit), "-o", str(unit.with_suffix(".o"))], deadline
        )
        return unit.with_suffix(".o")

    def link(self, compiled: Path, runtime: Library, deadline: float) -> Library:
        toolchain, library, limits = self._toolchain, compiled.with_suffix(".so"), build_limits(deadline)
        folder, undefined = toolchain.folder, ["env", "LC_ALL=C", "nm", "-uP", str(compiled)]
        listing = build_output(toolchain.runner.run(undefined, cwd=folder, limits=limits), limits)
        rows = (line.split() for line in listing.decode("latin-1").splitlines())
        stubbed = {name for name, *_ in rows if self._needs_stub(name)}.union(_CLOCKS_OWN)
        stubs = [f"-Wl,--wrap={name},--defsym=__wrap_{name}={self._stub(name)}" for name in sorted(stubbed)]
        linking = ["-shared", "-nostartfiles", "-s", "-Wl,-Bsymbolic,--build-id=none,-z,norelro", "-lm"]
        arguments = [str(compiled), str(folder / runtime.name), *stubs, *linking, "-o", str(library)]
        limits = build_limits(deadline)
        build_output(toolchain.compiler.run(toolchain.runner, arguments, limits), limits)
        compiled.unlink(missing_ok=True)
        return Library.read(folder, str(library.relative_to(folder)))

    @cached_property
    def _written(self) -> set[str]:
        """Every name in the file and its headers. A string may be the name that `asm` gives a function."""
        return {token.strip('"') for token in self._program.unit.tokens}

    def _needs_stub(self, name: str) -> bool:
        """A name that is written nowhere is one of the compiler's own helpers, such as `__muldc3`."""
        unit = self._program.unit
        headers = (unit.place(declaration.start)[0] for declaration in unit.declaring.get(name, ()))
        if name in PURE or _HARMLESS.fullmatch(name) or any(map(_MATHEMATICAL.search, headers)):
            return False
        return bool({name, f"__builtin_{name}"} & self._written or _PRINTING.fullmatch(name))

    def _stub(self, name: str) -> str:
        declared = self._program.scope.find(name)
        return _STUBS.get(declared.type.element.kind if declared else "", "loopwright_no_integer")
