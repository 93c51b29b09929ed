"""C types, as far as the analysis and the printer need them."""

from dataclasses import dataclass, field, replace
from typing import Literal

Kind = Literal["int", "float", "pointer", "array", "struct", "union", "function", "void", "opaque"]


@dataclass(frozen=True, slots=True)
class CType:
    """`opaque` covers what is carried but not reasoned about: enums, vectors, complex numbers."""

    kind: Kind
    size: int = 0  # bytes, for numbers and pointers
    signed: bool = True
    name: str | None = field(default=None, compare=False)  # as the user spells it
    target: "CType | None" = None  # what is pointed at, or the element
    length: str | None = field(default=None, compare=False)  # an array's, as C text
    count: int | None = None  # an array's length, where it is constant
    const: bool = field(default=False, compare=False)
    volatile: bool = field(default=False, compare=False)  # or atomic
    restrict: bool = field(default=False, compare=False)
    # Where a typedef gives a number an alignment of its own: the name of the type without that.
    underlying: str | None = field(default=None, compare=False)
    # Shared and filled in late, because a struct may point at itself.
    fields: "dict[str, CType]" = field(default_factory=dict, compare=False, repr=False)

    @property
    def minimum(self) -> int:
        return -(1 << (8 * self.size - 1)) if self.signed else 0

    @property
    def maximum(self) -> int:
        return (1 << (8 * self.size - self.signed)) - 1

    @property
    def is_number(self) -> bool:
        return self.kind in ("int", "float")

    @property
    def is_bool(self) -> bool:
        return self.kind == "opaque" and not self.signed

    @property
    def element(self) -> "CType":
        return self.target or OPAQUE

    @property
    def innermost(self) -> "CType":
        return self.element.innermost if self.kind == "array" else self

    @property
    def holds_volatile(self) -> bool:
        """Whether reading or writing a whole object of this type makes a volatile access."""
        parts = [self.element] if self.kind == "array" else self.fields.values()
        return self.volatile or any(part.holds_volatile for part in parts)

    def as_volatile(self) -> "CType":
        """The volatile form of the type. An array's qualifier belongs to its elements."""
        element = self.element.as_volatile() if self.kind == "array" else self.target
        return replace(self, volatile=True, target=element)

    @property
    def promoted(self) -> "CType":
        return INT if self.kind == "int" and self.size < INT.size else self

    @property
    def spellable(self) -> bool:
        return self.name is not None or (self.target is not None and self.target.spellable)

    def holds(self, other: "CType") -> bool:
        return self.minimum <= other.minimum and other.maximum <= self.maximum

    def writable(self) -> "CType":
        """The type of a temporary that can be assigned a value of this one."""
        if self.kind == "array" and self.name is None:
            return replace(self, target=self.element.writable())
        if self.underlying:  # C has no arrays of a type that is aligned beyond its size
            return replace(self, name=self.underlying, underlying=None, const=False)
        return replace(self, const=False, restrict=False) if self.const or self.restrict else self

    def declare(self, declarator: str) -> str:
        """`float (*rows)[8]`, given `rows`; with an empty declarator, the name of the type."""
        const = "const " if self.const else ""
        if self.name is not None:
            return f"{const}{self.name} {declarator}".rstrip()
        if self.kind == "array":
            return self.element.declare(f"{declarator}[{self.length or ''}]")
        if self.kind != "pointer":
            raise ValueError("this type has no name")
        inner = f"*{const}{'__restrict ' if self.restrict else ''}{declarator}".rstrip()
        bracketed = self.element.kind == "array" and self.element.name is None
        return self.element.declare(f"({inner})" if bracketed else inner)


def pointer_to(target: CType) -> CType:
    return CType("pointer", 8, target=target)


def array_of(element: CType, count: int) -> CType:
    return CType("array", target=element, length=str(count), count=count)


def common_type(left: CType, right: CType) -> CType:
    """C's usual arithmetic conversions."""
    if not (left.is_number and right.is_number):
        return OPAQUE
    return max(left.promoted, right.promoted, key=lambda t: (t.kind == "float", t.size, not t.signed))


# Loopwright supports the LP64 data model alone; the front end checks that the compiler uses it.
INT = CType("int", 4, name="int")
UNSIGNED = CType("int", 4, signed=False, name="unsigned")
LONG = CType("int", 8, name="long")
UNSIGNED_LONG = CType("int", 8, signed=False, name="unsigned long")
FLOAT = CType("float", 4, name="float")
DOUBLE = CType("float", 8, name="double")
OPAQUE = CType("opaque")


def alike(left: CType, right: CType, one_scope: bool = False) -> bool:
    """Whether two types are sure to be laid out the same. Only in one scope does `[n]` mean one length."""
    if left != right or left.length != right.length:
        return False
    if not one_scope and (left.fields is OPAQUE.fields or (left.kind == "array" and left.count is None)):
        return False
    if left.target and right.target:
        return alike(left.target, right.target, one_scope)
    return left.is_number or left.fields is right.fields


def is_sized(ctype: CType) -> bool:
    incomplete = ctype.kind in ("struct", "union") and not ctype.fields
    return (
        not incomplete
        and ctype.kind not in ("void", "function")
        and (ctype.kind != "array" or bool(ctype.length))
    )
