"""Inputs from the user's program: one run times each nest by shape, and a second snapshots the hot ones."""

import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from loopwright.backends.c import Rewrite
from loopwright.backends.expressions import condition
from loopwright.backends.patch import rewritten
from loopwright.frontend.source import BOM, Source, for_display
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.measure import units
from loopwright.measure.harness import Input
from loopwright.measure.launch import UserProgram
from loopwright.measure.sizes import name_of
from loopwright.measure.toolchain import (
    ARGUMENT_BYTES,
    MAX_SNAPSHOT_BYTES,
    Toolchain,
    read_regular,
    runtime_source,
    write_new,
)
from loopwright.sandbox import Outcome

_SLOTS, _SIZES = 256, 8
_SLOT = struct.Struct(f"6Q{_SIZES}q")
_HEADER = struct.Struct("Q")
_MAX_SHAPES, _COVERAGE = 3, 0.9
_FAILURES = {
    4: f"the memory that it touches is beyond the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB",
    5: "the snapshot could not be written; is the temporary folder full?",
    8: "the program's addresses are taken in the harness, as happens where address randomisation is off",
}


@dataclass(frozen=True, slots=True)
class Shape:
    """The calls of a nest with the same sizes."""

    slot: int
    sizes: dict[str, int]
    calls: int
    seconds: float
    unfinished: bool  # the program ended inside one

    @property
    def each(self) -> float:
        return self.seconds / self.calls

    def __str__(self) -> str:
        sizes = ", ".join(f"{for_display(name)}={value}" for name, value in self.sizes.items())
        return f"{sizes or 'fixed sizes'} ({self.calls} call{'s' * (self.calls > 1)})"


@dataclass(slots=True)
class Profile:
    shapes: list[Shape] = field(default_factory=list)  # the most time first
    inputs: list[Input] = field(default_factory=list)
    problem: str | None = None  # why there are no inputs

    @property
    def seconds(self) -> float:
        return sum(shape.seconds for shape in self.shapes)


def _size_expressions(nest: Nest, outline: Outline) -> dict[str, str]:
    bounds = {
        s
        for loop in tree.loops(nest.body)
        for s in loop.range.symbols
        if s.role == "parameter" and s.value is None
    }
    safe = " && ".join(map(condition, nest.assumptions.entry)) or "1"
    found = {name_of(s): f"{safe} ? (long){s.name} : 0" for s in sorted(bounds, key=lambda s: s.key)}
    if not tree.loops(nest.body):
        found = {
            v.name: f"(long){v.name}"
            for v in units.arguments(outline)
            if v.type.kind == "int" and v.read and not v.result
        }
    return dict(list(found.items())[:_SIZES])


class Capture:
    def __init__(self, toolchain: Toolchain, source: Source, nests: Sequence[tuple[Nest, Outline]]) -> None:
        self._toolchain, self._source, self._nests = toolchain, source, nests
        self._table = toolchain.folder / "table"
        self._sizes = [_size_expressions(*pair) for pair in nests]
        self._bytes = _HEADER.size + len(nests) * _SLOTS * _SLOT.size
        self.profiles = [Profile() for _ in nests]

    def instrumented(self) -> bytes:
        folder = self._toolchain.folder
        path = "".join(f"\\{byte:03o}" for byte in bytes(folder))
        settings = {
            "FOLDER": f'"{path}"',
            "NESTS": len(self._nests),
            "SLOTS": _SLOTS,
            "SIZES": _SIZES,
            "ARGUMENT_BYTES": ARGUMENT_BYTES,
        }
        names = sorted({v.name for _, outline in self._nests for v in units.objects(outline) if v.declared})
        # A global may be declared after the nest or hidden from it, so its address is taken at the end.
        accessors = [f"static const volatile void *loopwright_global_{name}(void)" for name in names]
        header = [
            *(f"#define LOOPWRIGHT_{name} {value}" for name, value in settings.items()),
            runtime_source("probe.h"),
        ]
        write_new(
            folder / "probe.h", "\n".join([*header, *(f"{a};" for a in accessors), ""]).encode("latin-1")
        )
        probes = [Rewrite(nest.site, self._probed(at), ()) for at, (nest, _) in enumerate(self._nests)]
        body = rewritten(self._source, probes).removeprefix(BOM.encode("latin-1"))
        ending = "".join(f"\n{a} {{ return &{name}; }}" for a, name in zip(accessors, names, strict=True))
        return b'#include "' + bytes(folder / "probe.h") + b'"\n' + body + f"\n{ending}\n".encode("latin-1")

    def _probed(self, at: int) -> str:
        nest, outline = self._nests[at]
        sizes = [f"loopwright_sizes[{n}] = {text}" for n, text in enumerate(self._sizes[at].values())]
        entering = ", ".join([*sizes, f"loopwright_enter({at}, loopwright_sizes)"])
        handing = []
        for live_in in units.arguments(outline):
            stored = (
                "const volatile void *"
                if units.stored_type(live_in) == "void *"
                else f"__typeof__({live_in.name})"
            )
            # A copy, since a `register` variable has no address.
            copy = f"{stored} loopwright_copy = {live_in.name};"
            copy += " loopwright_value(&loopwright_copy, sizeof loopwright_copy);"
            handing.append(f"{{ {copy} }}" if live_in.read else f"loopwright_value(0, sizeof({stored}));")
        for live_in in units.objects(outline):
            address = f"loopwright_global_{live_in.name}()" if live_in.declared else f"&{live_in.name}"
            handing.append(f"loopwright_object({address});")
        return (
            "{ long loopwright_sizes[LOOPWRIGHT_SIZES] = {0};\n"
            "struct loopwright_visit loopwright_visit __attribute__((cleanup(loopwright_leave)))"
            f" = ({entering});\n"
            f"if (loopwright_visit.wanted) {{ {' '.join(handing)} loopwright_record(&loopwright_visit); }}\n"
            f"{nest.site.text}\n}}"
        )

    def _rows(self) -> list[tuple[int, ...]]:
        try:
            data = read_regular(self._table, self._bytes)
        except OSError:
            data = b""
        return list(_SLOT.iter_unpack(data.ljust(self._bytes, b"\0")[_HEADER.size :]))

    def profile(self, program: UserProgram, seconds: float) -> Outcome:
        write_new(self._table, bytes(self._bytes))
        outcome = program.run(seconds)
        ended = time.monotonic_ns()
        for index, (key, calls, nanoseconds, running, _, _, *sizes) in enumerate(self._rows()):
            if key and calls:
                nest = index // _SLOTS
                taken = (nanoseconds + (max(ended - running, 0) if running else 0)) / 1e9
                named = dict(zip(self._sizes[nest], sizes, strict=False))
                self.profiles[nest].shapes.append(Shape(index, named, calls, max(taken, 1e-9), bool(running)))
        for profile in self.profiles:
            profile.shapes.sort(key=lambda shape: -shape.seconds)
        return outcome

    def snapshot(self, program: UserProgram, nests: Sequence[int], seconds: float, hurry: bool) -> None:
        """With `hurry`, the program is ended as soon as it has given all that is wanted."""
        rows = [list(row) for row in self._rows()]
        chosen = {nest: _representatives(self.profiles[nest].shapes) for nest in nests}
        slots = [shape.slot for shapes in chosen.values() for shape, _ in shapes]
        for slot in slots:
            rows[slot][4] = slot + 1
        write_new(self._table, _HEADER.pack(len(slots) * hurry) + b"".join(_SLOT.pack(*row) for row in rows))
        program.run(seconds)
        after = self._rows()
        for nest, shapes in chosen.items():
            profile = self.profiles[nest]
            for shape, calls in shapes:
                name = f"snapshot{shape.slot + 1}"
                if (self._toolchain.folder / name).exists():
                    profile.inputs.append(Input(f"load {name}", str(shape), calls))
                elif after[shape.slot][4]:
                    profile.problem = "a second run did not get through the same call in time"
                else:
                    profile.problem = _FAILURES.get(
                        after[shape.slot][5] >> 8, "it could not be replayed by itself"
                    )


def _representatives(shapes: list[Shape]) -> list[tuple[Shape, float]]:
    """The shapes that take most of the time, with the calls that each stands for: its own and its like's."""
    total, chosen = sum(shape.seconds for shape in shapes), [shapes[0]]
    for shape in shapes[1:]:
        covered = sum(other.seconds for other in chosen)
        if len(chosen) < _MAX_SHAPES and covered < _COVERAGE * total:
            chosen.append(shape)
    seconds = dict.fromkeys((shape.slot for shape in chosen), 0.0)
    for shape in shapes:
        nearest = min(chosen, key=lambda other: max(other.each / shape.each, shape.each / other.each))
        seconds[shape.slot if shape.slot in seconds else nearest.slot] += shape.seconds
    return [(shape, seconds[shape.slot] / shape.each) for shape in chosen]
