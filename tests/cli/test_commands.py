import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
COLUMNS = """\
void scale(int n, float *a) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            a[i * n + j] *= FACTOR;
}
"""
PLAIN = COLUMNS.replace("FACTOR", "2")
QUICK = ("--mode", "dynamic", "--top-k", "1", "--budget", "120")


def test_a_job_that_times_nothing_has_no_speedup(loopwright, tmp_path):
    (tmp_path / "a.c").write_text("void f(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }")
    asked = "tune", "a.c", "--mode", "dynamic", "--threshold", 999, "--budget", 120

    job = json.loads(loopwright(*asked, "--json").stdout)
    shown = loopwright("history", job["id"]).stdout

    assert (job["speedup"], job["loops"][0]["speedup"], job["confirmed_in"]) == (None, None, None)
    assert job["unmeasured"]["remedy"] == "lower --threshold, or use --mode search"
    assert "Nothing was measured, so there is no speedup: no predicted speedup passes" in shown


def test_tune_shows_its_evidence_and_history_keeps_it(loopwright, tmp_path):
    shutil.copy(EXAMPLES / "matmul.c", tmp_path)
    shown = loopwright("tune", "matmul.c", "--function", "matmul", *QUICK, "-o", "out.c").stdout
    for part in (
        "captured from the program: n=400",
        "Predicted",
        "verified",
        "x faster, timed in your program: ",
        "+++ b/matmul.c",
    ):
        assert part in shown

    (row,) = json.loads(loopwright("history", "--json").stdout)["items"]
    assert row["id"][:8] in loopwright("history").stdout
    assert row["schedules"][0] in loopwright("history", row["id"][:8]).stdout
    job = json.loads(loopwright("history", row["id"], "--json").stdout)
    subprocess.run(["patch", "-p1"], input=job["patch"], text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "matmul.c").read_bytes() == (tmp_path / "out.c").read_bytes()

    loopwright(
        "apply",
        EXAMPLES / "matmul.c",
        "--function",
        "matmul",
        "--schedule",
        row["schedules"][0],
        "-o",
        "again.c",
    )
    assert (tmp_path / "again.c").read_bytes() == (tmp_path / "out.c").read_bytes()


def test_json_is_all_that_standard_output_holds(loopwright):
    sizes = ("--arg", "rows=1024", "--arg", "cols=1024")
    job = json.loads(loopwright("tune", EXAMPLES / "bare_loop.c", *sizes, *QUICK, "--json").stdout)
    assert (job["state"], job["error"], job["target"]) == ("done", None, "local")
    (loop,) = job["loops"]
    assert (loop["line"], loop["inputs"]) == (5, "random data, with sizes from --arg: cols=1024, rows=1024")
    best = loop["candidates"][0]
    assert (best["rank"], best["status"], best["guarantee"]) == (1, "verified", "proved")
    assert best["measured"] == pytest.approx(job["speedup"])


def test_inputs_come_from_the_users_own_build_which_is_left_untouched(loopwright, tmp_path):
    files = {
        "src/scale it.c": '#include "factor.h"\n' + COLUMNS,
        "include/factor.h": "#define FACTOR 2\n",
        "size.txt": "768\n",
        "main.c": """#include <stdio.h>
            #include <stdlib.h>
            void scale(int, float *);
            int main(int count, char **words) {
                int n;
                if (count < 2 || fscanf(fopen(words[1], "r"), "%d", &n) != 1) return 1;
                scale(n, calloc(n * n, sizeof(float)));
                return 0;
            }""",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    build = "cc -std=c99 -pedantic -Wall -Wextra -Werror -O2 -Iinclude main.c 'src/scale it.c' -o app"
    arguments = ("tune", "src/scale it.c", "-I", "include", "--run", "./app size.txt", *QUICK, "--json")
    job = json.loads(loopwright(*arguments, "--build", build).stdout)
    assert job["loops"][0]["inputs"] == "captured from the program: n=768 (1 call)"
    assert {str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*") if p.is_file()} == files
    assert (
        "the --build command exited with status 7"
        in loopwright(*arguments, "--build", "exit 7", status=2).stderr
    )


def test_a_compilation_database_gives_the_flags(loopwright, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "factor.h").write_text("#define FACTOR GIVEN\n")
    (tmp_path / "a.c").write_text("#include <factor.h>\n" + COLUMNS)
    entry = {
        "directory": str(tmp_path / "build"),
        "file": "../a.c",
        "command": "gcc -I.. -DGIVEN=3 -c ../a.c -o a.o",
    }
    (tmp_path / "build/compile_commands.json").write_text(json.dumps([entry]))
    assert "interchange(j,i)" in loopwright("explain", "a.c", "--compile-commands", "build").stdout


def test_in_place_keeps_the_files_form_its_mode_and_its_link(loopwright, tmp_path):
    opening = b"\xef\xbb\xbf/* caf\xe9 */\r\n"
    original = opening + PLAIN.replace("    ", "\t").replace("\n", "\r\n").encode().rstrip()
    real = tmp_path / "my kernel.c"
    real.write_bytes(original)
    real.chmod(0o640)
    (tmp_path / "link.c").symlink_to(real)
    loopwright("tune", "link.c", "--mode", "static", "--in-place")
    new = real.read_bytes()
    assert new != original
    assert new.startswith(opening)
    assert new.endswith(b"\r\n}")
    assert new.count(b"\n") == new.count(b"\r\n")
    assert b"    " not in new
    assert real.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.c", "my kernel.c"]


def test_o_writes_the_original_where_nothing_wins(loopwright, tmp_path):
    (tmp_path / "a.c").write_text("int twice(int x) { return 2 * x; }\n")
    assert "Keep the original." in loopwright("tune", "a.c", "-o", "out.c").stdout
    assert (tmp_path / "out.c").read_text() == "int twice(int x) { return 2 * x; }\n"


def test_explain_and_apply_name_the_dependence(loopwright, tmp_path):
    (tmp_path / "skew.c").write_text(
        "void skew(int n, double a[n][n]) {\n"
        "  for (int i = 1; i < n; i++)\n"
        "    for (int j = 0; j < n - 1; j++)\n"
        "      a[i][j] = a[i-1][j+1] + 1.0;\n"
        "}\n"
    )
    (nest,) = json.loads(loopwright("explain", "skew.c", "--json").stdout)["nests"]
    assert [(loop["label"], loop["parallel"]) for loop in nest["loops"]] == [("i", False), ("j", True)]
    assert [(found["kind"], found["direction"]) for found in nest["dependences"]] == [("flow", ["<", ">"])]
    assert nest["legal"] == ["unroll(j,2)"]
    refused = loopwright("apply", "skew.c", "--schedule", "interchange(i,j)", "-o", "out.c", status=2).stderr
    assert (
        "skew.c:2: cannot interchange i and j: the flow dependence from `a[i][j]` to `a[i-1][j+1]`" in refused
    )
    assert not (tmp_path / "out.c").exists()


def test_a_limit_on_variants_is_spread_over_nests_and_kinds(loopwright, tmp_path):
    (tmp_path / "a.c").write_text(PLAIN + PLAIN.replace("scale", "again"))
    listed = json.loads(loopwright("variants", "a.c", "--limit", "8", "--out", "out", "--json").stdout)[
        "variants"
    ]
    assert len({path.read_bytes() for path in (tmp_path / "out").iterdir()}) == 8
    assert [variant["function"] for variant in listed].count("again") == 4
    assert {variant["schedule"].partition("(")[0] for variant in listed} == {
        "interchange",
        "tile",
        "jam",
        "unroll",
    }


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (b"void f(void) {\n  int x = ;\n}\n", [], "a.c:2: expected expression"),
        (b'\n#include "gone.h"\n', [], "a.c:2: gone.h: No such file"),
        (b"", [], "a.c:1: the file is empty"),
        (b"\x7fELF\0\1", [], "a.c:1: this is a binary file"),
        (None, [], "a.c: cannot be read"),
        (
            PLAIN.encode(),
            ["--function", "scael"],
            "no function 'scael' is defined in this file; it has scale",
        ),
        (PLAIN.encode(), ["--cc", "no-such-cc"], "the compiler 'no-such-cc' was not found"),
        (PLAIN.encode(), ["--cflags", "-fno-such-flag"], "-fno-such-flag"),
        (PLAIN.encode(), ["--mode", "fast"], "unknown mode 'fast'"),
        (PLAIN.encode(), ["--arg", "n=many"], "cannot read --arg n=many"),
        (PLAIN.encode(), ["-o", "nowhere/out.c"], "its folder does not exist"),
    ],
)
def test_bad_input_gives_status_2_and_the_cause(loopwright, tmp_path, source, arguments, message):
    if source is not None:
        (tmp_path / "a.c").write_bytes(source)
    done = loopwright("tune", "a.c", "--cc", "gcc", "--json", *arguments, status=2)
    assert message in done.stderr
    assert done.stdout == ""


def processes_using(folder):
    def uses(entry):
        try:
            return os.fsencode(folder) in (entry / "cmdline").read_bytes()
        except OSError:
            return False

    return [entry.name for entry in Path("/proc").iterdir() if entry.name.isdigit() and uses(entry)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_file_whole_and_nothing_behind(loopwright, tmp_path, number):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (tmp_path / "a.c").write_text(PLAIN)
    command = [sys.executable, "-m", "loopwright", "tune", "a.c", "--in-place", "--budget", "600"]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as tuning:
        assert any("variants measured" in line for line in tuning.stderr)
        assert processes_using(scratch)
        time.sleep(0.3)
        tuning.send_signal(number)
        assert "Traceback" not in tuning.stderr.read()
    assert tuning.returncode == 130
    assert (tmp_path / "a.c").read_text() == PLAIN
    assert processes_using(scratch) == []
    assert list(scratch.iterdir()) == []
    assert json.loads(loopwright("history", "--json").stdout)["items"][0]["state"] == "cancelled"


def test_doctor_tries_each_part(loopwright):
    report = json.loads(loopwright("doctor", "--json").stdout)
    checks = {check["name"]: check for check in report["checks"]}
    cuda = checks.pop("cuda")
    assert {name: check["ok"] for name, check in checks.items()} == dict.fromkeys(
        ("compiler", "processor", "capture", "timing", "sandbox", "database"), True
    ) | dict.fromkeys(("openmp", "mpi", "opencl", "fpga (hls)", "fpga (verilog)"), True)
    assert report["ok"]
    assert cuda["ok"] or any("GPU" in lack for lack in cuda["missing"])
    assert "PROBLEM compiler: the compiler 'no-such-cc'" in loopwright("doctor", "--cc", "no-such-cc").stdout


def test_a_long_file_is_explained_whole_and_in_order(loopwright, tmp_path):
    (tmp_path / "a.c").write_text("".join(PLAIN.replace("scale", f"scale{n}") for n in range(50)))
    nests = json.loads(loopwright("explain", "a.c", "--json").stdout)["nests"]
    assert [(nest["function"], nest["line"]) for nest in nests] == [
        (f"scale{n}", 2 + 5 * n) for n in range(50)
    ]
    assert all("interchange(j,i)" in nest["legal"] for nest in nests)


@pytest.mark.parametrize(
    "nest",
    [
        "".join(f"for (int i{k} = 0; i{k} < n; i{k}++) " for k in range(12)) + "a[i0 + i5] *= a[i3];",
        "for (int i = 0; i < n; i++) {" + "".join(f"a[i + {k}] = a[{k}];" for k in range(200)) + "}",
    ],
    ids=["too many directions", "too many pairs"],
)
def test_dependences_beyond_the_limits_cost_that_nest_alone(loopwright, tmp_path, nest):
    (tmp_path / "a.c").write_text(f"void hard(int n, float *a) {{ {nest} }}\n{PLAIN}")
    hard, easy = json.loads(loopwright("explain", "a.c", "--json").stdout)["nests"]
    assert "beyond the limit of effort" in hard["refusals"][0]["reason"]
    assert "interchange(j,i)" in easy["legal"]
