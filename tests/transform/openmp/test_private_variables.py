"""Temporaries, scratch arrays and histograms on threads: what the patch computes, and what is refused."""

import pytest
from support import rewrite
from threaded import program, same_on_threads

from loopwright.errors import InputError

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
    "beside a sum": f"long sum = 0; {ROWS} {COLUMNS} {{ g = a[i][j] * 3; sum += g; }} *out = (int)sum;",
}


@pytest.mark.parametrize("case", PRIVATE)
def test_each_iteration_gets_its_own_copy_and_the_last_is_kept(tmp_path, case):
    same_on_threads(tmp_path, PRIVATE[case])


def test_loops_stay_perfectly_nested_around_a_copy(tmp_path):
    patched = same_on_threads(tmp_path, PRIVATE["global"], "privatise(i,j); parallel(i); coalesce(i,j)")

    assert "collapse(2)" in patched


@pytest.mark.parametrize("w", ["out", "&g", "w"])
def test_the_original_runs_where_a_pointer_reaches_the_variable(tmp_path, w):
    body = f"{ROWS} {{ g = i; out[0] = i; {COLUMNS} a[i][j] += w[0] + g + out[0]; }}"

    same_on_threads(tmp_path, body, w=w, threads=3 if w == "w" else 1)


HISTOGRAMS = {
    "masked": f"{ROWS} {COLUMNS} w[a[i][j] & 15]++;",
    "below its pointer": f"w += 20; {ROWS} {COLUMNS} w[(a[i][j] & 15) - 8] -= j;",
    "declared": f"{ROWS} {COLUMNS} if (a[i][j] >= 0) table[a[i][j] / 2] += 2;",
    "large": f"{ROWS} {COLUMNS} w[(unsigned short)a[i][j]] ^= i;",
    "as long as a row": f"{ROWS} {COLUMNS} w[(unsigned)a[i][j] % (unsigned)m]++;",
    "two, and a count": f"""{ROWS} {COLUMNS} {{
        table[a[i][j] & 3]++; w[a[i][j] & 7] |= j; if (a[i][j]) g++; }}""",
    "with errno": f"{ROWS} {COLUMNS} table[(int)sqrt(abs(a[i][j]))]++;",
}


@pytest.mark.parametrize("case", HISTOGRAMS)
def test_each_thread_counts_in_its_own_histogram(tmp_path, case):
    same_on_threads(tmp_path, HISTOGRAMS[case])


REFUSED = {
    "read first": f"{ROWS} {{ out[i] = g; g = a[i][0]; }}",
    "assigned on one path": f"{ROWS} {{ if (a[i][0]) g = i; out[i] = g; }}",
    "assigned in a branch": f"{ROWS} {{ if (a[i][0]) {COLUMNS} g = j; out[i] = g; }}",
    "assigned in the other arm": f"""{ROWS} {{
        if (a[i][0]) {{ g = 1; {COLUMNS} a[i][j] = 0; }} else {COLUMNS} a[i][j] = g;
        g = 0; }}""",
    "assigned in an earlier run of the arm": f"""{ROWS} {{ w[0] = 0; {COLUMNS} if (a[i][j]) {{
        for (int k = 0; k < 2; k++) out[i] += w[j]; w[j + 1] = i; }} {COLUMNS} w[j + 1] = 0; }}""",
    "loop that may not run": f"{ROWS} {{ for (int j = 0; j < i; j++) g = j; out[i] = g; }}",
    "last iteration assigns nothing": f"{ROWS} for (int j = i + 1; j < n; j++) g = a[i][j];",
    "last iteration fills less": f"{ROWS} {{ for (int j = 0; j < n - i; j++) w[j] = i; out[i] = w[0]; }}",
    "one element too far": f"{ROWS} {{ {COLUMNS} w[j] = i; {COLUMNS} a[i][j] = w[j + 1]; w[m] = i; }}",
    "not yet filled": f"{ROWS} {COLUMNS} {{ w[j] = i; a[i][j] = w[m - 1 - j]; }}",
    "gaps": f"{ROWS} {{ {COLUMNS} w[2 * j] = i; {COLUMNS} a[i][j] = w[j]; {COLUMNS} w[2 * j + 1] = 0; }}",
    "data beyond the fill": f"{ROWS} {{ for (int k = 0; k < 15; k++) w[k] = i; out[i] = w[a[i][0] & 15]; }}",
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
