"""The designs for a kernel: the plans that trade area for time, by the model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, product
from typing import get_args

from loopwright.backends.design import Design
from loopwright.backends.hls.code import top_file, top_name
from loopwright.backends.hls.companions import bench_file, entry_file, limits, vitis_script
from loopwright.backends.hls.copies import Copies, Policy
from loopwright.backends.hls.estimate import Estimate, estimate
from loopwright.backends.hls.loops import loops_to_pipeline, turn
from loopwright.backends.hls.plan import Pipeline, Plan, banks_for
from loopwright.backends.kernel_nodes import trips_of
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol

_SPANS = (0, 16, 64, 256)  # assignments that the loops within a pipeline may unroll to
_FACTORS = (1, 2, 4, 8)
_MOST_USES = 1024  # in one turn of a pipeline; synthesis would take hours with more
_MOST = 6
_GAIN = 1.1  # that a larger design must bring
_NARROW = 1.25  # and one that holds a whole array, since far fewer calls then fit its buffers


@dataclass(frozen=True, slots=True)
class Priced:
    plan: Plan
    estimate: Estimate

    @property
    def cost(self) -> float:
        narrow = any(copy.loop is None and copy.length.constant is None for copy in self.plan.copies)
        return self.estimate.cycles * (_NARROW if narrow else 1)


def plans(kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterator[Priced]:
    """Every plan with its estimate, the plainest first."""
    trips = trips_of(kernel, sizes)
    copies, seen = Copies(kernel, sizes, trips), set[str]()
    walked = ir.walk(kernel.body)
    places = {n.label: (n, tuple(a.label for a in around)) for n, around in walked if isinstance(n, ir.For)}

    @cache
    def pipeline(label: str, factor: int) -> Pipeline:
        loop, around = places[label]
        if factor > 1:
            short = trips[label][1] < factor or factor * len(pipeline(label, 1).uses) > _MOST_USES
            if short or not loop.parallel:
                return pipeline(label, 1)
        return Pipeline(loop, around, factor, turn(loop, factor))

    shapes = [[loop.label for loop in loops_to_pipeline(kernel.body, span)] for span in _SPANS]
    policies: tuple[Policy, ...] = get_args(Policy)
    for labels, factor, policy in chain(
        product([list[str]()], [1], policies[:1]), product(shapes, _FACTORS, policies)
    ):
        pipelines = {label: pipeline(label, factor) for label in labels}
        plan = Plan(kernel, sizes, trips, pipelines, copies.chosen(policy, pipelines), {})
        if plan.schedule not in seen:
            seen.add(plan.schedule)
            plan = replace(plan, banks=banks_for(plan))
            yield Priced(plan, estimate(plan, copies))


def designs(kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterator[Design]:
    """The fastest design that fits, then ever smaller ones; and last one that is faster but too large."""
    front: list[Priced] = []
    for each in sorted(
        filter(_is_fed, plans(kernel, sizes)), key=lambda each: (each.estimate.share, each.cost)
    ):
        if not front or each.cost * _GAIN < front[-1].cost:
            front.append(each)
    fitting = [each for each in reversed(front) if each.estimate.share <= 1]
    return map(design, [*fitting[:-1][: _MOST - 2], *fitting[-1:], *front[len(fitting) :][:1]])


def _is_fed(priced: Priced) -> bool:
    """False where unrolling is pointless, since no pipeline starts more than one iteration a cycle."""
    unrolled = [(label, each.factor) for label, each in priced.plan.pipelines.items() if each.factor > 1]
    return not unrolled or any(priced.estimate.intervals[label] < factor for label, factor in unrolled)


def design(priced: Priced) -> Design:
    plan, kernel = priced.plan, priced.plan.kernel
    files = {
        f"{kernel.name}.c": entry_file(plan),
        f"{top_name(kernel)}.c": top_file(plan, priced.estimate.intervals),
        f"{kernel.name}_bench.c": bench_file(plan),
        f"{kernel.name}.tcl": vitis_script(kernel),
    }
    objects = f"{kernel.name}.o", f"{top_name(kernel)}.o"
    return Design(kernel, plan.schedule, files, objects, _reason(plan), priced)


def _reason(plan: Plan) -> str:
    parts = [
        f"{label} is pipelined" + (f", {each.factor} iterations at a time" if each.factor > 1 else "")
        for label, each in plan.pipelines.items()
    ] or ["nothing is pipelined"]
    kept = dict.fromkeys(f"{'a window' if copy.loop else 'all'} of {copy.array.name}" for copy in plan.copies)
    if kept:
        parts.append(f"the chip holds {', '.join(kept)}")
    most = [f"{length.replace('(long)', '')} > {count}" for length, count in limits(plan).items()]
    if most:
        parts.append(f"the original runs where {' or '.join(most)}")
    return "; ".join(parts)
