"""A job's document, arranged for its page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise

from loopwright.api.pages import diffs, excerpts, scales
from loopwright.api.pages.diffs import Diff
from loopwright.api.pages.excerpts import Line, Remark
from loopwright.api.pages.highlighting import Highlighter
from loopwright.api.pages.scales import Scale
from loopwright.service.history.lookup import History
from loopwright.service.json_values import Json
from loopwright.store.jobs import UNFINISHED
from loopwright.tuning.result import LoopReport

# These limits keep a page quick and readable for any job. The job's JSON has everything.
_LEADING = 6  # candidates of a loop that are always in view
_FOLDED = 120  # further candidates, on the whole page
_TUNED, _UNTUNED, _REFUSALS = 24, 60, 6  # loops; and refusals of each
_FAULTS = ("wrong", "crashed", "compile_error", "timeout")
# Defaults for the fields that an older stored result lacks.
_BARE_LOOP, _BARE_CANDIDATE = asdict(LoopReport("", 0, "")), dict.fromkeys(("detail", "chance", "figures"))

Excerpt = list[list[Line]]


@dataclass(frozen=True)
class Tuned:
    loop: Json
    position: int
    winner: Json | None
    leading: list[Json]
    folded: list[Json]
    scale: Scale | None  # None where no candidate has a speedup
    refusals: Excerpt

    @property
    def measured(self) -> bool:
        return any(each["measured"] for each in self.loop["candidates"])

    @property
    def outrun(self) -> bool:
        """Whether another candidate shows a higher speedup than the winner does."""
        own = self.winner["measured"] if self.winner else None
        # A variant with reordered instructions is no rival: it is made from the winner, and timed separately.
        rivals = (each for each in self.leading if "instructions(" not in each["schedule"])
        return own is not None and any((each["measured"] or 0) > own for each in rivals)

    @cached_property
    def footnotes(self) -> dict[str, str]:
        """Maps each detail that several correct candidates share to its footnote mark."""
        details = Counter(each["detail"] for each in self.leading if each["status"] in ("verified", "slower"))
        shared = (detail for detail, count in details.items() if detail and count > 1)
        return dict(zip(shared, "†‡§", strict=False))

    @property
    def predicted(self) -> bool:
        return any(each["predicted"] for each in self.loop["candidates"])


@dataclass(frozen=True, slots=True)
class Failure:
    file: str  # which may be a header
    line: int
    excerpt: Excerpt


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    changes: list[tuple[str, int, int]]  # of the abstraction: what, from and to
    diff: Diff


@dataclass(frozen=True, slots=True)
class Prepared:
    preparation: Json
    steps: list[Step]
    obstacles: Excerpt


class JobView:
    def __init__(self, history: History, job: Json) -> None:
        self._history, self._job, self._highlight = history, job, Highlighter()
        self.live = job["state"] in UNFINISHED
        loops = [_BARE_LOOP | loop for loop in job["loops"]]
        self.winners = [loop for loop in loops if loop["recommended"]]
        self.contexts = list(dict.fromkeys(filter(None, (loop["confirmed_in"] for loop in self.winners))))
        self.diff = diffs.of_patch(job["patch"], self._highlight)
        self.failure = self._failure()
        self.prepared = [self._prepared(each) for each in job["preparations"][:_TUNED]]
        tuned = [(at, loop) for at, loop in enumerate(loops) if loop["candidates"]]
        shown = sorted(tuned, key=lambda each: not each[1]["recommended"])[:_TUNED]
        self.tuned = [self._tuned(at, loop, _FOLDED // len(shown)) for at, loop in shown]
        untuned = [loop for loop in loops if not loop["candidates"]]
        self.untuned = self._annotated([each for loop in untuned[:_UNTUNED] for each in _why_untuned(loop)])
        self.left_out = len(tuned[_TUNED:]) + len(untuned[_UNTUNED:])
        self.measured = sum(each["status"] != "predicted" for _, loop in tuned for each in loop["candidates"])
        speedups = [child["speedup"] for child in job["children"]]
        self.children_scale = scales.from_zero(speedups)

    @cached_property
    def _lines(self) -> list[str]:
        return excerpts.lines_of(self._history.source(self._job["id"]))

    def _annotated(self, remarks: Sequence[Remark]) -> Excerpt:
        return excerpts.annotate(self._lines, remarks, self._highlight) if remarks else []

    def _failure(self) -> Failure | None:
        file, remark = excerpts.locate_error(self._job["error"] or "")
        if not (file and remark):
            return None
        if not (source := self._history.source(self._job["id"], file)):
            return None
        lines = excerpts.lines_of(source)
        return Failure(file, remark.line, excerpts.annotate(lines, [remark], self._highlight))

    def _tuned(self, position: int, loop: Json, room: int) -> Tuned:
        candidates = [_BARE_CANDIDATE | each for each in loop["candidates"]]
        winner = next((each for each in candidates if each["schedule"] == loop["recommended"]), None)
        faulty = [each for each in candidates[_LEADING:] if each["status"] in _FAULTS][:3]
        leading = candidates[:_LEADING]
        leading += [each for each in (winner, *faulty) if each and each not in leading]
        folded = [each for each in candidates[_LEADING : _LEADING + room] if each not in leading]
        speedups = [
            value
            for each in leading + folded
            for value in (each["predicted"], each["measured"], *(each["interval"] or ()))
        ]
        scale = scales.from_zero(speedups) if any(speedups) else None
        return Tuned(
            loop, position, winner, leading, folded, scale, self._annotated(_remarks(loop["refusals"]))
        )

    def _prepared(self, preparation: Json) -> Prepared:
        steps = [
            Step(
                after["step"],
                [
                    (name, before["abstraction"][name], value)
                    for name, value in after["abstraction"].items()
                    if value != before["abstraction"][name]
                ],
                diffs.between(before["code"], after["code"], self._highlight),
            )
            for before, after in pairwise(preparation["steps"])
        ]
        return Prepared(preparation, steps, self._annotated(_remarks(preparation["obstacles"])))


def _remarks(refusals: Sequence[Json]) -> list[Remark]:
    return [Remark(each["line"], each["reason"], each["remedy"]) for each in refusals[:_REFUSALS]]


def _why_untuned(loop: Json) -> list[Remark]:
    own = Remark(loop["line"], loop["reason"] or "it was not tuned", loop["remedy"])
    refusals = _remarks(loop["refusals"])
    return [own, *refusals] if loop["remedy"] or not refusals else refusals
