"""A port finds the rules that its function needs, and answers in terms of the user's file."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from forked import run_command
from plain_platform import Plain
from port_jobs import make, ported
from support import output_of, request, rewrite

from loopwright.folders import write_folder
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.check.callers import Caller, Uncallable, compare
from loopwright.model.strategy.exploration import Exploration
from loopwright.sandbox import Runner
from loopwright.store import examples
from loopwright.store.database import Database
from loopwright.training.corpus import Corpus
from loopwright.training.strategies.exploring import first_stage
from loopwright.transform.rules import registry
from loopwright.transform.rules.loops import Normalise
from loopwright.tuning.explain import explain
from loopwright.tuning.jobs.port import port
from loopwright.tuning.observer import Observer
from loopwright.tuning.preparation import stages
from loopwright.tuning.program.capturing import capture_bundle

AWKWARD = Path(__file__).parents[3] / "benchmarks" / "awkward"
STRIDED = (AWKWARD / "any_stride.c").read_text()
MAIN = "static int data[9000];\nint main(void) { any_stride(9000, 3, 5, data); return 0; }\n"


def test_the_steps_are_shown_replay_and_are_checked_by_the_folder(tmp_path, monkeypatch):
    source = (AWKWARD / "row_helper.c").read_text()
    result = ported(monkeypatch, Plain, request(source, function="row_helper", to="mpi", budget=1))
    write_folder(tmp_path, result.folder)
    (preparation,), (loop,) = result.preparations, result.loops
    first, *_, last = preparation.steps

    assert (preparation.schedule, preparation.applied) == ("inline(blend_row,y); count(loop)", True)
    assert (first.abstraction["calls"], last.abstraction["calls"], first.code in source) == (1, 0, True)
    assert last.code.encode() in rewrite(source, preparation.schedule, function="row_helper")
    assert (loop.line, bool(loop.recommended), result.model.ranker) == (11, True, "strategy")
    assert "prepared by rules, it agrees" in make(tmp_path, "check").stdout
    after = tmp_path / "check/rules1_after.c"
    after.write_text(after.read_text().replace(">> 8", ">> 7"))
    broken = make(tmp_path, "check")
    assert (broken.returncode, "differs from the original" in broken.stdout) == (2, True)


def test_a_build_with_another_type_keeps_the_function_as_it_was(tmp_path):
    source = """#include <stdio.h>\n#ifndef INDEX\n#define INDEX int\n#endif
        static float b[64];
        void kernel(int n) { INDEX k = 250; int i = 0; while (i < n) { b[i] = k / 2; k++; i++; } }
        int main(void) { kernel(64); printf("%g", b[9]); }"""
    result = port(request(source, function="kernel", to="openmp", budget=1), Runner(), Observer())

    options = (["-Wall", "-Werror"], ["-DINDEX=unsigned char"], ["-DINDEX=float"])

    assert result.preparations[0].applied
    assert [output_of(result.folder["test.c"], tmp_path, *each) for each in options] == ["129", "1", "129.5"]


def test_a_wrong_rule_is_caught_and_not_used(monkeypatch):
    @dataclass(frozen=True)
    class Careless(Normalise):
        def edits(self, code, loop):
            return [
                e._replace(text=e.text.replace("= 0;", "= 1;")) for e in Normalise.edits(self, code, loop)
            ]

    monkeypatch.setattr(stages, "rules", lambda: {**registry.rules(), "normalise": Careless})
    result = ported(monkeypatch, Plain, request(STRIDED, to="mpi", budget=1))

    assert not result.folder
    assert result.rewritten == STRIDED.encode()
    assert "were wrong" in result.notes[0]


def test_only_functions_that_are_then_ported_change_and_inputs_come_from_afar(tmp_path, monkeypatch):
    unused = STRIDED.replace("any_stride", "unused")
    asked = request(unused + STRIDED + MAIN, to="mpi", budget=1)
    assert capture_bundle(asked, Runner(), tmp_path / "inputs")

    result = ported(monkeypatch, Plain, replace(asked, inputs=tmp_path / "inputs"))

    assert [(each.function, each.applied) for each in result.preparations] == [
        ("unused", False),
        ("any_stride", True),
    ]
    assert result.folder["test.c"].startswith(unused.encode())
    assert (result.loops[1].line, result.loops[1].inputs.startswith("captured")) == (8, True)


def test_what_remains_in_the_way_is_named_at_the_users_line(tmp_path):
    (file := tmp_path / "sums.c").write_text(
        "void sums(int n, int step, int *v) {\n"
        "    for (int i = 1; i < n; i += step)\n"
        "        v[i] = v[i] * 3 + v[i - step];\n"
        "}\n"
    )
    done = run_command("port", file, "--to", "opencl", "--out", tmp_path / "o", "--json")
    (preparation,) = json.loads(done.stdout)["preparations"]
    (obstacle,) = preparation["obstacles"]

    assert (done.returncode, preparation["applied"], obstacle["line"] in (2, 3)) == (2, False, True)
    assert "dependence" in obstacle["reason"]
    assert f"sums.c:{obstacle['line']}: nothing was ported to opencl: {obstacle['reason']}" in done.stderr


def test_a_port_teaches_its_target_and_a_retrained_strategy_serves_it(tmp_path):
    def command(*arguments):
        done = run_command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    corpus, file = Path(__file__).parents[3] / "corpus", tmp_path / "own.npz"
    version = command("model", "train", "--strategy", "--area-weight", 1, "--corpus", corpus, "-o", file)[
        "version"
    ]
    command("model", "promote", file, "--strategy")
    job = command("port", AWKWARD / "any_stride.c", "--to", "openmp", "--budget", 1, "--out", tmp_path / "o")
    run = command("model", "train", "--strategy", "--corpus", corpus)

    assert job["model"] == {"ranker": "strategy", "version": version, "retrained": True}
    assert (run["model"], run["data"]["functions"] > 8) == ("strategy", True)
    database = Database(f"sqlite:///{next(Path(os.environ['LOOPWRIGHT_HOME']).glob('*.db'))}")
    with database.read() as connection:
        (stored,) = examples.latest(connection, "local", "local", 9, "strategy")
        assert not list(examples.latest(connection, "local", "local", 9))
    database.close()
    assert Exploration.from_json(stored).visits[-1].costs["openmp"].seconds > 0
    assert "stride" not in json.dumps(stored)


def test_exploring_is_stored_and_resumes(tmp_path):
    arguments = ("corpus", "explore", "--builds", 0, "--corpus", tmp_path, "--json", "--functions")
    added = [json.loads(run_command(*arguments, n).stdout)["added"] for n in (1, 2)]
    first = Corpus(tmp_path).explorations()["0-0"]

    assert added == [1, 1]
    assert not first.visits[0].accepted["gpu"]
    assert any(all(visit.accepted.values()) for visit in first.visits)


def test_explain_says_why_a_function_is_not_ready():
    (nest, *_) = explain(request((AWKWARD / "while_blur.c").read_text()), Runner())
    (plain,) = explain(request("void f(int n, int *v) { for (int i = 0; i < n; i++) v[i] += i; }"), Runner())

    assert (nest.readiness.ready, "gpu" in plain.readiness.ready) == ((), True)
    assert nest.readiness.unready["gpu"] in nest.readiness.path


@pytest.mark.parametrize(("action", "loops"), [("interchange", 3), ("distribute", 4), ("fuse", 2)])
def test_steps_that_need_no_guard_are_actions_too(action, loops):
    source = """int a[9][9], b[9], c[9], d[9];
    void f(void) {
        for (int i = 0; i < 9; i++) for (int j = 0; j < 9; j++) a[i][j] = i;
        for (int k = 0; k < 9; k++) { b[k] = k; c[k] = 1; }
    }\n"""
    stage = next(first_stage(source.encode(), "f", Runner()).moves(action))

    assert stage.abstraction.loops == loops
    assert stage.request.source == rewrite(source.encode(), str(stage.before[1]))


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("void f(int n, double **t) { for (int i = 0; i < n; i++) t[i][1] += 2; }", ("+= 2", "+= 3")),
        (
            "struct s { int n; float *p; }; void f(struct s *a) { while (a->n--) *a->p++ = 2; }",
            ("= 2", "= 3"),
        ),
        ("typedef struct { long n; short *p; } L; int f(L l) { return l.p[l.n] + 2; }", ("+ 2", "+ 3")),
        ("int g[99], n; void f(void) { for (int i = 0; i < n; i++) g[i] *= 2; }", ("i < n", "i < n || !i")),
    ],
)
def test_two_versions_of_a_function_are_told_apart(source, change, tmp_path):
    stage = first_stage(source.encode(), "f", Runner())
    tools, caller = (
        Toolchain(stage.program.compiler, Runner(), tmp_path, 1),
        Caller(stage.program, stage.code.function),
    )
    versions = (source, source.replace(*change))

    assert [compare(tools, stage.program, caller, v.encode(), timed=False).same for v in versions] == [
        True,
        False,
    ]


@pytest.mark.parametrize("call", ["remove(p)", "helper(p)", "(*hook)(p)"])
def test_made_up_arguments_never_reach_a_function_that_acts(call):
    before = (
        "#include <stdio.h>\nint (*hook)(const char *) = remove; static void helper(char *p) { puts(p); }\n"
    )
    stage = first_stage(f"{before}void f(char *p) {{ {call}; }}".encode(), "f", Runner())

    with pytest.raises(Uncallable, match="made-up arguments"):
        Caller(stage.program, stage.code.function)


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_other_line_endings_are_kept_and_counted(ending, monkeypatch):
    result = ported(monkeypatch, Plain, request(STRIDED.replace("\n", ending).encode(), to="mpi", budget=1))

    assert (result.loops[0].line, bool(result.loops[0].recommended)) == (3, True)
    assert b"\n" not in result.rewritten.replace(ending.encode(), b"")
