"""The operands of x86-64 instructions, from iced-x86. Whatever is not listed here as movable is a barrier."""

import re
from functools import cache, lru_cache
from typing import Any

import iced_x86 as iced
from iced_x86 import FlowControl, OpAccess, OpKind, Register, RegisterExt, RflagsBits

from loopwright.instructions.instruction import FLAGS, Access, Instruction


def _named(constants: object, pattern: str) -> dict[int, str]:
    return {value: name for name, value in vars(constants).items() if re.fullmatch(pattern, name)}


_EXTENSIONS = _named(
    iced.CpuidFeature,
    r"INTEL(8086|186|386|486)|X64|CMOV|S?SSE\d?(_\d)?|AVX2?|AVX(512)?_(?!4)\w+|AVX512(F|VL|BW|DQ|CD)"
    r"|FMA|F16C|BMI\d|ADX|LZCNT|POPCNT|MOVBE|V?AES|V?PCLMULQDQ|GFNI|SHA",
)
# These have effects that their operands do not show, or order memory, or mark a place.
_SPECIAL = _named(
    iced.Mnemonic,
    r"NOP|RESERVEDNOP|XCHG|XADD|CMPXCHG.*|.FENCE|V?(LD|ST)MXCSR|VZERO.*|V?MOVNT.*|V?MASKMOV(Q|DQU)|PREFETCH.*"
    r"|XLATB|CL[DI]|ST[DI]|L[SFG]S|LAR|LSL|VER[RW]|S[GIL]DT|SMSW|STR|V.*(GATHER|SCATTER).*|VP2INTERSECT."
    r"|FISTTP|WAIT",
)
_BIT_TESTS = _named(iced.Mnemonic, r"BT[CRS]?")  # in memory, they reach beyond their operand
_SHIFTS = _named(iced.Mnemonic, r"S[AH][LR]D?|R[OC][LR]")  # by zero, they leave the flags as they were
_BRANCHES = _named(iced.Mnemonic, r"J[A-Z]+")
_REGISTERS = {number: name.lower() for number, name in _named(Register, r"[A-Z][A-Z\d]*").items()}
_FLAGS = {getattr(RflagsBits, name): name for name in sorted(FLAGS) if name.isupper()}
_ORDINARY = re.compile(r"r[abcd]x|r[sd]i|r[sb]p|r\d+|zmm\d+|k\d")
# A conditional write keeps the old value, so it counts as a read too.
_UPDATING = (OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_READING, _WRITING = (OpAccess.READ, OpAccess.COND_READ, *_UPDATING), (OpAccess.WRITE, *_UPDATING)
_JUMPS = (FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH)


@cache
def _family(register: Any) -> str:
    return _REGISTERS[int(RegisterExt.full_register(register))]


def _only(code: bytes) -> iced.Instruction | None:
    found = iced.Decoder(64, code).decode()
    return found if found and found.len == len(code) else None


def is_whole(code: bytes) -> bool:
    """Whether the bytes are one instruction, and not a lone prefix of the next."""
    return _only(code) is not None


@lru_cache(1 << 16)
def decode(code: bytes) -> Instruction | None:
    """Decodes an instruction that may move. None for a barrier."""
    found = _only(code)
    if found is None or not _is_plain(found):
        return None
    used = iced.InstructionInfoFactory().info(found)
    registers = [(_family(each.register), each.access) for each in used.used_registers()]
    reads = {name for name, how in registers if how in _READING}
    writes = {name for name, how in registers if how in _WRITING}
    if "rsp" in writes or not all(map(_ORDINARY.fullmatch, reads | writes)) or len(used.used_memory()) > 1:
        return None
    if (found.rflags_read | found.rflags_modified) & ~sum(_FLAGS):
        return None
    reads |= {name for bit, name in _FLAGS.items() if bit & found.rflags_read}
    writes |= {name for bit, name in _FLAGS.items() if bit & found.rflags_modified}
    kinds = [found.op_kind(at) for at in range(found.op_count)]
    if found.mnemonic in _SHIFTS and kinds[-1] == OpKind.REGISTER:
        reads |= writes & FLAGS
    access = None
    for memory in used.used_memory():
        if found.mnemonic in _BIT_TESTS:
            return None
        access = _access(found, memory)
    written = [_family(found.op_register(at)) for at, kind in enumerate(kinds) if kind == OpKind.REGISTER]
    # Equal sources make an idiom of some instructions, and a full address makes a slow `lea`.
    idiom = len(written) > 1 and written[-1] == written[-2]
    shape: list[object] = [found.code, *kinds, idiom, bool(found.op_mask)]
    if OpKind.MEMORY in kinds:
        parts = (found.memory_base, found.memory_index)
        written += [_family(each) for each in parts]
        shape.append(found.is_broadcast)
        if access is None:
            shape += [*map(bool, parts), found.memory_index_scale > 1, bool(found.memory_displacement)]
    branch = found.flow_control in _JUMPS
    text = f"{_BRANCHES[found.mnemonic].lower()} 0" if branch else _formatter().format(found)
    shape += [text.split()[0], text.count("{")]  # llvm-mca cannot read some prefixes and decorations
    operands = (*written, *sorted((reads | writes) - {*written}))
    form = " ".join(map(str, shape))
    return Instruction(text, form, operands, frozenset(reads), frozenset(writes), access, branch)


def _is_plain(found: iced.Instruction) -> bool:
    if found.flow_control != FlowControl.NEXT:
        return found.is_jcc_short_or_near or found.is_jmp_short_or_near
    return not (
        found.is_privileged
        or found.is_string_instruction
        or found.has_lock_prefix
        or found.has_rep_prefix
        or found.has_repne_prefix
        or found.segment_prefix != Register.NONE
        or found.mnemonic in _SPECIAL
        or not all(each in _EXTENSIONS for each in found.cpuid_features())
    )


def _access(found: iced.Instruction, memory: iced.UsedMemory) -> Access:
    loads, stores = memory.access in _READING, memory.access in _WRITING
    size = iced.MemorySizeExt.size(memory.memory_size)
    if found.is_ip_rel_memory_operand or not size or memory.address_size != iced.CodeSize.CODE64:
        return Access(loads, stores, size, named=found.is_ip_rel_memory_operand)
    base, index = (_family(each) if each != Register.NONE else None for each in (memory.base, memory.index))
    return Access(loads, stores, size, base, index, memory.scale, memory.displacement_i64)


@cache
def _formatter() -> iced.Formatter:
    formatter = iced.Formatter(iced.FormatterSyntax.GAS)
    formatter.gas_show_mnemonic_size_suffix = True
    formatter.rip_relative_addresses = True
    return formatter
