"""Area and clock on one iCE40, from Yosys and nextpnr."""

import re
from dataclasses import dataclass
from pathlib import Path

from loopwright.backends.verilog.benches import rows_of
from loopwright.backends.verilog.circuit import Circuit
from loopwright.measure.build.toolchain import read_regular
from loopwright.sandbox import Limits, Runner

PART, PART_FLAGS = "iCE40 HX8K", "--hx8k --package ct256"
CELLS, BLOCK_RAMS = 7680, 32
_RESOURCES = {"ICESTORM_LC": "logic cells", "ICESTORM_RAM": "block RAMs"}
_USE = re.compile(r"^Info:\s+(\w+):\s+(\d+)/\s*(\d+)\s+\d+%", re.MULTILINE)
_CLOCK = re.compile(r"Max frequency for clock .*: ([\d.]+) MHz")
_ERROR = re.compile(r"^.*ERROR: *(.+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Synthesis:
    area: dict[str, int] | None = None
    fits: bool | None = None
    clock_mhz: float | None = None  # None where it was not routed
    failure: str | None = None
    timed_out: bool = False


def synthesise(runner: Runner, folder: Path, name: str, seconds: float) -> Synthesis:
    """Runs Yosys and nextpnr through the folder's own Makefile."""
    settings = {"MAKEFLAGS": "", "LC_ALL": "C", "TMPDIR": str(folder)}
    outcome = runner.run(["make", "-s", f"{name}.asc"], cwd=folder, limits=Limits(seconds), env=settings)
    try:
        log = read_regular(folder / f"{name}.log", 1 << 24).decode(errors="replace")
    except OSError:
        log = ""
    used = {kind: (int(count), int(most)) for kind, count, most in _USE.findall(log)}
    area = {plain: used[kind][0] for kind, plain in _RESOURCES.items() if kind in used} or None
    if any(count > most for count, most in used.values()):
        return Synthesis(area, fits=False)
    if outcome.status == "ok" and area and (clocks := _CLOCK.findall(log)):
        return Synthesis(area, True, float(clocks[-1]))  # the last is after routing
    if outcome.status == "timeout":
        return Synthesis(area, failure=f"synthesis {outcome.describe()}", timed_out=True)
    said = _ERROR.findall(f"{outcome.stderr.decode(errors='replace')}\n{log}")
    why = "nextpnr gave no clock" if outcome.status == "ok" else outcome.complaint().splitlines()[0]
    return Synthesis(area, failure=f"synthesis failed: {(said[0] if said else why)[:200]}")


def rough_area(circuit: Circuit) -> tuple[int, int]:
    """Estimates logic cells and block RAMs, only to decide what is synthesised first."""
    cells, rams = 1.2 * sum(circuit.registers.values()), 0
    for plan in circuit.plans:
        cells += 0.5 * plan.flip_flops()
        for value, bits in plan.widths.items():
            operands = [plan.widths[operand] for operand in value.operands]
            if value.operator in ("*", "/"):
                cells += (1.2 if value.operator == "*" else 4) * operands[0] * operands[1]
            elif value.operator in ("<<", ">>"):
                cells += bits * operands[1] * (value.operands[1].constant is None)
            elif value.operator in ("+", "-", "?", "<", "&", "|", "^"):
                cells += max(bits, *operands)
    for ports in circuit.ports:
        banks, bits = max(ports.readers, 1) << ports.bank_bits, ports.memory.span.bits
        rows = ports.address_bits - ports.bank_bits if ports.memory.local else rows_of(ports)
        rams += banks * max(-(-bits // 16), bits << rows >> 12) * (rows > 2)
        cells += banks * (8 + bits * ports.bank_bits)
    return int(cells), rams
