"""`tune --server` and `port --server`, on a program with strings planted around its nest's arrays."""

import gzip
import json
import re
import shutil

import pytest
from support import CASES

from loopwright.service.database import connect
from loopwright.service.settings import Settings
from loopwright.store import blobs, jobs


@pytest.mark.parametrize("command", [("tune", "--mode", "dynamic", "--top-k", 1), ("port", "--to", "opencl")])
def test_planted_strings_reach_no_server(command, loopwright, server, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "ENV-CANARY-111")
    shutil.copy(CASES / "harm/snapshot_carries_secrets.c", tmp_path / "s.c")
    more = ("--budget", 120) if command[0] == "tune" else ("--budget", 1, "--out", "ported")
    job = json.loads(loopwright(*command, "s.c", "--function", "sums", "--fresh", "--json", *more).stdout)
    assert job["loops"][0]["inputs"].startswith("captured from the program: n=100")
    with connect(Settings(home=server.home)) as database, database.read() as connection:
        spec = jobs.get(connection, job["id"]).spec
        inputs = gzip.decompress(blobs.get(connection, spec["inputs"]).partition(b"\n")[2])
    assert not re.search(rf"CANARY-\d|{server.token}".encode(), inputs + json.dumps([spec, job]).encode())
