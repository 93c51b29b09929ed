"""The specs that come with Loopwright, and what was learned from those whose libraries it could call."""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

SHIPPED = Path(str(files("loopwright.libraries") / "shipped"))


def shipped_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


@cache
def shipped_libraries() -> dict[str, dict[str, Any]]:
    """The learned libraries that come with Loopwright, in their stored form."""
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(SHIPPED.glob("*.json"))}
