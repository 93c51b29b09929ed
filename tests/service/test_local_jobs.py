import json
import subprocess
import sys

import pytest
from live_server import environment, get_job, list_jobs
from scripted_tuner import BEST, FOLDER, tune

from loopwright.errors import InputError
from loopwright.service.jobs.local import run_locally
from loopwright.service.settings import Settings
from loopwright.store.database import Database
from loopwright.tuning.observer import Observer

COMMAND = """
import pathlib, sys, scripted_tuner
from loopwright.service.jobs.local import run_locally
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request

class Pausing(Observer):
    def progressed(self, fraction, activity):
        print("paused", flush=True)
        sys.stdin.read()

here = pathlib.Path()
request = Request(b"int x;", "k.c", here, here, Options(run="./program"))
run_locally(request, Pausing(), tuner=scripted_tuner.tune)
print(*{"alembic", "fastapi"} & sys.modules.keys())
"""

pytestmark = pytest.mark.usefixtures("home")


def start_command(home):
    """A process that stops halfway through a job until its input is closed."""
    argv = [sys.executable, "-c", COMMAND]
    return subprocess.Popen(
        argv, env=environment(home), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def test_a_local_job_gives_the_document_that_a_server_gives(tuning_request, start_server):
    request = tuning_request(b"/* caf\xe9 */", name="caf\udce9.c", defines=("X=\udce9",))

    document, result = run_locally(request, Observer(), tuner=tune)

    assert (document["state"], document["file"], document["patch"]) == ("done", "café.c", "-/* café */")
    assert "confined: False" in result.notes
    assert json.loads(json.dumps(document, ensure_ascii=False, allow_nan=False).encode()) == document
    assert start_server().job(document["id"]) == document == get_job(document["id"][:8])


def test_measurements_are_stored_by_the_time_the_observer_hears_of_them(tuning_request):
    counts = []

    class Counting(Observer):
        def measured(self, measurement):
            counts.append(len(get_job(list_jobs()[0]["id"])["loops"][0]["candidates"]))

    run_locally(tuning_request(), Counting(), tuner=tune)

    assert counts == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("function", "raised", "state", "error"),
    [
        ("reject", InputError, "failed", "kernel.c:3: unexpected 'café'"),
        ("fault", ZeroDivisionError, "failed", "a fault in Loopwright: ZeroDivisionError: division by zero"),
        ("interrupt", KeyboardInterrupt, "cancelled", None),
    ],
)
def test_a_bad_end_is_recorded_and_raised(tuning_request, function, raised, state, error):
    with pytest.raises(raised):
        run_locally(tuning_request(function=function), Observer(), tuner=tune)

    assert [(job["state"], job["error"]) for job in list_jobs()] == [(state, error)]


def test_an_unknown_target_lists_the_known_ones(tuning_request):
    with pytest.raises(InputError, match="unknown target 'moon'; choose from local"):
        run_locally(tuning_request(), Observer(), "moon", tuner=tune)

    assert list_jobs() == []


def test_history_is_newest_first_and_finds_functions_that_were_not_asked_for(tuning_request):
    unnamed, named = (
        run_locally(tuning_request(function=function), Observer(), tuner=tune)[0]["id"]
        for function in (None, "other")
    )

    assert [job["id"] for job in list_jobs(function="kernel")] == [named, unnamed]
    assert [job["id"] for job in list_jobs(function="other")] == [named]
    assert [job["id"] for job in list_jobs(limit=1)] == [named]
    summary = list_jobs()[1]
    assert (summary["function"], summary["speedup"], summary["schedules"]) == ("kernel", 4.0, [BEST.schedule])


def test_an_id_prefix_must_match_exactly_one_job(tuning_request):
    initials = []
    while len(set(initials)) == len(initials):
        initials.append(run_locally(tuning_request(), Observer(), tuner=tune)[0]["id"][0])

    with pytest.raises(InputError, match="several jobs"):
        get_job(initials[-1])
    for prefix in ("zz", "", "%"):
        with pytest.raises(InputError, match="there is no job"):
            get_job(prefix)


def test_commands_started_together_share_a_new_home_and_one_of_them_migrates(home):
    commands = [start_command(home) for _ in range(4)]

    outputs = sorted(command.communicate()[0].split() for command in commands)

    assert outputs == [["paused"]] * 3 + [["paused", "alembic"]]
    assert [job["state"] for job in list_jobs()] == ["done"] * 4


def test_a_server_never_takes_a_commands_job_even_once_it_died(home, start_server):
    with start_command(home) as command:
        assert command.stdout.readline() == "paused\n"
        server = start_server()
        job_id = list_jobs()[0]["id"]
        assert server.http.post(f"/v1/jobs/{job_id}/cancel").status_code == 409
        assert server.job(job_id)["state"] == "running"
        command.kill()
    server.ended(server.submit())

    job = server.job(job_id)
    assert (job["state"], job["attempt"]) == ("failed", 1)
    assert job["error"] == "its command ended without saving a result"


@pytest.mark.parametrize("to", [None, "fpga"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [("DROP TABLE artifacts", "artifacts"), ("UPDATE jobs SET state = 'failed'", "no longer lists this job")],
)
def test_a_result_outlasts_a_database_that_fails_during_the_job(empty_url, tuning_request, to, damage, cause):
    with Database(empty_url, upgrade=True) as database:

        class Damaging(Observer):
            def progressed(self, fraction, activity):
                with database.write() as connection:
                    connection.exec_driver_sql(damage)

        settings = Settings(database_url=empty_url)
        document, result = run_locally(tuning_request(to=to), Damaging(), settings=settings, tuner=tune)

    assert (document["id"], document["state"]) == (None, "done")
    assert result.folder == FOLDER if to else document["patch"] == "-void kernel(void) {}\n"
    assert document["notes"][-1].startswith("This job was not saved in the history")
    assert cause in document["notes"][-1]
