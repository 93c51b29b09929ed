"""Works out the test under which an iteration of a search is clean: it does nothing but advance."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, converted, unary
from loopwright.ir.poly import Symbol
from loopwright.ir.types import INT, UNSIGNED, UNSIGNED_LONG

Values = Mapping[ir.Expression, ir.Expression]
TRUE, FALSE = ir.Constant(1, INT), ir.Constant(0, INT)


def with_values(expression: ir.Expression, values: Values) -> ir.Expression:
    return ir.mapped(expression, lambda old: values.get(old, old))


def own_symbol(expression: ir.Expression) -> Symbol | None:
    """The variable, if it lives and dies within its statement."""
    symbol = expression.base.symbol if isinstance(expression, ir.Lvalue) else None
    symbol = expression.symbol if isinstance(expression, ir.Variable) else symbol
    return symbol if symbol and symbol.key.startswith("$$") else None


def is_variable(expression: ir.Expression) -> bool:
    """Whether it is a scalar that no pointer reaches."""
    named = isinstance(expression, ir.Lvalue) and not (expression.path or expression.base.reachable)
    return named or isinstance(expression, ir.Variable)


def scratch_variables(body: Sequence[ir.Node], outside: Sequence[ir.Node]) -> set[ir.Expression]:
    """The variables whose values matter only within one iteration."""
    own = {each for each in ir.expressions(body) if own_symbol(each) and is_variable(each)}
    return own - {*ir.expressions(outside), *_read_before_written(body, set())}


def _read_before_written(nodes: Sequence[ir.Node], written: set[ir.Expression]) -> Iterator[ir.Expression]:
    for node in nodes:
        yield from (each for each in ir.evaluated(node) if each not in written)
        if isinstance(node, ir.Assign):
            written.add(node.target)
        elif isinstance(node, ir.If):
            yes, no = set(written), set(written)
            yield from _read_before_written(node.body, yes)
            yield from _read_before_written(node.otherwise, no)
            written |= yes & no
        else:
            yield from _read_before_written(ir.children(node), set(written))


def clean_test(nodes: Sequence[ir.Node], values: Values, scratch: Collection[ir.Expression]) -> ir.Expression:
    """Holds where the nodes assign only `scratch` and do not jump. It evaluates no more than they do."""
    if not nodes:
        return TRUE
    node, *rest = nodes
    if any(isinstance(each, ir.Opaque) or _may_set_errno(each) for each in ir.evaluated(node)):
        return FALSE
    if isinstance(node, ir.Assign) and node.target in scratch:
        return clean_test(rest, {**values, node.target: with_values(node.value, values)}, scratch)
    if not isinstance(node, ir.If):
        return FALSE
    yes, no = (clean_test([*arm, *rest], values, scratch) for arm in (node.body, node.otherwise))
    return _choice(with_values(node.test, values), yes, no)


def _may_set_errno(expression: ir.Expression) -> bool:
    return isinstance(expression, ir.Call) and expression.name not in ("abs", "fabs")


def _choice(test: ir.Expression, yes: ir.Expression, no: ir.Expression) -> ir.Expression:
    """`test ? yes : no` as a truth value. What must hold becomes a chain of `&&`, in the order of testing."""
    match test:
        case ir.Constant(value):
            return yes if value else no
        case ir.Cast(ir.Constant(0 | 1) as constant):
            return _choice(constant, yes, no)
        case ir.Operation("==" | "!=" as sign, (left, right)) if (
            _truth(left) in (0, 1) and _truth(right) == 0
        ):
            return yes if (_truth(left) == 0) == (sign == "==") else no
        case ir.Operation("!", (operand,)):
            return _choice(operand, no, yes)
        case ir.Operation("&&", (left, right)) if no == FALSE:
            return _choice(left, _choice(right, yes, no), no)
        case ir.Operation("||", (left, right)) if yes == FALSE:
            return _choice(left, yes, _choice(right, yes, no))
    if yes == no:
        return yes
    if yes == FALSE:
        return ir.Operation("&&", (negated(test), no), INT)
    return ir.Operation("&&", (test, yes), INT) if no == FALSE else ir.Operation("?", (test, yes, no), INT)


def _truth(value: ir.Expression) -> float | None:
    value = value.operand if isinstance(value, ir.Cast) else value
    return value.value if isinstance(value, ir.Constant) else None


def negated(test: ir.Expression) -> ir.Expression:
    """A comparison of floating-point numbers keeps its `!`, for the sake of NaN."""
    opposite = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
    if isinstance(test, ir.Operation) and test.operator in opposite and test.operands[0].type.kind == "int":
        return replace(test, operator=opposite[test.operator])
    match test:
        case ir.Operation("!", (ir.Operation(operator) as inner,)) if operator in ir.COMPARISONS:
            return inner
    return unary("!", test)


def conjuncts(test: ir.Expression) -> list[ir.Expression]:
    if isinstance(test, ir.Operation) and test.operator == "&&":
        return [each for operand in test.operands for each in conjuncts(operand)]
    return [] if test == TRUE else [test]


def loads(expression: ir.Expression, sure: bool = False) -> Iterator[ir.Lvalue]:
    """Those outside subscripts; with `sure`, only those that no `&&`, `||` or `?` can pass over."""
    if isinstance(expression, ir.Lvalue):
        yield expression
        return
    lazy = sure and isinstance(expression, ir.Operation) and expression.operator in ("&&", "||", "?")
    for operand in ir.operands(expression)[: 1 if lazy else None]:
        yield from loads(operand, sure)


def without_branches(old: ir.Expression) -> ir.Expression | None:
    """The same value, in a form that is defined for any data; None if it has no such form."""
    if not isinstance(old, ir.Cast | ir.Operation | ir.Call):
        return old
    operands = [new for each in ir.operands(old) if (new := without_branches(each))]
    if len(operands) != len(ir.operands(old)):
        return None
    if isinstance(old, ir.Cast):
        truncates = operands[0].type.kind == "float" and old.type.kind != "float"
        return None if truncates else converted(operands[0], old.type)
    overflows = old.type.kind == "int" and old.type.signed and _magnitude(old) > old.type.maximum
    if isinstance(old, ir.Call):
        return None if overflows else replace(old, operands=tuple(operands))
    if old.operator in ("&&", "||"):
        return binary(old.operator[0], *map(_zero_or_one, operands))
    if old.operator in ("/", "%", "<<", ">>") and old.type.kind == "int":
        shifts, right = old.operator in ("<<", ">>"), operands[1]
        if not (isinstance(right, ir.Constant) and right.value > 0):
            return None
        if shifts and right.value >= 8 * old.type.size:
            return None
    if overflows and old.operator in ("+", "-", "*", "<<"):
        unsigned = UNSIGNED if old.type == INT else UNSIGNED_LONG
        wrapping = ir.Operation(old.operator, tuple(converted(each, unsigned) for each in operands), unsigned)
        return ir.Cast(wrapping, old.type)
    return replace(old, operands=tuple(operands))


def _zero_or_one(value: ir.Expression) -> ir.Expression:
    compares = isinstance(value, ir.Operation) and value.operator in (*ir.COMPARISONS, "!")
    return value if compares else binary("!=", value, FALSE)


def _magnitude(value: ir.Expression) -> int:
    """A bound on the absolute value of an integer, if nothing wraps."""
    match value:
        case ir.Constant(int(number)):
            return abs(number)
        case ir.Cast(operand) if operand.type.kind == "int" and value.type.holds(operand.type):
            return _magnitude(operand)
        case ir.Call("abs", (operand,)):
            return _magnitude(operand)
        case ir.Operation("+" | "-", operands):
            return sum(map(_magnitude, operands))
        case ir.Operation("*", (left, right)):
            return _magnitude(left) * _magnitude(right)
    return value.type.maximum + 1
