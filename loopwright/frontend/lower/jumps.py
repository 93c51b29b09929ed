"""Rewrites `continue`, and the `return` of an inlined helper, with flags and `Break`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from loopwright.ir import typed_code as ir
from loopwright.ir.builder import unary
from loopwright.ir.types import INT

NewFlag = Callable[[str], ir.Variable]


class Continue(ir.Break):
    """Stands for a `continue` until its loop is complete."""


class Return(ir.Break):
    """Stands for a `return` until its helper is complete. The result has been assigned by then."""


def without_continues(line: int, body: Sequence[ir.Node], new_flag: NewFlag) -> Sequence[ir.Node]:
    """A body with a `continue` becomes a loop that runs once, which a `Break` can leave."""
    if not _holds(body, Continue):
        return body
    left = new_flag("left")

    def changed(nodes: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
        found: list[ir.Node] = []
        for node in nodes:
            if isinstance(node, ir.If):
                node = replace(node, body=changed(node.body), otherwise=changed(node.otherwise))
            elif type(node) is ir.Break:
                found.append(_set(node.line, left, 1))
            found.append(ir.Break(node.line) if isinstance(node, Continue) else node)
        return tuple(found)

    return _set(line, left, 0), ir.Repeat(line, (*changed(body), ir.Break(line))), leave_if(line, left)


def without_returns(nodes: Sequence[ir.Node], new_flag: NewFlag) -> tuple[ir.Node, ...]:
    """Code after a `return` moves into the arm that does not return, or else stands behind a flag."""
    at = next((at for at, node in enumerate(nodes) if _holds([node], Return)), None)
    if at is None or isinstance(nodes[at], Return):
        return tuple(nodes[:at])
    node, rest = nodes[at], nodes[at + 1 :]
    if isinstance(node, ir.If) and (
        not rest or _always_returns(node.body) or _always_returns(node.otherwise)
    ):
        arms = (without_returns((*arm, *rest), new_flag) for arm in (node.body, node.otherwise))
        return *nodes[:at], ir.If(node.line, node.test, *arms)
    flag = new_flag("returned")
    flagged = without_returns(_flagged([node], flag, in_loop=False), new_flag)
    after = ir.If(node.line, unary("!", flag), without_returns(rest, new_flag))
    return *nodes[:at], _set(node.line, flag, 0), *flagged, after


def leave_if(line: int, test: ir.Expression) -> ir.If:
    return ir.If(line, test, (ir.Break(line),))


def _flagged(nodes: Sequence[ir.Node], flag: ir.Variable, in_loop: bool) -> tuple[ir.Node, ...]:
    """Each `Return` sets the flag. One in a loop becomes a `Break` of that loop and of those around it."""
    found: list[ir.Node] = []
    for node in nodes:
        if isinstance(node, Return):
            found += [_set(node.line, flag, 1), ir.Break(node.line) if in_loop else node]
        elif isinstance(node, ir.If):
            arms = (_flagged(arm, flag, in_loop) for arm in (node.body, node.otherwise))
            found.append(ir.If(node.line, node.test, *arms))
        elif isinstance(node, ir.Repeat) and _holds(node.body, Return):
            found.append(ir.Repeat(node.line, _flagged(node.body, flag, in_loop=True)))
            found.append(ir.If(node.line, flag, (ir.Break(node.line) if in_loop else Return(node.line),)))
        else:
            found.append(node)
    return tuple(found)


def _holds(nodes: Sequence[ir.Node], kind: type[ir.Break]) -> bool:
    return any(isinstance(node, kind) for node, _ in ir.walk(nodes))


def _always_returns(nodes: Sequence[ir.Node]) -> bool:
    return any(
        isinstance(node, Return)
        or (isinstance(node, ir.If) and _always_returns(node.body) and _always_returns(node.otherwise))
        for node in nodes
    )


def _set(line: int, flag: ir.Variable, value: int) -> ir.Assign:
    return ir.Assign(line, flag, ir.Constant(value, INT))
