"""Compares the children of a job over several targets. Only measured seconds are ever ranked."""

from collections.abc import Sequence

from loopwright.service.json_values import Json

_LEAST_CERTAIN_FIRST = ("estimated", "simulated", "measured")


def timings(loops: Sequence[Json]) -> Json:
    """A child job's seconds, and their basis. Of a port's several platforms, the most certain counts."""
    flows = dict.fromkeys(loop["platform"] for loop in loops if loop.get("platform"))
    each = [_timings([loop for loop in loops if loop.get("platform") == flow]) for flow in flows]
    ranks = (None, *_LEAST_CERTAIN_FIRST)
    return max(
        each, key=lambda row: (bool(row["device"]), ranks.index(row["basis"])), default=_timings(loops)
    )


def _timings(loops: Sequence[Json]) -> Json:
    timed = [loop for loop in loops if loop["seconds"]]
    figures = [_figures(loop) if loop.get("platform") else {} for loop in timed]
    tuned = [_tuned_seconds(loop, own) for loop, own in zip(timed, figures, strict=True)]
    # The program's own times say nothing of a target on which no variant was timed.
    tried = any(loop["speedup"] or loop["recommended"] for loop in timed)
    known = tried and None not in tuned
    bases = {own.get("basis", "measured") for own in figures}
    return {
        "seconds": sum(loop["seconds"] for loop in timed) or None,
        "tuned_seconds": sum(filter(None, tuned)) if known else None,
        "basis": min(bases, key=_LEAST_CERTAIN_FIRST.index) if known else None,
        "device": next((own["device"] for own in figures if own), None),
        "inputs": [f"{loop['function']}:{loop['line']}: {loop['inputs']}" for loop in timed],
    }


def _figures(loop: Json) -> Json:
    chosen = (each.get("figures") for each in loop["candidates"] if each["schedule"] == loop["recommended"])
    return next(chosen, None) or {}


def _tuned_seconds(loop: Json, figures: Json) -> float | None:
    """None for a port that was never timed, or that does not fit its device."""
    seconds: float | None = loop["seconds"]
    if not loop["recommended"]:
        return seconds
    if figures.get("basis", "measured") == "measured" and loop["speedup"]:
        seconds = loop["seconds"] / loop["speedup"]
    elif loop.get("platform"):
        seconds = None if figures.get("fits") is False else figures.get("seconds")
    return seconds


def verdict(rows: Sequence[Json]) -> tuple[str | None, list[str]]:
    """The fastest target, if there is one, and notes on the targets that cannot be compared."""
    measured = [row for row in rows if row["basis"] == "measured"]
    notes = [
        f"{row['target']} is not ranked, since nothing was measured there"
        if row["unmeasured"]
        else f"{row['target']} is not ranked, since its time is {row['basis'] or 'not known'}"
        for row in rows
        if row["basis"] != "measured" and (row["seconds"] or row["unmeasured"])
    ]
    if len(measured) < 2:
        return None, notes
    # Sizes that Loopwright chose may differ between machines, and then so does the work that was timed.
    if any(row["inputs"] != measured[0]["inputs"] for row in measured):
        unlike = "the targets were timed on different inputs, so compare their speedups, not their seconds"
        return None, [unlike, *notes]
    return min(measured, key=lambda row: row["tuned_seconds"])["target"], notes
