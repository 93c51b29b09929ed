"""Measurements as CSV and JSON Lines, a page at a time."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from loopwright.service.json_values import Json

_HEADINGS = """
    created job target worker function line nest schedule status confirmation predicted speedup low high
    max_error detail cpu arch compiler compiler_version flags march seed samples baseline_samples
    basis device seconds kernel_seconds cycles clock_mhz area fits method confirmed_in
"""
_COLUMNS = _HEADINGS.split()
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+@-]")


def as_json_lines(pages: Iterable[Sequence[Json]]) -> Iterator[str]:
    for page in pages:
        yield "".join(f"{json.dumps(measurement, separators=(',', ':'))}\n" for measurement in page)


def as_csv(pages: Iterable[Sequence[Json]]) -> Iterator[str]:
    yield _lines([_COLUMNS])
    for page in pages:
        yield _lines(map(_row, page))


WRITERS = {"csv": as_csv, "jsonl": as_json_lines}


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _row(measurement: Json) -> list[object]:
    low, high = measurement["interval"] or (None, None)
    nested = (measurement["machine"] or {}) | (measurement.get("figures") or {})
    values = {**nested, **measurement, "low": low, "high": high}
    return [_cell(values.get(column)) for column in _COLUMNS]


def _cell(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{name}={count}" for name, count in value.items()]
    if isinstance(value, list):
        value = " ".join(map(str, value))
    # A spreadsheet would run such text as a formula, and submitted code chooses some of it.
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
