"""The commands of a lab, as real processes over PostgreSQL and Redis."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psycopg
import pytest
import redis
from lab import COLUMN_SUMS, ENDLESS_JOB, LOOPWRIGHT, PATIENCE, SMALL_JOB, Lab, Process, is_running, until
from servers import Redis

from loopwright.errors import InputError
from loopwright.model.learned import Learned
from loopwright.service.settings import Settings
from loopwright.workers.broker import Broker, make_app, queue_name

pytestmark = pytest.mark.xdist_group("lab")

SECRET = "canary_8c1f"
MAIN = "#include <stdlib.h>\nint main(void) { column_sums(512, calloc(1 << 18, 8), calloc(512, 8)); }\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory, postgres):
    retraining = {"retrain_after": 2, "retrain_seconds": 0.5}  # once there is a trainer
    with Redis() as broker, Lab(tmp_path_factory.mktemp("lab"), postgres, broker, **retraining) as lab:
        yield lab


@pytest.fixture(scope="module")
def bench(lab):
    """A worker of target `bench`. Whoever ends it starts it again."""
    return lab.worker("--target", "bench", token=SECRET).ready()


def measurers(lab, job_id):
    return [row.worker for row in lab.sql("SELECT worker FROM measurements WHERE job = %s", job_id)]


def sandboxed(worker):
    """The processes below Celery's two."""
    return worker.family()[2:]


def target(lab, name):
    return next(each for each in lab.http.get("/v1/targets").json()["items"] if each["name"] == name)


def test_curl_alone_gets_a_loop_measured_and_finds_it_in_the_history(lab, bench):
    def curl(path, *options):
        argv = ["curl", "-q", "-fsS", "--noproxy", "*", "-H", f"Authorization: Bearer {lab.token}", *options]
        return json.loads(subprocess.run([*argv, lab.url + path], capture_output=True, check=True).stdout)

    body = json.dumps({**SMALL_JOB, "top_k": 3, "target": "bench"})
    job_id = curl("/v1/jobs", "-H", "Content-Type: application/json", "-d", body)["id"]
    job = until(lambda: (seen := curl(f"/v1/jobs/{job_id}?wait=5"))["finished"] and seen)

    measured = {each["schedule"] for each in job["loops"][0]["candidates"] if each["measured"]}
    assert (job["state"], job["target"], len(measured)) == ("done", "bench", 3)
    history = [each for each in curl("/v1/targets/bench/history")["items"] if each["job"] == job_id]
    assert {each["schedule"] for each in history} == measured
    (worker,) = target(lab, "bench")["workers"]
    assert {each["worker"] for each in history} == {worker["name"]}
    assert worker["noise"] >= 0
    assert "cc" in [each["name"] for each in target(lab, "bench")["toolchains"]]
    until(lambda: [e["message"] for e in bench.events() if e.get("job") == job_id] == ["started", "done"])


def test_inputs_captured_elsewhere_reach_the_worker(lab, bench, tmp_path):
    # The size comes from a file that is not uploaded, so only the captured inputs can tell it.
    (tmp_path / "size").write_text("437")
    (tmp_path / "sums.c").write_text(f"""#include <stdio.h>
#include <stdlib.h>
{COLUMN_SUMS}
int main(void) {{
    int n;
    if (fscanf(fopen("{tmp_path}/size", "r"), "%d", &n) == 1)
        column_sums(n, calloc(n * n, 8), calloc(n, 8));
    return 0;
}}
""")
    options = ["--target=bench", "--mode=dynamic", "--top-k=1", "--budget=120", "--json"]

    job = json.loads(lab.output("tune", str(tmp_path / "sums.c"), *options, server=lab.url, token=lab.token))

    assert "n=437" in job["loops"][0]["inputs"]
    assert measurers(lab, job["id"])


def test_targets_are_listed_and_compared_on_the_same_snapshot(lab, bench, tmp_path):
    (file := tmp_path / "sums.c").write_text(COLUMN_SUMS + MAIN)
    west = lab.worker("--target", "west").ready()
    command = ("tune", file, "--server", lab.url, "--mode=dynamic", "--top-k=1", "--budget=120")

    unnamed = lab.command(*command, token=lab.token)
    shown = lab.output(*command, "--target", "bench", "--target", "west", token=lab.token)

    assert unnamed.returncode == 2
    assert re.search("choose a target with --target; this server has bench, .*west", unnamed.stderr)
    assert shown.count("Inputs: captured from the program: n=512 (1 call)") == 2
    assert [line.split()[0] for line in shown.splitlines() if " ms " in line] == ["bench", "west"]
    assert "The tuned loops are fastest on" in shown
    assert west.drain() == 0


def test_a_worker_of_a_kind_ports_what_its_target_is_sent(lab, tmp_path):
    (file := tmp_path / "sums.c").write_text(COLUMN_SUMS + MAIN)
    ranks = lab.worker("--target", "ranks", "--kind", "mpi").ready()
    where = {"server": lab.url, "token": lab.token}

    refused = lab.command("tune", file, "--target", "ranks", **where)
    shown = lab.output("port", file, "--threads=2", "--budget=120", "--out", tmp_path / "out", **where)

    assert (refused.returncode, "use `loopwright port`" in refused.stderr) == (2, True)
    assert "in column_sums, for mpi\n  Inputs: captured from the program: n=512 (1 call)" in shown
    assert "Figures are measured" in shown
    assert "MPI_" in (tmp_path / "out/column_sums_mpi.c").read_text()
    (platform,) = target(lab, "ranks")["platforms"]
    assert (target(lab, "ranks")["kind"], platform["name"], platform["timed"]) == ("mpi", "mpi", True)
    assert ranks.drain() == 0


def test_two_workers_measure_a_large_job_and_cancelling_stops_both(lab, bench):
    second = lab.worker("--target", "bench").ready()
    job_id = lab.submit(ENDLESS_JOB, target="bench")

    until(lambda: len(set(measurers(lab, job_id))) == 2)

    job = lab.job(job_id)
    assert (job["state"], job["attempt"]) == ("running", 1)
    assert len(job["loops"][0]["candidates"]) >= 2
    for row in lab.sql("SELECT machine, record FROM measurements WHERE job = %s", job_id):
        assert json.loads(row.machine)["cpu"] == target(lab, "bench")["machine"]["cpu"]
        assert json.loads(row.record)["baseline_samples"]
    lab.cancel(job_id)
    until(lambda: not any(list((each.home / "work").iterdir()) for each in (bench, second)))
    assert not sandboxed(bench) + sandboxed(second)
    assert second.drain() == 0


def test_a_drained_workers_job_waits_says_why_and_resumes_with_what_was_measured(lab, bench):
    job_id = lab.submit(ENDLESS_JOB, target="bench")
    until(lambda: measurers(lab, job_id))
    family = bench.family()
    assert lab.command("worker", "--check", home=bench.home).returncode == 0

    assert bench.drain() == 0

    until(lambda: not any(map(is_running, family)))
    job, before = lab.job(job_id), measurers(lab, job_id)
    assert (job["state"], target(lab, "bench")["workers"]) == ("queued", [])
    assert "no live worker for target 'bench'" in job["waiting"]
    assert lab.sql("SELECT lost_attempts FROM jobs WHERE id = %s", job_id) == [(0,)]
    assert lab.command("worker", "--check", home=bench.home).returncode == 1
    bench.start()
    after = until(lambda: len(set(found := measurers(lab, job_id))) == 2 and found)
    assert after.count(before[0]) == len(before)
    lab.cancel(job_id)


def test_a_killed_worker_leaves_no_process_behind(lab, bench):
    forever = COLUMN_SUMS + "int main(void) { for (volatile int spin = 1; spin;) {} }\n"
    job_id = lab.submit({"source": forever, "budget": 3000}, target="bench")
    until(lambda: lab.job(job_id)["activity"] == "finding inputs" and any(map(has_spun, sandboxed(bench))))
    family = bench.family()

    bench.kill()

    until(lambda: not any(map(is_running, family)), seconds=30)
    lab.cancel(job_id)
    bench.start()
    assert lab.ended(lab.submit(SMALL_JOB, target="bench"))["state"] == "done"
    until(lambda: not list((bench.home / "work").iterdir()))


def has_spun(pid):
    """For a second of processor time, which no compiler here takes."""
    try:
        ticks = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11])
    except OSError:
        return False
    return ticks > os.sysconf("SC_CLK_TCK")


def test_a_job_that_keeps_killing_its_worker_fails_with_the_reason(lab, bench):
    job_id = lab.submit(ENDLESS_JOB, target="bench")

    for attempt in (1, 2, 3):
        until(lambda: (job_id, attempt) in [job[:2] for job in lab.held_by(bench)])  # noqa: B023
        os.kill(bench.family()[1], signal.SIGKILL)  # as the kernel does to one that runs out of memory

    job = lab.ended(job_id)
    assert (job["state"], job["attempt"]) == ("failed", 3)
    assert "gave up after 3 attempts: each time, its worker died" in job["error"]
    assert lab.ended(lab.submit(SMALL_JOB, target="bench"))["state"] == "done"


def test_a_worker_that_is_stuck_past_a_jobs_hard_end_starts_afresh(lab):
    program = """
import threading
from loopwright.model.learned import Learned
from loopwright.service.settings import Settings
from loopwright.workers.consumer import run
run(Settings(), None, lambda request, *_: threading.Event().wait() if request.options.budget else 1 / 0)
"""
    worker = lab.worker(program=(sys.executable, "-c", program), grace_seconds=1, lease_seconds=5)
    static = {"source": COLUMN_SUMS, "mode": "static"}

    hung, following = lab.submit(static, budget=0.01), lab.submit(static)

    assert "far beyond its budget" in lab.ended(hung)["error"]
    assert "ZeroDivisionError" in lab.ended(following)["error"]
    assert (lab.job(hung)["attempt"], worker.drain()) == (1, 0)


def test_a_job_sent_while_redis_is_down_runs_when_it_is_back(lab, bench):
    until(lambda: not list((bench.home / "work").iterdir()))
    lab.redis.stop()
    try:
        job_id = lab.submit(SMALL_JOB, target="bench")
        until(lambda: "cannot use the broker" in lab.reconciler.said())
        assert lab.job(job_id)["state"] == "queued"
    finally:
        lab.redis.start()

    assert (lab.ended(job_id)["state"], lab.job(job_id)["attempt"]) == ("done", 1)
    assert lab.command("reconciler", "--check", home=lab.reconciler.home).returncode == 0


def test_a_worker_whose_job_ends_while_redis_is_down_listens_again(lab, bench):
    job_id = lab.submit(ENDLESS_JOB, target="bench")
    until(lambda: lab.held_by(bench))
    lab.redis.stop()
    try:
        lab.cancel(job_id)
        until(lambda: ("stopped", job_id) in [(e["message"], e.get("job")) for e in bench.events()])
        time.sleep(2)  # for it to acknowledge the call
    finally:
        lab.redis.start()

    assert lab.ended(lab.submit(SMALL_JOB, target="bench"))["state"] == "done"


def test_submitted_code_reads_neither_files_nor_the_workers_environment(lab, bench):
    canary = bench.home / "canary.h"
    canary.write_text(f"#error {SECRET}\n")
    environment = f"/proc/{bench.popen.pid}/environ"
    assert SECRET.encode() in Path(environment).read_bytes()
    # The size that the loop is called with is shown in the result, and tells what the program found.
    snooping = f"""#include <stdio.h>
#include <stdlib.h>
{COLUMN_SUMS}
int main(void) {{
    int n = 200 + !!fopen("{canary}", "r") + 2 * !!fopen("{environment}", "r");
    n += 8 * !!fopen("/dev/null", "r");
    n += 4 * (getenv("LOOPWRIGHT_TOKEN") || getenv("LOOPWRIGHT_DATABASE_URL"));
    column_sums(n, calloc(n * n, 8), calloc(n, 8));
    return 0;
}}
"""
    sources = [f'#include "{path}"\n{COLUMN_SUMS}' for path in (canary, environment)]

    *including, running = (
        lab.ended(
            lab.submit({"source": source, "mode": "dynamic", "top_k": 1, "budget": 120}, target="bench")
        )
        for source in (*sources, snooping)
    )

    assert [job["state"] for job in including] == ["failed"] * 2
    assert "canary.h" in including[0]["error"]
    assert SECRET not in json.dumps([*including, running])
    assert "LOOPWRIGHT_" not in json.dumps(including)
    assert "n=208" in running["loops"][0]["inputs"]  # it could open /dev/null, and nothing else


def test_a_different_machine_is_refused_until_the_target_is_redefined(lab, bench):
    (machine,) = lab.sql("SELECT machine FROM definitions WHERE target = 'bench'")[0]
    lab.sql("INSERT INTO targets VALUES ('old')")
    lab.sql(
        "INSERT INTO definitions VALUES ('old', %s, 'old')", json.dumps(json.loads(machine) | {"cores": 999})
    )
    as_worker = {"database_url": lab.worker_url, "measuring_lock": lab.folder / "old.lock"}

    refused = lab.command("worker", "--target", "old", **as_worker)
    forbidden = lab.command("worker", "--target", "old", "--redefine", **as_worker)
    redefined = lab.output("worker", "--target", "old", "--redefine")

    assert (refused.returncode, forbidden.returncode) == (2, 2)
    assert f"differs from target 'old': cores: {os.cpu_count()}, not 999" in refused.stderr
    assert "cannot redefine" in forbidden.stderr
    assert "not 999" in redefined
    assert len(lab.sql("SELECT DISTINCT fingerprint FROM definitions WHERE target IN ('old', 'bench')")) == 1


def test_a_redefined_target_ends_its_workers_and_static_jobs_follow_its_description(lab):
    both = lab.worker("--target", "far", "--static")
    until(lambda: both.check() or both.said().count("is ready") == 2)
    (machine,) = lab.sql("SELECT machine FROM definitions WHERE target = 'far'")[0]
    static = lab.worker("--static")

    other = json.dumps(json.loads(machine) | {"cpu": "Far CPU"})
    lab.sql("UPDATE definitions SET machine = %s WHERE target = 'far'", other)

    assert both.popen.wait(PATIENCE) == 2
    assert "not Far CPU" in both.said()
    measured = lab.submit(SMALL_JOB, target="far")
    job = lab.ended(lab.submit(SMALL_JOB, mode="static", target="far"))
    assert (job["state"], job["machine"]["cpu"], job["speedup"]) == ("done", "Far CPU", None)
    assert job["loops"][0]["candidates"]
    assert lab.job(measured)["state"] == "queued"
    assert static.drain() == 0


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM tokens",
        "INSERT INTO tokens VALUES ('h', 'eve', true, 0)",
        "SELECT * FROM receipts",
        "UPDATE jobs SET owner = 'eve'",
        "UPDATE jobs SET spec = ''",
        "DELETE FROM jobs",
        "UPDATE blobs SET content = ''",
        "DELETE FROM definitions",
        "DROP TABLE measurements",
    ],
)
def test_a_workers_role_can_do_no_more_than_work(lab, statement):
    with psycopg.connect(lab.worker_url) as connection, pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute(statement)


def test_the_owner_is_never_made_the_workers_role(lab):
    refused = lab.command("db", "upgrade", "--worker-role", "loopwright", worker_password="new")

    assert (refused.returncode, "a role of their own" in refused.stderr) == (2, True)
    assert lab.sql("SELECT 1") == [(1,)]


def test_calls_do_not_pile_up_in_redis(lab):
    with redis.Redis.from_url(lab.redis.url) as client, Broker(Settings(broker_url=lab.redis.url)) as broker:
        for _ in range(100):
            broker.wake("job", "flooded")
            broker.remind("reminded", 2)
        broker.wake("job", "last")
        until(lambda: client.llen(queue_name("last")))

        assert [client.llen(queue_name(queue)) for queue in ("flooded", "reminded")] == [64, 2]


@pytest.mark.parametrize(
    "url", [None, "redis://", "redis://host:port", "amqp://host.invalid", "host.invalid"]
)
def test_no_broker_address_is_ever_guessed(url):
    with pytest.raises(InputError, match="LOOPWRIGHT_BROKER_URL must name a Redis server"):
        make_app(Settings(broker_url=url))


def test_celerys_own_variables_do_not_redirect_the_messages(lab, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")

    assert make_app(Settings(broker_url=lab.redis.url)).conf.broker_url == lab.redis.url


def test_the_cluster_script_serves_until_interrupted_and_leaves_nothing(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "cluster.py"
    environment = os.environ | {"LOOPWRIGHT_MEASURING_LOCK": str(tmp_path / "lock")}
    cluster = Process([sys.executable, str(script)], environment, tmp_path / "log")
    try:
        until(lambda: cluster.check() or re.search(r"TOKEN=\S+\n", cluster.said()))
        url, token = re.findall(r"export \w+=(\S+)", cluster.said())
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False) as http:
            job_id = http.post("/v1/jobs", json=SMALL_JOB).json()["id"]
            until(lambda: http.get(f"/v1/jobs/{job_id}").json()["state"] == "done")
        family = cluster.family()

        cluster.popen.send_signal(signal.SIGINT)

        assert cluster.popen.wait(PATIENCE) == 0
        until(lambda: not any(map(is_running, family)))
    finally:
        cluster.kill()


def test_the_trainer_is_called_through_its_queue_and_workers_serve_what_is_promoted(lab, bench, tmp_path):
    lab.sql("DELETE FROM examples")  # the other tests'
    trainer = lab._spawn("trainer", [*LOOPWRIGHT, "trainer"], measuring_lock=tmp_path / "lock").ready()
    job = {**SMALL_JOB, "target": "bench", "mode": "sample", "top_k": 8}
    # On a busy machine, a job's timings may all be too noisy to learn from.
    until(lambda: lab.ended(lab.submit(job)) and lab.sql("SELECT 1 FROM examples"))

    run = until(lambda: lab.http.get("/v1/models").json()["items"][0]["versions"])[-1]
    (file := tmp_path / "own.npz").write_bytes(Learned().content)
    lab.output("model", "promote", str(file), "--target", "bench")
    answer = lab.ended(lab.submit({**job, "top_k": 1}))

    assert (run["target"], run["state"]) == ("bench", "failed")
    assert "held-out loops" in run["message"]
    assert answer["model"] == {"ranker": "learned", "version": Learned().version, "retrained": True}
    assert trainer.drain() == 0
