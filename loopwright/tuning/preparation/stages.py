"""One state of a function that rules are making portable: its obstacles, and the state after each action."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from loopwright.analysis.kernels import operations
from loopwright.analysis.nests import FoundNest, adjacent_runs, find_nests, join_nests
from loopwright.analysis.sets import TooHard
from loopwright.backends.c.fallbacks import without_fallbacks
from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import render
from loopwright.errors import InputError
from loopwright.frontend.c.locate import LoopNode, Loops
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.side_effects import calls_foreign_effects
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.measure.platforms.base import Platform
from loopwright.model.strategy.readiness import group_of
from loopwright.sandbox import Runner
from loopwright.search import moves
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.loops.fuse import Fuse
from loopwright.transform.loops.interchange import Interchange
from loopwright.transform.rules.abstraction import Abstraction, abstraction
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.registry import applicable, rules
from loopwright.transform.schedule import apply_step
from loopwright.transform.step import Step
from loopwright.tuning.candidates.ports.designs import portable_forms
from loopwright.tuning.candidates.ports.openmp import check_threadable
from loopwright.tuning.load_source import read_program
from loopwright.tuning.request import Request
from loopwright.tuning.tasks import TuningTask

_RESHAPING = (Interchange.name, Distribute.name, Fuse.name)
_WIDE = 32  # iterations that are worth sharing out
_OPPOSITES = {"lift", "lower"}  # each undoes the other, but under new names


def actions() -> list[str]:
    return [*rules(), *_RESHAPING]


class Stage:
    """The request's function, as its source now stands. Its lines are given as those of the user's file."""

    def __init__(
        self,
        request: Request,
        runner: Runner,
        lines: Sequence[int] | None = None,
        before: "tuple[Stage, Step] | None" = None,
        read: tuple[Program, list[FoundNest]] | None = None,
        for_gpu: bool = False,
    ) -> None:
        """`lines` has the user's number for each line. Raises Refusal or InputError for unreadable source.

        With `for_gpu`, what only a GPU's kernel can do is no obstacle.
        """
        self._for_gpu: bool = before[0]._for_gpu if before else for_gpu
        self.request, self._runner, self.before = request, runner, before
        self.program = read[0] if read else read_program(request, runner)
        (self.declaration,) = self.program.functions(request.options.function)
        self.lines = lines or range(1, len(request.source.splitlines()) + 2)
        nests = find_nests(self.program, [self.declaration], None, request.options.reassociate, self._for_gpu)
        self._all = read[1] if read else without_fallbacks(list(nests))
        loops = next((each.loops for each in self._all if each.loops), None)
        self.code = Code(loops or Loops(self.program, self.declaration))
        self._span: tuple[int, int] = before[0]._span if before else self._asked_lines()
        self.found = [each for each in self._all if self._asked(each.line)]
        self._obstacles: dict[str, list[tuple[FoundNest, Refusal]]] = {}
        # Actions keep to the nests that stand in these platforms' way; with none, they go anywhere.
        self.platforms: Sequence[Platform] = before[0].platforms if before else ()

    def line(self, line: int) -> int:
        return self.lines[min(line, len(self.lines)) - 1] if line > 0 else line

    def _asked_lines(self) -> tuple[int, int]:
        """With `--line`, the first and last lines of the outermost loop that holds that line."""
        if (line := self.request.options.line) is None:
            return 0, 1 << 30
        spans = (tuple(map(self.line, self.code.loops.lines(loop))) for loop in self.code.loops.inside())
        return next(((first, last) for first, last in spans if first <= line <= last), (0, 0))

    def _asked(self, line: int) -> bool:
        return self._span[0] <= self.line(line) <= self._span[1]

    @property
    def identity(self) -> bytes:
        return self.request.source

    @cached_property
    def abstraction(self) -> Abstraction:
        return abstraction(self.code, self._all)

    @property
    def path(self) -> "list[Stage]":
        return [*self.before[0].path, self] if self.before else [self]

    def obstacles(self, platform: Platform) -> list[tuple[FoundNest, Refusal]]:
        """The nests that cannot usefully be translated, each with its refusal, where a rule could help."""
        if platform.name not in self._obstacles:
            verdicts = ((f, self._refusal(f, platform)) for f in self.found if not self._lasting(f))
            self._obstacles[platform.name] = [(each, refusal) for each, refusal in verdicts if refusal]
        return self._obstacles[platform.name]

    def _refusal(self, found: FoundNest, platform: Platform) -> Refusal | None:
        if found.nest is None:
            return found.refusals[0]
        try:
            task = TuningTask.of(found, found.nest, self.request.options)
            if platform.name == "openmp":
                check_threadable(task)
            else:
                portable_forms(task, "lw_kernel", platform, plain=not self._for_gpu)
        except Refusal as refusal:
            return refusal
        return None if self._for_gpu or group_of(platform.name) == "fpga" else _too_narrow(found.nest)

    def _lasting(self, found: FoundNest) -> bool:
        """Whether the nest calls an external function with effects, which no rule can remove."""
        return found.node is None or calls_foreign_effects(self.code, found.node)

    @cached_property
    def _open_loops(self) -> list[LoopNode]:
        """The loops that actions may change. Only the first state asks the translators, which are slow."""
        labels = self.code.loops.labels
        if not self.platforms:
            return [loop for loop in labels if self._asked(self.code.line(loop))]
        start = self.path[0]
        blocked = {found.node for platform in self.platforms for found, _ in start.obstacles(platform)}
        spans = [tuple(map(start.line, start.code.loops.lines(loop))) for loop in blocked]
        return [loop for loop in labels if any(a <= self.line(self.code.line(loop)) <= b for a, b in spans)]

    def moves(self, action: str) -> "Iterator[Stage]":
        # A schedule has its rules first, and names the loops of a later step as the earlier ones left them.
        if self.before and self.before[1].name in _RESHAPING:
            return
        if any(stage.before and {stage.before[1].name, action} == _OPPOSITES for stage in self.path):
            return
        kind = rules().get(action)
        for step, source in applicable(self.code, kind, self._open_loops) if kind else self._reshaped(action):
            self._runner.check()
            with suppress(Refusal, InputError):
                lines = _followed(self.request.source, source, self.lines)
                yield Stage(replace(self.request, source=source), self._runner, lines, (self, step))

    def _reshaped(self, action: str) -> Iterator[tuple[Step, bytes]]:
        """Applies a loop transformation wherever it needs no guard, which would keep the old nest too.

        Other builds get the whole function's old body in the end.
        """
        for nest, step in self._reshapings(action):
            with suppress(Refusal):
                rewrite, _ = render(apply_step(step, nest)), self.code.build_tests  # which may refuse
                if not rewrite.guarded:
                    yield step, apply_rewrites(self.program.source, [replace(rewrite, analysed=False)])

    def _reshapings(self, action: str) -> Iterator[tuple[Nest, Step]]:
        own = [each for each in self.found if each.node in self._open_loops and not each.for_gpu]
        for nest in (each.nest for each in own if each.nest):
            if action == Interchange.name:
                pairs = (pair for band in moves.bands(nest) for pair in pairwise(band))
                yield from ((nest, Interchange((a.label, b.label))) for a, b in pairs)
            elif action == Distribute.name:
                yield from ((nest, Distribute(loop.label)) for loop in tree.loops(nest.body) if loop.body[1:])
        for a, b in (pair for row in adjacent_runs(own) for pair in pairwise(row) if action == Fuse.name):
            if both := join_nests([a, b]).nest:
                yield both, Fuse(a.label, b.label)


def _too_narrow(nest: Nest) -> Refusal | None:
    """The obstacle that keeps a nest's long loops serial, if only its short inner loops are parallel."""
    with suppress(Refusal, TooHard):
        long = [loop for loop in ir.loops(operations(nest).body) if (loop.range.most_trips or _WIDE) >= _WIDE]
        return None if any(loop.parallel for loop in long) or not long else long[0].obstacle
    return None


def _followed(old: bytes, new: bytes, lines: Sequence[int]) -> list[int]:
    """For each line of the new text, the user's line that it comes from."""
    before, after = ([line.strip() for line in text.splitlines()] for text in (old, new))
    found = []
    for _, start, end, first, last in difflib.SequenceMatcher(None, before, after).get_opcodes():
        for at in range(last - first):
            found.append(lines[min(start + at * (end - start) // (last - first), len(lines) - 1)])
    return found
