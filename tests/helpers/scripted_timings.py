"""Decides how timings come out, so that no test depends on the machine or on its load.

Variants are built, checked and run as always. Only the seconds that come back are replaced, by the original's
seconds divided by a speedup. A script maps regular expressions to speedups, and the first that is found in a
variant's source counts. A variant that none matches is as fast as the original.
"""

import json
import os
import re
from dataclasses import replace
from unittest import mock

from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.harness import Harness
from loopwright.measure.profile import program_runs
from loopwright.measure.reading import Reading
from loopwright.tuning import inputs
from loopwright.tuning.program import whole_program as program
from loopwright.tuning.program.in_function import FunctionRuns

ALL_WIN = {"": 4.0}
VARIABLE = "SCRIPTED_TIMINGS"  # hands the script to the commands and servers that a test starts
_REAL = Toolchain.library, Harness.run, Harness.check, Harness.start
_REAL_IN_CONTEXT = program_runs.ProgramRuns._compare, FunctionRuns.runner, program._Trial._run


def speedup_in(script, source):
    return next((gain for pattern, gain in script.items() if re.search(pattern, source, re.DOTALL)), 1.0)


def install(script, patch=setattr, in_context=None):
    """`in_context` is another script, for timings in the variant's program or function."""
    (build, run, check, start), sources = _REAL, {}

    def scripted(harness, library):
        source = sources.get(library.digest.partition("#")[0], "")
        is_original = library.digest == harness._originals["timed"].digest
        return Reading(harness.seconds["timed"] / (1.0 if is_original else speedup_in(script, source)))

    def library(toolchain, source, *rest, **named):
        built = build(toolchain, source, *rest, **named)
        sources[built.digest] = source
        return built

    def timed(harness, library, *rest):
        reading = run(harness, library, *rest)
        return scripted(harness, library) if "timed" in harness.seconds else reading

    def checked(harness, library, kind, *rest, **named):
        error = check(harness, library, kind, *rest, **named)
        if kind == "timed" and error is not None:  # a whole call's check is also one of its samples
            harness.checked = scripted(harness, library)
        return error

    def started(harness, *rest, **named):
        start(harness, *rest, **named)
        harness.expected = Reading(harness.seconds.get("timed", 0.0))

    patch(Toolchain, "library", library)
    patch(Harness, "run", timed)
    patch(Harness, "check", checked)
    patch(inputs, "closest_build", lambda *_: ("file", None))  # scripted seconds are not the program's
    patch(Harness, "start", started)
    _install_in_context(script if in_context is None else in_context, patch)


def _install_in_context(script, patch):
    """Each build is really run once, so a crash or a failed guard shows as it would."""
    compare, runner, run_whole = _REAL_IN_CONTEXT

    def scripted(reading, rewrite):
        gain = (
            1.0 if rewrite is None or rewrite.text == rewrite.site.text else speedup_in(script, rewrite.text)
        )
        return reading and replace(reading, seconds=1e-3 / gain, waited=0.0)

    def in_program(runs, clocks, claims, allowance):
        def in_turns(original, patched, comparisons, *_):
            for each, claim, old, new in zip(comparisons, claims, original(), patched(), strict=True):
                if old and new:
                    each.before, each.after = [scripted(old, None)] * 5, [scripted(new, claim.rewrite)] * 5

        with mock.patch.object(program_runs, "time_in_turns", in_turns):
            return compare(runs, clocks, claims, allowance)

    def in_function(runs, rewrite, deadline):
        reading = scripted(runner(runs, rewrite, deadline)(deadline), rewrite)
        return lambda _deadline: reading

    def whole_program(trial, transcripts, aside):
        run_whole(trial, transcripts, aside)
        return [Reading(1.0 if aside else 1 / script.get("", 1.0))]

    patch(program_runs.ProgramRuns, "_compare", in_program)
    patch(FunctionRuns, "runner", in_function)
    patch(program._Trial, "_run", whole_program)


def install_inherited():
    if VARIABLE in os.environ:
        install(json.loads(os.environ[VARIABLE]))
