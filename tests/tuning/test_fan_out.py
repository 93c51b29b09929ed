"""Jobs that share their measuring. A helper here measures a batch as soon as it is offered one."""

import json
from collections import Counter
from dataclasses import replace

import pytest
from plain_platform import Plain
from support import request
from test_tune_jobs import COLUMNS, MAIN, Recorder

from loopwright.measure.bench import Bench
from loopwright.measure.inputs.recipe import Recipe
from loopwright.sandbox import Runner
from loopwright.tuning import batch_dispatch, inputs
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.distributed import Batch, Peers
from loopwright.tuning.jobs.batch import measure_batch
from loopwright.tuning.jobs.port import port
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.preparation import prepared_file as prepared
from loopwright.tuning.program.capturing import capture_bundle

CHAIN = "void kernel(int n, unsigned *a) { for (int i = 1; i < n; i++) a[i] += a[i - 1] >> 1; }"
WHOLE_SPACE = {"mode": "exhaustive", "space": "looplearner", "args": {"n": 9000}}

pytestmark = pytest.mark.usefixtures("timings")


class Helper(Peers):
    def __init__(self, asked, behaviour="works"):
        self.asked, self.behaviour, self.batches, self.recorder, self.seen = (
            asked,
            behaviour,
            [],
            Recorder(),
            0,
        )

    def idle(self):
        return 1

    def offer(self, batch):
        self.batches.append(batch)
        if self.behaviour == "works":
            sent = Batch.from_json(json.loads(json.dumps(batch.to_json())))
            measure_batch(self.asked, replace(sent, seconds=300), Runner(), self.recorder)

    def collect(self):
        arrived, self.seen = self.recorder.measurements[self.seen :], len(self.recorder.measurements)
        return arrived

    def outstanding(self):
        return len(self.batches) if self.behaviour == "never starts" else 0


@pytest.fixture
def eager(monkeypatch):
    """Whether a batch is worth sharing depends on the machine's speed; here any two schedules are."""
    monkeypatch.setattr(batch_dispatch.Dispatcher, "_least", lambda *_: 2)
    monkeypatch.setattr(batch_dispatch, "_MOST", 8)


@pytest.fixture
def timed_on(monkeypatch):
    """The inputs of each bench, as they were last set."""
    real, seen = Bench.time_on, {}

    def time_on(bench, given, *rest):
        seen[bench] = [(each.description, each.calls, each.command.split()[2:]) for each in given]
        real(bench, given, *rest)

    monkeypatch.setattr(Bench, "time_on", time_on)
    return seen


@pytest.mark.parametrize("behaviour", ["works", "never starts", "is lost"])
def test_the_whole_space_is_measured_whatever_a_helper_does(eager, behaviour):
    asked = request(CHAIN, **WHOLE_SPACE)
    helper, leader = Helper(asked, behaviour), Recorder()
    (loop,) = tune(asked, Runner(), leader, (), helper).loops
    assert len(loop.candidates) == 15
    assert {candidate.status for candidate in loop.candidates} <= {"verified", "slower"}
    (batch,) = helper.batches
    theirs = [m.schedule for m in helper.recorder.measurements]
    assert theirs == ([text for text, _ in batch.schedules] if behaviour == "works" else [])
    assert {m.schedule for m in leader.measurements[: 15 - len(theirs)]}.isdisjoint(theirs)


@pytest.mark.parametrize("origin", ["chosen", "main", "bundle"])
def test_a_helper_times_the_leaders_inputs_and_the_leader_confirms(eager, timed_on, origin, tmp_path):
    source = COLUMNS if origin == "chosen" else COLUMNS + MAIN.replace("1024", "512")
    asked = request(source, function="kernel", mode="dynamic", top_k=10, threshold=0.1, budget=300)
    if origin == "bundle":
        assert capture_bundle(asked, Runner(), tmp_path / "inputs")
        # Without its main, the file can get these inputs from the bundle alone.
        asked = replace(asked, source=COLUMNS.encode(), inputs=tmp_path / "inputs")
    helper, leader = Helper(asked), Recorder()
    (loop,) = tune(asked, Runner(), leader, (), helper).loops
    first, second = timed_on.values()
    assert first == second
    assert (loop.inputs == "captured from the program: n=512 (1 call)") == (origin != "chosen")
    assert len(helper.recorder.measurements) == 2
    assert sum(candidate.status != "predicted" for candidate in loop.candidates) == 10
    assert not any(m.confirmation for m in helper.recorder.measurements)
    assert (leader.measurements[-1].confirmation, leader.measurements[-1].schedule) == (
        True,
        loop.recommended,
    )


def test_a_helpers_claim_is_checked_by_the_leader(eager):
    class Boaster(Helper):
        def collect(self):
            return [replace(m, status="verified", speedup=50.0, samples=(1e-9,)) for m in super().collect()]

    asked = request(CHAIN, **WHOLE_SPACE)
    assert tune(asked, Runner(), Recorder(), (), Boaster(asked)).speedup < 10


def test_a_search_shares_its_proposals_and_learns_their_results(eager):
    asked = request(CHAIN, **WHOLE_SPACE | {"mode": "search", "budget": 600})
    helper = Helper(asked)
    (loop,) = tune(asked, Runner(), Recorder(), (), helper).loops
    theirs = {m.schedule for m in helper.recorder.measurements}
    assert theirs
    assert theirs < {candidate.schedule for candidate in loop.candidates if candidate.status != "predicted"}


def test_a_small_job_is_not_split():
    asked = request(COLUMNS, mode="dynamic", top_k=2, args={"n": 256}, budget=300)
    helper = Helper(asked)
    tune(asked, Runner(), Recorder(), (), helper)
    assert helper.batches == []


def test_a_batch_skips_what_is_recorded():
    asked, first, second = request(COLUMNS), Recorder(), Recorder()
    schedules = (("interchange(j,i)", 2.0), ("unroll(i,2)", 1.0))
    batch = Batch("kernel", 4, "j", schedules[:1], Recipe((), {"n": 64}, 64), 300)
    measure_batch(asked, batch, Runner(), first)
    measure_batch(asked, replace(batch, schedules=schedules), Runner(), second, skip=first.measurements)
    assert [(m.schedule, m.predicted) for m in first.measurements + second.measurements] == list(schedules)
    assert len(first.measurements[0].baseline_samples) >= 1


def test_a_helper_cuts_the_same_slice(eager, timed_on, monkeypatch):
    monkeypatch.setattr(inputs, "_SLOW_CALL", 1e-9)
    monkeypatch.setattr(inputs, "_SLICE", 1e-9)
    monkeypatch.setattr(inputs, "_ROOMY", 0)
    main = "int main(void) { static unsigned a[1 << 22] = {1}; kernel(1 << 22, a); return a[9] > 1; }"
    asked = request(CHAIN + main, **WHOLE_SPACE | {"args": {}})
    helper = Helper(asked)
    (loop,) = tune(asked, Runner(), Recorder(), (), helper).loops
    assert "searched on slices with n=96" in loop.inputs
    first, second = timed_on.values()
    assert first == second
    assert len(helper.recorder.measurements) == 7


def test_batches_outweigh_their_setting_up():
    def demand(setup, each, left):
        return batch_dispatch.Dispatcher(Helper(None), ("kernel", 1, "i"), Recipe(), setup).demand(each, left)

    assert demand(setup=2, each=0.5, left=100) == [24]
    assert demand(setup=2, each=0.5, left=13) == [16]
    assert demand(setup=2, each=0.5, left=6) == []
    assert demand(setup=60, each=0.5, left=90) == []


def test_every_schedule_is_dealt_once():
    crew = Helper(None, "never starts")
    shares = batch_dispatch.Dispatcher(crew, ("kernel", 1, "i"), Recipe(), 1)
    predicted = {f"unroll(i,{n})": 1.0 for n in range(2, 32)}
    own = shares.deal(predicted, 8, 5, 0.5, 100)
    assert [len(own), *(len(batch.schedules) for batch in crew.batches)] == [8, 11, 11]
    while taken := shares.take_back(8):
        own += taken
    assert Counter(own) == Counter(list(predicted))


class Spellings(Plain):
    """Twelve designs that differ in their names alone."""

    def designs(self, kernel, sizes):
        (plain,) = super().designs(kernel, sizes)
        return (replace(plain, schedule=f"form({number})") for number in range(12))


@pytest.fixture
def port_request(monkeypatch):
    monkeypatch.setattr(prepared, "platform_for", lambda _name, runner, threads: Spellings(runner, threads))
    source = "void kernel(int n, int *a) { for (int i = 0; i < n; i++) a[i] += i; }"
    return request(source, to="mpi", args={"n": 9000}, budget=600)


@pytest.mark.usefixtures("eager")
def test_the_designs_of_a_port_are_shared_out(port_request):
    helper, leader = Helper(port_request), Recorder()
    (loop,) = port(port_request, Runner(), leader, (), helper).loops
    theirs = {row.schedule for row in helper.recorder.measurements}

    assert len(theirs) >= 2
    assert {candidate.schedule for candidate in loop.candidates} == {f"to(mpi); form({n})" for n in range(12)}
    assert len({row.schedule for row in leader.measurements} & theirs) < len(theirs)
    assert loop.speedup


def test_a_port_resumes_from_its_rows(port_request):
    first, second = Recorder(), Recorder()
    port(port_request, Runner(), first)
    result = port(port_request, Runner(), second, first.measurements[:12])

    assert len({row.schedule for row in second.measurements}) <= Kind.finalists
    assert len(result.loops[0].candidates) == 12
    assert result.loops[0].speedup
    assert result.folder


@pytest.mark.parametrize(("mode", "tried"), [("dynamic", 3), ("search", 6), ("exhaustive", 12)])
def test_the_mode_says_how_many_designs_a_port_tries(port_request, monkeypatch, mode, tried):
    monkeypatch.setattr(Spellings, "most", 6)
    options = replace(port_request.options, mode=mode, top_k=3, budget=None if mode == "exhaustive" else 600)
    (loop,) = port(replace(port_request, options=options), Runner(), Recorder()).loops

    assert (len(loop.candidates), loop.confirmed_in) == (tried, "nest")
