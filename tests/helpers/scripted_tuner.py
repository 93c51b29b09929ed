"""A tuner whose course is picked by the job's `function`, for tests that need control of it."""

import math
from dataclasses import replace
from types import SimpleNamespace

from loopwright.errors import InputError
from loopwright.sandbox import Limits
from loopwright.tuning.result import Candidate, Figures, LoopReport, Measurement, Result, Target

MACHINE = Target("Test CPU", "x86_64", 2, (32768, 524288), 32, "gcc", "12.2.0", "-O3", "znver3")
MODEST = Measurement(
    "kernel", 3, "i", "unroll(i,2)", "verified", 1.1, 1.2, (1.1, 1.3), 0.0, None, (0.5, 0.6), (0.6, 0.7), 7
)
BEST = replace(MODEST, schedule="interchange(i,j)", speedup=4.0, interval=(3.9, 4.1))
INEXACT = replace(MODEST, schedule="tile(i,j,8)", status="inexact", speedup=9.0, max_error=math.inf)
CIRCUIT = Figures("simulated", "iCE40", 1e-6, None, 80, 80.0, {"cells": 279, "RAMs": 2}, True, "by Icarus")
UNMEASURED = LoopReport("kernel", 3, "i", reason="it crashes", seconds=0.5, remedy="give inputs with --run")
FOLDER = {"Makefile": b"all:\n", "check/check.c": b"caf\xe9"}


def port(request, runner, observer, recorded):
    hanging = request.options.function == "hang_once" and not (request.cwd.parents[1] / "hung").exists()
    schedule = "to(verilog); unroll(i,4)"
    if not recorded:
        observer.measured(Measurement("kernel", 3, "i", schedule, "verified", None, figures=CIRCUIT))
        observer.measured(Measurement("kernel", 3, "i", "to(hls)", "untested", None, detail="never compiled"))
    observer.won("any nest", schedule)
    observer.sampled(("kernel", 3, "i"), SimpleNamespace(to_json=lambda: {"speedups": [2.0]}))
    observer.progressed(0.5, "measuring")
    if hanging:
        (request.cwd.parents[1] / "hung").touch()
        runner.run(["sleep", "60"], cwd=request.cwd, limits=Limits(60))
    design = Candidate(1, schedule, None, None, None, "verified", "assumed", 0.0, figures=CIRCUIT)
    loop = LoopReport("kernel", 3, "i", (), (design,), schedule, reason="it is pipelined", platform="verilog")
    loop = replace(loop, seconds=0.5, assumed=("rows do not overlap",))
    return Result(None, "", (loop,), MACHINE, request.source, (f"{len(recorded)} recorded",), None, FOLDER)


def tune(request, runner, observer, recorded, peers=None):
    course = request.options.function
    observer.started(MACHINE)
    if request.options.to:
        return port(request, runner, observer, recorded)
    if course == "reject":
        raise InputError("unexpected 'caf\udce9'", request.name, 3)
    if course == "fault":
        raise ZeroDivisionError("division by zero")
    if course == "interrupt":
        raise KeyboardInterrupt

    if course == "no_inputs":
        return Result(None, "", (UNMEASURED,), MACHINE, request.source)

    fresh = [each for each in (MODEST, BEST, INEXACT) if each not in recorded]
    for measurement in fresh:
        observer.measured(measurement)
    observer.progressed(0.5, "measuring")
    if course == "hang" or (course == "hang_once" and not recorded):
        runner.run(["sleep", "60"], cwd=request.cwd, limits=Limits(60))
    observer.measured(replace(BEST, confirmation=True))

    notes = [f"{len(fresh)} measured", f"confined: {runner.confined}"]
    if course == "list_files":
        listing = runner.run(["grep", "-ar", "", "."], cwd=request.cwd, limits=Limits(30)).stdout
        notes = [
            str(request.folder.relative_to(request.cwd)),
            *sorted(listing.decode(errors="surrogateescape").splitlines()),
        ]
    loop = LoopReport("kernel", 3, "i", recommended=BEST.schedule, speedup=4.0, confirmed_in="function")
    patch = "-" + request.source.decode(errors="surrogateescape")
    return Result(4.0, patch, (loop,), MACHINE, request.source + b"/* tuned */", tuple(notes))
