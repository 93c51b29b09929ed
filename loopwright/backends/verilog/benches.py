"""What surrounds a module: a testbench for simulation, and a top level for synthesis."""

from loopwright.backends.verilog.circuit import Circuit, Ports
from loopwright.backends.verilog.text import (
    Names,
    compound,
    declared,
    indented,
    listed,
    memory_instance,
    piece,
)

ROW_BITS = 8  # a bank of the top level's memories has 256 elements, as one block RAM does

_BENCH = """\
// Runs {name} once, for lw_simulator.c. In hexadecimal, standard input has the most cycles allowed, the
// scalars, and each array's length and elements; standard output gets the cycles and the written arrays.
// A read beyond an array, or of an element that is being written, gives X, and X must reach no output.
module {name}_bench;
    reg clock = 0, reset = 1, start = 0;
    wire done;
    reg [63:0] lw_limit, lw_word, lw_cycles = 0;
    integer lw_index;
{declarations}

    task lw_fail(input string why);
        $display("! %0s, in cycle %0d", why, lw_cycles);
        $finish(0);
    endtask

    task lw_scan;
        if ($fscanf(32'h8000_0000, "%h", lw_word) != 1) lw_fail("the input is too short");
    endtask

{memories}

    initial begin
        lw_scan;
        lw_limit = lw_word;
{loading}
        #1 clock = 1;
        #1 {{clock, reset, start}} = 3'b001;
        while (done !== 1) begin
            if (done !== 0) lw_fail("a loop's end depends on an unknown value");
            if (lw_cycles == lw_limit) lw_fail("it has not finished");
            #1 clock = 1;
            #1 {{clock, start}} = 2'b00;
            lw_cycles = lw_cycles + 1;
        end
        $display("%0h", lw_cycles);
{printing}
        $finish(0);
    end
endmodule
"""
_TOP = """\
// {name} with few pins, for `make synth`: it gives area and clock, and is not meant for a board. Each array
// has block RAM of {rows} elements a bank, copied for each read port. Inputs are shifted in from one pin, and
// results and the addresses' upper bits are folded into another, so that nothing can be optimised away.
module {name}_top (
    input wire clock,
    input wire reset,
    input wire start,
    input wire lw_serial,
    output wire done,
    output wire lw_folded
);
{body}
endmodule
"""


def _instance(circuit: Circuit, names: Names) -> list[str]:
    return listed(f"{circuit.kernel.name} lw_kernel", names.connections())


def testbench(circuit: Circuit) -> str:
    names = Names(circuit)
    declarations = [
        each.declared("reg" if each.direction == "input" else "wire") + ";" for each in names.interface
    ]
    loading = [f"lw_scan; {name} = lw_word;" for *_, name in names.interface[: len(circuit.inputs)]]
    memories, printing = [], []
    for array, ports in zip(circuit.kernel.arrays, circuit.shared, strict=True):
        cells, count = f"lw_{array.name}_cells", f"lw_{array.name}_count"
        each = f"for (lw_index = 0; lw_index < {count}; lw_index = lw_index + 1)"
        declarations += [
            declared("reg", ports.memory.span.bits, False, f"{cells}[]") + ";",
            declared("reg", ports.address_bits, False, f"lw_{array.name}_place") + ";",
            f"integer {count};",
        ]
        loading += [f"lw_scan; {count} = lw_word;", f"{cells} = new[{count}];"]
        loading += compound(each, [f"lw_scan; {cells}[lw_index] = lw_word;"])
        if array.written:
            printing.append(f'{each} $display("%0h", {cells}[lw_index]);')
        memories += compound("always @(posedge clock) if (!reset)", _model(ports, names))
    return _BENCH.format(
        name=circuit.kernel.name,
        declarations="\n".join(indented([*declarations, *_instance(circuit, names)])),
        memories="\n".join(indented(memories)),
        loading="\n".join(indented(indented(loading))),
        printing="\n".join(indented(indented(printing))),
    )


def _model(ports: Ports, names: Names) -> list[str]:
    name, bits = ports.memory.symbol.name, ports.memory.span.bits
    place, count = f"lw_{name}_place", f"lw_{name}_count"
    cell, before, reads, after = f"lw_{name}_cells[{place}]", [], [], []
    for reader in range(ports.readers):
        strobe, address, data = names.port(ports, reader)
        lanes = []
        for lane in range(ports.read_lanes):
            target = piece(data, lane, bits, ports.read_lanes)
            lanes.append(f"{place} = {address} + {lane};")
            lanes += [f"if ({place} < {count}) {target} <= {cell};", f"else {target} <= 'bx;"]
        reads += [*compound(f"if ({strobe})", lanes), f"else {data} <= 'bx;"]
    for lane in range(ports.write_lanes):
        strobes, address, data = names.port(ports, None)
        strobe, value = piece(strobes, lane, 1, ports.write_lanes), piece(data, lane, bits, ports.write_lanes)
        checks = [
            f"{place} = {address} + {lane};",
            f"if (^{{{strobe}, {place}, {value}}} === 1'bx)",
            f'    lw_fail("an unknown value is written to `{name}`");',
            f'else if ({place} >= {count}) lw_fail("it writes beyond `{name}`");',
            f"else {cell} = {bits}'bx;",
        ]
        before += compound(f"if ({strobe} !== 0)", checks)
        after += compound(f"if ({strobe})", [f"{place} = {address} + {lane};", f"{cell} = {value};"])
    return before + reads + after


def rows_of(ports: Ports) -> int:
    return min(ports.address_bits - ports.bank_bits, ROW_BITS)


def top_level(circuit: Circuit) -> str:
    names = Names(circuit)
    lines = [each.declared("wire") + ";" for each in names.interface]
    shifted, watched = 0, list[str]()
    for _, bits, _, name in names.interface[: len(circuit.inputs)]:
        lines.append(f"assign {name} = lw_shifted[{shifted + bits - 1}:{shifted}];")
        shifted += bits
    for ports in (ports for ports in circuit.shared if ports.readers or ports.write_lanes):
        name, bits, low = ports.memory.symbol.name, ports.memory.span.bits, rows_of(ports) + ports.bank_bits
        reads = [names.port(ports, reader)[1:] for reader in range(ports.readers)]
        addresses, outside = [address for address, _ in reads], f"lw_shifted[{low - 1}:0]"
        write = ["lw_serial", outside, f"lw_shifted[{bits - 1}:0]"]
        shifted = max(shifted, low, 0 if ports.write_lanes else bits)
        if ports.write_lanes:
            write = names.port(ports, None)
            lines += [] if reads else [declared("wire", bits, False, f"lw_{name}_result") + ";"]
            reads = reads or [[outside, f"lw_{name}_result"]]
            addresses, watched = [*addresses, write[1]], [*watched, reads[0][1]]
        watched += [
            f"{each}[{ports.address_bits - 1}:{low}]" for each in addresses if ports.address_bits > low
        ]
        cut = f"[{low - 1}:0]" if ports.address_bits > low else ""
        if ports.write_lanes:
            write[1] += cut
        for at, (address, data) in enumerate(reads):
            read = [address + cut if ports.readers else address, data]
            lines += memory_instance(f"lw_{name}_memory{at}", ports, rows_of(ports), read, write)
    watched = [f"^{each}" for each in watched] or ["1'b0"]
    registers = [f"reg [{max(shifted, 2) - 1}:0] lw_shifted;", f"reg [{len(watched) - 1}:0] lw_seen;"]
    clocked = ["lw_shifted <= {lw_shifted, lw_serial};"]
    for at, each in enumerate(watched):
        clocked.append(
            f"lw_seen[{at}] <= lw_seen[{at - 1}] ^ ({each});" if at else f"lw_seen[0] <= ({each});"
        )
    lines += compound("always @(posedge clock)", clocked)
    lines.append(f"assign lw_folded = lw_seen[{len(watched) - 1}];")
    body = "\n".join(indented([*registers, *lines, *_instance(circuit, names)]))
    return _TOP.format(name=circuit.kernel.name, rows=1 << ROW_BITS, body=body)
