"""Macros for operations that x86 has one instruction for, and that compilers do not find in vector code.

Each has a portable form behind its feature test.
"""

from loopwright.backends.c.lanes.vector_types import X86_WORDS, VectorTypes, x86_vector
from loopwright.ir.types import CType

_MASKS = "defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)"
_EXTREMES = {16: "__SSE4_1__", 32: "__AVX2__", 64: "__AVX512BW__"}  # by the bytes of a vector
_MODES = {1: "qi", 2: "hi", 4: "si", 8: "di"}


def has_extremes(types: VectorTypes, ctype: CType) -> bool:
    return ctype.kind == "int" and ctype.size < 8 and ctype.size * types.width in _EXTREMES


def extreme(types: VectorTypes, kind: str, ctype: CType) -> str:
    """The name of a macro that gives the `min` or `max` of two variables."""
    size, own = ctype.size * types.width, types.of(ctype)
    vector = x86_vector(ctype.size, size)
    operands = f"({vector})(a), ({vector})(b)"
    call = f"512_mask({operands}, ({vector})(a), {(1 << types.width) - 1:#x})"
    builtin = f"__builtin_ia32_p{kind}{'s' if ctype.signed else 'u'}{X86_WORDS[ctype.size][0]}"
    fast = f"(({own}){builtin}{call if size == 64 else f'{8 * size}({operands})'})"
    plain = f"((b) ^ (((a) ^ (b)) & ({own})((a) {'<' if kind == 'min' else '>'} (b))))"
    test = f"defined({_EXTREMES[size]}) && !defined(__clang__)"
    return types.define(f"LW_{kind}_{own}".upper(), "a, b", test, fast, plain)


def has_masked_moves(types: VectorTypes, ctype: CType) -> bool:
    return all(each.size * types.width in (16, 32, 64) for each in (ctype, types.mask))


def masked_move(types: VectorTypes, ctype: CType, stores: bool) -> str:
    """The name of a statement macro `(mask, vector, address)`, which touches no idle lane's element.

    The address is the first lane's, as an integer, since that element need not exist.
    """
    size, mask_size = ctype.size * types.width, types.mask.size * types.width
    mask = f"({x86_vector(types.mask.size, mask_size)})(m)"
    bits = f"__builtin_ia32_cvt{X86_WORDS[types.mask.size][0]}2mask{8 * mask_size}({mask})"
    move = f"dqu{_MODES[ctype.size]}{8 * size}_mask((void *)(p), ({x86_vector(ctype.size, size)})(v), {bits})"
    at = types.fresh("at")
    element = f"(*({types.of(ctype, True, 1)} *)((p) + {ctype.size}ul * (unsigned){at}))[0]"
    if stores:
        fast, one = f"__builtin_ia32_store{move}", f"{element} = (v)[{at}];"
    else:
        fast, one = f"(v) = ({types.of(ctype)})__builtin_ia32_load{move}", f"(v)[{at}] = {element};"
    name = f"LW_{'store' if stores else 'load'}_{types.of(ctype)}_IF".upper()
    return types.define(name, "m, v, p", _MASKS, fast, types.for_each_lane(f"if ((m)[{at}]) {one}"))
