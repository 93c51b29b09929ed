"""Temporaries, scratch arrays and histograms on threads: what the patch computes, and what is refused."""

import pytest
from support import parse_nest, rewrite
from threaded import program, same_on_threads

from loopwright.errors import InputError
from loopwright.search.openmp_variants import placements
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule

ROWS, COLUMNS = "for (int i = 0; i < n; i++)", "for (int j = 0; j < m; j++)"
BACKWARD = "for (int j = 0; j < m; j++) a[i][j] = %s[m - 1 - j];"


def scratch(array, rows=ROWS):
    return f"{rows} {{ {COLUMNS} {array}[j] = a[i][j] + i; {BACKWARD % array} }}"


PRIVATE = {
    "global": f"{ROWS} {COLUMNS} {{ g = a[i][j] * 5; a[i][j] = g + g; }}",
    "read afterwards": f"int t = 3; {ROWS} {{ t = i; {COLUMNS} t += a[i][j]; w[i] = t; }} *out = t;",
    "fields": f"{ROWS} {{ s->count = 0; {COLUMNS} s->count += a[i][j] > 0; out[i] = s->count; }}",
    "downward": scratch("table", "for (int i = n - 1; i >= 0; i--)"),
    "in steps": scratch("s->row", "for (int i = 1; i < n; i += 2)").replace("= s->row", "= (int)s->row"),
    "pointer": scratch("w"),
    "local": f"int t[N]; {scratch('t')}",
    "triangle": f"{ROWS} {{ for (int j = 0; j <= i; j++) w[j] = a[i][j]; {COLUMNS} a[i][j] += w[i]; }}",
    "recurrence": f"""{ROWS} {{ table[0] = i;
        for (int j = 1; j < m; j++) table[j] = MIN(table[j - 1] + 1, a[i][j]);
        {BACKWARD % "table"} }}""",
    "every other element": f"""{ROWS} {{ {COLUMNS} w[2 * j] = a[i][j];
        {COLUMNS} a[i][j] = w[2 * (m - j) - 2]; }}""",
    "flat rows": f"""{ROWS} {{ for (int k = 0; k < FEW; k++) {COLUMNS} w[k * m + j] = a[i][j] + k;
        {COLUMNS} for (int k = 0; k < FEW; k++) a[i][j] ^= w[k * m + j]; }}""",
    "row of an outer loop": f"for (int k = 0; k < 2; k++) {scratch('grid[k]')}",
    "array of an outer loop": f"for (int k = 0; k < 2; k++) {{ int t[N]; {scratch('t')} }}",
    "number of an outer loop": f"""for (int k = 0; k < 2; k++) {{ int t = k;
        {ROWS} {COLUMNS} w[i] += t = a[i][j];
        out[k] = t; }}""",
    "indexed by data": f"""{ROWS} {{ for (int k = 0; k < N; k++) table[k] = 0;
        {COLUMNS} table[abs(a[i][j]) / 3]++;
        {COLUMNS} a[i][j] = table[a[i][j] & 63]; }}""",
    "within a branch": f"""{ROWS} {{ if (a[i][0] > 0) {{ g = i; {COLUMNS} a[i][j] += g; }} g = a[i][1]; }}""",
    "in both arms": f"""{ROWS} {{ {COLUMNS} if (a[i][j] > 0) w[j] = a[i][j]; else w[j] = i;
        {BACKWARD % "w"} }}""",
    "assigned in an expression": f"{ROWS} {COLUMNS} if ((g = a[i][j] * 3) > 0) a[i][j] = g;",
    "in a while loop": f"""{ROWS} {COLUMNS} {{ g = abs(a[i][j]); a[i][j] = 0;
        while (g > 1) {{ int half = g / 2; g = half; a[i][j]++; }} }}""",
    "sorted in a while loop": f"""{ROWS} {{ for (int j = 0; j < N; j++) table[j] = a[i][j];
        for (int j = 1; j < m; j++) {{ int v = a[i][j], k = j;
            while (k > 0 && table[k - 1] > v) {{ table[k] = table[k - 1]; k--; }}
            table[k] = v; }}
        {COLUMNS} a[i][j] = table[j]; }}""",
    "beside a sum": f"long sum = 0; {ROWS} {COLUMNS} {{ g = a[i][j] * 3; sum += g; }} *out = (int)sum;",
}


@pytest.mark.parametrize("case", PRIVATE)
def test_each_iteration_gets_its_own_copy_and_the_last_is_kept(tmp_path, case):
    same_on_threads(tmp_path, PRIVATE[case])


@pytest.mark.parametrize("rows", [4, 40])
def test_a_large_copy_stays_off_the_threads_stacks(tmp_path, rows):
    body = f"""static int t[{rows}][N]; {ROWS} {{
        for (int k = 0; k < {rows}; k++) for (int j = 0; j < N; j++) t[k][j] = a[i][j] * k;
        {COLUMNS} a[i][j] = t[3][j] - t[1][j] / 2; }}"""

    same_on_threads(tmp_path, body, "parallel(i)", "-Wframe-larger-than=1024")


def test_the_last_strip_is_found_where_the_next_would_start_below_zero(tmp_path):
    body = scratch("table", "for (unsigned i = (unsigned)n; i > 0; i--)").replace("a[i]", "a[i - 1]")

    same_on_threads(tmp_path, body.replace("+ i", ""), "strip(i,4); parallel(i.outer)")


@pytest.mark.parametrize("schedule", ["lanes(j,8); parallel(i)", "parallel(i); lanes(j,8)"])
def test_parts_are_updated_in_lanes_too(tmp_path, schedule):
    body = f"{ROWS} {COLUMNS} {{ a[i][j] = a[i][j] * 3 / 2; g -= a[i][j]; table[a[i][j] & 7]++; }}"

    same_on_threads(tmp_path, body, schedule)
    same_on_threads(tmp_path, body.replace("g -= a[i][j]", "if (a[i][j] > 9) g = j"), schedule)


def test_threads_share_a_grid_before_each_takes_a_copy_of_it():
    body = f"for (int r = 0; r < g; r++) {ROWS} {COLUMNS} w[i * m + j] = r;"
    space = Space(parse_nest(f"void kernel(int g, int n, int m, int *w) {{ {body} }}"), "default")

    assert str(space.threaded(Schedule())) == "parallel(i)"
    assert Schedule.parse("parallel(r)") in placements(space, Schedule())


def test_loops_stay_perfectly_nested_around_a_copy(tmp_path):
    patched = same_on_threads(tmp_path, PRIVATE["global"], "privatise(i,j); parallel(i); coalesce(i,j)")

    assert "collapse(2)" in patched


@pytest.mark.parametrize("w", ["out", "&g", "w"])
def test_the_original_runs_where_a_pointer_reaches_the_variable(tmp_path, w):
    body = f"{ROWS} {{ g = i; out[0] = i; {COLUMNS} a[i][j] += w[0] + g + out[0]; }}"

    same_on_threads(tmp_path, body, w=w, threads=3 if w == "w" else 1)


def test_a_sum_is_shared_however_it_is_written(tmp_path):
    body = f"""int p = 1, q = 2, r = 3, t = 4;
        {ROWS} {COLUMNS} {{ p = p + a[i][j]; q = a[i][j] + q; r = a[i][j] + (r + 1); if (a[i][j]) t++; }}
        out[0] = p; out[1] = q; out[2] = r; out[3] = t;"""

    assert same_on_threads(tmp_path, body).count("reduction(+") == 4


def test_a_floating_point_histogram_is_shared_with_leave(tmp_path):
    """Its sums are small whole numbers, so they come out the same in any order."""
    body = f"{ROWS} {COLUMNS} reals[a[i][j] & 15] += (float)(j & 3);"

    same_on_threads(
        tmp_path, body, "parallel(i)", "-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"
    )


HISTOGRAMS = {
    "masked": f"{ROWS} {COLUMNS} w[a[i][j] & 15]++;",
    "below its pointer": f"w += 20; {ROWS} {COLUMNS} w[a[i][j] % 16] -= j;",
    "declared": f"{ROWS} {COLUMNS} if (a[i][j] >= 0) table[a[i][j] / 2] += 2;",
    "large": f"{ROWS} {COLUMNS} w[(unsigned short)a[i][j]] ^= i;",
    "as long as a row": f"{ROWS} {COLUMNS} w[(unsigned)a[i][j] % (unsigned)m]++;",
    "two, and a count": f"""{ROWS} {COLUMNS} {{
        table[a[i][j] & 3]++; w[a[i][j] & 7] |= j; if (a[i][j]) g++; }}""",
    "field": f"{ROWS} {COLUMNS} s->bins[a[i][j] & 15]++;",
    "row of a table": f"for (int k = 0; k < 2; k++) {ROWS} {COLUMNS} grid[k][a[i][j] & 255]++;",
    "two subscripts": f"{ROWS} {COLUMNS} {{ grid[a[i][j] & 7][j]++; grid[1][a[i][j] >> 4 & 7]++; }}",
    "in a loop that is not affine": f"""{ROWS} {COLUMNS}
        for (int bits = abs(a[i][j]); bits; bits /= 4) {{ table[bits & 3]++; g -= bits; }}""",
    "with errno": f"{ROWS} {COLUMNS} table[(int)sqrt(abs(a[i][j]))]++;",
}


@pytest.mark.parametrize("case", HISTOGRAMS)
def test_each_thread_counts_in_its_own_histogram(tmp_path, case):
    same_on_threads(tmp_path, HISTOGRAMS[case])


MOST = "if (a[i][j] %s) { %s = a[i][j]; *out = i * m + j; }"
FOUND = "float best = %s; int row = -1, column = -1; %s real = best; out[0] = row; out[1] = column;"
# The data has many equal values. `x` has NaNs too, and zeros of both signs.
SELECTIONS = {
    **{
        f"float {order} {start}": FOUND % (start, f"""{ROWS} {COLUMNS} {{ float v = {value};
            if (v {order} best) {{ best = v; row = i; column = j; }} }}""")
        for order, start, value in [
            (">", "-9", "x[i * m + j]"),
            (">=", "7", "x[i * m + j]"),
            ("<", "9", "x[i * m + j] * 0"),
            ("<=", "0", "x[i * m + j] * 0"),
            (">", "NAN", "x[i * m + j]"),
        ]
    },
    "key on the left": f"""g = 0; {ROWS} {COLUMNS}
        if (j > 2 && g > a[i][j]) {{ *out = i * m + j; g = a[i][j]; }}""",
    "behind a pointer": f"*w = 0; {ROWS} {COLUMNS} {MOST % ('>= *w', '*w')}",
    "downward": f"g = 0; for (int i = n - 1; i >= 0; i--) {COLUMNS} {MOST % ('> g', 'g')}",
    "of an outer loop": f"""for (int k = 0; k < 2; k++) {{ int top = 0;
        {ROWS} {COLUMNS} {MOST % ("> top", "top")}
        w[k] = top; }}""",
    "least and greatest": f"""int low = 0, high = 0, at = 0; {ROWS} {COLUMNS} {{ {MOST % ("> high", "high")}
        if (a[i][j] <= low) {{ low = a[i][j]; at = i; }} }} out[1] = at;""",
    "index alone": f"int at = 0; {ROWS} {COLUMNS} if (x[i + j] >= x[at]) at = i + j; *out = at;",
    "index of a row": f"""for (int k = 0; k < 2; k++) {{ int at = k;
        {ROWS} {COLUMNS} if (a[at][k] > a[j][k]) at = j;
        real += (float)at; }}""",
    "exact float": f"real = 1; {ROWS} {COLUMNS} if (x[i * m + j] * 0 <= real) real = x[i * m + j] * 0;",
    "global without an index": f"g = 0; {ROWS} {COLUMNS} g = MIN(g, a[i][j] - i);",
    "last that matches": f"{ROWS} {COLUMNS} if (a[i][j] > 509 && i < 160) g = i * m + j;",
    "temporary of one arm": f"{ROWS} {COLUMNS} if (a[i][j] > 509) {{ g = i + j; a[i][j] = g; }}",
    "temporary of a triangle": f"{ROWS} for (int j = i + 1; j < n; j++) {{ g = a[i][j]; a[i][j] = g * g; }}",
}  # fmt: skip


@pytest.mark.parametrize("case", SELECTIONS)
def test_threads_keep_the_iteration_that_the_original_keeps(tmp_path, case):
    same_on_threads(tmp_path, SELECTIONS[case], "parallel(i); static(i,3)")


def test_threads_meet_ties_in_order_under_any_schedule(tmp_path):
    assert "(monotonic: dynamic" in same_on_threads(
        tmp_path, SELECTIONS["downward"], "parallel(i); dynamic(i)"
    )
    with pytest.raises(InputError, match="cannot keep their parts apart"):
        rewrite(program(SELECTIONS["downward"]), "parallel(i); coalesce(i,j)", function="kernel")


REFUSED = {
    "record that is read": f"{ROWS} {{ if (a[i][0] > g) {{ g = a[i][0]; *w = i; }} out[i] = *w; }}",
    "record of every rise": f"{ROWS} if (a[i][0] > g) {{ g = a[i][0]; out[i] = 1; }}",
    "count of rises": f"{ROWS} if (a[i][0] > g) {{ g = a[i][0]; ++*out; }}",
    "index of another element": f"int at = 0; {ROWS} if (x[i] > x[at]) at = i + 1; *out = at;",
    "index in a moving row": f"int at = 0; {ROWS} {COLUMNS} if (a[i][j] > a[i][at]) at = j; *out = at;",
    "index into what changes": f"int at = 0; {ROWS} {{ if (w[i] > w[at]) at = i; w[i] = 0; }} *out = at;",
    "index in a row that data picks": f"""int at = 0; {ROWS} {{ g = a[i][0] & 3;
        if (a[g][i] > a[g][at]) at = i; }} *out = at;""",
    "runner-up": f"{ROWS} if (a[i][0] > g) {{ *out = g; g = a[i][0]; }}",
    "record of another value": f"{ROWS} if (a[i][0] > g) {{ g = a[i][1]; *out = i; }}",
    "record with an else": f"{ROWS} if (a[i][0] > g) {{ g = a[i][0]; *out = i; }} else *out = 0;",
    "record assigned elsewhere": f"""{ROWS} {{ if (a[i][0] > g) {{ g = a[i][0]; *out = i; }}
        if (x[i]) *out = 0; }}""",
    "record that may divide by zero": f"{ROWS} if (a[i][0] > g) {{ g = a[i][0]; *out = 9 / a[i][1]; }}",
    "record that may overflow": f"""{ROWS} {{ int v = a[i][1];
        if (a[i][0] > g) {{ g = a[i][0]; *out = v * v; }} }}""",
    "record in a narrower type": f"{ROWS} if (x[i] > g) {{ g = x[i]; *out = i; }}",
    "records in two orders": f"""{ROWS} {{ if (a[i][0] > g) {{ g = a[i][0]; *out = i; }}
        if (a[i][1] >= g) {{ g = a[i][1]; *out = -i; }} }}""",
    "key that may not be there": f"{ROWS} if (a[i][1]) if (a[i][0] > *w) {{ *w = a[i][0]; *out = i; }}",
    "ties that depend on a NaN": f"{ROWS} real = real > x[i] ? real : x[i];",
    "read first": f"{ROWS} {{ out[i] = g; g = a[i][0]; }}",
    "assigned on one path": f"{ROWS} {{ if (a[i][0]) g = i; out[i] = g; }}",
    "assigned in a branch": f"{ROWS} {{ if (a[i][0]) {COLUMNS} g = j; out[i] = g; }}",
    "assigned in the other arm": f"""{ROWS} {{
        if (a[i][0]) {{ g = 1; {COLUMNS} a[i][j] = 0; }} else {COLUMNS} a[i][j] = g;
        g = 0; }}""",
    "assigned in an earlier run of the arm": f"""{ROWS} {{ w[0] = 0; {COLUMNS} if (a[i][j]) {{
        for (int k = 0; k < 2; k++) out[i] += w[j]; w[j + 1] = i; }} {COLUMNS} w[j + 1] = 0; }}""",
    "loop that may not run": f"{ROWS} {{ for (int j = 0; j < i; j++) g = j; out[i] = g; }}",
    "assigned after the test": f"{ROWS} if (a[i][0] > g) out[i] = 1; else g = i;",
    "assigned in one arm of its own statement": f"{ROWS} out[i] = a[i][0] ? (g = i) + 1 : g;",
    "last iteration fills less": f"{ROWS} {{ for (int j = 0; j < n - i; j++) w[j] = i; out[i] = w[0]; }}",
    "one element too far": f"{ROWS} {{ {COLUMNS} w[j] = i; {COLUMNS} a[i][j] = w[j + 1]; w[m] = i; }}",
    "not yet filled": f"{ROWS} {COLUMNS} {{ w[j] = i; a[i][j] = w[m - 1 - j]; }}",
    "gaps": f"{ROWS} {{ {COLUMNS} w[2 * j] = i; {COLUMNS} a[i][j] = w[j]; {COLUMNS} w[2 * j + 1] = 0; }}",
    "data beyond the fill": f"{ROWS} {{ for (int k = 0; k < 15; k++) w[k] = i; out[i] = w[a[i][0] & 15]; }}",
    "assigned in a while loop": f"{ROWS} {{ while (a[i][0] > 9) g = a[i][0] /= 2; out[i] = g; }}",
    "read by a helper": f"{ROWS} {{ g = i; out[i] = twice(); }}",
    "read through an unknown pointer": f"{ROWS} {{ g = i; out[i] = w[a[i][0]]; }}",
    "rows that may overlap": f"""int **r = (int **)w; {ROWS} {{ r[0][0] = r[0][1] = i; r[1][0] = 2;
        for (int k = 0; k < 2; k++) for (int j = 0; j < 2; j++) r[k][j] = k;
        out[i] = r[0][a[i][0]]; }}""",
    "histogram that is read": f"{ROWS} out[i] = table[a[i][0] & 15]++;",
    "histogram that saturates": f"{ROWS} if (table[a[i][0] & 15] < 9) table[a[i][0] & 15]++;",
    "histogram of two operators": f"{ROWS} {{ table[a[i][0] & 15]++; table[3] *= 2; }}",
    "histogram of unknown length": f"{ROWS} w[a[i][0]]++;",
    "histogram of floats": f"{ROWS} reals[a[i][0] & 15] += x[i];",
    "histogram through a moved pointer": f"{ROWS} {{ int *p = w + 4; p[a[i][0] & 15]++; }}",
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_variable_that_ties_iterations_together_is_refused(case):
    source = program(REFUSED[case], "static int twice(void) { return 2 * g; }")

    with pytest.raises(InputError, match="is carried by it"):
        rewrite(source, "parallel(i)", function="kernel")
