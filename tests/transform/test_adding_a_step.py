"""A new step needs its class and its registration, and nothing else."""

import inspect
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import pytest
from comparing import same_output
from support import parse_nest

from loopwright.errors import InputError
from loopwright.ir import tree
from loopwright.ir.ranges import Range
from loopwright.search.space import Space
from loopwright.transform.schedule import STEPS, Schedule
from loopwright.transform.step import DependenceViolation, LoopStep
from loopwright.transform.vector.jam import Jam

SOURCE = """
    void kernel(int n, int *restrict a) {
        for (int i = 1; i < n; i++)
            a[i] = a[i - LAG] + i;
    }
    int main(void) { int a[9] = {1}; kernel(9, a); printf("%d %d", a[1], a[8]); }"""


@dataclass(frozen=True, slots=True)
class Reverse(LoopStep):
    """for i up: S  ->  for i down: S. It is legal if the loop carries no dependence."""

    name: ClassVar[str] = "reverse"
    usage: ClassVar[str] = "reverse(LOOP)"
    stage: ClassVar[str] = "order"

    @classmethod
    def proposals(cls, loop):
        yield cls(loop.label)

    def apply(self, nest):
        loop, around = self.affine_loop(nest, self.loop)
        nest = self.check_dependences(nest, loop, around, lambda dependence: dependence.carried)
        old = loop.range.tight
        backward = Range(loop.var, old.last, old.first, -old.step)
        return tree.splice(nest, loop.label, [replace(loop, range=backward, header=None)])


def test_a_registered_step_is_parsed_checked_printed_and_searched(monkeypatch, tmp_path):
    monkeypatch.setitem(STEPS, Reverse.name, Reverse)
    free, chained = (SOURCE.replace("LAG", lag) for lag in "01")

    assert "i--" in same_output(tmp_path, free, "reverse(i)")
    assert "reverse(i)" in map(str, Space(parse_nest(free), "default").everything())
    with pytest.raises(DependenceViolation, match="cannot reverse i: the flow dependence"):
        Schedule.parse("reverse(i)").apply(parse_nest(chained))
    with pytest.raises(InputError, match=r"write reverse\(LOOP\)"):
        Schedule.parse("reverse(i,2)")


def test_the_manual_shows_jam_as_it_is():
    assert inspect.getsource(Jam) in (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
