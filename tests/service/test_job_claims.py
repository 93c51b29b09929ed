from concurrent.futures import ThreadPoolExecutor

import pytest
import scripted_tuner
from scripted_tuner import BEST, INEXACT, MODEST

from loopwright.errors import Cancelled
from loopwright.sandbox import Runner
from loopwright.service.execution import execute
from loopwright.service.history import History
from loopwright.service.holder import is_alive, this_process
from loopwright.service.recovery import MAX_ATTEMPTS, requeue_lost_jobs
from loopwright.service.spec import Spec
from loopwright.store import claims, jobs, measurements
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options

ELSEWHERE = "another-machine/1/1"


@pytest.fixture
def expired_leases(monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", -1.0)


def add(database, origin="server"):
    with database.write() as connection:
        return jobs.add(connection, origin, "local", "k.c", Spec(None, {}, Options()).to_json())


def take(database, job_id, holder=ELSEWHERE, origin="server"):
    with database.write() as connection:
        return claims.take(connection, job_id, origin, holder)


def test_one_of_many_workers_gets_the_job(database):
    job_id = add(database)

    with ThreadPoolExecutor(8) as pool:
        taken = list(pool.map(lambda _: take(database, job_id), range(8)))

    assert [claim.attempt for claim in taken if claim] == [1]


def test_an_unseen_worker_keeps_its_job_while_the_lease_lasts(database):
    take(database, job_id := add(database))

    requeue_lost_jobs(database)

    assert History(database).head(job_id).state == "running"


@pytest.mark.usefixtures("expired_leases")
def test_a_worker_that_lost_its_claim_writes_nothing(database, tuning_request):
    frozen = take(database, job_id := add(database))
    requeue_lost_jobs(database)
    assert take(database, job_id).attempt == 2

    def late_measurement(_request, _runner, observer, _recorded):
        observer.measured(BEST)

    def late_result(request, runner, _observer, recorded):
        return scripted_tuner.tune(request, runner, Observer(), recorded)

    for tuner in (late_measurement, late_result):
        with pytest.raises(Cancelled):
            execute(database, frozen, tuning_request(), Runner(), Observer(), tuner)

    job = History(database).job(job_id)
    assert (job["state"], job["loops"], job["patch"]) == ("running", [], "")


@pytest.mark.usefixtures("expired_leases")
def test_attempts_are_capped_but_handing_back_is_free(database):
    job_id = add(database)
    for _ in range(MAX_ATTEMPTS):
        claim = take(database, job_id)
        with database.write() as connection:
            claims.requeue(connection, claim, lost=False)

    for _ in range(MAX_ATTEMPTS):
        assert take(database, job_id)
        requeue_lost_jobs(database)

    job = History(database).head(job_id)
    assert job.state == "failed"
    assert job.error.startswith("gave up after 3 attempts")


@pytest.mark.usefixtures("expired_leases")
@pytest.mark.parametrize(("here", "state"), [(True, "running"), (False, "failed")])
def test_a_commands_job_is_never_a_workers(database, here, state):
    job_id = add(database, "command")
    assert take(database, job_id) is None
    take(database, job_id, this_process() if here else ELSEWHERE, "command")

    requeue_lost_jobs(database)

    assert History(database).head(job_id).state == state


def test_measurements_are_stored_once_and_read_back_equal(database):
    claim = take(database, add(database))
    with database.write() as connection:
        for each in (MODEST, INEXACT, MODEST):
            measurements.add(connection, claim, None, each)

        assert [each.measurement for each in measurements.of_job(connection, claim.job)] == [INEXACT, MODEST]


def test_a_reused_process_number_is_not_the_holder():
    assert is_alive(this_process()) is True
    assert is_alive(this_process() + "0") is False
    assert is_alive(ELSEWHERE) is None
