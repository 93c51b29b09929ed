"""A nest from a few lines of C, over arrays that cannot overlap."""

import pytest
from dataflow import assert_same_dataflow
from support import parse_nest

from loopwright.ir.refusal import Refusal
from loopwright.transform.schedule import Schedule

HEAD = """\
float a[99][99], b[99][99], c[99][99][99], v[99], w[99];
int at[99];
void kernel(int n, int m) {
"""


I = "for (int i = 0; i < n; i++)"  # noqa: E741
J = "for (int j = 0; j < m; j++)"
K = "for (int k = 0; k < n; k++)"
OMP = "\n#pragma omp parallel for\n"


def nest_of(body, before="", **options):
    return parse_nest(f"{before}{HEAD}{body}\n}}", **options)


def applied(schedule, body, before="", **options):
    return Schedule.parse(schedule).apply(nest_of(body, before, **options))


def refusal_of(schedule, body, before="", **options):
    """The refusal of the schedule's last step. The steps before it must be legal."""
    *earlier, last = schedule.split(";")
    nest = applied(";".join(earlier), body, before, **options)
    with pytest.raises(Refusal) as refusal:
        Schedule.parse(last).apply(nest)
    return refusal.value


def assert_keeps_dataflow(schedule, body, before=""):
    nest = nest_of(body, before)
    assert_same_dataflow(nest, new := Schedule.parse(schedule).apply(nest))
    return new
