"""A job's request as it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from loopwright.tuning.request import Options


@dataclass(frozen=True, slots=True)
class Spec:
    source: str | None  # a blob; None where a command's source was too large to keep
    files: Mapping[str, str]  # name to blob
    options: Options
    inputs: str | None = None  # the blob of what was captured from the user's program

    def to_json(self) -> dict[str, Any]:
        options = {field.name: getattr(self.options, field.name) for field in fields(Options)}
        options["args"] = dict(self.options.args)
        return {"source": self.source, "files": dict(self.files), "options": options, "inputs": self.inputs}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            stored["source"], stored["files"], options_from_json(stored["options"]), stored.get("inputs")
        )


def options_from_json(stored: Mapping[str, Any]) -> Options:
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
    }
    return Options(**values)
