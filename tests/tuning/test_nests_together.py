"""Whole jobs in which neighbouring nests are tuned as one."""

import math
from dataclasses import replace

import pytest
from support import output_of, request, rewrite

from loopwright.measure.inputs.recipe import Recipe
from loopwright.sandbox import Runner
from loopwright.search import strategy as search
from loopwright.tuning import nest
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.candidates import fusion
from loopwright.tuning.distributed import Batch
from loopwright.tuning.jobs.batch import measure_batch
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.program import capturing
from loopwright.tuning.program.capturing import capture_bundle

PASSES = """\
void kernel(int n, unsigned *a) {
    for (int i = 0; i < n; i++) a[i] += 3;
    for (int i = 0; i < n; i++) a[i] ^= 5;
    for (int i = 0; i < n; i++) a[i] += 7;
    for (int i = 0; i < n; i++) a[i] ^= 9;
}
"""
BLUR = """\
void blur(int n, const unsigned *in, unsigned *tmp, unsigned *out) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n - 1; i++)
            tmp[i * n + j] = in[i * n + j] + in[(i + 1) * n + j];
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n - 1; i++)
            out[i * n + j] = tmp[i * n + j] / 2;
}
"""
MAIN = """\
int main(void) {
    unsigned *a = calloc(2 << 20, sizeof *a), sum = 0;
    for (int i = 0; i < 1 << 20; i++) a[i] = i %% 13;
    for (int round = 0; round < 2; round++) %s;
    for (int i = 0; i < 1 << 20; i++) sum = sum * 31 + a[i];
    printf("%%u\\n", sum);
    return 0;
}
"""


def whole(kernel, call):
    return f"#include <stdio.h>\n#include <stdlib.h>\n{kernel}{MAIN % call}"


@pytest.fixture(autouse=True)
def _short_searches(monkeypatch, timings):
    """Each ends after one small batch, and never for want of time."""
    monkeypatch.setattr(search, "_PATIENCE", 1)
    monkeypatch.setattr(search, "_PROGRESS", math.inf)
    monkeypatch.setattr(capturing, "_COLD", 0)  # page faults in one nest can dwarf its neighbour
    monkeypatch.setattr(Kind, "batch", 2)
    monkeypatch.setattr(nest, "_SURVEY_SECONDS", 0.3)


def asked(source, function, **options):
    return request(source, function=function, budget=600, **options)


def tuned(source, function, **options):
    return tune(asked(source, function, **options), Runner(), Observer())


def test_passes_over_one_array_are_fused_and_their_time_counts_once(tmp_path, timings):
    timings({r"\+= 3;((?!for).)*\^= 5": 4.0})  # where the first two passes share a loop
    source = whole(PASSES, "kernel(1 << 20, a)")
    job = asked(source, "kernel", cflags="-O3 -Wshadow -Werror")
    assert capture_bundle(job, Runner(), tmp_path / "inputs")
    result = tune(replace(job, inputs=tmp_path / "inputs"), Runner(), Observer())
    *parts, run = result.loops
    assert run.label == "i+i#2+i#3+i#4"
    assert run.inputs.startswith("captured from the program: n=1048576 (2 calls)")
    assert "fuse" in run.recommended
    assert [(p.part_of, p.recommended, p.seconds) for p in parts] == [(run.label, None, None)] * 4
    assert result.speedup == pytest.approx(run.speedup)
    assert output_of(result.rewritten, tmp_path) == output_of(source, tmp_path)
    replayed = rewrite(source, run.recommended, function="kernel")
    assert output_of(replayed, tmp_path) == output_of(source, tmp_path)


def test_the_parts_keep_their_patches_where_the_real_inputs_fail_the_joint_guard(tmp_path):
    source = whole(BLUR, "blur(1024, a, a + (1 << 20), a)")
    result = tuned(source, "blur")
    *parts, run = result.loops
    assert all(part.recommended and not part.part_of for part in parts)
    assert any(each.status == "guard_failed" and "fuse" in each.schedule for each in run.candidates)
    assert (run.label, run.recommended, run.seconds) == ("j+j#2", None, None)
    before, after = sum(p.seconds for p in parts), sum(p.seconds / p.speedup for p in parts)
    assert result.speedup == pytest.approx(before / after)
    assert output_of(result.rewritten, tmp_path) == output_of(source, tmp_path)


def test_made_up_inputs_do_not_decide_for_a_stricter_guard():
    *parts, run = tuned(BLUR, "blur", args={"n": 1024}).loops
    assert all(part.recommended for part in parts)
    assert "only real inputs can show" in run.reason
    assert not run.candidates


def test_a_winner_that_beats_the_original_must_beat_the_parts_too(monkeypatch):
    gains, timed = [], fusion.gain_over

    def level(bench, joint, apart, deadline):
        gains.append(timed(bench, joint, apart, deadline))
        return 1.0

    monkeypatch.setattr(fusion, "gain_over", level)
    result = tuned(whole(BLUR.replace("out[", "tmp["), "blur(1024, a, a + (1 << 20), a)"), "blur")
    *parts, run = result.loops
    assert len(gains) == 1
    assert gains[0] > 0
    assert "no faster than the nests' own patches" in run.reason
    assert all(part.recommended for part in parts)
    assert result.rewritten.count(b"} else") == 2


def test_small_arrays_and_static_jobs_have_no_run():
    small = tuned("\n".join([*PASSES.splitlines()[:3], "}"]), "kernel", args={"n": 1000})
    assert [loop.label for loop in small.loops] == ["i", "i#2"]
    assert len(tuned(PASSES, "kernel", mode="static").loops) == 4


def test_another_worker_measures_a_batch_of_a_run():
    class Listener(Observer):
        def measured(self, measurement):
            seen.append((measurement.nest, measurement.schedule, measurement.speedup is not None))

    seen, label = [], "i+i#2+i#3+i#4"
    batch = Batch("kernel", 2, label, (("fuse(i,i#2)", 1.5),), Recipe((), {"n": 1 << 18}, 100), 300)
    measure_batch(asked(PASSES, None), batch, Runner(), Listener())
    assert seen == [(label, "fuse(i,i#2)", True)]
