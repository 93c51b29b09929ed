"""Prints the expressions of a loop over lanes, for one vector of its lanes.

An idle lane must not fault, trap or overflow. So under a mask, a load that is not known to be safe, a call
and a store are made lane by lane; a divisor becomes 1; and signed arithmetic is done in unsigned vectors.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from loopwright.analysis.flattening.math_errors import may_fail
from loopwright.backends.c.lanes.extremes import as_extreme
from loopwright.backends.c.lanes.instructions import extreme, has_extremes, has_masked_moves, masked_move
from loopwright.backends.c.lanes.scalars import Scalars
from loopwright.backends.c.lanes.shuffles import strided_load
from loopwright.backends.c.lanes.strides import Stride, find_stride
from loopwright.backends.c.lanes.vector_types import VectorTypes, integers_like
from loopwright.backends.c.scope import Names, Scope, indented
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary
from loopwright.ir.nest import Site
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import INT, LONG, CType
from loopwright.transform.lanes.programs import LaneProgram

Mask = str | None  # None where every lane is active


class Values:
    """Statements that an expression needs are added to `lines`."""

    def __init__(self, program: LaneProgram, site: Site, names: Names, scope: Scope) -> None:
        self.code, self.divergence, self.site = program.code, program.divergence, site
        self.varies, self._names, self.scope = program.divergence.varies, names, scope
        vectors = self._vectors((*self.code.body, *self.code.stores))
        widest = max((each.type.size for each in vectors), default=INT.size)
        width = site.vector_bytes // widest
        while self.code.count % width:
            width //= 2
        self.types, self.groups = VectorTypes(site, width, widest, self.fresh), self.code.count // width
        self.group, self.element = (Symbol(f"~~{n}", self.fresh(n), INT, "iterator") for n in ("g", "u"))
        scope.variables |= {each: (each.name, INT) for each in (self.group, self.element)}
        self.each = f"[{self.group.name}]" if self.groups > 1 else ""  # selects the vector in hand
        first = Poly.of(self.group) * width if self.groups > 1 else ZERO
        self.shared = Scalars(scope, {self.code.lane: first}, self.variable)
        self.one_lane = Scalars(scope, {self.code.lane: first + self.element}, self._of_one_lane)
        self.lines: list[str] = []
        self.counters = {self.group.name} if self.groups > 1 else set()  # those that are used
        self.declarations: dict[str, list[str]] = {}  # declarators by their type
        self.safe: set[ir.Expression] = set()  # elements that every lane has accessed already
        self._known: dict[ir.Expression, str] = {}  # values that a temporary holds
        self._repeated: set[ir.Expression] = set()

    def _vectors(self, nodes: Sequence[ir.Node]) -> Iterator[ir.Expression]:
        """The values that are kept in vectors. Subscripts, and comparisons of counters, are not."""
        own = (node for node, _ in ir.walk(nodes) if id(node) not in self.divergence.unread)
        pending = [
            e
            for n in own
            for e in (
                (n.target, n.value) if isinstance(n, ir.Assign) else (n.test,) if isinstance(n, ir.If) else ()
            )
        ]
        while pending:
            if self.varies(value := pending.pop()):
                yield value
                inner = (
                    () if isinstance(value, ir.Lvalue) or _compares_counters(value) else ir.operands(value)
                )
                pending += inner

    def fresh(self, wanted: str) -> str:
        return self._names.fresh(wanted, self.scope)

    def declare(self, wanted: str, ctype: CType, vector: bool = True, kept: bool = False) -> str:
        """A variable that is `kept` has a vector for each group of lanes; a temporary has one."""
        return self._declared(self.fresh(wanted), ctype, vector, kept)

    def bind(self, symbol: Symbol, ctype: CType, vector: bool) -> str:
        """Declares one of the lane's variables or counters, under the user's name if it has one."""
        if symbol not in self.scope.variables:
            own = not (symbol.generated or symbol.outside)
            name = self._names.own(symbol.name, self.scope) if own else self.fresh(symbol.name)
            self.scope.variables[symbol] = self._declared(name, ctype, vector, kept=True), ctype
        return self.scope.name(symbol)

    def _declared(self, name: str, ctype: CType, vector: bool, kept: bool) -> str:
        array = kept and vector and self.groups > 1
        start = "0" if not vector else "{{0}}" if array else "{0}"
        declarator = f"{name}{f'[{self.groups}]' if array else ''} = {start}"
        self.declarations.setdefault(self.types.of(ctype) if vector else str(ctype.name), []).append(
            declarator
        )
        return name

    def variable(self, symbol: Symbol) -> str:
        vector = symbol in self.divergence.varying
        return self.bind(symbol, symbol.type, vector) + (self.each if vector else "")

    def _of_one_lane(self, symbol: Symbol) -> str:
        return self.variable(symbol) + (f"[{self.element.name}]" if symbol in self.divergence.varying else "")

    def start(self, *values: ir.Expression) -> None:
        """Before each statement: a value that stands several times in it is worked out once."""
        counts = Counter(part for value in values for part in ir.parts(value))
        self._known = {}
        self._repeated = {
            each
            for each, times in counts.items()
            if times > 1 and isinstance(each, ir.Operation | ir.Call | ir.Lvalue)
        }

    def held(self, text: str, ctype: CType, wanted: str = "value") -> str:
        if text.removesuffix(self.each).isidentifier():
            return text
        name = self.declare(wanted, ctype)
        self.lines.append(f"{name} = {bare(text)};")
        return name

    def by_lane(self, statement: str, mask: Mask) -> None:
        u, unit = self.element.name, self.site.indent_unit
        test = f"if ({mask}[{u}]) " if mask else ""
        self.counters.add(u)
        self.lines += [f"for ({u} = 0; {u} < {self.types.width}; {u}++)", f"{unit}{test}{statement}"]

    def _lane_by_lane(self, text: str, ctype: CType, mask: Mask, wanted: str) -> str:
        name = self.declare(wanted, ctype)
        self.by_lane(f"{name}[{self.element.name}] = {text};", mask)
        return name

    def whole(self, value: ir.Lvalue, qualifier: str = "") -> str:
        """The vector of elements that lie side by side."""
        return f"*({qualifier}{self.types.of(value.type, in_memory=True)} *)&{self.shared.expression(value)}"

    def distance(self, stride: Stride) -> str:
        """The bytes from one lane's element to the next lane's."""
        if stride.leaves == ((),):
            return str(stride.elements * stride.record.type.size)
        return f"{stride.records} * (long)sizeof {self.shared.expression(stride.record)}"

    def in_order(self, value: ir.Lvalue) -> bool:
        """Whether the lanes' elements lie side by side."""
        *outer, last = value.path or ("",)
        return not any(map(self.varies, outer)) and self.stride(last) == 1

    def stride(self, step: ir.Step) -> int | None:
        """How far a subscript moves from one lane to the next. Arithmetic that may wrap has no stride."""
        if not self.varies(step):
            return 0
        match step:
            case ir.Affine(poly) | (Poly() as poly):
                factor = poly.coefficient(self.code.lane)
                return factor.constant if factor else None
            case ir.Cast(operand) if operand.type.kind == "int" and (
                step.type.holds(operand.type) or step.type.size == LONG.size
            ):
                return self.stride(operand)
            case ir.Operation("+" | "-" as sign, (left, right)):
                a, b = self.stride(left), self.stride(right)
                wraps = step.type.size < LONG.size and (self.site.wraps or not step.type.signed)
                return None if wraps or a is None or b is None else a + b if sign == "+" else a - b
        return None

    def is_safe(self, value: ir.Lvalue) -> bool:
        """Whether an element exists for idle lanes too."""
        return value in self.safe or (value.base.symbol in self.code.arrays and self.in_order(value))

    def needs_active_lane(self, value: ir.Expression) -> bool:
        """Whether the value is unsafe, or costly, to work out where no lane needs it."""
        for part in ir.parts(value):
            match part:
                case ir.Lvalue() if part not in self.safe and (part.path or part.base.kind == "pointer"):
                    return True
                case ir.Call() if part.name not in ("fabs", "sqrt") or not self.varies(part):
                    return True
                case ir.Operation(operator, operands) if part.type.kind == "int" and operator not in (
                    *ir.LOGICAL,
                    "?",
                ):
                    by_scalar = operator in ("<<", ">>") and not isinstance(operands[1], ir.Constant)
                    if operator in "/%" or by_scalar or (operator not in "&|^~" and not self.varies(part)):
                        return True
                case ir.Cast(operand) if operand.type.kind != part.type.kind == "int" and not self.varies(
                    part
                ):
                    return True
        return False

    def vector(self, value: ir.Expression, mask: Mask) -> str:
        """Fit to stand beside any operator."""
        text = self.operand(value, mask)
        return text if self.varies(value) else self.types.splat(text, value.type)

    def operand(self, value: ir.Expression, mask: Mask) -> str:
        """A scalar, where all lanes have the same value."""
        if not self.varies(value):
            self._note_loads(value, mask)
            return self.shared.operand(value)
        if value in self._known:
            return self._known[value]
        text = self._vector(value, mask)
        if value in self._repeated:
            text = self._known[value] = self.held(text, value.type)
        return text

    def _note_loads(self, value: ir.Expression, mask: Mask) -> None:
        """An element exists for every lane once all have read it, or once it is one that they share."""
        if isinstance(value, ir.Lvalue) and not ir.operands(value) and not (mask and self.varies(value)):
            self.safe.add(value)
        elif not (isinstance(value, ir.Operation) and value.operator in ("?", "&&", "||")):
            for operand in ir.operands(value):
                self._note_loads(operand, mask)

    def _vector(self, value: ir.Expression, mask: Mask) -> str:
        types, ctype = self.types, value.type
        match value:
            case ir.Variable(symbol):
                return self.variable(symbol)
            case ir.Affine(poly):
                return self._affine(poly, ctype)
            case ir.Lvalue():
                return self._load(value, None if self.is_safe(value) else mask)
            case ir.Cast(operand):
                text = self.vector(operand, mask)
                if mask and operand.type.kind != ctype.kind == "int":  # an idle lane's number may not fit
                    text = types.pick(mask, text, types.splat("0", operand.type), operand.type)
                return types.converted(text, operand.type, ctype)
            case ir.Call():
                return self._call(value, mask)
            case ir.Operation(operator) if operator in ir.LOGICAL:
                return f"(-{types.converted(self.test(value, mask), types.mask, ctype)})"
            case ir.Operation("?") if (found := as_extreme(value)) and has_extremes(types, ctype):
                own = found.operands[0].type
                operands = ", ".join(self.held(self.vector(each, mask), own) for each in found.operands)
                return types.converted(f"{extreme(types, found.kind, own)}({operands})", own, ctype)
            case ir.Operation("?", (test, yes, no)):
                return self._choice(test, yes, no, mask)
        assert isinstance(value, ir.Operation)
        return self._arithmetic(value, mask)

    def _load(self, value: ir.Lvalue, mask: Mask) -> str:
        self._note_loads(value, mask)
        if mask is None and self.in_order(value):
            return f"({self.whole(value, 'const ')})"
        name = self.declare("loaded", value.type)
        if mask is None and (stride := find_stride(value, self.stride)):
            load = strided_load(self.types, value.type, stride.elements)
            self.lines.append(f"{load}({self.distance(stride)}, {name}, &{self.shared.expression(value)});")
        else:
            self.move(name, value, mask, stores=False)
        return name

    def move(self, vector: str, element: ir.Lvalue, mask: Mask, stores: bool) -> None:
        """Loads or stores the active lanes of a variable."""
        types, ctype = self.types, element.type
        if mask and element.base.symbol is None and self.in_order(element) and has_masked_moves(types, ctype):
            *outer, last = element.path
            assert not isinstance(last, str)
            row = self.shared.expression(replace(element, path=(*outer, ZERO)))
            index = self.shared.operand(ir.Affine(last) if isinstance(last, Poly) else last)
            address = f"(unsigned long)&{row} + {ctype.size}ul * (unsigned long){index}"
            mask = self.held(mask, types.mask, "taken")
            self.lines.append(f"{masked_move(types, ctype, stores)}({mask}, {vector}, {address});")
        else:
            sides = [f"{vector}[{self.element.name}]", self.one_lane.expression(element)]
            self.by_lane(" = ".join(sides[:: -1 if stores else 1]) + ";", mask)

    def _affine(self, poly: Poly, ctype: CType) -> str:
        lane, unsigned = self.code.lane, integers_like(ctype, signed=False)
        if (factor := poly.coefficient(lane)) is None or lane in factor.symbols:
            return self._lane_by_lane(
                self.one_lane.expression(ir.Affine(poly, ctype)), ctype, None, "counted"
            )
        start, step = (f"({unsigned.name})({self.shared.poly(each)})" for each in (poly, factor))
        steps = self.types.steps(unsigned) + ("" if factor.constant == 1 else f" * {step}")
        return self.types.converted(f"({steps} + {start})", unsigned, ctype)

    def _arithmetic(self, value: ir.Operation, mask: Mask) -> str:
        types, ctype, operator = self.types, value.type, value.operator
        texts = [self.operand(operand, mask) for operand in value.operands]
        last = value.operands[-1]
        plain = isinstance(last, ir.Constant) and last.value > 0
        if mask and ctype.kind == "int" and operator in ("/", "%") and not plain:
            one, divisor = types.splat(self.shared.constant(ir.Constant(1, ctype)), ctype), texts[1]
            texts[1] = types.pick(
                mask, divisor if self.varies(last) else types.splat(divisor, ctype), one, ctype
            )
        if operator in ("<<", ">>") and self.varies(last):
            texts = [
                self.vector(value.operands[0], mask) if not self.varies(value.operands[0]) else texts[0],
                texts[1],
            ]
            texts[1] = f"({texts[1]} & {8 * ctype.size - 1})" if mask else texts[1]
        wraps = ctype.kind == "int" and ctype.signed and (operator == "<<" or (mask and operator in "+-*"))
        if wraps:
            unsigned = integers_like(ctype, signed=False)
            vectors = [
                self.varies(each) or (operator == "<<" and self.varies(last)) for each in value.operands
            ]
            texts = [
                f"({types.of(unsigned) if many else unsigned.name}){text}"
                for text, many in zip(texts, vectors, strict=True)
            ]
        text = f"({operator}{texts[0]})" if len(texts) == 1 else f"({texts[0]} {operator} {texts[1]})"
        return f"({types.of(ctype)}){text}" if wraps else text

    def _call(self, call: ir.Call, mask: Mask) -> str:
        types, ctype, first = self.types, call.type, call.operands[0]
        if call.name == "fabs":
            bits = integers_like(ctype)
            unsigned = self.shared.constant(ir.Constant(bits.maximum, bits))
            return f"({types.of(ctype)})(({types.of(bits)}){self.vector(first, mask)} & {unsigned})"
        if call.name == "abs":
            self._repeated.add(first)
            return self._choice(
                binary("<", first, ir.Constant(0, ctype)), ir.Operation("-", (first,), ctype), first, mask
            )
        given = [
            self.held(self.operand(each, mask), ctype) if self.varies(each) else None
            for each in call.operands
        ]
        texts = (
            f"{name}[{self.element.name}]" if name else self.shared.expression(each)
            for name, each in zip(given, call.operands, strict=True)
        )
        scalar = f"{self.shared.function(call)}({', '.join(texts)})"
        if call.name != "sqrt":
            return self._lane_by_lane(scalar, ctype, mask, call.name)
        root = self.declare("root", ctype)
        self.lines += [f"{root} = {given[0]};", types.square_root(root, ctype)]
        if may_fail(call):  # the library's own function sets `errno`, and chooses the NaN
            negative = self.held(
                self.both(mask, self._as_mask(f"({given[0]} < 0)", ctype)), types.mask, "negative"
            )
            with self.only_if(types.any(negative)):
                self.by_lane(f"{root}[{self.element.name}] = {scalar};", negative)
        return root

    @contextmanager
    def only_if(self, test: str) -> Iterator[None]:
        outer, self.lines = (self.lines, {*self.safe}, dict(self._known)), []
        yield
        inner, (self.lines, self.safe, self._known) = self.lines, outer
        self.lines += [f"if ({bare(test)}) {{", *indented(inner, self.site.indent_unit), "}"]

    def _arm(self, value: ir.Expression, mask: str, as_test: bool = False) -> str:
        """A value that only the lanes of the mask need."""
        make, ctype = (self.test, self.types.mask) if as_test else (self.vector, value.type)
        if not self.needs_active_lane(self._without_known(value)):
            known = dict(self._known)
            text, self._known = make(value, mask), known
            return text
        name = self.declare("arm", ctype)
        with self.only_if(self.types.any(mask)):
            text = make(value, mask)
            self.lines.append(f"{name} = {bare(text)};")
        return name

    def _without_known(self, value: ir.Expression) -> ir.Expression:
        """With a harmless value in the place of each that a temporary holds already."""
        if value in self._known:
            return ir.Affine(Poly.of(self.code.lane), value.type)
        if isinstance(value, ir.Operation):
            return replace(value, operands=tuple(map(self._without_known, value.operands)))
        return (
            ir.Cast(self._without_known(value.operand), value.type) if isinstance(value, ir.Cast) else value
        )

    def _choice(self, test: ir.Expression, yes: ir.Expression, no: ir.Expression, mask: Mask) -> str:
        taken = self.held(self.test(test, mask), self.types.mask, "taken")
        arms = self._arm(yes, self.both(mask, taken)), self._arm(no, self.both(mask, f"(~{taken})"))
        return self.types.pick(taken, *arms, yes.type)

    @staticmethod
    def both(mask: Mask, test: str) -> str:
        return f"({mask} & {test})" if mask else test

    def _as_mask(self, comparison: str, compared: CType) -> str:
        own = integers_like(compared)
        return self.types.converted(f"({self.types.of(own)}){comparison}", own, self.types.mask)

    def test(self, value: ir.Expression, mask: Mask) -> str:
        """A mask of the lanes in which the value is not zero. It says nothing of the idle lanes."""
        types = self.types
        if not self.varies(value):
            return types.splat(f"({types.mask.name})({self.operand(value, mask)} ? -1 : 0)", types.mask)
        match value:
            case ir.Operation("!", (operand,)):
                return f"(~{self.test(operand, mask)})"
            case ir.Operation("&&" | "||" as operator, (left, right)):
                first = self.held(self.test(left, mask), types.mask, "taken")
                undecided = self.both(mask, first if operator == "&&" else f"(~{first})")
                return f"({first} {operator[0]} {self._arm(right, undecided, as_test=True)})"
            case ir.Operation(operator, (ir.Affine(a), ir.Affine(b))) if _compares_counters(value):
                return self._compared_counters(operator, a - b)
            case ir.Operation(operator, (left, right)) if operator in ir.COMPARISONS:
                return self._as_mask(
                    f"({self.operand(left, mask)} {operator} {self.operand(right, mask)})", left.type
                )
        return self._as_mask(f"({self.operand(value, mask)} != 0)", value.type)

    def _compared_counters(self, operator: str, gap: Poly) -> str:
        """`gap OPERATOR 0`. Only the lane's number is a vector; the rest is clamped to about its range."""
        own, width, factor = self.types.mask, self.types.width, gap.coefficient(self.code.lane)
        if factor is None or factor.constant is None or abs(factor.offset) > 1 << 20:
            text = self.one_lane.expression(
                ir.Operation(operator, (ir.Affine(gap), ir.Constant(0, LONG)), INT)
            )
            return self._lane_by_lane(f"-({text})", own, None, "taken")
        rest, most = f"({self.shared.poly(-gap)})", abs(factor.offset) * width
        steps = self.types.steps(own) + ("" if factor.offset == 1 else f" * {factor.offset}")
        clamped = f"{rest} < -{most} ? -{most} : {rest} > {most} ? {most} : {rest}"
        return f"({self.types.of(own)})({steps} {operator} ({own.name})({clamped}))"


def _compares_counters(value: ir.Expression) -> bool:
    """In `long`, which would double the size of every vector."""
    comparison = isinstance(value, ir.Operation) and value.operator in ir.COMPARISONS
    return comparison and all(
        isinstance(each, ir.Affine) and each.type == LONG for each in ir.operands(value)
    )


def bare(text: str) -> str:
    """Without the brackets around the whole of it."""
    depth = 0
    for at, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if at and at == len(text) - 1 else text
    return text
