"""Timings arrive, a retrain runs, and only a better model is served."""

import contextlib
import json
import os
import signal
from pathlib import Path

import corpora
import pytest
import scripted_tuner
from forked import run_command
from live_server import descendants, environment, eventually
from support import request

from loopwright.model import archive
from loopwright.service.fleet.machine_lock import MachineLock
from loopwright.service.jobs.local import run_locally
from loopwright.store import examples
from loopwright.training.corpus import Corpus
from loopwright.training.entry import held_out
from loopwright.tuning.observer import Observer

pytestmark = pytest.mark.xdist_group("corpus")
LOOP = "float a[900];\nfor (int i = 0; i < 900; i++) a[i] = a[i] * 3 + 1;\n"
SHIPPED = archive.version_of(archive.shipped("learned"))


def arrive(taught):
    def teaching(given, runner, observer, recorded, peers):
        for at, example in enumerate(taught):
            observer.sampled(("kernel", at, "i"), example)
        return scripted_tuner.tune(given, runner, observer, recorded, peers)

    run_locally(request("void kernel(void) {}\n"), Observer(), tuner=teaching)


def command(home, *arguments):
    return run_command(*arguments, env=environment(home))


def runs(server, count):
    return eventually(
        lambda: (found := server.items("/v1/models")[0]["versions"])[count - 1 :] and found, 240
    )


def static(server):
    job = server.ended(server.submit(source=LOOP, mode="static"))
    assert job["state"] == "done", job["error"]
    return job


def unrolling(job):
    return max(c["predicted"] for c in job["loops"][0]["candidates"] if c["schedule"].startswith("unroll"))


def test_a_better_model_is_served_without_a_restart_and_a_worse_one_is_not(start_server, home):
    server, records = start_server("real", retrain_after=500, retrain_seconds=0.5), corpora.some_records(190)
    before = static(server)
    assert before["model"] == {"ranker": "learned", "version": SHIPPED, "retrained": False}
    assert "shipped" in before["notes"][0]

    with MachineLock(Path(f"{home}.lock")).hold(60):  # so that the run sees them all
        arrive(corpora.example(record, unrolling=3) for record in records)
    better = runs(server, 1)[-1]
    after = static(server)

    assert better["state"] == "serving", better
    assert better["metrics"]["candidate"]["first"] > better["metrics"]["current"]["first"]
    assert better["data"]["variants"] > 1000
    assert after["model"] == {"ranker": "learned", "version": better["version"], "retrained": True}
    assert after["cached_from"] is None
    assert unrolling(after) > 1.5 * unrolling(before)

    # These contradict the loops that judge.
    with MachineLock(Path(f"{home}.lock")).hold(60):
        arrive(corpora.example(r, unrolling=0.2) for r in records * 2 if not held_out(r.entry.family))
    worse = runs(server, 2)[0]

    assert worse["state"] == "rejected", worse
    assert static(server)["model"]["version"] == better["version"]

    (damaged := home / "damaged.npz").write_bytes(archive.shipped("learned")[:999])
    for version, message in ((damaged, "goes on serving"), ("0123456789ab", "has no version")):
        refused = command(home, "model", "promote", version)
        assert (refused.returncode, message in refused.stderr) == (2, True)
    assert static(server)["model"]["version"] == better["version"]
    command(home, "model", "promote", "shipped")
    assert static(server)["model"]["version"] == SHIPPED
    listed = json.loads(command(home, "model", "list", "--json").stdout)["items"]
    assert [each["state"] for each in listed] == ["rejected", "retired"]


def test_a_run_waits_for_timing_to_end_and_its_death_or_lack_of_data_changes_nothing(start_server, home):
    server, records = start_server("real", retrain_after=20, retrain_seconds=0.5), corpora.some_records(8)

    def training():
        for pid in descendants(server.process.pid):
            with contextlib.suppress(OSError):
                if b"\0train\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return pid
        return None

    with MachineLock(Path(f"{home}.lock")).hold(60):
        arrive(map(corpora.example, records))
        os.kill(eventually(training, 60), signal.SIGKILL)
        (killed,) = runs(server, 1)
        arrive(map(corpora.example, records[:4]))
        eventually(training, 60)
        assert static(server)["model"]["version"] == SHIPPED
        assert runs(server, 1) == [killed]
    starved = runs(server, 2)[0]

    assert (killed["state"], killed["message"]) == ("failed", "the training run was killed by signal 9")
    assert (starved["state"], starved["version"]) == ("failed", None)
    assert "needs" in starved["message"]


def test_a_corpus_is_measured_by_a_servers_workers_and_teaches_its_target(start_server, home, database):
    server, folder = start_server("real"), home / "own"
    command(home, "corpus", "generate", "--nests", 1, "--corpus", folder)

    done = command(home, "corpus", "measure", "--server", server.url, "--variants", 10, "--corpus", folder)

    assert done.returncode == 0, done.stderr
    (record,) = Corpus(folder).records()
    assert (len(record.rows), record.sizes, record.problem) == (10, record.entry.args, None)
    history = server.items("/v1/targets/local/history")
    assert {row["model"] for row in history} == {SHIPPED}
    with database.read() as connection:
        stored = list(examples.latest(connection, "local", "local", 100))
    vectors = record.to_json()["rows"]
    # On a busy machine, every timing may be too noisy to learn from.
    assert all(vector in [row[-1] for row in vectors] for each in stored for vector in each["vectors"])
    assert "kernel" not in json.dumps(stored)
