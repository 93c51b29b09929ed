"""No command changes a file that was not named as its output, however the project is kept."""

import json
import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from checksums import changed, checksums
from forked import COMMAND, Forked, run_command
from machines import require

from loopwright.sandbox import Runner
from loopwright.tuning.observer import Observer
from loopwright.tuning.program import whole_program as program
from loopwright.tuning.request import Options
from loopwright.tuning.result import Result

KERNEL = """\
void sums(int n, const double *t, double *s) {
    for (int c = 0; c < n; c++)
        for (int r = 0; r < n; r++)
            s[c] += t[r * n + c];
}
"""
# It empties each file of OUTPUTS before it computes, and fails if it cannot.
MAIN = """\
#include <stdio.h>
#include <stdlib.h>
void sums(int, const double *, double *);
int main(int count, char **words) {
    const char *outputs[] = {OUTPUTS};
    int n = 200, steps = count > 1 ? atoi(words[1]) : 3;
    double *t = calloc(n * n, 8), *s = calloc(n, 8);
    for (unsigned at = 0; at < sizeof outputs / sizeof *outputs; at++)
        if (!fopen(outputs[at], "w"))
            return perror(outputs[at]), 1;
    for (int step = 0; step < steps; step++) sums(n, t, s);
    return printf("%g\\n", s[3]) < 0;
}
"""
MAKEFILE = """\
app: .build/main.o .build/k.o
\t$(CC) $^ -o $@
.build/%.o: {project}/%.c
\tmkdir -p .build; $(CC) -O1 -MD -c $< -o $(CURDIR)/$@
clean:
\trm -rf app .build .cache/*
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.13)
project(sums C)
add_library(k SHARED k.c)
add_executable(app main.c)
target_link_libraries(app k)
"""
LIBTOOL = """\
app: main.c libk.la
\tlibtool --tag=CC --mode=link cc main.c libk.la -o $@
libk.la: k.lo
\tlibtool --tag=CC --mode=link cc k.lo -rpath /usr/local/lib -o $@
k.lo: k.c
\tlibtool --tag=CC --mode=compile cc -O1 -c k.c
"""
# No candidate passes the threshold, so the budget is only a ceiling.
QUICK = ("--mode", "dynamic", "--top-k", 1, "--threshold", 1000, "--ranker", "analytic", "--budget", 120)
CAPTURED = "captured from the program: n=200"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def main_writing(*outputs):
    return MAIN.replace("OUTPUTS", ", ".join(json.dumps(str(each)) for each in outputs))


def shell(command, cwd):
    subprocess.run(command, shell=True, cwd=cwd, check=True, capture_output=True)


def command(*words, cwd, form="overlay", status=0):
    done = run_command(*words, cwd=cwd, before=f"import machines; machines.allow_only({form!r})")
    assert done.returncode == status, done.stderr
    return done


def inputs_of(*words, **where):
    job = json.loads(command("tune", *words, *QUICK, "--json", **where).stdout)
    assert not [note for note in job["notes"] if "The program" in note]
    return job["loops"][0]["inputs"]


def test_every_command_changes_only_its_named_outputs(tmp_path):
    require("overlay")
    project, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    outputs = [
        "result.dat",
        ".cache/table",
        "linked",
        "outward/out",
        "../elsewhere/hard",
        project / "absolute",
    ]
    main = main_writing(*outputs)
    write(
        project, {"k.c": KERNEL, "main.c": main, "sim.c": KERNEL + main, "copy.c": KERNEL, ".cache/table": ""}
    )
    write(project, {"Makefile": MAKEFILE.format(project=project), "README.md": "mine", ".git/HEAD": "mine"})
    elsewhere.mkdir()
    (project / "outward").symlink_to(elsewhere)
    (project / "linked").symlink_to(project / "README.md")
    (elsewhere / "hard").hardlink_to(project / ".git/HEAD")
    shell("make", project)
    for name in outputs:
        (project / name).write_text("precious")
    (project / "result.dat").write_bytes(os.urandom(20 << 20))
    flags = "-O2 -MD -save-temps --coverage -fstack-usage -Wp,-MMD,k.deps -Wl,-Map=app.map"
    entry = {"directory": str(project), "file": "k.c", "command": f"cc {flags} -c k.c -o .build/k.o"}
    write(project, {"compile_commands.json": json.dumps([entry])})
    state = checksums(tmp_path)

    def run(*words, writes=None):
        done = command(*words, cwd=project)
        new = changed(state, now := checksums(tmp_path))
        state.clear()
        state.update(now)
        assert {name.split("/")[1] for name in new} == ({writes} if writes else set()), words
        return done.stdout

    commands = "--build", f"make clean && make -C {project}", "--run"
    assert CAPTURED in run("tune", "k.c", *commands, "./app", *QUICK, "-o", "tuned.c", writes="tuned.c")
    assert CAPTURED in run("tune", "sim.c", "--function", "sums", "--cflags", flags, *QUICK)
    assert "k.c" in run("tune", *commands, f"{project}/app 4000", *QUICK)
    assert CAPTURED in run(
        "port", "k.c", "--to", "openmp", *commands, "./app", "--budget", 1, "--out", "omp", writes="omp"
    )
    assert CAPTURED in run("tune", "sim.c", "--function", "sums", "--run", "./sim", *QUICK)
    database = "--compile-commands", "."
    run("tune", "k.c", *database, "--mode", "static")
    run("explain", "k.c", *database)
    run("variants", "k.c", *database, "--limit", 2, "--out", "variants", writes="variants")
    run("apply", "copy.c", "--cflags", flags, "--schedule", "interchange(c,r)", "--in-place", writes="copy.c")
    run("reorder", "k.c", "--cflags", flags, "--cpu", "cortex-a53", "-o", "k.s", writes="k.s")
    run("library", "match", "k.c", "--cflags", flags)
    run("corpus", "add", "k.c", "--corpus", "corpus", writes="corpus")
    run("corpus", "measure", "--variants", 2, "--ranker", "analytic", "--corpus", "corpus", writes="corpus")
    run("history")


@pytest.fixture(scope="module")
def cmake(tmp_path_factory):
    """A source folder, configured and built both inside and outside."""
    top = tmp_path_factory.mktemp("cmake")
    write(top / "source", {"CMakeLists.txt": CMAKE, "k.c": KERNEL, "main.c": main_writing("result.dat")})
    for build in ("source/build", "build"):
        shell(f"cmake -S source -B {build} && cmake --build {build}", top)
    return top


@pytest.mark.parametrize(
    ("form", "cwd", "file", "build"),
    [
        ("overlay", "source", "k.c", "../build"),
        ("landlock", "source", "k.c", "build"),
        ("landlock", "build", "../source/k.c", "."),
    ],
)
def test_a_configured_cmake_folder_builds_and_is_unchanged(cmake, form, cwd, file, build):
    require(form)
    before = checksums(cmake)

    inputs = inputs_of(
        file, "--build", f"cmake --build {build}", "--run", f"{build}/app", cwd=cmake / cwd, form=form
    )

    assert inputs.startswith(CAPTURED)
    assert checksums(cmake) == before


def test_a_whole_program_is_found_in_a_configured_cmake_folder(cmake):
    before, options = checksums(cmake), Options(build="make -C ../build", run="../build/app 2000")

    def untuned(request, _observer):
        return {}, Result(1.0, "", (), None, request.source)

    result = program.tune_program(cmake / "source", options, [], Runner(), Observer(), untuned)

    assert [(file.name, list(file.functions)) for file in result.files] == [("k.c", ["sums"])]
    assert checksums(cmake) == before


@pytest.mark.parametrize("form", ["overlay", "landlock"])
def test_a_built_libtool_project_builds_and_is_unchanged(tmp_path, form):
    require(form)
    write(tmp_path, {"Makefile": LIBTOOL, "k.c": KERNEL, "main.c": main_writing("result.dat")})
    shell("make", tmp_path)
    before = checksums(tmp_path)

    assert inputs_of("k.c", "--build", "make", "--run", "./app", cwd=tmp_path, form=form).startswith(CAPTURED)
    assert checksums(tmp_path) == before


def test_without_namespaces_a_write_to_the_real_project_is_refused_and_explained(tmp_path):
    require("landlock")
    main = main_writing("results.csv", tmp_path / "absolute.csv")
    write(tmp_path, {"sim.c": KERNEL + main, "results.csv": "kept", "absolute.csv": "kept"})
    before = checksums(tmp_path)

    flags = "--cflags=-O1 --coverage -fstack-usage -Wl,-O1,-Map,sim.map"  # whose reports would be refused too

    shown = command(
        "tune", "sim.c", *QUICK, flags, "--arg", "n=50", "--run", "./sim", cwd=tmp_path, form="landlock"
    ).stdout

    assert "a write was refused" in shown
    assert "absolute.csv: Permission denied" in shown
    assert checksums(tmp_path) == before


def test_a_killed_command_ends_its_build_and_the_next_one_clears_up(tmp_path, monkeypatch):
    write(project := tmp_path / "project", {"k.c": KERNEL})
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    fresh = "import tempfile; tempfile.tempdir = None"
    build = f"echo $$ > {shlex.quote(str(log := temporary / 'build.log'))}; exec sleep 600"
    tune = Forked(f"{fresh}; {COMMAND}", "tune", "k.c", "--build", build, "--run", "true", cwd=project)
    try:
        wait_until(lambda: log.exists() and log.read_text())
        process = Path("/proc", log.read_text().strip())
        wait_until(lambda: b"sleep" in (process / "cmdline").read_bytes())
    finally:
        tune.kill()

    wait_until(lambda: subprocess.run(["grep", "-qs", "sleep", process / "cmdline"], check=False).returncode)
    assert len(list(temporary.iterdir())) > 1
    assert run_command("history", before=fresh).returncode == 0
    assert list(temporary.iterdir()) == [log]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
