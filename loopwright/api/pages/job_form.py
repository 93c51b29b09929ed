"""The form that submits a job: its fields as they are typed, and the API's request that they make."""

import contextlib
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ValidationError
from starlette.datastructures import FormData

from loopwright.api import problems
from loopwright.api.requests import JobRequest
from loopwright.errors import InputError
from loopwright.service.json_values import Json

# The options, under the API's names, grouped by how each is parsed.
_TEXTS = ("name", "function", "mode", "cc", "cflags", "ranker", "space", "to")
_NUMBERS = ("line", "budget", "top_k", "threshold", "threads")
_WORDS = ("defines", "include_dirs", "library")
SWITCHES = {
    "reassociate": "Allow floating-point sums to be reordered",
    "reorder_instructions": "Also time the winner with its instructions reordered",
    "fresh": "Measure again, even if history has the answer",
}
_TYPED = (*_TEXTS, *_NUMBERS, *_WORDS, *SWITCHES, "args")
_LONGEST = 10_000  # characters of any field but the source; more than the API accepts


@dataclass(frozen=True, slots=True)
class JobForm:
    source: str = ""
    targets: Sequence[str] = ()
    typed: Mapping[str, str] = field(default_factory=dict)  # an empty field takes its default
    earlier: str = ""  # a job whose headers and captured inputs are kept

    @classmethod
    def from_post(cls, form: FormData) -> Self:
        texts = [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
        last = dict(texts)
        return cls(
            last.get("source", "").replace("\r\n", "\n"),  # a browser sends every line break as CRLF
            [value for name, value in texts if name == "target"],
            {name: last[name][:_LONGEST].strip() for name in _TYPED if name in last},
            last.get("earlier", ""),
        )

    @classmethod
    def of_job(cls, job: Json, source: str) -> Self:
        asked = {**job["options"], "name": job["file"]}
        typed = {
            name: _as_text(asked[name])
            for name in _TYPED
            if asked.get(name) not in (None, JobRequest.model_fields[name].default)
        }
        return cls(
            source, [child["target"] for child in job["children"]] or [job["target"]], typed, job["id"]
        )

    @property
    def has_options(self) -> bool:
        return any(
            value for name, value in self.typed.items() if name not in ("name", "mode", "function", "args")
        )

    def request(self, **files: Any) -> JobRequest:
        """`files` has the fields that uploads fill. Without a `source_blob`, the source is the text."""
        if not self.targets:
            raise InputError("choose at least one target")
        body: Json = {"targets": list(self.targets)} if self.targets[1:] else {"target": self.targets[0]}
        body |= {name: _read(name, text) for name, text in self.typed.items() if text}
        body |= {} if "source_blob" in files else {"source": self.source}
        try:
            return JobRequest.model_validate(body | files)
        except ValidationError as error:
            raise InputError(problems.summary(problems.explain_errors(error.errors()))) from None


def _read(name: str, text: str) -> object:
    """Parses a field. Text that does not parse is passed on, so that JobRequest refuses it by name."""
    if name in SWITCHES:
        return True
    if name in _NUMBERS:
        return _number(text)
    if name in _WORDS:
        try:
            return shlex.split(text)
        except ValueError as error:
            raise InputError(f"{name}: cannot split it into words: {error}") from None
    if name == "args":
        pairs = (pair.partition("=") for pair in "=".join(map(str.strip, text.split("="))).split())
        return {key: _number(value.rstrip(",;")) for key, _, value in pairs}
    return text


def _number(text: str) -> object:
    with contextlib.suppress(ValueError):
        number = float(text)
        if re.fullmatch(r"[-+]?[0-9]+", text):
            return int(text)  # exact, even beyond a float's precision
        return int(number) if number.is_integer() else number
    return text


def _as_text(value: object) -> str:
    match value:
        case dict():
            return " ".join(f"{name}={number}" for name, number in value.items())
        case list():
            return shlex.join(value)
        case _:
            return f"{value:.15g}" if isinstance(value, float) else str(value)
