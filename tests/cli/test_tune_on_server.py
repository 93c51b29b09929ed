"""`tune --server`, against a real server whose sandbox cannot see the user's files."""

import json
import signal
import subprocess
import sys
import time

import pytest
from forked import run_command
from servers import reserve_port

from loopwright.cli import files
from loopwright.cli.arguments import request_for
from loopwright.cli.packing import pack, runnable_here
from loopwright.cli.running import run_job
from loopwright.errors import InputError
from loopwright.measure import hardware
from loopwright.sandbox import Runner

KERNEL = """\
#include <stdio.h>
#include "../include/real.h"
#include <scale.h>
void kernel(int n, real *a) {
    for (int j = 0; j < n; j++) /* caf\xe9 */
        for (int i = 0; i < n; i++)
            a[i * n + j] += SCALE * OFFSET;
}
"""
MAIN = """\
#include <stdlib.h>
void kernel(int, float *);
int main(int count, char **words) { int n = atoi(words[1]); kernel(n, calloc(n * n, 4)); return 0; }
"""
ALONE = "void kernel(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }"
ENDLESS = """void endless(int n, float *c, const float *a) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
        c[i * n + j] += a[i * n + k] * a[k * n + j];
}"""
QUICK = ("--mode", "dynamic", "--top-k", 1, "--budget", 120)


@pytest.fixture
def flags(tmp_path, tmp_path_factory):
    """Of a project whose headers lie beside it, above it and far from it."""
    far = tmp_path_factory.mktemp("far")
    contents = {
        tmp_path / "src/kernel.c": KERNEL,
        tmp_path / "src/main.c": MAIN,
        tmp_path / "include/real.h": '#ifdef ELSEWHERE\n#include "other.h"\n#endif\ntypedef float real;',
        tmp_path / "include/other.h": "",
        tmp_path / "include/unused.h": "",
        tmp_path / "config.h": "#define OFFSET BASE",
        far / "lib/scale.h": '#include "empty/../../deep/factor.h"',
        far / "lib/empty/unused.h": "",
        far / "deep/factor.h": "#define SCALE 0.5f",
    }
    for path, text in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode("latin-1"))
    return f"-O2 -pipe -I{far}/lib -I/usr/include -include config.h -DBASE=3"


def test_a_project_is_captured_here_and_tuned_there(loopwright, client, tmp_path, flags):
    build = f"cc {flags} src/*.c -o app"
    command = ("tune", "src/kernel.c", "--cflags", flags, "--build", build, "--run", "./app 1024", *QUICK)
    job = json.loads(loopwright(*command, "--json", "-o", "out.c").stdout)
    assert job["loops"][0]["inputs"] == "captured from the program: n=1024 (1 call)"
    assert "-pipe" in job["notes"][0]
    assert (job["origin"], job["options"]["build"], job["options"]["run"]) == ("server", None, None)
    assert job["patch"].startswith("--- a/src/kernel.c\n")
    assert (tmp_path / "out.c").read_bytes() == client.download(job["id"], "rewritten")
    assert json.loads(loopwright(*command, "--json", "--fresh").stdout)["cached_from"] is None

    shown = loopwright(*command, "--in-place")
    assert "This repeats the answer of job" in shown.stdout
    assert "src/kernel.c:5 in kernel" in shown.stdout
    assert "Wrote src/kernel.c" in shown.stdout
    assert "finding inputs" in shown.stderr
    assert (tmp_path / "src/kernel.c").read_bytes() != KERNEL.encode("latin-1")


def test_the_server_confirms_in_the_function_on_the_uploaded_snapshot(loopwright, client, tmp_path):
    (tmp_path / "gather.c").write_text("""
        #include <stdio.h>
        static void kernel(int n, const int *index, const float *from, float *to) {
            printf("gathering %d\\n", n);
            for (int i = 0; i < n; i++) to[i] += from[index[i]];
        }
        int index_of[100000];
        float from[100000], to[100000];
        int main(void) { kernel(100000, index_of, from, to); return 0; }""")
    job = json.loads(loopwright("tune", "gather.c", *QUICK, "--threshold", 0.1, "--json").stdout)
    (stored,) = client.get(job["id"])["loops"]

    assert stored["inputs"].startswith("captured from the program: n=100000")
    assert stored["confirmed_in"] == "function"


TWO_LOOPS = """\
#include <stdlib.h>
void first(int n, float *a) {
    for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * n + j] += 1.5f;
}
void second(int n, float *a) {
    for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * n + j] *= 2.5f;
}
int main(int count, char **words) {
    int n = 511 + count;
    float *a = calloc(n * n, sizeof *a);
    for (int i = 0; i < n * n; i++) a[i] = i;
    first(n, a);
    second(n, a);
    return a[n] < 0;
}
"""


def test_the_servers_patch_is_confirmed_in_the_program_here(loopwright, client, tmp_path, timings):
    (tmp_path / "two.c").write_text(TWO_LOOPS)
    timings({r"1\.5f": 2.0})  # here, only the first loop gains; on the server, both do

    job = json.loads(loopwright("tune", "two.c", *QUICK, "--json", "-o", "out.c").stdout)

    there, (first, second, *_) = client.get(job["id"]), job["loops"]
    assert [loop["speedup"] for loop in there["loops"][:2]] == pytest.approx([4.0, 4.0])
    assert (there["confirmed_in"], job["confirmed_in"]) == ("function", "program")
    assert (first["speedup"], first["candidates"][0]["measured"]) == pytest.approx((2.0, 2.0))
    assert (second["recommended"], second["speedup"], second["confirmed_in"]) == (None, 1.0, None)
    assert 1 < job["speedup"] < 2
    written, lines = (tmp_path / "out.c").read_text(), TWO_LOOPS.splitlines(keepends=True)
    assert "".join(lines[1:4]) not in written
    assert "".join(lines[4:7]) in written
    assert "+= 1.5f" in job["patch"]
    assert not any("2.5f" in line for line in job["patch"].splitlines() if line[0] in "+-")

    timings({})
    shown = loopwright("tune", "two.c", *QUICK, "--in-place").stdout
    assert "timed in your program, the server's winner showed no gain" in shown
    assert "Keep the original." in shown
    assert (tmp_path / "two.c").read_text() == TWO_LOOPS


def test_the_servers_figures_stand_where_the_machines_differ(server, tmp_path, timings, monkeypatch):
    (tmp_path / "two.c").write_text(TWO_LOOPS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hardware, "cpu_name", lambda: "Another CPU")
    timings({})
    options = {"function": "first", "mode": "dynamic", "top_k": 1, "budget": 120}
    request = request_for(tmp_path / "two.c", None, None, None, None, None, **options)

    job = run_job(request, None, (), False, False).document

    assert (job["speedup"], job["confirmed_in"]) == (pytest.approx(4.0), "function")
    assert "not timed in your program, since the machines differ" in job["notes"][-1]
    assert "this one is Another CPU" in job["notes"][-1]


def test_reordered_assembly_comes_back_from_the_sandbox(loopwright, client, tmp_path, flags):
    command = ("tune", "src/kernel.c", "--cflags", flags, "--arg", "n=256", *QUICK, "--reorder-instructions")
    job = json.loads(loopwright(*command, "--json", "-o", "out.c").stdout)
    assert sum("instructions(" in each["schedule"] for each in job["loops"][0]["candidates"]) == 1
    assert (tmp_path / "out-reordered.s").read_bytes() == client.download(job["id"], "reordered.s")
    subprocess.run(["cc", "src/main.c", "out-reordered.s", "-o", "app"], cwd=tmp_path, check=True)
    assert "Wrote src/kernel-reordered.s." in loopwright(*command, "--in-place").stdout


def test_only_the_headers_that_matter_go_along(tmp_path, flags, monkeypatch):
    monkeypatch.chdir(tmp_path)
    request = request_for(tmp_path / "src/kernel.c", None, None, "/usr/bin/gcc", flags, None)
    bundle = pack(request, request, Runner())
    assert sorted(bundle.files) == [
        *(f".external/1/{name}" for name in ("deep/factor.h", "lib/empty/.keep", "lib/scale.h")),
        *("config.h", "include/other.h", "include/real.h"),
    ]
    assert (bundle.options.cc, bundle.options.cflags) == (
        "gcc",
        "-O2 -I .external/1/lib -include config.h -DBASE=3",
    )


def test_a_compiler_and_a_processor_that_only_the_target_has_are_still_asked_for(tmp_path):
    (tmp_path / "a.c").write_text(ALONE)
    request = request_for(tmp_path / "a.c", None, None, "gcc-99", "-O2 -march=future", None)
    here = runnable_here(request, Runner())
    assert (here.options.cc, here.options.cflags) == ("cc", "-O2 -march=native")
    sent = pack(request, here, Runner()).options
    assert (sent.cc, sent.cflags) == ("gcc-99", "-O2 -march=future")


def test_the_patch_keeps_the_users_path_from_below_the_headers(server, tmp_path, flags):
    entry = {
        "directory": str(tmp_path),
        "file": "src/kernel.c",
        "command": f"cc {flags} -c src/kernel.c -o k.o",
    }
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    command = [sys.executable, "-m", "loopwright", "tune", "kernel.c", "--compile-commands", "..", "--json"]
    there, here = (
        json.loads(subprocess.check_output([*command, "--mode", "static", *where], cwd=tmp_path / "src"))
        for where in ((), ("--server", ""))
    )
    assert (there["origin"], here["origin"]) == ("server", "command")
    assert (
        there["patch"].splitlines()[:2]
        == here["patch"].splitlines()[:2]
        == ["--- a/kernel.c", "+++ b/kernel.c"]
    )
    assert there.keys() == here.keys()


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("int a = ;", ("--mode", "static"), "a.c:1: expected expression"),
        ('#include "gone.h"', (), "a.c:1: gone.h: No such file"),
        ('#include "HERE/a.h"', (), "a.c:1: the absolute path"),
        (ALONE, ("--target", "nowhere"), "unknown target 'nowhere'; this server has local"),
        (ALONE, ("--cflags", "-O2 -fshort-enums"), "a server does not accept -fshort-enums"),
        (ALONE, ("--target", "a", "--target", "b", "--in-place"), "need just one --target"),
        (ALONE, ("--target", "a", "--server", ""), "without --server, the only target is local"),
    ],
)
def test_bad_input_has_the_status_of_a_local_run(loopwright, server, tmp_path, source, arguments, message):
    (tmp_path / "a.c").write_text(source.replace("HERE", str(tmp_path)))
    (tmp_path / "a.h").touch()
    assert message in loopwright("tune", "a.c", *arguments, status=2).stderr


def test_a_server_that_is_not_there_is_a_fault(loopwright, tmp_path):
    (tmp_path / "a.c").write_text(ALONE)
    with reserve_port() as closed:
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach {url}" in loopwright("tune", "a.c", "--server", url, status=1).stderr


def test_the_command_outlasts_a_restart_and_ctrl_c_cancels_its_job(server, client, tmp_path):
    (tmp_path / "a.c").write_text(ENDLESS)
    command = [
        sys.executable,
        "-m",
        "loopwright",
        "tune",
        "a.c",
        "--mode",
        "exhaustive",
        "--function",
        "endless",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("variants measured" in line for line in process.stderr)
            server.stop()
            server.start()
            while (job := client.get(next(client.list(function="endless"))["id"]))["attempt"] < 2:
                assert job["state"] in ("queued", "running")
                time.sleep(0.1)
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()
    (job,) = client.list(function="endless")
    assert job["state"] == "cancelled"


def test_no_file_is_rewritten_if_one_has_changed(tmp_path):
    (first := tmp_path / "a.c").write_bytes(b"old")
    (second := tmp_path / "b.c").write_bytes(b"edited")
    with pytest.raises(InputError, match=r"b\.c: it changed in the meantime"):
        files.rewrite({first: (b"old", b"new"), second: (b"old", b"new")})
    assert (first.read_bytes(), second.read_bytes()) == (b"old", b"edited")


def test_apply_leaves_a_file_that_changed_alone(tmp_path):
    (tmp_path / "a.c").write_text(ALONE)
    editing = """if True:
        from loopwright.tuning import variants
        def edited_meanwhile(*arguments, apply=variants.apply):
            with open("a.c", "a") as file:
                file.write("/* edited */")
            return apply(*arguments)
        variants.apply = edited_meanwhile"""
    done = run_command(
        "apply", "a.c", "--schedule", "unroll(i,2)", "--in-place", cwd=tmp_path, before=editing
    )
    assert done.returncode == 2
    assert "it changed in the meantime" in done.stderr
    assert (tmp_path / "a.c").read_text().startswith(f"{ALONE}/* edited */")
