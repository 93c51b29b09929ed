"""What a job of each kind of candidate measures, records and recommends, under scripted timings.

`UPDATE_GOLDENS=1` rewrites the files. Read their diff before you accept it.
"""

import platform
import re
from dataclasses import replace
from pathlib import Path

import pytest
from golden_files import assert_matches_golden
from support import request

from loopwright.libraries.spec.catalogue import shipped_libraries
from loopwright.sandbox import Runner
from loopwright.service.jobs.execution import default_tuner
from loopwright.tuning.distributed import Peers
from loopwright.tuning.observer import Observer

GOLDENS = Path(__file__).parent / "goldens"
CPU = "atom" if platform.machine() == "x86_64" else "cortex-a53"
SCALE = """\
void kernel(int n, double *a, const double *b) {
    for (int i = 0; i < n; i++)
        a[i] += 3 * b[i];
}
"""
MAIN = """\
double x[40000], y[40000];
int main(void) { kernel(40000, x, y); return x[7] != 0; }
"""
BY_FACTOR = {r"i \+= 4": 3.0, r"i \+= 8": 2.0, r"i \+= 2": 0.5}
CLOSED = {"mode": "exhaustive", "space": "looplearner", "ranker": "analytic", "cflags": "-O1"}
CASES = {
    "schedules": (SCALE, CLOSED, BY_FACTOR),
    "schedules_in_a_program": (SCALE + MAIN, CLOSED, BY_FACTOR),
    "schedules_without_gain": (SCALE, CLOSED, {}),
    "library": (SCALE, CLOSED | {"library": ("blis",), "reassociate": True}, {"axpy": 5.0} | BY_FACTOR),
    "library_that_loses": (
        SCALE,
        CLOSED | {"library": ("blis",), "reassociate": True},
        {"axpy": 2.5} | BY_FACTOR,
    ),
    "instructions": (
        SCALE,
        CLOSED | {"reorder_instructions": True, "cflags": f"-O1 -mtune={CPU}"},
        BY_FACTOR,
    ),
    "circuit": (SCALE.replace("double", "int"), {"to": "hls", "args": {"n": 64}, "budget": 600}, {}),
}


def outcome(source, options):
    rows, observer = [], Observer()
    observer.measured = rows.append
    asked = replace(
        request(source, function="kernel", **options), libraries=tuple(shipped_libraries().values())
    )
    result = default_tuner(asked, Runner(), observer, (), Peers())
    (loop,) = result.loops

    def figure(speedup):
        return "-" if speedup is None else f"{speedup:.2f}"

    lines = [f"recommended: {loop.recommended}", f"speedup: {figure(result.speedup)}"]
    lines += [f"confirmed in: {loop.confirmed_in}"]
    lines += [
        f"confirmation: {row.schedule} {row.status} {figure(row.speedup)}" for row in rows if row.confirmation
    ]
    lines += sorted(f"candidate: {c.schedule} {c.status} {figure(c.measured)}" for c in loop.candidates)
    return re.sub(CPU, "CPU", "\n".join([*lines, result.patch]))


@pytest.mark.parametrize("name", CASES)
def test_a_job_comes_out_as_its_golden_says(name, timings):
    source, options, script = CASES[name]
    timings(script)
    assert_matches_golden(outcome(source, options), GOLDENS / f"{name}.txt")
