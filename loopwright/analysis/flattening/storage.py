"""Gives each place that a nest touches a home in its kernel: an argument, a flat array or a local."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from loopwright.analysis.flattening.names import KernelNames
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.binding import Member
from loopwright.ir.memory import Base, PathStep
from loopwright.ir.nest import Nest
from loopwright.ir.poly import ONE, ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT, LONG, OPAQUE, CType, array_of, pointer_to

SMALL = 16  # a macro or a row length up to this is built into the kernel, and checked by the caller
_MAX_LOCAL_BYTES = 16 << 10
Prefix = tuple[PathStep, ...]


@dataclass(frozen=True, slots=True)
class Touch:
    """One access, in the nest's own symbols."""

    line: int
    text: str
    writes: bool
    ranges: tuple[Range, ...]
    conditions: tuple[Poly, ...]
    unequal: tuple[Poly, ...]  # none is zero where it happens
    certain: bool
    reach: tuple[Poly, Poly] | None = None


@dataclass(slots=True)
class Shared:
    """Memory of the caller's that becomes one array."""

    base: Base
    text: str  # in the caller
    type: CType  # of `text`
    symbol: Symbol
    touches: list[tuple[Touch, Sequence[Poly] | None]] = field(default_factory=list)  # with the subscripts
    width: Symbol | None = None  # of a table of rows, once they are laid end to end
    member: Member | None = None  # it is this part of each struct, and its subscripts count structs

    @property
    def written(self) -> bool:
        return any(touch.writes for touch, _ in self.touches)


class Storage:
    """The kernel is first built in the nest's counters and parameters; `renamed` then gives its own."""

    def __init__(self, nest: Nest, reports_errors: bool, for_gpu: bool) -> None:
        self.for_gpu = for_gpu
        self.types: dict[Symbol, CType] = {}  # of the local arrays whose variable length has been fixed
        self.passed_from: dict[str, Base] = {}  # where each passed scalar lies
        self.reports_errors = reports_errors  # of the maths library, in an array of the caller's
        self.errors: Symbol | None = None  # that array, once a call needs it
        self.names, self._parameters = KernelNames(), dict(nest.parameters)
        self.shared: dict[tuple[Base, Prefix], Shared] = {}
        self.passed: dict[str, Symbol] = {}  # scalars, by their text in the caller
        self.tests: dict[str, None] = {}  # for the caller: the layouts and macros that were built in
        self.pointers: dict[str, None] = {}  # that the nest may not use, and so may be null
        self._owners: dict[Symbol, list[Symbol]] = {}
        self._locals: dict[tuple[int, Symbol, Prefix], Symbol] = {}
        self._scope: list[Symbol] = []
        self._scopes: list[list[Symbol]] = []  # keeps their ids apart
        self._buffers = {buffer.symbol for buffer in nest.buffers}
        self._accesses = tree.accesses(nest.body)
        self._prefixes: dict[Base, set[Prefix]] = {}
        for access in self._accesses:
            self._prefixes.setdefault(access.base, set()).add(_prefix(access.path))

    @contextmanager
    def scope(self, variables: Sequence[Symbol]) -> Iterator[list[Symbol]]:
        """Gives the kernel's locals of a loop's body."""
        outer, self._scope = self._scope, []
        self._scopes.append(self._scope)
        owners, self._owners = self._owners, self._owners | dict.fromkeys(variables, self._scope)
        yield self._scope
        self._scope, self._owners = outer, owners

    def temporary(self, name: str, ctype: CType) -> ir.Variable:
        return ir.Variable(self._new_local(name, ctype, self._scope))

    def error_flags(self) -> ir.Element:
        if self.errors is None:
            name = self.names.fresh("math_errors")
            self.errors = Symbol(name, name, pointer_to(INT), "parameter")
        return ir.Element(self.errors, ir.Affine(ZERO))

    def homes(self, base: Base, path: Sequence[PathStep]) -> list[Symbol]:
        """The kernel's arrays and locals that an access of the nest may be in."""
        pairs = [((owner, prefix), shared.symbol) for (owner, prefix), shared in self.shared.items()]
        found = [home for (owner, prefix), home in pairs if owner == base and _nested(prefix, path)]
        own = self._locals.items()
        return found + [home for (_, old, at), home in own if old is base.symbol and _nested(at, path)]

    def place(self, base: Base, path: Sequence[ir.Step], touch: Touch) -> ir.Variable | ir.Element:
        known = tuple(step if isinstance(step, Poly | str) else None for step in path)
        if base.symbol is not None:
            return self._local(base.symbol, path, known, touch)
        fitting = (p for p in self._prefixes.get(base, ()) if known[: len(p)] == p)
        prefix = min(fitting, key=len, default=_prefix(known))
        text, ctype = _followed(base, prefix)
        if base.kind == "pointer" and not touch.certain:
            self.pointers[base.text] = None
        written = any(a.writes and a.base == base and _nested(prefix, a.path) for a in self._accesses)
        if ctype.is_number and not written:
            symbol = self._parameters.get(text) or Symbol(text, text, ctype, "parameter")
            self.passed_from[text] = base
            return ir.Variable(self.passed.setdefault(text, symbol))
        if self.for_gpu and base.kind != "rows" and (split := _split(ctype, path[len(prefix) :])):
            return self._in_member(base, prefix, path[len(prefix) :], split, touch)
        element = _number(ctype.element.element if base.kind == "rows" else _leaf(ctype, touch), touch)
        if (base, prefix) not in self.shared:
            name = self.names.fresh(text.replace("[0]", ""))
            symbol = Symbol(name, name, pointer_to(element), "parameter")
            self.shared[base, prefix] = Shared(base, text, ctype, symbol)
        shared, rest = self.shared[base, prefix], path[len(prefix) :]
        if base.kind == "rows":
            return self._in_rows(shared, rest, touch)
        index = self._index(text, ctype, rest, touch)
        shared.touches.append((touch, [index.poly] if isinstance(index, ir.Affine) else None))
        return ir.Element(shared.symbol, index)

    def _in_rows(self, shared: Shared, path: Sequence[ir.Step], touch: Touch) -> ir.Element:
        row, column = path
        assert not isinstance(row, str)
        assert not isinstance(column, str)
        if shared.width is None:
            shared.width = Symbol(f"{shared.text} width", f"{shared.text} width", LONG, "parameter")
        if isinstance(row, Poly) and isinstance(column, Poly):
            shared.touches.append((touch, [row, column]))
            return ir.Element(shared.symbol, ir.Affine(row * shared.width + column))
        if not self.for_gpu:
            raise unbounded(touch)
        shared.touches.append((touch, None))
        return ir.Element(shared.symbol, _in_grid(_wide(row), Poly.of(shared.width), _wide(column)))

    def _in_member(
        self, base: Base, prefix: Prefix, path: Sequence[ir.Step], split: "_Split", touch: Touch
    ) -> ir.Element:
        """Structs whose fields differ in type are taken apart, and each field becomes an array."""
        text, ctype = _followed(base, prefix)
        key, field_path = (base, (*prefix, *[None] * split.depth, *split.names)), ".".join(split.names)
        first = f"{text}{'[0]' * split.depth}.{field_path}"
        if key not in self.shared:
            name, count = (
                self.names.fresh(f"{text} {field_path}"),
                self._size(first, split.type, touch).constant,
            )
            if count is None:
                raise Refusal(touch.line, f"the struct in `{touch.text}` holds a large array")
            symbol = Symbol(
                name, name, pointer_to(_number(_leaf(split.type, touch, False), touch)), "parameter"
            )
            member = Member(f"(&{text}{'[0]' * split.depth})", field_path, count, split.type.is_number)
            self.shared[key] = Shared(base, text, _counted(ctype, split.depth), symbol, member=member)
        shared = self.shared[key]
        struct = self._index(text, shared.type, path[: split.depth], touch)
        shared.touches.append((touch, [struct.poly] if isinstance(struct, ir.Affine) else None))
        return ir.Element(shared.symbol, self._within(struct, first, path, split, touch))

    def _within(
        self, struct: ir.Expression, text: str | None, path: Sequence[ir.Step], split: "_Split", touch: Touch
    ) -> ir.Expression:
        """The index in a field's own array, given the number of the struct."""
        if split.type.is_number:
            return struct
        inner = self._index(text, split.type, path[split.depth + len(split.names) :], touch)
        size = self._size(text, split.type, touch)
        if isinstance(struct, ir.Affine) and isinstance(inner, ir.Affine):
            return ir.Affine(struct.poly * size + inner.poly)
        return _in_grid(struct, size, inner)

    def _local(
        self, variable: Symbol, path: Sequence[ir.Step], known: Prefix, touch: Touch
    ) -> ir.Variable | ir.Element:
        """Each field of a struct is a variable of its own."""
        count = next((at for at, step in enumerate(known) if not isinstance(step, str)), len(known))
        text, ctype = _followed(
            Base("local", "", variable.name, self.types.get(variable, variable.type)), known[:count]
        )
        if variable in self._buffers:
            raise Refusal(touch.line, "a kernel cannot have a buffer on the heap")
        # A statement's own variable belongs to the loop in which it is first met.
        key = id(self._owners.setdefault(variable, self._scope)), variable, known[:count]
        if self.for_gpu and (split := _split(ctype, path[count:])):
            key, structs = (
                (*key[:2], (*key[2], *[None] * split.depth, *split.names)),
                _counted(ctype, split.depth),
            )
            if key not in self._locals:
                total = self._size(None, structs, touch) * self._size(None, split.type, touch)
                own = _local_array(_number(_leaf(split.type, touch, False), touch), total.offset, text, touch)
                self._locals[key] = self._new_local(f"{text} {split.names[-1]}", own, self._owners[variable])
            struct = self._index(None, structs, path[count : count + split.depth], touch)
            return ir.Element(self._locals[key], self._within(struct, None, path[count:], split, touch))
        if key not in self._locals:
            own = element = _number(_leaf(ctype, touch), touch)
            if not ctype.is_number:
                own = _local_array(element, self._size(None, ctype, touch).offset, text, touch)
            self._locals[key] = self._new_local(text, own, self._owners[variable])
        home = self._locals[key]
        if ctype.is_number:
            return ir.Variable(home)
        return ir.Element(home, self._index(None, ctype, path[count:], touch))

    def _new_local(self, text: str, ctype: CType, scope: list[Symbol]) -> Symbol:
        name = self.names.fresh(text)
        scope.append(Symbol(f"${name}", name, ctype, "local"))
        return scope[-1]

    def _index(self, text: str | None, ctype: CType, path: Sequence[ir.Step], touch: Touch) -> ir.Expression:
        """A path's offset, counted in numbers from the start of `text`. For a local, `text` is None."""
        known, terms = ZERO, list[ir.Expression]()
        for step in path:
            if isinstance(step, str):
                names = list(ctype.fields)
                if text:
                    self._size(text, ctype, touch)
                for name in names[: names.index(step)]:
                    known += self._size(_field(text, name), ctype.fields[name], touch)
                text, ctype = _field(text, step), ctype.fields[step]
                continue
            text, ctype = text and f"{text}[0]", ctype.element
            stride = self._size(text, ctype, touch)
            if isinstance(step, Poly):
                known += step * stride
            else:
                wide = _wide(step)
                terms.append(wide if stride == ONE else ir.Operation("*", (wide, ir.Affine(stride)), LONG))
        index, *others = [ir.Affine(known), *terms] if known != ZERO or not terms else terms
        for term in others:
            index = ir.Operation("+", (index, term), LONG)
        return index

    def size(self, shared: Shared, touch: Touch) -> Poly:
        return self._size(shared.text, shared.type, touch)

    def _size(self, text: str | None, ctype: CType, touch: Touch) -> Poly:
        """How many numbers the type holds. The caller checks that, as another build's layout may differ."""
        if ctype.is_number:
            return ONE
        if ctype.kind == "array":
            size = self._length(text, ctype, touch) * self._size(text and f"{text}[0]", ctype.element, touch)
        else:
            size = sum((self._size(_field(text, n), t, touch) for n, t in ctype.fields.items()), ZERO)
            if text and size.constant is None:
                raise Refusal(touch.line, f"the struct in `{touch.text}` holds a large array")
            if text:
                self.tests[f"sizeof {text} == {size.offset * _leaf(ctype, touch).size}"] = None
        return size

    def _length(self, text: str | None, ctype: CType, touch: Touch) -> Poly:
        if text is None:
            if ctype.count is None:
                raise Refusal(touch.line, f"the length of the local array in `{touch.text}` is not constant")
            return Poly.of(ctype.count)
        measured = f"sizeof {text} / sizeof {text}[0]"
        if ctype.count is not None and ctype.count <= SMALL:
            self.tests[f"{measured} == {ctype.count}"] = None
            return Poly.of(ctype.count)
        named = self._parameters.get(ctype.length or "")
        if named:
            self.tests[f"{measured} == (unsigned long){named.name}"] = None
        name = f"(long)({measured})"
        return Poly.of(named or self._parameters.setdefault(name, Symbol(name, name, LONG, "parameter")))


class _Split(NamedTuple):
    """A path into an array of structs whose fields differ in type."""

    depth: int  # subscripts before the first field
    names: tuple[str, ...]
    type: CType  # of the last of those fields


def _split(ctype: CType, path: Sequence[ir.Step]) -> _Split | None:
    depth = next((at for at, step in enumerate(path) if isinstance(step, str)), 0)
    for _ in range(depth):
        ctype = ctype.element
    if not depth or len(_leaves(ctype)) == 1:
        return None
    names = tuple(takewhile(lambda step: isinstance(step, str), path[depth:]))
    fields = tuple(name for name in names if isinstance(name, str))
    for name in fields:
        ctype = ctype.fields[name]
    return None if any(name.startswith("<") for name in fields) else _Split(depth, fields, ctype)


def _leaves(ctype: CType) -> set[CType]:
    inner = ctype.innermost
    return set().union(*map(_leaves, inner.fields.values())) if inner.kind == "struct" else {inner}


def _counted(ctype: CType, depth: int) -> CType:
    """The same array with a number in the place of each struct, so that its sizes count structs."""
    return replace(ctype, target=_counted(ctype.element, depth - 1)) if depth else INT


def _local_array(element: CType, length: int, text: str, touch: Touch) -> CType:
    if length * element.size > _MAX_LOCAL_BYTES:
        raise Refusal(touch.line, f"the local array `{for_display(text)}` is too large")
    return array_of(element, length)


def _wide(step: Poly | ir.Expression) -> ir.Expression:
    return ir.Affine(step) if isinstance(step, Poly) else step if step.type == LONG else ir.Cast(step, LONG)


def _in_grid(row: ir.Expression, width: Poly, column: ir.Expression) -> ir.Expression:
    """The index `row * width + column`, which `ir.row_and_column` takes apart again."""
    return ir.Operation("+", (ir.Operation("*", (row, ir.Affine(width)), LONG), column), LONG)


def unbounded(touch: Touch) -> Refusal:
    reason, remedy = ir.UNBOUNDED
    return Refusal(touch.line, reason.replace("{}", touch.text), remedy)


def _prefix(path: Sequence[PathStep]) -> Prefix:
    """The path up to the last field of the one struct that it leads into: `pixels` in `im->pixels[y][x]`."""
    fixed = next(
        (at for at, step in enumerate(path) if not isinstance(step, str) and step != ZERO), len(path)
    )
    fields = [at + 1 for at, step in enumerate(path[:fixed]) if isinstance(step, str)]
    return tuple(path[: max(fields, default=0)])


def _nested(one: Sequence[PathStep], other: Sequence[PathStep]) -> bool:
    """Whether the two paths differ in no field."""
    return all(a == b for a, b in zip(one, other, strict=False) if isinstance(a, str) and isinstance(b, str))


def _field(text: str | None, name: str) -> str | None:
    return text and (text if name.startswith("<") else f"{text}.{name}")


def _followed(base: Base, path: Prefix) -> tuple[str, CType]:
    text, ctype = base.text, base.type
    for step in path:
        if isinstance(step, str):
            text, ctype = _field(text, step) or "", ctype.fields.get(step, OPAQUE)
        else:
            text, ctype = f"{text}[0]", ctype.element
    return text, ctype


def _leaf(ctype: CType, touch: Touch, outermost: bool = True) -> CType:
    """The one type of number that a type is made of."""
    if ctype.kind == "array" or (outermost and ctype.kind == "pointer"):
        return _leaf(ctype.element, touch, False)
    if ctype.kind != "struct":
        return ctype
    leaves = {_leaf(member, touch, False) for member in ctype.fields.values()}
    if len(leaves) != 1:
        reason = f"`{touch.text}` is in an array of structs whose fields differ in type"
        raise Refusal(touch.line, reason, "keep each field in an array of its own")
    return leaves.pop()


def _number(ctype: CType, touch: Touch) -> CType:
    if not ctype.is_number or ctype.volatile or ctype not in ir.NUMBERS:
        raise Refusal(touch.line, ir.NOT_A_NUMBER.replace("{}", touch.text))
    return ir.NUMBERS[ctype]


def counter_type(ctype: CType) -> CType:
    return INT if ctype.promoted == INT else LONG
