"""Finds where a program spends its time, by sampling, which needs no privileges."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import first_error
from loopwright.measure.build.toolchain import c_string, runtime_source
from loopwright.sandbox import Limits, Runner

_SAMPLES, _TEXT_BYTES = 1 << 20, 1 << 16
_ADDRESSES = 4000  # in one command line
_LIMITS = Limits(seconds=300, output_bytes=256 << 20)
_PLACE = re.compile(r"(.*):(?:\d+|\?)(?: \(discriminator \d+\))?")

Frame = tuple[Path, str]  # a source file, and a function


class Sampler:
    def __init__(self, runner: Runner, folder: Path, cc: str) -> None:
        self._runner, self._records, library = runner, folder / "samples", folder / "sampler.so"
        self._records.mkdir()
        (folder / "sampler.c").write_text(runtime_source("sampler.c"))
        settings = [
            f"-DFOLDER={c_string(self._records)}",
            f"-DSAMPLES={_SAMPLES}",
            f"-DTEXT_BYTES={_TEXT_BYTES}",
        ]
        command = [cc, "-O1", "-w", "-shared", "-fPIC", *settings, "sampler.c", "-pthread", "-lrt", "-o"]
        outcome = runner.run([*command, str(library)], cwd=folder, limits=_LIMITS)
        if outcome.status != "ok":
            raise InputError(f"the profiler does not build here: {first_error(outcome)}")
        self.environment = {"LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()}

    def counts(
        self, root: Path, sources: Collection[Path], is_own: Callable[[Path], bool]
    ) -> tuple[Counter[Frame], int]:
        """Samples by function of these sources, and all samples. Only the user's own binaries are read.

        Inlined code counts for the innermost function that is in one of them.
        """
        modules: dict[Path, Counter[int]] = {}
        total = 0
        for record in self._records.iterdir():
            samples, ranges = _read(record)
            total += samples.total()
            for bias, start, length, name in ranges:
                inside = {at - bias: n for at, n in samples.items() if 0 <= at - bias - start < length}
                modules.setdefault((root / name).resolve(), Counter()).update(inside)
        found: Counter[Frame] = Counter()
        for module, samples in modules.items():
            if samples and is_own(module):
                for address, frames in self._frames(module, list(samples)):
                    if frame := next((frame for frame in frames if frame[0] in sources), None):
                        found[frame] += samples[address]
        return found, total

    def _frames(self, module: Path, addresses: list[int]) -> Iterator[tuple[int, list[Frame]]]:
        for first in range(0, len(addresses), _ADDRESSES):
            batch = map(hex, addresses[first : first + _ADDRESSES])
            command = ["addr2line", "-afi", "-e", str(module), *batch]
            try:
                outcome = self._runner.run(command, cwd=self._records, limits=_LIMITS)
            except FileNotFoundError:
                raise InputError("profiling needs addr2line; install binutils, or name the file") from None
            for block in os.fsdecode(b"\n" + outcome.stdout).split("\n0x")[1:]:
                address, *lines = block.splitlines()
                places = zip(lines[::2], map(_PLACE.fullmatch, lines[1::2]), strict=False)
                yield int(address, 16), [(Path(at[1]).resolve(), name) for name, at in places if at]


def _read(record: Path) -> tuple[Counter[int], list[tuple[int, int, int, str]]]:
    with record.open("rb") as file:
        count = array("Q", file.read(8).ljust(8, b"\0"))[0]
        samples = Counter(array("Q", file.read(8 * min(count, _SAMPLES))))
        file.seek(8 * (1 + _SAMPLES))
        text = os.fsdecode(file.read().partition(b"\0")[0])
    lines = re.findall(r"^(\w+) (\w+) (\w+) (.+)\n", text, re.MULTILINE)
    return samples, [
        (int(bias, 16), int(start, 16), int(size, 16), name) for bias, start, size, name in lines
    ]
