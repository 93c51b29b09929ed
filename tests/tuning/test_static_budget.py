"""Static mode ends in time, however long one nest, one step or the file is."""

import time

from support import request

from loopwright.ir import tree
from loopwright.sandbox import Runner
from loopwright.search import space
from loopwright.transform.schedule import Schedule
from loopwright.tuning.jobs import static as static_job
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer

COLUMNS = """\
void f(int n, const double *t, double *s) {
    for (int c = 0; c < n; c++)
        for (int r = 0; r < n; r++)
            s[c] += t[r * n + c];
}
"""


def ranked(source, **options):
    (loop,) = tune(request(source, mode="static", **options), Runner(), Observer()).loops
    return loop


def endless(outcome):
    """A family of schedules whose first is never worked out."""
    while tree.leaves(outcome(()).body):
        pass
    yield ()


def test_a_thousand_statements_are_ranked_within_the_usual_budget():
    body = "".join(f"a[j][{k}] += b[j][i] * {k}.5;\n" for k in range(1000))
    source = f"""void kernel(int n, double (*restrict a)[1024], double (*restrict b)[1024]) {{
        for (int i = 0; i < n; i++) for (int j = 0; j < 1024; j++) {{ {body} }} }}"""
    started = time.process_time()

    loop = ranked(source)

    assert loop.inputs.startswith("none run")
    assert time.process_time() - started < request(source).options.seconds


def test_a_schedule_that_takes_too_long_is_given_up_for_those_that_are_ranked(monkeypatch):
    def first(outcome):
        yield Schedule.parse("interchange(c,r)").steps

    monkeypatch.setattr(space, "SEEDS", {"first": first, "endless": endless})
    monkeypatch.setattr(static_job, "_STATIC_MOST", 1.0)

    loop = ranked(COLUMNS, budget=600, ranker="analytic")

    assert loop.recommended == "interchange(c,r)"


def test_a_nest_with_nothing_ranked_is_given_up_at_the_end_of_the_budget(monkeypatch):
    monkeypatch.setattr(space, "SEEDS", {"endless": endless})

    assert "the budget ended before it was ranked" in ranked(COLUMNS, budget=0.5).reason


def test_functions_that_there_is_no_time_to_read_are_named():
    source = "".join(COLUMNS.replace("f(", f"f{number}(") for number in range(3))

    result = tune(request(source, mode="static", budget=1e-9), Runner(), Observer())

    assert [loop.function for loop in result.loops] == ["f0"]
    assert any("the functions from line 6 on were read" in note for note in result.notes)
