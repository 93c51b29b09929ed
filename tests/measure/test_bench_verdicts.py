"""The bench is given variants written by hand, right and wrong, so that every check is seen to fail."""

import math
import os
import subprocess
import time
from contextlib import ExitStack

import pytest

from loopwright.measure.bench import Variant
from loopwright.measure.check.outputs import Outputs
from loopwright.measure.timing.paired_timing import speedup
from loopwright.measure.timing.rounds import CONFIRMING

SCALE = """
    #include <stdlib.h>
    void kernel(int n, float *a, const float *b) {
        for (int i = 0; i < n; i++) a[i] = a[i] * 3 + b[i];
    }
    int main(void) { kernel(4096, calloc(4096, sizeof(float)), calloc(4096, sizeof(float))); return 0; }
"""


def verdict(bench, text, **more):
    (found,) = bench.measure([Variant(text, **more)], time.monotonic() + 120)
    return found


def test_each_kind_of_failure_is_a_result_and_the_bench_goes_on(prepare):
    bench, _, origin = prepare(SCALE)
    assert origin == "captured from the program: n=4096 (1 call)"

    # The program's own data is all zero, so only random data can show this one up.
    assert verdict(bench, "for (int i = 0; i < n; i++) a[i] = a[i] * 2 + b[i];").status == "wrong"
    # And its size is a multiple of four, so only awkward sizes can show this one.
    assert verdict(bench, "for (int i = 0; i < n / 4 * 4; i++) a[i] = a[i] * 3 + b[i];").status == "wrong"
    assert verdict(bench, "for (int i = 0; i < n; i++) a[i] = a[i] * 3 + b[i]; a[n] = 1;").status == "wrong"
    assert verdict(bench, "for (int i = 0; i < n; i++) a[i] = a[i] + b[i] + a[i] * 2;").status == "wrong"
    crashed = verdict(bench, "*(volatile int *)8 = 1;")
    assert (crashed.status, crashed.detail) == ("crashed", "it was killed by SIGSEGV")
    assert verdict(bench, "for (volatile int i = 0; i < n;) {}").status == "timeout"
    broken = verdict(bench, "undeclared = 1;")
    assert broken.status == "compile_error"
    assert "undeclared" in broken.detail

    right = verdict(bench, "for (int i = n - 1; i >= 0; i--) a[i] = a[i] * 3 + b[i];")
    assert right.status in ("verified", "slower")
    assert right.max_error == 0
    assert len(right.samples) == len(right.baseline_samples) >= 2
    assert right.interval[0] <= right.speedup <= right.interval[1]


def test_one_stalled_run_does_not_condemn_a_variant(prepare):
    bench, _, _ = prepare("void kernel(int n, unsigned *a) { for (int i = 0; i < n; i++) a[i] += 3; }")
    bench.random.clear()
    declared = "char *getenv(const char *); int setenv(const char *, const char *, int), usleep(unsigned);"
    stalled = f'{declared} if (!getenv("STALLED")) setenv("STALLED", "", 1), usleep(300000);'
    assert verdict(bench, f"{stalled} for (int i = n; i--;) a[i] += 3;").max_error == 0
    always = verdict(bench, f"{declared} usleep(300000); for (int i = n; i--;) a[i] += 3;")
    assert (always.status, always.max_error) == ("slower", None)


def test_time_that_other_work_takes_on_the_core_does_not_stop_a_check(prepare):
    bench, _, _ = prepare(SCALE)
    (harness,) = bench.timer.harnesses

    def working(seconds):
        spin = f"long clock(void), start = clock(); while (clock() - start < {seconds}e6) {{}}"
        return bench._library(
            Variant(f"{spin} for (int i = n; i--;) a[i] = a[i] * 3 + b[i];"), "timed", math.inf
        )

    quick, slow = working(0.03), working(0.5)
    with ExitStack() as stack:
        for _ in range(4):
            rival = stack.enter_context(
                subprocess.Popen(["yes"], stdout=subprocess.DEVNULL, start_new_session=True)
            )
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, {max(os.sched_getaffinity(0))})

        assert harness.check(quick, "timed", "f", 0.05, math.inf) == 0
        assert harness.check(slow, "timed", "f", 0.05, math.inf) is None


def test_how_a_variant_rounds_is_known_even_if_it_is_hopelessly_slow(prepare):
    bench, _, _ = prepare(SCALE)
    slow = "int usleep(unsigned); usleep(200000); for (int i = n; i--;) a[i] = a[i] * 3 + b[i]"

    assert bench.rounds_alike(Variant(f"{slow};"), math.inf)
    assert not bench.rounds_alike(Variant(f"{slow} + 1e-30f;"), math.inf)


def test_the_last_check_uses_the_real_inputs_exactly(prepare):
    bench, _, _ = prepare(SCALE)
    negative_zero = Variant("for (int i = 0; i < n; i++) a[i] = n == 4096 ? -0.0f : a[i] * 3 + b[i];")
    assert bench.verify(negative_zero, math.inf).status == "wrong"
    assert bench.verify(Variant("for (int i = n; i--;) a[i] = a[i] * 3 + b[i];"), math.inf) is None


def test_identical_object_code_is_not_timed(prepare):
    bench, task, _ = prepare(SCALE)
    same = verdict(bench, f"{{ {task.nest.site.text} }}")
    assert (same.speedup, same.samples) == (1.0, ())


def test_a_scalar_result_is_compared(prepare):
    bench, _, _ = prepare("""
        unsigned kernel(int n, const unsigned *a) {
            unsigned total = 0;
            for (int i = 0; i < n; i++) total += a[i];
            return total;
        }""")
    assert verdict(bench, "for (int i = 1; i < n; i++) total += a[i];").status == "wrong"
    assert verdict(bench, "for (int i = n; i--;) total += a[i];").max_error == 0


def test_a_reordered_sum_passes_only_where_it_is_declared(prepare):
    bench, _, _ = prepare(
        "void kernel(int n, const double *a, double *s) { for (int i = 0; i < n; i++) *s += a[i] / 3; }",
        args={"n": 5000},
    )
    backward = "for (int i = n; i--;) *s += a[i] / 3;"
    assert verdict(bench, backward).status == "wrong"
    assert 0 < verdict(bench, backward, reassociated=True).max_error < 1e-10


def test_a_variant_measured_elsewhere_can_be_timed_again(prepare):
    bench, _, _ = prepare(SCALE)
    variant = Variant("for (int i = n; i--;) a[i] = a[i] * 3 + b[i];")
    (fresh,) = bench.retime([variant], CONFIRMING, math.inf)
    assert len(fresh.samples) >= CONFIRMING.least


def test_a_speedup_shrugs_off_one_bad_round():
    ratio, (low, high) = speedup([2.0, 2.1, 1.9, 2.0, 9.0, 2.0, 2.0, 2.1, 1.9], [1.0] * 9)
    assert ratio == pytest.approx(2.0)
    assert 1.9 <= low <= ratio <= high <= 2.1


@pytest.mark.parametrize("captured", [False, True])
def test_only_reordered_sums_of_made_up_inputs_may_move_by_more_than_rounding(prepare, captured):
    source = """
        void kernel(int n, const float *a, float *b) {
            for (int i = 0; i < n; i++) b[i] = a[i] + 3e4f - 3e4f;
        }
    """
    main = "float a[999] = {0.3f}, b[999]; int main(void) { kernel(999, a, b); return 0; }"
    bench, task, _ = prepare(source + main * captured, args={} if captured else {"n": 999})
    (harness,) = bench.timer.harnesses
    outputs = Outputs(task.nest, task.outline, bench._timed)

    assert outputs.tolerable(harness, 5e-5, False, math.inf)
    assert not outputs.tolerable(harness, 5e-3, False, math.inf)
    assert outputs.tolerable(harness, 5e-3, True, math.inf) is not captured
    assert not outputs.tolerable(harness, 5e-2, True, math.inf)
