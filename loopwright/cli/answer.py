"""What the job of `tune` or `port` answers, wherever it ran."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from loopwright.errors import InputError, Unavailable
from loopwright.store.text import readable
from loopwright.tuning.request import Request

_FAULTS = ("a fault in Loopwright", "gave up after")  # any other failure is bad input


@dataclass(frozen=True, slots=True)
class Answer:
    document: dict[str, Any]
    rewritten: bytes | None = None  # None where targets are compared
    folder: Mapping[str, bytes] = field(
        default_factory=dict
    )  # of a port; several targets have a subfolder each
    children: tuple[dict[str, Any], ...] = ()
    assembly: bytes | None = None  # with its instructions reordered

    def require_done(self) -> None:
        for job in self.children or (self.document,):
            if job["state"] == "done":
                continue
            if job["error"] and not job["error"].startswith(_FAULTS):
                raise InputError(job["error"])
            raise Unavailable(job["error"] or f"job {job['id']} was {job['state']}")


def patch_text(request: Request, rewritten: bytes) -> str:
    """The `patch` field of a job's document, under the file's own name."""
    from loopwright.backends.c.patch import unified_diff

    return readable(unified_diff(request.source, rewritten, request.name))
