"""Decides how timings come out, so that no test depends on the machine or on its load.

Variants are built, checked and run as always. Only the seconds that come back are replaced, by the original's
seconds divided by a speedup. A script maps regular expressions to speedups, and the first that is found in a
variant's source counts. A variant that none matches is as fast as the original.
"""

import json
import os
import re

from loopwright.measure.harness import Harness
from loopwright.measure.toolchain import Toolchain
from loopwright.tuning import inputs, program

ALL_WIN = {"": 4.0}
VARIABLE = "SCRIPTED_TIMINGS"  # hands the script to the commands and servers that a test starts
_REAL = Toolchain.library, Harness.time, Harness.check


def install(script, patch=setattr):
    (build, time, check), sources = _REAL, {}

    def scripted(harness, library):
        source = sources.get(library.digest.partition("#")[0], "")
        found = (speedup for pattern, speedup in script.items() if re.search(pattern, source, re.DOTALL))
        is_original = library.digest == harness._originals["timed"].digest
        return harness.seconds["timed"] / (1.0 if is_original else next(found, 1.0))

    def library(toolchain, source, *rest, **named):
        built = build(toolchain, source, *rest, **named)
        sources[built.digest] = source
        return built

    def timed(harness, library, *rest):
        seconds = time(harness, library, *rest)
        return scripted(harness, library) if "timed" in harness.seconds else seconds

    def checked(harness, library, kind, *rest, **named):
        error = check(harness, library, kind, *rest, **named)
        if kind == "timed" and error is not None:  # a whole call's check is also one of its samples
            harness.checked = scripted(harness, library)
        return error

    patch(Toolchain, "library", library)
    patch(Harness, "time", timed)
    patch(Harness, "check", checked)
    patch(inputs, "closest_build", lambda *_: ("file", None))  # scripted seconds are not the program's
    whole_program = script.get("", 1.0)
    patch(program, "speedup", lambda _before, _after: (whole_program, (whole_program, whole_program)))


def install_inherited():
    if VARIABLE in os.environ:
        install(json.loads(os.environ[VARIABLE]))
