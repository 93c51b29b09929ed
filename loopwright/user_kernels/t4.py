"""T4, the community's format for the results of tuning."""

import gzip
import json
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from pydantic import BaseModel, JsonValue, ValidationError

from loopwright.errors import InputError
from loopwright.user_kernels.failures import Kind
from loopwright.user_kernels.space import Setting, Space

_INVALIDITY = {
    None: "correct",
    "invalid": "constraints",
    "compile_error": "compile",
    "launch_failed": "runtime",
    "crashed": "runtime",
    "timeout": "timeout",
    "wrong": "correctness",
}
# Tools that read Kernel Tuner's files know only its three words for a missing time.
_NO_TIME: dict[Kind | None, str] = {"invalid": "InvalidConfig", "compile_error": "CompilationFailedConfig"}


@dataclass(frozen=True, slots=True)
class Row:
    setting: Setting
    failure: Kind | None
    detail: str | None
    samples: Sequence[float]  # seconds
    compile_seconds: float
    timestamp: str

    @property
    def seconds(self) -> float | None:
        return median(self.samples) if self.samples and not self.failure else None


def document(space: Space, rows: Iterable[Row], metadata: dict[str, JsonValue]) -> dict[str, Any]:
    """T4 has no word for a setting that compiled and was never run, so such a one is left out."""
    return {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", **metadata},
        "results": [_result(space, row) for row in rows if row.failure or row.samples],
    }


def _result(space: Space, row: Row) -> dict[str, Any]:
    compilation, runtimes = 1e3 * row.compile_seconds, [1e3 * each for each in row.samples]
    no_time = _NO_TIME.get(row.failure, "RuntimeFailedConfig")
    measurements = [{"name": "time", "value": 1e3 * row.seconds if row.seconds else no_time, "unit": "ms"}]
    if row.failure:
        measurements.append({"name": "failure", "value": f"{row.failure}: {row.detail}", "unit": ""})
    return {
        "timestamp": row.timestamp,
        "configuration": space.values(row.setting),
        # The schema has the first name, and Kernel Tuner's files the second.
        "times": {"compilation_time": compilation, "compilation": compilation, "runtimes": runtimes},
        "invalidity": _INVALIDITY[row.failure],
        "correctness": int(row.failure is None),
        "measurements": measurements,
        "objectives": ["time"],
    }


class _Measurement(BaseModel):
    name: str = ""
    value: JsonValue = None


class _Result(BaseModel):
    configuration: dict[str, JsonValue]
    invalidity: str
    measurements: list[_Measurement] = []

    @property
    def time(self) -> float | None:
        value = next((each.value for each in self.measurements if each.name == "time"), None)
        usable = self.invalidity == "correct" and isinstance(value, int | float) and 0 < value < math.inf
        return float(str(value)) if usable else None


class _Results(BaseModel):
    results: list[_Result]


def read_timings(path: Path, space: Space) -> dict[Setting, float | None]:
    """The results in a T4 file, perhaps gzipped, whose settings are in this space."""
    try:
        content = path.read_bytes()
        results = _Results.model_validate(
            json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"it is not a T4 file: {'.'.join(map(str, first['loc']))}: {first['msg']}", str(path)
        ) from None
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error, RecursionError) as error:
        raise InputError(f"it is not a T4 file: {error}", str(path)) from None
    timings = space.match([(each.configuration, each.time) for each in results.results])
    if not any(timings.values()):
        raise InputError("it has no time for any setting of this spec's parameters", str(path))
    return timings
