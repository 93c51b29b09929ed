"""The `LOOPWRIGHT_*` environment variables."""

import os
from pathlib import Path

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


def _data_folder() -> Path:
    base = Path(os.environ.get("XDG_DATA_HOME", ""))
    # The XDG specification has a relative or empty value ignored.
    return (base if base.is_absolute() else Path("~/.local/share")) / "loopwright"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LOOPWRIGHT_", env_ignore_empty=True)

    home: Path = Field(default_factory=_data_folder)
    database_url: str | None = Field(default=None, repr=False)  # None: loopwright.db in `home`

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        # Path.expanduser raises for a user without a home; this leaves it to the folder's creation.
        return Path(os.path.expanduser(home)).absolute()  # noqa: PTH111
