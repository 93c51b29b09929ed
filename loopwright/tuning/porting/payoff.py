"""Says whether a port pays, counting what only its first call does: opening a device, and compiling."""

import math
from collections.abc import Sequence

from loopwright.tuning.nest import MIN_GAIN
from loopwright.tuning.porting.outcome import Ported
from loopwright.tuning.result import LoopReport


def speedup(reports: Sequence[LoopReport], ported: Sequence[Ported]) -> float | None:
    """Of all the loops together; None where the port was not timed.

    Where the program's own calls were seen, their time includes the start, which all its loops share.
    """
    chosen = [report for report in reports if report.recommended]
    if any(report.speedup is None for report in chosen):
        return None
    after = sum((report.seconds or 0) / (report.speedup or 1) for report in reports)
    after += _startup(ported) if _in_program(ported) else 0
    return sum(report.seconds or 0 for report in reports) / after if after and chosen else 1.0


def verdict(ported: Sequence[Ported]) -> list[str]:
    """Sentences for the job's notes, and for the top of the folder's README."""
    chosen = [each.report for each in ported if each.region]
    gain = speedup(chosen, ported)
    if gain is None or not chosen:
        return []
    startup = _startup(ported)
    saved = sum((report.seconds or 0) * (1 - 1 / (report.speedup or 1)) for report in chosen)
    found = []
    if startup and saved > 0:
        unit = "times the calls that the program makes" if _in_program(ported) else "calls"
        needed = math.floor(startup / saved) + 1
        pays = f", so the port pays only from {needed:,} {unit}" if needed > 1 else ", which it makes up for"
        found.append(f"The first call takes {1e3 * startup:,.0f} ms longer, to start the device{pays}.")
    if gain < MIN_GAIN:
        found.append("On this machine and at these sizes the port is no faster, so keep the original.")
    elif _in_program(ported):
        found.append(f"Over the calls that the program makes, the ported loops are {gain:.2f}x as fast.")
    else:
        found.append(
            f"On made-up inputs, the ported loops are {gain:.2f}x as fast{' after that' * bool(found)}."
        )
    return found


def _startup(ported: Sequence[Ported]) -> float:
    return max((each.startup_seconds for each in ported if each.region), default=0.0)


def _in_program(ported: Sequence[Ported]) -> bool:
    return any(each.in_program for each in ported if each.region)
