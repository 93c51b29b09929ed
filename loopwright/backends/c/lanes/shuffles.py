"""Macros that move strided lanes between memory and vectors, by whole vectors and shuffles.

Each takes the address of the first lane's element and the bytes to the next lane's. It goes lane by lane if
that distance is not the expected one, or if the compiler has no `__builtin_shufflevector`.
"""

from collections.abc import Sequence

from loopwright.backends.c.lanes.vector_types import VectorTypes
from loopwright.ir.types import CType


def strided_load(types: VectorTypes, ctype: CType, stride: int) -> str:
    """The name of a macro `(bytes, vector, address)`."""
    width, at = types.width, types.fresh("at")
    span, lanes = abs(stride) * (width - 1) + 1, width
    while 2 * lanes <= span and 2 * lanes * ctype.size <= types.site.vector_bytes:
        lanes *= 2
    lowest = min(0, stride * (width - 1))
    # The last vector overlaps the one before it, so as to end at the last lane's element.
    starts = [lowest + min(start, span - lanes) for start in range(0, span, lanes)]
    sources = [_vector_at(types, ctype, lanes, "p", str(start * ctype.size), "const ") for start in starts]
    parts = [(stride * lane - lowest) // lanes for lane in range(width)]
    wanted = [(part, stride * lane - starts[part]) for lane, part in enumerate(parts)]
    whole = f"(v) = {_shuffled(sources, lanes, wanted)};"
    one = f"(v)[{at}] = {_vector_at(types, ctype, 1, 'p', f'{at} * (bytes)', 'const ')}[0];"
    name = f"LW_LOAD_{types.of(ctype).upper()}_{'BY' if stride > 0 else 'BACK'}_{abs(stride)}"
    return _defined(types, name, "bytes, v, p", stride * ctype.size, whole, one)


def interleaved_store(types: VectorTypes, ctype: CType, count: int) -> str:
    """The name of a macro `(bytes, vector, address, vector, address, ...)`, the lowest address first."""
    width, at = types.width, types.fresh("at")
    vectors = [f"v{number}" for number in range(count)]
    whole, one, parameters = [], [], ["bytes"]
    for number, vector in enumerate(vectors):
        wanted = [(each % count, each // count) for each in range(number * width, (number + 1) * width)]
        place = _vector_at(types, ctype, width, "p0", str(number * width * ctype.size))
        whole.append(f"{place} = {_shuffled(vectors, width, wanted)};")
        one.append(f"{_vector_at(types, ctype, 1, f'p{number}', f'{at} * (bytes)')}[0] = {vector}[{at}];")
        parameters += [vector, f"p{number}"]
    name = f"LW_STORE_{types.of(ctype).upper()}_BY_{count}"
    return _defined(types, name, ", ".join(parameters), count * ctype.size, " ".join(whole), " ".join(one))


def _vector_at(
    types: VectorTypes, ctype: CType, lanes: int, address: str, offset: str, const: str = ""
) -> str:
    return f"(*({const}{types.of(ctype, True, lanes)} *)(({const}char *)({address}) + {offset}))"


def _shuffled(sources: Sequence[str], lanes: int, wanted: Sequence[tuple[int, int]]) -> str:
    """`wanted` has a source and a lane for each lane of the result. Each shuffle takes in one source."""
    text, taken = sources[0], [lane if source == 0 else -1 for source, lane in wanted]
    for number in range(1, len(sources)) or [0]:
        taken = [
            lanes + lane if source == number > 0 else own
            for own, (source, lane) in zip(taken, wanted, strict=True)
        ]
        padding = [-1] * (lanes - len(wanted) if number < len(sources) - 1 else 0)
        text = f"__builtin_shufflevector({text}, {sources[number]}, {', '.join(map(str, taken + padding))})"
        taken = [at if own >= 0 else -1 for at, own in enumerate(taken)]
    return text


def _defined(types: VectorTypes, wanted: str, parameters: str, distance: int, whole: str, one: str) -> str:
    plain = types.for_each_lane(one)
    fast = f"do {{ if ((bytes) == {distance}) {{ {whole} }} else {plain}; }} while (0)"
    return types.define(wanted, parameters, "defined(__clang__) || __GNUC__ >= 12", fast, plain)
