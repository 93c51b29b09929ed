"""Whole jobs. Their variants are run, but how the timings come out is scripted."""

import re

import pytest
from support import output_of, request

from loopwright.errors import InputError
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer

COLUMNS = """\
#include <stdio.h>
#include <stdlib.h>
void kernel(int n, float *a, const float *b) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            a[i * n + j] += 0.5f * b[i * n + j];
}
"""
MAIN = """\
int main(void) {
    int n = 1024;
    float *a = calloc(n * n, sizeof *a), *b = malloc(n * n * sizeof *b);
    for (int i = 0; i < n * n; i++) b[i] = i % 13;
    kernel(n, a, b);
    printf("%g %g\\n", a[5], a[n * n - 2]);
    return 0;
}
"""
QUICK = {"function": "kernel", "mode": "dynamic", "top_k": 2, "budget": 120}

pytestmark = pytest.mark.usefixtures("timings")


class Recorder(Observer):
    def __init__(self):
        self.measurements, self.winners = [], []

    def won(self, likeness, schedule):
        self.winners.append(schedule)

    def measured(self, measurement):
        self.measurements.append(measurement)


def tuned(source, recorded=(), observer=None, **options):
    return tune(request(source, **QUICK | options), Runner(), observer or Observer(), recorded)


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_the_winner_is_confirmed_afresh_and_the_program_prints_the_same(tmp_path, cc):
    recorder = Recorder()
    result = tuned(COLUMNS + MAIN, observer=recorder, cc=cc)
    (loop,) = result.loops
    confirmation = recorder.measurements[-1]
    assert result.machine.compiler == cc
    assert loop.inputs == "captured from the program: n=1024 (1 call)"
    assert [m.confirmation for m in recorder.measurements].count(True) == 1
    assert (confirmation.schedule, confirmation.speedup) == (loop.recommended, loop.speedup)
    assert result.speedup == pytest.approx(loop.speedup)
    assert (loop.candidates[0].schedule, loop.candidates[0].status) == (loop.recommended, "verified")
    assert [winner.count(";") for winner in recorder.winners] == [loop.recommended.count(";")]
    assert "b and a do not overlap" in loop.guards
    assert result.patch.startswith("--- a/test.c\n+++ b/test.c\n")
    assert output_of(result.rewritten, tmp_path) == output_of(COLUMNS + MAIN, tmp_path)


def test_a_second_attempt_measures_only_the_finalists_again():
    first, second = Recorder(), Recorder()
    tuned(COLUMNS, observer=first, top_k=1, args={"n": 1024})
    result = tuned(COLUMNS, first.measurements[:1], second, top_k=1, args={"n": 1024})
    assert [m.confirmation for m in second.measurements] == [True]
    assert result.loops[0].recommended == first.measurements[0].schedule


def test_static_mode_runs_nothing(tmp_path):
    source = COLUMNS + f'int main(void) {{ return !fopen("{tmp_path}/ran", "w"); }}\n'
    result = tuned(source, mode="static")
    assert result.speedup is None
    assert result.patch
    assert {candidate.status for candidate in result.loops[0].candidates} == {"predicted"}
    assert not (tmp_path / "ran").exists()
    assert tuned(source, mode="static", threshold=1000).patch == ""


def test_exhaustive_mode_measures_every_schedule():
    source = "void kernel(int n, unsigned *a) { for (int i = 1; i < n; i++) a[i] += a[i - 1] >> 1; }"
    result = tuned(source, mode="exhaustive", space="looplearner", args={"n": 9000}, budget=None)
    assert len(result.loops[0].candidates) == 4 * 4 - 1
    assert {candidate.status for candidate in result.loops[0].candidates} <= {"verified", "slower"}


def test_cold_nests_are_left_alone_where_no_function_is_named():
    cold = "void rare(int n, int *a) { for (int i = 0; i < n; i++) a[i] = i; }\n"
    reasons = {loop.function: loop for loop in tuned(COLUMNS + cold + MAIN, function=None, top_k=1).loops}
    assert reasons["kernel"].recommended
    assert "never reached" in reasons["rare"].reason


def test_a_kernel_that_crashes_is_a_result():
    result = tuned(COLUMNS + "int main(int n, char **v) { kernel(n + 9, 0, (float *)v); }")
    assert (result.speedup, result.patch) == (None, "")
    assert "the original crashes: the program was killed by SIGSEGV" in result.loops[0].reason


def test_a_kernel_that_hangs_is_a_result():
    source = """
        void kernel(unsigned *a) { for (volatile unsigned i = 0; i < 9; i &= 7) a[i++]++; }
        int main(void) { static unsigned a[9]; kernel(a); }"""
    result = tuned(source, budget=8)
    assert result.patch == ""
    assert re.search("ran past|budget ended", result.loops[0].reason)


def test_a_program_that_never_ends_is_stopped():
    endless = "int main(void) { static float a[64], b[64]; for (;;) kernel(8, a, b); }"
    result = tuned(COLUMNS + endless, top_k=1, budget=15)
    assert any("The program was stopped after" in note for note in result.notes)


def test_a_program_that_floods_its_output_is_a_result():
    flood = "int main(void) { static char line[1 << 20]; for (;;) fwrite(line, 1, sizeof line, stdout); }"
    result = tuned(COLUMNS + flood, top_k=1)
    assert any("printed more than 256 MiB" in note for note in result.notes)
    assert "the program did not reach it" in result.loops[0].inputs


def test_a_loop_with_output_of_its_own_is_not_replayed():
    result = tuned('#include <stdio.h>\nvoid kernel(int n) { for (int i = 0; i < n; i++) puts("x"); }')
    assert any("it calls `puts`" in refusal.reason for refusal in result.loops[0].refusals)
    assert result.loops[0].candidates == ()


def test_an_unknown_argument_lists_the_known_ones():
    with pytest.raises(InputError, match="--arg size names no input; the loops take n"):
        tuned(COLUMNS, args={"size": 3})
