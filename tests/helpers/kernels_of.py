"""Kernels from C text, for the tests of translators."""

import textwrap
from pathlib import Path

from loopwright.sandbox import Runner
from loopwright.tuning.candidates.ports.regions import bindings
from loopwright.tuning.load_source import open_request
from loopwright.tuning.request import GPUS, Options, Request
from loopwright.tuning.tasks import tasks_of

APPLICATIONS = Path(__file__).parents[2] / "benchmarks" / "ports"


def request_of(source, **options):
    text = source.read_bytes() if isinstance(source, Path) else textwrap.dedent(source).encode()
    folder = source.parent if isinstance(source, Path) else Path(__file__).parent
    return Request(text, "kernel.c", folder, folder, Options(**options))


def binding_of(source, name="kernel_port", to="mpi", **options):
    """The first nest, or run of nests, of some C text or a file, in the form that a port tries first."""
    request = request_of(source, to=to, **options)
    tasks, _ = tasks_of(open_request(request, Runner()).found, request)
    return next(bindings(min(tasks, key=lambda task: not task.parts), name, to in GPUS))


def kernel_of(source, name="kernel_port", **options):
    return binding_of(source, name, **options).kernel
