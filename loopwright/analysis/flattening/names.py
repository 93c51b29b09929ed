"""Names for a kernel's variables that every target's language accepts."""

import re

from loopwright.frontend.source.dialect import KEYWORDS
from loopwright.ir.typed_code import EXACT_CALLS, ROUNDED_CALLS

_CPLUSPLUS = """alignas alignof and and_eq asm bitand bitor bool catch class compl concept const_cast
constexpr decltype delete dynamic_cast explicit export false friend mutable namespace new noexcept not not_eq
nullptr operator or or_eq private protected public reinterpret_cast requires static_assert static_cast std
template this thread_local throw true try typeid typename using virtual xor xor_eq"""
_DEVICES = """abs_diff barrier complex constant dim3 generic global imaginary kernel local max min pipe quad
read_only read_write select uniform vec_step write_only"""
_LIBRARY = """abort assert calloc errno exit fprintf free labs linux main malloc memcpy memset printf stderr
stdin stdout unix"""
_RESERVED = {
    *KEYWORDS,
    *f"{_CPLUSPLUS} {_DEVICES} {_LIBRARY}".split(),
    *(name + suffix for name in EXACT_CALLS | ROUNDED_CALLS for suffix in ("", "f")),
}
_TYPE = re.compile(r"(u?(char|short|int|long)|half|float|double)\d*|\w+_t")
_FOREIGN = re.compile(
    r"lw_|loopwright_|cl_|cl[A-Z]|cuda|get_|atomic|mpi_|s[ia]_|sigev_|v(load|store)|\d", re.IGNORECASE
)


class KernelNames:
    def __init__(self) -> None:
        self._taken: set[str] = set()

    def fresh(self, text: str) -> str:
        """As near as may be to some C text: `image_width` for `image->width`."""
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:32].rstrip("_") or "value"
        # Any name with a capital may be a macro in some header.
        stem = stem if len(stem) == 1 and stem != "I" else stem.lower()
        stem = f"v_{stem}" if _FOREIGN.match(stem) else stem
        if stem in _RESERVED or _TYPE.fullmatch(stem):
            stem += "_"
        name, number = stem, 1
        while name in self._taken:
            number += 1
            name = f"{stem.rstrip('_')}_{number}"
        self._taken.add(name)
        return name
