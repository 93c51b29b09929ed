"""Typed code: the expressions and statements of the IR, with every conversion written out as a `Cast`.

In a nest, code may have an `Lvalue`, a `Macro` or an `Opaque`. A kernel's code has none of those.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

from loopwright.ir.memory import Base
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import DOUBLE, FLOAT, INT, LONG, UNSIGNED, UNSIGNED_LONG, CType

_NARROW = [
    CType("int", size, signed, name)
    for size, signed, name in (
        (1, True, "signed char"),
        (1, False, "unsigned char"),
        (2, True, "short"),
        (2, False, "unsigned short"),
    )
]
# From a type as the user spells it to the same type by its plain name.
NUMBERS = {each: each for each in (*_NARROW, INT, UNSIGNED, LONG, UNSIGNED_LONG, FLOAT, DOUBLE)}
# Of the C library, by the names of the `double` forms: those that IEEE 754 fixes, and those that may differ.
_EXACT = "abs fabs sqrt floor ceil trunc round rint copysign fma fmod fmin fmax"
_ROUNDED = """sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10
log1p pow cbrt hypot erf erfc"""
EXACT_CALLS, ROUNDED_CALLS = frozenset(_EXACT.split()), frozenset(_ROUNDED.split())
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGICAL = (*COMPARISONS, "!", "&&", "||")  # the operators whose value is 0 or 1
# Why code cannot become a kernel, with what would help. `{}` stands for the user's own words.
NOT_A_NUMBER = "`{}` is not a plain integer, `float` or `double`"
MOVING_POINTER = (
    "`{}` is a pointer that changes in the loop, or is used as a value",
    "index a pointer that stays fixed, as in `p[i]`",
)
UNBRACED = "this initialiser is not understood", "give it all its braces"
UNBOUNDED = (
    "the part of memory that `{}` may reach is not known, so it cannot be copied",
    "use a subscript that is affine in the counters, or clamp it",
)


@dataclass(frozen=True, slots=True)
class Constant:
    value: int | float  # finite, or an infinity; it fits the type
    type: CType


@dataclass(frozen=True, slots=True)
class Variable:
    """A scalar argument, or a scalar that is local to a loop's body."""

    symbol: Symbol

    @property
    def type(self) -> CType:
        return self.symbol.type


@dataclass(frozen=True, slots=True)
class Affine:
    """A polynomial in counters and integer arguments. Its value fits `type`, and its steps fit `long`."""

    poly: Poly
    type: CType = LONG


@dataclass(frozen=True, slots=True)
class Element:
    """An element of an argument or of a local array. The index is `Affine` unless it depends on data."""

    array: Symbol
    index: "Expression"

    @property
    def type(self) -> CType:
        return self.array.type.element

    @property
    def flat(self) -> Poly | None:
        """The index as a polynomial such as `i * n + j`, in which `coefficient(i)` is a stride."""
        return self.index.poly if isinstance(self.index, Affine) else None


@dataclass(frozen=True, slots=True)
class Cast:
    operand: "Expression"
    type: CType


@dataclass(frozen=True, slots=True)
class Operation:
    """One of C's operators: `-`, `~` or `!` of one operand, any of two, or `?` of three.

    In a nest, `{}` lists the members of an initialiser.

    Both operands of arithmetic or of a comparison have one type, as have the arms of `?`. As in C, `&&`, `||`
    and `?` evaluate only what they need, which may keep a load within its array.
    """

    operator: str
    operands: "tuple[Expression, ...]"
    type: CType


@dataclass(frozen=True, slots=True)
class Call:
    name: str  # one of EXACT_CALLS or ROUNDED_CALLS; `sqrt` with the type `float` is `sqrtf`
    operands: "tuple[Expression, ...]"  # each has the result's type
    type: CType


@dataclass(frozen=True, slots=True)
class Use:
    """Where and when a nest uses an lvalue."""

    line: int
    text: str  # for messages
    reference: tuple[int, int] | None = None  # the hole in its statement's text that has the user's spelling
    conditions: tuple[Poly, ...] = ()  # each is at least zero whenever it is used
    certain: bool = True  # it is used whenever the loops around it run
    reach: tuple[Poly, Poly] | None = None  # bounds on a first subscript that depends on data


@dataclass(frozen=True, slots=True)
class Lvalue:
    """A variable of the user's, or a part of one. Flattening makes it a `Variable` or an `Element`."""

    base: Base
    path: "tuple[Step, ...]"
    type: CType
    use: Use = field(compare=False)

    def member(self, step: Poly | str) -> "Lvalue":
        ctype = self.type.fields[step] if isinstance(step, str) else self.type.element
        return Lvalue(self.base, (*self.path, step), NUMBERS.get(ctype, ctype), self.use)

    def refusal(self) -> Refusal:
        """Why this lvalue cannot stand where a number is needed."""
        reason, remedy = why_not_a_number(self.type)
        return Refusal(self.use.line, reason.replace("{}", self.use.text), remedy)


@dataclass(frozen=True, slots=True)
class Macro:
    """A constant that the user wrote as a macro, to which another build may give another value."""

    name: str
    expansion: str
    operand: "Expression"  # its value in this build

    @property
    def type(self) -> CType:
        return self.operand.type


@dataclass(frozen=True, slots=True, eq=False)
class Opaque:
    """A value that typed code does not model. Its statement's accesses still say what it may touch."""

    type: CType
    refusal: Callable[[], Refusal]  # why no kernel can hold it


Expression = Constant | Variable | Affine | Element | Cast | Operation | Call | Lvalue | Macro | Opaque
Step = Poly | str | Expression  # a polynomial subscript, a field, or a subscript that depends on data
Place = Variable | Element | Lvalue
_Place = TypeVar("_Place", bound=Place)


@dataclass(frozen=True, slots=True)
class Update:
    """An assignment, read as `target = target OPERATOR operand`. The operand has the target's type."""

    operator: str  # +, *, &, |, ^, min or max
    operand: Expression


@dataclass(frozen=True, slots=True)
class Assign:
    line: int
    target: Place
    value: Expression  # of the target's type
    # Where the order of such updates does not matter. A signed part of a sum or product must wrap around.
    update: Update | None = None


class VariableLength(Assign):
    """In a nest, declares that the local array `target` has `value` elements."""


@dataclass(frozen=True, slots=True)
class If:
    line: int
    test: Expression
    body: "tuple[Node, ...]"
    otherwise: "tuple[Node, ...]" = ()


@dataclass(frozen=True, slots=True)
class Repeat:
    """A loop that is not counted. It runs until a `Break`."""

    line: int
    body: "tuple[Node, ...]"


@dataclass(frozen=True, slots=True)
class Break:
    """Leaves the innermost `Repeat`; no `For` stands between them."""

    line: int


@dataclass(frozen=True, slots=True)
class Reduction:
    """A loop touches this variable or array only by updates with one operator."""

    symbol: Symbol
    operator: str
    place: Variable | Element | None  # where it is the same in every iteration; None for a histogram


@dataclass(frozen=True, slots=True)
class For:
    label: str
    line: int
    range: Range  # its counter is an `int` or a `long`; it may be empty, and may count down
    body: "tuple[Node, ...]"
    locals: tuple[Symbol, ...] = ()  # scalars and flat arrays, of which each iteration has its own
    carries: frozenset[Symbol] = frozenset()  # the arrays and locals through which its iterations depend
    reductions: tuple[Reduction, ...] = ()  # some of `carries`
    obstacle: Refusal | None = field(default=None, compare=False)  # a dependence that is no reduction's

    @property
    def var(self) -> Symbol:
        return self.range.var

    @property
    def independent(self) -> bool:
        return not self.carries and self.obstacle is None

    @property
    def parallel(self) -> bool:
        """Whether the iterations may run in any order, and at once if the reductions are kept apart."""
        return self.obstacle is None


Node = Assign | If | For | Repeat | Break


def why_not_a_number(ctype: CType) -> tuple[str, str | None]:
    """The reason and the remedy for a value of a type that is not one of `NUMBERS`."""
    return MOVING_POINTER if ctype.kind == "pointer" else (NOT_A_NUMBER, None)


def has_atomic(operator: str, ctype: CType) -> bool:
    """Whether both OpenCL and CUDA have an instruction for the update."""
    return ctype.kind == "int" and (
        operator != "*" if ctype.size == 4 else (ctype.size, operator) == (8, "+")
    )


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Assign | Break):
        return ()
    return node.body + node.otherwise if isinstance(node, If) else node.body


def walk(nodes: Iterable[Node], around: tuple[For, ...] = ()) -> Iterator[tuple[Node, tuple[For, ...]]]:
    """Every node in the order of the text, with the counted loops around it."""
    for node in nodes:
        yield node, around
        yield from walk(children(node), (*around, node) if isinstance(node, For) else around)


def loops(nodes: Iterable[Node]) -> list[For]:
    return [node for node, _ in walk(nodes) if isinstance(node, For)]


def operands(expression: Expression) -> tuple[Expression, ...]:
    match expression:
        case Element():
            return (expression.index,)
        case Lvalue():
            return tuple(step for step in expression.path if not isinstance(step, Poly | str))
        case Cast() | Macro():
            return (expression.operand,)
        case Operation() | Call():
            return expression.operands
    return ()


def parts(expression: Expression) -> Iterator[Expression]:
    """The expression and all within it, operands first."""
    for operand in operands(expression):
        yield from parts(operand)
    yield expression


def evaluated(node: Node) -> Iterator[Expression]:
    """The parts of all that the node itself reads and computes; a target's index, but not the target."""
    if isinstance(node, Assign):
        for expression in (*operands(node.target), node.value):
            yield from parts(expression)
    elif isinstance(node, If):
        yield from parts(node.test)


def expressions(nodes: Iterable[Node]) -> Iterator[Expression]:
    """All that the nodes evaluate or assign, at any depth."""
    for node, _ in walk(nodes):
        yield from evaluated(node)
        if isinstance(node, Assign):
            yield node.target


def symbol_of(place: Place) -> Symbol:
    """In a kernel, the variable or array that holds a place."""
    assert not isinstance(place, Lvalue)
    return place.symbol if isinstance(place, Variable) else place.array


def row_and_column(element: Element, width: Symbol) -> tuple[Expression, Expression]:
    """The subscripts of an element of a table whose rows are laid end to end."""
    if (flat := element.flat) is not None:
        row = flat.coefficient(width) or ZERO
        return Affine(row), Affine(flat - row * width)
    start, column = operands(element.index)
    return operands(start)[0], column


def with_operands(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Applies `change` to each of the expression's own operands."""
    match expression:
        case Element():
            return Element(expression.array, change(expression.index))
        case Lvalue():
            path = (step if isinstance(step, Poly | str) else change(step) for step in expression.path)
            return replace(expression, path=tuple(path))
        case Cast() | Macro():
            return replace(expression, operand=change(expression.operand))
        case Operation() | Call():
            return replace(expression, operands=tuple(map(change, expression.operands)))
    return expression


def mapped(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Applies `change` from the leaves up."""
    return change(with_operands(expression, lambda operand: mapped(operand, change)))


def rewritten(nodes: Iterable[Node], change: Callable[[Expression], Expression]) -> tuple[Node, ...]:
    """The nodes with `mapped` applied to every expression, target and bound; a bound is an `Affine`."""

    def place(old: _Place) -> _Place:
        new = mapped(old, change)
        assert isinstance(new, Place)
        return cast(_Place, new)

    def bound(old: Poly) -> Poly:
        new = change(Affine(old))
        assert isinstance(new, Affine)
        return new.poly

    def each(node: Node) -> Node:
        match node:
            case Assign(update=update):
                update = update and Update(update.operator, mapped(update.operand, change))
                return type(node)(node.line, place(node.target), mapped(node.value, change), update)
            case If():
                arms = rewritten(node.body, change), rewritten(node.otherwise, change)
                return If(node.line, mapped(node.test, change), *arms)
            case For(range=old):
                bounds = Range(old.var, bound(old.first), bound(old.last), old.step)
                sums = tuple(replace(r, place=r.place and place(r.place)) for r in node.reductions)
                return replace(node, range=bounds, body=rewritten(node.body, change), reductions=sums)
            case Repeat():
                return Repeat(node.line, rewritten(node.body, change))
        return node

    return tuple(map(each, nodes))


def transformed(nodes: Iterable[Node], change: Callable[[Node], Node | None]) -> tuple[Node, ...]:
    """Applies `change` from the leaves up. It drops a node by giving None."""
    found = []
    for old in nodes:
        node = old if isinstance(old, Assign | Break) else replace(old, body=transformed(old.body, change))
        if isinstance(node, If):
            node = replace(node, otherwise=transformed(node.otherwise, change))
        found.append(change(node))
    return tuple(filter(None, found))


def substituted(nodes: Iterable[Node], values: Mapping[Symbol, Poly]) -> tuple[Node, ...]:
    """The nodes with counters or integer arguments given these values."""

    def change(old: Expression) -> Expression:
        if isinstance(old, Lvalue):
            return replace(
                old, path=tuple(e.substitute(values) if isinstance(e, Poly) else e for e in old.path)
            )
        return Affine(old.poly.substitute(values), old.type) if isinstance(old, Affine) else old

    return rewritten(nodes, change)
