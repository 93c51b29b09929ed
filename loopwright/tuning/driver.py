"""Screens, confirms and records candidates of any kind, resuming from stored rows and sharing out batches."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from statistics import median

from loopwright.measure.build.toolchain import OutOfTime
from loopwright.measure.timing.paired_timing import MIN_GAIN, is_gain
from loopwright.measure.timing.rounds import PLAYOFF, SCREENING, Rounds
from loopwright.measure.verdict import TIMED_IN, Context, Verdict
from loopwright.tuning.batch_dispatch import Dispatcher
from loopwright.tuning.build_check import unbuildable
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.disk_reserve import until_disk_is_full
from loopwright.tuning.observer import Observer
from loopwright.tuning.result import Candidate, Guarantee, Measurement, Place

MORE_BUDGET = "raise --budget"
_FIRST_GUESS = 0.4  # seconds to build a candidate
_FIRST_TRIES = 6
_EXPLORE_SECONDS = 0.4  # for proposing one batch
_CLOSE, _TIE = 1.1, 1.03  # the shortest candidate this close to the best is a finalist; and then it wins
_PROMISING = 1.15  # after one finalist has shown no gain, a smaller one in screening is taken for noise too
MOST_REJECTED = 12  # candidates that the user's flags may reject before the original is kept


@dataclass(frozen=True, slots=True)
class Decision:
    winner: str | None = None
    confirmed: Verdict | None = None  # the winner's last timing; None until it has had that
    context: Context | None = None  # where that was made
    reason: str = ""  # why there is no winner
    remedy: str | None = None
    measured: bool = True  # false where no timing says whether there is a gain


class Driver:
    """The steps are `search`, `choose`, and then `confirm`; or `judge`, given a timing from elsewhere."""

    def __init__(
        self,
        kind: Kind,
        place: Place,
        observer: Observer,
        progress: Callable[[str], None] = lambda _: None,
        recorded: Iterable[Measurement] = (),
        dispatcher: Dispatcher | None = None,
    ) -> None:
        """`recorded` are the job's rows from an earlier attempt, which are not measured again."""
        self._kind, self._place, self._observer, self._progress = kind, place, observer, progress
        self._dispatcher = Dispatcher.alone(place) if dispatcher is None else dispatcher
        self.results: dict[str, Measurement] = {}  # the last of each candidate
        self.cut_short = False  # the budget ended the search
        self.out_of_room = False  # a full disk did
        self._waiting: list[str] = []  # proposed, and for this worker to measure
        self._retrying = False
        self._finalists: list[str] = []  # those that have not had their turn
        self._decision = Decision()
        self._best_loser = Decision()  # what stands if no finalist gains, and the kind need not
        self._learn(row for row in recorded if row.place == place and not row.confirmation)

    def passed(self) -> list[str]:
        """The candidates that could be delivered, the best first."""
        allowed = ("verified",) if self._kind.must_gain else ("verified", "slower", "untested")
        rows = [row for row in self.results.values() if row.status in allowed]
        rows.sort(key=lambda row: self._kind.cost(row) or (-(row.speedup or 0), len(row.schedule)))
        return [row.schedule for row in rows]

    @property
    def best(self) -> float:
        return max([1.0, *(row.speedup or 0 for row in self.results.values() if row.status == "verified")])

    def candidates(
        self, winner: str | None, guarantee: Callable[[str], Guarantee] = lambda _: "tested"
    ) -> list[Candidate]:
        """Ranks every measured candidate: the winner, those that passed, and the rest."""
        names = dict.fromkeys([*filter(None, [winner]), *self.passed()])
        rest = sorted(self.results, key=lambda name: -(self.results[name].speedup or 0))
        rows = (self.results[name] for name in names | dict.fromkeys(rest))
        return [Candidate.of(rank, row, guarantee(row.schedule)) for rank, row in enumerate(rows, 1)]

    def _learn(self, rows: Iterable[Measurement]) -> None:
        self.results |= {row.schedule: row for row in rows if self._kind.learn(row)}

    def _record(
        self, names: Sequence[str], verdicts: Sequence[Verdict | None], timed_in: Context | None = None
    ) -> None:
        """Stores verdicts as measurements. With `timed_in`, each is a finalist's last verdict."""
        kind = self._kind
        for name, verdict in zip(names, verdicts, strict=True):
            if verdict is not None:
                known = {"predicted": kind.predicted(name), "confirmed_in": timed_in, **asdict(verdict)}
                row = kind.completed(Measurement(*self._place, name, confirmation=bool(timed_in), **known))
                self._learn([row])
                self._observer.measured(row)

    # Screening

    def measure(self, names: Iterable[str], deadline: float) -> bool:
        """Screens the candidates that have no result yet. False if there was not time for all."""
        batch = [name for name in names if name not in self.results and self._kind.writable(name)]
        verdicts = self._kind.measure(batch, deadline) if batch else []
        self._record(batch, verdicts)
        return None not in verdicts

    def retime(self, names: Sequence[str], rounds: Rounds, deadline: float) -> dict[str, Verdict | None]:
        verdicts = self._kind.retime(names, rounds, deadline)
        self._record(names, verdicts)
        return dict(zip(names, verdicts, strict=True))

    def search(self, deadline: float) -> None:
        allowed = deadline - time.monotonic()
        with until_disk_is_full(self._kind.folder, self._stop_for_room):
            if self._find_first():
                self._measure_batches(deadline, allowed)
        self._learn(self._dispatcher.end())

    def _stop_for_room(self) -> bool:
        """Whether a search that has filled the disk has a candidate worth confirming."""
        self.out_of_room = self.best > MIN_GAIN if self._kind.must_gain else bool(self.passed())
        return self.out_of_room

    def _find_first(self) -> bool:
        """Tries candidates one at a time, whatever the budget, for a kind whose job is wasted without one."""
        for _ in range(_FIRST_TRIES if self._kind.first_seconds else 0):
            if self.passed() or any(row.status == "timeout" for row in self.results.values()):
                break
            limit = time.monotonic() + self._kind.first_seconds
            self._report_progress()
            self.measure(self._kind.propose(1, limit), limit)
        return bool(self.passed()) or not self._kind.first_seconds

    def _report_progress(self) -> None:
        best = f", best {self.best:.2f}x" if self._kind.timed else ""
        self._progress(f"{len(self.results)} {self._kind.noun}s measured{best}")

    def _measure_batches(self, deadline: float, allowed: float) -> None:
        kind = self._kind
        each = _FIRST_GUESS + 2 * kind.baseline_seconds  # for one candidate, as of the last batch
        while True:
            arrived, returned = self._dispatcher.gather()
            self._learn(arrived)
            self._waiting = [name for name in (*self._waiting, *returned) if name not in self.results]
            now, baseline = time.monotonic(), SCREENING.least * kind.baseline_seconds
            stop = deadline - kind.kept_back(self.best, each, allowed)
            room = (stop - now - baseline) / each
            # Without a first batch, or a second that rounds as the original, there is nothing to confirm.
            owed = not self.results or self._owes_retries(deadline)
            room = max(room, 2) if owed else room
            batch = self._next(int(min(room, kind.batch)), each, stop) if room >= 1 else []
            if not batch:
                self.cut_short = room < 1
                return
            self._report_progress()
            new = [name for name in batch if name not in self.results]
            complete = self.measure(new, (max(stop, now) + deadline) / 2 if owed else stop)
            rows = filter(None, map(self.results.get, new))
            inexact = [row.schedule for row in rows if row.status == "inexact"]
            if retries := kind.retries(inexact, deadline):
                self._waiting, self._retrying = self._waiting + retries, True
            if not complete and not self._owes_retries(deadline):
                self.cut_short = True
                return
            if new:
                each = max(time.monotonic() - now - baseline, 0.01) / len(new)

    def _owes_retries(self, deadline: float) -> bool:
        return bool(self._retrying and self._waiting) and not self.passed() and time.monotonic() < deadline

    def _next(self, count: int, each: float, stop: float) -> list[str]:
        """Returns this worker's next batch. The batches of idle workers are proposed in the same step."""
        kind, dispatcher, now = self._kind, self._dispatcher, time.monotonic()
        if not self._waiting:
            demand = dispatcher.demand(each, stop - now)
            wanted = int(min(count + sum(demand), kind.most - len(self.results) - len(dispatcher)))
            proposed = kind.propose(wanted, min(now + _EXPLORE_SECONDS, stop)) if wanted > 0 else []
            predicted = {name: kind.predicted(name) for name in proposed}
            self._waiting = dispatcher.deal(predicted, count, len(demand), each, stop - now)
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch or dispatcher.take_back(count)

    # The finalists

    def choose(self, deadline: float, grace: float) -> Decision:
        """Holds the finalists' playoff.

        The best that passes its checks is the winner, pending a last timing.
        """
        kind = self._kind
        self._progress(f"confirming the best {kind.noun}")
        ranked = [n for n in self.passed() if not kind.must_gain or (self.results[n].speedup or 0) > MIN_GAIN]
        self._decision = self._without_finalists()
        # The first that builds may be far down the list, but checking one means compiling the whole file.
        waiting = iter(kind.eligible([name for name in ranked if kind.writable(name)]))
        first = next(filter(self._builds, islice(waiting, MOST_REJECTED)), None)
        ranked = [first, *waiting] if first else []
        if ranked and (seconds := kind.playoff_seconds(deadline - time.monotonic())):
            ranked = self._play_off(ranked, time.monotonic() + seconds)
        self._finalists = ranked[: kind.finalists]
        if self._finalists[1:]:
            try:
                timed = kind.last_timing(self._finalists, deadline, grace)
                self._finalists = self._by_time(self._finalists, timed)
            except OutOfTime:
                return self._unconfirmed()
        return self._next_finalist(deadline, grace)

    def dismiss_finalists(self) -> None:
        """Keeps any other finalist from taking the winner's place."""
        self._finalists = []

    def _without_finalists(self) -> Decision:
        rows, noun = self.results.values(), self._kind.noun
        if not rows:
            reason = f"the budget ended before any {noun} was measured" if self.cut_short else ""
            return Decision(reason=reason, remedy=MORE_BUDGET if reason else None, measured=False)
        timed = sum(row.speedup is not None for row in rows)
        errors = [row.max_error or 0 for row in rows if row.status == "inexact"]
        if errors and self._kind.must_gain:
            reason = (
                f"at these flags {len(errors)} of the {len(rows)} {noun}s round differently, which moves the"
                f" results by up to {max(errors):.2g}, and no other is faster beyond the noise"
            )
            remedy = "with -ffp-contract=off, no multiply and add are fused"
            return Decision(reason=reason, remedy=remedy, measured=bool(timed))
        if timed and self._kind.must_gain:
            return Decision(reason=f"none of the {timed} {noun}s measured is faster beyond the noise")
        if any(row.status == "guard_failed" for row in rows):
            return _guard_failed(f"every {noun}'s guard")
        detail = next((row.detail for row in rows if row.detail), "none could be timed")
        return Decision(reason=f"no {noun} passed: {detail}", measured=False)

    def _builds(self, name: str) -> bool:
        if error := self._kind.rejection(name):
            self._record([name], [Verdict("compile_error", detail=unbuildable("it", error))], "nest")
            self._decision = Decision(reason=unbuildable(f"the faster {self._kind.noun}s", error))
        return not error

    def _play_off(self, ranked: list[str], deadline: float) -> list[str]:
        """Times the leaders together, since each batch had its own baseline, and ranks them."""
        kind = self._kind
        if kind.cost(self.results[ranked[0]]):
            finalists = ranked[: kind.finalists] if kind.timed else ranked
            if finalists[1:] or not kind.timed:
                self.retime(finalists, PLAYOFF, deadline)
            return [name for name in self.passed() if name in finalists]
        least = {name: min(self.results[name].samples, default=math.inf) for name in ranked}
        # A quickest sample and a speedup may each have been luck, so the two orders alternate.
        pairs = zip(sorted(ranked, key=least.__getitem__), ranked, strict=True)
        ranked = list(dict.fromkeys(name for pair in pairs for name in pair))
        shortest = min((name for name in ranked if least[name] <= _CLOSE * least[ranked[0]]), key=kind.length)
        finalists = list(dict.fromkeys([ranked[0], shortest, *ranked]))[: kind.finalists]
        if not finalists[1:]:
            return finalists
        verdicts = self.retime(finalists, PLAYOFF, deadline)
        # Disturbance only ever adds time, so a candidate's quickest sample counts as much as its usual one.
        seconds = {
            name: math.sqrt(median(verdict.samples) * min(least[name], *verdict.samples))
            for name, verdict in verdicts.items()
            if verdict and verdict.samples
        }
        return self._by_time([name for name in finalists if name in seconds or not verdicts[name]], seconds)

    def _by_time(self, names: list[str], seconds: Mapping[str, float]) -> list[str]:
        """Sorts by time, with the shortest of the quickest first and untimed candidates last."""
        tied = [name for name in seconds if seconds[name] <= _TIE * min(seconds.values())]
        first = sorted(tied, key=self._kind.length)[:1]
        return list(dict.fromkeys([*first, *sorted(names, key=lambda name: seconds.get(name, math.inf))]))

    def _next_finalist(self, deadline: float, grace: float) -> Decision:
        while self._finalists:
            if not self._builds(name := self._finalists.pop(0)):
                continue
            try:
                failure = self._kind.check(name, deadline, grace)
            except OutOfTime:
                return self._unconfirmed()
            if failure is None:
                self._decision = Decision(name)
                return self._decision
            self._fail(name, failure, "nest", deadline + grace)
        return self._best_loser if self._best_loser.winner else self._decision

    def _fail(self, name: str, failure: Verdict, context: Context, deadline: float) -> None:
        self._record([name], [failure], context)
        self._decision = decide(name, replace(failure, speedup=None), context, f"the best {self._kind.noun}")
        if failure.status == "inexact":
            # A whole call has magnified a small error. Only the original's very bits are safe from that.
            self.measure(self._kind.retries([name], deadline), max(deadline, time.monotonic() + 10))
            rows = (self.results[other] for other in self.passed() if self._kind.writable(other))
            alike = [row.schedule for row in rows if row.max_error == 0 and (row.speedup or 0) > MIN_GAIN]
            self._finalists = alike[:1]

    def _unconfirmed(self) -> Decision:
        reason = f"the budget ended before the best {self._kind.noun} could be confirmed"
        self._decision = Decision(reason=reason, remedy=MORE_BUDGET, measured=False)
        return self._best_loser if self._best_loser.winner else self._decision

    # The last timing

    def judge(self, verdict: Verdict, context: Context, deadline: float, grace: float) -> Decision:
        """Accepts the winner on this fresh timing, or else moves on to the next finalist if there is time."""
        name, noun = self._decision.winner, self._kind.noun
        assert name is not None
        if verdict.speedup is None:
            self._fail(name, verdict, context, deadline + grace)
        else:
            if verdict.max_error is None:  # that timing checked nothing
                verdict = replace(verdict, max_error=self._kind.checked_error(name, self.results[name]))
            if context != "program":
                verdict = self._kind.amortised(name, verdict, deadline + grace)
            self._record([name], [verdict], context)
            self._decision = decide(name, verdict, context, f"the best {noun}")
            if self._decision.winner:
                return self._decision
            self._finalists = [n for n in self._finalists if (self.results[n].speedup or 0) > _PROMISING]
            rival = self._best_loser.confirmed
            if not self._kind.must_gain and not (rival and (rival.speedup or 0) >= (verdict.speedup or 0)):
                self._best_loser = Decision(name, verdict, context)
        if time.monotonic() > deadline + grace:
            self._finalists = []
        return self._next_finalist(deadline, grace)

    def confirm(self, deadline: float, grace: float) -> Decision:
        """Times the winner afresh, and then the other finalists for as long as none shows a gain."""
        decision = self._decision
        while self._kind.timed and (name := decision.winner) and not decision.confirmed:
            try:
                verdict = self._kind.confirm(name, deadline, grace)
            except OutOfTime:
                verdict = None
            if verdict is None:
                # A port is delivered all the same, with no claim.
                unclaimed = not (self._kind.must_gain or self._best_loser.winner)
                return replace(self._unconfirmed(), winner=name) if unclaimed else self._unconfirmed()
            decision = self.judge(verdict, "nest", deadline, grace)
        return decision

    def run(self, deadline: float, grace: float) -> Decision:
        """Searches, chooses and confirms.

        A search is wasted unless confirmed, so that may take `grace` longer.
        """
        self.search(deadline)
        self.choose(deadline, grace)
        return self.confirm(deadline, grace)


def decide(name: str | None, verdict: Verdict, context: Context, title: str) -> Decision:
    """Accepts or rejects a winner on its last verdict. `title` names the winner in a reason."""
    if is_gain(verdict):
        return Decision(name, verdict, context)
    if verdict.status == "guard_failed":
        return _guard_failed(f"the guard of {title}")
    if verdict.speedup is None:
        return Decision(reason=f"{title} failed its last check: {verdict.detail}")
    return Decision(reason=f"{TIMED_IN[context]}, {title} showed no gain beyond the noise")


def _guard_failed(guard: str) -> Decision:
    return Decision(
        reason=f"the timed inputs fail {guard}, so the original ran",
        remedy="`explain` lists the guards; time it on inputs that pass them, with --run or --arg",
        measured=False,
    )
