"""Confirms a server's patch in the user's program, which never leaves this machine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite, render
from loopwright.errors import InputError
from loopwright.ir.refusal import Refusal
from loopwright.measure.target import Target
from loopwright.measure.verdict import Verdict
from loopwright.transform.schedule import Schedule
from loopwright.tuning.driver import decide
from loopwright.tuning.program.capturing import Captured
from loopwright.tuning.program.confirmation import Confirmer
from loopwright.tuning.reports import apply_decision
from loopwright.tuning.result import Candidate, LoopReport
from loopwright.tuning.tasks import TuningTask


class NotConfirmed(Exception):
    """The message says why the server's figures stand unconfirmed."""


@dataclass(frozen=True, slots=True)
class Confirmed:
    loops: tuple[LoopReport, ...]
    rewritten: bytes  # without the patches that the program gains nothing from
    notes: tuple[str, ...]


def require_alike(server: Target, here: Target) -> None:
    """A timing here says nothing of a patch for another processor or compiler."""
    theirs, ours = (
        f"{each.cpu} ({each.march}) with {each.compiler} {each.compiler_version}" for each in (server, here)
    )
    if theirs != ours:
        raise NotConfirmed(f"the machines differ: the server's is {theirs}, and this one is {ours}")


def confirm_in_program(
    captured: Captured,
    loops: Sequence[LoopReport],
    patched: bytes,
    budget: float,
    progress: Callable[[str], None],
) -> Confirmed:
    """`loops` and `patched` are the server's answer to the inputs that were captured."""
    program, tasks = captured.program, {task.place: task for task in captured.tasks}
    winners = {at: tasks.get(loop.place) for at, loop in enumerate(loops) if loop.recommended}
    rewrites = {at: own for at, task in winners.items() if (own := _printed(task, loops[at]))}
    # Each nest needs a clock of its own, so the patch is made again here. It must be the very same.
    if apply_rewrites(program.source, rewrites.values()) != patched:
        raise NotConfirmed("it calls a library, or comes from another version of Loopwright")
    confirmer = Confirmer(captured.toolchain, program, captured.capturer, budget)
    claims = {
        at: (task, rewrites[at], loops[at].speedup)
        for at, task in winners.items()
        if task and at in rewrites and confirmer.reaches(task)
    }
    if not claims:
        raise NotConfirmed("the program did not reach the patched loops")
    progress("timing the program with and without the patch")
    allowance = confirmer.allowance([task for task, *_ in claims.values()], math.inf)
    verdicts, problem = confirmer.time_in_program(list(claims.values()), allowance)
    if not any(verdicts):
        raise NotConfirmed(problem)
    revised, notes = list(loops), []
    for at, verdict in zip(claims, verdicts, strict=True):
        if verdict:
            revised[at] = _judged(loops[at], verdict)
        else:
            notes.append(f"{loops[at].where}, was not timed in the program: {problem}.")
    kept = [rewrite for at, rewrite in rewrites.items() if revised[at].recommended]
    return Confirmed(_uncovered(revised), apply_rewrites(program.source, kept), tuple(notes))


def _printed(task: TuningTask | None, loop: LoopReport) -> Rewrite | None:
    if task is None:
        return None
    try:
        return render(Schedule.parse(loop.recommended or "").apply(task.nest))
    except (InputError, Refusal):
        return None


def _judged(loop: LoopReport, verdict: Verdict) -> LoopReport:
    """The other finalists were checked only on the server, so none takes the place of a winner that fails."""

    def retimed(winner: Candidate) -> Candidate:
        winner = replace(winner, measured=verdict.speedup, interval=verdict.interval)
        return replace(winner, status=verdict.status, detail=verdict.detail)

    candidates = tuple(retimed(c) if c.schedule == loop.recommended else c for c in loop.candidates)
    decision = decide(loop.recommended, verdict, "program", "the server's winner")
    return apply_decision(replace(loop, candidates=candidates), decision)


def _uncovered(loops: Sequence[LoopReport]) -> tuple[LoopReport, ...]:
    """Clears `part_of` in the parts of a run that has lost its patch."""
    patched = {(loop.function, loop.label) for loop in loops if loop.recommended}
    return tuple(
        replace(loop, part_of=None, reason="the patch that covered it was left out")
        if loop.part_of and (loop.function, loop.part_of) not in patched
        else loop
        for loop in loops
    )
