import time
from contextlib import ExitStack, closing

import pytest
from support import request

from loopwright.measure.toolchain import Toolchain
from loopwright.sandbox import Runner
from loopwright.tuning.inputs import Inputs, subjects_of
from loopwright.tuning.opening import open_request


@pytest.fixture
def prepare():
    """Gives a bench for the function's first nest, with its subject and where its inputs came from."""
    with ExitStack() as stack:

        def bench_for(source, **options):
            runner, asked = Runner(), request(source, **{"function": "kernel", "budget": 120, **options})
            opened = open_request(asked, runner)
            toolchain = Toolchain(opened.program.compiler, runner, stack.enter_context(runner.scratch()), 1)
            subjects, _ = subjects_of(opened.found, asked)
            inputs = Inputs(toolchain, opened.program, asked, time.monotonic() + 120)
            inputs.capture(subjects[:1])
            bench, _, origin = inputs.bench(subjects[0], inputs.deadline)
            return stack.enter_context(closing(bench)), subjects[0], origin

        yield bench_for
