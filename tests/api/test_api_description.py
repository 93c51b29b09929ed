"""The OpenAPI description, and requests generated from it."""

import subprocess
import sys
from pathlib import Path

import pytest

from loopwright.api import examples, responses
from loopwright.tuning.request import RANKERS

pytestmark = pytest.mark.xdist_group("service")


def test_every_operation_and_parameter_is_described(open_server):
    description = open_server.http.get("/openapi.json").json()

    assert description["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    for operations in description["paths"].values():
        for operation in operations.values():
            assert all(part["description"] for part in (operation, *operation.get("parameters", ())))
            for status, response in operation["responses"].items():
                assert status < "300" or list(response["content"]) == ["application/problem+json"]
    assert all(
        field["description"]
        for field in description["components"]["schemas"]["JobRequest"]["properties"].values()
    )


@pytest.mark.parametrize("body", examples.REQUESTS)
def test_the_example_requests_are_accepted(open_server, body):
    assert open_server.ended(open_server.submit(**body))["state"] == "done"


@pytest.mark.parametrize(
    ("shape", "example"),
    [
        (responses.Job, examples.JOB),
        (responses.JobSummary, examples.SUMMARY),
        (responses.NamedTarget, examples.TARGET),
        (responses.Artifact, examples.ARTIFACT),
        (responses.Page[responses.RecordedMeasurement], {"items": [examples.MEASUREMENT], "next": None}),
    ],
)
def test_the_example_answers_have_their_shapes(shape, example):
    assert shape.model_validate(example, extra="forbid")


def test_the_models_are_the_rankers_that_a_job_may_name(open_server):
    models = open_server.items("/v1/models")

    assert tuple(model["name"] for model in models) == (*RANKERS, "strategy")
    assert [model["name"] for model in models if model["default"]] == ["learned"]


def test_generated_requests_get_described_answers_and_no_5xx(start_server, postgres_url, tmp_path):
    server = start_server(database_url=postgres_url)
    server.ended(server.submit())
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "25", "--seed", "1"]
    options += ["--header", f"Authorization: Bearer {server.token}", "--request-timeout", "120"]
    options += ["--suppress-health-check", "all", "--generation-database", "none"]
    program = Path(sys.executable).with_name("schemathesis")

    run = subprocess.run(
        [program, "run", f"{server.url}/openapi.json", *options],
        cwd=tmp_path,
        env={"NO_COLOR": "1"},  # and so no proxy
        capture_output=True,
        text=True,
        check=False,
    )

    assert run.returncode == 0, run.stdout + run.stderr
    assert len(server.items("/v1/jobs")) > 1  # it got past the token
