"""Says what a job's loops gain together, counting what only a first call does, such as opening a device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.measure.timing.paired_timing import MIN_GAIN
from loopwright.tuning.result import LoopReport

_NOTABLE = 0.1  # of what the calls save: a cheaper start is not worth a sentence


@dataclass(frozen=True, slots=True)
class Startup:
    """The time by which a first call exceeds later ones. All the loops of a program pay it once."""

    seconds: float = 0.0
    purpose: str = ""  # "start the device"
    in_program: bool = False  # the loops' seconds are those of all the calls that the program makes


def speedup(reports: Sequence[LoopReport], start: Startup | None = None) -> float | None:
    """The speedup of all the loops together; None if none was measured, or if a recommended one was not."""
    timed = [report for report in reports if report.speedup is not None]
    if not timed or any(report.recommended and report.speedup is None for report in reports):
        return None
    after = sum((report.seconds or 0) / (report.speedup or 1) for report in reports)
    after += start.seconds if start and start.in_program else 0
    return sum(report.seconds or 0 for report in reports) / after if after else 1.0


def first_call(chosen: Sequence[LoopReport], start: Startup, noun: str) -> list[str]:
    """A sentence on the number of calls from which the patch or the port pays, if its start matters."""
    saved = sum((report.seconds or 0) * (1 - 1 / (report.speedup or 1)) for report in chosen)
    if saved <= 0 or start.seconds <= _NOTABLE * saved:
        return []
    unit = "times the calls that the program makes" if start.in_program else "calls"
    needed = math.floor(start.seconds / saved) + 1
    pays = f", so the {noun} pays only from {needed:,} {unit}" if needed > 1 else ", which it makes up for"
    longer = f"{1e3 * start.seconds:,.{0 if start.seconds >= 0.01 else 2}f} ms longer"
    return [f"The first call takes {longer}, to {start.purpose}{pays}."]


def verdict(chosen: Sequence[LoopReport], start: Startup) -> list[str]:
    """Sentences on a port, for the job's notes and for the top of the folder's README."""
    gain = speedup(chosen, start)
    if gain is None:
        return []
    found = first_call(chosen, start, "port")
    if gain < MIN_GAIN:
        found.append("On this machine and at these sizes the port is no faster, so keep the original.")
    elif start.in_program:
        found.append(f"Over the calls that the program makes, the ported loops are {gain:.2f}x as fast.")
    else:
        after = " after that" if found else ""
        found.append(f"On made-up inputs, the ported loops are {gain:.2f}x as fast{after}.")
    return found
