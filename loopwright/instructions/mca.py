"""Asks llvm-mca about many short sequences in one run, each a region that it simulates from an idle core."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopwright.errors import Unavailable
from loopwright.instructions.processors import Processor, llvm_tool, run_tool
from loopwright.sandbox import Runner

Region = Sequence[str]
_BATCH = 2000  # regions; beyond that, llvm-mca spends its time in looking through them
_ONCE = ("-iterations=1", "-instruction-info=false", "-resource-pressure=false")


class Rejected(Unavailable):
    """llvm-mca cannot read some instruction, or its model of the CPU has none such."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What one instruction takes when it runs by itself."""

    micro_operations: int
    latency: int
    loads: bool
    stores: bool
    taken: dict[int, float]  # cycles, of each unit that it went to
    spread: dict[int, float]  # the same, shared evenly among the units that it could have gone to


class Mca:
    def __init__(self, processor: Processor, runner: Runner) -> None:
        self.processor, self._runner = processor, runner
        self._program = llvm_tool("llvm-mca")
        self.units: list[str] = []  # their names, once something has been asked
        self.width = 0  # the micro-operations of a cycle, once a usage has been asked

    def cycles(self, regions: Sequence[Region]) -> list[int]:
        return [each["SummaryView"]["TotalCycles"] for each in self._ask(regions, *_ONCE)]

    def timelines(self, regions: Sequence[Region]) -> list[list[tuple[int, int]]]:
        """The cycles in which each instruction is dispatched and issued."""
        answers = self._ask(regions, *_ONCE, "-summary-view=false", "-timeline", "-timeline-max-cycles=0")
        timelines = (answer["TimelineView"]["TimelineInfo"] for answer in answers)
        return [[(each["CycleDispatched"], each["CycleIssued"]) for each in own] for own in timelines]

    def usages(self, texts: Sequence[str]) -> list[Usage | None]:
        """The usage of each instruction, or None for one that llvm-mca rejects."""
        regions = [[text] for text in texts]
        try:
            tables = list(self._ask(regions, "-instruction-tables"))
            runs = list(self._ask(regions, "-iterations=1"))
        except Rejected:
            if len(texts) == 1:
                return [None]
            return self.usages(texts[: len(texts) // 2]) + self.usages(texts[len(texts) // 2 :])
        found: list[Usage | None] = []
        for table, run in zip(tables, runs, strict=True):
            self.width = run["SummaryView"]["DispatchWidth"]
            about = run["InstructionInfoView"]["InstructionList"][0]
            facts = (about[key] for key in ("NumMicroOpcodes", "Latency", "mayLoad", "mayStore"))
            found.append(Usage(*facts, taken=_pressure(run), spread=_pressure(table)))  # type: ignore[misc]
        return found

    def _ask(self, regions: Sequence[Region], *options: str) -> Iterator[Any]:
        target = (f"-mtriple={self.processor.architecture.triple}", f"-mcpu={self.processor.name}")
        for start in range(0, len(regions), _BATCH):
            batch = regions[start : start + _BATCH]
            text = "".join("\n".join(("# LLVM-MCA-BEGIN", *region, "# LLVM-MCA-END\n")) for region in batch)
            with self._runner.scratch() as folder:
                (folder / "regions.s").write_text(text)
                command = [self._program, *target, "-json", *options, "regions.s"]
                outcome = run_tool(self._runner, command, folder)
            # llvm-mca goes on after an instruction that it cannot read, and still exits with 0.
            if outcome.status in ("failed", "crashed") or b"error:" in outcome.stderr:
                raise Rejected(f"llvm-mca failed: {outcome.complaint().splitlines()[0]}")
            if outcome.status != "ok":
                raise Unavailable(f"llvm-mca {outcome.describe()}")
            answer = json.loads(outcome.stdout)
            if [len(each["Instructions"]) for each in answer["CodeRegions"]] != [*map(len, batch)]:
                raise Rejected("llvm-mca read other instructions than it was given")
            self.units = [
                re.sub(r"\..*", "", name, flags=re.DOTALL) for name in answer["TargetInfo"]["Resources"]
            ]
            yield from answer["CodeRegions"]


def _pressure(region: Any) -> dict[int, float]:
    entries = region["ResourcePressureView"]["ResourcePressureInfo"]
    return {each["ResourceIndex"]: each["ResourceUsage"] for each in entries if each["InstructionIndex"] == 0}
