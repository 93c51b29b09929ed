"""Slices, whole calls and pace-setters."""

import math
import time

import pytest
from support import find

from loopwright.measure import hardware
from loopwright.measure.bench import Variant
from loopwright.measure.build.toolchain import Library
from loopwright.measure.harness import Input
from loopwright.measure.inputs.slices import Slice, Slicer
from loopwright.measure.profile.launch import UserProgram
from loopwright.measure.reading import Reading
from loopwright.measure.timing import full_size_confirmation as whole
from loopwright.measure.timing.rounds import CONFIRMING, SCREENING, TimedVariant, Timer
from loopwright.tuning import inputs
from loopwright.tuning.program import capturing

PRODUCT = """
    void kernel(int rows, int n, int m, float *c, const float *a, const float *b) {
        for (int i = 0; i < rows; i++) for (int j = 0; j < n; j++) for (int k = 0; k < m; k++)
            c[i * n + j] += a[i * m + k] * b[k * n + j];
    }"""
RELAX = """
    #include <stdio.h>
    static double a[64];
    void kernel(int steps, int n) {
        for (int t = 0; t < steps; t++) for (int i = 0; i < n; i++) a[i] = a[i] / 1.0000001 + t;
    }
    int main(void) {
        fputs("started;", stderr);
        a[3] = 7, kernel(400000, 64);
        fputs("ended;", stderr);
        return a[3] < 0;
    }"""
RIGHT = "for (int t = 0; t < steps; t++) for (int i = n; i--;) a[i] = a[i] / 1.0000001 + t;"
CACHES = (32 << 10, 1 << 20, 32 << 20)
PATHS = """
    void kernel(int n, int d[][3000]) {
        for (int k = 0; k < n; k++) for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
            d[i][j] = d[i][j] < d[i][k] + d[k][j] ? d[i][j] : d[i][k] + d[k][j];
    }"""


def slicer(source):
    (found,) = find(source)
    return Slicer(found.nest, found.outline(), CACHES)


def test_outer_sizes_give_way_before_strides():
    sizes, cut = {"rows": 1000, "n": 1000, "m": 1000}, slicer(PRODUCT).cut
    assert cut(sizes, 2e9) == {}
    assert cut(sizes, 3e8).keys() == {"rows"}
    assert 200 < cut(sizes, 3e8)["rows"] <= 300
    assert cut(sizes, 5e7).keys() == {"rows", "n"}


def test_a_stride_is_spared_even_where_it_bounds_the_outer_loop():
    source = """void kernel(int n, int m, float *a) {
        for (int j = 0; j < n; j++) for (int i = 0; i < m; i++) a[i * n + j] *= 2; }"""
    assert slicer(source).cut({"n": 4000, "m": 4000}, 4e6).keys() == {"m"}


def test_a_slice_stays_out_of_a_faster_cache_where_it_can_afford_to():
    sizes, product = {"rows": 1000, "n": 1000, "m": 1000}, slicer(PRODUCT)
    assert product.working_set(sizes) == 4e6
    assert product.slice(sizes, 3e8, 1e9).cut.keys() == {"rows"}
    roomy, cramped = (product.slice(sizes, 1e7, most).cut for most in (1e8, 2e7))
    assert product.same_level(sizes, {**sizes, **roomy})
    assert product.work({**sizes, **roomy}) <= 1e8
    assert not product.same_level(sizes, {**sizes, **cramped})


def test_a_loop_that_repeats_over_the_same_data_is_stopped_early():
    assert slicer(PATHS).slice({"n": 2800}, 2e8, 1e9) == Slice({}, 24)
    square = PRODUCT.replace("< rows", "< n").replace("< m", "< n")
    assert slicer(square).slice({"n": 2800, "m": 2800}, 2e8, 1e9).iterations is None


def test_only_variants_that_stop_at_the_same_iteration_are_timed(prepare, monkeypatch, timings):
    monkeypatch.setattr(hardware, "caches", lambda: (1 << 10, 120 << 10))
    monkeypatch.setattr(inputs, "_SLOW_CALL", 1e-9)
    monkeypatch.setattr(inputs, "_SLICE", 1e-9)
    filling = "for (int i = 0; i < 200 * 200; i++) d[i / 200][i % 200] = i * 7919 % 1009;"
    main = f"int main(void) {{ static int d[200][3000]; {filling} kernel(200, d); return !d[9][8]; }}"
    bench, task, origin = prepare(PATHS.replace("void kernel", "static void kernel") + main)
    assert "slices with the first 8 iterations of k, and a winner is checked whole" in origin
    header, text = "for (int k = 0; k < n; k++)", task.nest.site.text
    swapped = text.replace("j++)", "++j)")
    pairs = text.replace(header, "for (int t = 0; t < n; t += 3) for (int k = t; k < n && k < t + 3; k++)")
    renamed = text.replace("k", "t")
    overshooting = text.replace(
        header, "for (int k = 0; k < n; k += 3) for (int t = k; t < n && t < k + 3; t++)"
    )
    overshooting = overshooting.replace("[k]", "[t]")
    verdicts = bench.measure(list(map(Variant, (swapped, pairs, renamed, overshooting))), math.inf)
    assert [verdict.status for verdict in verdicts] == ["verified", "verified", "untested", "untested"]
    assert bench.confirm_whole(Variant(pairs), 0, time.monotonic() + 120).status == "verified"


@pytest.fixture
def runs(monkeypatch):
    """What each run of the program wrote to its standard error."""
    said, run = [], UserProgram.run

    def recorded(program, seconds):
        outcome = run(program, seconds)
        said.append(outcome.stderr)
        return outcome

    monkeypatch.setattr(UserProgram, "run", recorded)
    return said


@pytest.fixture
def sliced(prepare, monkeypatch, runs):
    """As if every call were slow, and every start late."""
    monkeypatch.setattr(inputs, "_SLOW_CALL", 1e-7)
    monkeypatch.setattr(inputs, "_SLICE", 1e-6)
    monkeypatch.setattr(capturing, "_LATE", 1e-9)
    bench, _, origin = prepare(RELAX)
    assert origin.startswith("captured from the program: n=64, steps=400000 (1 call); searched on slices")
    assert len(runs) == 1
    bench.random.clear()
    return bench


def test_what_is_wrong_only_on_the_whole_call_is_found(sliced):
    late = Variant(f"{RIGHT} a[5] += steps == 400000;")
    assert sliced.measure([late], math.inf)[0].status in ("verified", "slower")
    assert sliced.confirm_whole(late, 0, time.monotonic() + 120).status == "wrong"


def test_a_whole_call_is_confirmed_with_the_real_data_and_few_runs(sliced, timings):
    right = Variant(f"if (a[3] == 7) {RIGHT}")
    slice_seconds = sliced.timer.seconds
    verdict = sliced.confirm_whole(right, 0, time.monotonic() + 120)
    assert (verdict.status, len(verdict.baseline_samples), verdict.max_error) == ("verified", 1, 0)
    assert verdict.baseline_samples[0] > slice_seconds
    assert verdict.interval[0] <= verdict.speedup <= verdict.interval[1]


def test_finalists_are_told_apart_on_the_whole_call(sliced, timings):
    timings({"steps == 400000": 0.5})
    finalists = [Variant(RIGHT), Variant(f"if (steps == 400000) a[3] = 7; {RIGHT}")]
    assert {verdict.status for verdict in sliced.measure(finalists, math.inf)} <= {"verified", "slower"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(whole, "_CHOOSING", 1e6)
        seconds = sliced.time_whole(finalists, math.inf, math.inf)
    assert seconds[finalists[1]] == pytest.approx(2 * seconds[finalists[0]])
    assert seconds[finalists[0]] == pytest.approx(sliced.whole.cost)


def test_a_call_that_was_cut_off_is_not_run_to_its_end_for_a_snapshot(prepare, monkeypatch, runs):
    monkeypatch.setattr(capturing, "_SLOW_CALL", 1e-6)
    monkeypatch.setattr(capturing, "_LATE", 1e3)
    monkeypatch.setattr(capturing, "_PROFILING", 1e3)
    _, task, origin = prepare(RELAX.replace("400000", "4000000"))
    assert task.profile.shapes[0].unfinished
    assert origin.startswith("captured from the program: n=64, steps=4000000 (1 call)")
    assert runs == [b"started;", b"started;"]


class Clock:
    """A harness whose libraries take as many seconds as their digests say."""

    def __init__(self):
        self.input, self.seconds, self.ran = Input("", ""), {"timed": 1.0}, []

    def run(self, library, *_):
        self.ran.append(library.name)
        return Reading(float(library.digest))


def test_a_fast_variant_sets_the_pace_and_speedups_stay_relative_to_the_original():
    clock = Clock()
    timer = Timer([clock], Library("original", "1"))
    timer.time_in_rounds([TimedVariant(Library("leader", "0.2"))], SCREENING, math.inf)
    clock.ran.clear()
    (screened,) = timer.time_in_rounds([TimedVariant(Library("later", "0.16"))], SCREENING, math.inf)
    assert set(clock.ran) == {"leader", "later"}
    assert screened.speedup == pytest.approx(6.25)
    assert screened.baseline_samples[0] == pytest.approx(1)
    (confirmed,) = timer.time_in_rounds([TimedVariant(Library("later", "0.16"))], CONFIRMING, math.inf)
    assert clock.ran.count("original") == len(confirmed.samples) >= CONFIRMING.least
