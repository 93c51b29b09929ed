"""Takes a loop's iterations a group at a time: what unrolling, jamming and vectorising have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from loopwright.analysis.dependences import Dependence
from loopwright.ir import tree
from loopwright.ir.memory import UNKNOWN, Access
from loopwright.ir.nest import Branch, Loop, Nest, Node
from loopwright.ir.poly import Poly, Symbol, combine
from loopwright.ir.ranges import Range
from loopwright.ir.text import Local
from loopwright.transform.memory.expand import require_movable
from loopwright.transform.naming import Namer
from loopwright.transform.step import FactorStep, Step, leading_direction


def split_into_groups(step: FactorStep, loop: Loop, namer: Namer) -> tuple[Loop, list[Node]]:
    """A loop over the first iteration of each full group, and a remainder loop if iterations may be left."""
    old, factor = loop.range, step.factor
    main = Range(loop.var, old.first, old.last - old.step * (factor - 1), old.step * factor)
    # Compilers warn of `i < 0` where `i` is unsigned.
    never = not loop.var.type.signed and (main.high.constant or 0) < 0
    if never or (old.most_trips is not None and old.most_trips < factor):
        raise step.refusal(loop.line, f"it has fewer than {factor} iterations")
    reach = old.high - old.low + abs(old.step)
    if abs(old.step) == 1:
        start = old.last + (Poly.of(1) - combine("rem", [reach, Poly.of(factor)])) * old.step
    else:
        start = old.first + combine("div", [reach, Poly.of(abs(main.step))]) * main.step
    rest = replace(loop, range=Range(loop.var, start, old.last, old.step), header=None, comments=())
    return replace(loop, range=main, header=None), [] if rest.range.trips == 0 else [namer.copy(rest, "rest")]


def copies_of(
    step: FactorStep, loop: Loop, variables: list[Symbol], namer: Namer
) -> list[dict[Symbol, Local]]:
    """For each iteration of a group after the first, its own copy of each private variable."""
    for variable in variables:
        require_movable(step, loop, variable)

    return [
        {variable: Local(namer.another(variable)) for variable in variables} for _ in range(1, step.factor)
    ]


def replicate(
    nodes: Sequence[Node], loop: Loop, copies: list[dict[Symbol, Local]], namer: Namer
) -> list[Node]:
    """A copy of the nodes for each iteration of a group, in order."""
    result = list(nodes)
    for lane, homes in enumerate(copies, 1):
        values = {loop.var: Poly.of(loop.var) + lane * loop.range.step}
        result += [namer.copy(tree.substitute(node, values, homes), "copy") for node in nodes]
    return result


def with_copies(variables: tuple[Symbol, ...], copies: list[dict[Symbol, Local]]) -> tuple[Symbol, ...]:
    return variables + tuple(homes[variable].symbol for homes in copies for variable in variables)


class Lockstep:
    """Runs a group of a loop's iterations side by side through its body.

    The group shares the inner loops and tests that are the same for all its iterations. Each run of other
    statements is a unit. Every iteration of the group runs a unit before any of them starts the next unit.
    """

    def __init__(self, nest: Nest, loop: Loop, branches: bool) -> None:
        self.nest, self.loop, self._branches = nest, loop, branches
        self._private = {local for inner in tree.loops([loop]) for local in inner.locals}
        self._writes = [access for access in tree.accesses([loop]) if access.writes]
        self.shared = [loop]
        self.units: list[list[Node]] = []
        self._unit_of_leaf = list(self._survey(loop.body))

    def _is_shared(self, node: Node) -> bool:
        if isinstance(node, Loop):
            return self.loop.var not in node.range.symbols
        if not (isinstance(node, Branch) and self._branches and tree.loops([node])):
            return False
        varies = not node.test.text.symbols().isdisjoint({self.loop.var, *self._private})
        return not varies and not any(map(self._may_change, node.test.accesses))

    def _may_change(self, read: Access) -> bool:
        aliases = self.nest.assumptions.may_alias
        return any(
            read.base in (UNKNOWN, write.base) or write.barrier or (write.base, read.base) in aliases
            for write in self._writes
        )

    def _survey(self, body: tuple[Node, ...]) -> Iterator[int]:
        for shared, group in groupby(body, self._is_shared):
            nodes = list(group)
            if not shared:
                self.units.append(nodes)
                yield from [len(self.units) - 1] * len(tree.leaves(nodes))
                continue
            for node in nodes:
                if isinstance(node, Loop):
                    self.shared.append(node)
                    yield from self._survey(node.body)
                elif isinstance(node, Branch):
                    yield -1  # the branch's test, which depends on nothing in the loop
                    yield from self._survey(node.body)
                    yield from self._survey(node.otherwise)

    @property
    def variables(self) -> list[Symbol]:
        return [local for loop in self.shared for local in loop.locals]

    def check(self, step: Step, around: tuple[Loop, ...]) -> Nest:
        if len(self.shared) == 1:
            raise step.refusal(self.loop.line, "it has no inner loop that its iterations could share")
        labels = {loop.label for loop in self.shared}

        def breaks(dependence: Dependence) -> bool:
            inner = zip(dependence.loops[1:], dependence.direction[1:], strict=True)
            first = leading_direction([direction for label, direction in inner if label in labels])
            later = self._unit_of_leaf[dependence.source.leaf] > self._unit_of_leaf[dependence.sink.leaf]
            return dependence.carried and (first == ">" or (first == "=" and later))

        return step.check_dependences(self.nest, self.loop, around, breaks)

    def rebuild(
        self,
        unit: Callable[[list[Node]], list[Node]],
        own: Callable[[tuple[Symbol, ...]], tuple[Symbol, ...]],
    ) -> tuple[Node, ...]:
        """The body with each unit replaced, and with new locals for each shared loop."""

        def visit(body: tuple[Node, ...]) -> tuple[Node, ...]:
            result: list[Node] = []
            for shared, group in groupby(body, self._is_shared):
                if not shared:
                    result += unit(list(group))
                    continue
                for node in group:
                    if isinstance(node, Loop):
                        result.append(replace(node, body=visit(node.body), locals=own(node.locals)))
                    elif isinstance(node, Branch):
                        result.append(Branch(node.test, visit(node.body), visit(node.otherwise)))
            return tuple(result)

        return visit(self.loop.body)
