"""Lowers lvalues: each becomes typed code, and each read or write of it an access for the analysis."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Place, Temporary, Value
from loopwright.frontend.lower.reader import Reader
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import Arm, Builder, binary, converted
from loopwright.ir.memory import UNKNOWN, Access, local_base
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import LONG, OPAQUE, CType

_OWN = "$$"  # starts the key of a variable that no other statement can see
NOT_COMPUTED = "a kernel cannot compute `{}`"


class Located(NamedTuple):
    node: s.Expression
    place: Place | None  # as the analysis sees it
    code: ir.Expression


class Accesses(Builder):
    def __init__(self, values: Reader) -> None:
        super().__init__()
        self.values, self.context, self.function = values, values.context, values.function
        self.accesses: list[Access] = []
        self.sources: dict[int, Located] = {}  # of the accesses, by their places in that list
        self.references: set[s.Span] = set()  # the source tokens of each access
        self.deferred: dict[s.Expression, Arm] = {}
        self.own: dict[Variable, Symbol] = {}  # the variables that live and die within the statement
        self.aliases: dict[Variable, ir.Expression] = {}  # a helper's parameters, as their arguments
        self.always = True  # the code in hand runs whenever its statement does
        self.addressing = False  # the code in hand works out an address
        self.called_at: int | None = None  # the line of the call, in a helper

    @abstractmethod
    def value(self, node: s.Expression) -> ir.Expression: ...

    def defer(self, node: s.Expression) -> ir.Expression:
        """Lowers a subscript, an argument or an initialiser, whose code is needed only if `take` asks for it.

        Where the analysis knows the value as a polynomial or a place, that stands in for the code. Code with
        a side effect is always needed, so it is not put off.
        """
        start = len(self.accesses)
        with self.collecting() as before:
            value = self.value(node)
        if before and (self.function.assigned(*node.extent) or any(a.writes for a in self.accesses[start:])):
            self.out += before
            before = []
        self.deferred[node] = before, value
        return value

    def take(self, node: s.Expression) -> ir.Expression:
        before, value = self.deferred.pop(node)
        self.out += before
        return value

    def line(self, node: s.Node) -> int:
        return self.called_at or self.function.unit.line(self.context.first(node))

    def opaque(self, node: s.Node, reason: str, remedy: str | None = None) -> ir.Opaque:
        """A value that typed code does not model. The reason may have `{}` for the user's own words."""

        def refusal() -> Refusal:
            spelled = ""
            if isinstance(node, s.Expression) and not isinstance(node, s.Aggregate):
                spelled = self.context.spelling(node)
            return Refusal(self.line(node), for_display(reason.replace("{}", spelled)), remedy)

        ctype = node.type if isinstance(node, s.Expression) else OPAQUE
        return ir.Opaque(ir.NUMBERS.get(ctype, ctype), refusal)

    def temporary(self, name: str, ctype: CType) -> ir.Variable:
        return ir.Variable(Symbol(f"{_OWN}{next(self.context.numbers)}", name, ctype, "local"))

    def declare(self, variable: Variable) -> Symbol:
        symbol = self.own[variable] = self.temporary(variable.name, variable.type).symbol
        return symbol

    def local(self, node: s.Node, symbol: Symbol) -> ir.Lvalue:
        return self._lvalue(node, Place(local_base(symbol)), (), symbol.type)

    @contextmanager
    def unsure(self, test: s.Expression | None = None, holds: bool = True) -> Iterator[None]:
        """Around code that may not run; with a test, code that runs only where the test holds or fails."""
        always, self.always = self.always, False
        with self.context.under(self.values.implied(test, holds) if test else ()):
            yield
        self.always = always

    def barrier(self, node: s.Node, reason: str, remedy: str | None = None) -> None:
        self.context.note(node, reason, remedy)
        self.context.interrupted = True
        self.accesses.append(Access(UNKNOWN, (), True, OPAQUE, reason, always=False))

    def address(self, node: s.Expression) -> None:
        """Lowers what is evaluated to find an lvalue."""
        addressing, self.addressing = self.addressing, True
        match node:
            case s.Member(record):
                (self.value if node.arrow else self.address)(record)
            case s.Subscript(array, index):
                self.value(array)
                self.defer(index)
            case s.Dereference(operand) | s.Unary(_, operand):
                self.value(operand)
            case s.Name():
                self._check_name(node)
            case _:
                self.value(node)
        self.addressing = addressing

    def _check_name(self, node: s.Name) -> None:
        variable, context = node.variable, self.context
        if variable is None and not node.name.startswith("__") and self.function.unread:
            self.barrier(node, f"the declaration of `{node.name}` is not understood")
        # A GPU's kernel refuses any pointer that it cannot follow, so there the address may be taken.
        elif variable and variable.escapes and context.meaning(variable) is not None and not context.for_gpu:
            self.barrier(node, f"the address of the loop's own variable `{variable.name}` is taken")

    def locate(self, node: s.Expression) -> Located:
        self.address(node)
        place = self.values.place(node)
        known = self._known(node) if isinstance(node, s.Name) else None
        return Located(node, place, known or self._typed(node, place))

    def touch(self, located: Located, writes: bool) -> None:
        """Records a read or a write for the analysis."""
        (node, place, _), context = located, self.context
        if place is None or place.base.key.startswith(_OWN):
            return
        access = context.access(node, place, writes)
        if access.type.holds_volatile:
            self.barrier(node, f"`{access.text}` is volatile or atomic, so its order must be kept")
            return
        variable = s.root(node)
        unchanging = variable is not None and variable.private and variable not in context.modified
        if unchanging and place.base.kind == "object" and not context.every_read:
            return
        if place.base is UNKNOWN and (writes or not isinstance(node, s.Name)):
            reason = f"`{access.text}` goes through a pointer that changes in the loop, so it may be anywhere"
            context.note(node, reason, "index a pointer that stays fixed")
        elif None in place.path and writes:
            context.note(node, f"the subscript of `{access.text}` is not affine, so any two may collide")
        reference = self._reference(node, place)
        array = self._indexed_array(node, place, reference) if reference and None in place.path else None
        self.references.update(filter(None, (reference, array)))
        self.sources[len(self.accesses)] = located
        self.accesses.append(replace(access, always=self.always, reference=reference, array=array))

    def _reference(self, node: s.Node, place: Place) -> s.Span | None:
        """The source tokens that spell an access, for which a step may put something else."""
        named = isinstance(node, s.Name) and place.base.kind != "object"
        if named or self.context.call or not isinstance(node, s.Expression):
            return None
        return next(filter(None, (self.context.origins.span(*extent) for extent in node.bracketings)), None)

    def _indexed_array(self, node: s.Node, place: Place, reference: s.Span) -> s.Span | None:
        """The source tokens of `count[k]` in `count[k][a[i]]`, if they name the array's very start."""
        depth = place.path.index(None)
        for _ in place.path[depth:]:
            if not isinstance(node, s.Subscript):
                return None
            node = node.array
        assert isinstance(node, s.Expression)
        span, start = self.context.origins.span(*node.bracketings[-1]), self.values.pointer(node)
        fits = start and (start.base, start.path) == (place.base, (*place.path[:depth], ZERO))
        return span if fits and span and span[0] == reference[0] and span != reference else None

    def _known(self, node: s.Name) -> ir.Expression | None:
        """The value of a name that is not kept in memory."""
        variable, meaning = node.variable, self.context.meaning(node.variable)
        if variable in self.aliases:
            return self.aliases[variable]
        if variable and variable.storage == "constant":
            return self.invariant(node)
        if isinstance(meaning, Symbol) and meaning.role == "iterator":
            return self._affine(node, Value(Poly.of(meaning), meaning.type))
        if isinstance(meaning, Temporary) and isinstance(meaning.value, Value):
            return self._affine(node, meaning.value)
        return None

    def invariant(self, node: s.Expression) -> ir.Expression:
        """An enumerator or a `sizeof`, which another build may give another value."""
        symbol = self.values.within(self.context.aside({})).invariant_symbol(node, None)
        if symbol is None:
            return self.opaque(node, NOT_COMPUTED)
        return self._affine(node, Value(Poly.of(symbol), symbol.type))

    def _affine(self, node: s.Expression, value: Value) -> ir.Expression:
        if (ctype := ir.NUMBERS.get(value.type)) is None:
            return self.opaque(node, ir.NOT_A_NUMBER)
        return converted(ir.Affine(value.poly), ctype) if value.wrapped else ir.Affine(value.poly, ctype)

    def _typed(self, node: s.Expression, place: Place | None) -> ir.Expression:
        if node.type.kind == "pointer":  # its subscripts are left for the path of what it points at
            return self.opaque(node, *ir.MOVING_POINTER)
        reader = self.values
        if place is None and self.own:
            reader = reader.within(self.context.aside(self.own))
            place = reader.place(node)
        if place is None or place.base is UNKNOWN or place.partial or place.punned:
            return self._out_of_reach(node, place)
        path = self.path(reader, node, place)
        return (
            self.opaque(node, *ir.UNBOUNDED) if path is None else self._lvalue(node, place, path, node.type)
        )

    def _out_of_reach(self, node: s.Expression, place: Place | None) -> ir.Opaque:
        if place is not None and place.punned:
            return self.opaque(node, "`{}` is in a union", "use a struct, or an array for each member")
        pointer, opaque = node, self.opaque(node, NOT_COMPUTED)
        while isinstance(pointer, s.Subscript | s.Member | s.Dereference):
            pointer = s.operands(pointer)[0]
            if pointer.type.kind == "pointer" and not isinstance(pointer, s.Literal):
                named = pointer.target if isinstance(pointer, s.Increment) else pointer
                return replace(opaque, refusal=self.opaque(named, *ir.MOVING_POINTER).refusal)
        return opaque

    def _lvalue(self, node: s.Node, place: Place, path: tuple[ir.Step, ...], ctype: CType) -> ir.Lvalue:
        context, base = self.context, place.base
        text = (
            context.spelling(node) if base.kind != "local" and isinstance(node, s.Expression) else base.text
        )
        use = ir.Use(
            self.line(node),
            text,
            self._reference(node, place),
            context.conditions,
            context.certain,
            None if place.counted else place.reach,
        )
        return ir.Lvalue(base, path, ir.NUMBERS.get(ctype, ctype), use)

    def path(
        self, reader: Reader, node: s.Expression, place: Place | None, pointed: bool = False
    ) -> tuple[ir.Step, ...] | None:
        """A place's path, with typed code for the subscripts that are not polynomials.

        With `pointed`, the place is what the node points at.
        """
        if place is not None and place.base is not UNKNOWN and None not in place.path:
            return tuple(step for step in place.path if step is not None)
        meaning = self.context.meaning(s.variable_of(node))
        if pointed and isinstance(meaning, Temporary) and meaning.path:
            return meaning.path
        row = isinstance(node, s.Subscript) and place is not None and place.base.kind == "rows"
        if pointed and (node.type.kind == "array" or row):
            outer = self.path(reader, node, reader.place(node))
            return None if outer is None else (*outer, ZERO)
        match node:
            case s.AddressOf(operand) if pointed:
                return self.path(reader, operand, reader.place(operand))
            case s.Binary("+" | "-" as sign, pointer, offset) if pointed:
                return self._moved(reader, pointer, sign, offset)
            case s.Subscript(array, index) if not pointed:
                return self._moved(reader, array, "+", index)
            case s.Dereference(pointer) if not pointed:
                return self.path(reader, pointer, reader.pointer(pointer), pointed=True)
            case s.Member(record, _, arrow) if not pointed and place is not None:
                outer = self.path(reader, record, (reader.pointer if arrow else reader.place)(record), arrow)
                if outer is not None:
                    return *outer, *(step for step in place.path[len(outer) :] if step is not None)
        return None

    def _moved(
        self, reader: Reader, pointer: s.Expression, sign: str, index: s.Expression
    ) -> tuple[ir.Step, ...] | None:
        start = self.path(reader, pointer, reader.pointer(pointer), True) if pointer.type.target else None
        if not start or isinstance(last := start[-1], str) or index not in self.deferred:
            return None
        offset = converted(self.take(index), LONG)
        if last == ZERO and sign == "+":
            return *start[:-1], offset
        return *start[:-1], binary(sign, ir.Affine(last) if isinstance(last, Poly) else last, offset)
