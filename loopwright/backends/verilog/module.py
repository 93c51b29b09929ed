"""Prints a circuit as one Verilog-2005 module."""

import textwrap
from collections.abc import Sequence

from loopwright.backends.verilog.blocks import Block
from loopwright.backends.verilog.circuit import Circuit, Ports
from loopwright.backends.verilog.memories import Access
from loopwright.backends.verilog.scheduling import Plan, latency
from loopwright.backends.verilog.text import (
    Names,
    alike,
    compound,
    declared,
    indented,
    listed,
    memory_instance,
    piece,
)
from loopwright.backends.verilog.values import Register, Value

_OPENING = """\
// {reason}
//
// Hold `reset` for a cycle. Then raise `start` for one, and keep the other inputs as they are until `done`
// is high, which it is for one cycle. Each array is a synchronous memory whose address 0 is the first element
// that the loop may touch. A port of several lanes covers neighbouring elements from any address, the first
// in the lowest bits. Data is due in the cycle after a read. A read may lie beyond its array, and its data is
// then not used; a write never does.
"""
_NOUNS = {
    "+": "sum", "-": "difference", "*": "product", "/": "division", "<<": "shifted", ">>": "shifted",
    "<": "less", "sign": "negative", "==": "equal", "!": "unless", "?": "choice", "wrap": "converted",
    "&": "both", "|": "either", "^": "differing",
}  # fmt: skip
_CLOCKED = "always @(posedge clock)"


def module(circuit: Circuit, reason: str) -> str:
    names = Names(circuit)
    pipes = [_Pipe(circuit, plan, names) for plan in circuit.plans]
    inputs = set(circuit.inputs.values())
    lines = [
        declared("reg", bits, register.span.signed, _register(names, register)) + ";"
        for register, bits in circuit.registers.items()
        if register not in inputs
    ]
    lines += ["// A bit for each stage of a pipeline, set where that holds an iteration."]
    lines += [declared("reg", pipe.plan.length, False, pipe.name) + ";" for pipe in pipes]
    for ports in (ports for ports in circuit.ports if ports.memory.local):
        lines += ["", *_local_memory(ports, names)]
    for pipe in pipes:
        lines += ["", *pipe.logic()]
    for ports in circuit.ports:
        if ports.readers or ports.write_lanes:
            lines += ["", *_driving(ports, pipes, names)]
    if sets := [line for pipe in pipes for line in pipe.sets()]:
        lines += ["", *compound(_CLOCKED, sets)]
    lines += ["", *_control(circuit, pipes)]
    interface = ["input wire clock", "input wire reset", "input wire start", "output reg done"]
    interface += [each.declared(f"{each.direction} wire") for each in names.interface]
    summary = f"The loop at line {circuit.kernel.line}: {reason}."
    opening = _OPENING.format(reason="\n// ".join(textwrap.wrap(summary, 106)))
    return "\n".join(
        [opening, *listed(f"module {circuit.kernel.name}", interface), *indented(lines), "endmodule\n"]
    )


def _register(names: Names, register: Register) -> str:
    return names.of(register, register.name)


def _local_memory(ports: Ports, names: Names) -> list[str]:
    name, rows = ports.memory.symbol.name, ports.address_bits - ports.bank_bits
    lines = [f"// The local array `{name}`, with a copy for each read port."]
    lines += [each.declared("wire") + ";" for each in names.signals(ports)]
    write = names.port(ports, None) if ports.write_lanes else ["1'b0", "", ""]
    for reader in range(ports.readers):
        own = names.of((ports.memory, reader), f"{name}_memory")
        lines += memory_instance(own, ports, rows, names.port(ports, reader)[1:], write)
    return lines


def _control(circuit: Circuit, pipes: "Sequence[_Pipe]") -> list[str]:
    def entered(block: Block | None) -> list[str]:
        ways = [way for pipe in pipes for way in pipe.leaving(block)]
        return ["start", *ways] if block is circuit.entry else ways

    def either(ways: Sequence[str]) -> str:
        return " || ".join(f"({way})" if ways[1:] and " " in way else way for way in ways) or "1'b0"

    lines = []
    for pipe in pipes:
        first, length = either([*entered(pipe.plan.block), *pipe.repeating()]), pipe.plan.length
        lines.append(
            f"{pipe.name} <= {f'{{{pipe.name}[{length - 2}:0], {first}}}' if length > 1 else first};"
        )
    lines.append(f"done <= {either(entered(None))};")
    cleared = [f"{name} <= 0;" for name in (*(pipe.name for pipe in pipes), "done")]
    return compound(_CLOCKED, [*lines, *compound("if (reset)", cleared)])


def _driving(ports: Ports, pipes: "Sequence[_Pipe]", names: Names) -> list[str]:
    """Drives a memory's ports. The stages that share a port take turns."""
    lines: list[str] = []

    def chosen(target: str, uses: "Sequence[tuple[_Pipe, Access, int]]") -> None:
        texts = alike([pipe.operand(access, at) for pipe, access, at in uses])
        choices = [
            f"{pipe.busy(access)} ? {text}" for (pipe, access, _), text in zip(uses, texts, strict=True)
        ]
        joint = " : " if len(uses) < 3 else "\n        : "
        lines.append(f"assign {target} = {joint.join([*choices[:-1], *texts[-1:]]) or 0};")

    uses = [(pipe, v) for pipe in pipes for v in pipe.plan.order if isinstance(v, Access)]
    uses = [(pipe, access) for pipe, access in uses if access.detail is ports.memory]
    for reader in range(ports.readers):
        strobe, address, _ = names.port(ports, reader)
        reads = [(pipe, a) for pipe, a in uses if a.operator == "read" and pipe.plan.ports[a] == reader]
        lines.append(f"assign {strobe} = {' || '.join(pipe.busy(access) for pipe, access in reads)};")
        chosen(address, [(pipe, access, 0) for pipe, access in reads])
    if writes := [(pipe, access) for pipe, access in uses if access.operator == "write"]:
        (strobe, address, data), lanes = names.port(ports, None), ports.write_lanes
        chosen(address, [(pipe, access, 0) for pipe, access in writes])
        for lane in range(lanes):
            own = [
                (pipe, access, 1 + 2 * access.offsets.index(access.offsets[0] + lane))
                for pipe, access in writes
                if access.offsets[0] + lane in access.offsets
            ]
            tests = [pipe.when(pipe.plan.stages[access], access.operands[at]) for pipe, access, at in own]
            lines.append(f"assign {piece(strobe, lane, 1, lanes)} = {' || '.join(tests) or 0};")
            chosen(piece(data, lane, ports.memory.span.bits, lanes), [(p, a, at + 1) for p, a, at in own])
    return lines


class _Pipe:
    """The text of one pipeline."""

    def __init__(self, circuit: Circuit, plan: Plan, names: Names) -> None:
        self.plan, self.name, self._names = plan, names.of(plan.block, plan.block.name), names
        self._homes, self._ports = plan.homes(), {ports.memory: ports for ports in circuit.ports}
        self._widths = circuit.registers | {each: each.span.bits for each in circuit.inputs.values()}

    def _valid(self, stage: int) -> str:
        return piece(self.name, stage, 1, self.plan.length)

    def busy(self, value: Value) -> str:
        return self._valid(self.plan.stages[value])

    def when(self, stage: int, *tests: Value) -> str:
        texts = (self._at(test, stage) for test in tests if test.constant != 1)
        return " && ".join([self._valid(stage), *texts])

    def repeating(self) -> list[str]:
        return [self.when(self.plan.interval - 1, again)] if (again := self.plan.block.again) else []

    def leaving(self, target: Block | None) -> list[str]:
        block, last = self.plan.block, self.plan.length - 1
        ending = f" && !{self._at(block.again, last)}" if block.again else ""
        return [self.when(last, test) + ending for test, to in block.exits if to is target]

    def _copy(self, value: Value, number: int) -> str:
        if number:
            return self._names.of((self, value, number), f"{self._copy(value, 0)}_d{number}")
        if self._same(value):
            return self.operand(value, 0)[1]
        if value.operator == "get":
            return _register(self._names, value.detail)
        if value.operator == "lane":
            return self._names.of((self, value), f"{value.operands[0].detail.symbol.name}_value")
        return self._names.of((self, value), value.name or _NOUNS[value.operator])

    def _same(self, value: Value) -> bool:
        """Whether the value is a conversion that changes none of its operand's bits that are built."""
        if value.operator != "wrap" or (operand := value.operands[0]).operator == "get":
            return False
        widths = self.plan.widths
        return (widths[value], value.span.signed) == (widths[operand], operand.span.signed)

    def _at(self, value: Value, stage: int) -> str:
        if value.constant is not None:
            return f"{value.span.bits}'d{value.constant}"
        return self._copy(value, max(-((self._homes.get(value, stage) - stage) // self.plan.interval), 0))

    def operand(self, user: Value, at: int) -> tuple[Value, str]:
        return user.operands[at], self._at(user.operands[at], self.plan.stages[user])

    def sets(self) -> list[str]:
        stages: dict[int, list[str]] = {}
        for each in (each for each in self.plan.order if each.operator == "set"):
            line = f"{_register(self._names, each.detail)} <= {alike([self.operand(each, 0)])[0]};"
            stages.setdefault(self.plan.stages[each], []).append(line)
        return [
            line for at, own in sorted(stages.items()) for line in compound(f"if ({self._valid(at)})", own)
        ]

    def logic(self) -> list[str]:
        plan, copies = self.plan, self.plan.copies()
        takes = f"takes {plan.length} cycles" if plan.length > 1 else "takes 1 cycle"
        if plan.block.again:
            count = (
                f"{plan.block.unroll} iterations start" if plan.block.unroll > 1 else "an iteration starts"
            )
            every = f"{plan.interval} cycles" if plan.interval > 1 else "cycle"
            takes = f"{count} every {every}, and each {takes}"
        lines = [f"// {plan.block.title}: {takes if plan.block.again else f'it {takes}'}."]
        for stage in range(plan.length):
            own = [v for v in plan.order if plan.stages[v] == stage and v.operator in (*_NOUNS, "lane")]
            wires, delays = [line for value in own for line in self._wire(value)], []
            for value in (value for value in plan.order if value in copies and self._homes[value] == stage):
                for number in range(1, copies[value] + 1):
                    name, at = self._copy(value, number), stage + (number - 1) * plan.interval
                    wires.append(declared("reg", plan.widths[value], value.span.signed, name) + ";")
                    enable = f"if ({self._valid(at)}) " if plan.interval > 1 else ""
                    delays.append(f"{enable}{name} <= {self._copy(value, number - 1)};")
            if wires and plan.length > 1:
                lines.append(f"// Stage {stage}")
            lines += wires + compound(_CLOCKED, delays)
        return lines

    def _wire(self, value: Value) -> list[str]:
        if self._same(value):
            return []
        name = self._copy(value, 0)
        wire = declared("wire", self.plan.widths[value], value.span.signed, name)
        if value.operator == "*":
            return self._product(value, wire)
        if value.operator != "/":
            return [f"{wire} = {self._expression(value)};"]
        top, bottom = (self.operand(value, at)[1] for at in range(2))
        divider = f"lw_divider #({value.detail[0]}, {value.detail[1]}) {self._names.of(name, f'{name}_unit')}"
        return [
            f"{declared('wire', value.span.bits, False, name)};  // {latency(value)} stages on",
            f"{divider} (.clock(clock), .dividend({top}), .divisor({bottom}), .result({name}));",
        ]

    def _product(self, value: Value, wire: str) -> list[str]:
        name, (a, b) = self._copy(value, 0), (self.operand(value, at) for at in range(2))
        shape = [
            each for operand, text in (a, b) for each in (self._bits(operand, text), operand.span.signed)
        ]
        numbers = ", ".join(str(int(each)) for each in (*shape, self.plan.widths[value]))
        unit = self._names.of(name, f"{name}_unit")
        return [f"{wire};", f"lw_multiplier #({numbers}) {unit} (.a({a[1]}), .b({b[1]}), .product({name}));"]

    def _bits(self, value: Value, text: str) -> int:
        """A value's declared width. A register may be wider than this pipeline needs."""
        direct = value.operator == "get" and text == self._copy(value, 0)
        return self._widths[value.detail] if direct else self.plan.widths[value]

    def _expression(self, value: Value) -> str:
        if isinstance(access := value.operands[0], Access):
            ports = self._ports[access.detail]
            data = self._names.port(ports, self.plan.ports[access])[2]
            return piece(data, value.detail - access.offsets[0], ports.memory.span.bits, ports.read_lanes)
        operands = [self.operand(value, at) for at in range(len(value.operands))]
        first, text = operands[0]
        match value.operator:
            case "wrap":
                return text
            case "!":
                return f"!{text}"
            case "sign":
                return piece(text, first.span.bits - 1, 1, first.span.bits)
            case "?":
                return f"{text} ? {' : '.join(alike(operands[1:]))}"
            case "<<" | ">>":
                operator = ">>>" if value.operator == ">>" and first.span.signed else value.operator
                return f"{alike(operands[:1])[0]} {operator} {alike(operands[1:])[0]}"
        return f" {value.operator} ".join(alike(operands))
