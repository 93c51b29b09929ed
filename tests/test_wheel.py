"""The built package works away from the checkout."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from loopwright.migrations import REVISIONS

ROOT = Path(__file__).parent.parent


def files(package):
    found = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in found}


def test_an_installed_wheel_is_complete_and_migrates_a_database(tmp_path):
    # Built from a copy, so that no build folder is left in the checkout or reused from it.
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    shutil.copytree(ROOT / "loopwright", source / "loopwright", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], cwd=tmp_path, check=True
    )
    (wheel,) = (source / "dist").glob("*.whl")
    install = ["install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)

    assert files(site / "loopwright") == files(source / "loopwright")
    assert (site / "bin/loopwright").exists()

    program = (
        "from loopwright.service.database import upgrade; upgrade();"
        "from loopwright import migrations; print(migrations.__file__)"
    )
    env = {**os.environ, "PYTHONPATH": str(site), "LOOPWRIGHT_HOME": str(home), "LOOPWRIGHT_DATABASE_URL": ""}
    used = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env, text=True)

    assert Path(used.strip()).is_relative_to(site)
    with closing(sqlite3.connect(home / "loopwright.db")) as database:
        assert database.execute("SELECT version_num FROM alembic_version").fetchall() == [(REVISIONS[-1],)]
