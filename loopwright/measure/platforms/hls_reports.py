"""Reads what Vitis HLS and Bambu report. Neither reader has met the real program's output yet."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from loopwright.measure.build.toolchain import read_regular

_MOST_BYTES = 1 << 26
_LATENCY = "PerformanceEstimates/SummaryOfOverallLatency/{}-caseLatency"
_PERIOD = "PerformanceEstimates/SummaryOfTimingAnalysis/EstimatedClockPeriod"
_BAMBU_AREA = {
    "area units": "Total estimated area",
    "DSP": "Estimated number of DSPs",
    "FF": r"Total number of flip-flops in function \S+",
}


class Unreadable(Exception):
    """The message says what is wrong with the report."""


@dataclass(frozen=True, slots=True)
class Report:
    cycles: int | None  # None where the tool cannot tell
    clock_mhz: float
    area: Mapping[str, int]
    fits: bool | None = None


def _contents(path: Path) -> bytes:
    try:
        return read_regular(path, _MOST_BYTES)
    except OSError:
        raise Unreadable(f"it left no {path.name}") from None


def _document(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(_contents(path))
    except (ElementTree.ParseError, LookupError, ValueError):
        raise Unreadable(f"its {path.name} is not XML") from None


def _number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _counts(root: ElementTree.Element, path: str) -> dict[str, int]:
    numbers = ((each.tag, _number(each.text)) for each in root.iterfind(f"AreaEstimates/{path}/*"))
    return {tag: round(n) for tag, n in numbers if n is not None}


def vitis_report(project: Path) -> Report:
    """The latency is that of the usual trip counts, and the clock the fastest that the estimate allows."""
    root = _document(project / "solution" / "syn" / "report" / "csynth.xml")
    period, area = _number(root.findtext(_PERIOD)), _counts(root, "Resources")
    if not period or not area:
        raise Unreadable("its csynth.xml gives no clock period or no area")
    latencies = (_number(root.findtext(_LATENCY.format(case))) for case in ("Average", "Worst"))
    cycles, available = next(filter(None, latencies), None), _counts(root, "AvailableResources")
    fits = all(count <= available.get(name, count) for name, count in area.items()) if available else None
    return Report(round(cycles) if cycles else None, 1000 / period, area, fits)


def bambu_report(folder: Path) -> Report:
    """The log has a section for each function, and the top one, which holds the others, comes last."""
    counted = _document(folder / "bambu_results_0.xml").find("CYCLES")
    log = _contents(folder / "bambu.log").decode(errors="replace")

    def logged(label: str) -> list[float]:
        numbers = map(_number, re.findall(rf"{label}: *(\S+)", log))
        return [number for number in numbers if number is not None]

    cycles = None if counted is None else _number(counted.get("value"))
    clock = min(logged(r"Estimated max frequency \(MHz\)"), default=None)
    if not cycles or not clock:
        raise Unreadable("it gives no count of cycles or no clock")
    area = {name: round(found[-1]) for name, label in _BAMBU_AREA.items() if (found := logged(label))}
    return Report(round(cycles), clock, area)
