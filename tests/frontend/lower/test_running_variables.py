"""Running indices and moving pointers become subscripts of the iterators, or else keep their order."""

import pytest
from comparing import same_output
from support import find, parse_nest, rewrite

from loopwright.errors import InputError
from loopwright.ir import tree

# The kernel runs on separate arrays, on overlapping ones, and with loops that are empty or crossed.
PROGRAM = """
#include <stddef.h>
static int cells[1500];
%s
void kernel(int n, int m, int k, const int *in, int *out) { (void)k, (void)in; %s }
int main(void) {
    int runs[][3] = {{9, 7, 700}, {6, 9, 2}, {1, 1, 700}, {0, 5, 700}, {5, 0, 700}, {5, -2, 700}, {4, 2, 9}};
    for (int r = 0; r < 7; r++) {
        unsigned digest = 0;
        for (int i = 0; i < 1500; i++) cells[i] = i * 7 %% 31;
        kernel(runs[r][0], runs[r][1], 3, cells + 300, cells + 300 + runs[r][2]);
        for (int i = 0; i < 1500; i++) digest = digest * 31 + cells[i];
        printf("%%u\\n", digest);
    }
}"""
I, J = "for (int i = 0; i < n; i++)", "for (int j = 0; j < m; j++)"  # noqa: E741
SWAP, JAM = "interchange(i,j)", "jam(i,2)"

FOLLOWED = {
    "index": (SWAP, f"{I} {J} out[k++] = in[j * n + i];"),
    "index stepped first": (SWAP, f"{I} {J} out[++k] += i;"),
    "index stepped apart": (SWAP, f"{I} {J} {{ k += 2; out[k] = in[k - 1] + k; }}"),
    "unsigned index": (SWAP, f"unsigned u = k; {I} {J} out[u++] += j;"),
    "size_t index": (SWAP, """size_t u = 0, rows = n, cols = m < 0 ? 0 : m;
        for (size_t i = 0; i < rows; i++) for (size_t j = 0; j < cols; j++) out[u++] += j;"""),
    "pointers": (SWAP, f"{I} {J} *out++ = *in++ % 9 + i;"),
    "backwards": (SWAP, f"{I} {J} *--out = *in-- + j;"),
    "loops that count down and start late": (SWAP,
        "for (int i = n - 1; i > 0; i--) for (int j = 1; j < m - 1; j++) *out++ += i * j;"),
    "several steps": (SWAP,
        f"{I} {J} {{ int a = *in++ % 9, b = *in++ % 7; *out++ = a + b; *out++ = a - b; }}"),
    "padded rows": (SWAP, f"{I} {{ {J} *out++ += i; out += k; }}"),
    "a row at a time": (SWAP, f"{I} {{ {J} out[j] += in[j]; out += m; in -= 2; }}"),
    "restarted by a declaration": (SWAP, f"{I} {{ int *p = out + i; {J} {{ *p += j; p += n; }} }}"),
    "restarted by an assignment": (SWAP, f"int *p; {I} {{ p = out + i * m; {J} *p++ += j; }}"),
    "steps in the header": (SWAP, f"{I} for (int j = 0; j < m; j++, in++, out += 2) out[1] = *in;"),
    "a start in the header": (SWAP, f"int j, *p; {I} for (j = 0, p = out + i; j < m; j++, p += n) *p += j;"),
    "a declaration in the header": (SWAP, f"{I} for (int j = 0, at = i; j < m; j++, at += n) out[at] += j;"),
    "a step after a continue": (SWAP,
        f"{I} for (int j = 0; j < m; j++, out++) {{ if (in[j] & 1) continue; *out = i; }}"),
    "a sum": (JAM, f"{I} {{ int sum = 0; {J} sum += *in++; *out++ = sum; }}"),
    "two loops": (JAM, f"{I} {{ {J} *out++ = i; for (int l = 0; l < 3; l++) *out++ = l; }}"),
    "a loop that may be crossed": ("unroll(j,2)",
        f"{I} {{ if (k) {{ int *p = out + i; {J} *p++ += 1; *p = 2; }} }}"),
}  # fmt: skip
TRAPS = {
    "read afterwards": f"{I} {J} out[k++] = i; out[0] = k;",
    "read by the next round": f"while (cells[0]++ < 3) {I} {J} out[k++] = i;",
    "under a test": f"{I} {J} if (in[j] & 1) out[k++] = i;",
    "under a choice": f"{I} {J} cells[0] = in[j] & 1 ? (out[k++] = i) : 0;",
    "after &&": f"{I} {J} (void)(in[j] & 1 && (out[k++] = i));",
    "after a continue": f"{I} {J} {{ if (in[j] & 1) continue; out[k++] = i; }}",
    "a loop under a test": f"{I} {{ if (in[i] & 1) continue; {J} out[k++] = i; }}",
    "by the iterator": f"{I} {J} {{ out[k] = i; k += j; }}",
    "by steps that cancel": f"{I} {J} {{ out[k] = i; k += j + m; k -= j; }}",
    "by data": f"{I} {J} {{ out[k] = i; k += in[j] & 1; }}",
    "triangular": f"{I} for (int j = 0; j < i; j++) out[k++] = i;",
    "in steps of two": f"{I} for (int j = 0; j < m; j += 2) out[k++] = i;",
    "wrapped around": f"{I} {J} {{ out[k++] = i; if (k == 9) k = 0; }}",
    "narrow": f"unsigned char c = 250; {I} {J} out[c++] = i;",
    "twice in a macro": f"{I} {J} out[TWICE(k++)] = i;",
    "hidden in a macro": f"{I} {J} {{ HERE = i; k++; }}",
    "a step for nothing": f"{I} {J} out[k] = i, k++;",
    "dropped by a macro": f"{I} {J} {{ out[k++] = i; TRACE(k++); }}",
    "a hidden size": f"{I} {J} {{ int m = j; out[k++] = m; }}",
    "its address taken": f"int *p = &k; {I} {J} {{ out[k++] = i; *p ^= 1; }}",
    "from row to row of an array": f"int a[9][9], *p; {I} {{ p = a[i]; {J} *p++ = i; }} *out = a[1][1];",
}
MACROS = "#define TWICE(x) ((x) > 9 ? (x) : 9)\n#define HERE out[k]\n#define TRACE(x)\n"


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_running_variable_is_followed(name, tmp_path):
    schedule, body = FOLLOWED[name]
    source = PROGRAM % ("", body)

    assert all(access.exact for access in tree.accesses(parse_nest(source, function="kernel").body))
    same_output(tmp_path, source, schedule)


@pytest.mark.parametrize("name", TRAPS)
def test_one_that_cannot_be_followed_keeps_its_order(name):
    nest = parse_nest(PROGRAM % (MACROS, TRAPS[name]), function="kernel")

    assert tree.labels(nest.body)[-2:] == ["i", "j"]
    assert any(access.writes and not access.exact for access in tree.accesses(nest.body))


def test_rows_that_overlap_are_a_dependence():
    with pytest.raises(InputError, match="cannot interchange"):
        rewrite(PROGRAM % ("", f"{I} {{ {J} *out++ = i; out -= m - 1; }}"), SWAP, function="kernel")


def test_a_moving_pointer_is_written_as_a_subscript():
    new = rewrite(PROGRAM % ("", f"{I} {J} *out++ = in[k++];"), SWAP, function="kernel")

    assert b"out[(long)i * m + j] = in[k + (long)i * m + j];" in new


def test_an_index_that_wraps_runs_the_original(tmp_path):
    source = """
        int a[64];
        void kernel(int n, unsigned k) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++) a[i * n + j] = a[k++ % 7 + 50] + (i ^ j);
        }
        int main(void) {
            for (int i = 0; i < 64; i++) a[i] = i * i;
            kernel(6, UINT_MAX - 9);
            for (int i = 0; i < 64; i++) printf("%d ", a[i]);
        }"""

    same_output(tmp_path, source, "unroll(j,2)")


def test_threads_do_not_share_a_variable_that_the_rewrite_would_compute():
    (found,) = find("""
        void f(int n, int k, int *a) {
            #pragma omp parallel for firstprivate(k)
            for (int i = 0; i < n; i++) a[k++] = i;
        }""")

    assert found.nest is None or not all(access.exact for access in tree.accesses(found.nest.body))
