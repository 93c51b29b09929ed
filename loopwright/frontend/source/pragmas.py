"""What the pragmas before a loop allow."""

from dataclasses import dataclass

from loopwright.frontend.source.tokens import Directive, Source, tokenize

# These say nothing about the statement that follows.
_UNRELATED = (
    ("scop",), ("endscop",), ("GCC", "diagnostic"), ("clang", "diagnostic"), ("message",), ("region",),
    ("endregion",), ("warning",), ("omp", "barrier"), ("omp", "flush"), ("omp", "taskwait"), ("STDC",),
)  # fmt: skip
# These mean the same on a loop over blocks, and on each of a main and a remainder loop.
_MOVABLE_CLAUSES = {"private", "firstprivate", "shared", "reduction", "schedule", "num_threads", "proc_bind"}
# These speak of the loops inside as well.
_DEEP_WORDS = {"collapse", "ordered", "tile", "acc", "interchange", "target"}


@dataclass(frozen=True, slots=True)
class Pragmas:
    parallel: Directive | None = None  # an `omp parallel for` that can move with its loop
    pinning: str | None = None  # one that ties the loop down
    deep: bool = False  # and the loops inside it too


def pragmas_before(source: Source, written: list[Directive], expanded: list[str]) -> Pragmas:
    """Reads the directives written just before a loop, and the pragma lines that the preprocessor gave."""

    def related(words: tuple[str, ...]) -> bool:
        return not any(words[: len(start)] == start for start in _UNRELATED)

    own = [d for d in written if d.name == "pragma" and related(d.words[1:])]
    seen = [words for line in expanded if related(words := tuple(tokenize(line)[2:]))]
    every = [d.words[1:] for d in own] + seen
    if not every:
        return Pragmas()
    if len(own) == len(seen) == 1 and own[0] is written[-1] and _movable(own[0].words[1:]):
        return Pragmas(parallel=own[0])
    text = " ".join(source.text[own[0].start : own[0].end].split()) if own else expanded[-1]
    return Pragmas(pinning=text, deep=any(_DEEP_WORDS.intersection(words) for words in every))


def _movable(words: tuple[str, ...]) -> bool:
    depth, clauses = 0, set()
    for word in words[3:]:
        if depth == 0 and word not in ("(", ","):
            clauses.add(word)
        depth += (word == "(") - (word == ")")
    return words[:3] == ("omp", "parallel", "for") and clauses <= _MOVABLE_CLAUSES and "inscan" not in words
