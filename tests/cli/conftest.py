import subprocess
import sys

import pytest


@pytest.fixture
def loopwright(tmp_path):
    """Runs the command in an empty folder, and insists on its exit status."""

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "loopwright", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
