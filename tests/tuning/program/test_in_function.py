"""A nest is run in its own function. A stand-in for its patch shows what the function entered it with."""

import shutil
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from support import request

from loopwright.backends.c.rewrite import Rewrite
from loopwright.measure.build.toolchain import BuildFailed, Toolchain
from loopwright.measure.harness import RunFailed
from loopwright.measure.inputs.recipe import Recipe
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import open_request
from loopwright.tuning.program.capturing import Capturer
from loopwright.tuning.program.in_function import NoContext, function_runs
from loopwright.tuning.tasks import tasks_of


class Context:
    def __init__(self, runs, site):
        self.runs, self.site = runs, site

    def read(self, text=None, **changes):
        rewrite = replace(Rewrite.unchanged(self.site), text=text or self.site.text, **changes)
        deadline = time.monotonic() + 60
        return self.runs.runner(rewrite, deadline)(deadline)

    def holds(self, condition):
        """Whether the condition is true on every entry to the nest."""
        try:
            self.read(f"if (!({condition})) __builtin_trap();\n{self.site.text}")
        except RunFailed:
            return False
        return True


@pytest.fixture
def context():
    """The nest of `kernel` with this label: at made-up `sizes`, or else on a server's snapshots."""
    with ExitStack() as stack:

        def open_context(source, label="i", sizes=None, seconds=60, **options):
            runner, asked = Runner(), request(source, function="kernel", **options)
            opened = open_request(asked, runner)
            folder = stack.enter_context(runner.scratch())
            toolchain = Toolchain(opened.program.compiler, runner, folder, asked.options.threads)
            tasks = tasks_of(opened.found, asked)[0]
            (task,) = [each for each in tasks if each.found.label == label]
            if sizes is None:
                Capturer(toolchain, opened.program, asked, time.monotonic() + 60).run([task], portable=True)
                assert task.profile.calls
                recipe = Recipe(tuple(task.profile.calls))
            else:
                toolchain.build_harness()
                recipe = Recipe((), sizes, max(sizes.values(), default=8))
            deadline, nests = time.monotonic() + seconds, [each.nest for each in tasks]
            runs = function_runs(toolchain, opened.program, task, recipe, deadline, nests)
            return Context(stack.enter_context(closing(runs)), task.nest.site)

        yield open_context


SCALE = "for (int i = 0; i < n; i++) a[i] = a[i] * 2 + 1;"
CLANG = pytest.param(
    "clang", marks=pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
)


def test_each_call_starts_from_the_same_inputs_at_the_timed_sizes(context):
    found = context(f"void kernel(int n, float *a) {{ {SCALE} }}", sizes={"n": 37})

    reading = found.read()

    assert reading.passes > 1  # so short a function is repeated
    assert reading.fallbacks == 0
    assert found.holds("n == 37 && a[36] > 0 && a[36] <= 1")
    assert not found.holds("n == 36")


def test_a_patch_that_does_not_build_or_that_crashes_spoils_no_other(context):
    found = context(f"void kernel(int n, float *a) {{ {SCALE} }}", sizes={"n": 37})

    with pytest.raises(BuildFailed, match="missing"):
        found.read("a[0] = missing;")
    with pytest.raises(RunFailed, match="SIGSEGV"):
        found.read("*(volatile int *)8 = 0;")
    guarded = found.read(f"if (n < 0) {{ }} else {{\n{SCALE}\n}}", fallback_at=len("if (n < 0) { } else {\n"))

    assert guarded.fallbacks == guarded.passes > 0


@pytest.mark.parametrize("cc", ["gcc", CLANG])
def test_other_nests_get_made_up_arrays_and_may_reach_beyond_this_ones(context, cc):
    source = """
        #include <stdlib.h>
        double kernel(int n, int m, double a[n][n], const double b[n][m], double **rows, double *sums) {
            double *scratch = malloc(n * sizeof *scratch), local[n];
            for (int r = 0; r < n; r++) {
                scratch[r] = local[r] = sums[r + 5000];
                for (int c = 0; c < m; c++) scratch[r] += b[r][c] * rows[r][c];
            }
            for (int i = 1; i < n - 1; i++)
                for (int j = 0; j < n; j++) sums[i] += a[i][j] * scratch[j] + local[j];
            free(scratch);
            return a[n - 1][n - 1];
        }"""

    found = context(source, sizes={"n": 300}, cc=cc)

    assert found.holds("n == 300 && scratch[299] > local[299] && local[299] > 0 && sums[5299] <= 1")


def test_sizes_and_arrays_are_traced_back_to_structs_pointers_and_globals(context):
    source = """
        #include <assert.h>
        struct matrix { int rows, cols; float *data; };
        struct job { const struct matrix *in; struct matrix out; };
        extern const int border;
        static int planes;
        static float weights[64];
        void set_planes(int count) { planes = count; }
        void kernel(void *argument, const long *twice) {
            struct job *job = argument;
            const struct matrix *in = job->in;
            int n = in->rows - 2, m;
            const float *from = in->data;
            m = *twice / 2;
            assert(in->rows == job->out.rows);
            for (int i = border; i < n; i++)
                for (int j = 0; j < m; j++)
                    for (int k = 0; k < planes; k++) job->out.data[i * m + j] += from[i * m + j] * weights[k];
        }"""

    found = context(source, sizes={"n": 30, "m": 20, "planes": 5, "border": 3})

    assert found.holds("in->rows == 32 && *twice == 40 && planes == 5 && border == 3 && weights[4] > 0")


def test_row_tables_are_made_up_whole_where_the_function_uses_more_rows(context):
    source = """
        void kernel(int n, double **grid) {
            for (int c = 0; c < n; c++) grid[0][c] = grid[n - 1][c] = 0;
            for (int i = 1; i < n - 1; i++)
                for (int j = 0; j < 3 * n; j++) grid[i][j] *= 2;
        }"""

    assert context(source, sizes={"n": 50}).holds(
        "grid[49][49] == 0 && grid[48][149] > 0 && grid[49] - grid[48] >= 150"
    )


STATIC = """
    #include <stdlib.h>
    static int unchanged = 3;
    static void kernel(int n, int m, float *a, const float *b) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < m; j++) a[i * m + j] += b[j] * unchanged;
    }
    """


@pytest.mark.parametrize("cc", ["gcc", CLANG])
def test_a_static_function_knows_what_its_only_caller_passes(context, cc):
    caller = """
    float *api(int n, float *given) {
        const int width = 8 * 2;
        float *a = calloc(n * width, sizeof *a);
        kernel(n, width, a, given);
        return a;
    }"""

    found = context(STATIC + caller, sizes={"n": 40, "m": 16}, cc=cc)

    assert found.holds(
        "__builtin_constant_p(m) && __builtin_constant_p(unchanged) && !__builtin_constant_p(n)"
    )


def test_what_every_caller_passes_as_a_constant_is_one_at_the_timed_size(context):
    callers = "void one(float *a) { kernel(9, 16, a, a); } void two(float *a) { kernel(7, 16, a, a); }"

    found = context(STATIC + callers, sizes={"n": 40, "m": 50})

    assert found.holds("!__builtin_constant_p(n) && __builtin_constant_p(m) && n == 40 && m == 50")


def test_an_exported_function_learns_nothing_from_its_callers(context):
    source = f"void kernel(int n, float *a) {{ {SCALE} }} void api(float *a) {{ kernel(40, a); }}"

    assert context(source, sizes={"n": 40}).holds("!__builtin_constant_p(n)")


@pytest.mark.parametrize("flags", ["-O2", "-O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"])
def test_the_function_cannot_act_on_the_world(context, tmp_path, flags):
    (kept := tmp_path / "kept").write_text("data")
    source = f"""
        #include <fcntl.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        void *allocate(size_t);
        void progress(const char *, int);
        void kernel(int n, float *a, FILE *log, void (*done)(int)) {{
            float *spare = allocate(n * sizeof *spare);
            spare[n - 1] = 1;
            printf("starting\\n");
            fprintf(log, "%d items\\n", n);
            fputs("x", stderr);
            unlink("{kept}");
            close(open("{tmp_path}/opened", O_CREAT | O_WRONLY, 0600));
            fopen("{tmp_path}/made", "w");
            if (system("touch {tmp_path}/touched")) return;
            {SCALE}
            progress("scaled", n);
            done(n);
        }}"""

    assert context(source, sizes={"n": 100}, cflags=flags).read().passes > 0
    assert list(tmp_path.iterdir()) == [kept]


def test_an_option_is_given_the_value_that_leads_to_the_nest(context):
    source = f"void kernel(int n, float *a, int skip) {{ if (skip) return; {SCALE} }}"

    assert context(source, sizes={"n": 20}).holds("skip == 0")


def test_nests_that_would_dwarf_this_one_are_not_run(context):
    pairs = "for (int r = 0; r < n; r++) for (int c = 0; c < n; c++) a[r] += 2 + b[c];"
    source = f"void kernel(int n, float *a, float *b) {{ {pairs}\n{SCALE}\n{pairs} }}"

    assert context(source, sizes={"n": 100}).holds("a[0] > 200")
    assert context(source, sizes={"n": 1000000}).holds("a[0] <= 1")


def test_a_run_of_nests_is_one_site(context):
    source = """
        void kernel(int n, float *a, float *b) {
            for (int i = 0; i < n; i++) a[i] = b[i] * 2;
            for (int j = 0; j < n; j++) b[j] = a[j] + 1;
        }"""

    found = context(source, "i+j", sizes={"n": 64})

    assert "b[j]" in found.site.text
    assert found.holds("n == 64 && b[63] <= 1")


def test_threads_run_in_a_function_that_asks_for_them(context):
    source = """
        #include <omp.h>
        void kernel(int n, float *a, float *b) {
            int threads = 0;
            #pragma omp parallel for reduction(max : threads)
            for (int r = 0; r < 40 * n; r++) { b[r] += 1; threads = omp_get_num_threads(); }
            #pragma omp parallel for
            for (int i = 0; i < n; i++) a[i] *= 2;
        }"""

    assert context(source, sizes={"n": 5000}, threads=2).holds(
        "threads == 2 && b[199999] > 1 && b[199999] <= 2"
    )


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("*(volatile int *)8 = 0;", "fails on made-up arguments: it was killed by SIGSEGV"),
        ("for (volatile int go = 1; go;) ;", "fails on made-up arguments: it ran past"),
        ("if (n > 5) return;", "does not reach the nest"),
        ("static int done; if (done++) return;", "does not reach the nest"),
        ("n = n / 2;", "reaches the nest with n=10, not n=20"),
        ('while (--n > 0 && __builtin_printf("") == 0)', "reaches the nest with n=1, not n=20"),
        ('__asm__ volatile("nop");', "assembly"),
    ],
)
def test_a_function_that_does_not_run_the_timed_nest_gives_no_figure(context, before, reason):
    with pytest.raises(NoContext, match=reason):
        context(f"void kernel(int n, float *a) {{ {before}\n{SCALE} }}", sizes={"n": 20}, seconds=4)


SEARCH = """
    int kernel(int n, int *keys, const int *raw) {{
        int found = 0;
        {before}
        for (int i = 0; i < n; i++) {{
            int at = 0;
            while (keys[at] != i) at++;
            found += at;
        }}
        return found;
    }}
    int main(void) {{
        static int keys[500], raw[500];
        for (int at = 0; at < 500; at++) raw[at] = keys[at] = 499 - at;
        return kernel(500, keys, raw) == 0;
    }}"""


def test_a_nest_whose_time_depends_on_its_data_runs_on_the_snapshot_or_not_at_all(context):
    assert context(SEARCH.format(before="")).holds("n == 500 && keys[0] == 499 && keys[499] == 0")
    with pytest.raises(NoContext, match="depends on `keys`, which the function computes"):
        context(SEARCH.format(before="for (int c = 0; c < n; c++) keys[c] = raw[c];"))


def test_beside_other_loops_a_snapshot_gives_only_its_sizes(context):
    source = """
        #include <stdlib.h>
        void kernel(int n, double *a, const double *b) {
            for (int r = 0; r < n; r++) a[r] = 1 / b[r];
            for (int i = 0; i < n; i++) a[i] = a[i] * 2 + 1;
        }
        int main(void) {
            for (int n = 30000; n <= 40000; n += 10000) kernel(n, calloc(n, 8), calloc(n, 8));
        }"""

    found = context(source)

    assert found.holds("(n == 30000 || n == 40000) && a[n - 1] >= 1 && a[n - 1] <= 8")
