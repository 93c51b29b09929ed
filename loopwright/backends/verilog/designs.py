"""The circuits worth trying for a kernel, from small to fast."""

from collections.abc import Iterator, Mapping

from loopwright.backends.design import Design, runtime_file
from loopwright.backends.verilog.benches import testbench, top_level
from loopwright.backends.verilog.circuit import Circuit, Settings, build
from loopwright.backends.verilog.entry import entry_point
from loopwright.backends.verilog.limits import Limits, check_buildable
from loopwright.backends.verilog.module import module
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol

# The order spreads them out, since a short budget tries only the first few.
_SETTINGS = (
    Settings(),
    Settings(unroll=4),
    Settings(expand=1),
    Settings(unroll=2),
    Settings(unroll=8, reuse=True),
    Settings(expand=2, reuse=True),
    Settings(reuse=True),
    Settings(narrow=True),
    Settings(unroll=2, expand=1),
)
_SHARED = ("lw_parts.v", "lw_simulator.c", "lw_simulator.h")


def designs(kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterator[Design]:
    """The circuits to try, without settings that change nothing. Raises Refusal."""
    seen = set()
    for settings in _SETTINGS:
        made = design(kernel, sizes, settings)
        blocks = ((plan.block, plan.interval) for plan in circuit_of(made).loops)
        if (key := tuple((b.title, b.unroll, b.lead, interval) for b, interval in blocks)) not in seen:
            seen.add(key)
            yield made


def design(kernel: Kernel, sizes: Mapping[Symbol, int], settings: Settings) -> Design:
    check_buildable(kernel)
    circuit, name = build(kernel, Limits(kernel, sizes), settings), kernel.name
    steps = [f"expand({','.join(circuit.expanded)})"] if circuit.expanded else []
    if settings.unroll > 1:
        steps.append(f"unroll({settings.unroll})")
    if settings.narrow:
        steps.append("ports(1)")
    if any(plan.block.lead for plan in circuit.loops):
        steps.append("reuse")
    reason = _reason(circuit)
    files = {
        f"{name}.v": module(circuit, reason),
        f"{name}_bench.sv": testbench(circuit),
        f"{name}_top.v": top_level(circuit),
        f"{name}.c": entry_point(circuit),
        **{shared: runtime_file(shared) for shared in _SHARED},
    }
    objects = (f"{name}.o", "lw_simulator.o")
    return Design(kernel, "; ".join([*steps, "pipeline"]), files, objects, reason, circuit)


def circuit_of(made: Design) -> Circuit:
    assert isinstance(made.settings, Circuit)
    return made.settings


def _reason(circuit: Circuit) -> str:
    rates = dict.fromkeys((plan.block.unroll, plan.interval) for plan in circuit.loops)
    said = " or ".join(_rate(*each) for each in rates)
    count = len(circuit.loops)
    subject = "its pipeline starts" if count == 1 else f"each of its {count} pipelines starts"
    written = f", with loops {', '.join(circuit.expanded)} written out" if circuit.expanded else ""
    return f"{subject} {said}{written}" if count else "it is one run of statements"


def _rate(unroll: int, interval: int) -> str:
    iterations = f"{unroll} iterations" if unroll > 1 else "1 iteration"
    return f"{iterations} every {interval} cycles" if interval > 1 else f"{iterations} a cycle"
