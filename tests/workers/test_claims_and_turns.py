"""The rules of claims, leases, turns and batches, on both databases."""

import contextlib
import io
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from lab import until
from servers import Postgres
from sqlalchemy import func, select, update

from loopwright.errors import Cancelled, InputError
from loopwright.measure.inputs.recipe import Recipe
from loopwright.sandbox import Runner
from loopwright.service import logs
from loopwright.service.fleet import reconciling
from loopwright.service.fleet import targets as fleet
from loopwright.service.fleet.machine_lock import MachineLock
from loopwright.service.fleet.process_identity import is_alive, this_process
from loopwright.service.fleet.recovery import MAX_ATTEMPTS, fail_dead_commands, requeue_lost_jobs
from loopwright.service.history import retention
from loopwright.service.jobs.batch_sharing import TargetPeers
from loopwright.service.jobs.recording import Recorder
from loopwright.service.settings import Settings
from loopwright.store import batches, blobs, claims, fleet_tables, jobs, measurements, periodic_tasks, workers
from loopwright.store.database import Database, DatabaseUnavailable
from loopwright.store.job_spec import Spec
from loopwright.tuning.distributed import Batch
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options
from loopwright.tuning.result import Measurement

ELSEWHERE = "another-machine/1/1"
LONG, OVER = 3600.0, -1.0  # leases
UNROLLED = Measurement("kernel", 3, "i", "unroll(i,2)", "verified", 1.1, 1.2, (1.1, 1.3), samples=(0.5, 0.6))
SWAPPED = replace(UNROLLED, schedule="interchange(i,j)")
BATCH = Batch("kernel", 3, "i", (("interchange(i,j)", 1.1),), Recipe(), 10.0)


@pytest.fixture
def own_postgres():
    """One that the test may stop."""
    with Postgres() as server:
        yield server


@pytest.fixture
def store(empty_url):
    with Database(empty_url, upgrade=True) as database:
        yield database


def write(store, step, *arguments, **options):
    with store.write() as connection:
        return step(connection, *arguments, **options)


def add(store, owner="ada", origin="server", mode="search"):
    spec = Spec(None, {}, Options(mode=mode)).to_json()
    return write(store, jobs.add, origin, "local", "k.c", spec, owner=owner)


def take(store, lease=LONG, holder=ELSEWHERE, queue="local"):
    return write(store, claims.take_next, queue, holder, lease)


def head(store, job_id):
    return write(store, jobs.head, job_id)


def recorder(store, claim, worker="leader", patience=0.0):
    return Recorder(store, claim, Runner(), Observer(), worker=worker, patience=patience)


def stored(store, job_id):
    return [(each.worker, each.measurement) for each in write(store, measurements.of_job, job_id)]


def register(store, name, machine=None, lease=LONG):
    worker = workers.Registration(name, "local", f"{name}/1/1", machine or name, "bubblewrap", 0.01)
    write(store, workers.beat, worker, lease)


class Reminders(list):
    def remind(self, queue, count):
        self.append((queue, count))


def reconcile(store, after):
    """A round, as if the last had been `after` seconds ago."""
    write(store, periodic_tasks.claim, "reconcile", 0.0)
    with store.write() as connection:
        connection.execute(
            update(fleet_tables.periodic_tasks).values(done=fleet_tables.periodic_tasks.c.done - after)
        )
    reconciling.reconcile(store, Settings(lease_seconds=LONG), reminders := Reminders())
    return reminders


def test_workers_that_ask_together_each_get_another_job(store):
    waiting = [add(store) for _ in range(5)]

    with ThreadPoolExecutor(8) as pool:
        taken = [claim for claim in pool.map(lambda _: take(store), range(8)) if claim]

    assert sorted((claim.job, claim.attempt) for claim in taken) == sorted((job, 1) for job in waiting)


def test_users_take_turns_whatever_their_backlogs(store):
    owners = {add(store, owner): owner for owner in ["ada"] * 5 + ["bob"] * 2 + ["cy"]}
    served = []
    while claim := take(store):
        served.append(claim.job)
        write(store, claims.end, claim, "done")

    assert [owners[job] for job in served] == ["ada", "bob", "cy", "ada", "bob", "ada", "ada", "ada"]
    assert [job for job in served if owners[job] == "ada"] == list(owners)[:5]


def test_a_user_with_a_long_job_running_waits_for_one_with_none(store):
    _, _, short, another = add(store), add(store), add(store, "bob"), add(store, "bob")
    take(store)
    claim = take(store)
    assert claim.job == short
    write(store, claims.end, claim, "done")

    assert take(store).job == another


def test_a_job_that_lost_its_worker_goes_first(store):
    interrupted = add(store)
    take(store, OVER)
    add(store, "bob")

    write(store, requeue_lost_jobs)

    assert take(store).job == interrupted


def test_static_jobs_have_their_own_queue(store):
    measured, static = add(store), add(store, mode="static")

    assert [take(store, queue="static").job, take(store, queue="static")] == [static, None]
    assert take(store).job == measured


def test_an_unseen_worker_keeps_its_job_while_the_lease_lasts(store):
    job_id = add(store)
    take(store)

    write(store, requeue_lost_jobs)

    assert head(store, job_id).state == "running"


def test_a_worker_that_lost_its_claim_writes_nothing(store):
    job_id = add(store)
    frozen = recorder(store, take(store, OVER))
    write(store, requeue_lost_jobs)
    assert take(store).attempt == 2

    with pytest.raises(Cancelled):
        frozen.measured(UNROLLED)
    with pytest.raises(Cancelled):
        frozen.runner.check()

    assert not write(store, claims.end, frozen.claim, "done")
    assert (head(store, job_id).state, stored(store, job_id)) == ("running", [])


def test_attempts_are_capped_but_handing_back_is_free(store):
    job_id = add(store)
    for _ in range(MAX_ATTEMPTS):
        write(store, claims.requeue, take(store), lost=False)

    for _ in range(MAX_ATTEMPTS):
        write(store, claims.renew, take(store, OVER), activity="finding inputs")
        write(store, requeue_lost_jobs)

    job = head(store, job_id)
    assert job.state == "failed"
    assert job.error.startswith("gave up after 3 attempts")
    assert "finding inputs" in job.error


@pytest.mark.parametrize(("here", "state"), [(True, "running"), (False, "failed")])
def test_a_commands_job_is_never_a_workers(store, here, state):
    job_id = add(store, origin="command")
    assert take(store) is None
    write(store, claims.take, job_id, "command", this_process() if here else ELSEWHERE, OVER)

    write(store, requeue_lost_jobs)
    fail_dead_commands(store)

    assert head(store, job_id).state == state


@pytest.mark.parametrize(("after", "state"), [(2, "queued"), (LONG, "running")])
def test_a_lease_does_not_run_out_while_nobody_can_reach_the_database(store, after, state):
    job_id = add(store)
    take(store, lease=-LONG / 2)

    reconcile(store, after)

    assert head(store, job_id).state == state


def test_only_idle_live_workers_are_called_however_long_the_queue(store):
    for _ in range(10):
        add(store)
    assert reconcile(store, 2) == []
    for name in ("busy", "idle", "idle too"):
        register(store, name)
    register(store, "silent", lease=OVER)
    register(store, "long dead", lease=-2 * LONG)
    take(store, holder="busy/1/1")

    assert reconcile(store, 2) == [("local", 2)]
    assert {each.name for each in write(store, workers.registered)} == {"busy", "idle", "idle too", "silent"}


def test_a_chore_falls_to_one_of_many(store):
    def turns():
        with ThreadPoolExecutor(6) as pool:
            found = pool.map(lambda _: write(store, periodic_tasks.claim, "sweep", LONG), range(6))
            return [since for since in found if since is not None]

    assert (turns(), turns()) == ([0.0], [])
    with store.write() as connection:
        connection.execute(
            update(fleet_tables.periodic_tasks).values(done=fleet_tables.periodic_tasks.c.done - 2 * LONG)
        )
    assert turns() == [pytest.approx(2 * LONG, abs=600)]


def test_the_reconciler_applies_retention_when_it_is_due(store):
    def upload_survives(content):
        name = blobs.name_of(content)
        write(store, blobs.add, name, len(content), io.BytesIO(content), kept=False)
        time.sleep(0.01)  # SQLite's clock counts milliseconds
        retention.expire_if_due(store, Settings(snapshot_days=0))
        return write(store, blobs.get, name) is not None

    assert [upload_survives(b"due"), upload_survives(b"just done")] == [False, True]


def test_a_waiting_job_is_told_why(store):
    def why():
        return write(store, fleet.why_waiting, "local")

    assert "no live worker for target 'local'; start one with `loopwright worker --target local`" in why()
    register(store, "one", "machine", lease=OVER)
    assert "fell silent" in why()
    register(store, "one", "machine")
    assert why() is None
    add(store)
    take(store, holder="one/1/1")
    assert why() == "every worker for target 'local' is busy"
    register(store, "two", "machine")
    assert why() == "the machines of target 'local' are busy measuring"


def test_measurements_are_stored_once_and_read_back_equal(store):
    job_id = add(store)
    leader = recorder(store, take(store))
    retimed = replace(UNROLLED, speedup=1.25)

    for each in (UNROLLED, SWAPPED, UNROLLED):
        leader.measured(each)
    assert leader.recorded() == [UNROLLED, SWAPPED]
    leader.measured(retimed)

    assert stored(store, job_id) == [("leader", SWAPPED), ("leader", retimed)]


def test_what_is_measured_during_an_outage_is_stored_after_it(own_postgres):
    with Database(own_postgres.new_database(), upgrade=True) as store:
        job_id = add(store)
        leader = recorder(store, take(store), patience=LONG)
        own_postgres.stop()
        try:
            with pytest.raises(DatabaseUnavailable):
                head(store, job_id)
            leader.measured(UNROLLED)
            leader.measured(SWAPPED)
        finally:
            own_postgres.start()
        with leader.keep_lease():
            until(lambda: stored(store, job_id))

        assert stored(store, job_id) == [("leader", UNROLLED), ("leader", SWAPPED)]


@pytest.fixture
def leader(store):
    add(store)
    register(store, "leader")
    return recorder(store, take(store, holder="leader/1/1"))


@pytest.fixture
def peers(leader):
    return TargetPeers(leader, lambda _job, _queue: None)


def take_batch(store, lease=LONG):
    return write(store, batches.take, "local", "helper/1/1", lease)


def test_a_batchs_results_reach_the_leader_once(store, leader, peers):
    leader.measured(UNROLLED)
    peers.offer(BATCH)
    claim = take_batch(store)
    assert (Batch.from_json(claim.batch), take_batch(store), peers.outstanding()) == (BATCH, None, 1)

    helper = recorder(store, claim, "helper")
    for each in (SWAPPED, replace(SWAPPED, speedup=9.0), replace(UNROLLED, speedup=9.0)):
        helper.measured(each)
    write(store, batches.end, claim)

    assert (peers.collect(), peers.collect(), peers.outstanding()) == ([SWAPPED], [], 0)
    assert stored(store, leader.claim.job) == [("leader", UNROLLED), ("helper", SWAPPED)]


@pytest.mark.parametrize("how", ["cancelled", "recalled", "lease ended", "leader replaced"])
def test_a_void_batch_stores_nothing_and_stops_its_worker(store, leader, peers, how):
    peers.offer(BATCH)
    helper = recorder(store, take_batch(store, OVER if how == "lease ended" else LONG), "helper")
    match how:
        case "cancelled":
            write(store, claims.cancel, leader.claim.job)
        case "recalled":
            peers.recall()
        case "lease ended":
            assert peers.outstanding() == 0
        case "leader replaced":
            write(store, claims.requeue, leader.claim, lost=True)
            take(store)

    with pytest.raises(Cancelled):
        helper.measured(SWAPPED)

    assert stored(store, leader.claim.job) == []
    reconcile(store, 2)
    with store.read() as connection:
        assert connection.scalar(select(func.count()).select_from(fleet_tables.batches)) == 0


def test_idle_workers_are_those_with_a_free_machine_and_nothing_waiting_for_them(store, peers):
    register(store, "beside the leader", machine="leader")
    assert peers.idle() == 0
    for name in ("helper", "other"):
        register(store, name)
    assert peers.idle() == 2
    peers.offer(BATCH)
    assert peers.idle() == 1
    take_batch(store)
    assert peers.idle() == 1
    add(store, "bob")
    assert peers.idle() == 0


def test_a_machine_measures_one_thing_at_a_time(tmp_path):
    first, second, far = (MachineLock(tmp_path / name) for name in ("lock", "lock", "far"))

    with first.hold(0) as one, second.hold(0.05) as two, far.hold(0) as three:
        assert (one, two, three) == (True, False, True)
    with second.hold(0) as afterwards:
        assert afterwards
    assert first.name == second.name != far.name
    with pytest.raises(InputError, match="LOOPWRIGHT_MEASURING_LOCK"):
        MachineLock(tmp_path / "no such folder" / "lock")


def test_a_reused_process_number_is_not_the_holder():
    assert is_alive(this_process()) is True
    assert is_alive(this_process() + "0") is False
    assert is_alive(ELSEWHERE) is None


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_logged_event_is_one_line_that_names_its_job(form, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    with contextlib.ExitStack() as stack:
        stack.callback(logging.captureWarnings, False)
        logs.configure(Settings(log_format=form))
        with logs.with_fields(job="abc"):
            logging.getLogger("loopwright.test").info("failed: %s", "one\ntwo")

    (line,) = capsys.readouterr().err.splitlines()
    if form == "json":
        assert json.loads(line).items() >= {"job": "abc", "message": "failed: one\ntwo"}.items()
    else:
        assert line.endswith(r"INFO failed: one\ntwo job=abc")
