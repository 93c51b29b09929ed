"""The commands in the README and the manual are understood, and those that need only this machine are run."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from loopwright.cli.main import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCKS = [
    pytest.param(block, id=f"{page.stem}-{at}")
    for page in PAGES
    for at, block in enumerate(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
]
# These take hours, need more than this machine has, or hold a placeholder. Most have tests of their own.
NOT_RUN = re.compile(
    r"^make (demo|cluster)|^(docker|kubectl|useradd|export|mpicc)|^pytest tests/goldens|^\(umask|^benchmarks/"
    r"|^python scripts/|loopwright (corpus|model|scheduler)|\bvitis\b|\bcuda --out|\.\.\.|\bNAME\b",
    re.MULTILINE,
)
# Budgets are cut short, the server is running already, and Loopwright is installed.
SHELL = """set -eo pipefail
pip() { :; }
loopwright() {
    case $1 in
    serve) ;;
    tune | port | kernel) "$PYTHON" -m loopwright "$@" --budget 2 ;;
    *) "$PYTHON" -m loopwright "$@" ;;
    esac
}
curl() {
    command curl -fsS --noproxy '*' -H "Authorization: Bearer $LOOPWRIGHT_TOKEN" "$@" >answer
    ID=${ID:-$("$PYTHON" -c 'import json; print(json.load(open("answer"))["id"])')}
}
"""


def commands(block):
    lines = re.findall(r"(?:^| )loopwright ([a-z].*)", block.replace("\\\n", " "), re.MULTILINE)
    lines = [line for line in lines if not line.startswith(("create ", "exec "))]  # it is a namespace there
    return [shlex.split(re.sub(r'\)"$| &.*|[][]', "", line), comments=True) for line in lines]


def test_every_command_has_the_options_that_it_is_shown_with():
    shown = [words for block in BLOCKS for words in commands(block.values[0])]

    assert len(shown) > 30
    for words in shown:
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= known, (command.name, words)


@pytest.mark.parametrize("block", [block for block in BLOCKS if not NOT_RUN.search(block.values[0])])
def test_a_block_runs(block, running_server, tmp_path):
    for folder in (tmp_path, tmp_path / "examples"):
        shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    here = re.sub(r"--server \S+ --target \S+", "--server $URL --target local", block)
    assert "://" not in here
    given = {"PYTHON": sys.executable, "URL": running_server.url, "LOOPWRIGHT_TOKEN": running_server.token}

    ran = subprocess.run(
        ["bash", "-xc", SHELL + here],
        cwd=tmp_path,
        env=os.environ | given,
        capture_output=True,
        text=True,
        check=False,
    )

    assert ran.returncode == 0, ran.stderr
