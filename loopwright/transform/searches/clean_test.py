"""Works out the test under which an iteration of a search is clean: it does nothing but advance."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from loopwright.ir import kernel as k
from loopwright.ir.builder import binary, converted, unary
from loopwright.ir.poly import Symbol
from loopwright.ir.types import INT, UNSIGNED, UNSIGNED_LONG

Values = Mapping[k.Expression, k.Expression]
TRUE, FALSE = k.Constant(1, INT), k.Constant(0, INT)


def with_values(expression: k.Expression, values: Values) -> k.Expression:
    return k.mapped(expression, lambda old: values.get(old, old))


def own_symbol(expression: k.Expression) -> Symbol | None:
    """The variable, if it lives and dies within its statement."""
    symbol = expression.base.symbol if isinstance(expression, k.Lvalue) else None
    symbol = expression.symbol if isinstance(expression, k.Variable) else symbol
    return symbol if symbol and symbol.key.startswith("$$") else None


def is_variable(expression: k.Expression) -> bool:
    """Whether it is a scalar that no pointer reaches."""
    named = isinstance(expression, k.Lvalue) and not (expression.path or expression.base.reachable)
    return named or isinstance(expression, k.Variable)


def scratch_variables(body: Sequence[k.Node], outside: Sequence[k.Node]) -> set[k.Expression]:
    """The variables whose values matter only within one iteration."""
    own = {each for each in k.expressions(body) if own_symbol(each) and is_variable(each)}
    return own - {*k.expressions(outside), *_read_before_written(body, set())}


def _read_before_written(nodes: Sequence[k.Node], written: set[k.Expression]) -> Iterator[k.Expression]:
    for node in nodes:
        yield from (each for each in k.evaluated(node) if each not in written)
        if isinstance(node, k.Assign):
            written.add(node.target)
        elif isinstance(node, k.If):
            yes, no = set(written), set(written)
            yield from _read_before_written(node.body, yes)
            yield from _read_before_written(node.otherwise, no)
            written |= yes & no
        else:
            yield from _read_before_written(k.children(node), set(written))


def clean_test(nodes: Sequence[k.Node], values: Values, scratch: Collection[k.Expression]) -> k.Expression:
    """Holds where the nodes assign only `scratch` and do not jump. It evaluates no more than they do."""
    if not nodes:
        return TRUE
    node, *rest = nodes
    if any(isinstance(each, k.Opaque) or _may_set_errno(each) for each in k.evaluated(node)):
        return FALSE
    if isinstance(node, k.Assign) and node.target in scratch:
        return clean_test(rest, {**values, node.target: with_values(node.value, values)}, scratch)
    if not isinstance(node, k.If):
        return FALSE
    yes, no = (clean_test([*arm, *rest], values, scratch) for arm in (node.body, node.otherwise))
    return _choice(with_values(node.test, values), yes, no)


def _may_set_errno(expression: k.Expression) -> bool:
    return isinstance(expression, k.Call) and expression.name not in ("abs", "fabs")


def _choice(test: k.Expression, yes: k.Expression, no: k.Expression) -> k.Expression:
    """`test ? yes : no` as a truth value. What must hold becomes a chain of `&&`, in the order of testing."""
    match test:
        case k.Constant(value):
            return yes if value else no
        case k.Cast(k.Constant(0 | 1) as constant):
            return _choice(constant, yes, no)
        case k.Operation("==" | "!=" as sign, (left, right)) if _truth(left) in (0, 1) and _truth(right) == 0:
            return yes if (_truth(left) == 0) == (sign == "==") else no
        case k.Operation("!", (operand,)):
            return _choice(operand, no, yes)
        case k.Operation("&&", (left, right)) if no == FALSE:
            return _choice(left, _choice(right, yes, no), no)
        case k.Operation("||", (left, right)) if yes == FALSE:
            return _choice(left, yes, _choice(right, yes, no))
    if yes == no:
        return yes
    if yes == FALSE:
        return k.Operation("&&", (negated(test), no), INT)
    return k.Operation("&&", (test, yes), INT) if no == FALSE else k.Operation("?", (test, yes, no), INT)


def _truth(value: k.Expression) -> float | None:
    value = value.operand if isinstance(value, k.Cast) else value
    return value.value if isinstance(value, k.Constant) else None


def negated(test: k.Expression) -> k.Expression:
    """A comparison of floating-point numbers keeps its `!`, for the sake of NaN."""
    opposite = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
    if isinstance(test, k.Operation) and test.operator in opposite and test.operands[0].type.kind == "int":
        return replace(test, operator=opposite[test.operator])
    match test:
        case k.Operation("!", (k.Operation(operator) as inner,)) if operator in k.COMPARISONS:
            return inner
    return unary("!", test)


def conjuncts(test: k.Expression) -> list[k.Expression]:
    if isinstance(test, k.Operation) and test.operator == "&&":
        return [each for operand in test.operands for each in conjuncts(operand)]
    return [] if test == TRUE else [test]


def loads(expression: k.Expression, sure: bool = False) -> Iterator[k.Lvalue]:
    """Those outside subscripts; with `sure`, only those that no `&&`, `||` or `?` can pass over."""
    if isinstance(expression, k.Lvalue):
        yield expression
        return
    lazy = sure and isinstance(expression, k.Operation) and expression.operator in ("&&", "||", "?")
    for operand in k.operands(expression)[: 1 if lazy else None]:
        yield from loads(operand, sure)


def without_branches(old: k.Expression) -> k.Expression | None:
    """The same value, in a form that is defined for any data; None if it has no such form."""
    if not isinstance(old, k.Cast | k.Operation | k.Call):
        return old
    operands = [new for each in k.operands(old) if (new := without_branches(each))]
    if len(operands) != len(k.operands(old)):
        return None
    if isinstance(old, k.Cast):
        truncates = operands[0].type.kind == "float" and old.type.kind != "float"
        return None if truncates else converted(operands[0], old.type)
    overflows = old.type.kind == "int" and old.type.signed and _magnitude(old) > old.type.maximum
    if isinstance(old, k.Call):
        return None if overflows else replace(old, operands=tuple(operands))
    if old.operator in ("&&", "||"):
        return binary(old.operator[0], *map(_zero_or_one, operands))
    if old.operator in ("/", "%", "<<", ">>") and old.type.kind == "int":
        shifts, right = old.operator in ("<<", ">>"), operands[1]
        if not (isinstance(right, k.Constant) and right.value > 0):
            return None
        if shifts and right.value >= 8 * old.type.size:
            return None
    if overflows and old.operator in ("+", "-", "*", "<<"):
        unsigned = UNSIGNED if old.type == INT else UNSIGNED_LONG
        wrapping = k.Operation(old.operator, tuple(converted(each, unsigned) for each in operands), unsigned)
        return k.Cast(wrapping, old.type)
    return replace(old, operands=tuple(operands))


def _zero_or_one(value: k.Expression) -> k.Expression:
    compares = isinstance(value, k.Operation) and value.operator in (*k.COMPARISONS, "!")
    return value if compares else binary("!=", value, FALSE)


def _magnitude(value: k.Expression) -> int:
    """A bound on the absolute value of an integer, if nothing wraps."""
    match value:
        case k.Constant(int(number)):
            return abs(number)
        case k.Cast(operand) if operand.type.kind == "int" and value.type.holds(operand.type):
            return _magnitude(operand)
        case k.Call("abs", (operand,)):
            return _magnitude(operand)
        case k.Operation("+" | "-", operands):
            return sum(map(_magnitude, operands))
        case k.Operation("*", (left, right)):
            return _magnitude(left) * _magnitude(right)
    return value.type.maximum + 1
