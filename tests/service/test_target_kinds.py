"""What a target's kind and toolchains mean for its workers, its jobs and comparisons."""

from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest

from loopwright.errors import InputError
from loopwright.measure.machine import InstalledPlatform, Machine
from loopwright.service.access.users import OPERATOR
from loopwright.service.fleet import enrolment, target_kinds
from loopwright.service.history import comparing
from loopwright.service.history.lookup import History
from loopwright.service.jobs.submission import Intake, Submission
from loopwright.service.settings import Settings
from loopwright.store import targets
from loopwright.tuning.request import Options
from loopwright.tuning.result import Candidate, Figures, LoopReport

PLAIN = Machine("Test CPU", "x86_64", 2, (32768,), 32, (), {})
MPICH = InstalledPlatform(True, True, True, "MPICH 4.0", "CPU", ())
ABSENT = InstalledPlatform(False, False, False, "no OpenCL", None, ("its headers: apt install them",))
EMULATED = InstalledPlatform(True, True, False, "nvcc 13.0", "CPU, emulating CUDA", ("an NVIDIA GPU",))
CLUSTER = replace(PLAIN, kind="mpi", platforms={"mpi": MPICH, "opencl": ABSENT, "cuda": EMULATED})


@pytest.fixture
def submit(database):
    enrolment.admit(database, "plain", PLAIN)
    enrolment.admit(database, "cluster", CLUSTER)
    intake = Intake(database, SimpleNamespace(wake=lambda *_: None), 100)

    def accepted(target, **options):
        return intake.submit(OPERATOR, Submission("k.c", "int a;", {}, Options(**options), target)).job

    return accepted


def test_a_job_for_a_target_of_a_kind_is_a_port_with_no_further_field(submit):
    assert submit("cluster")["options"]["to"] == "mpi"
    assert submit("cluster", to="cuda")["options"]["to"] == "cuda"
    assert [child["to"] for child in submit(("plain", "cluster"))["children"]] == [None, "mpi"]
    with pytest.raises(InputError, match="'cluster' is of kind mpi, so its jobs are ports"):
        submit(("plain", "cluster"), mode="static")
    with pytest.raises(
        InputError, match=r"cannot port to opencl until it is redefined with its headers: apt install"
    ):
        submit("cluster", to="opencl")


def test_toolchains_count_in_a_definition(submit, database):
    newer = replace(CLUSTER, platforms={"mpi": replace(MPICH, detail="MPICH 4.2"), "cuda": EMULATED})
    before = database.ask(lambda connection: targets.fingerprint(connection, "cluster"))

    with pytest.raises(
        enrolment.Mismatch, match=r"mpi: MPICH 4.2, on CPU, not MPICH 4.0.* --kind mpi --redefine"
    ):
        enrolment.admit(database, "cluster", newer)
    with pytest.raises(
        enrolment.Mismatch, match="is of kind mpi, not cpu; start its workers with --kind mpi"
    ):
        enrolment.admit(database, "cluster", replace(CLUSTER, kind="cpu"))
    assert submit("cluster")["options"]["to"] == "mpi"
    enrolment.redefine(database, "cluster", replace(newer, kind="cpu"))

    assert database.ask(lambda connection: targets.fingerprint(connection, "cluster")) != before
    assert submit("cluster")["options"]["to"] is None


def test_a_definition_without_a_kind_opens_and_admits_a_worker_with_more_toolchains(database):
    stored = {name: value for name, value in PLAIN.to_json().items() if name not in ("kind", "platforms")}
    with database.write() as connection:
        targets.define(connection, "old", stored)

    enrolment.admit(database, "old", replace(CLUSTER, kind="cpu"))

    (old,) = (each for each in History(database).targets() if each["name"] == "old")
    assert (old["kind"], old["platforms"]) == ("cpu", [])


def test_a_kind_needs_its_toolchain_and_cuda_a_real_gpu():
    found = {kind: target_kinds.lacks(kind, CLUSTER.platforms) for kind in ("cpu", "mpi", "opencl", "cuda")}

    assert found == {"cpu": None, "mpi": None, "opencl": ABSENT.missing[0], "cuda": "an NVIDIA GPU"}


@pytest.mark.parametrize(("name", "value"), [("PORTS", "mpi,abacus"), ("TOOL_FOLDERS", "/opt/a:b")])
def test_a_bad_list_is_refused(monkeypatch, name, value):
    monkeypatch.setenv(f"LOOPWRIGHT_{name}", value)

    with pytest.raises(InputError, match=f"LOOPWRIGHT_{name}: .* give "):
        Settings()


def loop(speedup, platform=None, figures=None):
    chosen = Candidate(1, "best", None, speedup, None, "verified", "proved", 0.0, figures=figures)
    report = LoopReport(
        "f", 1, "i", (), (chosen,), "best", speedup, inputs="n=9", seconds=8.0, platform=platform
    )
    return asdict(report)


def test_only_measured_seconds_are_ranked():
    circuit = Figures("simulated", "iCE40", 0.25)
    children = {
        "cpu": [loop(2.0)],
        "gpu": [loop(8.0, "opencl", Figures("measured", "GPU", 1.0))],
        "fpga": [loop(None, "hls", Figures("estimated", "Artix", 0.125)), loop(None, "verilog", circuit)],
        "small": [loop(None, "verilog", replace(circuit, fits=False))],
        "emulated": [loop(None, "cuda", Figures("simulated", "CPU, emulating CUDA"))],
    }
    rows = [
        {"target": name, "unmeasured": None, **comparing.timings(loops)} for name, loops in children.items()
    ]

    assert [(row["seconds"], row["tuned_seconds"], row["basis"]) for row in rows] == [
        *((8.0, 4.0, "measured"), (8.0, 1.0, "measured"), (8.0, 0.25, "simulated")),
        *[(8.0, None, None)] * 2,
    ]
    fastest, notes = comparing.verdict(rows)
    assert (fastest, notes[0], len(notes)) == ("gpu", "fpga is not ranked, since its time is simulated", 3)
    assert comparing.verdict(rows[1:])[0] is None
