"""The `LOOPWRIGHT_*` environment variables."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from loopwright.errors import InputError
from loopwright.sandbox import Confinement
from loopwright.tuning.request import KINDS


def _data_folder() -> Path:
    base = Path(os.environ.get("XDG_DATA_HOME", ""))
    # The XDG specification has a relative or empty value ignored.
    return (base if base.is_absolute() else Path("~/.local/share")) / "loopwright"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LOOPWRIGHT_", env_ignore_empty=True, allow_inf_nan=False)

    home: Path = Field(default_factory=_data_folder)
    database_url: str | None = Field(default=None, repr=False)  # None: loopwright.db in `home`
    broker_url: str | None = Field(default=None, repr=False)  # None: the server runs jobs itself
    server: str | None = None
    token: str | None = Field(default=None, repr=False)
    sandbox: Literal["auto", "bubblewrap", "landlock"] = "auto"
    # A worker looks for the toolchains of these kinds of port, besides those of its own kind.
    ports: Annotated[tuple[str, ...], NoDecode] = tuple(KINDS)
    tool_folders: Annotated[tuple[Path, ...], NoDecode] = ()  # ports may read these, and run their `bin`
    log_format: Literal["text", "json"] = "text"
    measuring_lock: Path = Path("/tmp/loopwright-measuring.lock")  # not under TMPDIR: one for the machine
    lease_seconds: float = Field(default=20.0, gt=0)
    grace_seconds: float = Field(default=300.0, gt=0, le=1e6)  # a job's deadline is 6 budgets plus this
    snapshot_days: float = Field(default=7.0, ge=0)
    rate_limit: float = Field(default=1000.0, ge=0)  # requests a second for each user; 0: no limit
    max_unfinished: int = Field(default=10_000, ge=1)  # jobs of one user
    retrain_after: int = Field(default=2000, ge=0)  # new labelled timings on a target; 0: never
    retrain_strategy_after: int = Field(default=100, ge=0)  # newly prepared functions on a target; 0: never
    retrain_seconds: float = Field(default=600.0, gt=0)  # between checks whether retraining is due
    worker_password: str | None = Field(default=None, repr=False)  # for `db upgrade --worker-role`

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"LOOPWRIGHT_{str(first['loc'][0]).upper()}: {first['msg']}") from None

    @property
    def confinement(self) -> Confinement:
        return Confinement(self.sandbox, self.tool_folders)

    @field_validator("ports", mode="before")
    @classmethod
    def _kinds(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        kinds = [] if value == "none" else value.replace(",", " ").split()
        if not set(kinds) <= KINDS.keys():
            raise ValueError(f"give `none`, or a list of some of {', '.join(KINDS)}")
        return kinds

    @field_validator("tool_folders", mode="before")
    @classmethod
    def _folders(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        folders = list(filter(None, value.split(":")))
        if not all(Path(folder).is_absolute() for folder in folders):
            raise ValueError("give absolute paths, with colons between them")
        return folders

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        # Path.expanduser raises for a user without a home; this leaves it to the folder's creation.
        return Path(os.path.expanduser(home)).absolute()  # noqa: PTH111
