import time
from contextlib import ExitStack, closing

import pytest
from support import request

from loopwright.measure.build.toolchain import Toolchain
from loopwright.sandbox import Runner
from loopwright.tuning.inputs import Inputs
from loopwright.tuning.load_source import open_request
from loopwright.tuning.program.capturing import Capturer
from loopwright.tuning.tasks import tasks_of


@pytest.fixture
def prepare():
    """Gives a bench for the function's first nest, with its task and where its inputs came from."""
    with ExitStack() as stack:

        def bench_for(source, **options):
            runner, asked = Runner(), request(source, **{"function": "kernel", "budget": 120, **options})
            opened = open_request(asked, runner)
            toolchain = Toolchain(opened.program.compiler, runner, stack.enter_context(runner.scratch()), 1)
            tasks, _ = tasks_of(opened.found, asked)
            capturer = Capturer(toolchain, opened.program, asked, time.monotonic() + 120)
            capturer.capture(tasks[:1])
            prepared = Inputs(toolchain, tasks[0], capturer.deadline).choose(asked.options.seconds)
            return stack.enter_context(closing(prepared.bench)), tasks[0], prepared.origin

        yield bench_for
