"""Compiles a patched file as each of the user's builds would, `-Werror` included, before it is written."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.compiler import Compiler, first_error
from loopwright.frontend.source.fragment import fragment_start, preprocessor_input
from loopwright.frontend.source.tokens import Source
from loopwright.sandbox import Limits, Runner

_LIMITS = Limits(seconds=300)
# With these, errors can come from passes after the parser, so the check has to generate code.
_LATE_ERRORS = ("-Werror", "-fopenmp")


class BuildCheck:
    def __init__(self, program: Program, runner: Runner) -> None:
        self._program, self._runner = program, runner
        self._errors: dict[tuple[Compiler, bytes], str | None] = {}

    def error(self, text: bytes, flags: Sequence[str] = ()) -> str | None:
        """The compiler's first error in a new text of the file, built with these extra preprocessor flags."""
        original = self._program.source.data
        for build in self._program.builds if text != original else ():
            own = build.compiler
            compiler = replace(own, preprocessor_flags=(*own.preprocessor_flags, *flags))
            error = self._compile(compiler, text)
            # Warnings that stop the original too, as a server's newer compiler may give, decide nothing.
            if error and self._compile(compiler, original):
                error = self._compile(replace(compiler, warning_flags=("-w",)), text)
            if error and build is self._program:
                return error
            if error:
                return f"{error} (in the build {own.difference_from(self._program.compiler)})"
        return None

    def error_with(self, rewrites: Iterable[Rewrite]) -> str | None:
        return self.error(apply_rewrites(self._program.source, rewrites))

    def _compile(self, compiler: Compiler, text: bytes) -> str | None:
        if (compiler, text) not in self._errors:
            self._errors[compiler, text] = self._run(compiler, self._whole_file(text))
        return self._errors[compiler, text]

    def _whole_file(self, text: bytes) -> bytes:
        """Wraps a bare loop in a function, with its statements starting where the original's do."""
        source = self._program.source
        if not self._program.fragment:
            return text
        return preprocessor_input(Source(text, source.name), fragment_start(source)).encode("latin-1")

    def _run(self, compiler: Compiler, text: bytes) -> str | None:
        flags, tokens = (*compiler.code_flags, *compiler.warning_flags), self._program.unit.tokens
        late = any(flag.startswith(_LATE_ERRORS) for flag in flags)
        late = late or any("diagnostic error" in token for token in tokens if token[0] == "#")
        with self._runner.scratch() as scratch:
            copy = scratch / "loopwright-input.c"
            copy.write_bytes(text)
            stage = ["-S", "-o", str(scratch / "output.s")] if late else ["-fsyntax-only"]
            arguments = [
                *compiler.preprocessor_flags,
                "-iquote",
                str(self._program.folder),
                *stage,
                str(copy),
            ]
            outcome = compiler.run(self._runner, arguments, _LIMITS, warnings=True)
        return None if outcome.status == "ok" else first_error(outcome).split("error: ", 1)[-1]


def unbuildable(what: str, error: str) -> str:
    return f"with your flags, the compiler rejects {what}: {error}"
