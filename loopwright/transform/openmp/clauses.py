"""Sets how a parallel loop is dealt out: with which inner loops, in what pieces, and to how many threads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.transform.openmp.parallel import prove
from loopwright.transform.step import FactorStep, Step


def _with_clause(
    step: Step, nest: Nest, words: Sequence[str], **clause: Any
) -> tuple[Loop, tuple[Loop, ...]]:
    """The step's first loop, with a clause of its pragma changed. `words` are those that spell the clause."""
    loop, around = step.affine_loop(nest, step.names[0])
    if not (loop.pragma and loop.threaded):
        reason = "its pragma is the file's own" if loop.pragma else f"{loop.label} is not parallel"
        raise step.refusal(loop.line, reason, None if loop.pragma else f"parallel({loop.label}) first")
    # Macros are expanded in a pragma too.
    if taken := next((w for w in words if w in nest.site.taken - {"schedule", "static"}), None):
        raise step.refusal(loop.line, f"the file has its own `{taken}`, which may be a macro")
    return replace(loop, pragma=replace(loop.pragma, **clause)), around


@dataclass(frozen=True, slots=True)
class Coalesce(Step):
    """Adds `collapse`: the threads share the iterations of a rectangle of loops, which all carry nothing."""

    name: ClassVar[str] = "coalesce"
    usage: ClassVar[str] = "coalesce(PARALLEL,INNER,...)"
    loops: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        if numbers or not names[1:]:
            raise ValueError
        return cls(tuple(names))

    @property
    def names(self) -> tuple[str, ...]:
        return self.loops

    def apply(self, nest: Nest) -> Nest:
        loop, around = _with_clause(self, nest, ["collapse"], collapse=len(self.loops))
        if tuple(inner.label for inner in tree.band(loop)[: len(self.loops)]) != self.loops:
            raise self.refusal(
                loop.line, "they are not perfectly nested in that order", "distribute them first"
            )
        prove(self, nest, loop, around, "is carried by one of them")
        return tree.splice(nest, loop.label, [loop])


@dataclass(frozen=True, slots=True)
class Dealing(Step):
    """Adds a `schedule` clause of the step's name. No result depends on which thread runs an iteration."""

    least: ClassVar[int] = 1
    loop: str
    chunk: int | None = None

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        (loop,), (chunk,) = names, numbers or (None,)
        return cls(loop, chunk)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.loop,)

    @property
    def numbers(self) -> tuple[int, ...]:
        return () if self.chunk is None else (self.chunk,)

    @property
    def action(self) -> str:
        return f"give {self.loop} a {self.name} schedule"

    def apply(self, nest: Nest) -> Nest:
        loop, _ = _with_clause(self, nest, ["schedule", self.name], dealing=self.name, chunk=self.chunk)
        return tree.splice(nest, loop.label, [loop])


@dataclass(frozen=True, slots=True)
class Static(Dealing):
    name: ClassVar[str] = "static"
    usage: ClassVar[str] = "static(LOOP), or static(LOOP,CHUNK)"


@dataclass(frozen=True, slots=True)
class Dynamic(Dealing):
    name: ClassVar[str] = "dynamic"
    usage: ClassVar[str] = "dynamic(LOOP), or dynamic(LOOP,CHUNK)"


@dataclass(frozen=True, slots=True)
class Guided(Dealing):
    name: ClassVar[str] = "guided"
    usage: ClassVar[str] = "guided(LOOP), or guided(LOOP,CHUNK)"


@dataclass(frozen=True, slots=True)
class Threads(FactorStep):
    """Adds `num_threads`."""

    name: ClassVar[str] = "threads"
    usage: ClassVar[str] = "threads(LOOP,COUNT)"

    @property
    def action(self) -> str:
        return f"run {self.loop} on {self.factor} threads"

    def apply(self, nest: Nest) -> Nest:
        loop, _ = _with_clause(self, nest, ["num_threads"], threads=self.factor)
        return tree.splice(nest, loop.label, [loop])


SETTINGS = (Coalesce, Static, Dynamic, Guided, Threads)
