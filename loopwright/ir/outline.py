"""What it takes to compile and run a nest away from its program."""

from dataclasses import dataclass
from typing import Literal

from loopwright.ir.types import CType

OBJECT_PREFIX = "loopwright_object_"


def object_binding(number: int) -> str:
    """Ends the `extern` declaration of a live-in that keeps its address. They are numbered in their order."""
    return f'__asm__("{OBJECT_PREFIX}{number}")'


@dataclass(frozen=True, slots=True)
class LiveIn:
    """A variable that a nest uses and does not declare.

    value   a scalar or pointer that nothing points at: passed by value
    object  anything else: it keeps its address, which is bound when the nest is loaded
    array   a local array of variable length: passed as a pointer to its first element
    """

    name: str
    type: CType
    passing: Literal["value", "object", "array"]
    read: bool = True  # its value on entry may be used
    result: bool = False  # the nest assigns it, and something reads it afterwards
    initial: float | None = None  # the constant that its declaration gives it
    declared: bool = False  # the prelude declares it


@dataclass(frozen=True, slots=True)
class Outline:
    prelude: str  # the declarations that the nest uses, preprocessed
    local_types: str  # those from inside its function
    macros: str  # the definitions that its text needs
    attributes: str  # its function's `target` and `optimize`
    live_ins: tuple[LiveIn, ...]
    returns: CType | None  # where the nest has a `return`
    labels: tuple[str, ...]  # outside the nest, which it jumps to


@dataclass(frozen=True, slots=True)
class Knowledge:
    """What the compiler can tell of a nest's variables in its own file. It is used for timing alone."""

    constants: tuple[str, ...] = ()  # numbers that have the same constant whenever the nest starts
    loaded: tuple[str, ...] = ()  # integer fields that the function uses before the nest too
    tables: tuple[tuple[str, str], ...] = ()  # local arrays that never change, with their initialisers
    local_arrays: tuple[str, ...] = ()  # other local arrays that no pointer can reach
    distinct: tuple[str, ...] = ()  # pointers that each lead to an array of their own
    aligned: tuple[str, ...] = ()  # pointers whose alignment is known
    integers: tuple[str, ...] = ()  # all that the nest reads: inlining could make any of them a constant
