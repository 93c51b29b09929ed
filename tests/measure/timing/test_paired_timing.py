"""What runs made in turns say, odd runs and a busy machine included."""

import math
import os
import subprocess
import sys
from contextlib import closing

import pytest
from support import request

from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.reading import Reading
from loopwright.measure.timing.paired_timing import BUSY, Comparison, is_gain, time_in_turns
from loopwright.sandbox import Runner
from loopwright.tuning.inputs import Inputs
from loopwright.tuning.load_source import open_request
from loopwright.tuning.tasks import tasks_of


def compared(before, after, due=0.0, **known):
    """With no time to spare, so that rounds are added only while the verdict is in doubt."""
    comparison = Comparison(**known)
    old, new = (
        iter([run] if isinstance(run, Reading) else [Reading(run)] for run in side)
        for side in (before, after)
    )
    time_in_turns(lambda: next(old), lambda: next(new), [comparison], due, math.inf)
    return comparison.verdict("here")


def test_one_round_is_enough_for_a_clear_gain_that_was_expected():
    verdict = compared([11], [1], expected=10)

    assert (verdict.speedup, len(verdict.samples), is_gain(verdict)) == (11, 1, True)


def test_one_odd_run_of_the_patch_does_not_lose_a_winner():
    verdict = compared([11, 11, 11], [12, 1, 1], expected=11)

    assert (verdict.speedup, is_gain(verdict)) == (11, True)


def test_one_odd_run_of_the_original_does_not_make_a_claim():
    verdict = compared([9, 3, 3, 3], [1, 1, 1, 1], expected=3)

    assert verdict.speedup == 3


def test_one_lucky_run_of_the_patch_does_not_make_a_claim():
    runs = [[Reading(seconds) for seconds in side] for side in ([800, 800, 800, 800], [14, 25, 26, 27])]

    assert Comparison(True, None, *runs).verdict("here").speedup == 32


def test_no_gain_takes_two_rounds_to_tell():
    verdict = compared([1, 1], [1.01, 1.02], expected=5)

    assert (len(verdict.samples), is_gain(verdict)) == (2, False)


def test_spare_time_goes_to_rounds_until_the_interval_is_narrow():
    assert len(compared([2] * 9, [1] * 9, due=math.inf).samples) == 5


def test_waiting_for_the_core_is_no_gain_and_widens_the_interval():
    verdict = compared([Reading(2.2, waited=1.1)] * 5, [Reading(1.0)] * 5)

    assert verdict.speedup == pytest.approx(1.1)
    assert verdict.interval[1] > 1.1
    assert BUSY in verdict.detail


def test_a_patch_with_threads_is_charged_for_its_waiting():
    assert compared([4] * 5, [Reading(2.0, waited=1.0)] * 5, serial=False).speedup == 2


def test_a_guard_that_always_fails_gives_no_speedup():
    verdict = compared([4], [Reading(1.0, passes=3, fallbacks=3)])

    assert (verdict.status, verdict.speedup) == ("guard_failed", None)


def test_the_harness_sees_another_process_on_its_core():
    asked = request(
        "void f(int n, unsigned *a) { for (int i = 0; i < n; i++) a[0] = a[0] * a[0] + i; }",
        args={"n": 10**8},
    )
    runner = Runner()
    opened = open_request(asked, runner)
    (task,), _ = tasks_of(opened.found, asked)
    core = max(os.sched_getaffinity(0))  # the one that the harness keeps to
    spin = f"import os\nos.sched_setaffinity(0, [{core}])\nprint(flush=True)\nwhile True: pass"
    with (
        runner.scratch() as folder,
        subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as other,
    ):
        try:
            toolchain = Toolchain(opened.program.compiler, runner, folder, 1)
            toolchain.build_harness()
            other.stdout.readline()
            with closing(Inputs(toolchain, task, math.inf).choose(math.inf).bench) as bench:
                assert bench.timer.harnesses[0].expected.disturbed
        finally:
            other.kill()
