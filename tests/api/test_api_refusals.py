import json
import socket

import pytest
from live_server import SOURCE, problem

from loopwright.api.bodies import BODY_BYTES
from loopwright.service.access.policy import BLOB_BYTES, SOURCE_BYTES

pytestmark = pytest.mark.xdist_group("service")

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"source": None}, "either 'source' or 'source_blob'"),
        ({"source_blob": "0" * 64}, "either 'source' or 'source_blob'"),
        ({"source": None, "source_blob": "0" * 64}, "there is no blob"),
        ({"source": "\ufeff \n"}, "input.c: the source is empty"),
        ({"source": "int x;\n\0"}, "input.c:2: this is not C source"),
        ({"source": "/* \udce9 */"}, "not valid Unicode"),
        ({"source": 7}, "source: Input should be a valid string"),
        ({"colour": "red"}, "colour: unknown field"),
        ({"\udce9": 1}, "valid string"),
        ({"run": "./a.out"}, "never runs"),
        ({"build": "make", "run": "./a.out"}, "never runs"),
        ({"build": "make"}, "never runs"),
        ({"target": "moon"}, "unknown target 'moon'; choose from "),
        ({"target": "\0"}, "unknown target"),
        ({"targets": ["local", "moon"]}, "unknown target 'moon'; choose from "),
        ({"targets": ["local", "local"]}, "each once"),
        ({"targets": []}, "from 1 to 16"),
        ({"targets": ["local"], "target": "local"}, "either 'target' or 'targets'"),
        ({"inputs_blob": "0" * 64}, "inputs_blob: there is no blob"),
        ({"mode": "psychic"}, "'static', 'dynamic'"),
        ({"ranker": "psychic"}, "unknown ranker"),
        ({"function": "f\n"}, "not a name in C"),
        ({"cc": "sh"}, "compiler 'sh' is not allowed"),
        ({"cflags": "-O2 -fplugin=x.so"}, "'-fplugin=x.so' is not allowed"),
        ({"files": {"../x.h": ""}}, "leaves the job's folder"),
        ({"name": "/x.c"}, "leaves the job's folder"),
        ({"include_dirs": ["a/../.."]}, "leaves the job's folder"),
        ({"budget": 1e9}, "budget may be at most 3600"),
        ({"budget": float("nan")}, "finite"),
        ({"top_k": 0}, "top_k must be a positive number"),
        ({"top_k": 10**400}, "top_k may be at most"),
        ({"threads": 10**6}, "threads may be at most"),
        ({"args": {"n": float("inf")}}, "args.n: Input should be a finite number"),
        ({"files": {"a.h": None}}, 'files.a.h: Input should be text, or {"blob": HASH}'),
        ({"top_k": 2.5}, "top_k: Input should be a valid integer"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(server, body, cause):
    response = server.http.post("/v1/jobs", content=json.dumps({"source": SOURCE, **body}), headers=JSON)

    assert cause in problem(response, 422)


def test_a_whole_number_may_have_a_point(server):
    options = server.post(top_k=3.0, line=2.0, threads=1.0).json()["options"]

    assert [repr(options[name]) for name in ("top_k", "line", "threads")] == ["3", "2", "1"]


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"{", JSON, 422),
        (b"", JSON, 422),
        (b"[]", JSON, 422),
        (b'{"source": "\xe9"}', JSON, 400),
        pytest.param(b"[" * 100_000, JSON, 400, id="deep"),
        (b'{"source": "int x;"}', {"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_a_body_that_is_not_a_json_object_is_a_problem(server, content, headers, status):
    assert problem(server.http.post("/v1/jobs", content=content, headers=headers), status)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/jobs/absent", 404),
        ("GET", "/v1/jobs/absent?wait=5", 404),
        ("GET", "/v1/jobs/absent/events", 404),
        ("GET", "/v1/jobs/absent/artifacts", 404),
        ("POST", "/v1/jobs/absent/cancel", 404),
        ("GET", "/v1/targets/moon/history", 404),
        ("GET", "/v1/targets/moon/history?format=csv", 404),
        ("GET", "/v1/targets/%00/history", 404),
        ("GET", "/v1/jobs/%00", 404),
        ("POST", "/v1/jobs/%00/cancel", 404),
        ("GET", "/v1/targets/local/history?limit=501", 422),
        ("GET", "/v1/targets/local/history?since=yesterday", 422),
        ("GET", "/v1/targets/local/history?outcome=lucky", 422),
        ("GET", "/v1/targets/local/history?before=7", 422),
        ("GET", "/elsewhere", 404),
        ("DELETE", "/v1/jobs", 405),
        ("GET", "/v1/jobs/absent?wait=nan", 422),
        ("GET", "/v1/jobs?limit=0", 422),
        ("GET", f"/v1/jobs?before={2**70}", 422),
    ],
)
def test_a_bad_address_is_a_problem(server, method, path, status):
    assert problem(server.http.request(method, path), status)


def test_the_source_limit_is_exact(server):
    files = {"large.h": {"blob": server.upload(b"x" * SOURCE_BYTES)}}

    assert server.post(files=files).status_code == 202
    assert "8 MiB" in problem(server.post(source_blob=server.upload(b"x" * (SOURCE_BYTES + 1))), 413)
    assert "8 MiB" in problem(server.http.post("/v1/jobs", json={"source": "x" * (SOURCE_BYTES + 1)}), 413)


def test_one_blob_named_many_times_counts_each_time(server):
    blob = server.http.post("/v1/blobs", content=b"x" * SOURCE_BYTES).json()["hash"]
    files = {f"{number}.h": {"blob": blob} for number in range(100)}

    assert "together" in problem(server.http.post("/v1/jobs", json={"source": SOURCE, "files": files}), 413)


def test_a_nul_byte_is_found_in_any_chunk_of_a_blob(server):
    blob = server.upload(b"int x;\n" * 300_000 + b"\0")

    assert problem(server.post(source_blob=blob), 422).startswith("input.c:300001: this is not C source")


def test_a_body_that_would_swell_is_refused_unparsed_but_source_is_not_counted(server):
    assert "too many values" in problem(server.post(defines=[[]] * 100_000), 413)
    assert server.post(source='/* "[{,\\ */' * 100_000).status_code == 202


@pytest.mark.parametrize(
    ("path", "length", "known", "status"),
    [
        ("/v1/jobs", BODY_BYTES + 1, True, 413),
        ("/v1/blobs", BLOB_BYTES + 1, True, 413),
        ("/v1/jobs", 9, False, 401),
    ],
)
def test_a_body_is_refused_before_it_is_sent(server, path, length, known, status):
    headers = f"Authorization: Bearer {server.token if known else 'guess'}\r\nContent-Length: {length}"
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=30) as connection:
        connection.sendall(head.encode())

        assert connection.recv(100).startswith(b"HTTP/1.1 %d" % status)


def test_a_large_body_of_undeclared_length_is_refused(server):
    chunks = (b" " * (1 << 20) for _ in range((BODY_BYTES >> 20) + 1))

    assert "12 MiB" in problem(server.http.post("/v1/jobs", content=chunks, headers=JSON), 413)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.invalid"},
        {"Host": "localhost.rebound.invalid:80"},
        {"Origin": "http://page.invalid"},
        {"Origin": "null"},
        {"Host": "localhost:8000", "Origin": "http://localhost:3000"},
    ],
)
def test_foreign_hosts_and_origins_are_refused_unless_there_are_tokens(open_server, sqlite_server, headers):
    for path in ("/v1/jobs", "/readyz"):
        assert problem(open_server.http.get(path, headers=headers), 403)
        assert sqlite_server.http.get(path, headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["localhost", "localhost:8000", "[::1]:8000"])
def test_the_servers_own_origin_is_accepted(open_server, host):
    assert (
        open_server.http.get("/v1/jobs", headers={"Host": host, "Origin": f"http://{host}"}).status_code
        == 200
    )
