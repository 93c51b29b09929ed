"""Ports through the API and the commands that read its records, with a scripted tuner."""

import csv
from dataclasses import asdict

import pytest
from live_server import events, problem
from scripted_tuner import CIRCUIT, FOLDER
from sqlalchemy import func, select
from typer.testing import CliRunner

from loopwright.api import responses
from loopwright.cli.main import app
from loopwright.client import Client
from loopwright.service.database import connect
from loopwright.store import tables


def test_a_port_resumes_when_retried_and_its_records_carry_its_figures(start_server, home, tmp_path):
    first = start_server(ports="fpga")
    job_id = first.hanging("hang_once", to="fpga", name="src/my kernel.c")
    so_far = {loop["platform"]: loop["candidates"] for loop in first.job(job_id)["loops"]}
    first.kill()

    server = start_server(ports="fpga")
    job = server.ended(job_id)

    assert [(each["predicted"], each["figures"]) for each in so_far["verilog"]] == [(None, asdict(CIRCUIT))]
    assert [each["status"] for each in so_far["hls"]] == ["untested"]
    assert (job["state"], job["attempt"], job["notes"]) == ("done", 2, ["2 recorded"])
    responses.Job.model_validate(job, extra="forbid")
    history = server.items("/v1/targets/local/history")
    assert [(row["schedule"], row["predicted"], row["figures"]) for row in history] == [
        ("to(hls)", None, None),
        ("to(verilog); unroll(i,4)", None, asdict(CIRCUIT)),
    ]
    followed = events(server.http.get(f"/v1/jobs/{job_id}/events"))
    assert [event["data"] for event in followed if event["event"] == "measurement"] == history[::-1]
    exported = server.http.get("/v1/targets/local/history?format=csv&outcome=verified").text
    (row,) = csv.DictReader(exported.splitlines())
    assert (row["predicted"], row["basis"], row["area"]) == ("", "simulated", "cells=279 RAMs=2")
    with connect() as database, database.read() as connection:
        for table in (tables.examples, tables.tuning_records):
            assert connection.scalar(select(func.count()).select_from(table)) == 0

    shown, listed, targets = (
        CliRunner().invoke(app, words, catch_exceptions=False).stdout
        for words in (["history", job_id], ["history", "--target", "local"], ["targets"])
    )
    assert "Figures are simulated; device: iCE40" in shown
    assert "It assumes that rows do not overlap" in shown
    assert "Keep the original" not in shown
    assert "0.001 ms, simulated" in listed
    assert "verilog" in targets

    headers = server.http.get(f"/v1/jobs/{job_id}/artifacts/ported.tar.gz").headers
    assert headers["Content-Type"] == "application/gzip"
    assert headers["Content-Disposition"].endswith("my%20kernel-ported.tar.gz")
    with Client(server.url) as client:
        again, other = (
            client.wait(
                client.submit("void kernel(void) {}\n", name="src/my kernel.c", function="hang_once", to=to)[
                    "id"
                ]
            )
            for to in ("fpga", "verilog")
        )
        assert (again["cached_from"], other["cached_from"]) == (job_id, None)
        assert client.folder(again["id"], tmp_path / "out") == FOLDER
    assert (tmp_path / "out/check/check.c").read_bytes() == FOLDER["check/check.c"]


@pytest.mark.xdist_group("service")
@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ({"to": "abacus"}, "unknown kind of target 'abacus'; choose from openmp"),
        ({"to": "openmp", "mode": "static"}, "it has no static mode"),
        ({"to": "mpi"}, "target 'local' cannot port to mpi"),
    ],
)
def test_a_port_that_cannot_be_made_is_refused(open_server, body, detail):
    assert detail in problem(open_server.post(**body), 422)
