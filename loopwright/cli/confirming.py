"""The last step of `tune --server`: timing the server's patch in the user's own program."""

from dataclasses import replace

from loopwright.cli.answer import Answer, patch_text
from loopwright.cli.output import times, with_place
from loopwright.measure import records
from loopwright.sandbox import Runner
from loopwright.service.history import evidence
from loopwright.tuning import payoff
from loopwright.tuning.load_source import target_of
from loopwright.tuning.observer import Observer
from loopwright.tuning.program import server_patch
from loopwright.tuning.program.capturing import Captured
from loopwright.tuning.request import Request
from loopwright.tuning.result import LoopReport, Target


def confirm_here(
    answer: Answer, here: Request, captured: Captured, runner: Runner, observer: Observer
) -> Answer:
    """Replaces the answer's figures with local ones. `here` is the request as this machine compiles it."""
    job = answer.document
    assert answer.rewritten is not None
    try:
        machine, loops = _read(answer)
        server_patch.require_alike(machine, target_of(here, captured.program, runner))
        confirmed = server_patch.confirm_in_program(
            captured, loops, answer.rewritten, here.options.seconds, lambda step: observer.progressed(1, step)
        )
    except server_patch.NotConfirmed as reason:
        note = f"The patch was not timed in your program, since {reason}."
        return replace(answer, document=job | {"notes": [*job["notes"], note]})
    outdated = {old.rounding for old, new in zip(loops, confirmed.loops, strict=True) if not new.recommended}
    theirs = with_place(times(job["speedup"]), job)
    notes = [
        *(note for note in job["notes"] if note not in outdated),
        *confirmed.notes,
        f"The patch was timed again here, in your program. The server's history keeps its own {theirs}.",
    ]
    if answer.assembly and confirmed.rewritten != answer.rewritten:
        notes.append("The reordered assembly is left out, since it holds a patch that was left out.")
        answer = replace(answer, assembly=None)
    speedup = payoff.speedup(confirmed.loops)
    changes = {
        "speedup": speedup,
        **evidence.of_loops(confirmed.loops, is_unmeasured=speedup is None),
        "patch": patch_text(here, confirmed.rewritten),
        "loops": [old | records.to_json(new) for old, new in zip(job["loops"], confirmed.loops, strict=True)],
        "notes": notes,
    }
    return replace(answer, document=job | changes, rewritten=confirmed.rewritten)


def _read(answer: Answer) -> tuple[Target, list[LoopReport]]:
    job = answer.document
    try:
        loops = [records.from_json(LoopReport, loop) for loop in job["loops"]]
        return records.from_json(Target, job["machine"]), loops
    except ValueError:
        raise server_patch.NotConfirmed("it comes from another version of Loopwright") from None
