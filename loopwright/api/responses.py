"""The shapes of answers, for the OpenAPI description. The service builds the documents themselves."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

from loopwright.store.jobs import Origin, State
from loopwright.tuning.request import Mode
from loopwright.tuning.result import LoopReport, Measurement, Target

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The path of the next page.")


class _JobCommon(BaseModel):
    id: str
    state: State
    error: str | None = Field(description="Why it failed: file, line and cause.")
    target: str
    speedup: float | None = Field(description="Measured. 1.0 keeps the original; null in static mode.")
    file: str
    function: str | None
    mode: Mode
    origin: Origin
    created: datetime


class JobSummary(_JobCommon):
    schedules: list[str] = Field(description="Those in the patch.")


class Job(_JobCommon):
    started: datetime | None
    finished: datetime | None
    attempt: int
    progress: float
    activity: str | None
    options: dict[str, Any]
    machine: Target | None
    patch: str = Field(description="A unified diff; empty where nothing wins, and until the job is done.")
    loops: list[LoopReport] = Field(description="Until the job is done, the ranking so far.")
    notes: list[str]


class Artifact(BaseModel):
    name: str
    sha256: str
    size: int
    url: str


class Blob(BaseModel):
    hash: str
    size: int


class NamedTarget(BaseModel):
    name: str
    machine: Target | None = Field(description="As the latest job found it.")


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedMeasurement(Measurement):
    job: str
    created: datetime
    machine: Target | None


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str
