"""Finds calls that can stand for a file's code, tests each against it, and writes the patch."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from loopwright.backends.c import Rewrite
from loopwright.backends.patch import unified_diff
from loopwright.frontend.compiler import first_error
from loopwright.frontend.program import Program
from loopwright.ir.refusal import Refusal
from loopwright.libraries.learned import Library, from_json
from loopwright.libraries.linking import NotInstalled
from loopwright.libraries.matching import Matcher, overlap
from loopwright.libraries.replacing import Match, with_includes
from loopwright.libraries.signatures import Signature
from loopwright.measure import units
from loopwright.measure.harness import Harness, RunFailed
from loopwright.measure.outputs import TOLERANCES, written_kinds
from loopwright.measure.toolchain import BuildFailed, OutOfTime, Toolchain, write_new
from loopwright.sandbox import Runner
from loopwright.tuning.opening import read_program
from loopwright.tuning.request import Request
from loopwright.tuning.subjects import Subject

FIRST_CALL_SECONDS = 300.0  # a device may compile its kernels
_WORK = 2e5  # statements, in the largest test
_LOADING = """
extern void *lw_open(const char *, int) __asm__("dlopen"), *lw_find(void *, const char *) __asm__("dlsym");
extern void loopwright_note(const char *, double);
"""


@dataclass(frozen=True, slots=True)
class CallReport:
    function: str
    arguments: dict[str, str]


@dataclass(frozen=True, slots=True)
class MatchReport:
    function: str
    line: int
    last_line: int
    library: str
    calls: tuple[CallReport, ...]
    guards: tuple[str, ...]
    problem: str | None  # why it is not offered; None once it has agreed with the original
    patched: bool = False


@dataclass(frozen=True, slots=True)
class Matched:
    matches: tuple[MatchReport, ...]
    patch: str
    flags: tuple[str, ...]  # that the patched file is built with
    notes: tuple[str, ...]
    rewritten: bytes


class Linker:
    """The libraries of one job, as its harness loads them."""

    def __init__(self, request: Request, program: Program, toolchain: Toolchain) -> None:
        self._request, self._program, self._toolchain = request, program, toolchain
        self._known = list(map(from_json, request.libraries))
        self._problems: dict[str, str | None] = {}

    def problem(self, library: Library) -> str | None:
        """Why it cannot be used here."""
        if library.name not in self._problems:
            try:
                library.linkage.build(
                    self._toolchain.runner, self._toolchain.folder / f"lw_{library.name}.so"
                )
                self._problems[library.name] = None
            except NotInstalled as reason:
                self._problems[library.name] = f"{library.name} cannot be linked here: {reason}"
        return self._problems[library.name]

    def library(self, name: str) -> Library:
        return next(each for each in self._known if each.name == name)

    def matcher(self, names: Iterable[str]) -> Matcher:
        request = self._request

        def read(source: bytes) -> Program:
            return read_program(replace(request, source=source), self._toolchain.runner)

        return Matcher(list(map(self.library, names)), self._known, read)

    def matches(self, names: Iterable[str]) -> list[Match]:
        options = self._request.options
        return self.matcher(names).matches(
            self._program, self._program.functions(options.function), options.line
        )

    def loaded(self, text: str, functions: Iterable[tuple[Library, Signature]], spying: bool = False) -> str:
        """The same text, with these functions looked up when it runs: two libraries may share their names."""
        lines = [_LOADING]
        for at, (library, signature) in enumerate({each[1].name: each for each in functions}.values()):
            self.problem(library)
            listed = ", ".join(
                each.type if each.passing == "value" else "const void *" for each in signature.parameters
            )
            pointer, found = (
                f"lw_function{at}",
                f'lw_find(lw_open("./lw_{library.name}.so", 2), "{signature.name}")',
            )
            called = f'(loopwright_note("called", 1), {pointer})' if spying else pointer
            lines += [f"static {signature.returns or 'void'} (*{pointer})({listed or 'void'});"]
            lines += [f"if (!{pointer}) *(void **)&{pointer} = {found};"]
            for name, value in {signature.name: called, **signature.constants}.items():
                lines += [f"#undef {name}\n#define {name} {value}"] * name.isidentifier()
        return "\n".join([*lines, text])

    def variant(self, matches: Sequence[Match], text: str, spying: bool = False) -> str:
        """`text` has these matches' rewrites in it."""
        inlined = [pair for match in matches for pair in match.inlined]
        called = [(call.library, call.signature) for match in matches for call in match.calls]
        # What was there before is still there, for where the guard fails, and is no sign of a new call.
        old = [pair for pair in inlined if all(pair[1].name != signature.name for _, signature in called)]
        return self.loaded(f"{{{self.loaded(text, called, spying).replace('lw_function', 'lw_new')}\n}}", old)

    def subject(self, match: Match, args: dict[str, int | float]) -> Subject:
        """Its nest's text is the user's own. Raises Refusal."""
        nest = match.found.nest
        assert nest is not None
        subject = Subject.of(match.found, nest, replace(self._request.options, args=args))
        text = self.loaded(match.site.text, match.inlined) if match.inlined else match.site.text
        return replace(subject, nest=replace(nest, site=replace(match.site, text=text)))

    def test(self, match: Match) -> str | None:
        """Runs it beside the original on random inputs, and says what is wrong if anything is."""
        tools, deadline, reached = self._toolchain, time.monotonic() + 4 * FIRST_CALL_SECONDS, False
        if problem := next(
            filter(None, map(self.problem, [match.library, *(e for e, _ in match.inlined)])), None
        ):
            return problem
        try:
            subject = self.subject(match, {})
            texts = [subject.nest.site.text, self.variant([match], match.rewrite().text, spying=True)]
            both = tools.library(units.nests_unit(subject.outline, texts), "quick", deadline)
            kinds = written_kinds(subject.nest, subject.outline)
            allowed = math.sqrt(max(TOLERANCES.get(kind, 0.0) for kind in kinds))
            for given in subject.generator.awkward(
                tools.library(subject.generator.source, "helper", deadline), _WORK
            ):
                harness = Harness(tools, given, {"exact": both.member(0)})
                try:
                    try:
                        harness.start(deadline, FIRST_CALL_SECONDS)
                    except RunFailed:
                        continue  # the original is not defined there
                    error = harness.check(both.member(1), "exact", kinds, FIRST_CALL_SECONDS, deadline)
                    if error is None or error > allowed:
                        return (
                            f"its output differs from the original's ({given.description or 'fixed sizes'})"
                        )
                    reached |= "called" in harness.notes(deadline)
                finally:
                    harness.close()
        except (Refusal, BuildFailed, RunFailed, OutOfTime) as failure:
            return f"it could not be run beside the original: {failure}"
        return None if reached else "no random input passed its guard, so it could not be tested"

    def patched(self, matches: Sequence[Match], others: Sequence[Rewrite] = ()) -> tuple[bytes, str | None]:
        """The whole file; or, with the reason, the file without these matches.

        A library's header may clash with the file's own names. Its functions are then declared at each call.
        """
        program, problem = self._program, None
        lacking = [
            m for m in matches if any(call.signature.name not in program.unit.declaring for call in m.calls)
        ]
        for include in (True, False) if matches else ():
            included = [
                m for m in lacking if m.library.linkage.header and (include or m.library.linkage.adapter)
            ]
            rewrites = [match.rewrite(match in included or match not in lacking) for match in matches]
            text = with_includes(
                program.source, [*rewrites, *others], [m.library.linkage.include for m in included]
            )
            if program.fragment or (problem := self._compiled(text, matches)) is None:
                return text, None
        return with_includes(program.source, others, ()), problem

    def _compiled(self, text: bytes, matches: Sequence[Match]) -> str | None:
        compiler, file = self._toolchain.compiler, self._toolchain.folder / "patched.c"
        write_new(file, text)
        own = [flag for match in matches for flag in match.library.linkage.compile_flags]
        arguments = [
            "-fsyntax-only",
            "-iquote",
            str(self._program.folder),
            *compiler.preprocessor_flags,
            *own,
            str(file),
        ]
        outcome = compiler.run(self._toolchain.runner, arguments)
        return (
            None
            if outcome.status == "ok"
            else f"The file would not compile with the calls: {first_error(outcome)}."
        )


def flags_of(matches: Iterable[Match]) -> tuple[str, ...]:
    linkages = [match.library.linkage for match in matches]
    return tuple(dict.fromkeys(flag for each in linkages for flag in (*each.compile_flags, *each.link_flags)))


def match_file(request: Request, names: Sequence[str], runner: Runner) -> Matched:
    """Where libraries compete for some code, the one that covers most is patched in, and then the first."""
    program = read_program(request, runner)
    with runner.scratch() as folder:
        toolchain = Toolchain(program.compiler, runner, folder, 1)
        linker = Linker(request, program, toolchain)
        matches = linker.matches(names)
        if matches:
            toolchain.build_harness()
        for library in {
            each.name: each for m in matches for each in (m.library, *(e for e, _ in m.inlined))
        }.values():
            linker.problem(library)  # before the tests run side by side
        problems = toolchain.together([partial(linker.test, match) for match in matches])
        chosen: list[Match] = []
        passed = (match for match, problem in zip(matches, problems, strict=True) if problem is None)
        for match in sorted(passed, key=lambda each: each.site.start - each.site.end):
            chosen += [match] * (not any(overlap(match.site, each.site) for each in chosen))
        text, problem = linker.patched(chosen)
    chosen = [] if problem else chosen
    reports = (
        _report(m, own, any(m is each for each in chosen)) for m, own in zip(matches, problems, strict=True)
    )
    patch = unified_diff(request.source, text, request.name)
    return Matched(tuple(reports), patch, flags_of(chosen), (problem,) if problem else (), text)


def _report(match: Match, problem: str | None, patched: bool) -> MatchReport:
    calls = tuple(
        CallReport(call.signature.name, own) for call, own in zip(match.calls, match.arguments(), strict=True)
    )
    site, guards = match.site, match.rewrite().guards
    return MatchReport(
        match.found.function, site.line, site.last_line, match.library.name, calls, guards, problem, patched
    )
