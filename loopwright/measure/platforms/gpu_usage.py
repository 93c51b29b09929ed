"""What the READMEs of OpenCL and CUDA ports both say."""

import textwrap
from collections.abc import Sequence

from loopwright.backends.design import Design
from loopwright.measure.platforms.base import Platform

_USAGE = """\
With CMake, add this folder as a subdirectory, and link the library that `CMakeLists.txt` names.

Transfers are usually most of a call. Between `{prefix}_data_begin` and `{prefix}_data_end`, an array stays
on the device from one ported function to the next; `lw_data.h` says how. If your arrays are on the device
already, call the entry point that {headers} declares instead, which copies nothing."""


def usage(platform: Platform, designs: Sequence[Design]) -> str:
    headers = " or ".join(f"`{design.kernel.name}_on_device.h`" for design in designs)
    paragraphs = _USAGE.format(prefix=platform.data_prefix, headers=headers).split("\n\n")
    return "".join(f"\n{textwrap.fill(paragraph, 110)}\n" for paragraph in paragraphs)
