"""Names, numbers and declarations in Verilog."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from loopwright.backends.verilog.circuit import Circuit, Ports
from loopwright.backends.verilog.values import Value
from loopwright.frontend.source.edits import unused_name

# Of Verilog and SystemVerilog, and those that Icarus adds. C's own cannot be a kernel's names.
_KEYWORDS = """accept_on alias always always_comb always_ff always_latch and assert assign assume automatic
before begin bind bins binsof bit bool buf bufif0 bufif1 byte casex casez cell chandle checker class clocking
cmos config constraint context cover covergroup coverpoint cross deassign defparam design disable dist edge
end endcase endchecker endclass endclocking endconfig endfunction endgenerate endgroup endinterface endmodule
endpackage endprimitive endprogram endproperty endsequence endspecify endtable endtask event eventually expect
export extends final first_match force foreach forever fork forkjoin function generate genvar global highz0
highz1 iff ifnone ignore_bins illegal_bins implements implies import incdir include initial inout input inside
instance integer interconnect interface intersect join join_any join_none large let liblist library local
localparam logic longint macromodule matches medium modport module nand negedge nettype new nexttime nmos nor
noshowcancelled not notif0 notif1 null or output package packed parameter pmos posedge primitive priority
program property protected pull0 pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent pure rand randc
randcase randsequence rcmos real realtime ref reg reject_on release repeat rnmos rpmos rtran rtranif0 rtranif1
s_always s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal showcancelled small
soft solve specify specparam string strong strong0 strong1 super supply0 supply1 sync_accept_on sync_reject_on
table tagged task this throughout time timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior
trireg type unique unique0 until until_with untyped use uwire var vectored virtual wait wait_order wand weak
weak0 weak1 wildcard wire with within wone wor wreal xnor xor"""
CONTROL = ("clock", "reset", "start", "done")


class Signal(NamedTuple):
    direction: str
    bits: int
    signed: bool
    name: str

    def declared(self, kind: str) -> str:
        return declared(kind, self.bits, self.signed, self.name)


class Names:
    """Hands out names. The module's ports are named first, so that they are the same in every file."""

    def __init__(self, circuit: Circuit) -> None:
        self._taken = {*_KEYWORDS.split(), *CONTROL}
        self._given: dict[Hashable, str] = {}
        self.interface = [
            Signal("input", register.span.bits, register.span.signed, self.of(register, symbol.name))
            for symbol, register in circuit.inputs.items()
        ]
        self.interface += [signal for ports in circuit.shared for signal in self.signals(ports)]

    def of(self, thing: Hashable, wanted: str) -> str:
        if thing not in self._given:
            self._given[thing] = unused_name(wanted, self._taken)
            self._taken.add(self._given[thing])
        return self._given[thing]

    def port(self, ports: Ports, reader: int | None) -> list[str]:
        """The strobe, address and data of a read port, or else of the write port."""
        kind = "write" if reader is None else f"read{reader if ports.readers > 1 else ''}"
        stem = f"{ports.memory.symbol.name}_{kind}"
        return [self.of((ports.memory, reader, end), stem + end) for end in ("", "_address", "_data")]

    def signals(self, ports: Ports) -> list[Signal]:
        bits, found = ports.memory.span.bits, []
        for reader in (*range(ports.readers), *([None] if ports.write_lanes else [])):
            strobe, address, data = self.port(ports, reader)
            lanes = ports.write_lanes if reader is None else ports.read_lanes
            found += [
                Signal("output", lanes if reader is None else 1, False, strobe),
                Signal("output", ports.address_bits, False, address),
                Signal("output" if reader is None else "input", lanes * bits, False, data),
            ]
        return found

    def connections(self) -> list[str]:
        return [f".{name}({name})" for name in (*CONTROL, *(name for *_, name in self.interface))]


def declared(kind: str, bits: int, signed: bool, name: str) -> str:
    kind = f"{kind} signed" if signed else kind
    return f"{kind} [{bits - 1}:0] {name}" if bits > 1 else f"{kind} {name}"


def piece(name: str, lane: int, bits: int, lanes: int) -> str:
    if lanes == 1:
        return name
    return f"{name}[{lane}]" if bits == 1 else f"{name}[{(lane + 1) * bits - 1}:{lane * bits}]"


def alike(operands: Sequence[tuple[Value, str]]) -> list[str]:
    """Makes all operands signed if one is, since one unsigned operand makes a Verilog expression unsigned."""
    signed, texts = any(value.span.signed for value, _ in operands), []
    for value, text in operands:
        if (number := value.constant) is None:
            texts.append(f"$signed({{1'b0, {text}}})" if signed and not value.span.signed else text)
        elif (bits := number.bit_length()) < 32:
            texts.append(str(number))
        else:
            literal = f"{bits + 1}'sd{abs(number)}" if signed else f"{bits}'d{abs(number)}"
            texts.append(f"-{literal}" if number < 0 else literal)
    return texts


def indented(lines: Iterable[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]


def compound(opening: str, lines: Sequence[str]) -> list[str]:
    return [f"{opening} begin", *indented(lines), "end"] if lines else []


def listed(opening: str, items: Sequence[str]) -> list[str]:
    return [f"{opening} (", *indented(f"{item}," for item in items[:-1]), *indented(items[-1:]), ");"]


def memory_instance(
    name: str, ports: Ports, rows: int, read: Sequence[str], write: Sequence[str]
) -> list[str]:
    """A memory of 2 ** `rows` elements a bank. `read` is address and data; `write` has a strobe first."""
    lanes = f".READ_LANES({max(ports.read_lanes, 1)}), .WRITE_LANES({max(ports.write_lanes, 1)})"
    shape = f".BITS({ports.memory.span.bits}), .BANK_BITS({ports.bank_bits}), .ROW_BITS({rows}), {lanes}"
    items = [
        f".clock(clock), .read_address({read[0]}), .read_data({read[1]})",
        f".write({write[0]}), .write_address({write[1]}), .write_data({write[2]})",
    ]
    return listed(f"lw_memory #({shape}) {name}", items)
