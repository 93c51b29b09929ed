"""The learned strategy beside a bounded exhaustive search, random steps and steps chosen greedily by time.

The programs are those of `awkward`, on which nothing was trained. Each port is of one call of the whole
function, and has little more than its first design. The machine drifts between one port and the next, so
those that the strategies end at are then timed in turns. Run nothing else meanwhile; `--state FILE` resumes.
"""

import argparse
import json
import math
import random
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from common import milliseconds, timed_commands

from loopwright.frontend.c.side_effects import only_here
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.check.callers import Caller, Uncallable, compare
from loopwright.measure.platforms import platform_for
from loopwright.model.strategy.model import shipped
from loopwright.model.strategy.readiness import GROUPS
from loopwright.sandbox import Runner
from loopwright.training.strategies.exploring import Explorer, build_cost, first_stage, port_stage
from loopwright.tuning.preparation.rule_choice import choose
from loopwright.tuning.preparation.stages import Stage, actions

PROGRAMS = sorted((Path(__file__).parent / "awkward").glob("*.c"))
SIZES = {"n": 1 << 20, "rows": 768, "columns": 640, "groups": 1 << 18, "points": 640}
SMALL = {"n": 96, "rows": 8, "columns": 12, "groups": 24, "points": 10}
SETTINGS = {"steps": 4, "generations": 4, "length": 8, "channels": 2, "pitch": 2, "gain": 3, "weight": 100}
CUBIC = {"global_counters": ({"n": 160}, {"n": 6})}
STATES, DEPTH, TIE, ROUNDS = 80, 6, 1.1, 9
Json = dict[str, Any]


def successors(stage: Stage) -> Iterator[Stage]:
    return (after for action in actions() for after in stage.moves(action))


def schedule(stage: Stage) -> str:
    return "; ".join(str(each.before[1]) for each in stage.path if each.before)


def sizes(file: Path, group: str) -> dict[str, int]:
    large, small = CUBIC.get(file.stem, (SIZES, SMALL))
    return SETTINGS | (small if group == "fpga" else large)


def chosen(file: Path, group: str, runner: Runner) -> tuple[Stage | None, float]:
    """Where the learned strategy ends, and the seconds that it takes to."""
    platform, began = platform_for(GROUPS[group], runner, 2), time.perf_counter()
    choice = choose(Study.fresh(file, runner), [platform], shipped(), math.inf)
    return choice.furthest if choice.asked[choice.furthest] else None, time.perf_counter() - began


def in_turns(file: Path, group: str, row: Json, runner: Runner) -> Json:
    """Each strategy's time over the exhaustive search's."""
    seconds, schedules = row["seconds"], row["schedules"]
    ends = {name: text for name, text in schedules.items() if seconds[name] < math.inf}
    if "exhaustive" not in ends:
        return {}
    if group == "fpga" or len({*ends.values()}) == 1:  # simulated cycles do not drift
        return {name: seconds[name] / seconds["exhaustive"] for name in ends}
    with runner.scratch() as scratch:
        ports = {}
        for at, text in enumerate({*ends.values()}):
            stage = Study.fresh(file, runner)
            for step in text.split("; "):
                stage = next(s for s in stage.moves(step.partition("(")[0]) if str(s.before[1]) == step)
            result, folder = port_stage(stage, GROUPS[group], sizes(file, group), runner), scratch / str(at)
            if not result or not result.folder:  # a design near the limit on a run's time may not pass twice
                continue
            for name, data in result.folder.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
            ports[text] = folder, timed_commands(folder)
        threads = 2 if group == "openmp" else None
        rounds = [
            {
                t: sum(milliseconds(port, line, threads)[1] for line in lines)
                for t, (port, lines) in ports.items()
            }
            for _ in range(ROUNDS)
        ]
    ends = {name: text for name, text in ends.items() if {text, ends["exhaustive"]} <= ports.keys()}
    return {name: median(r[text] / r[ends["exhaustive"]] for r in rounds) for name, text in ends.items()}


class Study:
    def __init__(self, file: Path, toolchain_folder: Path, runner: Runner) -> None:
        self.file, self.runner, self.start = file, runner, self.fresh(file, runner)
        self.explorer = Explorer(self.start, runner)
        self.toolchain = Toolchain(self.start.program.compiler, runner, toolchain_folder, 1)
        self.seconds: dict[tuple[str, bytes], float] = {}
        waiting = deque([self.start])
        while waiting and len(self.explorer.stages) < STATES:
            for stage in islice(successors(waiting.popleft()), STATES - len(self.explorer.stages)):
                known = len(self.explorer.stages)
                self.explorer.visit(stage)
                waiting += self.explorer.stages[known:] if len(stage.path) <= DEPTH else []
        self.searched = list(self.explorer.stages)
        self.walks = {
            "random": self.walked(random.Random(file.stem).choice),
            "greedy": self.walked(self.fastest),
        }

    @staticmethod
    def fresh(file: Path, runner: Runner) -> Stage:
        return first_stage(file.read_bytes(), file.stem, runner)

    def taken(self, stage: Stage, group: str) -> bool:
        return self.explorer.visit(stage).accepted[group]

    def compared(self, stage: Stage, timed: bool) -> tuple[bool, float]:
        code = self.start.code
        own = {
            v.name
            for v in code.mentioned(code.function.node.body)
            if v.storage == "global" and only_here(code, v)
        }
        try:
            caller = Caller(self.start.program, code.function, own)
            found = compare(self.toolchain, self.start.program, caller, stage.request.source, timed)
        except Uncallable:
            return False, math.inf
        return found.same, found.slowdown or 1.0

    def fastest(self, stages: list[Stage]) -> Stage:
        """As sequential code."""
        return (
            min(stages, key=lambda stage: self.compare_loop(stage, timed=True)[1])
            if stages[1:]
            else stages[0]
        )

    def walked(self, pick: Any) -> list[Stage]:
        path, seen = [self.start], {self.start.identity}
        while len(path) <= DEPTH and not all(self.explorer.visit(path[-1]).accepted.values()):
            firsts = (stage for action in actions() for stage in islice(path[-1].moves(action), 1))
            if not (options := [stage for stage in firsts if stage.identity not in seen]):
                break
            path.append(pick(options))
            seen.add(path[-1].identity)
        return path

    def timed(self, stage: Stage | None, group: str) -> float:
        if stage is None:
            return math.inf
        if (group, stage.identity) not in self.seconds:
            cost = build_cost(stage, GROUPS[group], sizes(self.file, group), self.runner)
            self.seconds[group, stage.identity] = cost.seconds if cost else math.inf
        return self.seconds[group, stage.identity]

    def on(self, group: str, builds: int) -> Json:
        learned, _ = chosen(self.file, group, self.runner)
        tried = [stage for stage in self.searched if self.taken(stage, group)][:builds]
        ends = {"learned": learned}
        ends |= {n: next((s for s in path if self.taken(s, group)), None) for n, path in self.walks.items()}
        best = min(tried, key=lambda stage: self.timed(stage, group), default=None)
        seconds = {name: self.timed(stage, group) for name, stage in {**ends, "exhaustive": best}.items()}
        return {
            "seconds": seconds,
            "agrees": bool(learned) and self.compare_loop(learned, timed=False)[0],
            "builds": len(tried),
            "schedules": {
                name: stage and schedule(stage) for name, stage in {**ends, "exhaustive": best}.items()
            },
        }

    def screening(self) -> Json:
        """By group, for each state: whether the tree calls it ready, and whether it is taken."""
        visits = [self.explorer.visit(stage) for stage in self.searched]
        return {
            g: [[g in shipped().tree.ready(v.abstraction), v.accepted[g]] for v in visits] for g in GROUPS
        }


def show(found: Json) -> None:
    print("| Platform | Programs | Strategy | Ready | Within 10% of exhaustive | Time over its | Builds |")
    print("|---|---|---|---|---|---|---|")
    for group in GROUPS:
        rows = [own[group] for own in found.values() if group in own]
        for name in ("learned", "exhaustive", "greedy", "random") if rows else ():
            ready = [r for r in rows if r["seconds"][name] < math.inf and (name != "learned" or r["agrees"])]
            ratios = [r["ratios"][name] for r in ready if name in r["ratios"]]
            builds = sum(
                r["builds"] if name == "exhaustive" else r["schedules"][name] is not None for r in rows
            )
            close, mean = (
                f"{sum(ratio <= TIE for ratio in ratios)} of {len(ratios)}",
                geometric_mean(ratios or [1]),
            )
            print(f"| {group} | {len(rows)} | {name} | {len(ready)} | {close} | {mean:.2f} | {builds} |")
    choosing = sorted(own[group]["choosing"] for own in found.values() for group in GROUPS if group in own)
    print(f"\nChoosing takes {median(choosing):.2f} s in the median, and {choosing[-1]:.2f} s at most.\n")
    for group in GROUPS:
        pairs = [pair for own in found.values() for pair in own["screening"][group]]
        called, taken, both = (sum(map(test, pairs)) for test in (lambda p: p[0], lambda p: p[1], all))
        print(
            f"The tree, for {group}, on {len(pairs)} states: precision {both / called:.0%},"
            f" recall {both / taken:.0%}; it spares {len(pairs) - called} attempts,"
            f" of which {taken - both} would have been taken."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="programs; all by default")
    parser.add_argument("--builds", type=int, default=10, help="the most that the exhaustive search makes")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--state", type=Path)
    options, runner = parser.parse_args(), Runner()
    found = json.loads(options.state.read_text()) if options.state and options.state.exists() else {}

    def keep() -> None:
        if options.state:
            options.state.write_text(json.dumps(found))

    for file in (file for file in PROGRAMS if file.stem in options.names or not options.names):
        own = found.setdefault(file.stem, {"done": []})
        if groups := [group for group in options.groups if group not in own["done"]]:
            with runner.scratch() as folder:
                study = Study(file, folder, runner)
                own["screening"] = study.screening()
                own |= {g: study.on(g, options.builds) for g in groups if not study.taken(study.start, g)}
            own["done"] += groups
            keep()
        for group in (group for group in options.groups if group in own and "ratios" not in own[group]):
            own[group]["choosing"] = chosen(file, group, runner)[1]
            own[group]["ratios"] = in_turns(file, group, own[group], runner)
        keep()
    show(found)


if __name__ == "__main__":
    main()
