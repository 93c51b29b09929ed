import json
import shutil
import subprocess
from pathlib import Path

import pytest
from forked import run_command

SAMPLES = Path(__file__).parents[2] / "benchmarks" / "libraries"


@pytest.fixture(scope="session")
def unnamed(tmp_path_factory):
    """What `library learn` printed of the functions with meaningless names, and their stored form."""
    folder = tmp_path_factory.mktemp("unnamed")
    for file in SAMPLES.glob("unnamed.*"):
        shutil.copy(file, folder)
    subprocess.run(
        ["cc", "-O2", "-fPIC", "-shared", "unnamed.c", "-lm", "-o", "libunnamed.so"], cwd=folder, check=True
    )
    settings = {
        "PATH": "/usr/bin:/bin",
        "LOOPWRIGHT_HOME": str(folder),
        "LOOPWRIGHT_MEASURING_LOCK": f"{folder}.lock",
    }
    arguments = (
        "library",
        "learn",
        folder / "unnamed.toml",
        "--json",
        "-o",
        folder / "learned.json",
        "--budget",
        300,
    )
    done = run_command(*arguments, env=settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["functions"], json.loads((folder / "learned.json").read_text())
