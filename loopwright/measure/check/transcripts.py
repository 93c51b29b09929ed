"""Compares what two programs print and write, allowing for what differs between runs of the same one."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

_NUMBER = re.compile(r"([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)")
# A coarse timing may be the same in every run of the original, and is then known only by its unit.
_UNIT = re.compile(r"\s*(?:[mun\u00b5]?s(?:ec(?:ond)?s?)?|\w*/s(?:ec)?|fps|[kmgt]?flops)\b", re.IGNORECASE)
# The unit may also label the number, as in `tok/s: 40` or `time (ms) = 3`. A bare `s` may be a variable.
_LABEL = re.compile(
    r"(?:\w/s(?:ec)?|\bseconds|\bfps|\b[kmgt]?flops|[(\[][mun\u00b5]?s)[)\]:=\s]*$", re.IGNORECASE
)
_TOLERANCE = 1e-4
_NOISE = 1e-12  # of the largest fraction in the same output
DIGEST = "data with the hash "  # starts the one line that stands for a binary or very large file


@dataclass(frozen=True, slots=True)
class Transcript:
    ending: str  # such as "exited with status 0"
    outputs: Mapping[str, Sequence[str]]  # the lines of each stream and of each file that was written
    seconds: float


def difference(originals: Sequence[Transcript], other: Transcript, exactly: bool = False) -> str | None:
    """Describes the first way in which `other` differs from every run of the original.

    Unless the comparison is made `exactly`, a fraction may be off by rounding, and a timing by any amount.
    """
    if other.ending not in {original.ending for original in originals}:
        return f"it {other.ending}, where the original {originals[0].ending}"
    for name in originals[0].outputs:
        if any(name not in original.outputs for original in originals):
            continue
        if name not in other.outputs:
            return f"it did not write {name}"
        versions, lines = [original.outputs[name] for original in originals], other.outputs[name]
        if any(len(version) != len(versions[0]) for version in versions):
            first, *counts = map(Counter, versions)
            steady = {line for line, count in first.items() if all(each[line] == count for each in counts)}
            if missing := steady.difference(lines):
                return f"{name} lacks the line {min(missing)[:120]!r}"
        elif len(lines) != len(versions[0]):
            return f"{name} has {len(lines)} lines, not {len(versions[0])}"
        else:
            noise = None if exactly else _noise(versions[0])
            for number, (line, *before) in enumerate(zip(lines, *versions, strict=True), 1):
                if line not in before and not _alike(before, line, noise):
                    return f"line {number} of {name} is {line[:120]!r}, not {before[0][:120]!r}"
    return None


def is_steady(originals: Sequence[Transcript]) -> bool:
    """Whether any word is the same in every run, so that there is something to compare."""
    words = [
        {word for lines in run.outputs.values() for line in lines for word in line.split()}
        for run in originals
    ]
    return bool(words[0].intersection(*words))


def without_digests(transcript: Transcript) -> Transcript:
    """Leaves out files that are known by their hash alone, in which rounding looks like any other change."""
    legible = {name: lines for name, lines in transcript.outputs.items() if not _is_digest(lines)}
    return replace(transcript, outputs=legible)


def _is_digest(lines: Sequence[str]) -> bool:
    return len(lines) == 1 and lines[0].startswith(DIGEST)


def _noise(lines: Sequence[str]) -> float:
    """What rounding may leave of a result that should be zero, such as a residual."""
    fractions = (abs(float(number)) for line in lines for number in _NUMBER.findall(line) if "." in number)
    return _NOISE * max(filter(math.isfinite, fractions), default=0)


def _alike(originals: Sequence[str], line: str, noise: float | None) -> bool:
    """Whether a line matches the original's.

    With no `noise`, only numbers that vary between runs may differ.
    """
    versions, parts = [_NUMBER.split(original) for original in originals], _NUMBER.split(line)
    words = {tuple(part.strip() for part in version[::2]) for version in versions}
    if len(words) > 1:
        return True
    if tuple(part.strip() for part in parts[::2]) not in words:
        return False
    for at in range(1, len(parts), 2):
        before = {version[at] for version in versions}
        if len(before) > 1 or parts[at] in before:
            continue
        timing = _UNIT.match(parts[at + 1]) or _LABEL.search(parts[at - 1])
        if noise is None or not (timing or _close(before.pop(), parts[at], noise)):
            return False
    return True


def _close(before: str, after: str, noise: float) -> bool:
    return "." in before and math.isclose(float(before), float(after), rel_tol=_TOLERANCE, abs_tol=noise)
