"""The workers of a server without a broker."""

import contextlib
import gc
import subprocess
import threading
import time
import weakref
from dataclasses import replace

import pytest
from lab import COLUMN_SUMS, PRODUCT, until
from plain_platform import Plain

from loopwright import sandbox
from loopwright.errors import InputError
from loopwright.measure.platforms import platform_for
from loopwright.measure.platforms.base import Tools
from loopwright.service.database import connect
from loopwright.service.fleet import enrolment
from loopwright.service.fleet.machine_lock import MachineLock
from loopwright.service.fleet.workspace import Workspace
from loopwright.service.history.lookup import History
from loopwright.service.settings import Settings
from loopwright.store import blobs, jobs, targets
from loopwright.store.job_spec import Spec
from loopwright.tuning.preparation import prepared_file as prepared
from loopwright.tuning.request import Options
from loopwright.workers import queue_for


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home", measuring_lock=tmp_path / "lock", ports=())


@pytest.fixture
def database(settings):
    with connect(settings) as opened:
        yield opened


def add(database, source, **options):
    with database.write() as connection:
        spec = Spec(blobs.put(connection, source.encode()), {}, Options(**options))
        return jobs.add(connection, "server", "local", "k.c", spec.to_json())


def state(database, job_id):
    return database.ask(lambda connection: jobs.head(connection, job_id).state)


def test_a_static_job_waits_neither_for_the_measuring_lock_nor_for_a_measurement(settings, database):
    endless = add(database, PRODUCT, mode="exhaustive", args={"n": 128})

    with queue_for(settings, database) as queue:
        until(lambda: state(database, endless) == "running")
        with MachineLock(settings.measuring_lock).hold(0) as free:
            assert not free
        static = add(database, COLUMN_SUMS, mode="static")
        until(lambda: state(database, static) == "done")

        assert (state(database, endless), queue.problem()) == ("running", None)
    assert state(database, endless) == "queued"


def test_a_job_is_not_claimed_while_another_worker_has_the_machine(settings, database):
    measured, static = (add(database, COLUMN_SUMS, mode=mode) for mode in ("search", "static"))

    with contextlib.ExitStack() as other_worker:
        assert other_worker.enter_context(MachineLock(settings.measuring_lock).hold(0))
        with queue_for(settings, database):
            until(lambda: state(database, static) == "done")
            assert state(database, measured) == "queued"
            other_worker.close()
            until(lambda: state(database, measured) != "queued")


def test_the_local_target_follows_this_machine_through_an_upgrade(settings, database):
    machine = enrolment.examine(Workspace(database, settings))
    enrolment.admit(database, "local", replace(machine, cpu="The old CPU"))
    before = database.ask(lambda connection: targets.fingerprint(connection, "local"))

    with queue_for(settings, database), database.read() as connection:
        assert targets.definition(connection, "local")["cpu"] == machine.cpu
        assert targets.fingerprint(connection, "local") != before


def test_a_tuner_that_hangs_fails_its_job_and_the_worker_goes_on(settings, database):
    released = threading.Event()

    def tuner(request, _runner, observer, *_):
        observer.progressed(0.1, course := request.options.function)
        while course == "spinning":
            with contextlib.suppress(Exception):
                released.wait(0.01)
        if course == "waiting":
            released.wait()
        raise InputError("an ordinary end")

    def error(job_id):
        return until(lambda: database.ask(lambda connection: jobs.head(connection, job_id).error))

    hasty = settings.model_copy(update={"grace_seconds": 1.0, "lease_seconds": 2.0})
    with queue_for(hasty, database, tuner) as queue:
        for course in ("spinning", "waiting"):
            hung = add(database, PRODUCT, function=course, budget=0.01)
            assert (
                error(hung) == f"gave up after 1 s, far beyond its budget of 0.01 s (last seen at: {course})"
            )

        assert "restart the server" in until(queue.problem)
        released.set()
        assert error(add(database, PRODUCT, function="next")) == "an ordinary end"
        assert (queue.problem(), state(database, hung)) == (None, "failed")


def test_a_port_may_run_further_past_its_budget_but_has_an_end_too(settings, database):
    def tuner(*_):
        while True:
            time.sleep(0.01)

    job_id = add(database, PRODUCT, to="verilog", budget=0.01)
    with queue_for(settings.model_copy(update={"grace_seconds": 0.08}), database, tuner):
        until(lambda: state(database, job_id) == "failed")

    assert History(database).job(job_id)["error"].startswith("gave up after 1 s")


class Lost(Plain):
    def designs(self, kernel, sizes):
        (right,) = super().designs(kernel, sizes)
        failing = 'fputs("the device is lost\\n", stderr); return 2'
        files = {
            name: f"#include <stdio.h>\n{text.replace('return 0', failing)}"
            for name, text in right.files.items()
        }
        yield replace(right, files=files)


class Uninstalled(Plain):
    tools = Tools(builds=False, runs=False, detail="", missing=("install the compiler",))


def test_a_port_that_goes_wrong_is_a_result_and_the_worker_goes_on(settings, database, monkeypatch, tmp_path):
    (yosys := tmp_path / "vendor/bin/yosys").parent.mkdir(parents=True)
    yosys.write_text('#!/bin/sh\ntest "$1" = -V && exec echo 9.9\necho "ERROR: out of luck" >&2\nexit 1\n')
    yosys.chmod(0o755)
    stand_ins = {"opencl": Lost, "mpi": Uninstalled}
    monkeypatch.setattr(
        prepared,
        "platform_for",
        lambda name, *rest: stand_ins[name](*rest) if name in stand_ins else platform_for(name, *rest),
    )
    source = "void f(int n, int *a) { for (int i = 0; i < n; i++) a[i] += i; }"
    ports = [
        add(database, source, to=to, cflags="-O0", args={"n": 8}, budget=0.1)
        for to in ("verilog", *stand_ins)
    ]

    with queue_for(settings.model_copy(update={"tool_folders": (yosys.parents[1],)}), database) as queue:
        until(lambda: all(state(database, each) not in ("queued", "running") for each in ports))
        assert queue.problem() is None

    ended = [History(database).job(each) for each in ports]
    assert [job["state"] for job in ended] == ["done"] * 3
    synthesis, device, toolchain = (
        {each["status"]: each["detail"] for each in job["loops"][0]["candidates"]} for job in ended
    )
    assert "out of luck" in synthesis["compile_error"]
    assert (device, toolchain) == (
        {"crashed": "the device is lost"},
        {"untested": "never compiled: install the compiler"},
    )


def test_only_the_workers_of_a_gpus_kind_ask_for_its_devices(settings, database, monkeypatch):
    monkeypatch.setattr(sandbox.Grants, "with_gpus", lambda grants: replace(grants, devices=("/dev/null",)))

    granted = {kind: Workspace(database, settings, kind).grants.devices for kind in ("cpu", "fpga", "cuda")}

    assert granted == {"cpu": (), "fpga": (), "cuda": ("/dev/null",)}


def test_there_are_no_workers_without_a_sandbox(settings, database, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(InputError, match="bubblewrap is not installed"):
        Workspace(database, settings.model_copy(update={"sandbox": "bubblewrap"}))


def test_a_data_folder_that_jobs_could_read_is_refused(settings, database, monkeypatch):
    form = sandbox.choose()

    class Leaky(form):
        """Showing the whole data folder stands for a data folder under /usr."""

        def __init__(self, _folder):
            super().__init__(settings.home)

    monkeypatch.setattr(sandbox, "choose", lambda _kind: Leaky)

    with pytest.raises(InputError, match="submitted code could read"):
        Workspace(database, settings)


def test_a_jobs_folder_is_removed_however_deep_it_nests(settings, database):
    def nest(folder):
        subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=folder, check=True)

    workspace = Workspace(database, settings)
    left_by_a_dead_worker = settings.home / "work" / f"{add(database, COLUMN_SUMS)}-1-x"
    left_by_a_dead_worker.mkdir()
    nest(left_by_a_dead_worker)

    with workspace.job_folder() as (folder, _):
        nest(folder)
    workspace.sweep()

    assert list((settings.home / "work").iterdir()) == []


@pytest.mark.parametrize("name", ["static", "", "two words", "../up", "-x", "x" * 65])
def test_a_targets_name_is_plain(name):
    with pytest.raises(InputError, match="cannot name a target"):
        enrolment.check_name(name)


def test_a_server_frees_cycles_however_seldom_python_would(settings, database):
    gc.disable()
    try:
        cycle = threading.Event()
        cycle.itself, left = cycle, weakref.ref(cycle)
        del cycle
        assert left() is not None
        with queue_for(settings, database):
            until(lambda: left() is None)
    finally:
        gc.enable()
