"""Names the kernel that a nest becomes, and gives the forms that it can take."""

import re
from collections.abc import Iterator
from contextlib import suppress

from loopwright.analysis.kernels import bind
from loopwright.backends.c.typed_code import Dialect, prototype
from loopwright.backends.host.call import call_site
from loopwright.ir import tree
from loopwright.ir.binding import Binding
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal, differs_between_builds, in_build
from loopwright.ir.typed_code import loops
from loopwright.transform.loops.distribute import Distribute
from loopwright.transform.outer_parallelism import expose_parallelism
from loopwright.transform.schedule import apply_step
from loopwright.tuning.tasks import TuningTask


def entry_name(task: TuningTask, platform: str, taken: set[str]) -> str:
    """Chooses a name for the kernel that is not in `taken`, and adds it there."""
    stem = f"{re.sub(r'[^A-Za-z0-9_]', '_', task.found.function).strip('_') or 'loop'}_{platform}"
    name, number = stem, 1
    while name in taken or name in task.nest.site.taken:
        number += 1
        name = f"{stem}{number}"
    taken.add(name)
    return name


def bindings(task: TuningTask, name: str, for_gpu: bool = False) -> Iterator[Binding]:
    """The nest with its parallel loops brought outward, and then as it was written. Raises Refusal."""
    written = _bound_for_every_build(task.nest, name, "", for_gpu)
    if task.found.for_gpu:  # a step could part a pointer that data has moved from its uses
        yield written
        return
    steps, nest = expose_parallelism(task.nest)
    if steps.steps:
        with suppress(Refusal):
            yield _bound_for_every_build(nest, name, str(steps), for_gpu)
    if for_gpu and not any(loop.parallel for loop in loops(written.kernel.body)):
        # A statement that sets the border of each row stands in the way of a wavefront.
        for loop in (loop for loop in tree.loops(task.nest.body) if loop.body[1:]):
            with suppress(Refusal):
                step = Distribute(loop.label)
                split = _bound_for_every_build(apply_step(step, task.nest), name, str(step), for_gpu)
                if split.kernel.steps != str(step):
                    written = split
    yield written


def _bound_for_every_build(nest: Nest, name: str, steps: str, for_gpu: bool) -> Binding:
    """A kernel has its types and constants spelled out, so it serves only builds that agree on them."""
    binding = bind(nest, name, steps, for_gpu)
    for build, other in nest.other_builds:
        with in_build(build):
            if _as_text(bind(other, name, steps, for_gpu)) != _as_text(binding):
                raise differs_between_builds(nest.site.line)
    return binding


def _as_text(binding: Binding) -> tuple[object, ...]:
    kernel = binding.kernel
    extents = [(array.low.key, array.high.key) for array in kernel.arrays]
    parallel = [loop.parallel for loop in loops(kernel.body)]
    body = Dialect().block(kernel.body, kernel.locals)
    return call_site(binding).text, prototype(kernel), body, extents, parallel
