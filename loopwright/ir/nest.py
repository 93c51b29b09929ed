"""A loop nest: a tree of loops, branches and statements, with what must hold for it to be exact."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loopwright.ir.code import Code
from loopwright.ir.memory import Access, Base, Extent
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.pragmas import Pragma
from loopwright.ir.ranges import Range
from loopwright.ir.text import Comment, Derived, Local, Text
from loopwright.ir.types import CType


@dataclass(frozen=True, slots=True)
class Statement:
    """Anything that is moved as a whole: an assignment, a block, an `if` with no loop in it."""

    line: int
    text: Text  # with `initialises`, the initialiser alone
    accesses: tuple[Access, ...]
    initialises: Local | None = None
    # "+", "*", "/", "select", "call", "inline" and "loop", for cost models; "float" if any is floating-point.
    operations: tuple[str, ...] = ()
    comments: tuple[Comment, ...] = ()
    # Where it is one assignment, and all its operands and arithmetic are of one floating-point type.
    uniform: CType | None = None
    # What it does, as typed code. A test ends with an `If` whose arms are left empty.
    code: Code = field(default_factory=Code, compare=False, repr=False)
    skips: int = 0  # the search in it tests this many elements at a time; see transform/searches


@dataclass(frozen=True, slots=True)
class Loop:
    label: str
    line: int
    range: Range
    body: "tuple[Node, ...]"
    locals: tuple[Symbol, ...] = ()
    origin: str = ""  # the label of the user's loop that this one came from
    header: Text | None = None  # the user's `for (...)`, for as long as it still says `range`
    pragma: Pragma | None = None
    threaded: bool = False  # a step added that pragma, so the file may be built without OpenMP
    lanes: bool = False  # it runs over the lanes of a vector
    masked: bool = False  # so does this one, but its body may hold anything; see transform/lanes
    comments: tuple[Comment, ...] = ()

    @property
    def var(self) -> Symbol:
        return self.range.var


@dataclass(frozen=True, slots=True)
class Branch:
    """An `if` around loops, or the rest of a body after `if (...) continue;`."""

    test: Statement
    body: "tuple[Node, ...]"
    otherwise: "tuple[Node, ...]" = ()


@dataclass(frozen=True, slots=True)
class IrregularLoop:
    """A loop that is not affine. It moves as a whole, and can be unrolled by repeating its test."""

    label: str
    line: int
    why: str
    header: Statement  # it holds the accesses of the whole loop
    body: "tuple[Statement | IrregularLoop, ...]"
    test: Text | None
    advance: Text | None
    fixed: str | None = None  # why it cannot be unrolled either
    copies: int = 1


Node = Statement | Loop | Branch | IrregularLoop


@dataclass(frozen=True, slots=True)
class Assumptions:
    """What the analysis took for granted. A patch checks it at run time; each `Poly` is at least zero."""

    entry: tuple[Poly, ...] = ()  # every loop runs; in an order that makes each safe to evaluate
    values: tuple[Poly, ...] = ()  # nothing wraps, and step macros have their values
    layout: tuple[Poly, ...] = ()  # flat subscripts stay within their rows
    apart: tuple[tuple[Extent, Extent], ...] = ()  # an extent paired with itself: its rows are apart
    may_alias: frozenset[tuple[Base, Base]] = frozenset()  # neither proved nor guarded to be apart
    # Memory from which bounds or pointers are loaded, and which a write may overlap. Only a GPU port has any.
    unguarded: tuple[Extent, ...] = ()
    # For making up inputs, worked out on demand: every extent that is known, and what real sizes would meet.
    shapes: Callable[[], tuple[tuple[Extent, ...], tuple[Poly, ...]]] = field(
        default=lambda: ((), ()), compare=False
    )
    declared: tuple[str, ...] = ()  # the loops that the user calls independent, where that is not proved
    trusted: frozenset[str] = frozenset()  # those of them that no step has changed since
    always_apart: bool = False  # a bound or subscript is loaded from memory that `apart` protects
    always_entry: bool = False  # a bound is more than a name, so it may be evaluated only where it was
    # Answers about this nest, which every rewrite of it shares.
    cache: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def conditions(self) -> tuple[Poly, ...]:
        return self.entry + self.values + self.layout


@dataclass(frozen=True, slots=True)
class Site:
    """Where a nest stands in its file, and how the file is written."""

    function: str
    label: str
    line: int
    last_line: int
    start: int  # offsets into the text with plain newlines; `start` includes a leading pragma
    end: int
    text: str
    indent: str
    indent_unit: str
    alone: bool  # it is the unbraced body of another statement
    c89: bool
    address_type: str  # an integer type, already declared, that holds a pointer
    taken: frozenset[str] = field(repr=False)  # names that a new variable must avoid
    free: frozenset[str] = frozenset()  # names that the nest uses and does not own
    comments: tuple[Comment, ...] = ()
    allocator: str | None = None  # the prefix that makes `malloc` and `free` callable here
    vector_bytes: int = 16  # of the widest registers that the file is built for
    thread_bound: bool = False  # it uses a variable of which each thread has its own
    wraps: bool = False  # signed arithmetic wraps around
    sets_errno: bool = True  # the maths library reports its errors in `errno`
    braces_loops: bool = False  # the user puts braces around the body of every loop of the nest
    has_braces: bool = False
    declares_counters: bool = False  # some `for` of the nest has a declaration in its header
    has_pragma: bool = False  # `text` starts with the user's `#pragma omp parallel for`
    # Only builds that pass all of these get new code; see frontend/c/build_tests.py.
    switch_tests: tuple[str, ...] = ()  # for `#if`
    type_tests: tuple[str, ...] = ()  # for `if`
    spellings: tuple[tuple[str, str], ...] = ()  # each use of a macro must expand as the text beside it does
    numbers: tuple[tuple[str, CType], ...] = ()  # macros that a build can set, with their types in this one
    built_in: tuple[str, ...] = ()  # tests of the macros whose values typed code holds, as those of helpers
    lost_macro: str = ""  # one that typed code may hold, but that has another definition or none at the nest
    char_test: str = ""  # where the nest may use a plain `char`: true if it has this build's sign
    # What vector code must cast, and the macros that it cannot use; see frontend/lower/operands.py.
    loose_operands: frozenset[str] = frozenset()
    scalar_macros: frozenset[str] = frozenset()
    work: Poly = field(default=ZERO, compare=False)  # what the original costs; see analysis/work.py


@dataclass(frozen=True, slots=True)
class Buffer:
    """An array on the heap, which lasts for one run of the nest."""

    symbol: Symbol  # its type is that of an element
    extents: tuple[Poly, ...]  # invariant
    refilled: tuple[str, ...] = ()  # the loops whose every iteration fills it before reading it
    of_lanes: bool = False  # only the code of a masked loop uses it, and no statement's text


@dataclass(frozen=True, slots=True)
class Nest:
    site: Site
    body: tuple[Node, ...]
    locals: tuple[Symbol, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    held: tuple[Derived, ...] = ()  # the temporaries that stand for loads; see transform/memory/hold.py
    borrowed: tuple[str, ...] = ()  # variables declared before the nest that only it uses
    exits: tuple[tuple[Symbol, Poly], ...] = ()  # iterators read afterwards, with their final values
    assumptions: Assumptions = Assumptions()
    function: object = field(default=None, compare=False, repr=False)  # as its language's front end knows it
    parameters: Mapping[str, Symbol] = field(default_factory=dict, compare=False, repr=False)  # by their text
    reassociate: bool = False  # floating-point reductions may be reordered
    reordered: bool = False  # a step relied on the dependences, and so on the layout and on what is apart
    entered: bool = False  # a step relied on every loop running
    reassociated: bool = False  # a step did reorder such a reduction
    unsigned_parts: bool = False  # threads gather the parts of a signed sum in an unsigned variable
    # The same loops in each build that reads them differently, by the build's name. Every step is applied
    # to these too, and a rewrite is used only if it is printed the same for all of them.
    other_builds: "tuple[tuple[str, Nest], ...]" = field(default=(), compare=False, repr=False)
