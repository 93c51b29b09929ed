"""Finds calls that can stand for a file's code, tests each against it, and writes the patch."""

import math
import random
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from loopwright.backends.c.patch import apply_rewrites, unified_diff
from loopwright.backends.c.rewrite import Rewrite
from loopwright.errors import InputError
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.unit import Declaration
from loopwright.ir.refusal import Refusal
from loopwright.libraries.learned import Library, from_json
from loopwright.libraries.matching import batches, headers
from loopwright.libraries.matching.finding import Matcher, overlap
from loopwright.libraries.matching.replacing import Match, Offer
from loopwright.libraries.spec.linking import NotInstalled
from loopwright.libraries.spec.signatures import Signature
from loopwright.measure.build.toolchain import BuildFailed, OutOfTime, Toolchain
from loopwright.measure.build.toolchain import Library as Binary
from loopwright.measure.check.outputs import TOLERANCES, written_kinds
from loopwright.measure.harness import Harness, Input, RunFailed
from loopwright.sandbox import Runner
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.load_source import read_program
from loopwright.tuning.parallel_map import parallel_map
from loopwright.tuning.request import Request
from loopwright.tuning.tasks import TuningTask

FIRST_CALL_SECONDS = 300.0  # a device may compile its kernels
_WORK = 2e5  # statements, in the largest test
_BATCH, _FURTHER = 16, 12
_NOT_RUN = "it could not be run beside the original"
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
    """The libraries of one job, as its harness loads them. Their code runs only in a sandbox."""

    def __init__(self, request: Request, program: Program, toolchain: Toolchain) -> None:
        self._request, self._program, self._toolchain = request, program, toolchain
        self._known = list(map(from_json, request.libraries))
        self._problems: dict[str, str | None] = {}
        toolchain.harness_runner = self._sandbox(toolchain.folder)

    def _sandbox(self, folder: Path) -> Runner:
        if self._toolchain.runner.confined:
            return self._toolchain.runner
        readable = (name for library in self._known for name in library.linkage.folders)
        return self._request.confinement.sandbox(folder, readable)

    def problem(self, library: Library) -> str | None:
        """Links a library. Returns why it cannot be used here, or None."""
        if library.name not in self._problems:
            # A library's flags can make the compiler run anything, so it is linked in its own sandbox.
            linked = self._toolchain.subfolder() / f"lw_{library.name}.so"
            try:
                library.linkage.build(self._sandbox(linked.parent), linked)
                linked.replace(self._toolchain.folder / linked.name)
                self._problems[library.name] = None
            except (NotInstalled, FileNotFoundError) as reason:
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
        """A library rounds in its own way, so only functions whose sums may be reordered are looked at."""
        options, program = self._request.options, self._program
        functions = program.functions(options.function)
        relaxed = [each for each in functions if options.reassociate or program.semantics(each).reassociates]
        if functions and not relaxed:
            cause = "the flags or pragmas forbid reordering sums, so --library needs --reassociate"
            raise InputError(cause, program.source.name)
        return self.matcher(names).matches(program, relaxed, options.line)

    def loaded(self, text: str, functions: Iterable[tuple[Library, Signature]], spying: bool = False) -> str:
        """Makes the text look these functions up at run time, since libraries may share names."""
        lines = [_LOADING]
        for at, (library, signature) in enumerate({each[1].name: each for each in functions}.values()):
            self.problem(library)
            listed = ", ".join(
                each.type if each.passing == "value" else "const void *" for each in signature.parameters
            )
            pointer = f"lw_function{at}"
            found = f'lw_find(lw_open("./lw_{library.name}.so", 2), "{signature.name}")'
            called = f'(loopwright_note("called", 1), {pointer})' if spying else pointer
            lines += [f"static {signature.returns or 'void'} (*{pointer})({listed or 'void'});"]
            lines += [f"if (!{pointer}) *(void **)&{pointer} = {found};"]
            for name, value in {signature.name: called, **signature.constants}.items():
                if name.isidentifier():
                    lines.append(f"#undef {name}\n#define {name} {value}")
        return "\n".join([*lines, text])

    def variant(self, matches: Sequence[Match], text: str, spying: bool = False) -> str:
        """The code to time for `text`, which contains these matches' rewrites."""
        inlined = [pair for match in matches for pair in match.inlined]
        called = [(call.library, call.signature) for match in matches for call in match.calls]
        # What was there before is still there, for where the guard fails, and is no sign of a new call.
        old = [pair for pair in inlined if all(pair[1].name != signature.name for _, signature in called)]
        return self.loaded(f"{{{self.loaded(text, called, spying).replace('lw_function', 'lw_new')}\n}}", old)

    def task(self, match: Match, args: dict[str, int | float]) -> TuningTask:
        """A task for the matched code, with the user's own text as its nest. Raises Refusal."""
        nest = match.found.nest
        assert nest is not None
        task = TuningTask.of(match.found, nest, replace(self._request.options, args=args))
        text = self.loaded(match.site.text, match.inlined) if match.inlined else match.site.text
        return replace(task, nest=replace(nest, site=replace(match.site, text=text)))

    def tests(self, matches: Sequence[Match]) -> list[str | None]:
        """Runs each match beside its original on random inputs, and returns each one's problem or None."""
        tools = self._toolchain
        problems: dict[Match, str | None] = {}
        ready: dict[Match, tuple[TuningTask, str]] = {}
        for match in matches:
            used = [match.library, *(library for library, _ in match.inlined)]
            problems[match] = next(filter(None, map(self.problem, used)), None)
            try:
                task = self.task(match, {})
                new = self.variant([match], match.rewrite(spoiling=True).text, spying=True)
                source = batches.unit(task.outline, task.generator.source, task.nest.site.text, new)
                if not problems[match]:
                    ready[match] = task, source
            except Refusal as refusal:
                problems[match] = f"{_NOT_RUN}: {refusal}"
        sources = [source for _, source in ready.values()]
        builds: list[Callable[[], list[batches.Built | BuildFailed]]] = [
            partial(batches.build, tools, sources[at : at + _BATCH]) for at in range(0, len(ready), _BATCH)
        ]
        built = [each for own in tools.together([*builds, self._harness]) for each in own] if ready else []
        runs = (partial(self._run, task, own) for (task, _), own in zip(ready.values(), built, strict=True))
        return list((problems | dict(zip(ready, tools.together(list(runs)), strict=True))).values())

    def _harness(self) -> list[batches.Built | BuildFailed]:
        if not (self._toolchain.folder / "harness").exists():
            self._toolchain.build_harness()
        return []

    def _run(self, task: TuningTask, built: batches.Built | BuildFailed) -> str | None:
        if isinstance(built, BuildFailed):
            return f"{_NOT_RUN}: {built}"
        deadline, reached = time.monotonic() + 4 * FIRST_CALL_SECONDS, False
        kinds = written_kinds(task.nest, task.outline)
        usual = task.generator.awkward(built.setup, _WORK)
        allowed = math.sqrt(max(TOLERANCES.get(kind, 0.0) for kind in kinds))
        for at, given in enumerate(chain(usual, _further(task, built.setup))):
            if reached and at >= len(usual):
                break
            try:
                with closing(Harness(self._toolchain, given, {"exact": built.original})) as harness:
                    try:
                        harness.start(deadline, FIRST_CALL_SECONDS)
                    except RunFailed:
                        continue  # the original is not defined there
                    error = harness.check(built.patched, "exact", kinds, FIRST_CALL_SECONDS, deadline)
                    if error is None or error > allowed:
                        return f"its output differs from the original's ({given.sizes})"
                    reached |= "called" in harness.notes(deadline)
            except (RunFailed, OutOfTime) as failure:
                return f"{_NOT_RUN}: {failure}"
        return None if reached else "no random input passed its guard, so it could not be tested"

    def patched(self, offers: Sequence[Offer], others: Sequence[Rewrite] = ()) -> tuple[bytes, str | None]:
        """Returns the file with the offers' calls; or the file without them, and the reason.

        A library's header may clash with the file's own names. Its functions are then declared at each call.
        """
        source, fragment, problem = self._program.source, self._program.fragment, None
        check = BuildCheck(self._program, self._toolchain.runner)
        first = min((each.site.start for each in (*others, *(offer.bare for offer in offers))), default=0)
        lacking = tuple(offer for offer in offers if offer.headed)
        adapters = tuple(offer for offer in lacking if offer.linkage.adapter)
        for included in dict.fromkeys([lacking, adapters]) if offers else ():
            rewrites = [o.headed if o.headed and o in included else o.bare for o in offers]
            text, includes = (
                apply_rewrites(source, [*rewrites, *others]),
                [o.linkage.include for o in included],
            )
            try:
                if includes := list(dict.fromkeys(includes)):
                    read = partial(self._read, _compile_flags(included))
                    at = 0 if fragment else headers.place_for(includes, self._program, first, read)
                    text = headers.insert_lines(source, text, at, includes)
                problem = None if fragment else check.error(text, _compile_flags(offers))
                # Unlike the file's own default, `-DN=100` reaches the header, where `N` may be a parameter.
                options = self._program.configurations.macros.defaults_as_options()
                avoidable = any(not offer.linkage.adapter for offer in included)
                if options and avoidable and not (problem or fragment):
                    problem = check.error(text, [*_compile_flags(offers), *options])
                if problem is None:
                    return text, None
            except InputError as error:
                problem = error.cause
        return apply_rewrites(
            source, others
        ), problem and f"The file would not compile with the calls: {problem}."

    def _read(self, flags: Sequence[str], text: bytes) -> Program:
        own = self._program
        compiler = replace(own.compiler, preprocessor_flags=(*own.compiler.preprocessor_flags, *flags))
        return Program(text, own.source.name, own.folder, compiler, self._toolchain.runner)


def _further(task: TuningTask, setup: Binary) -> Iterator[Input]:
    """Inputs of other small sizes and offsets, for a guard that the usual inputs fail."""
    generator, chance = task.generator, random.Random(2)
    for seed in range(_FURTHER):
        if generator.any_sizes.natural(values := generator.any_sizes.at(3 + seed, chance)):
            yield generator.input(setup, values, seed, seed % 2 == 1)


def _compile_flags(offers: Iterable[Offer]) -> list[str]:
    return list(dict.fromkeys(flag for offer in offers for flag in offer.linkage.compile_flags))


def flags_of(offers: Iterable[Offer]) -> tuple[str, ...]:
    linkages = dict.fromkeys(offer.linkage for offer in offers)
    return tuple(flag for each in linkages for flag in (*each.compile_flags, *each.link_flags))


def match_file(request: Request, names: Sequence[str], runner: Runner) -> Matched:
    """Patches library calls into a file.

    Of competing matches the largest wins, and then the first library.
    """
    program = read_program(request, runner)
    with runner.scratch() as folder:

        def linker() -> Linker:
            own = Path(tempfile.mkdtemp(dir=folder))  # each process builds in its own
            return Linker(request, program, Toolchain(program.compiler, runner, own, 1))

        def tested(functions: Sequence[Declaration]) -> list[tuple[MatchReport, Offer]]:
            matches = (own := linker()).matcher(names).matches(program, functions, request.options.line)
            return [
                (_report(m, problem), m.offer())
                for m, problem in zip(matches, own.tests(matches), strict=True)
            ]

        found = parallel_map(tested, program.functions(request.options.function))
        chosen: list[Offer] = []
        passed = (offer for report, offer in found if report.problem is None)
        for offer in sorted(passed, key=lambda each: each.bare.site.start - each.bare.site.end):
            if not any(overlap(offer.bare.site, each.bare.site) for each in chosen):
                chosen.append(offer)
        text, problem = linker().patched(chosen)
    chosen = [] if problem else chosen
    reports = tuple(replace(report, patched=offer in chosen) for report, offer in found)
    patch = unified_diff(request.source, text, request.name)
    return Matched(reports, patch, flags_of(chosen), (problem,) if problem else (), text)


def _report(match: Match, problem: str | None) -> MatchReport:
    calls = tuple(
        CallReport(call.signature.name, own) for call, own in zip(match.calls, match.arguments(), strict=True)
    )
    site, guards = match.site, match.rewrite().guards
    return MatchReport(
        match.found.function, site.line, site.last_line, match.library.name, calls, guards, problem
    )
