"""A history that the first release wrote, with a tuning job and a port, reads as it did then."""

import gzip
import json
import os
from pathlib import Path

from support import CASES


def as_far_as(old, new):
    """The new document without the fields that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(value, new[name]) for name, value in old.items()}
    if isinstance(old, list) and isinstance(new, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_its_jobs_and_measurements_are_whole(loopwright):
    database, printed = (
        gzip.decompress((CASES / f"released/history.{end}.gz").read_bytes()) for end in ("db", "json")
    )
    Path(os.environ["LOOPWRIGHT_HOME"], "loopwright.db").write_bytes(database)
    then = json.loads(printed)

    now = {
        "jobs": {job: json.loads(loopwright("history", job, "--json").stdout) for job in then["jobs"]},
        "measurements": list(
            map(
                json.loads,
                loopwright("history", "--target", "local", "--format", "jsonl").stdout.splitlines(),
            )
        ),
    }

    assert len(then["jobs"]) == 2
    assert as_far_as(then, now) == then
