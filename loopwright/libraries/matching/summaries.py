"""Works out the formula of what a nest leaves in memory, whatever its temporaries and its order."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from loopwright.backends.kernel_nodes import stored
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Effect, Factor, Index, Load, Scalar, Sum, Unknown

State = dict[Symbol, Effect]  # what some code does, by the array or variable that it writes
_NAMES = {"fmax": "max", "fmin": "min", "abs": "fabs"}
_UNKNOWN = Apply("unknown", ())


def effects(body: Sequence[ir.Node], variables: Iterable[Symbol]) -> list[Effect]:
    """What a kernel's body does to the caller's memory, given that its counted loops run. Raises Unknown.

    Where a lone loop reads another stretch of the array that it writes, the caller must keep them apart.
    """
    own = set(variables)
    found = [effect for effect in _Summariser(body).block(body).values() if effect.array not in own]
    for each in (each for effect in found for each in f.factors(effect.value)):
        if each == _UNKNOWN or (isinstance(each, Load) and each.array.role == "local"):
            raise Unknown
    return found


class _Summariser:
    def __init__(self, body: Sequence[ir.Node]) -> None:
        self._lone = len(ir.loops(body)) == 1
        self._written = stored(body)
        self._counters: dict[Symbol, Poly] = {}  # the nest's counters, in terms of new ones from 0

    def block(self, nodes: Iterable[ir.Node]) -> State:
        state: State = {}
        for node in nodes:
            state = _then(state, self._node(node))
        return state

    def _node(self, node: ir.Node) -> State:
        match node:
            case ir.Assign():
                index = self._index(node.target.index) if isinstance(node.target, ir.Element) else ZERO
                if not isinstance(index, Poly):
                    raise Unknown
                array = ir.symbol_of(node.target)
                return {array: Effect(array, index, (), self._value(node.value))}
            case ir.If():
                return self._branch(node)
            case ir.For():
                return self._counted(node)
            case ir.Repeat():
                return self._bounded_by_data(node)
        raise Unknown

    def _index(self, index: ir.Expression) -> Index:
        if isinstance(index, ir.Affine):
            return index.poly.substitute(self._counters)
        return f.as_index(self._value(index))

    def _value(self, node: ir.Expression) -> Sum:
        value = self._multiplied_out(node)
        if node.type.kind != "float" or not value.terms[1:]:
            return value
        steady = not any(
            f.varies(each)
            or (isinstance(each, Load) and (each.array in self._written or each.array.role == "local"))
            for each in f.factors(value)
        )
        return f.of(Apply("whole", (value,))) if steady else value

    def _multiplied_out(self, node: ir.Expression) -> Sum:
        match node:
            case ir.Constant():
                return f.number(node.value)
            case ir.Variable(symbol) if symbol in self._counters:
                return f.of_poly(self._counters[symbol])
            case ir.Variable(symbol):
                return f.of(Load(symbol) if symbol.role == "local" else Scalar(symbol))
            case ir.Affine():
                return f.of_poly(node.poly.substitute(self._counters))
            case ir.Element():
                return f.of(Load(node.array, self._index(node.index)))
            case ir.Cast(operand) if node.type.kind == "float" or (
                operand.type.kind == "int" and node.type.holds(operand.type)
            ):
                return self._value(operand)
            case ir.Call("fma", (a, b, c)):
                return self._value(a) * self._value(b) + self._value(c)
            case ir.Call():
                return f.apply(_NAMES.get(node.name, node.name), *map(self._value, node.operands))
            case ir.Operation() if node.type.kind == "int" and not node.type.signed:
                raise Unknown  # unsigned arithmetic may wrap around
            case ir.Operation("-", (only,)):
                return -self._value(only)
            case ir.Operation("+" | "-" | "*" as operator, (left, right)):
                work = {"+": Sum.__add__, "-": Sum.__sub__, "*": Sum.__mul__}[operator]
                return work(self._value(left), self._value(right))
            case ir.Operation("/", (left, right)) if node.type.kind == "float":
                return self._value(left) * self._value(right) ** -1
            case ir.Operation("?", (test, yes, no)):
                return self._chosen(test, self._value(yes), self._value(no))
            case ir.Operation("<" | ">" | "<=" | ">=" | "!"):
                return self._chosen(node, f.number(1), Sum())
        raise Unknown

    def _chosen(self, test: ir.Expression, yes: Sum, no: Sum) -> Sum:
        if isinstance(test, ir.Operation) and test.operator == "!":
            return self._chosen(test.operands[0], no, yes)
        if not isinstance(test, ir.Operation) or test.operator not in ("<", ">", "<=", ">="):
            raise Unknown
        high, low = map(self._value, test.operands[:: 1 if test.operator in (">", "<=") else -1])
        yes, no = (no, yes) if "=" in test.operator else (yes, no)
        if {yes, no} == {high, low}:
            return f.apply("max" if yes == high else "min", high, low)
        if yes == high - low == -no:
            return f.apply("fabs", yes)
        return no + (yes - no) * f.apply("gt", high, low)

    def _branch(self, node: ir.If) -> State:
        arms, merged = (self.block(node.body), self.block(node.otherwise)), {}
        for array, effect in (arms[0] | arms[1]).items():
            yes, no = (arm.get(array, replace(effect, value=f.of(effect.old))) for arm in arms)
            if yes.ranges or no.ranges or yes.index != no.index:
                raise Unknown
            merged[array] = replace(effect, value=self._chosen(node.test, yes.value, no.value))
        return merged

    def _counted(self, loop: ir.For) -> State:
        bounds, var = loop.range.tight, f.counter(loop.var.name)
        low = bounds.low.substitute(self._counters)
        span = bounds.span.substitute(self._counters)
        step = abs(bounds.step)
        extent = Poly({monomial: factor // step for monomial, factor in span.terms.items()}) + 1
        once = extent.constant == 1
        self._counters[loop.var] = low if once else low + Poly.of(var) * step
        state = {array: e for array, e in self.block(loop.body).items() if array not in loop.locals}
        if once:
            return state
        closed, carried = {}, loop.carries & state.keys()
        if self._lone and len(state) == 1 and all(_between_stretches(e, var) for e in state.values()):
            carried = frozenset()
        for array, effect in state.items():
            if array in carried:
                own = {array} if self._lone and _beside_its_terms(effect, var) else set()
                closed[array] = _reduction(effect, var, ZERO, extent, carried - own)
            elif var in effect.index.symbols and carried.isdisjoint(e.array for e in f.loads(effect.value)):
                closed[array] = replace(effect, ranges=((var, extent), *effect.ranges))
            else:
                raise Unknown
        return closed

    def _bounded_by_data(self, loop: ir.Repeat) -> State:
        """Summarises `for (; e < end; e++)`, as over a row of a sparse matrix."""
        match loop.body:
            case (
                ir.If(test=ir.Operation("!", (ir.Operation("<", (left, end)),)), body=(ir.Break(),)),
                *work,
                ir.Assign() as last,
            ):
                pass
            case _:
                raise Unknown
        if not isinstance(last.target, ir.Variable) or last.target.type.kind != "int":
            raise Unknown
        own, var = last.target.symbol, f.counter("e")
        first = f.of(Load(own))
        if self._value(left) != first or self._value(last.value) != first + f.number(1):
            raise Unknown
        high = self._index(end)
        self._counters[own] = Poly.of(var)
        state = self.block(work)
        del self._counters[own]
        if own in state or any(isinstance(e, Load) and e.array in (own, *state) for e in f.factors(high)):
            raise Unknown
        closed = {own: Effect(own, ZERO, (), f.of(_UNKNOWN))}
        for array, effect in state.items():
            try:
                closed[array] = _reduction(effect, var, Load(own), high, state.keys())
            except Unknown:
                if array.role != "local":
                    raise
                closed[array] = replace(effect, value=f.of(_UNKNOWN))  # a temporary, unless it is read later
        return closed


def _between_stretches(effect: Effect, var: Symbol) -> bool:
    """Whether the effect reads other stretches of its array, as when one row is added to another."""
    step = effect.index.coefficient(var)
    others = [
        load.index for load in f.loads(effect.value) if load.array is effect.array and load != effect.old
    ]
    moving = all(
        isinstance(e, Poly) and e.coefficient(var) == step and not e.differs_by_constant(effect.index)
        for e in others
    )
    return bool(step and step.constant and moving)


def _beside_its_terms(effect: Effect, var: Symbol) -> bool:
    """Whether the effect sums other elements of its array into one, as a substitution does."""
    own = (load for load in f.loads(effect.value) if load.array is effect.array and load != effect.old)
    return all(var in f.free(load) for load in own)


def _reduction(effect: Effect, var: Symbol, low: Index, high: Index, carried: Container[Symbol]) -> Effect:
    """Closes a loop in which each iteration joins to the old value something that no other changes."""
    old, whole = f.of(effect.old), effect.value.factor
    if any(var in poly.symbols for poly in (effect.index, *dict(effect.ranges).values())):
        raise Unknown
    forms = [("sum", effect.value - old), ("product", effect.value * old**-1)]
    if isinstance(whole, Apply) and whole.name in ("max", "min") and old in whole.operands:
        forms.append((whole.name, f.total(whole.operands) - old))
    for name, body in forms:
        if all(load.array not in carried and load != effect.old for load in f.loads(body)):
            over = f.reduce(name, var, low, high, body)
            if name in ("max", "min"):
                return replace(effect, value=f.apply(name, old, over))
            return replace(effect, value=old + over if name == "sum" else old * over)
    raise Unknown


def _then(first: State, second: State) -> State:
    """Composes two states. The second's loads read what the first left."""
    joined = dict(first)
    for array, effect in second.items():
        if array in first and not _covers(effect, first[array]):
            raise Unknown
        joined[array] = replace(effect, value=_after(first, effect))
    return joined


def _after(first: State, effect: Effect) -> Sum:
    folds = f.reductions(effect.value)
    extents = dict(effect.ranges) | {
        e.var: e.high for e in folds if e.low == ZERO and isinstance(e.high, Poly)
    }

    def change(factor: Factor) -> Sum | None:
        if not isinstance(factor, Load) or factor.array not in first:
            return None if any(load.array in first for load in f.loads(factor)) else f.of(factor)
        earlier, at = first[factor.array], index(factor.index)
        if not isinstance(at, Poly):
            raise Unknown
        if not earlier.ranges and at.differs_by_constant(earlier.index):
            return f.of(Load(factor.array, at))
        return f.substitute(earlier.value, _place(earlier, at, extents))

    def index(old: Index) -> Index:
        return old if isinstance(old, Poly) else f.as_index(f.rebuild(f.of(old), change, index))

    return f.rebuild(effect.value, change, index)


def _place(effect: Effect, index: Poly, extents: Mapping[Symbol, Poly]) -> dict[Symbol, Poly]:
    """The point of the effect's ranges that wrote this element, whichever values the other counters have."""
    point, room = {}, {}
    for var, extent in effect.ranges:
        step = effect.index.coefficient(var)
        other = next((own for own in extents if step is not None and index.coefficient(own) == step), None)
        point[var] = ZERO if other is None else Poly.of(other)
        spare = None if other is None else (extent.substitute(point) - extents[other]).constant
        if (other is None and not extent.invariant) or (other is not None and (spare is None or spare < 0)):
            raise Unknown
        room[var] = spare or 0
    rest = index - effect.index.substitute(point)
    if rest == ZERO:
        return point
    for var, spare in room.items():  # as where a loop starts from 1
        if spare and rest == effect.index.coefficient(var) and all(e.invariant for _, e in effect.ranges):
            return point | {var: point[var] + 1}
    raise Unknown


def _covers(later: Effect, earlier: Effect) -> bool:
    try:
        _place(later, earlier.index, dict(earlier.ranges))
    except Unknown:
        return False
    return True
