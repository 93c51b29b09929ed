"""The integer applications as Verilog: iterations a cycle, cycles, area and clock, unrolled and not.

    python benchmarks/verilog.py [APPLICATION...] [--unroll N] [--no-synthesis]

Cycles are simulated, and every run is compared with the C. The steady rate is the iterations that a longer
innermost loop adds, over the cycles that it adds. Area and clock are nextpnr's; none depends on this machine.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

from kernels_of import APPLICATIONS, kernel_of
from verilog_rig import Rig

from loopwright.backends.verilog.circuit import Settings
from loopwright.measure.platforms import ice40
from loopwright.sandbox import Runner

_SYNTHESIS_SECONDS = 900


@dataclass(frozen=True)
class Case:
    file: str
    sizes: dict[str, int]
    longer: dict[str, int]  # the size that changes for the second run
    iterations: Callable[..., int]  # of its innermost loops


CASES = {
    "dot": Case("dot.c", {"n": 256}, {"n": 512}, lambda n: n),
    "split_channels": Case("split_channels.c", {"count": 256}, {"count": 512}, lambda count: count),
    "threshold": Case(
        "threshold.c",
        {"in_height": 16, "in_width": 16},
        {"in_width": 32},
        lambda in_height, in_width: in_height * in_width,
    ),
    "sobel": Case(
        "sobel.c",
        {"height": 18, "width": 18},
        {"width": 34},
        lambda height, width: (height - 2) * (width - 2),
    ),
    "compress": Case(
        "compress.c", {"rows": 1, "columns": 1}, {"columns": 2}, lambda rows, columns: 1024 * rows * columns
    ),
    "convolve": Case(
        "integer/convolve.c",
        {"height": 8, "width": 12},
        {"width": 20},
        lambda height, width: 25 * (height - 4) * (width - 4),
    ),
    "multiply": Case(
        "integer/multiply.c",
        {"rows": 8, "columns": 8, "depth": 8},
        {"depth": 16},
        lambda rows, columns, depth: rows * columns * depth,
    ),
    "diffuse": Case(
        "integer/diffuse.c",
        {"steps": 2, "rows": 10, "columns": 18},
        {"columns": 34},
        lambda steps, rows, columns: 2 * steps * (rows - 2) * (columns - 2),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("applications", nargs="*", help=f"of {', '.join(CASES)}")
    parser.add_argument("--unroll", type=int, default=4, choices=(2, 4, 8))
    parser.add_argument("--no-synthesis", action="store_true", help="only simulate, which takes seconds")
    given = parser.parse_args()
    if unknown := set(given.applications) - CASES.keys():
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    kernels = {name: kernel_of(APPLICATIONS / CASES[name].file) for name in given.applications or CASES}
    wanted = {
        (name, by): (kernel, Settings(by)) for name, kernel in kernels.items() for by in (1, given.unroll)
    }
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        rig = Rig(Path(scratch), wanted)
        syntheses = {
            key: pool.submit(ice40.synthesise, Runner(), Path(scratch), made.kernel.name, _SYNTHESIS_SECONDS)
            for key, made in rig.designs.items()
            if not given.no_synthesis
        }
        print(f"Simulated by Icarus Verilog; area and clock estimated for an {ice40.PART}.\n")
        print("| Application | Unrolled | Iterations | Cycles | Steady rate | Cells | RAMs | MHz | µs |")
        print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
        for key in wanted:
            case = CASES[key[0]]
            runs = case.sizes, case.sizes | case.longer
            (work, more), (cycles, longer) = (
                [case.iterations(**r) for r in runs],
                [rig.cycles(key, r) for r in runs],
            )
            found = syntheses[key].result() if syntheses else ice40.Synthesis()
            cells = [*key, work, cycles, f"{(more - work) / (longer - cycles):.2f}"]
            cells += found.area.values() if found.area else ["", ""]
            if found.clock_mhz:
                cells += [f"{found.clock_mhz:.1f}", f"{cycles / found.clock_mhz:.2f}"]
            else:
                cells += [found.failure or ("does not fit" if found.fits is False else ""), ""]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
