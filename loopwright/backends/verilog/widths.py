"""How many bits of each value and register matter. Whatever has none is not built."""

from collections.abc import Iterator, Sequence

from loopwright.backends.verilog.blocks import Block
from loopwright.backends.verilog.values import Register, Value, in_order

Widths = dict[Value, int]
_ALL = 1 << 30


def _needed(value: Value, bits: int) -> Iterator[int]:
    """How many bits of each operand are needed for so many low bits of the result."""
    match value.operator:
        case "+" | "-" | "*" | "&" | "|" | "^" | "wrap":
            masks = [
                each.span.bits for each in value.operands if value.operator == "&" and not each.span.signed
            ]
            yield from [min([bits, *masks])] * len(value.operands)
        case "<<":
            yield from (max(bits - value.operands[1].span.low, 1), _ALL)
        case ">>":
            yield from (bits + value.operands[1].span.high, _ALL)
        case "?":
            yield from (1, bits, bits)
        case "read" | "write":
            yield value.detail.address_bits
            yield from [1, value.detail.span.bits] * (len(value.operands) // 2)
        case _:
            yield from [_ALL] * len(value.operands)


def measure_widths(blocks: Sequence[Block], kept: dict[Register, int]) -> dict[Block, Widths]:
    """`kept` starts with what is read after the blocks, and ends with the width of every live register."""
    roots = {block: _effects(block) for block in blocks}
    orders = {block: in_order([*roots[block], *block.sets.values()])[::-1] for block in blocks}
    while True:
        before = dict(kept)
        found = {block: _widths(block, roots[block], orders[block], kept) for block in reversed(blocks)}
        if kept == before:
            return found


def _effects(block: Block) -> list[Value]:
    writes: list[Value] = [access for access in block.accesses if access.operator == "write"]
    return [*writes, *(test for test, _ in block.exits), *filter(None, [block.again])]


def _widths(block: Block, roots: list[Value], order: list[Value], kept: dict[Register, int]) -> Widths:
    wanted, widths = dict.fromkeys(roots, 1), {}
    for register, value in block.sets.items():
        wanted[value] = max(wanted.get(value, 0), kept.get(register, 0))
    for value in order:
        if bits := min(wanted.get(value, 0), value.span.bits):
            widths[value] = bits
            if value.operator == "get":
                kept[value.detail] = max(kept.get(value.detail, 0), bits)
            for operand, needed in zip(value.operands, _needed(value, bits), strict=True):
                wanted[operand] = max(wanted.get(operand, 0), needed)
    return widths
