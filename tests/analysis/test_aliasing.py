"""Two bases are apart by C's rules, or the guard checks them, or they may alias."""

import pytest
from support import parse_nest

from loopwright.analysis.dependences import dependences
from loopwright.ir.refusal import Refusal
from loopwright.transform.schedule import Schedule
from loopwright.transform.step import DependenceViolation

FILE = """\
union word {{ int i; float f; }};
struct box {{ float f; }};
static const float table[99] = {{1}};
float shared[99];
float *anywhere;
void kernel(int n, const int *restrict at, {}) {{
    {}
    for (int i = 0; i < n; i++) {}
}}"""


def verdict(parameters, statement, before="", **options):
    assumed = parse_nest(FILE.format(parameters, before, statement), **options).assumptions
    return "may alias" if assumed.may_alias else "guarded" if assumed.apart else "apart"


@pytest.mark.parametrize(
    ("parameters", "statement", "expected"),
    [
        ("float *p", "p[i] = table[i];", "apart"),
        ("float *p", "p[i] = shared[i];", "guarded"),
        ("float *const p, float *q", "p[i] = q[i];", "guarded"),
        ("float *restrict p", "p[i] = shared[i];", "apart"),
        ("float *restrict p", "p[i] = anywhere[i];", "guarded"),
        ("float *p, int *q", "p[i] = *q;", "apart"),
        ("float *p, int *q", "p[i] = *q + q[i];", "guarded"),
        ("float *p, int (*q)[9]", "p[i] = q[0][i];", "guarded"),
        ("float *p, float *q", "p[i] = *q;", "guarded"),
        ("float *p, char *q", "p[i] = *q;", "guarded"),
        ("float *p, union word *q", "p[i] = q->i;", "guarded"),
        ("struct box *p, struct box *restrict r, float *q", "p[i] = r[i], p[i].f += *q;", "guarded"),
        ("struct box *p, struct box *restrict r, float *q", "p[i] = r[i], r[i].f = *q;", "guarded"),
        ("struct box *p, struct box *restrict r, int *q", "p[i] = r[i], p[i].f = *q;", "guarded"),
        ("float **t, float *q", "t[i][at[i]] = q[i];", "may alias"),
        ("float **t, float *q", "t[at[i]][0] = q[i];", "may alias"),
        ("float *p, int *q", "p[at[i]] = q[i];", "apart"),
        ("float *p, float *q", "p[at[i]] = q[i];", "may alias"),
        ("float *p, unsigned char *q", "p[at[i]] = q[i];", "may alias"),
        ("float *p, float *q, unsigned char *restrict r", "p[r[i]] = q[i];", "guarded"),
        ("float *p, float *q, float *restrict r", "r[i] = p[i] + q[i];", "apart"),
    ],
)
def test_what_keeps_two_bases_apart(parameters, statement, expected):
    assert verdict(parameters, statement) == expected


def test_types_prove_nothing_without_strict_aliasing():
    flags = {"cflags": "-fno-strict-aliasing"}

    assert verdict("float *p, int *q", "p[i] = *q;", **flags) == "guarded"
    assert verdict("float *p, int *q", "p[at[i]] = q[i];", **flags) == "may alias"


def test_a_guard_does_not_name_a_variable_that_only_a_callee_can_see():
    source = """\
        static float gain;
        static float scaled(float x) { while (x > 9) x /= 2; return x * gain; }
        float *leak(void) { return &gain; }
        void kernel(int n, float *p, int gain) { for (int i = 0; i < n; i++) p[i] = scaled(p[i]) + gain; }"""
    nest = parse_nest(source, function="kernel")

    assert not nest.assumptions.apart
    assert {a.text for a, _ in nest.assumptions.may_alias} == {"p", "gain"}


def test_a_restricted_local_may_be_derived_from_a_parameter():
    assert verdict("float *q", "p[i] = q[i];", "float *restrict p = anywhere;") == "guarded"


def test_a_local_array_whose_address_stays_private_is_apart_from_every_pointer():
    assert verdict("float *p", "p[i] = own[i];", "float own[99]; own[0] = 1;") == "apart"
    assert verdict("float *p", "own[i] = p[i];", "float own[99];") == "apart"


MAY_ALIAS = """\
void kernel(int n, const int *restrict at, float *p, float *q) {{
    for (int t = 0; t < n; t++) {{ {} }}
}}"""


@pytest.mark.parametrize(
    ("schedule", "body", "reason"),
    [
        ("hoist(i)", "for (int i = 0; i < n; i++) p[at[i]] = q[t];", "safe to hold"),
        (
            "fuse(i,j)",
            "p[at[t]] = 0; for (int i = 0; i < n; i++) q[i] = 0; for (int j = 0; j < n; j++) p[j] = 1;",
            "from `q\\[i\\]` to `p.*any distance",
        ),
    ],
)
def test_bases_that_may_alias_meet_whatever_their_subscripts(schedule, body, reason):
    with pytest.raises(Refusal, match=reason):
        Schedule.parse(schedule).apply(parse_nest(MAY_ALIAS.format(body)))


def test_a_dependence_between_bases_that_may_alias_has_every_direction_and_is_not_proven():
    nest = parse_nest(MAY_ALIAS.format("q[t] = p[t] + p[at[t]];"))

    found = {(d.source.text, d.sink.text, d.proven) for d in dependences(nest, nest.body[0], ()) if d.carried}

    assert found >= {("q[t]", "p[t]", False), ("p[t]", "q[t]", False)}


@pytest.mark.parametrize(
    "updates",
    [
        "p[at[j]] += 1; q[j] += 1;",  # other bases
        "p[0] += 1; p[0] *= 3;",
        "u->a += 1; u->b += 1;",
    ],
)
def test_updates_are_reordered_only_if_they_are_alike(updates):
    nest = parse_nest(f"""\
        union both {{ unsigned a; unsigned long b; }};
        void kernel(int n, const int *restrict at, unsigned *p, unsigned *q, union both *u) {{
            for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {{ {updates} }}
        }}""")

    with pytest.raises(DependenceViolation):
        Schedule.parse("interchange(i,j)").apply(nest)
