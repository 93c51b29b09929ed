"""Numbers, times and messages as a page says them."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from markupsafe import Markup

from loopwright.measure.verdict import TIMED_IN, Context

NOTHING = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"

_SPACE = "\N{NO-BREAK SPACE}"
_OPENING = re.compile(
    r"(its?|the|this|that|there|an?|no|none|nothing|each|every|your?|only|cannot|[a-z]+(ing|ed))\b(?![(\[:.])"
)


def times(speedup: float | None) -> str:
    return NOTHING if speedup is None else f"{speedup:.{2 if speedup < 10 else 1}f}{TIMES}"


def timed_in(context: Context | None) -> str:
    return TIMED_IN[context] if context else ""


def between(interval: Sequence[float | None]) -> str:
    return " to ".join(times(end).removesuffix(TIMES) for end in interval)


def percent(share: float | None, places: int = 0) -> str:
    return NOTHING if share is None else f"{share:.{places}%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    units = ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "\N{MICRO SIGN}s"), (1e-9, "ns"))
    size, unit = next((each for each in units if seconds >= 0.9995 * each[0]), units[-1])
    return f"{seconds / size:.3g}{_SPACE}{unit}"


def size(count: int) -> str:
    shift, unit = next((each for each in ((20, "MiB"), (10, "KiB")) if count >> each[0]), (0, "B"))
    return f"{round(count / (1 << shift), 1):g}{_SPACE}{unit}"


def moment(when: str | float) -> datetime:
    return datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> Markup:
    """A message as a sentence, with backquoted text as code. A first word that may be a name is kept."""
    text = text[0].upper() + text[1:] if _OPENING.match(text) else text
    pieces = re.split(r"`([^`]+)`", text if text.endswith(".") else f"{text}.")
    return Markup().join(
        Markup("<code>%s</code>") % piece if at % 2 else piece for at, piece in enumerate(pieces)
    )


def spoken(name: str) -> str:
    return name.replace("_", " ")


FILTERS: dict[str, Callable[..., object]] = {
    each.__name__: each
    for each in (times, timed_in, between, percent, duration, size, moment, counted, sentence, spoken)
}
