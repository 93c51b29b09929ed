"""A search starts from what won on a similar nest, whoever submitted that."""

import pytest
import scripted_tuner
from support import parse_nest, request

from loopwright.search.structural_hash import StructuralHash
from loopwright.service.jobs.local import run_locally
from loopwright.transform.schedule import Schedule
from loopwright.tuning.observer import Observer

pytestmark = pytest.mark.usefixtures("home")


def columns(outer, inner, array):
    return f"""
        void kernel(int n, float *{array}) {{
            for (int {outer} = 0; {outer} < n; {outer}++)
                for (int {inner} = 0; {inner} < n; {inner}++)
                    {array}[{inner} * n + {outer}] *= 0.5f;
        }}"""


class Enough(Exception):
    pass


class First(Observer):
    def measured(self, measurement):
        raise Enough(measurement.schedule)


def test_the_first_variant_measured_is_the_winner_of_a_similar_nest():
    def winning_oddly(given, runner, observer, recorded, peers):
        hashed = StructuralHash(parse_nest(columns("j", "i", "secret")))
        observer.won(hashed.digest, hashed.anonymous(Schedule.parse("strip(i,77); unroll(i,7)")))
        return scripted_tuner.tune(given, runner, observer, recorded, peers)

    run_locally(request(columns("j", "i", "secret")), Observer(), tuner=winning_oddly)

    with pytest.raises(Enough, match=r"^strip\(y,77\); unroll\(y,7\)$"):
        run_locally(request(columns("x", "y", "pixels"), budget=120, args={"n": 300}), First())
