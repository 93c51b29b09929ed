"""Runs the installed command, with a history of its own."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KERNELS = Path(__file__).resolve().parent.parent / "tests" / "cases" / "kernels"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Run:
    answer: Any
    seconds: float
    peak_bytes: int  # of the command and all its children together, where that was watched


def loopwright(folder: Path, *arguments: object, watch_memory: bool = False) -> Run:
    command = [sys.executable, "-m", "loopwright", *map(str, arguments), "--json"]
    environment = {**os.environ, "LOOPWRIGHT_HOME": str(folder / "home")}
    output, peak, started = folder / "answer.json", 0, time.monotonic()
    with output.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL, env=environment)
        while watch_memory and process.poll() is None:
            peak = max(peak, tree_bytes(process.pid))
            time.sleep(_POLL_SECONDS)
        if process.wait():
            raise SystemExit(f"{' '.join(command)} exited with status {process.returncode}")
    return Run(json.loads(output.read_bytes()), time.monotonic() - started, peak)


def tree_bytes(pid: int) -> int:
    """Proportional set sizes, so that pages which processes share count once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        children = [
            c for task in Path(f"/proc/{pid}/task").iterdir() for c in (task / "children").read_text().split()
        ]
    except OSError:
        return 0
    own = sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:"))
    return own + sum(tree_bytes(int(child)) for child in children)


def timed_commands(port: Path, *settings: str) -> list[str]:
    """Builds a port's check, and gives the command that times each of its nests."""
    make = ["make", "-s", "-C", str(port), "check", *settings]
    subprocess.run([*make, "LAUNCH=true"], capture_output=True, check=True)
    listed = subprocess.run([*make, "-n"], capture_output=True, text=True, check=True)
    return [line for line in listed.stdout.splitlines() if " timed " in line]


def milliseconds(port: Path, command: str, threads: int | None = None) -> tuple[float, float]:
    """The original's and the port's."""
    team = {"OMP_NUM_THREADS": str(threads), "OMP_PROC_BIND": "true"} if threads else {}
    ran = subprocess.run(
        command, shell=True, cwd=port, env=os.environ | team, capture_output=True, text=True, check=True
    )
    original, ported = map(float, re.findall(r"^ +(?:original|ported) +(\S+) ms", ran.stdout, re.MULTILINE))
    return original, ported
