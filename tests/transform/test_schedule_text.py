"""Users store schedules as text, so the text and the labels in it are a contract."""

import pytest
from support import find, parse_nest

from loopwright.errors import InputError
from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.transform.schedule import MAX_STEPS, STEPS, Schedule, UnknownLoop

EVERY_STEP = (
    "interchange(i,j); reorder(k,i,j#2); tile(i,j,32); tile(i,j,16,512); strip(i.1,64); distribute(i); "
    "expand(sum,j); sink(j); replace(k); reuse(j.rest); jam(i.outer,4); vectorize(j,8); unroll(j.lanes.1,2); "
    "skew(i,j); skew(t,i,2); wavefront(t,8,2); wavefront(t,8,32,256); separate(i.outer); fuse(i,i#2); "
    "split(j,k); peel(i); peel(i,3); interior(x,2); hoist(j); pack(b,i); accumulate(k,16); parallel(i); "
    "lanes(i,8); borders(x); linearise(x,c); specialise(n,x,1); hold(i); skip(i,64); "
    "unfuse(k); privatise(i); privatise(i,j); "
    "absorb(k); coalesce(i,j); static(i); static(i,1); dynamic(i,64); guided(i); threads(i,4)"
)
MATMUL = """\
    void kernel(int n, double a[n][n], double b[n][n], double c[n][n]) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) {
                double sum = 0;
                for (int k = 0; k < n; k++)
                    sum += a[i][k] * b[k][j];
                c[i][j] = sum;
            }
    }"""


def test_every_step_prints_as_it_was_read():
    schedule = Schedule.parse(EVERY_STEP)

    assert str(schedule) == EVERY_STEP
    assert {step.name for step in schedule.steps} == set(STEPS)


@pytest.mark.parametrize(
    "text", ["v1: tile(i,j,8); jam(i,2)", " tile ( i , j , 8 , 8 )\njam(i,+2);", "tile(i,j,8);;jam(i,2)"]
)
def test_spellings_of_one_schedule_are_equal(text):
    assert Schedule.parse(text) == Schedule.parse("tile(i,j,8); jam(i,2)")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("v2: unroll(i,2)", "is version 2; this Loopwright reads version 1"),
        ("twist(i,j)", "unknown step 'twist'; the steps are interchange"),
        ("unroll i", "a schedule looks like"),
        ("unroll(i)", r"write unroll\(LOOP,FACTOR\)"),
        ("unroll(4,i)", r"write unroll\(LOOP,FACTOR\)"),
        ("distribute()", r"write distribute\(LOOP\)"),
        ("interchange(i,i)", r"write interchange\(LOOP,LOOP\)"),
        ("tile(i,j,k,8,8)", "one size a loop"),
        ("fuse(i,4)", r"write fuse\(LOOP,NEXT\)"),
        ("fuse(,i)", r"write fuse\(LOOP,NEXT\)"),
        ("reorder(i,j,i)", "write reorder"),
        ("reorder(i,j,4)", "write reorder"),
        ("reorder(i)", "write reorder"),
        ("wavefront(t,8)", "write wavefront"),
        ("unroll(i,1)", "must lie between 2 and 65536"),
        ("strip(i,-8)", "must lie between 2 and 65536"),
        ("unroll(i,2);" * (MAX_STEPS + 1), "limit of 200 steps"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_bad_input(text, cause):
    with pytest.raises(InputError, match=cause):
        Schedule.parse(text)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("tile(i,j,8)", "i.outer j.outer i j k"),
        ("strip(k,64); strip(k,8)", "i j k.outer k.outer2 k"),
        ("unroll(j,2)", "i j k k.copy j.rest k.rest"),
        ("jam(j,2)", "i j k j.rest k.rest"),
        ("vectorize(j,4)", "i j j.lanes.1 k j.lanes.2 j.lanes.3 j.rest k.rest"),
        ("strip(j,8); sink(j)", "i j.outer j.1 k j.2 j.3"),
        ("strip(j,8); expand(sum,j); distribute(j); interchange(j.2,k)", "i j.outer j.1 k j.2 j.3"),
    ],
)
def test_new_loops_have_stable_labels(text, labels):
    assert tree.labels(Schedule.parse(text).apply(parse_nest(MATMUL)).body) == labels.split()


def test_a_step_on_a_missing_loop_lists_the_loops():
    with pytest.raises(Refusal, match="there is no loop q; the nest has i, j, k"):
        Schedule.parse("unroll(q,2)").apply(parse_nest(MATMUL))


def test_each_step_finds_its_own_nest_in_the_function():
    source = """\
        void kernel(int n, int *a) {
            for (int i = 0; i < n; i++) a[i] = 0;
            for (int i = 0; i < n; i++) a[i] += i;
        }"""
    nests = [found.nest for found in find(source)]

    (changed,) = Schedule.parse("unroll(i#2,2)").apply_to_function(nests)

    assert tree.labels(changed.body) == ["i#2", "i#2.rest"]
    with pytest.raises(UnknownLoop, match="the function has i, i#2"):
        Schedule.parse("unroll(j,2)").apply_to_function(nests)
