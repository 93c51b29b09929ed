"""The user's compiler and flags, and its verdict on a file."""

import os
import re
import shlex
import shutil
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from loopwright.errors import DISK_FULL, InputError
from loopwright.frontend.source.command_line import PREPROCESSING, for_this_machine, options
from loopwright.frontend.source.tokens import for_display
from loopwright.sandbox import Limits, Outcome, Runner

MAX_PREPROCESSED_BYTES = 64 << 20
_LIMITS = Limits(seconds=60, output_bytes=MAX_PREPROCESSED_BYTES)
LOCATED_ERROR = re.compile(r"^(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)$", re.MULTILINE)
_LINKING = ("-l", "-L", "-T", "-Wl,", "-Xlinker", "-static", "-rdynamic", "-pie", "-no-pie")
# Outputs, dependency files and reports belong to the user's build, not to ours.
_DROPPED = (
    "-o", "-x", "-M", "-Wa,", "-save-temps", "--save-temps", "-flto", "-shared", "-fdiagnostics",
    "-dependency-file", "--serialize-diagnostics", "-aux-info", "-dump", "-fdump-", "-fopt-info",
    "-ftime-trace", "-foptimization-record-", "-fsave-optimization-record", "-fcallgraph-info",
    "-fprofile-generate", "-fprofile-instr-generate", "-fprofile-dir", "-fprofile-note",
    "--coverage", "-coverage", "-ftest-coverage", "-fprofile-arcs", "-fstack-usage", "-gsplit-dwarf",
)  # fmt: skip
_LINKERS_REPORT = re.compile(r",--?(?:Map|dependency-file)[=,][^,]*")


@dataclass(frozen=True, slots=True)
class Compiler:
    command: tuple[str, ...]
    code_flags: tuple[str, ...]
    preprocessor_flags: tuple[str, ...]
    link_flags: tuple[str, ...]  # with any further source and object files
    cwd: Path
    warning_flags: tuple[str, ...] = ()  # for the check of a patched file alone

    @staticmethod
    def of(cc: str, cflags: str, cwd: Path, extra: Sequence[str] = ()) -> "Compiler":
        try:
            command = [cc] if shutil.which(cwd / cc) else shlex.split(cc)
            given = options([*shlex.split(cflags), *extra], cwd)
        except ValueError as error:
            raise InputError(f"cannot read the compiler's command line: {error}") from None
        if not command:
            raise InputError("the compiler's name is empty")
        code: list[str] = []
        preprocessing: list[str] = []
        linking: list[str] = []
        warning: list[str] = []
        for flag in given:
            word = flag[0]
            if word == "-include":
                # clang's driver would swap x.h for an x.h.pch beside it, which other flags cannot use.
                preprocessing += ["-Xpreprocessor", f"-include{flag[1]}"]
            elif word.startswith(PREPROCESSING):
                preprocessing += flag
            elif word.startswith(_LINKING) or word in ("-u", "-z") or not word.startswith("-"):
                if (word := _LINKERS_REPORT.sub("", word)) != "-Wl":
                    linking += [word, *flag[1:]]
            elif word.startswith(("-W", "-pedantic")) and not word.startswith("-Wa,"):
                warning += flag
            elif not word.startswith(_DROPPED) and word not in ("-c", "-S", "-E"):
                code += flag
        return Compiler(
            tuple(command), tuple(code), tuple(preprocessing), tuple(linking), cwd, tuple(warning)
        )

    def run(
        self, runner: Runner, arguments: Sequence[str], limits: Limits = _LIMITS, warnings: bool = False
    ) -> Outcome:
        argv = [
            *self.command,
            *for_this_machine(self.command, self.code_flags),
            *(self.warning_flags if warnings else ["-w"]),
            *arguments,
        ]
        try:
            outcome = runner.run(argv, cwd=self.cwd, limits=limits, env={"LC_ALL": "C"})
        except (FileNotFoundError, PermissionError):
            cause = f"the compiler '{self.command[0]}' was not found; install gcc or clang, or pass --cc"
            raise InputError(cause) from None
        # That is no verdict on the code, so it must not be taken for one.
        for number in DISK_FULL if outcome.status == "failed" else ():
            if os.strerror(number).encode() in outcome.stderr:
                raise OSError(number, os.strerror(number))
        return outcome

    def difference_from(self, other: "Compiler") -> str:
        """Tells this build from another, as in "with -DREAL=double"."""
        own, theirs = self._words(), other._words()
        added, removed = [w for w in own if w not in theirs], [w for w in theirs if w not in own]
        return (
            f"without {shlex.join(removed)}" if removed and not added else f"with {shlex.join(added or own)}"
        )

    def _words(self) -> list[str]:
        return [*self.command, *self.code_flags, *self.preprocessor_flags, *self.warning_flags]

    def switch(self, on: Sequence[str], off: Sequence[str], default: bool) -> bool:
        """Whether an option is on, the last flag that speaks of it winning."""
        return next((flag in on for flag in reversed(self.code_flags) if flag in (*on, *off)), default)

    @property
    def strict_aliasing(self) -> bool:
        return self.switch(["-fstrict-aliasing"], ["-fno-strict-aliasing"], True)

    @property
    def wraps(self) -> bool:
        return self.switch(["-fwrapv", "-fno-strict-overflow"], ["-fno-wrapv", "-fstrict-overflow"], False)


def first_error(outcome: Outcome) -> str:
    """The line of a failed build that says most."""
    if outcome.status == "exceeded":
        return f"it {outcome.describe()}"
    lines = outcome.stderr.decode(errors="replace").strip().splitlines()
    mentions = [line for line in lines if "error" in line.lower() or "undefined reference" in line]
    telling = iter([line for line in mentions if LOCATED_ERROR.match(line)] or mentions)
    return next(telling, lines[-1] if lines else f"it {outcome.describe()}").strip()


def preprocess(compiler: Compiler, runner: Runner, text: str, folder: Path, name: str, marker: str) -> str:
    """The output of `cc -E -dD`, once the compiler has accepted the text, which calls itself `marker`."""
    with runner.scratch() as scratch, ThreadPoolExecutor(1) as pool:
        copy = scratch / "loopwright-input.c"
        copy.write_bytes(text.encode("latin-1"))
        common = [*compiler.preprocessor_flags, "-iquote", str(folder), str(copy)]
        checked = pool.submit(compiler.run, runner, ["-fsyntax-only", *common])
        expanded = compiler.run(runner, ["-E", "-dD", *common])
        for outcome in (expanded, checked.result()):
            if outcome.status == "flooded":
                limit = MAX_PREPROCESSED_BYTES >> 20
                raise InputError(f"preprocessing gives more than the limit of {limit} MiB", name)
            if outcome.status != "ok":
                found = LOCATED_ERROR.search(outcome.stderr.decode(errors="replace"))
                if found is None:
                    raise InputError(f"the compiler failed: {first_error(outcome)}", name)
                header = os.path.normpath(found[1]).removeprefix(f"{compiler.cwd}/")
                file = name if found[1] in (marker, str(copy)) else header
                missing = "No such file" in found[3] or "file not found" in found[3]
                hint = "; name the header's folder with -I" if missing else ""
                if file == name and found[3].startswith("stray"):
                    hint = _odd_character(text.partition(f'"{marker}"\n')[2], int(found[2]))
                raise InputError(found[3] + hint, file, int(found[2]))
        return expanded.stdout.decode("latin-1")


def _odd_character(source: str, line: int) -> str:
    """gcc gives only the first byte of a no-break space or a curly quote, as pasted code often has."""
    written = for_display("".join(source.split("\n")[line - 1 : line]))
    odd = (letter for letter in written if not (letter.isascii() or letter.isalnum()))
    return next(
        (f"; the line has U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in odd), ""
    )
