"""The operands of AArch64 instructions, from Capstone. What is not listed here as movable is a barrier."""

import re
from functools import cache, lru_cache
from typing import Any

import capstone

from loopwright.instructions.instruction import ZERO, Access, Instruction

_REGISTER = re.compile(r"\b(?:[xwbhsdqv]\d\d?|[xw]zr|w?sp)\b")
_CONSTANT = re.compile(r"(?<!ls[lr] )(?<!asr )(?<!xt[bhwx] )#[-+.\w]+|(?<=\[)\d+(?=\])")
_ADDRESS = re.compile(r"\[(x\d+|sp)(?:, #(-?\w+)|(, [^\]]*))?\]")
_BRANCH = re.compile(r"b|b\.\w\w|[ct]bn?z")
# Acquiring, releasing, exclusive, atomic, authenticated and unprivileged accesses are all left out.
_TRANSFER = re.compile(r"(?:ld|st)(?:u?r(?:s?(?P<part>[bhw]))?|p(?P<words>sw)?|[1-4]r?)")
# Pointer authentication, memory tags, and the instructions that change some flags and keep others.
_SPECIAL = re.compile(r"pac|aut|xpac|irg|gmi|addg|subg|subp|cmpp|rmif|setf|fjcvtzs")
_COMPARISON = re.compile(r"cmp|cmn|tst|ccmp|ccmn|fc?cmpe?")
_SETS_FLAGS = re.compile(r"(?:add|sub|and|bic|adc|sbc|neg|ngc)s")
_READS_FLAGS = re.compile(r"f?cs\w+|cin[cv]|cneg|(?:adc|sbc|ngc)s?|f?ccm\w+|b\.(?!al|nv)\w\w")
_BYTES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16, "v": 16}
_ALIASES = {"fp": "x29", "lr": "x30", "wsp": "sp", "xzr": ZERO, "wzr": ZERO}
_ORDINARY = re.compile(rf"[xv]\d+|sp|nzcv|{ZERO}")


@cache
def _decoder() -> Any:
    decoder = capstone.Cs(capstone.CS_ARCH_AARCH64, capstone.CS_MODE_ARM)
    decoder.detail = True
    # The operands of the instruction itself, where an alias such as `cmp` would hide one.
    decoder.option(capstone.CS_OPT_DETAIL, capstone.CS_OPT_DETAIL_REAL | capstone.CS_OPT_ON)
    return decoder


@cache
def _family(name: str) -> str:
    if name[1:].isdigit() and name[0] in _BYTES:
        return ("x" if name[0] in "xw" else "v") + name[1:]
    return _ALIASES.get(name, name)


@cache
def _numbered(register: int) -> str:
    return _family(_decoder().reg_name(register))


def is_whole(code: bytes) -> bool:
    """Whether the bytes are one instruction that does not affect the next."""
    found = list(_decoder().disasm_lite(code, 0))
    return len(code) == 4 and len(found) == 1 and found[0][2] != "movprfx"


@lru_cache(1 << 16)
def decode(code: bytes) -> Instruction | None:
    """Decodes an instruction that may move. None for a barrier."""
    if len(code) != 4 or (found := next(_decoder().disasm(code, 0), None)) is None:
        return None
    mnemonic, rest = found.mnemonic, found.op_str
    group = code[3] >> 1 & 0b1111  # the top level of the architecture's table of encodings
    branch, transfer = bool(_BRANCH.fullmatch(mnemonic)), _TRANSFER.fullmatch(mnemonic)
    if group & 0b0101 == 0b0100:
        if not transfer:
            return None
    elif not (branch or group >> 1 == 0b100 or group & 0b0101 == 0b0101) or _SPECIAL.match(mnemonic):
        return None
    # Only barriers write the control register, and the order in which status bits are raised does not show.
    reads, writes = ({*map(_numbered, each)} - {"fpcr", "fpsr"} for each in found.regs_access())
    written = [_family(name) for name in _REGISTER.findall(rest)]
    reads |= {*written} - writes
    if "sp" in writes or not all(map(_ORDINARY.fullmatch, reads | writes)):
        return None
    access = None
    if transfer:
        if not (address := _ADDRESS.search(rest)):  # a literal
            return None
        access = _access(transfer, rest, address)
        results = {*map(_family, _REGISTER.findall(rest[: address.start()]))} if access.loads else set()
        results |= {address[1]} if rest[address.end() :] else set()
    else:
        results = set() if branch else {"nzcv"} if _COMPARISON.fullmatch(mnemonic) else {*written[:1]}
    results |= {"nzcv"} if _SETS_FLAGS.fullmatch(mnemonic) else set()
    if not results <= writes or (_READS_FLAGS.fullmatch(mnemonic) and "nzcv" not in reads):
        return None  # the decoder contradicts the syntax
    if branch or mnemonic in ("adr", "adrp"):
        rest = "".join(rest.rpartition(" ")[:2]) + "#0"
    shape = _CONSTANT.sub("#", _REGISTER.sub(lambda name: name[0].rstrip("0123456789"), rest))
    operands = (*written, *sorted((reads | writes) - {*written}))
    form = f"{mnemonic} {shape} {code[3] & 0x1F}"  # one alias may stand for several encodings
    return Instruction(
        f"{mnemonic} {rest}", form, operands, frozenset(reads), frozenset(writes), access, branch
    )


def _access(transfer: re.Match[str], rest: str, address: re.Match[str]) -> Access:
    """The size is an upper bound: a lane counts as its whole register."""
    part = transfer["part"] or ("w" if transfer["words"] else None)
    size = sum(_BYTES[part or name[0]] for name in _REGISTER.findall(rest[: address.start()]))
    loads = transfer[0].startswith("ld")
    offset = None if address[3] else int(address[2] or "0", 0)
    return Access(loads, not loads, size, address[1], offset=offset, named=True)
