"""Reads what is needed of a 64-bit, little-endian ELF object: its labels, code and relocations."""

import struct
from collections import defaultdict
from dataclasses import dataclass

_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QQq")
_SYMBOLS, _RELOCATIONS, _EXTENDED_NUMBERS = 2, 4, 18
_WRITABLE, _LOADED, _EXECUTABLE = 1, 2, 4
_RESERVED = 0xFF00


@dataclass(frozen=True, slots=True)
class Object:
    labels: dict[str, tuple[int, int]]  # in code: the section and the offset
    code: dict[int, bytes]  # by section
    relocations: dict[int, dict[int, bool]]  # by section and offset: whether it names read-only data


def read_object(data: bytes) -> Object:
    """Raises ValueError for anything else, and for one with too many sections to number plainly."""
    try:
        if data[:6] != b"\x7fELF\x02\x01":
            raise ValueError("it is not a 64-bit, little-endian ELF object")
        (start,), (count,) = struct.unpack_from("<Q", data, 0x28), struct.unpack_from("<H", data, 0x3C)
        headers = [_SECTION.unpack_from(data, start + at * _SECTION.size) for at in range(count)]
        kinds, flags = [each[1] for each in headers], [each[2] for each in headers]
        if not count or count >= _RESERVED or _EXTENDED_NUMBERS in kinds:
            raise ValueError("it has too many sections")

        def content(number: int) -> bytes:
            offset, size = headers[number][4:6]
            return data[offset : offset + size]

        code = {at: content(at) for at in range(count) if flags[at] & _EXECUTABLE}
        if _SYMBOLS not in kinds:
            return Object({}, code, {})
        table = kinds.index(_SYMBOLS)
        names, symbols = content(headers[table][6]), list(_SYMBOL.iter_unpack(content(table)))
        labels = {
            names[name : names.index(0, name)].decode("latin-1"): (section, value)
            for name, _, _, section, value, _ in symbols
            if section in code
        }
        read_only = {at for at in range(count) if flags[at] & (_WRITABLE | _LOADED | _EXECUTABLE) == _LOADED}
        relocations: dict[int, dict[int, bool]] = defaultdict(dict)
        for at, header in enumerate(headers):
            if kinds[at] == _RELOCATIONS and header[7] in code:
                for offset, about, _ in _RELOCATION.iter_unpack(content(at)):
                    relocations[header[7]][offset] = symbols[about >> 32][3] in read_only
        return Object(labels, code, dict(relocations))
    except (struct.error, IndexError) as error:
        raise ValueError(f"it is damaged: {error}") from None
