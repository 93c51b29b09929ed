"""`tune` with no file. The program is built and run, but how its timings come out is scripted."""

import json
import subprocess

import pytest

from loopwright.measure.check.transcripts import Transcript, difference, is_steady
from loopwright.sandbox import Runner
from loopwright.tuning.observer import Observer
from loopwright.tuning.program import whole_program as program
from loopwright.tuning.request import Options
from loopwright.tuning.result import Result

FILES = {
    "Makefile": "app: main.o src/hot.o src/cold.o\n\tcc -s $^ -o $@\n"
    "%.o: %.c\n\tcc -O2 $(MORE) -DSTEP=3 -Iinc -c $< -o $@\n",
    "inc/real.h": "typedef float real;\n",
    "src/hot.c": """\
#include "real.h"
void hot(int n, real *a) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            a[i * n + j] += STEP;
}
""",
    "src/cold.c": "void cold(int n, float *a) { for (int i = 0; i < n; i++) a[i] = i; }\n",
    "main.c": """\
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
void hot(int, float *), cold(int, float *);
int main(void) {
    float *a = calloc(1 << 20, sizeof *a);
    cold(100, a);
    for (int call = 0; call < 20; call++) hot(1024, a);
    printf("result %g after %ld ticks\\n", a[7], (long)clock());
    return fprintf(fopen("result.txt", "w"), "%g\\n", a[9]) < 0;
}
""",
}
QUICK = ("--run", "./app", "--mode", "dynamic", "--top-k", 1, "--budget", 120)


@pytest.fixture(autouse=True)
def _project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_built_project_gets_one_patch_and_is_otherwise_left_alone(loopwright, tmp_path):
    subprocess.run(["make", "-s"], cwd=tmp_path, check=True)
    before = contents(tmp_path)
    answer = json.loads(loopwright("tune", "--build", "make", *QUICK, "--json").stdout)
    assert contents(tmp_path) == before
    hot = answer["files"][0]
    assert (hot["file"], list(hot["functions"])) == ("src/hot.c", ["hot"])
    assert "src/cold.c" not in [file["file"] for file in answer["files"]]
    assert answer["loops"][0]["inputs"] == "captured from the program: n=1024 (20 calls)"
    assert answer["reason"] == "its exit status and output are the same"
    assert answer["speedup"] == answer["timing"]["speedup"] > 1
    assert json.loads(loopwright("history", hot["job"], "--json").stdout)["patch"] == answer["patch"]
    subprocess.run(["patch", "-p1"], input=answer["patch"], cwd=tmp_path, text=True, check=True)


def test_a_compilation_database_is_enough_to_build_and_rewrite(loopwright, tmp_path):
    entries = [
        {
            "directory": str(tmp_path),
            "file": name,
            "command": f"/usr/bin/cc -O2 -DSTEP=3 -Iinc -c {name} -o x.o",
        }
        for name in FILES
        if name.endswith(".c")
    ]
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    shown = loopwright("tune", "--compile-commands", ".", *QUICK, "--in-place").stdout
    assert "faster from end to end; its exit status and output are the same. Wrote src/hot.c." in shown
    assert [name for name, text in FILES.items() if (tmp_path / name).read_text() != text] == ["src/hot.c"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("+= STEP", "+= STEP * (i == 0 && j == 9 ? 2 : 1)", "line 1 of result.txt is '129', not '69'"),
        ("+= STEP", "+= STEP +", "with the patch, the build exited with status 2: src/hot.c:5"),
        ("real *a) {", "real *a) { int usleep(unsigned); usleep(60000);", "no gain beyond the noise"),
    ],
)
def test_a_patch_that_does_not_hold_in_the_program_is_withheld(tmp_path, monkeypatch, old, new, reason):
    def tune_file(request, _observer):
        return {}, Result(9.0, "", (), None, request.source.replace(old.encode(), new.encode()))

    monkeypatch.setattr(program, "_USUAL_SECONDS", 0)
    monkeypatch.setattr(program, "_DOUBT_SECONDS", 0)
    result = program.tune_program(
        tmp_path, Options(build="make", run="./app"), [], Runner(), Observer(), tune_file
    )
    assert (result.accepted, result.patch) == (False, "")
    assert reason in result.reason
    if "usleep" in new:  # the patched program is the one that was timed
        assert result.seconds[1] >= 20 * 0.06


@pytest.mark.parametrize(
    ("change", "shown", "small"), [("1", "'89.5'", False), ("1 / 16384.0f", "'69.5012'", True)]
)
def test_output_that_the_users_flags_move_is_never_called_the_same(tmp_path, timings, change, shown, small):
    (tmp_path / "main.c").write_text(FILES["main.c"].replace("a[9])", "a[9] + 0.5)"))
    faster = f"""void hot(int n, float *a) {{
        for (int i = 0; i < n * n; i++) a[i] += STEP;
        #ifdef __FAST_MATH__
        a[9] += {change};
        #endif
    }}""".encode()
    options = Options(build="make MORE=-ffast-math", run="./app")

    def tune_file(request, _observer):
        return {}, Result(9.0, "", (), None, faster if request.name == "src/hot.c" else request.source)

    result = program.tune_program(tmp_path, options, [], Runner(), Observer(), tune_file)

    assert result.accepted == small
    assert ("its output differs only by rounding" if small else "magnifies that") in result.reason
    assert f"line 1 of result.txt is {shown}, not '69.5'" in (result.notes[0] if small else result.reason)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--run", "./app"), "name a C file"),
        (("--build", "make", "--run", "./app", "-o", "out.c"), "-o needs a file"),
        (("--build", "make gone", "--run", "./app"), "the --build command exited with status 2"),
        (("--build", "true", "--run", "./app"), "not seen to compile any C file"),
        (("--build", "make", "--run", "./gone"), "the --run command exited with status 127"),
        (("--build", "make", "--run", "true"), "too few samples"),
    ],
)
def test_what_cannot_be_profiled_is_bad_input(loopwright, arguments, message):
    assert message in loopwright("tune", *arguments, status=2).stderr


def printed(text, ending="exited with status 0"):
    return Transcript(ending, {"its output": text.splitlines()}, 1)


@pytest.mark.parametrize(
    ("first", "second", "patched", "same"),
    [
        ("sum 5 in 31 ticks", "sum 5 in 34 ticks", "sum 5 in 9 ticks", True),
        ("sum 5 in 31 ticks", "sum 5 in 34 ticks", "sum 6 in 31 ticks", False),
        ("took 2 s", "took 2 s", "took 1 s", True),
        ("2 sums", "2 sums", "1 sums", False),
        ("loss 0.7500001", "loss 0.7500001", "loss 0.7500002", True),
        ("1.5, off by 1.2e-15", "1.5, off by 1.2e-15", "1.5, off by 3.1e-15", True),
        ("loss 0.75", "loss 0.75", "loss 0.76", False),
        ("1000000", "1000000", "1000001", False),
        ("cat", "cat", "dog", False),
        ("Mon\nend", "Tue\nend", "Wed\nend", True),
        ("a\nend", "a\nend", "a", False),
        (".\n.\nend 4", ".\nend 4", "end 4", True),
        (".\n.\nend 4", ".\nend 4", "end 5", False),
    ],
)
def test_only_what_varies_by_itself_may_differ(first, second, patched, same):
    assert (difference([printed(first), printed(second)], printed(patched)) is None) == same


@pytest.mark.parametrize(("original", "patched"), [("0.750001", "0.750002"), ("3.5 m/s", "3.7 m/s")])
def test_a_difference_that_is_allowed_is_still_found(original, patched):
    originals = [printed(original)] * 2

    assert difference(originals, printed(patched)) is None
    assert patched in difference(originals, printed(patched), exactly=True)


def test_an_exit_status_counts_and_random_output_is_not_taken_for_a_check():
    originals = [printed("a"), printed("b")]
    assert "it was killed" in difference(originals, printed("a", "was killed"))
    assert not is_steady(originals)
    assert is_steady([printed("a\nend"), printed("b\nend")])
