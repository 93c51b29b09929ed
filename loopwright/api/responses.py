"""The shapes of answers, for the OpenAPI description. The service builds the documents themselves."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, with_config

from loopwright.api import examples
from loopwright.store.jobs import Origin, State
from loopwright.store.models import ModelState
from loopwright.tuning.request import Mode
from loopwright.tuning.result import Context, LoopReport, Measurement, ModelReport, Preparation, Target

Item = TypeVar("Item")


def _like(*samples: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(samples)})


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The path of the next page.")


class Unmeasured(BaseModel):
    """Why a job that was to measure has no speedup. Such a job is never repeated from history."""

    reason: str
    remedy: str | None = Field(description="What would get it measured; null if no option would.")


class _Outcome(BaseModel):
    id: str
    state: State
    error: str | None = Field(description="Why it failed: file, line and cause.")
    target: str | None = Field(description="Null for a parent.")
    speedup: float | None = Field(
        description="Measured. 1.0 keeps the original; null where nothing was timed, in any mode."
    )
    confirmed_in: Context | None = Field(
        description="Where its winners were timed: in your program, in their function, or as loops by "
        "themselves (`nest`). Where they differ, the furthest from the program. Null with no timed winner."
    )
    unmeasured: Unmeasured | None = Field(
        description="Null unless it is done, was to measure, and has neither a speedup nor a port."
    )
    cached_from: str | None = Field(description="The earlier job whose answer this repeats.")


class _JobCommon(_Outcome):
    file: str
    function: str | None
    mode: Mode
    origin: Origin
    owner: str
    parent: str | None
    created: datetime


class JobSummary(_JobCommon):
    model_config = _like(examples.SUMMARY)

    schedules: list[str] = Field(description="Those in the patch.")


class Child(_Outcome):
    """One target's part of a comparison."""

    waiting: str | None
    to: str | None = Field(description="What it is ported to; null where it is patched.")
    schedules: list[str] = Field(description="Those in its patch or port.")
    seconds: float | None = Field(description="The time of the original loops that were measured.")
    tuned_seconds: float | None = Field(description="Their time with the patch, or ported.")
    basis: Literal["measured", "simulated", "estimated"] | None = Field(description="Of `tuned_seconds`.")
    device: str | None = Field(description="What a port ran on, or is simulated or estimated for.")
    inputs: list[str] = Field(description="What each was timed on.")
    machine: Target | None


class Job(_JobCommon):
    model_config = _like(examples.JOB)

    started: datetime | None
    finished: datetime | None
    attempt: int = Field(description="How many times a worker took it.")
    progress: float = Field(description="From 0 to 1.")
    activity: str | None
    waiting: str | None = Field(description="Why a queued job has not started.")
    options: dict[str, Any]
    machine: Target | None
    patch: str = Field(description="A unified diff; empty where nothing wins, until the end, and for a port.")
    loops: list[LoopReport] = Field(description="Until the job is done, the ranking so far.")
    notes: list[str]
    flags: list[str] = Field(description="That the patched file needs, to compile and to link.")
    model: ModelReport | None = Field(description="What made the predictions; null until the job is done.")
    preparations: list[Preparation] = Field(description="The rules that a port found for its functions.")
    children: list[Child] = Field(description="For a request with `targets`, in their order.")
    fastest: str | None = Field(
        description="The target with the least `tuned_seconds` that were measured, if inputs were the same."
    )


class Artifact(BaseModel):
    model_config = _like(examples.ARTIFACT)

    name: str
    sha256: str
    size: int
    url: str


class Blob(BaseModel):
    model_config = _like(examples.BLOB)

    hash: str = Field(description="SHA-256.")
    size: int


class Worker(BaseModel):
    name: str
    state: str = Field(description="`idle` or `busy`.")
    noise: float | None = Field(description="The relative spread of its timings.")
    sandbox: str
    libraries: list[str] = Field(description="Those of /v1/libraries that its machine has.")
    started: datetime
    seen: datetime = Field(description="Its latest heartbeat.")


class Platform(BaseModel):
    """What a target's workers have of one toolchain for ports."""

    name: str
    builds: bool = Field(description="Whether a job may ask for it.")
    runs: bool = Field(description="Whether its outputs can be checked.")
    timed: bool = Field(description="False where it runs only in a simulator or an emulator.")
    detail: str = Field(description="Versions.")
    device: str | None
    missing: list[str] = Field(description="Each with how to install it.")


class NamedTarget(BaseModel):
    model_config = _like(examples.TARGET)

    name: str
    kind: str = Field(description="`cpu`, or what its jobs are ported to.")
    machine: dict[str, Any] | None = Field(description="Its hardware; null until a worker has described it.")
    toolchains: list[dict[str, Any]] = Field(description="Its C compilers.")
    platforms: list[Platform]
    workers: list[Worker] = Field(description="The live ones.")
    queued: int = Field(description="How many jobs wait for them.")


@with_config(_like(examples.MEASUREMENT))
@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedMeasurement(Measurement):
    """One schedule, built and run beside the original."""

    job: str
    target: str
    worker: str | None
    created: datetime
    machine: Target | None


class Version(BaseModel):
    """One training run for a target."""

    target: str
    model: str = Field(description="`learned`, the ranker; or `strategy`.")
    version: str | None = Field(description="Null where the run made no model.")
    state: ModelState
    created: datetime
    message: str
    data: dict[str, int] = Field(description="What it was trained on.")
    metrics: dict[str, dict[str, float | None]] = Field(
        description="On held-out loops: `candidate` is its own, and `current` the model's that then served."
    )


class Model(BaseModel):
    model_config = _like(examples.MODEL)

    name: str
    kind: str
    default: bool
    description: str
    versions: list[Version] = Field(description="The latest retrained ones, newest first.")


class Library(BaseModel):
    model_config = _like(examples.LIBRARY)

    name: str
    shipped: bool = Field(description="False for one that an admin registered.")
    functions: list[str] = Field(description="Those that were learned.")
    targets: list[str] = Field(description="Those with a live worker that has it.")


class Health(BaseModel):
    model_config = _like({"status": "ok"})

    status: Literal["ok", "degraded"]
    detail: str | None = None
