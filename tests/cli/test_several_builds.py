"""A file that a compilation database lists several times gets a patch that holds for each entry."""

import json
import re
import shlex

import pytest
from support import CASES, output_of, request, rewrite

from loopwright.cli.arguments import request_for
from loopwright.errors import InputError
from loopwright.frontend.source.compile_commands import Compilation
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.candidates.ports.regions import bindings
from loopwright.tuning.load_source import open_request, read_program
from loopwright.tuning.observer import Observer
from loopwright.tuning.program.whole_program import tune_program
from loopwright.tuning.request import Options
from loopwright.tuning.result import Result
from loopwright.tuning.tasks import tasks_of

TWICE = (CASES / "database/built_twice_two_precisions.c").read_text()
PRECISIONS = ["cc -O2 -DREAL=float", "cc -O2 -DREAL=double"]
# Each build finds a config.h of its own.
CONFIGURED = """\
#include <config.h>
#include <stdio.h>
static real a[40][40], b[40][40];
void NAME(int n) {
    for (int j = 1; j < n; j++)
        for (int i = 1; i < n; i++)
            a[i][j] = SOURCE(i, j) * b[i][j] + 1;
}
int main(void) {
    double sum = 0;
    for (int i = 0; i < 1600; i++) a[i / 40][i % 40] = b[i / 40][i % 40] = (real)(i % 7) / 8;
    NAME(39);
    for (int i = 0; i < 1600; i++) sum += a[i / 40][i % 40] * (i % 11);
    printf("%.17g\\n", sum);
}
"""
PLAIN = "typedef float real;\n#define NAME kernel\n#define SOURCE(i, j) a[i][j]\n"


def write_database(folder, commands):
    entries = [{"directory": str(folder), "file": "k.c", "command": f"{each} -c k.c"} for each in commands]
    (folder / "compile_commands.json").write_text(json.dumps(entries))


def configure(folder, other):
    (folder / "k.c").write_text(CONFIGURED)
    for name, text in {"first": PLAIN, "second": other}.items():
        (folder / name).mkdir()
        (folder / name / "config.h").write_text(text)
    commands = [f"cc -O2 -I{folder}/{name}" for name in ("first", "second")]
    write_database(folder, commands)
    return commands


def assert_same_in_each_build(original, patched, commands, folder):
    assert patched != original
    for command in commands:
        compiler = [*shlex.split(command), "-ffp-contract=off"]
        assert output_of(patched, folder, compiler=compiler) == output_of(original, folder, compiler=compiler)


@pytest.mark.parametrize("commands", [PRECISIONS, PRECISIONS[::-1]])
def test_a_patch_holds_in_both_precisions(commands, loopwright, tmp_path):
    (tmp_path / "k.c").write_text(TWICE)
    write_database(tmp_path, commands)

    static = ("--mode", "static", "--ranker", "analytic")
    loopwright("tune", "k.c", "--function", "kernel", "--compile-commands", ".", *static, "-o", "out.c")

    assert_same_in_each_build(TWICE, (tmp_path / "out.c").read_text(), commands, tmp_path)


def test_vectors_of_one_precision_are_refused_where_another_build_mixes_two():
    options = {"function": "kernel", "cflags": "-O2 -DREAL=float"}
    assert b"vector_size" in rewrite(TWICE, "vectorize(j,8)", **options)

    with pytest.raises(InputError, match=r"test.c:13: in the build with -DREAL=double, the new code would"):
        rewrite(TWICE, "vectorize(j,8)", other_builds=(PRECISIONS[1],), **options)


@pytest.mark.parametrize("commands", [PRECISIONS, PRECISIONS[::-1]])
def test_vectors_are_kept_where_the_precision_of_every_operand_changes(commands, tmp_path):
    source = TWICE.replace("const float *", "const REAL *").replace("static float", "static REAL")
    first, other = (f"{command} -march=native" for command in commands)
    options = {"cflags": first.removeprefix("cc "), "other_builds": (other,), "function": "kernel"}

    patched = rewrite(source, "vectorize(j,8)", **options)

    assert b"vector_size" in patched
    assert_same_in_each_build(source.encode(), patched, commands, tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("a[i][j]", "a[i - 1][j + 1]", "cannot interchange j and i: the anti dependence"),
        ("float", "volatile float", "volatile"),
    ],
)
def test_a_step_that_another_builds_header_makes_illegal_is_refused(old, new, cause, loopwright, tmp_path):
    configure(tmp_path, PLAIN.replace(old, new))
    asking = ("k.c", "--function", "kernel", "--compile-commands", ".")

    refused = loopwright("apply", *asking, "--schedule", "interchange(j,i)", status=2).stderr
    explained = json.loads(loopwright("explain", *asking, "--json").stdout)

    assert f"in the build with -I{tmp_path}/second, " in refused
    assert cause in refused
    assert not any("interchange" in step for nest in explained["nests"] for step in nest["legal"])


@pytest.mark.parametrize(("first", "other"), [("int", "size_t"), ("long", "short"), ("int", "unsigned")])
def test_a_build_that_counts_in_another_type_keeps_the_original_loops(first, other, tmp_path):
    source = TWICE.replace("kernel(int n", "kernel(INDEX n").replace("    for (int ", "    for (INDEX ", 3)
    commands = [f"cc -O2 -DINDEX={first}", f"cc -O2 -DINDEX={other}"]
    options = {
        "cflags": commands[0].removeprefix("cc "),
        "other_builds": (commands[1],),
        "function": "kernel",
    }

    patched = rewrite(source, "interchange(j,k); jam(i,2)", **options)

    assert re.search(rb"if \(\((sizeof\(INDEX\) == \d|\(INDEX\)-1 < 1)\)", patched)
    assert_same_in_each_build(source.encode(), patched, commands, tmp_path)


def test_a_debug_builds_assertions_do_not_hold_the_release_build_back(tmp_path):
    body = "out[i * n + j] += left[i * n + k] * right[k * n + j];"
    source = "#include <assert.h>\n" + TWICE.replace(body, f"{{ assert(j < n && k < n); {body} }}")
    commands = ["cc -O2 -DNDEBUG", "cc -O1 -g"]
    options = {"cflags": "-O2 -DNDEBUG", "other_builds": (commands[1],), "function": "kernel"}

    patched = rewrite(source, "interchange(j,k)", **options)

    assert_same_in_each_build(source.encode(), patched, commands, tmp_path)


def test_a_server_gets_every_build_with_its_headers(loopwright, server, tmp_path):
    commands = configure(tmp_path, PLAIN.replace("a[i][j]", "a[i - 1][j + 1]"))
    asking = ("tune", "k.c", "--function", "kernel", "--compile-commands", ".", "--mode", "static")

    job = json.loads(loopwright(*asking, "--json", "-o", "out.c").stdout)

    assert len(job["options"]["other_builds"]) == 1
    assert not any("interchange" in each["schedule"] for each in job["loops"][0]["candidates"])
    patched = (tmp_path / "out.c").read_text() + "\n"
    assert_same_in_each_build(CONFIGURED, patched, commands, tmp_path)


def test_a_server_checks_the_flags_of_every_build(client):
    with pytest.raises(InputError, match=r"'-fplugin=x\.so' is not allowed"):
        client.submit(TWICE, other_builds=["gcc -fplugin=x.so"])


SUM = "float f(int n, float *x) { float s = 0; int i; for (i = 0; i < n; i++) s += x[i]; return s; }"


def nest_of(source, **options):
    (found,) = open_request(request(source, **options), Runner()).found
    return found.nest


def test_the_strictest_flags_decide():
    nest = nest_of(SUM, cflags="-Ofast", other_builds=("clang -O2 -std=c89",))

    assert (nest.reassociate, nest.site.c89) == (False, True)


def test_builds_that_read_a_loop_alike_or_leave_it_out_cost_nothing():
    others = ("cc -O0 -g", "cc -O3 -fPIC -DLIBRARY_EXPORTS", "cc -DSMALL")

    assert nest_of(f"#ifndef SMALL\n{SUM}\n#endif\n", other_builds=others).other_builds == ()


def test_a_build_that_cannot_be_read_is_named():
    with pytest.raises(InputError, match=r"test\.c:2: in the build with -DOLD: #error too old"):
        nest_of(f"#ifdef OLD\n#error too old\n#endif\n{SUM}", cflags="-O2", other_builds=("cc -O2 -DOLD",))


SCALE = "typedef REAL real;\nvoid f(int n, real *restrict y, const real *restrict x) {\n"
SCALE += "  for (int i = 0; i < n; i++) y[i] += 2 * x[i];\n}\n"


@pytest.mark.parametrize(("other", "offered"), [("float -fwrapv", True), ("double", False)])
def test_calls_and_kernels_are_offered_only_where_the_builds_agree(other, offered, loopwright, tmp_path):
    (tmp_path / "k.c").write_text(SCALE)
    write_database(tmp_path, ["cc -O2 -DREAL=float", f"cc -O2 -DREAL={other}"])
    asking = ("k.c", "--compile-commands", ".", "--json")

    matched = json.loads(loopwright("library", "match", *asking, "--library", "openblas").stdout)
    (task,), _ = tasks_of(
        open_request(
            asked := request_for(tmp_path / "k.c", None, None, None, None, tmp_path), Runner()
        ).found,
        asked,
    )

    assert bool(matched["patch"]) == offered
    if offered:
        assert list(bindings(task, "f_kernel"))
    else:
        with pytest.raises(Refusal, match="in the build with -DREAL=double, the new code would"):
            list(bindings(task, "f_kernel"))


def test_a_rule_must_hold_in_every_build():
    source = "void f(int n, float *a) {\n  for (INDEX i = 1; i <= n; i += 2) a[(int)i] = 0;\n}\n"
    assert rewrite(source, "normalise(i)", cflags="-DINDEX=int") != source.encode()

    with pytest.raises(
        InputError, match="in the build with -DINDEX=float, loop i does not count in integers"
    ):
        rewrite(source, "normalise(i)", cflags="-DINDEX=int", other_builds=("cc -DINDEX=float",))


def test_the_patched_file_is_compiled_with_the_warnings_of_every_build():
    strict = "gcc -O2 -Werror=unknown-pragmas"
    source = "void f(int n, float *a) {\n  for (int i = 0; i < n; i++) a[i] = 0;\n}\n"
    program = read_program(request(source, cc="gcc", cflags="-O2", other_builds=(strict,)), Runner())

    error = BuildCheck(program, Runner()).error(f"#pragma unheard of\n{source}".encode())

    assert error.endswith("(in the build with -Werror=unknown-pragmas)")


@pytest.mark.parametrize("build", ["cc -O2 -DREAL=double k.c -o other; cc -O2 -DREAL=float k.c -o app", None])
def test_a_whole_program_is_tuned_for_every_build_and_timed_as_it_is_run(build, tmp_path):
    (tmp_path / "k.c").write_text(TWICE.replace("#define N 300", "#define N 600"))
    database = [
        Compilation(
            tmp_path / "k.c", tmp_path, ("cc", "-O2", f"-DREAL={real}", "-o", f"{target}.p/k.o", "k.c")
        )
        for target, real in {"other": "double", "app": "float"}.items()
        if not build
    ]
    builds = []

    def tune_file(asked, _observer):
        builds.extend(each.cflags for each in asked.options.each_build())
        return {}, Result(1.0, "", (), None, asked.source)

    tune_program(
        tmp_path, Options(cflags="", build=build, run="./app"), database, Runner(), Observer(), tune_file
    )

    assert builds == ["-O2 -DREAL=float", "-O2 -DREAL=double"]
