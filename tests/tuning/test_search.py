"""The search, on timings that are made up so that the right answer is known."""

import math

from support import parse_nest

from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.model.ranker import Analytic, Ranker
from loopwright.search.space import Space
from loopwright.search.strategy import Search
from loopwright.transform.schedule import Schedule
from loopwright.tuning.request import Options
from loopwright.tuning.result import Measurement

TARGET = Target("test", "x86_64", 1, (32 << 10, 512 << 10, 8 << 20), 32, "gcc", "12", "", "test")
TRANSPOSE = """
    void kernel(int n, double a[restrict n][n], double b[restrict n][n]) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++)
                a[i][j] += b[j][i];
    }"""
MATMUL = """
    void kernel(int n, const double *a, const double *b, double *c) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) {
                double sum = 0;
                for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
                c[i * n + j] = sum;
            }
    }"""


def search_of(source, **options):
    nest, chosen = parse_nest(source), Options(**options)
    return Search(Space(nest, chosen.space), Ranker(Analytic(), nest, Values({}, 2000), TARGET), chosen)


def run(search, speed, batches=1000):
    recorded = []
    while batches and (batch := search.propose(8, math.inf)):
        results = [
            Measurement("kernel", 3, "i", str(s), "verified", search.predicted[s], speed(s)) for s in batch
        ]
        for result in results:
            search.observe(result)
        recorded += results
        batches -= 1
    return recorded


def likes_jam_by_five(schedule):
    """A factor that no stage offers, and that the ranker has no reason to like."""
    factors = [step.numbers[0] for step in schedule.steps if step.name == "jam"]
    return 3 - 0.4 * abs(factors[0] - 5) if len(factors) == 1 and factors[0] < 10 else 1.0


def test_the_search_follows_the_timings_beyond_the_stages_and_then_stops():
    search = search_of(TRANSPOSE)
    search.survey(math.inf)
    recorded = run(search, likes_jam_by_five)
    assert search.best == 3
    assert len(recorded) == len({measurement.schedule for measurement in recorded}) < 150


def test_a_search_resumes_from_recorded_results_without_repeating_them():
    first = search_of(TRANSPOSE)
    first.survey(math.inf)
    recorded = run(first, likes_jam_by_five, batches=2)
    stale = Measurement("kernel", 3, "i", "unroll(gone,2)", "verified", 1.0, 99.0)

    second = search_of(TRANSPOSE)
    assert all(map(second.observe, recorded))
    assert not second.observe(stale)
    assert second.best == first.best
    second.survey(math.inf)
    later = run(second, likes_jam_by_five)
    assert {m.schedule for m in later}.isdisjoint(m.schedule for m in recorded)
    assert second.best == 3


def test_dynamic_mode_measures_the_top_k_that_pass_the_threshold():
    search = search_of(TRANSPOSE, mode="dynamic", top_k=3)
    search.survey(math.inf)
    measured = [m.schedule for m in run(search, lambda _: 1.0)]
    advantageous = [str(s) for s in search.ranking() if search.predicted[s] > 1.05]
    assert (len(measured), measured[0]) == (3, advantageous[0])
    assert measured == [schedule for schedule in advantageous if schedule in measured]

    sceptical = search_of(TRANSPOSE, mode="dynamic", threshold=1000)
    sceptical.survey(math.inf)
    assert run(sceptical, lambda _: 1.0) == []


def test_exhaustive_mode_measures_the_whole_of_the_papers_space():
    measured = {
        m.schedule for m in run(search_of(TRANSPOSE, mode="exhaustive", space="looplearner"), lambda _: 1)
    }
    # Two orders; then nothing, two jams, or two levels of three tiles; then nothing, or three unrollings.
    # Distribution has nothing to split until a jam has copied the statement.
    plain = {text for text in measured if "distribute" not in text}
    assert len(plain) == 2 * (1 + 2 + 2 * 3) * 4 - 1
    assert {"unroll(j,8)", "interchange(i,j); tile(j,i,16); unroll(i,2)", "jam(i,4)"} <= plain
    assert any(text.startswith("jam(i,2); distribute(j)") for text in measured)
    for steps in (Schedule.parse(text).steps for text in measured):
        assert {number for step in steps for number in step.numbers} <= {2, 4, 8, 16, 32}


def test_only_the_default_space_can_interchange_a_nest_with_an_accumulator():
    def k_is_moved_out(space):
        shapes = (
            schedule
            for stream in space.by_kind()[:20]
            for _, schedule in zip(range(30), stream, strict=False)
        )
        return any("expand(sum,j); distribute(j); interchange(j.2,k)" in str(schedule) for schedule in shapes)

    assert k_is_moved_out(Space(parse_nest(MATMUL), "default"))
    assert not k_is_moved_out(Space(parse_nest(MATMUL), "looplearner"))
