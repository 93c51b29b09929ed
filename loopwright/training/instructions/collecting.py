"""Compiles a nest for a CPU, and runs it with counters."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopwright.errors import Unavailable
from loopwright.instructions.processors import Processor, run_tool
from loopwright.sandbox import Limits, Runner
from loopwright.training.instructions.counting import with_counters
from loopwright.training.instructions.programs import Nest

_RUNNING = Limits(seconds=20)


@dataclass(frozen=True, slots=True)
class Profile:
    """One compiled file, and one whole run of it."""

    compiler: str
    assembly: str
    starts: Sequence[int]
    counts: Sequence[int]

    def count(self, line: int) -> int:
        return self.counts[bisect.bisect_right(self.starts, line) - 1]


def profiles(nest: Nest, processor: Processor, runner: Runner) -> Iterator[Profile]:
    """Compiles each source with gcc and clang at -O3, and runs it. Skips any that fails to build or run."""
    architecture = processor.architecture
    gcc = architecture.gnu("gcc")
    compilers = {"gcc": [gcc], "clang": ["clang", f"--target={architecture.triple}", "-fno-addrsig"]}
    with runner.scratch() as folder:
        (folder / "driver.c").write_text(nest.driver, "latin-1")
        if (built := run_tool(runner, [gcc, "-O1", "-w", "-c", "driver.c"], folder)).status != "ok":
            raise Unavailable(f"{gcc} cannot build a driver: {built.complaint()}")
        for source in nest.sources:
            (folder / "nest.c").write_text(source, "latin-1")
            for name, command in compilers.items():
                flags = ["-O3", processor.flag, "-fno-jump-tables", "-w", "-S", "nest.c"]
                if run_tool(runner, [*command, *flags], folder).status != "ok":
                    continue
                assembly = (folder / "nest.s").read_text("latin-1")
                counted = with_counters(assembly, architecture)
                (folder / "counted.s").write_text(counted.text, "latin-1")
                if run_tool(runner, [gcc, "counted.s", "driver.o", "-lm"], folder).status != "ok":
                    continue
                try:
                    ran = runner.run([*architecture.emulator, "./a.out"], cwd=folder, limits=_RUNNING)
                except FileNotFoundError:
                    raise Unavailable(f"running {architecture.title} here needs qemu-user") from None
                if ran.status == "ok":
                    yield Profile(name, assembly, counted.starts, [int(each) for each in ran.stdout.split()])
