"""A kernel as pipelines that start each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.backends.verilog.blocks import Block, Builder, Storage
from loopwright.backends.verilog.limits import Limits
from loopwright.backends.verilog.memories import Access, Memory
from loopwright.backends.verilog.pipelines import Pipeline, flattenable_chain
from loopwright.backends.verilog.preparing import has_loop, prepare_body
from loopwright.backends.verilog.scheduling import Plan, Scheduler
from loopwright.backends.verilog.values import Register, Span, Value
from loopwright.backends.verilog.widths import measure_widths
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol

_PORTS, _LANES = 8, 32


@dataclass(frozen=True, slots=True)
class Settings:
    unroll: int = 1  # of each innermost loop that gains by it
    expand: int = 0  # levels of short inner loops that are written out
    reuse: bool = False  # elements that are read again are kept in windows of registers
    narrow: bool = False  # every memory has one read port, one element wide


@dataclass(frozen=True, slots=True)
class Ports:
    """What a memory must offer. A port is as many elements wide as it has lanes."""

    memory: Memory
    readers: int
    read_lanes: int
    write_lanes: int  # 0 for a memory that is not written

    @property
    def bank_bits(self) -> int:
        return (max(self.read_lanes, self.write_lanes, 1) - 1).bit_length()

    @property
    def address_bits(self) -> int:
        return self.memory.address_bits


@dataclass(frozen=True, slots=True)
class Circuit:
    kernel: Kernel
    plans: list[Plan]
    entry: Block | None
    inputs: dict[Symbol, Register]
    registers: dict[Register, int]  # with their widths
    ports: list[Ports]
    expanded: list[str]  # the labels of loops

    @property
    def loops(self) -> list[Plan]:
        return [plan for plan in self.plans if plan.block.again]

    @property
    def shared(self) -> list[Ports]:
        """The ports of the kernel's arrays, in the arrays' order."""
        return [ports for ports in self.ports if not ports.memory.local]


def build(kernel: Kernel, limits: Limits, settings: Settings) -> Circuit:
    body, expanded = prepare_body(kernel, limits, settings.expand)
    known: dict[Symbol, Span] = {}
    for _ in range(2):  # the first finds what the local variables and arrays ever hold
        storage = Storage(kernel, limits, known)
        blocks = _Control(storage, settings).blocks(body)
        for access in (access for block in blocks for access in block.accesses):
            # Even a tiny memory needs two rows of as many banks as a port has lanes.
            access.detail.address_bits = max(access.detail.address_bits, (access.lanes - 1).bit_length() + 1)
        registers: dict[Register, int] = {}
        widths = measure_widths(blocks, registers)
        spans = {symbol: each.span for symbol, each in storage.registers.items() if each in registers}
        spans |= {symbol: memory.span for symbol, memory in storage.memories.items() if memory.local}
        known = {s: span for s, span in storage.assigned.items() if s in spans and span.bits < spans[s].bits}
        if not known:
            break
    ports = 1 if settings.narrow else _PORTS
    plans = {block: Scheduler(block, widths[block], registers, ports).plan() for block in blocks}

    def busy(block: Block | None) -> Block | None:
        """Passes over blocks that do nothing but go on."""
        while block and not (block.again or block.exits[1:] or plans[block].order[1:]):
            block = block.exits[0][1]
        return block

    entry = busy(blocks[0])
    kept = [plans[block] for block in blocks if busy(block) is block]
    for plan in kept:
        plan.block.exits = [(test, busy(target)) for test, target in plan.block.exits]
    used = [_ports(memory, kept) for memory in storage.memories.values()]
    used = [each for each in used if each.readers or each.write_lanes or not each.memory.local]
    return Circuit(kernel, kept, entry, storage.inputs, registers, used, expanded)


def _ports(memory: Memory, plans: Sequence[Plan]) -> Ports:
    uses = [(v, port) for plan in plans for v, port in plan.ports.items() if v.detail is memory]
    lanes = [
        max((v.lanes for v, _ in uses if isinstance(v, Access) and v.operator == kind), default=0)
        for kind in ("read", "write")
    ]
    return Ports(memory, max((port + 1 for v, port in uses if v.operator == "read"), default=0), *lanes)


class _Control:
    def __init__(self, storage: Storage, settings: Settings) -> None:
        self._storage, self._settings, self._graph = storage, settings, storage.graph
        self._lanes, self._ports = (1, 1) if settings.narrow else (_LANES, _PORTS)
        self._blocks: list[Block] = []
        self._open(Block("entry", "At the start"))

    def blocks(self, body: Sequence[ir.Node]) -> list[Block]:
        self._nodes(body)
        self._leave(None)
        return self._blocks

    def _open(self, block: Block) -> None:
        self._blocks.append(block)
        self._builder = Builder(self._storage, block)

    def _leave(
        self, target: Block | None, test: Value | None = None, otherwise: Block | None = None
    ) -> Block:
        block = self._builder.close()
        self._link(block, target, test, otherwise)
        return block

    def _link(
        self, block: Block, target: Block | None, test: Value | None = None, otherwise: Block | None = None
    ) -> None:
        test = test or self._graph.one
        exits = [(test, target), (self._graph.negation(test), otherwise)]
        block.exits = [each for each in exits if each[0] is not self._graph.zero]

    def _nodes(self, nodes: Sequence[ir.Node]) -> None:
        for node in nodes:
            if not has_loop([node]):
                self._builder.run([node])
                continue
            after = Block(f"after_{node.line}", f"After the statement at line {node.line}")
            if isinstance(node, ir.For):
                self._for(node, after)
            elif isinstance(node, ir.Repeat):
                self._repeat(node, after)
            elif isinstance(node, ir.If):
                self._if(node, after)
            self._open(after)

    def _if(self, node: ir.If, after: Block) -> None:
        arms = [Block(f"{arm}_{node.line}", f"The `{arm}` of line {node.line}") for arm in ("if", "else")]
        self._leave(arms[0], self._builder.test(node.test), arms[1])
        for block, nodes in zip(arms, (node.body, node.otherwise), strict=True):
            self._open(block)
            self._nodes(nodes)
            self._leave(after)

    def _repeat(self, loop: ir.Repeat, after: Block) -> None:
        leaving, name = loop.body[-1], f"loop_{loop.line}"
        assert isinstance(leaving, ir.If)
        if not has_loop(loop.body):
            return self._add(
                Pipeline(self._storage, loop, name, self._lanes).uncounted(loop, leaving.test), after
            )
        head = Block(name, f"In the loop at line {loop.line}")
        self._leave(head)
        self._open(head)
        self._nodes(loop.body[:-1])
        self._leave(after, self._builder.test(leaving.test), head)
        return None

    def _for(self, loop: ir.For, after: Block) -> None:
        counters = self._storage.counters
        chain = flattenable_chain(loop, self._storage.limits)
        if chain and (pipeline := self._pipeline(chain)):
            return self._add(pipeline, after)
        level, head = counters.enter(loop), Block(f"in_{loop.var.name}", f"In loop {loop.label}")
        before = self._leave(after, counters.empty(level), head)
        counters.outer.append(level)
        self._open(head)
        self._nodes(loop.body)
        latch = self._leave(after, counters.last(level), head)
        first, then = counters.end_outer()
        before.sets |= first
        latch.sets |= then
        return None

    def _pipeline(self, chain: Sequence[ir.For]) -> Pipeline | None:
        """One pipeline for a chain of loops; None where the outer loops would slow the innermost down."""

        def built(unroll: int, lead: int, alone: bool) -> Pipeline:
            name = f"loop_{chain[-1].var.name}"
            return Pipeline(self._storage, chain[0], name, self._lanes).counted(chain, unroll, lead, alone)

        def tried(unroll: int, alone: bool) -> tuple[Pipeline, int]:
            made = built(unroll, 0, alone)
            made = built(unroll, made.lead, alone) if made.lead and self._settings.reuse else made
            block = made.loop
            live = {register: register.span.bits for register in block.sets}
            plan, _ = Scheduler(block, measure_widths([block], live)[block], live, self._ports).quickest()
            return made, plan.interval

        unroll = self._settings.unroll
        pipeline, interval = tried(unroll, False)
        if interval == 1:
            return pipeline
        least = tried(unroll, True)[1] if chain[1:] else interval
        if unroll > 1 and least >= unroll * (single := tried(1, True)[1]):
            least, (pipeline, interval) = single, tried(1, False)
        return pipeline if interval <= least else None

    def _add(self, pipeline: Pipeline, after: Block) -> None:
        self._leave(pipeline.setup)
        self._link(pipeline.setup, after, pipeline.empty, pipeline.loop)
        self._link(pipeline.loop, after)
        self._blocks += [pipeline.setup, pipeline.loop]
