"""An Arm machine has no wheel of iced-x86, and works without it."""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

WITHOUT = "import sys; sys.modules['iced_x86'] = None; from loopwright.cli.main import main; main()"
STALLING = "f:\n\tldr x1, [x0]\n\tmul x1, x1, x1\n\tldr x2, [x0, 8]\n\tmul x2, x2, x2\n\tret\n"


def test_it_is_required_only_where_it_has_a_wheel():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (marker,) = [each.marker for each in map(Requirement, project["dependencies"]) if each.name == "iced-x86"]

    assert [marker.evaluate({"platform_machine": name}) for name in ("x86_64", "aarch64")] == [True, False]


def test_arm_code_is_reordered_and_x86_code_names_what_to_install(tmp_path):
    def reorder(text, cpu):
        (tmp_path / "in.s").write_text(text)
        command = [sys.executable, "-c", WITHOUT, "reorder", "in.s", "--cpu", cpu, "-o", "out.s"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert "1 of 1 blocks reordered" in reorder(STALLING, "cortex-a53").stdout
    refused = reorder("addl $1, %eax\naddl $1, %ebx\n", "atom")
    assert (refused.returncode, "pip install 'loopwright[x86]'" in refused.stderr) == (1, True)
