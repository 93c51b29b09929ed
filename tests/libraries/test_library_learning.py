"""Specs, and learning black boxes from their calls."""

import json
import re
import subprocess
from dataclasses import replace

import pytest
from forked import run_command
from support import output_of

from loopwright.errors import InputError
from loopwright.libraries import learned
from loopwright.libraries.graphs import Graph, common
from loopwright.libraries.programs import program
from loopwright.libraries.spec.catalogue import shipped_libraries, shipped_specs
from loopwright.libraries.spec.reading import read_spec
from loopwright.libraries.synthesis import learning, oracle
from loopwright.sandbox import Runner

pytestmark = pytest.mark.xdist_group("libraries")
VECTOR = '["size(x, n)", "output(x)"]'
UNRULY = {
    "*(volatile int *)8 = 1;": "crashes",
    "for (;;) {}": "hangs",
    "for (int i = 0; i <= n; i++) x[i] = 1;": "writes beyond the stated size of `x`",
    "static int calls; for (int i = 0; i < n; i++) x[i] += calls++;": "is not deterministic",
    "for (int i = 0; i < n; i++) x[i] = erf(x[i]);": "no formula",
    "for (int i = 0; i < n; i++) x[i] *= n > 100 ? 3 : 2;": "differs from it where n=",
    "for (int i = 0; i < n; i++) x[i] = fmin(2 * x[i], 500);": "differs from it",
    "for (int i = 0; i < n; i++) x[i] = 3 * x[i] - 0.125;": None,
}


def spec_of(folder, bodies):
    source = "".join(f"void g{at}(int n, double *x) {{ {body} }}\n" for at, body in enumerate(bodies))
    command = ["cc", "-fPIC", "-shared", "-xc", "-", "-lm", "-o", folder / "libown.so"]
    subprocess.run(command, input=f"#include <math.h>\n#include <stdio.h>\n{source}".encode(), check=True)
    entries = (
        f'[[function]]\nsignature = "void g{at}(int n, double *x)"\nannotations = {VECTOR}\n'
        for at in range(len(bodies))
    )
    (spec := folder / "own.toml").write_text(f'name = "own"\nlibrary = "./libown.so"\n{"".join(entries)}')
    return spec


def test_functions_that_are_in_no_blas_are_learned_as_c_that_runs(unnamed, tmp_path):
    functions, _ = unnamed
    main = """#include <stdio.h>
    int main(void) {
        float x[] = {1000, 1000, -1000}, y[3], a[] = {1, 2}, b[] = {3, 4};
        long sums[] = {1, 2, 3, 4};
        double data[] = {2, 4, 4, 6};
        f02(3, x, y), f10(4, sums), printf("%g %g %ld %g ", y[0], y[2], sums[3], f13(4, data));
        f09(1, a, b, y), f18(3, x), printf("%g %g %g", y[0], y[1], x[0]);
    }"""

    assert {each["name"]: each["reason"] for each in functions if not each["learned"]} == {}
    assert (
        output_of("".join(each["c"] for each in functions) + main, tmp_path, "-Wall") == "0.5 0 10 2 -5 10 6"
    )


def test_an_unruly_function_is_reported_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(oracle, "_PATIENCE", 3)
    monkeypatch.setattr(learning, "_LARGEST", 4)
    library = learning.learn(
        read_spec(spec_of(tmp_path, list(UNRULY)), Runner()), Runner(), 100, lambda *_: None
    )

    for function, expected in zip(library.functions, UNRULY.values(), strict=True):
        assert (expected in function.reason and not function.cases) if expected else function.cases, (
            function.reason
        )
    assert "x[i] = 3.0 * x[i] - 0.125;" in program(function.signature, function.cases)


def test_a_library_is_confined_stored_listed_and_removed(tmp_path):
    body = f'FILE *f = fopen("{tmp_path}/left", "w"); for (int i = 0; i < n; i++) x[i] *= f ? 5 : 7;'
    (function,) = json.loads(run_command("library", "learn", spec_of(tmp_path, [body]), "--json").stdout)[
        "functions"
    ]
    first = json.loads(run_command("library", "list", "--json").stdout)["items"][0]

    assert ("7.0 * x[i]" in function["c"], (tmp_path / "left").exists()) == (True, False)
    assert (first["name"], first["functions"], first["installed"]) == ("own", ["g0"], True)
    assert [run_command("library", "remove", "own").returncode for _ in range(2)] == [0, 2]


@pytest.mark.parametrize(("name", "function"), [("openblas", "cblas_sgemv"), ("blis", "bli_dger")])
def test_what_is_shipped_is_what_the_real_library_teaches(name, function):
    spec = read_spec(shipped_specs()[name], Runner())
    shipped = learned.from_json(shipped_libraries()[name])
    (old,) = (each for each in shipped.functions if each.signature.name == function)
    (new,) = learning.learn(
        replace(spec, functions=(old.signature,)), Runner(), 300, lambda *_: None
    ).functions

    assert [each.signature for each in shipped.functions if each.cases] == list(spec.functions)
    assert program(new.signature, new.cases) == program(old.signature, old.cases)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ('name = "own"', "name = 3", 1, "`name` must be given"),
        ("./libown.so", "./libabsent.so", 2, "there is no file"),
        ("library =", "librery =", 2, "unknown key 'librery'"),
        ("[[function]]", "[[function]", 3, "not TOML"),
        ("int n,", "whole n,", 4, "signature cannot be read"),
        ("double *x", "void *x", 4, "`x` is not an integer"),
        ("size(x, n)", "size(x, m)", 5, "`m` is no integer parameter"),
        ("size(x, n)", "size(x, n +)", 5, "not an expression"),
        ("size(x, n)", "size(z, n)", 5, "`z` is no parameter"),
        ("size(x, n)", "length(x, n)", 5, "no annotation"),
        ("size(x, n)", "enum(n, Big)", 5, "no number, character or constant"),
        ("output(x)", "output(n)", 5, "is for a pointer"),
        (', "output(x)"', "", 4, "needs an `output`"),
    ],
)
def test_a_wrong_spec_is_refused_with_its_line(old, new, line, message, tmp_path):
    spec = spec_of(tmp_path, [""])
    spec.write_text(spec.read_text().replace(old, new))

    with pytest.raises(InputError, match=re.escape(message)) as error:
        read_spec(spec, Runner())

    assert error.value.line == line


def test_the_stored_form_comes_back_the_same_and_damage_is_refused(unnamed):
    functions, stored = unnamed
    library = learned.from_json(stored)

    assert [program(each.signature, each.cases) for each in library.functions] == [
        each["c"] for each in functions
    ]
    for damaged in ({**stored, "format": 2}, {**stored, "name": "../x"}, {**stored, "functions": [{}]}, []):
        with pytest.raises(InputError):
            learned.from_json(damaged)


def test_merging_keeps_what_two_programs_share():
    dot = Graph(("add", "multiply", "load", "load", "sum"), ((1, 0, 0), (2, 0, 1), (3, 0, 1), (4, 0, 0)))
    inner = Graph(
        ("store", "add", "load", "multiply", "load", "load"),
        ((1, 0, 0), (2, 0, 1), (3, 0, 1), (4, 0, 3), (5, 0, 3)),
    )
    shared = common([dot, inner])

    assert (sorted(shared.labels), len(shared.edges)) == (["add", "load", "load", "multiply"], 3)
    assert (shared.within(dot), shared.within(inner), dot.within(inner)) == (True, True, False)
