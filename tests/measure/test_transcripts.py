"""A coarse timing that happens to repeat in the original's runs is still not one of its results."""

import pytest

from loopwright.measure.check.transcripts import Transcript, difference


@pytest.mark.parametrize(
    ("line", "is_timing"),
    [
        ("took {} ms", True),
        ("achieved tok/s: {}", True),
        ("time (ms) = {}", True),
        ("s = {}", False),
        ("time = {}", False),
        ("steps: {}", False),
    ],
)
def test_only_a_number_with_a_unit_of_time_may_change(line, is_timing):
    before, after = (Transcript("exited", {"stderr": [line.format(number)]}, 1.0) for number in (40.0, 65.5))

    assert (difference([before, before], after) is None) == is_timing
    assert difference([before, before], after, exactly=True)
