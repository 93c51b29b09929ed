"""Inputs from the user's program: one run times each nest by shape, and a second snapshots the hot ones."""

import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from loopwright.backends.c.arithmetic import condition
from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.source.tokens import BOM, Source
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import (
    ARGUMENT_BYTES,
    MAX_SNAPSHOT_BYTES,
    Toolchain,
    c_string,
    read_regular,
    runtime_source,
    write_new,
)
from loopwright.measure.inputs.recipe import Call, Shape
from loopwright.measure.inputs.sizes import name_of
from loopwright.measure.profile.launch import UserProgram
from loopwright.sandbox import Outcome

_SLOTS, _SIZES = 256, 8
_SLOT = struct.Struct(f"6Q{_SIZES}q")
_HEADER = struct.Struct("6Q")  # as in the probe's table
_TOUCHED, _ALL, _READ = 1, 2, 3
_NO_SHAPE = 2  # a key that fills a slot and matches nothing, since real ones are odd
_MAX_SHAPES, _COVERAGE = 3, 0.9
_FAILURES = {
    4: f"the memory that it touches is beyond the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB",
    5: "the snapshot could not be written; is the temporary folder full?",
    8: "the program's addresses are taken in the harness wherever it moves; is address randomisation off?",
    9: "the compiler does not trace all of its loads, so the bytes to upload are not known",
}


@dataclass(slots=True)
class Profile:
    shapes: list[Shape] = field(default_factory=list)  # the most time first
    calls: list[Call] = field(default_factory=list)  # those that have a snapshot
    problem: str | None = None  # why none has
    elsewhere: bool = False  # its times are another machine's

    @property
    def seconds(self) -> float:
        return sum(shape.seconds for shape in self.shapes)


def snapshot_name(nest: int, shape: Shape) -> str:
    return f"snapshot{nest}.{shape.slot}"


def size_expressions(nest: Nest, outline: Outline) -> dict[str, str]:
    """The loops' bounds, and then the strides that the guard compares with them."""
    bounds = {s for loop in tree.loops(nest.body) for s in loop.range.symbols}
    strides = {s for fact in nest.assumptions.layout for s in fact.symbols if s.lvalue}
    sizes = sorted(bounds | strides, key=lambda s: (s not in bounds, s.key))
    safe = " && ".join(map(condition, nest.assumptions.entry)) or "1"
    found = {
        name_of(s): f"{safe} ? (long){s.name} : 0" for s in sizes if s.role == "parameter" and s.value is None
    }
    if not tree.loops(nest.body):
        found = {
            v.name: f"(long){v.name}"
            for v in units.arguments(outline)
            if v.type.kind == "int" and v.read and not v.result
        }
    return dict(list(found.items())[:_SIZES])


def _unseen(function: str, arguments: str) -> str:
    """A call of the probe that the compiler does not take to change memory; see unseen.h."""
    return f"LOOPWRIGHT_KEEP({function}({arguments}, LOOPWRIGHT_TURN));"


class Capture:
    def __init__(self, toolchain: Toolchain, source: Source, nests: Sequence[tuple[Nest, Outline]]) -> None:
        self._toolchain, self._source, self._nests = toolchain, source, nests
        self._table = toolchain.folder / "table"
        self._sizes = [size_expressions(*pair) for pair in nests]
        self._start = _HEADER.size + 8 * len(nests)  # of the slots
        self._bytes = self._start + len(nests) * _SLOTS * _SLOT.size
        self.profiles = [Profile() for _ in nests]
        self.start_seconds = 0.0  # that the program ran before it reached any nest

    def instrumented(self) -> bytes:
        folder = self._toolchain.folder
        settings = {
            "FOLDER": c_string(folder),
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
            *map(runtime_source, ("unseen.h", "stopwatch.h", "probe.h")),
        ]
        path = self._toolchain.headers / "probe.h"
        write_new(path, "\n".join([*header, *(f"{a};" for a in accessors), ""]).encode("latin-1"))
        probes: list[Rewrite] = []
        for at, (nest, _) in enumerate(self._nests):
            # A run comes after its parts, and its probe goes around theirs.
            parts = [probe for probe in probes if nest.site.start <= probe.site.start < nest.site.end]
            probes = [probe for probe in probes if probe not in parts] if parts else probes
            probes.append(Rewrite(nest.site, self._probed(at, units.splice(nest.site, parts)), ()))
        body = apply_rewrites(self._source, probes).removeprefix(BOM.encode("latin-1"))
        ending = "".join(f"\n{a} {{ return &{name}; }}" for a, name in zip(accessors, names, strict=True))
        return b'#include "%s"\n%s\n%s\n' % (bytes(path), body, ending.encode("latin-1"))

    def _probed(self, at: int, text: str) -> str:
        _, outline = self._nests[at]
        shape, visit = f"loopwright_sizes{at}", f"loopwright_visit{at}"  # so that none hides another
        sizes = [f"{shape}[{n}] = {size}" for n, size in enumerate(self._sizes[at].values())]
        entering = ", ".join([*sizes, f"loopwright_enter({at}, {shape}, LOOPWRIGHT_TURN)"])
        handing = []
        for live_in in units.arguments(outline):
            pointer = units.stored_type(live_in) == "void *"
            stored = "const volatile void *" if pointer else f"__typeof__({live_in.name})"
            # A copy, since a `register` variable has no address.
            copy = f"{stored} loopwright_copy = {live_in.name};"
            copy += _unseen("loopwright_value", "&loopwright_copy, sizeof loopwright_copy")
            unread = _unseen("loopwright_value", f"0, sizeof({stored})")
            handing.append(f"{{ {copy} }}" if live_in.read else unread)
        for live_in in units.objects(outline):
            address = f"loopwright_global_{live_in.name}()" if live_in.declared else f"&{live_in.name}"
            handing.append(_unseen("loopwright_object", address))
        handing.append(f"{visit}.start = loopwright_record({visit}, LOOPWRIGHT_TURN);")
        return (
            f"{{ long {shape}[LOOPWRIGHT_SIZES] = {{0}};\n"
            f"struct loopwright_visit {visit} __attribute__((cleanup(loopwright_leave)))"
            f" = ({entering});\n"
            f"if ({visit}.wanted) {{ {' '.join(handing)} }}\n"
            f"LOOPWRIGHT_KEEP({visit}.start);\n"
            f"{text}\n}}"
        )

    def _read(self) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
        try:
            data = read_regular(self._table, self._bytes)
        except OSError:
            data = b""
        data = data.ljust(self._bytes, b"\0")
        return _HEADER.unpack_from(data), list(_SLOT.iter_unpack(data[self._start :]))

    def profile(
        self, program: UserProgram, limit: float, window: float = 0, slow: float = 0, late: float = 0
    ) -> Outcome:
        """Runs the program and times each nest by shape. The arguments are in seconds, and 0 is never.

        The program is stopped `window` after it first reaches a nest, or when the first call of a shape
        has taken `slow`. A nest that is first reached after `late` is recorded then, to spare a second run.
        """
        times = (window, slow, late and time.monotonic() + late)
        header = _HEADER.pack(0, *(int(1e9 * seconds) for seconds in times), 0, 0)
        write_new(self._table, header.ljust(self._bytes, b"\0"))
        started = time.monotonic_ns()
        outcome = program.run(limit)
        ended = time.monotonic_ns()
        (*_, ending, closing), rows = self._read()
        reached = closing - int(1e9 * window) if closing else ended
        self.start_seconds = (min(max(reached, started), ended) - started) / 1e9
        if outcome.status != "ok" and 0 < ending <= ended:
            outcome = replace(outcome, status="timeout")
        for index, (key, calls, nanoseconds, running, _, _, *sizes) in enumerate(rows):
            if key and calls:
                nest, slot = divmod(index, _SLOTS)
                taken = max((nanoseconds + (max(ended - running, 0) if running else 0)) / 1e9, 1e-9)
                named = dict(zip(self._sizes[nest], sizes, strict=False))
                self.profiles[nest].shapes.append(Shape(slot, key, named, calls, taken, bool(running)))
        for profile in self.profiles:
            profile.shapes.sort(key=lambda shape: -shape.seconds)
        return outcome

    def has(self, nest: int, call: Call) -> bool:
        return (self._toolchain.folder / snapshot_name(nest, call.shape)).exists()

    def snapshot(
        self,
        program: UserProgram,
        chosen: Mapping[int, Sequence[Call]],
        limit: float,
        hurry: bool,
        slow: float,
        traced: bool = False,
    ) -> None:
        """Runs the program to snapshot the chosen calls. With `hurry`, it is ended once it has made them.

        What a call touches is found by running it; for one that takes over `slow`, all memory is copied.
        With `traced`, each nest's traced build is run, and a snapshot keeps only the bytes that it reads.
        """
        missing = [(nest, c.shape) for nest, calls in chosen.items() for c in calls if not self.has(nest, c)]
        # The slots keep their keys, so that each shape finds the same one again.
        rows = [list(row) for row in self._read()[1]]
        for nest, shape in missing:
            first = (shape.key >> 32) % _SLOTS
            for passed in range((shape.slot - first) % _SLOTS):
                row = rows[nest * _SLOTS + (first + passed) % _SLOTS]
                row[0] = row[0] or _NO_SHAPE
            row = rows[nest * _SLOTS + shape.slot]
            lengthy = shape.each > slow or shape.open_ended
            row[0], row[4] = shape.key, _READ if traced else _ALL if lengthy else _TOUCHED
        if missing:
            header = _HEADER.pack(len(missing) * hurry, 0, 0, 0, 0, 0).ljust(self._start, b"\0")
            write_new(self._table, header + b"".join(_SLOT.pack(*row) for row in rows))
            program.run(limit)
        after = self._read()[1]
        for nest, calls in chosen.items():
            profile = self.profiles[nest]
            for call in calls:
                _, _, _, _, wanted, status, *_ = after[nest * _SLOTS + call.shape.slot]
                if self.has(nest, call):
                    profile.calls.append(call)
                elif wanted:
                    profile.problem = "a second run did not get through the same call in time"
                else:
                    profile.problem = _FAILURES.get(status >> 8, "it could not be replayed by itself")


def representatives(shapes: list[Shape]) -> list[Call]:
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
    return [Call(shape, seconds[shape.slot] / shape.each) for shape in chosen]
