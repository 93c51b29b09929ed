"""What rules write and refuse, the abstraction that they change, and annotations."""

from pathlib import Path

import pytest
from kernels_of import binding_of, kernel_of
from support import find, output_of, request, rewrite

from loopwright.errors import InputError
from loopwright.ir import typed_code as ir
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.transform.rules import registry
from loopwright.transform.rules.abstraction import abstraction
from loopwright.transform.rules.code import Code, Edit
from loopwright.transform.rules.rule import LoopRule
from loopwright.tuning.explain import explain

AWKWARD = Path(__file__).parents[3] / "benchmarks" / "awkward"
CONVOLUTION = """
#define N 12
#define K 3
static int image[N][N], weights[K][K], out[N][N];
void kernel(void) {
    int margin_y = K / 2, margin_x = K / 2, divisor = K * K, sum;
    for (int r = 0; r < N - K + 1; r++)
        for (int c = 0; c < N - K + 1; c++) {
            sum = 0;
            for (int i = 0; i < K; i++)
                for (int j = 0; j < K; j++)
                    sum += image[r + i][c + j] * weights[i][j];
            out[r + margin_y][c + margin_x] = sum / divisor;
        }
}
#include <stdio.h>
int main(void) {
    for (int at = 0; at < N * N; at++) image[at / N][at % N] = at * 7 % 31, weights[at % K][at / K % K] = at;
    kernel();
    for (int at = 0; at < N * N; at++) printf("%d ", out[at / N][at % N]);
}
"""


def function(body, before=""):
    return f"{before}\nvoid kernel(int n, int m, int *v, int *w) {{\n{body}\n}}\n"


def abstraction_of(source):
    found = find(source, function="kernel")
    return abstraction(Code(found[0].loops), found)


@pytest.mark.parametrize(
    ("body", "feature", "value"),
    [
        ("for (int i = 1; i < n; i += 2) { v[i] = v[i - 1]; v[i + 1] = v[i - 1] * i; }", "shifted_writes", 1),
        ("for (int i = 0; i < n - 1; i++) { int t = i * i; v[i + 1] = t; }", "shifted_writes", 0),
        (
            "for (int j = 0; j < n; j++) { for (int i = 0; i < size(v); i++) v[i]++; size(w); }",
            "static_limits",
            0,
        ),
        ("for (int j = 0; j < n; j++) { size(v); v[j] = size(w); }", "calls", 2),
        ("#pragma stml loop_schedule\nfor (int j = 0; j < m; j++) w[j] = v[j * n];", "loop_schedule", 1),
        ("int at = 0; for (int j = 0; j < n; j++) { w[j] = v[at]; at++; }", "auxiliary_indices", 1),
        ("for (int j = 0; j < n; j++) { if (v[j]) break; if (w[j]) w[j]--; }", "irregular", 1),
        ("for (int j = 0; j < n; j++) { if (v[j]) break; if (w[j]) w[j]--; }", "ifs", 2),
        ("for (int j = 0; j < n; j++) total += v[j];", "global_writes", 1),
        ("for (int j = 0; j < n; j += 2) for (int i = m; i > 0; i--) v[j] += i;", "unnormalised", 2),
    ],
)
def test_each_feature_follows_its_definition(body, feature, value):
    assert getattr(abstraction_of(function(body, "int size(int *), total;")), feature) == value


def test_the_convolution_is_flattened_by_its_declared_rows_and_collapsed(tmp_path):
    flattened = "flatten(image,r); flatten(weights,r); flatten(out,r)"
    texts = [
        rewrite(CONVOLUTION, steps, function="kernel") for steps in (flattened, f"{flattened}; collapse(r)")
    ]
    first, flat, last = map(abstraction_of, (CONVOLUTION, *texts))

    assert first == (3, 0, 0, 0, 1, 0, 1, 2, 0, 3, 1, 3, 2, 4, 0)
    assert (flat.multidimensional, flat.depth, last.depth, last.loops) == (0, 3, 2, 3)
    assert output_of(texts[1], tmp_path, "-O0") == output_of(CONVOLUTION, tmp_path, "-O0")


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("while_blur", "count(loop); count(loop)"),
        ("countdown_mix", "count(loop)"),
        ("walk_to_end", "count(p)"),
        ("swapped_heat", "unswap(t)"),
        ("global_counters", "localise(j,i); localise(k,i); localise(sum,i); localise(i,i)"),
        ("called_dot", "inline(dot,i)"),
        ("shared_scratch", "localise(scratch,g)"),
        ("counted_output", "unindex(written,x); unindex(written,y)"),
        ("any_stride", "normalise(i)"),
    ],
)
def test_rules_make_awkward_code_a_parallel_kernel(name, steps):
    def parallel(text):
        first = find(text, function=name)[0]
        try:
            loops = ir.loops(kernel_of(text, function=name).body) if first.nest else []
        except Refusal:
            return False
        return any(loop.parallel and (loop is loops[0] or name == "swapped_heat") for loop in loops)

    source = (AWKWARD / f"{name}.c").read_text()

    assert parallel(source) == (name == "shared_scratch")  # which the step `privatise` serves too
    assert parallel(rewrite(source, steps, function=name).decode())


@pytest.mark.parametrize(
    ("before", "body", "step", "reason"),
    [
        ("", "int i = 0; while (i < n) { if (v[i]) continue; i++; }", "count(loop)", "`continue` skips"),
        ("int sum;", "for (int i = 0; i < n; i++) sum += v[i];", "localise(sum,i)", "`v[i]` may be `sum`"),
        (
            "",
            "for (int i = 0; i < n; i++) for (int j = 0; j < i; j++) v[j]++;",
            "collapse(i)",
            "bounds change",
        ),
        ("", "for (int i = 0; i < w[0]; i += 2) v[i] = 0;", "normalise(i)", "`w[0]` may change"),
        ("", "for (int i = 0; i < n; i++) { int t = w[0]; v[i] = t; }", "lift(t,i)", "`w[0]` may change"),
        (
            "",
            "int t[2] = {0}; for (int i = 0; i < n; i++) v[i] = t[0]++;",
            "localise(t,i)",
            "before it has filled",
        ),
        (
            "#define AT v[k++]",
            "int k = 0; for (int i = 0; i < n; i++) AT = 1;",
            "unindex(k,i)",
            "a macro uses",
        ),
        (
            "int g; static int f(void) { return g; }",
            "for (int g = 0; g < n; g++) v[g] = f();",
            "inline(f,g)",
            "`g`",
        ),
        ("", "for (int i = 0; i < n; i += 2) v[i] = 0;", "unroll(i,2); normalise(i)", "must come before"),
    ],
)
def test_a_rule_that_cannot_be_proved_is_refused_with_its_line(before, body, step, reason):
    with pytest.raises(InputError) as refusal:
        rewrite(function(body, before), step, function="kernel")

    assert (refusal.value.line, reason in refusal.value.cause) == (3, True), refusal.value.cause


def test_steps_follow_rules_in_one_schedule():
    text = rewrite(function("int i = 0;\nwhile (i < n) { v[i] = 1; i++; }"), "count(loop); unroll(i,2)")

    assert b"v[i + 1] = 1;" in text


class Signed(LoopRule):
    name, usage = "sign", "sign(LOOP)"

    def edits(self, code, loop):
        start, _ = code.span(loop)
        return [Edit(start, start, "/* seen */ ")]


def test_another_package_adds_a_rule_through_an_entry_point(tmp_path, monkeypatch, request):
    (about := tmp_path / "extra-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[{registry.GROUP}]\nsign = {__name__}:Signed\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.rules.cache_clear()
    request.addfinalizer(registry.rules.cache_clear)

    assert b"/* seen */ for" in rewrite(function("for (int i = 0; i < n; i++) v[i] = 0;"), "sign(i)")


CLAIM = "#pragma stml iteration_independent\nfor (int i = 1; i < n; i++)"


def test_a_disproved_annotation_is_an_error_that_shows_the_dependence():
    with pytest.raises(InputError, match=r"flow dependence from `v\[i\]` to `v\[i - 1\]`") as error:
        find(function(f"{CLAIM} v[i] = v[i - 1];"))

    assert error.value.line == 4


def test_an_annotation_that_cannot_be_proved_is_trusted_and_listed():
    source = function(f"{CLAIM} table[w[i]] = i;", "static float table[99];")
    binding = binding_of(source)

    assert ir.loops(binding.kernel.body)[0].independent
    assert binding.assumed == ("loop i is `iteration_independent`, as its pragma says",)
    assert b"#pragma omp parallel for" in rewrite(source, "parallel(i)")
    assert not ir.loops(kernel_of(source.replace("iteration_independent", "other")).body)[0].parallel


def test_an_annotation_is_not_trusted_of_a_loop_that_a_step_has_changed():
    body = f"for (int t = 0; t < m; t++)\n{CLAIM} table[w[i] + t] += 1;"

    with pytest.raises(InputError, match="possible"):
        rewrite(function(body, "static float table[99];"), "unroll(i,2); parallel(i)")


def test_a_proved_annotation_is_no_assumption_and_explain_shows_the_abstraction():
    source = function(f"for (int t = 0; t < m; t++) {{\n{CLAIM} v[i] += t; }}")

    (nest,) = explain(request(source), Runner())

    assert binding_of(source).assumed == ()
    assert (nest.abstraction["independent_loops"], nest.abstraction["loops"]) == (1, 2)
