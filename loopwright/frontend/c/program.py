"""A source file, preprocessed by the user's compiler and ready for its functions to be read."""

import difflib
import operator
import os
import sys
from collections.abc import Sequence
from functools import cached_property, partial, reduce
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.c.build_tests import BuildTests
from loopwright.frontend.c.declarations import FileScope
from loopwright.frontend.c.function import Function
from loopwright.frontend.lower.helpers import Definitions
from loopwright.frontend.lower.purity import Purity
from loopwright.frontend.source.compiler import Compiler, preprocess
from loopwright.frontend.source.conditionals import Configurations
from loopwright.frontend.source.dialect import KEYWORDS
from loopwright.frontend.source.fragment import fragment_start, preprocessor_input
from loopwright.frontend.source.semantics import Semantics, SemanticsReader
from loopwright.frontend.source.tokens import MAX_SOURCE_BYTES, Source, for_display, is_name
from loopwright.frontend.source.unit import MAIN, Declaration, Unit
from loopwright.sandbox import Limits, Runner

# The parser and the passes after it recurse over expressions and statements.
_RECURSION_LIMIT = 12_000


class Program:
    def __init__(
        self,
        data: bytes,
        name: str,
        folder: Path,
        compiler: Compiler,
        runner: Runner,
        other_builds: Sequence[Compiler] = (),
    ) -> None:
        """`other_builds` compile the same file in other ways. A rewrite has to hold for them too."""
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        self.source, self.folder, self.compiler = Source(data, name), folder, compiler
        self.fragment = False  # a bare loop with its declarations
        self.unit = Unit(self._preprocessed(runner), name)
        sizes = [self.unit.predefined(f"__SIZEOF_{kind}__") for kind in ("INT", "LONG", "POINTER")]
        if sizes != ["4", "8", "8"]:
            raise InputError("only 64-bit targets are supported, with gcc or clang", name)
        self.scope = FileScope(self.unit, self.source)
        headers, starts = self._headers(runner)
        self.configurations = Configurations(self.source, self.unit, headers)
        self.build_tests = BuildTests(self.scope, self.configurations.macros, headers, starts)
        shared = bool(self.unit.predefined("__PIC__")) and not self.unit.predefined("__PIE__")
        self.interposable = shared and compiler.switch(
            ["-fsemantic-interposition"], ["-fno-semantic-interposition"], True
        )
        read = partial(Function, self.scope)
        self.definitions = Definitions(self.unit, self.source, self.configurations, self.interposable, read)
        self.purity = Purity(self.definitions)
        self._semantics_reader = SemanticsReader(self.unit, compiler, runner)
        self._semantics: dict[Declaration, Semantics] = {}
        self.builds = [self]  # the file as each build reads it; all of them share this list
        for other in other_builds:
            try:
                self.builds.append(Program(data, name, folder, other, runner))
            except InputError as error:
                cause = f"in the build {other.difference_from(compiler)}: {error.cause}"
                raise InputError(cause, error.file, error.line) from None
            self.builds[-1].builds = self.builds
            # A debug build keeps its assertions in the new loops. They do not hold the release build back.
            self.builds[-1].purity.assertions_hold = "NDEBUG" in self.unit.macros.history

    def _preprocessed(self, runner: Runner) -> str:
        source = self.source

        def run(start: int | None) -> str:
            return preprocess(
                self.compiler, runner, preprocessor_input(source, start), self.folder, source.name, MAIN
            )

        # Macros and `#if` can make a whole file look like a bare loop, so the compiler decides.
        try:
            return run(None)
        except InputError:
            if (start := fragment_start(source)) is None:
                raise
        self.fragment = True
        try:
            return run(start)
        except InputError as error:
            if error.file != "<wrapper>":
                raise
            raise InputError(error.cause, source.name, source.line(len(source.text) - 1)) from None

    def _headers(self, runner: Runner) -> tuple[Source | None, dict[str, int]]:
        """The user's own headers as one text, and the line before each of them.

        A source can name any path, so they are read in the sandbox.
        """
        if not self.unit.headers:
            return None, {}
        paths = (os.fsdecode(path.encode("latin-1")) for path in self.unit.headers)
        limits = Limits(seconds=60, output_bytes=4 * MAX_SOURCE_BYTES)  # each line comes with its path
        listing = runner.run(["grep", "-aHZ", "", "--", *paths], cwd=self.compiler.cwd, limits=limits).stdout
        lines, starts = [b";"], dict[str, int]()
        for path, _, line in (each.partition(b"\0") for each in listing.removesuffix(b"\n").split(b"\n")):
            starts.setdefault(path.decode("latin-1"), len(lines))
            lines.append(line.replace(b"\0", b""))
        return Source(b"\n".join(lines)[:MAX_SOURCE_BYTES], self.source.name), starts

    def functions(self, wanted: str | None = None) -> list[Declaration]:
        """The definitions in the file itself, or just the one with this name."""
        defined = [
            found
            for found in self.unit.declarations
            if found.body is not None and found.names and self.unit.place(found.end)[0] in (MAIN, "<wrapper>")
        ]
        if wanted is None:
            return defined
        names = [for_display(found.names[-1]) for found in defined]
        if wanted not in names:
            close = difflib.get_close_matches(wanted, names, 5) or names[:8]
            known = f"; it has {', '.join(close)}" if close else ""
            raise InputError(f"no function '{wanted}' is defined in this file{known}", self.source.name)
        return [defined[names.index(wanted)]]

    def lines(self, function: Declaration) -> tuple[int, int]:
        if self.unit.place(function.end)[0] != MAIN:
            return 1, self.source.line(len(self.source.text))
        return self.unit.line(function.start), self.unit.line(function.end)

    def counterparts(self, function: Declaration) -> list[tuple["Program", Declaration]]:
        """The function in each other build that has it. It is found by its lines: a macro may name it."""
        first, last = self.lines(function)
        found = []
        for build in (each for each in self.builds if each is not self):
            spans = ((each, build.lines(each)) for each in build.functions())
            overlapping = [each for each, (start, end) in spans if start <= last and first <= end]
            same_name = [each for each in overlapping if each.names[-1:] == function.names[-1:]]
            found += [(build, each) for each in same_name or overlapping]
        return found

    def semantics(self, function: Declaration) -> Semantics:
        """What holds for the function in every build."""
        if function not in self._semantics:
            readings = [(self, function), *self.counterparts(function)]
            each_build = (
                build._semantics_reader.of(each, build.configurations.hidden_pragmas(each))
                for build, each in readings
            )
            self._semantics[function] = reduce(operator.and_, each_build)
        return self._semantics[function]

    def address_type(self, position: int) -> str:
        for name in ("uintptr_t", "size_t"):
            if any(found.typedef and found.end < position for found in self.unit.declaring.get(name, ())):
                return name
        return "unsigned long"

    @cached_property
    def names(self) -> frozenset[str]:
        """Every name that means something somewhere in the file, in any build."""
        in_directives = (word for directive in self.source.directives for word in directive.words)
        words = {
            *self.source.tokens,
            *in_directives,
            *(name for build in self.builds for name in (*build.unit.declaring, *build.unit.macros.history)),
            *KEYWORDS,
        }
        return frozenset(filter(is_name, words))
