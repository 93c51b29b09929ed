"""What tests of several layers share: reading C, rewriting it, and comparing programs."""

import subprocess
import textwrap
from pathlib import Path

from loopwright.backends.c.guards import without_cost_limits
from loopwright.sandbox import Runner
from loopwright.tuning import variants
from loopwright.tuning.load_source import open_request
from loopwright.tuning.request import Options, Request

CASES = Path(__file__).parents[1] / "cases"
CHECKED = ["gcc", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-ffp-contract=off"]


def request(source, **options):
    data = source if isinstance(source, bytes) else textwrap.dedent(source).encode()
    return Request(data, "test.c", CASES / "kernels", Path.cwd(), Options(**options))


def find(source, **options):
    """Every loop that is reported, with its nest or its refusals."""
    return open_request(request(source, **options), Runner()).found


def parse_nest(source, **options):
    (nest,) = [found.nest for found in find(source, **options) if found.nest]
    return nest


def rewrite(source, schedule, **options):
    """The whole file after a schedule."""
    return variants.apply(request(source, **options), Runner(), schedule)[0]


def output_of(source, folder, *flags, compiler=CHECKED, cost_limits=False):
    """What the program prints, under the sanitizers. Small sizes pass guards, unless `cost_limits`."""
    file, binary = folder / "program.c", folder / "program"
    text = (source if isinstance(source, bytes) else textwrap.dedent(source).encode()).decode("latin-1")
    file.write_bytes((text if cost_limits else without_cost_limits(text)).encode("latin-1"))
    command = [*compiler, *flags, "-I", CASES / "kernels", file, "-lm", "-o", binary]
    built = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert built.returncode == 0, built.stderr
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    ran = subprocess.run([binary], capture_output=True, text=True, env=environment, timeout=60, check=False)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout
