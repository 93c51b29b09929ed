"""Recognises a search in typed code, and proves how far each of its arrays may be read ahead.

An element exists if the nest is sure to access an element at or below it and one above it through the same
pointer, since both lie in one object. The lower one is the search's own first element. For the higher one
there are three proofs: the array's declared length, the first element of the nest's last search, and the
furthest element that an earlier search has read. For a search that counts down, all this is mirrored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from loopwright.analysis.dependences import may_conflict
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, converted
from loopwright.ir.memory import Access
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Nest, Node, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT, LONG, CType
from loopwright.transform.searches import clean_test as c

_MAX_TESTS = 8
_REMEDY = "search an array of declared size, or several rows of one array in one nest"


@dataclass(frozen=True, slots=True)
class Stream:
    """An array that a search reads in order. Without `declared` or `last`, earlier searches limit it."""

    element: ir.Lvalue
    axis: int  # where in its path the counter is
    index: ir.Expression
    wraps_at: int | None  # the furthest subscript, where a further one would wrap around
    declared: bool = False  # the axis has a declared length
    last: ir.Expression | None = None  # the subscript at which the nest's last search starts
    provided: ir.Expression = c.TRUE  # else neither of those two holds


@dataclass(frozen=True, slots=True)
class Search:
    at: int  # the place of its loop in the statement's code
    counter: ir.Expression
    sign: int  # of the counter's step
    bound: ir.Operation | None  # `counter + offset < end`, or with `<=`; or `>` or `>=` to count down
    may_overflow: bool  # the bound does not keep the counter within its type
    clean: ir.Expression  # free of branches; see clean_test.py
    streams: tuple[Stream, ...]


@dataclass(frozen=True, slots=True)
class Surroundings:
    node: Statement | IrregularLoop
    around: tuple[Loop, ...] = ()
    sure: tuple[Loop, ...] = ()  # the innermost of those, whose every iteration reaches the node
    before: tuple[Node, ...] = ()  # in its block


def surroundings(
    nodes: Sequence[Node], around: tuple[Loop, ...] = (), sure: tuple[Loop, ...] = ()
) -> Iterator[Surroundings]:
    """For each irregular loop, and each statement with a loop in it."""
    for at, node in enumerate(nodes):
        if isinstance(node, Branch):
            yield from surroundings(node.body, around)
            yield from surroundings(node.otherwise, around)
        elif isinstance(node, Loop):
            if not node.masked:
                yield from surroundings(node.body, (*around, node), (*sure, node))
        elif isinstance(node, IrregularLoop) or "loop" in node.operations:
            yield Surroundings(node, around, sure, tuple(nodes[:at]))


def search_key(statement: Statement, around: Sequence[Loop]) -> tuple[object, ...]:
    """Copies of a loop may share their statements."""
    return id(statement), *(loop.label for loop in around)


def planned_searches(nest: Nest) -> dict[tuple[object, ...], Search]:
    """For each marked statement. Later steps may have moved it, so it is proved again."""
    places = ((place, tree.own_statement(place.node)) for place in surroundings(nest.body))
    return {search_key(own, place.around): plan(nest, place) for place, own in places if own and own.skips}


def plan(nest: Nest, place: Surroundings) -> Search:
    """Raises Refusal unless blocks of the node's iterations can be tested at once."""
    return _Planner(nest, place).search()


class _Planner:
    def __init__(self, nest: Nest, place: Surroundings) -> None:
        statement = tree.own_statement(place.node)
        assert statement is not None
        self._nest, self._place, self._statement = nest, place, statement
        self._stores = [access for access in tree.accesses(nest.body) if access.writes]
        self._known: dict[ir.Expression, ir.Expression] = {}  # the values of variables as the search starts
        self._sign = 1

    def _refusal(self, reason: str, remedy: str | None = None) -> Refusal:
        return Refusal(self._statement.line, reason, remedy)

    def search(self) -> Search:
        code = self._statement.code.nodes
        at, loop = next(((at, n) for at, n in enumerate(code) if isinstance(n, ir.Repeat)), (0, None))
        advance = _advance(loop.body[-1]) if loop and loop.body else None
        if loop is None or advance is None:
            raise self._refusal("its iterations do not end by moving a counter by 1")
        counter, self._sign = advance
        self._check_form(at, counter)
        for earlier in self._place.before:
            self._learn(earlier.code.nodes if isinstance(earlier, Statement) else [loop])
        self._learn(code[:at])
        body = loop.body[:-1]
        if sum(isinstance(node, ir.If) for node, _ in ir.walk(body)) > _MAX_TESTS:
            raise self._refusal(f"it has more than {_MAX_TESTS} tests")
        flags = {v: e for v, e in self._known.items() if isinstance(e, ir.Constant) and v != counter}
        scratch = c.scratch_variables(body, [*code[:at], loop.body[-1], *code[at + 1 :]])
        tests = c.conjuncts(c.clean_test(body, flags, scratch))
        bound = self._bound(tests[0], counter) if tests else None
        tests = tests[1:] if bound else tests
        if not tests or c.FALSE in tests:
            raise self._refusal("no test of an element lets an iteration do nothing but advance")
        whole = reduce(lambda left, right: ir.Operation("&&", (left, right), INT), tests)
        if odd := next((each for each in c.loads(whole) if each.type not in ir.NUMBERS), None):
            raise odd.refusal()
        if (clean := c.without_branches(whole)) is None:
            raise self._refusal("its test may trap on an element that the loop would not have reached")
        moving = (each for each in self._loads(whole) if counter in ir.parts(each) and each != counter)
        streams = tuple(self._stream(each, counter, bound) for each in moving)
        if not streams:
            raise self._refusal("its test reads no array")
        return Search(at, counter, self._sign, bound, _may_overflow(counter, bound), clean, streams)

    def _check_form(self, at: int, counter: ir.Expression) -> None:
        statement, code = self._statement, self._statement.code.nodes
        if barrier := next((a for a in statement.accesses if a.barrier and not a.jumps), None):
            raise self._refusal(barrier.text)
        if any(
            loop.threaded for loop in self._place.around
        ):  # their copies of variables are not in typed code
            raise self._refusal("a search that skips blocks cannot be shared among threads")
        if isinstance(self._place.node, IrregularLoop):
            started = at == 1 and isinstance(code[0], ir.Assign) and code[0].target == counter
            if (started != (statement.text.around_start() is not None)) or len(code) != 1 + started:
                raise self._refusal("its header starts more than its counter")
            return
        # The search is in a helper or a macro, so the statement is printed from its typed code.
        for each in ir.expressions(code):
            if isinstance(each, ir.Opaque):
                raise each.refusal()
            symbol = c.own_symbol(each)
            if each.type not in ir.NUMBERS or (symbol and symbol.type not in ir.NUMBERS):
                raise self._refusal("the statement around the search has an array or a struct of its own")

    def _learn(self, nodes: Sequence[ir.Node]) -> None:
        for node in nodes:
            if not isinstance(node, ir.Assign) or any(isinstance(e, ir.Opaque) for e in ir.evaluated(node)):
                self._known.clear()
            elif c.is_variable(node.target):
                value = c.with_values(node.value, self._known)
                self._known.pop(node.target, None)
                self._known |= {node.target: value} if self._is_stable(value) else {}

    def _is_stable(self, value: ir.Expression) -> bool:
        """Whether the value depends only on the counters, and on memory that the nest leaves alone."""
        for each in ir.parts(value):
            if isinstance(each, ir.Variable):
                return False
            if isinstance(each, ir.Lvalue):
                read = Access(each.base, (), False, each.type, "")
                if each.base.kind == "local" or any(may_conflict(self._nest, read, s) for s in self._stores):
                    return False
        return True

    def _bound(self, test: ir.Expression, counter: ir.Expression) -> ir.Operation | None:
        """`i != n` gives `i < n`, since nothing is skipped where that fails."""
        test = binary("!=", test, c.FALSE) if test == counter else test
        if not isinstance(test, ir.Operation) or test.operator not in ("<", "<=", "!=", ">", ">="):
            return None
        order = "<" if self._sign > 0 else ">"
        left, right = test.operands[:: 1 if test.operator[0] in (order, "!") else -1]
        if counter in ir.parts(right) or not self._steps_with(left, counter, may_wrap=True):
            return None
        return ir.Operation(f"{order}=" if test.operator in ("<=", ">=") else order, (left, right), INT)

    def _wraps(self, ctype: CType) -> bool:
        return ctype.size < LONG.size and (not ctype.signed or self._nest.site.wraps)

    def _steps_with(self, value: ir.Expression, counter: ir.Expression, may_wrap: bool) -> bool:
        """Whether the value is the counter plus a fixed amount. Only its outermost arithmetic may wrap."""
        ctype = value.type
        if value == counter:
            return True
        if ctype.kind != "int" or ctype.size < INT.size or (self._wraps(ctype) and not may_wrap):
            return False
        may_wrap &= self._wraps(ctype)
        match value:
            case ir.Cast(operand) if operand.type.kind == "int":
                modular = ctype.size == LONG.size or (not ctype.signed and operand.type == INT)
                return modular and self._steps_with(operand, counter, may_wrap)
            case ir.Operation("+" | "-", (left, right)) if counter not in ir.parts(right):
                return self._steps_with(left, counter, may_wrap)
            case ir.Operation("+", (left, right)) if counter not in ir.parts(left):
                return self._steps_with(right, counter, may_wrap)
        return False

    def _loads(self, test: ir.Expression) -> list[ir.Lvalue]:
        """All that the test loads. Each must be a variable, or in an element that every iteration reads."""
        sure = {_element_of(each) for each in c.loads(test, sure=True)}
        for each in (found := list(dict.fromkeys(c.loads(test)))):
            named = each.base.kind in ("object", "local") and not _element_of(each)[1]
            if not named and _element_of(each) not in sure:
                raise self._refusal(f"`{each.use.text}` is read only under a condition, so it may not exist")
        return found

    def _stream(self, element: ir.Lvalue, counter: ir.Expression, bound: ir.Operation | None) -> Stream:
        steps = {at: step for at, step in enumerate(element.path) if not isinstance(step, Poly | str)}
        (axis, index), *others = ((at, step) for at, step in steps.items() if counter in ir.parts(step))
        narrow = index.operand if isinstance(index, ir.Cast) and index.type.size == LONG.size else index
        if others or not self._steps_with(narrow, counter, may_wrap=True):
            raise self._refusal(f"`{element.use.text}` does not move by one element in each iteration")
        edge = narrow.type.maximum if self._sign > 0 else narrow.type.minimum
        wraps_at = edge if narrow != counter and self._wraps(narrow.type) else None
        stream = Stream(element, axis, index, wraps_at)
        ctype, whole = element.base.type, element.base.kind == "object"
        unknown = self._refusal(f"`{element.use.text}` may not exist beyond where the search ends", _REMEDY)
        if element.base.kind not in ("object", "pointer"):
            raise unknown
        for step in element.path[:axis]:
            # A struct may have been allocated without the end of its last field.
            whole |= isinstance(step, str) and step != list(ctype.fields)[-1]
            ctype = ctype.fields[step] if isinstance(step, str) else ctype.element
        declared = ctype.kind == "array" and bool(ctype.length) and (axis > 0 or whole)
        if declared and whole:
            return replace(stream, declared=True)
        around = self._place.around
        if not around or any(store.barrier for store in self._stores):
            raise unknown
        last, runs = self._in_last_search(element), self._in_last_search(bound or c.TRUE)
        if runs == c.with_values(bound or c.TRUE, self._known):  # as it does now
            runs = c.TRUE
        if isinstance(last, ir.Lvalue) and runs and last != c.with_values(element, self._known):
            if axis == 0:
                return replace(stream, last=_value(last.path[0]), provided=runs)
            if declared:
                later = _comes_after(*(last.path[:axis], element.path[:axis])[:: self._sign])
                provided = later if runs == c.TRUE else ir.Operation("&&", (runs, later), INT)
                return replace(stream, declared=True, provided=provided)
        if axis > 0 or any(loop.pragma for loop in around):
            raise unknown
        return stream

    def _in_last_search(self, value: ir.Expression) -> ir.Expression | None:
        """An element or a test at the start of the search with the furthest counters around it, if known."""
        value = c.with_values(value, self._known)
        if not all(map(self._is_stable, ir.operands(value))):
            return None
        furthest: dict[Symbol, Poly] = {}
        used: set[Symbol] = set()
        for loop in reversed(self._place.sure):
            if loop.var in used:  # an inner loop may not run in this one's last iteration
                break
            furthest[loop.var] = loop.range.tight.high if self._sign > 0 else loop.range.tight.low
            used |= loop.range.symbols
        return ir.mapped(value, lambda old: _substituted(old, furthest))


def _substituted(old: ir.Expression, values: dict[Symbol, Poly]) -> ir.Expression:
    if isinstance(old, ir.Lvalue):
        return replace(old, path=tuple(s.substitute(values) if isinstance(s, Poly) else s for s in old.path))
    return ir.Affine(old.poly.substitute(values), old.type) if isinstance(old, ir.Affine) else old


def _advance(node: ir.Node) -> tuple[ir.Expression, int] | None:
    """The counter of `i++` or `i--`, and its step."""
    match node:
        case ir.Assign(_, target, ir.Operation("+" | "-" as sign, (old, ir.Constant(1)))) if old == target:
            return (target, int(f"{sign}1")) if c.is_variable(target) and target.type.kind == "int" else None
    return None


def _may_overflow(counter: ir.Expression, bound: ir.Operation | None) -> bool:
    if counter.type.size == LONG.size:
        return False
    return bound is None or "=" in bound.operator or bound.operands[0] != counter


def _element_of(lvalue: ir.Lvalue) -> tuple[object, tuple[ir.Step, ...]]:
    path = lvalue.path
    while path and isinstance(path[-1], str):
        path = path[:-1]
    return lvalue.base, path


def _value(step: ir.Step) -> ir.Expression:
    assert not isinstance(step, str)
    return ir.Affine(step) if isinstance(step, Poly) else converted(step, LONG)


def _comes_after(first: Sequence[ir.Step], second: Sequence[ir.Step]) -> ir.Expression:
    """Whether one row of an array lies after another."""
    found: ir.Expression = c.FALSE
    for mine, theirs in reversed(list(zip(first, second, strict=True))):
        if mine != theirs:
            later, same = (binary(sign, _value(mine), _value(theirs)) for sign in (">", "=="))
            found = later if found == c.FALSE else ir.Operation("?", (same, found, later), INT)
    return found
