"""A function as fifteen numbers, which tell what a translator may stumble on and what the rules change."""

from collections.abc import Iterable
from typing import NamedTuple

from pycparser import c_ast

from loopwright.analysis.dependences import independent
from loopwright.analysis.nests import FoundNest
from loopwright.frontend.c.annotations import CHUNKED, INDEPENDENT
from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.side_effects import calls, has_impure_call, own_statements, targets
from loopwright.frontend.c.syntax import AST, LOOPS, descendants, listed
from loopwright.frontend.lower.variables import Variable
from loopwright.ir import tree
from loopwright.ir.nest import Loop
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.counting import step_of


class Abstraction(NamedTuple):
    depth: int  # of the deepest `for`, where an outermost one has 0
    calls: int
    shifted_writes: int  # to `v[i + c]`, in a loop that writes another element of `v` too
    irregular: int  # 1 where a jump cuts a loop or an iteration short
    global_writes: int  # 1 where a global is assigned
    ifs: int
    static_limits: int  # 1 where no `for` changes its own limit
    independent_loops: int
    loop_schedule: int  # 1 where a loop is annotated so
    invariants: int  # variables that are assigned outside a `for`, and used but not changed in it
    hoisted: int  # and those that are changed in it
    multidimensional: int  # arrays
    auxiliary_indices: int  # variables in subscripts that are not counters
    loops: int  # `for` loops
    unnormalised: int  # `for` loops whose step is not 1


def abstraction(code: Code, found: Iterable[FoundNest]) -> Abstraction:
    """`found` are the function's nests, whose analysis tells which loops are independent."""
    function, body = code.function, code.function.node.body
    nodes, notes = list(descendants(body)), code.loops.annotations
    fors = [loop for loop in function.loops if isinstance(loop, c_ast.For)]
    counters = {loop: _counters(code, loop) for loop in fors}
    free = {code.loops.labels[loop] for loop in fors if INDEPENDENT in notes.get(loop, ())}
    for nest in filter(None, (each.nest for each in found)):
        nested = ((loop, around) for loop, around in tree.walk(nest.body) if isinstance(loop, Loop))
        free |= {loop.origin for loop, around in nested if independent(nest, loop, around)}
    settings = _settings(code, nodes, set().union(*counters.values()))
    kept, changed = set[Variable](), set[Variable]()
    for loop in fors:
        inside = set(descendants(loop))
        for variable in (v for v in code.mentioned(loop) if not inside.issuperset(settings.get(v, ()))):
            (kept if inside.isdisjoint(settings[variable]) else changed).add(variable)
    measured = {part for node in nodes if getattr(node, "op", None) == "sizeof" for part in descendants(node)}
    subscripted = (node for node in nodes if isinstance(node, c_ast.ArrayRef) and node not in measured)
    tables = {_array(code, node) for node in subscripted if isinstance(node.name, c_ast.ArrayRef)}
    written = (function.root(each) for each in targets(body))
    return Abstraction(
        depth=max((sum(each in counters for each in code.ancestors(loop)) for loop in fors), default=0),
        calls=len(calls(body)),
        shifted_writes=sum(_shifted(code, loop, own) for loop, own in counters.items()),
        irregular=int(any(function.jumps_out_of(loop.stmt) for loop in function.loops)),
        global_writes=int(any(variable and variable.storage == "global" for variable in written)),
        ifs=sum(isinstance(node, c_ast.If) for node in nodes),
        static_limits=int(all(_static(code, loop, own) for loop, own in counters.items())),
        independent_loops=len(free),
        loop_schedule=int(any(CHUNKED in words for words in notes.values())),
        invariants=len(kept - changed),
        hoisted=len(changed),
        multidimensional=len(tables),
        auxiliary_indices=len(_auxiliary(code, nodes, settings)),
        loops=len(fors),
        unnormalised=sum(not _unit_step(code, loop) for loop in fors),
    )


def _counters(code: Code, loop: AST) -> set[Variable]:
    moved = (
        code.function.root(each) for part in listed(loop.next) or listed(loop.cond) for each in targets(part)
    )
    return set(filter(None, moved))


def _settings(code: Code, nodes: list[AST], counters: set[Variable]) -> dict[Variable, list[AST]]:
    """Where each scalar or pointer that is no counter is given a value."""
    found: dict[Variable, list[AST]] = {}
    initialised = (node for node in nodes if isinstance(node, c_ast.Decl) and node.init is not None)
    for node in (*initialised, *targets(nodes[0])):
        variable = code.function.variables.get(node)
        if variable and variable not in counters and variable.type.kind != "array":
            found.setdefault(variable, []).append(node)
    return found


def _array(code: Code, element: AST) -> str:
    while isinstance(element, c_ast.ArrayRef):
        element = element.name
    return code.unit.text(*code.syntax.extent(element))


def _shifted(code: Code, loop: AST, counters: set[Variable]) -> int:
    offsets: dict[str, set[int]] = {}
    stores = (node.lvalue for node in own_statements(loop) if isinstance(node, c_ast.Assignment))
    for store in (store for store in stores if isinstance(store, c_ast.ArrayRef)):
        index, offset = store.subscript, 0
        if isinstance(index, c_ast.BinaryOp) and index.op in "+-" and isinstance(index.right, c_ast.Constant):
            index, offset = index.left, (literal(index.right)[0] or 0) * (1 if index.op == "+" else -1)
        if not counters.isdisjoint(code.mentioned(index)):
            offsets.setdefault(_array(code, store), set()).add(offset)
    return sum(offset > 0 for own in offsets.values() if len(own) > 1 for offset in own)


def _static(code: Code, loop: AST, counters: set[Variable]) -> bool:
    """Whether a loop's limit is fixed. One that an impure call gives, or the loop assigns, may change."""
    if loop.cond is None or has_impure_call(code, loop.cond):
        return False
    assigned = {code.function.variables.get(each) for each in targets(loop.stmt)}
    return assigned.isdisjoint(code.mentioned(loop.cond)) and bool(counters)


def _auxiliary(code: Code, nodes: list[AST], settings: dict[Variable, list[AST]]) -> set[Variable]:
    """The assigned variables in subscripts. A factor that no loop changes is a row's length instead."""
    found = set()
    for element in (node for node in nodes if isinstance(node, c_ast.ArrayRef)):
        for name in descendants(element.subscript):
            variable, parent = code.function.variables.get(name), code.function.parents.get(name)
            if variable is None or variable not in settings or variable.type.kind != "int":
                continue
            moves = any(
                isinstance(each, LOOPS) for node in settings[variable] for each in code.ancestors(node)
            )
            if moves or getattr(parent, "op", None) != "*":
                found.add(variable)
    return found


def _unit_step(code: Code, loop: AST) -> bool:
    steps = (step_of(code, part) for part in listed(loop.next))
    return any(step and step.sign > 0 and step.constant == 1 for step in steps)
