"""The OpenMP pragma of a parallel loop: the user's own, or the clauses that steps have chosen."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Pragma:
    written: str | None = None  # the user's, which is printed as it is
    names: tuple[str, ...] = ()  # in its clauses
    private: frozenset[str] = frozenset()  # those of which each thread has its own
    starts_team: bool = True  # a bare `omp for` is run by each thread of a team that starts elsewhere
    # The rest are for a pragma that a step added.
    dealing: str | None = None  # `static`, `dynamic` or `guided`
    chunk: int | None = None
    monotonic: bool = False  # each thread takes its chunks in order
    collapse: int = 1
    threads: int | None = None
    threshold: str | None = None  # a test in C, of whether there is enough work for threads
