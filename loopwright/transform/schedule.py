"""A schedule: a tuple of steps that prints as text, parses back, and replays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name

from loopwright.analysis.annotations import same_iterations
from loopwright.analysis.sets import TooHard
from loopwright.errors import InputError
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import in_build
from loopwright.transform.loops.fuse import Fuse
from loopwright.transform.memory.stack import MAX_COPIED_BYTES, added_bytes
from loopwright.transform.openmp.clauses import SETTINGS
from loopwright.transform.step import MAX_FACTOR, Step

VERSION = 1  # text without a version, such as `unroll(i,4)`, always means version 1
MAX_STEPS = 200
# One line here gives a step its schedule text, its place in `apply`, and its moves in the search.
_REGISTERED = (
    "loops.interchange:Interchange",
    "loops.interchange:Reorder",
    "loops.skew:Skew",
    "vector.sink:Sink",
    "loops.tile:Tile",
    "loops.tile:Strip",
    "loops.wavefront:Wavefront",
    "loops.split:Separate",
    "loops.distribute:Distribute",
    "loops.absorb:Absorb",
    "loops.fuse:Fuse",
    "loops.split:Split",
    "loops.split:Peel",
    "loops.split:Interior",
    "lanes.borders:Borders",
    "loops.linearise:Linearise",
    "loops.specialise:Specialise",
    "memory.expand:Expand",
    "memory.replace:Replace",
    "memory.replace:Reuse",
    "memory.replace:Hoist",
    "memory.hold:Hold",
    "memory.pack:Pack",
    "memory.privatise:Privatise",
    "vector.jam:Jam",
    "vector.sink:Vectorize",
    "lanes.step:Lanes",
    "searches.step:Skip",
    "vector.unroll:Unroll",
    "vector.accumulate:Accumulate",
    "vector.unfuse:Unfuse",
    "openmp.parallel:Parallel",
)
STEPS: dict[str, type[Step]] = {
    step.name: step
    for step in (*(resolve_name(f"loopwright.transform.{each}") for each in _REGISTERED), *SETTINGS)
}
_STEP = re.compile(r"\s*(\w+)\s*\(([^()]*)\)\s*")
_VERSIONED = re.compile(r"\s*v([0-9]{1,6})\s*:")


class UnknownLoop(LookupError):
    def __init__(self, label: str, known: str) -> None:
        super().__init__(f"there is no loop {label} to rewrite; the function has {known}")
        self.label = label


@dataclass(frozen=True, slots=True)
class Schedule:
    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return "; ".join(map(str, self.steps))

    @staticmethod
    def parse(text: str) -> "Schedule":
        if versioned := _VERSIONED.match(text):
            if int(versioned[1]) != VERSION:
                raise InputError(
                    f"this schedule is version {versioned[1]}; this Loopwright reads version {VERSION}"
                )
            text = text[versioned.end() :]
        parts = [part for part in re.split(r"[;\n]", text) if part.strip()]
        if len(parts) > MAX_STEPS:
            raise InputError(f"the schedule has more than the limit of {MAX_STEPS} steps")
        return Schedule(tuple(map(_step, parts)))

    def apply(self, nest: Nest) -> Nest:
        for step in self.steps:
            nest = apply_step(step, nest)
        return nest

    def ties(self, labels: Sequence[Sequence[str]]) -> set[int]:
        """From the labels of each of a function's nests, the nests that are fused with the one before."""
        owners = {label: at for at, own in enumerate(labels) for label in own}
        tied: set[int] = set()
        for step in self.steps:
            # A loop that a step made is named after the user's loop, and stays in that loop's nest.
            origins = (name.partition(".")[0] for name in step.names if isinstance(step, Fuse))
            if places := [owners[origin] for origin in origins if origin in owners]:
                tied.update(range(min(places) + 1, max(places) + 1))
        return tied

    def apply_to_function(self, nests: Sequence[Nest]) -> list[Nest]:
        """Applies each step to the nest that has its loop, and returns the nests that changed."""
        current = list(nests)
        for step in self.steps:
            owner = next(
                (at for at, nest in enumerate(current) if step.names[-1] in tree.labels(nest.body)), None
            )
            if owner is None:
                known = ", ".join(label for nest in current for label in tree.labels(nest.body)) or "none"
                raise UnknownLoop(step.names[-1], known)
            current[owner] = apply_step(step, current[owner])
        return [new for old, new in zip(nests, current, strict=True) if new is not old]


def apply_step(step: Step, nest: Nest) -> Nest:
    """Applies the step in every build of the nest, and refuses if it is illegal in any of them."""
    if not nest.other_builds:
        return _apply_in_one_build(step, nest)
    result, others = _apply_in_one_build(step, replace(nest, other_builds=())), []
    for build, other in nest.other_builds:
        with in_build(build):
            others.append((build, _apply_in_one_build(step, other)))
    return replace(result, other_builds=tuple(others))


def _apply_in_one_build(step: Step, nest: Nest) -> Nest:
    try:
        result = step.apply(nest)
    except TooHard:
        raise step.refusal(nest.site.line, "checking it is beyond the limit of effort") from None
    if result.assumptions.trusted and not same_iterations(nest, result):
        result = replace(result, assumptions=replace(result.assumptions, trusted=frozenset()))
    if added_bytes(result) > MAX_COPIED_BYTES:
        reason = f"the copies of variables would take more than {MAX_COPIED_BYTES >> 10} KiB"
        raise step.refusal(nest.site.line, reason, "use a smaller factor")
    return result


def _rules() -> Mapping[str, type[Step]]:
    from loopwright.transform.rules.registry import rules  # finding other packages' rules is slow

    return rules()


def _step(text: str) -> Step:
    found = _STEP.fullmatch(text)
    if found is None:
        raise InputError(
            f"cannot read the step '{text.strip()}'; a schedule looks like 'interchange(j,k); unroll(j,4)'"
        )
    known = STEPS if found[1] in STEPS else {**STEPS, **_rules()}
    if found[1] not in known:
        raise InputError(f"unknown step '{found[1]}'; the steps are {', '.join(known)}")
    kind, words = known[found[1]], [word.strip() for word in found[2].split(",")]
    names = [word for word in words if not re.fullmatch(r"[-+]?[0-9]{1,18}", word)]
    try:
        numbers = [int(word) for word in words[len(names) :]]
        step = kind.of(names, numbers)
    except ValueError:
        step = None
    if step is None or not all(names):
        raise InputError(f"cannot read the step '{text.strip()}'; write {kind.usage}")
    if not all(kind.least <= number <= MAX_FACTOR for number in numbers):
        raise InputError(f"the numbers in '{text.strip()}' must lie between {kind.least} and {MAX_FACTOR}")
    return step
