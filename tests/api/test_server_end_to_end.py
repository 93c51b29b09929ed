"""The server with the real tuner, real compilers and the real sandbox."""

import subprocess

import pytest
from live_server import Server, eventually

from loopwright.tuning.candidate_kind import Kind

# With constant sizes, gcc would interchange the loops itself.
BARE_LOOP = """\
int n;
double *a, *b;
for (int i = 0; i < n; i++)
  for (int j = 0; j < n; j++)
    a[j * n + i] += b[j * n + i];
"""
FUNCTION = """\
#include "size.h"
/* caf\xe9 */
void add(double a[N][N], double b[N][N]) {
  for (int i = 0; i < N; i++)
    for (int j = 0; j < N; j++)
      a[j][i] += b[j][i];
}
""".encode("latin-1")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    shared = Server(tmp_path_factory.mktemp("home"), "real")
    yield shared
    shared.kill()


def history(server):
    return server.http.get("/v1/targets/local/history", params={"limit": 500}).json()["items"]


def test_a_bare_loop_gets_measured_candidates(server):
    job = server.ended(server.submit(source=BARE_LOOP, mode="dynamic", top_k=3, budget=120))

    assert job["state"] == "done", job["error"]
    best = job["loops"][0]["candidates"][0]
    assert (best["status"], best["guarantee"]) == ("verified", "proved")
    assert best["interval"][0] <= best["measured"] <= best["interval"][1]
    assert job["speedup"] > 1.05
    assert job["patch"].startswith("---")
    assert any(each["schedule"] == best["schedule"] and each["samples"] for each in history(server))


def test_the_downloaded_patch_turns_latin1_source_into_the_rewritten_file(server, tmp_path):
    blob = server.http.post("/v1/blobs", content=FUNCTION).json()["hash"]
    files = {"size.h": "#define N 512\n"}
    job = server.ended(server.submit(source_blob=blob, name="add.c", files=files, mode="static"))
    assert (job["state"], job["speedup"]) == ("done", None), job["error"]

    patch, rewritten = (
        server.http.get(f"/v1/jobs/{job['id']}/artifacts/{name}").content for name in ("patch", "rewritten")
    )
    (tmp_path / "add.c").write_bytes(FUNCTION)
    subprocess.run(["patch", "add.c"], input=patch, cwd=tmp_path, check=True)

    assert (tmp_path / "add.c").read_bytes() == rewritten != FUNCTION


def test_a_syntax_error_fails_the_job_with_its_line(server):
    source = "void f(int n, double *a) {\n  for (int i = 0; i < n; i++)\n    a[i] = = 1;\n}\n"

    job = server.ended(server.submit(source=source, name="broken.c"))

    assert job["state"] == "failed"
    assert job["error"].startswith("broken.c:3: ")


def test_a_file_outside_the_job_cannot_be_included(server, tmp_path):
    (canary := tmp_path / "canary.h").write_text("#error the canary sang\n")

    job = server.ended(server.submit(source=f'#include "{canary}"\n{BARE_LOOP}', mode="static"))

    assert job["state"] == "failed"
    assert "No such file" in job["error"]
    assert "sang" not in str(job)


def test_a_killed_servers_job_resumes_from_its_measurements(start_server):
    first = start_server("real")
    job_id = first.submit(source=BARE_LOOP, mode="dynamic", top_k=16)
    eventually(lambda: history(first)[Kind.finalists :], seconds=120)
    earlier = history(first)
    first.kill()

    second = start_server("real")
    job = second.ended(job_id)

    assert (job["state"], job["attempt"]) == ("done", 2), job["error"]
    # What is measured again is replaced, and only the finalists may be.
    later = history(second)
    assert len([row for row in earlier if row not in later]) <= Kind.finalists < len(earlier)
