"""The typed syntax tree that a language's front end hands to lowering.

Names are resolved and expressions are typed. Positions count the preprocessed tokens of the file. Operands
of different types meet as in C; a language with other rules writes a `Conversion`. Nodes are compared by
identity.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal as OneOf

from loopwright.frontend.lower.variables import Scope, Variable
from loopwright.ir.types import OPAQUE, CType

Span = tuple[int, int]  # a first and a last token
JumpKind = OneOf["break", "continue", "goto", "return"]


@dataclass(eq=False, repr=False, kw_only=True)
class Node:
    position: int = -1  # a statement's first token, or the token of an expression that a message names
    last: int = -1  # the last token of a statement
    parent: "Node | None" = field(default=None, init=False)
    children: "tuple[Node, ...]" = field(default=(), init=False)

    def __post_init__(self) -> None:
        names: tuple[str, ...] = self.__match_args__  # the fields that a subclass adds
        values = (getattr(self, name) for name in names)
        parts = (part for value in values for part in (value if isinstance(value, tuple) else (value,)))
        self.children = tuple(part for part in parts if isinstance(part, Node))
        for child in self.children:
            child.parent = self

    @property
    def span(self) -> Span:
        return self.position, self.last


@dataclass(eq=False, repr=False, kw_only=True)
class Expression(Node):
    """An expression may stand as a statement too."""

    type: CType = OPAQUE  # before an array decays to a pointer
    bracketings: tuple[Span, ...] = ()  # its own tokens, and then those with each pair of brackets around it

    @property
    def extent(self) -> Span:
        return self.bracketings[0]


@dataclass(eq=False, repr=False)
class Literal(Expression):
    text: str
    digits: int | None  # the value of an integer that is written in digits
    value: int | float | None  # the value of any number or character that is understood


@dataclass(eq=False, repr=False)
class Name(Expression):
    name: str
    variable: Variable | None


@dataclass(eq=False, repr=False)
class Subscript(Expression):
    array: Expression  # or a pointer
    index: Expression


@dataclass(eq=False, repr=False)
class Member(Expression):
    record: Expression
    field: str
    arrow: bool  # `record` is a pointer


@dataclass(eq=False, repr=False)
class Dereference(Expression):
    pointer: Expression


@dataclass(eq=False, repr=False)
class AddressOf(Expression):
    operand: Expression


@dataclass(eq=False, repr=False)
class Unary(Expression):
    operator: str  # -, +, ~ or !
    operand: Expression


@dataclass(eq=False, repr=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(eq=False, repr=False)
class Conditional(Expression):
    test: Expression
    yes: Expression
    no: Expression


@dataclass(eq=False, repr=False)
class TypeName(Expression):
    lengths: tuple[Expression | None, ...]  # as in a `Declaration`


@dataclass(eq=False, repr=False)
class Conversion(Expression):
    to: Expression  # a `TypeName`
    operand: Expression


@dataclass(eq=False, repr=False)
class SizeOf(Expression):
    """The size or the alignment of a value or a type."""

    operand: Expression


@dataclass(eq=False, repr=False)
class Assignment(Expression):
    operator: str  # `=`, `+=` and so on
    target: Expression
    value: Expression


@dataclass(eq=False, repr=False)
class Increment(Expression):
    target: Expression
    step: int  # 1 or -1
    postfix: bool


@dataclass(eq=False, repr=False)
class Call(Expression):
    callee: Expression
    arguments: tuple[Expression, ...]

    @property
    def name(self) -> str | None:
        """The function that is called, unless the call goes through a pointer."""
        match self.callee:
            case Name(name, variable) if variable is None or variable.storage == "function":
                return name
        return None


@dataclass(eq=False, repr=False)
class Comma(Expression):
    parts: tuple[Expression, ...]


@dataclass(eq=False, repr=False)
class BlockValue(Expression):
    """A block whose last statement gives a value."""

    block: "Block"


@dataclass(eq=False, repr=False)
class Aggregate(Expression):
    """An initialiser in braces."""

    items: tuple[Expression, ...]
    designated: bool


@dataclass(eq=False, repr=False)
class CompoundLiteral(Expression):
    of: Expression  # a `TypeName`
    initialiser: Expression


@dataclass(eq=False, repr=False)
class Unmodelled(Expression):
    """An expression such as `_Generic`, which may evaluate any of its parts and has no other effect."""

    parts: tuple[Expression, ...]


@dataclass(eq=False, repr=False)
class Block(Node):
    items: tuple[Node, ...]
    scope: Scope


@dataclass(eq=False, repr=False)
class Declaration(Node):
    variable: Variable | None  # None where it declares a type
    # For each array or pointer in the declarator, from the variable's own type inward: a length or None.
    lengths: tuple[Expression | None, ...]
    initialiser: Expression | None
    initialiser_span: Span


@dataclass(eq=False, repr=False)
class Declarations(Node):
    """The start of a `for` that declares its variables."""

    parts: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class If(Node):
    test: Expression
    yes: Node
    no: Node | None
    header: Span  # the brackets around the test


@dataclass(eq=False, repr=False)
class Loop(Node):
    kind: OneOf["for", "while", "do"]
    start: Node | None
    test: Expression | None
    advance: Expression | None
    body: Node
    header: Span  # the brackets after `for` or `while`; a `do` has just its keyword
    scope: Scope | None


@dataclass(eq=False, repr=False)
class Switch(Node):
    test: Expression
    body: Node


@dataclass(eq=False, repr=False)
class Case(Node):
    value: Expression | None
    items: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class Label(Node):
    body: Node


@dataclass(eq=False, repr=False)
class Jump(Node):
    kind: JumpKind
    value: Expression | None


@dataclass(eq=False, repr=False)
class Empty(Node):
    pass


Lvalue = Name | Subscript | Member | Dereference
Change = Assignment | Increment


def descendants(node: Node) -> Iterator[Node]:
    """The node and all within it, in the order of the text."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent is not None:
        node = node.parent
        yield node


def operands(node: Node) -> list[Expression]:
    return [child for child in node.children if isinstance(child, Expression)]


def items(statement: Node) -> tuple[Node, ...]:
    """The statements of a body, braced or not."""
    return statement.items if isinstance(statement, Block) else (statement,)


def listed(node: Node | None) -> tuple[Node, ...]:
    """The parts of `a, b`, in a statement or in a `for` header, which may leave it out."""
    return () if node is None else node.parts if isinstance(node, Comma | Declarations) else (node,)


def variable_of(node: Node | None) -> Variable | None:
    """The variable that the node names or declares."""
    return node.variable if isinstance(node, Name | Declaration) else None


def root(node: Node) -> Variable | None:
    """The variable that an lvalue is part of, unless it is reached through a pointer."""
    match node:
        case Member(outer) if not node.arrow or outer.type.kind == "array":
            return root(outer)
        case Subscript(outer) if outer.type.kind == "array":
            return root(outer)
    return variable_of(node)


def is_pointed_at(node: Expression) -> bool:
    """Whether the code makes a pointer to this lvalue, with `&` or by an array's decay."""
    subscripted = isinstance(node.parent, Subscript) and node.parent.array is node
    # A value of a type that is not understood may be a pointer or a vector, so its elements are anywhere.
    decays = node.type.kind == ("opaque" if subscripted else "array")
    return isinstance(node.parent, AddressOf) or (decays and not isinstance(node.parent, SizeOf))


def visible(name: str, node: Node, position: int) -> Variable | None:
    """What a name means at a position within this node."""
    scopes = (each.scope for each in (node, *ancestors(node)) if isinstance(each, Block | Loop))
    return next(filter(None, scopes)).visible(name, position)


def is_jump(node: Node, *kinds: str) -> bool:
    return isinstance(node, Jump) and node.kind in kinds


def jumps_out_of(node: Node, caught: tuple[str, ...] = ()) -> Iterator[Jump]:
    """The jumps that leave a statement. Every `goto` is taken to leave it."""
    if isinstance(node, Jump) and node.kind not in caught:
        yield node
    if isinstance(node, Switch):
        caught += ("break",)
    for child in node.children:
        body = isinstance(node, Loop) and child is node.body
        yield from jumps_out_of(child, ("break", "continue") if body else caught)


def may_return(statement: Node) -> bool:
    return any(is_jump(node, "return") for node in descendants(statement))


def must_return(statement: Node | None) -> bool:
    if isinstance(statement, If):
        return must_return(statement.yes) and must_return(statement.no)
    if isinstance(statement, Block):
        return any(map(must_return, statement.items))
    return statement is not None and is_jump(statement, "return")


def given_values(node: Node) -> set[Variable]:
    """The variables that a statement or expression assigns or declares."""
    found = (
        root(each.target) if isinstance(each, Change) else each.variable
        for each in descendants(node)
        if isinstance(each, Change | Declaration)
    )
    return set(filter(None, found))
