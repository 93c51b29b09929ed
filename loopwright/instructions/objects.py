"""Reads the labels, code and relocations of a 64-bit, little-endian ELF object."""

import io
from dataclasses import dataclass

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS, SHN_INDICES
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

_ACCESS = SH_FLAGS.SHF_WRITE | SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_EXECINSTR


@dataclass(frozen=True, slots=True)
class Object:
    labels: dict[str, tuple[int, int]]  # in code: the section and the offset
    code: dict[int, bytes]  # by section
    relocations: dict[int, dict[int, bool]]  # by section and offset: whether it names read-only data


def read_object(data: bytes) -> Object:
    """Raises ValueError for any other file, and for one with too many sections to number plainly."""
    try:
        return _read(data)
    except (ELFError, IndexError) as error:
        raise ValueError(f"the object is damaged: {error}") from None


def _read(data: bytes) -> Object:
    elf = ELFFile(io.BytesIO(data))
    if elf.elfclass != 64 or not elf.little_endian or elf.num_sections() >= SHN_INDICES.SHN_LORESERVE:
        raise ValueError("it is not a 64-bit, little-endian object with plainly numbered sections")
    sections = dict(enumerate(elf.iter_sections()))
    # `Section.data` would make up the zeros of a section that takes no room in the file, however large.
    code = {
        at: data[each["sh_offset"] : each["sh_offset"] + each["sh_size"]]
        for at, each in sections.items()
        if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
    }
    read_only = {at for at, each in sections.items() if each["sh_flags"] & _ACCESS == SH_FLAGS.SHF_ALLOC}
    tables = (each for each in sections.values() if isinstance(each, SymbolTableSection))
    symbols = [(s.name, s["st_shndx"], s["st_value"]) for table in tables for s in table.iter_symbols()]
    labels = {name: (section, offset) for name, section, offset in symbols if section in code}
    relocations: dict[int, dict[int, bool]] = {}
    for section in sections.values():
        if isinstance(section, RelocationSection) and section["sh_info"] in code:
            own = relocations.setdefault(section["sh_info"], {})
            for each in section.iter_relocations():
                own[each["r_offset"]] = symbols[each["r_info_sym"]][1] in read_only
    return Object(labels, code, relocations)
