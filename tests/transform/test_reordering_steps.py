"""Packing, fusion, wavefronts, threads and split sums: what each refuses, and the shapes that they make."""

import pytest
from support import find, parse_nest

from loopwright.analysis.assumptions import establish_assumptions
from loopwright.backends.c.rewrite import render
from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.transform.schedule import Schedule
from loopwright.transform.step import DependenceViolation

HEAD = "void kernel(int n, int m, float a[restrict n][n], float b[restrict n][n], float *restrict v) {\n"


def applied(schedule, body, before="", **options):
    return Schedule.parse(schedule).apply(parse_nest(f"{before}{HEAD}{body}\n}}", **options))


def sweeps(second):
    return f"""
        for (int t = 0; t < m; t++) {{
            for (int i = 2; i < n - 2; i++) b[0][i] = v[i - 1] + v[i + 1];
            for (int j = 2; j < n - 2; j++) v[j] = {second};
        }}"""


@pytest.mark.parametrize(("second", "shift"), [("b[0][j]", 1), ("b[0][j + 2]", 2), ("b[0][j - 2]", 1)])
def test_fusion_shifts_by_the_furthest_dependence(second, shift):
    fused, _ = tree.find(applied("fuse(i,j)", sweeps(second)), "i")

    (store,) = [access for access in fused.body[1].accesses if access.writes]
    assert store.subscripts[0].offset == -shift


@pytest.mark.parametrize("schedule", ["fuse(i,j)", "wavefront(t,4,16)"])
@pytest.mark.parametrize("second", ["b[0][n - 1 - j]", "b[0][m]", "b[0][(int)v[j]]"])
def test_no_shift_makes_up_for_a_dependence_without_bound(schedule, second):
    with pytest.raises(Refusal, match="may reach back by any distance"):
        applied(schedule, sweeps(second))


def test_a_wavefront_does_not_block_rows_that_depend_on_later_columns():
    body = """
        for (int t = 0; t < m; t++)
            for (int i = 1; i < n; i++)
                for (int j = 0; j < n - 1; j++)
                    a[i][j] += a[i - 1][j + 1];"""

    assert applied("wavefront(t,4,2)", body).reordered
    with pytest.raises(DependenceViolation):
        applied("wavefront(t,4,2,16)", body)


def test_skewing_lets_the_rows_of_a_recurrence_be_jammed():
    body = (
        "for (int i = 1; i < n; i++) for (int j = 1; j < n - 2; j++) a[i][j] = a[i][j - 1] + a[i - 1][j + 2];"
    )

    with pytest.raises(DependenceViolation):
        applied("skew(i,j); jam(i,4)", body)
    assert len(tree.find(applied("skew(i,j,2); jam(i,4)", body), "j")[0].body) == 4


def test_the_rows_of_a_triangle_share_what_they_have_in_common():
    body = """
        for (int i = 0; i < n; i++) {
            for (int j = 0; j < i; j++) v[i] -= a[i][j] * v[j];
            v[i] /= a[i][i];
        }"""

    shared, (outer,) = tree.find(applied("jam(i,4)", body), "j")

    assert len(shared.body) == 4
    assert (shared.range.last - outer.var).constant == -1


def test_a_copy_is_refused_where_the_loop_writes_what_it_reads_later():
    def solver(later):
        return f"""
            for (int i = 0; i < n; i++)
                for (int k = {"i + 1; k < n" if later else "0; k < i"}; k++)
                    v[i] += a[i][k] * v[k];"""

    assert applied("pack(v,i)", solver(later=True)).buffers
    with pytest.raises(DependenceViolation, match="would be missed by the copy"):
        applied("pack(v,i)", solver(later=False))


def test_what_is_read_only_under_a_condition_is_not_copied():
    body = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) if (v[i] > 0) a[i][j] += b[j][0];"

    with pytest.raises(Refusal, match="repeat no plain read"):
        applied("pack(b,i)", body)


def test_nothing_is_allocated_without_a_c_library_or_for_several_threads():
    body = """
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++)
                for (int k = 0; k < n; k++) a[i][j] += b[k][i];"""

    assert applied("pack(b,j)", body).buffers
    with pytest.raises(Refusal, match="cannot be allocated"):
        applied("pack(b,j)", body, cflags="-ffreestanding")
    with pytest.raises(Refusal, match="would share the buffer"):
        applied("parallel(i); pack(b,j)", body)
    assert "omp_get_thread_num()" in render(applied("pack(b,j); parallel(i)", body)).text


@pytest.mark.parametrize("schedule", ["{}; parallel(i)", "parallel(i); {}"])
def test_a_buffer_whose_filling_was_fused_is_not_given_to_each_thread(schedule):
    body = """
        for (int i = 0; i < n; i++) {
            for (int m = 0; m < n; m++) a[i][m] = 0;
            for (int j = 0; j < n; j++)
                for (int k = 0; k < n; k++) a[i][j] += b[k][i];
        }"""

    with pytest.raises(Refusal, match="dependence from `b_packed`"):
        render(applied("pack(b,j); " + schedule.format("fuse(m,k.pack)"), body))


def test_threads_need_a_loop_that_carries_nothing():
    body = "for (int i = 1; i < n; i++) for (int j = 0; j < n; j++) a[i][j] += a[i - 1][j];"

    assert tree.find(applied("parallel(j)", body), "j")[0].pragma.threshold == "(double)n > 30000"
    with pytest.raises(DependenceViolation, match="is carried by it"):
        applied("parallel(i)", body)


@pytest.mark.parametrize(
    "before",
    [
        "static _Thread_local float gain;\n",
        "static __thread float own;\nstatic float of(void) { return own; }\n#define gain of()\n",
        "static float gain;\n#pragma omp threadprivate(gain)\n",
    ],
)
def test_threads_would_not_see_the_callers_own_variables(before):
    with pytest.raises(Refusal, match="each thread has its own copy"):
        applied("parallel(i)", "for (int i = 0; i < n; i++) v[i] *= gain;", before, cflags="-fopenmp")


def test_threads_reduce_a_floating_point_sum_only_with_leave():
    body = "float sum = 0; for (int i = 0; i < n; i++) sum += v[i]; v[0] = sum;"

    with pytest.raises(DependenceViolation):
        applied("parallel(i)", body)
    nest = applied("parallel(i)", body, reassociate=True)
    assert nest.reassociated
    assert "reduction(+ : sum)" in render(nest).text


def test_a_sum_is_split_only_with_leave_and_if_nothing_reads_it_on_the_way():
    body = """
        for (int i = 0; i < n; i++) {
            float s = 0;
            for (int j = 0; j < n; j++) { s += a[i][j]; %s }
            v[i] = s;
        }"""

    assert applied("accumulate(j,8)", body % "", reassociate=True).reassociated
    with pytest.raises(Refusal) as refusal:
        applied("accumulate(j,8)", body % "")
    assert "--reassociate" in refusal.value.remedy
    with pytest.raises(Refusal, match="adds to no variable"):
        applied("accumulate(j,8)", body % "b[i][j] = s;", reassociate=True)


def test_full_tiles_have_a_fixed_length():
    body = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i][j] = b[j][i];"

    nest = applied("tile(i,j,8); separate(i.outer); separate(j.outer)", body)

    assert [tree.find(nest, label)[0].range.trips for label in "ij"] == [8, 8]


def test_a_load_is_not_hoisted_past_a_store_that_may_reach_it():
    body = "for (int k = 0; k < n; k++) for (int j = 0; j < n; j++) v[j] += v[k];"

    with pytest.raises(Refusal, match="safe to hold"):
        applied("hoist(j)", body)
    assert applied("peel(k); split(j,k); hoist(j.1)", body).entered


def test_a_scalar_moves_into_the_inner_loop_unless_that_changes_what_it_reads():
    body = "for (int k = 0; k < n; k++) { float t = %s; for (int j = 0; j < n; j++) a[k][j] -= t * v[j]; }"

    assert tree.labels(applied("absorb(k); interchange(k,j)", body % "b[k][k]").body) == ["j", "k"]
    with pytest.raises(DependenceViolation, match="would change what they read"):
        applied("absorb(k)", body % "a[k][k]")


@pytest.mark.parametrize(
    "later", ["interchange(i,j)", "tile(i,j,8)", "jam(i,2)", "vectorize(i,4)", "sink(i)"]
)
def test_threads_are_proved_again_after_later_steps(later):
    body = "for (int i = 1; i < n; i++) for (int j = 1; j < n; j++) a[i][j] += %s[i - 1][j - 1];"

    assert "omp parallel for" in render(applied(f"parallel(j); {later}", body % "b")).text
    with pytest.raises(Refusal, match="after the steps that follow"):
        render(applied(f"parallel(j); {later}", body % "a"))


def test_a_sum_that_threads_reduce_is_followed_to_another_variable():
    body = """
        unsigned sum = 0;
        for (int i = 0; i < n; i++) for (int j = 0; j < 40000; j++) sum += (unsigned)a[i][j];
        v[0] = sum;"""

    assert "reduction(+ : sum)" in render(applied("parallel(j); unroll(j,2)", body)).text
    assert "for reduction(+ : sum_sum)\n" in render(applied("parallel(j); replace(i)", body)).text


def test_threads_do_not_join_parts_of_a_signed_sum():
    body = "int sum = 0; for (int i = 0; i < n; i++) sum %s= (unsigned)v[i]; v[0] = sum;"

    assert "reduction(^ : sum)" in render(applied("parallel(i)", body % "^")).text
    text = render(applied("parallel(i)", body % "+")).text
    assert "unsigned sum_part = 0;" in text
    assert "reduction(+ : sum_part)" in text


@pytest.mark.parametrize(
    ("before", "pragma"),
    [("", "\n#pragma omp simd\n"), ("#pragma omp declare simd\n", ""), ("#define parallel 1\n", "")],
)
def test_no_pragma_is_added_where_it_would_not_compile(before, pragma):
    body = f"{pragma}for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i][j] = 1;"

    with pytest.raises(Refusal, match="rules out the pragma"):
        applied("parallel(j)", body, before, cflags="-fopenmp")


def test_loops_that_do_nothing_are_refused():
    with pytest.raises(Refusal, match="too little work"):
        applied("parallel(i)", "for (int i = 0; i < n; i++) {}")
    with pytest.raises(Refusal, match="length of k"):
        applied("pack(b,i)", "for (int i = 0; i < n; i++) for (int k = 5; k < 2; k++) v[i] += b[0][k];")


def test_a_copy_is_refused_where_one_statement_writes_and_then_reads():
    body = "for (int i = 0; i < n; i++) for (int k = 0; k < n; k++) %s[n - 1 - i][k] = 1, v[i] += b[0][k];"

    assert applied("pack(b,i)", body % "a").buffers
    with pytest.raises(Refusal, match="write an element and then read it"):
        applied("pack(b,i)", body % "b")


def test_the_callers_copy_of_an_array_is_not_packed_for_other_threads():
    body = (
        "\n#pragma omp parallel for\nfor (int i = 0; i < n; i++) for (int k = 0; k < 9; k++) v[i] += own[k];"
    )

    assert applied("pack(own,i)", body, "static float own[9];\n", cflags="-fopenmp").buffers
    with pytest.raises(Refusal, match="each thread has its own copy"):
        applied("pack(own,i)", body, "static __thread float own[9];\n", cflags="-fopenmp")


def test_no_buffer_is_held_across_a_call_that_may_not_return():
    body = """
        for (int t = 0; t < 1; t++) {
            for (int i = 0; i < n; i++) for (int k = 0; k < n; k++) v[i] += b[k][0];
            check_interrupt();
        }"""
    source = f"void check_interrupt(void);\n{HEAD}{body}\n}}"
    (found,) = [each for each in find(source) if each.label == "t"]
    whole = establish_assumptions(found.loops.lower(found.node, frozenset()), True)

    with pytest.raises(Refusal, match="may never return"):
        Schedule.parse("pack(b,i)").apply(whole)


@pytest.mark.parametrize("schedule", ["pack(b,i)", "interchange(i,k); hoist(i)"])
@pytest.mark.parametrize("neighbour", ["(&x)[1]", "next(&x)"])
def test_an_element_whose_address_a_macro_takes_stays_where_it_is(schedule, neighbour):
    before = "static float next(const float *p) { return p[1]; }\n#define PAIR(x) (x + %s)\n"
    body = "for (int i = 0; i < n; i++) for (int k = 0; k < n; k++) a[i][k] = PAIR(b[k][0]);"

    assert applied(schedule, body, before % "x").reordered
    with pytest.raises(Refusal):
        applied(schedule, body, before % neighbour)


def test_no_group_is_made_that_would_have_to_end_below_an_unsigned_zero():
    body = "for (unsigned i = 0; i < 9; i++) for (unsigned j = i; j < 3; j++) a[i][j] = 1;"

    assert "j.rest" in tree.labels(applied("unroll(j,3)", body).body)
    with pytest.raises(Refusal, match="fewer than 4"):
        applied("unroll(j,4)", body)
