"""An admin registers libraries, workers say which they have, and jobs may call them."""

from live_server import eventually, problem

from loopwright.libraries.spec.catalogue import shipped_libraries

DOT = "int n; double s, *x, *y;\nfor (int i = 0; i < n; i++) s += x[i] * y[i];\n"


def test_only_an_admin_registers_and_workers_advertise_what_they_have(server):
    own = shipped_libraries()["openblas"] | {"name": "vendor"}
    absent = own | {"name": "absent", "linkage": own["linkage"] | {"library": "libabsent.so"}}

    assert problem(server.user().http.post("/v1/libraries", json=own), 403)
    assert "damaged" in str(problem(server.http.post("/v1/libraries", json=own | {"functions": 3}), 422))
    assert "unknown library" in str(problem(server.post(source=DOT, reassociate=True, library="vendor"), 422))
    assert [server.http.post("/v1/libraries", json=each).status_code for each in (absent, own)] == [201, 201]

    def targets():
        return {each["name"]: each["targets"] for each in server.user().items("/v1/libraries")}

    assert eventually(lambda: targets()["vendor"]) == ["local"]
    assert targets()["absent"] == []
    assert [
        server.http.delete(f"/v1/libraries/{name}").status_code for name in ("vendor", "absent", "blis")
    ] == [204, 204, 404]


def test_a_worker_times_a_call_in_its_sandbox(start_server):
    server = start_server("real")
    options = {"mode": "dynamic", "threshold": 999, "budget": 100, "args": {"n": 4000}, "reassociate": True}
    job = server.ended(server.submit(source=DOT, library=["blis"], **options))

    assert job["state"] == "done", job["error"]
    assert [each["schedule"] for each in job["loops"][0]["candidates"] if each["measured"]] == [
        "call(blis.bli_ddotv)"
    ]
