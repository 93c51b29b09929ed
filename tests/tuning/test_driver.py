"""The driver, on a kind whose verdicts are written down."""

import time

import pytest

from loopwright.measure.verdict import Verdict
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.driver import Driver
from loopwright.tuning.observer import Observer

PLACE = "f", 1, "i"
GUARD_FAILED = Verdict("guard_failed", detail="its guard failed")


def timed(speedup, low=None):
    status = "verified" if speedup >= 1 else "slower"
    return Verdict(status, speedup, (low or speedup, speedup), 0.0, None, (1 / speedup,) * 5, (1.0,) * 5)


class Written(Kind):
    def __init__(self, folder, screened, confirmed=None, failures=None):
        self.folder, self.screened, self.confirmed, self.failures = (
            folder,
            screened,
            confirmed or {},
            failures or {},
        )
        self.unproposed, self.built = list(screened), []

    def propose(self, count, deadline):
        proposed, self.unproposed = self.unproposed[:count], self.unproposed[count:]
        return proposed

    def measure(self, names, deadline):
        self.built += names
        return [self.screened[name] for name in names]

    def retime(self, names, rounds, deadline, grace=0.0):
        return [self.screened[name] for name in names]

    def check(self, name, deadline, grace):
        return self.failures.get(name)

    def confirm(self, name, deadline, grace):
        return self.confirmed.get(name, self.screened[name])


class Port(Written):
    must_gain = False


def run(kind, recorded=()):
    rows, observer = [], Observer()
    observer.measured = rows.append
    decision = Driver(kind, PLACE, observer, recorded=recorded).run(time.monotonic() + 600, 0)
    return decision, rows


def confirmations(rows):
    return [(row.schedule, row.status, row.speedup) for row in rows if row.confirmation]


THREE = {"a": timed(2), "b": timed(11), "c": timed(6)}


def test_the_claim_is_the_fresh_timing(tmp_path):
    decision, rows = run(Written(tmp_path, THREE, {"b": timed(9)}))

    assert (decision.winner, decision.confirmed.speedup, decision.context) == ("b", 9, "nest")
    assert confirmations(rows) == [("b", "verified", 9)]


@pytest.mark.parametrize(
    "setback",
    [
        {"confirmed": {"b": timed(1.02)}},
        {"confirmed": {"b": timed(11, low=0.9)}},
        {"confirmed": {"b": GUARD_FAILED}},
        {"failures": {"b": Verdict("wrong", detail="its output differs")}},
    ],
)
def test_the_next_finalist_takes_the_place_of_one_that_fails(tmp_path, setback):
    decision, rows = run(Written(tmp_path, THREE, **setback))

    assert (decision.winner, decision.confirmed.speedup) == ("c", 6)
    assert [name for name, *_ in confirmations(rows)] == ["b", "c"]


def test_small_gains_do_not_each_get_a_chance_to_pass_by_luck(tmp_path):
    screened = {"a": timed(1.1), "b": timed(1.07), "c": timed(1.06)}
    decision, rows = run(Written(tmp_path, screened, {"a": timed(1.0)}))

    assert (decision.winner, decision.measured) == (None, True)
    assert len(confirmations(rows)) == 1


@pytest.mark.parametrize("kind", [Written, Port])
def test_a_timing_that_there_was_no_time_for_confirms_nothing(tmp_path, kind):
    decision, rows = run(kind(tmp_path, THREE, {"b": None}))

    assert (decision.confirmed, decision.measured, decision.remedy) == (None, False, "raise --budget")
    assert decision.winner == (None if kind is Written else "b")
    assert not confirmations(rows)


def test_candidates_whose_guards_fail_were_not_measured(tmp_path):
    decision, _ = run(Written(tmp_path, {"a": GUARD_FAILED, "b": GUARD_FAILED}))

    assert (decision.winner, decision.measured) == (None, False)
    assert "guard" in decision.reason
    assert "--arg" in decision.remedy


def test_a_port_that_gains_nothing_is_the_best_that_was_confirmed(tmp_path):
    decision, _ = run(Port(tmp_path, THREE, {"b": timed(0.5), "c": timed(0.9), "a": timed(0.7)}))

    assert (decision.winner, decision.confirmed.speedup) == ("c", 0.9)


def test_a_second_attempt_builds_only_what_the_first_did_not(tmp_path):
    _, rows = run(Written(tmp_path, {"b": timed(11)}))
    decision, _ = run(kind := Written(tmp_path, THREE), rows)

    assert (kind.built, decision.winner) == (["a", "c"], "b")
