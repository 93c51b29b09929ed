"""What each step refuses, and the evidence that it gives."""

import pytest
from support import parse_nest

from loopwright.ir.refusal import Refusal
from loopwright.transform.schedule import Schedule
from loopwright.transform.step import DependenceViolation


def applied(schedule, body, **options):
    head = "void kernel(int n, float a[restrict n][n], float b[restrict n][n], float *restrict v) {\n"
    return Schedule.parse(schedule).apply(parse_nest(f"{head}{body}\n}}", **options))


@pytest.mark.parametrize(
    "schedule", ["interchange(i,j)", "reorder(j,i)", "tile(i,j,8)", "jam(i,2)", "vectorize(i,4)", "sink(i)"]
)
def test_no_step_reverses_a_flow_dependence(schedule):
    body = """
        for (int i = 1; i < n; i++)
            for (int j = 0; j < n - 1; j++)
                a[i][j] = a[i-1][j+1] + 1;"""

    with pytest.raises(DependenceViolation) as refusal:
        applied(schedule, body)

    dependence = refusal.value.dependence
    assert (dependence.kind, dependence.array, dependence.direction) == ("flow", "a", ("<", ">"))
    assert dependence.proven


def test_jam_keeps_a_statement_after_the_inner_loop_before_the_next_iteration():
    body = """
        for (int i = 1; i < n; i++) {
            for (int j = 0; j < n; j++)
                a[i][j] = v[i-1];
            v[i] = a[i][0] + 1;
        }"""

    with pytest.raises(DependenceViolation) as refusal:
        applied("jam(i,2)", body)

    assert (refusal.value.dependence.kind, refusal.value.dependence.array) == ("flow", "v")


def test_a_floating_point_sum_is_reordered_only_with_leave():
    body = """
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++)
                v[0] += a[j][i];"""

    with pytest.raises(DependenceViolation) as refusal:
        applied("interchange(i,j)", body)

    assert "--reassociate" in refusal.value.remedy
    assert applied("interchange(i,j)", body, reassociate=True).reassociated


def test_distribution_puts_the_source_of_a_backward_dependence_first():
    body = """
        for (int i = 1; i < n; i++) {
            a[i][0] = v[i-1];
            v[i] = b[i][0];
        }"""

    assert [loop.body[0].line for loop in applied("distribute(i)", body).body] == [5, 4]


REFUSED = {
    "a cycle": (
        "distribute(i)",
        "for (int i = 1; i < n; i++) { a[i][0] = v[i-1]; v[i] = a[i][0]; }",
        "closes a cycle",
    ),
    "a shared scalar": (
        "distribute(i)",
        "for (int i = 0; i < n; i++) { float t = v[i]; a[i][0] = t; }",
        "share the variable `t`",
    ),
    "an imperfect nest": (
        "interchange(i,j)",
        "for (int i = 0; i < n; i++) { v[i] = 0; for (int j = 0; j < n; j++) a[i][j] = 0; }",
        "not perfectly nested",
    ),
    "a stride from a moving start": (
        "interchange(i,j)",
        "for (int i = 0; i < n; i++) for (int j = i; j < n; j += 2) a[i][j] = 0;",
        "j has a step, and its start would change",
    ),
    "too few iterations": ("unroll(i,4)", "for (int i = 0; i < 3; i++) v[i] = 0;", "fewer than 4 iterations"),
    "too much code": ("unroll(i,4096)", "for (int i = 0; i < n; i++) v[i] = 0;", "limit of 2000 statements"),
    "a continue between copies": (
        "unroll(i,2)",
        "for (int i = 1; i < n; i *= 2) { if (v[i]) continue; v[i] = 1; }",
        "would skip the copies",
    ),
    "an unbounded expansion": (
        "expand(t,i)",
        "for (int i = 0; i < n; i++) { float t = v[i]; a[i][0] = t; }",
        "no constant limit",
    ),
    "a large struct on the stack": (
        "strip(i,256); expand(t,i)",
        (
            "struct big { float x[500]; }; extern struct big *p;\n"
            "for (int i = 0; i < n; i++) { struct big t = p[i]; v[i] = t.x[3]; }"
        ),
        "more than 32 KiB",
    ),
    "many copies on the stack": (
        "strip(j,4096); expand(t,j); jam(i,8)",
        "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { float t = v[j]; a[i][j] = t; }",
        "more than 64 KiB",
    ),
    "a store that the original may not make": (
        "replace(j)",
        "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) if (v[i] < a[i][j]) v[i] = a[i][j];",
        "safe to hold",
    ),
    "an element that another subscript reaches": (
        "replace(j)",
        "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) v[i] += v[j];",
        "safe to hold",
    ),
    "an element of a loop that may not run": (
        "replace(j)",
        "for (int i = 0; i < n; i++) for (int j = 0; j < i; j++) v[i-1] += a[i][j];",
        "safe to hold",
    ),
    "an element spelled with its statement's own variable": (
        "replace(j)",
        "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { { int q = i; v[q] += a[i][j]; } }",
        "safe to hold",
    ),
    "moving a parallel loop inward": (
        "interchange(i,j)",
        "#pragma omp parallel for\nfor (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i][j] = 0;",
        "keeps i outermost",
    ),
    "regrouping a parallel sum": (
        "strip(i,8)",
        (
            "float s = 0;\n#pragma omp parallel for reduction(+:s)\n"
            "for (int i = 0; i < n; i++) s += v[i];\n*v = s;"
        ),
        "shared out differently",
    ),
    "splitting the life of a thread's array": (
        "distribute(i)",
        (
            "float t[64];\n#pragma omp parallel for private(t)\n"
            "for (int i = 0; i < 64; i++) { t[i] = v[i]; a[i][0] = t[i]; }"
        ),
        "`t` is private to each thread",
    ),
}


@pytest.mark.parametrize(("schedule", "body", "reason"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_gives_its_reason(schedule, body, reason):
    with pytest.raises(Refusal) as refusal:
        applied(schedule, body)

    assert reason in refusal.value.reason
