"""Writes the README of a port's folder."""

import textwrap
from collections.abc import Sequence

from loopwright.measure.platforms.base import Platform
from loopwright.measure.platforms.port_folder import Host, pausing_functions
from loopwright.tuning.candidates.ports.outcome import Ported, verdict
from loopwright.tuning.result import Preparation

_OPENING = """\
# {name}, ported to {platform}

{verdict}

`{name}` has the same functions as before. Each ported loop checks its arguments first, and runs the original
where the port does not cover them. The port was made for the macros and types of one build, so port the file
again after changing those, or the loop.

    make          # builds the objects to link with your program
    make check    # compares each loop with its original on random data, and prints both times
"""


def readme(
    host: Host, ported: Sequence[Ported], platform: Platform, preparations: Sequence[Preparation]
) -> bytes:
    said = " ".join(verdict(ported)) or "It was not timed, so whether it is faster is not known."
    parts = [_OPENING.format(name=host.name, platform=platform.name, verdict=textwrap.fill(said, 110))]
    designs = [each.region.design for each in ported if each.region and each.region.design]
    parts += [f"{text.strip()}\n"] if (text := platform.explain(designs)) else []
    if platform.data_prefix and host.whole:
        names = ", ".join(dict.fromkeys(f"`{each.report.function}`" for each in ported))
        text = f"The ported functions are {names}. To arrays on the device, all others are host code."
        parts.append(textwrap.fill(text, 110) + "\n")
    for access in pausing_functions(host, [each.region for each in ported if each.region], platform):
        text = f"`{access.function}` cannot leave arrays on the device, since {access.reason}. "
        if access.brace is None:
            text += "A macro starts its body, so do not call it between begin and end calls."
        else:
            text += "Between begin and end calls it fetches them all first, and then copies its own as usual."
        parts.append(textwrap.fill(text, 110) + "\n")
    for own in (own for own in preparations if own.applied):
        cost = f" Those steps alone take it to {own.slowdown:.2f} times its time." if own.slowdown else ""
        text = (
            f"`{own.function}` was first changed by `{own.schedule}`; {own.check}.{cost}"
            " What `make check` times as its original, and what runs where the port does not, "
            "is the changed loop."
        )
        parts.append(textwrap.fill(text, 110) + "\n")
    for each in ported:
        report, best = each.report, each.report.candidates[0]
        assert each.region is not None
        allowed = each.region.tolerance
        lines = [
            f"Schedule: `{report.recommended}`; {report.reason}.",
            f"Outputs must agree within {allowed:g} of the largest result nearby."
            if allowed
            else "Outputs must agree bit for bit.",
            *([f"It was {best.detail}."] if best.status == "untested" else [f"Inputs: {report.inputs}."]),
            *(f"It assumes that {assumption}." for assumption in report.assumed),
        ]
        listed = (textwrap.fill(f"- {line}", 110, subsequent_indent="  ") for line in lines)
        heading = f"## {each.region.name}: line {report.line} of `{report.function}`\n"
        parts.append("\n".join([heading, *listed, ""]))
    return "\n".join(parts).encode(errors="surrogateescape")


def umbrella(platforms: Sequence[str]) -> dict[str, bytes]:
    """The top-level Makefile and README for a target with several flows, each in a folder of its own."""
    steps = "".join(f"\t$(MAKE) -C {name} $@\n" for name in platforms)
    listed = "".join(f"- [{name}]({name}/README.md)\n" for name in platforms)
    return {
        "Makefile": f".PHONY: all check clean\nall check clean:\n{steps}".encode(),
        "README.md": f"# Ported loops\n\n`make check` checks each flow's folder:\n\n{listed}".encode(),
    }
