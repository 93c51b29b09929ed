"""Each term of the cost model, on a nest where it alone decides."""

from support import parse_nest
from test_search import MATMUL, TARGET, TRANSPOSE

from loopwright.measure.inputs.sizes import Values
from loopwright.model.analytic import AnalyticRanker
from loopwright.transform.schedule import Schedule


def judged(source, schedule, size=2000):
    nest = parse_nest(source)
    ranker, rewritten = AnalyticRanker(nest, Values({}, size), TARGET), Schedule.parse(schedule).apply(nest)
    return ranker.speedup(ranker.estimate(rewritten)), " ".join(ranker.reasons(rewritten))


def walk(first, second):
    return f"""void kernel(int n, float a[n][n]) {{
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[{first}][{second}] *= 2;
    }}"""


def test_strides():
    gain, why = judged(walk("j", "i"), "interchange(i,j)")
    assert gain > 3
    assert "reads memory in order" in why
    assert judged(walk("i", "j"), "interchange(i,j)")[0] < 1 / 3


def test_tiles_pay_only_where_the_data_outgrows_the_cache():
    gain, why = judged(TRANSPOSE, "tile(i,j,32)", size=8000)
    assert gain > 1.3
    assert "still in the cache" in why
    assert judged(TRANSPOSE, "tile(i,j,32)", size=40)[0] <= 1


def test_a_chain_of_additions_is_hidden_by_jamming():
    gain, why = judged(
        """void kernel(int n, const float *restrict a, const float *restrict x, float *restrict y) {
            for (int i = 0; i < n; i++) {
                float sum = 0;
                for (int j = 0; j < n; j++) sum += a[i * n + j] * x[j];
                y[i] = sum;
            }
        }""",
        "jam(i,4)",
        size=300,
    )
    assert gain > 2
    assert "side by side" in why


def test_vectors():
    gain, why = judged(MATMUL, "strip(j,256); sink(j)", size=100)
    assert gain > 2
    assert "vector instructions" in why


def test_a_recurrence_gains_nothing_from_unrolling():
    source = "void kernel(int n, float *a) { for (int i = 1; i < n; i++) a[i] = a[i - 1] * 0.5f + 1; }"
    assert judged(source, "unroll(i,4)")[0] < 1.05
