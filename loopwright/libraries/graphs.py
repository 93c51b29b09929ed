"""Dataflow graphs: what several programs have in common, and whether another program has it too.

The merging and its metric are those of section V of the paper on library portability.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.ir.poly import Poly
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Effect, Factor, Load, Product, Reduce, Sum

_CLASS, _MIXED, _BROKEN, _COLLAPSED = 1.0, 0.5, 0.5, 0.5  # the paper's p1 to p4
_GENERATIONS, _CHILDREN = 1000, 2
Edge = tuple[int, int, int]  # a node, which argument it is, and of which node


@dataclass(frozen=True, slots=True)
class Graph:
    """A dataflow graph. Where the order of an operation's arguments does not matter, each is argument 0."""

    labels: tuple[str, ...]
    edges: tuple[Edge, ...]

    def within(self, other: "Graph") -> bool:
        """Whether this graph embeds in the other, with every node's label and all its edges."""
        if Counter(self.labels) - Counter(other.labels):
            return False
        theirs = set(other.edges)

        def placed(images: list[int]) -> bool:
            if (at := len(images)) == len(self.labels):
                return True
            own = [(a, n, b) for a, n, b in self.edges if max(a, b) == at]
            tried = (
                [*images, x]
                for x, label in enumerate(other.labels)
                if label == self.labels[at] and x not in images
            )
            return any(
                all((more[a], n, more[b]) in theirs for a, n, b in own) and placed(more) for more in tried
            )

        return placed([])


def graph_of(effect: Effect) -> Graph:
    labels, edges = ["store"], list[Edge]()

    def node(label: str, parent: int, argument: int = 0) -> int:
        labels.append(label)
        edges.append((len(labels) - 1, argument, parent))
        return len(labels) - 1

    def add(value: Sum, parent: int, argument: int = 0) -> None:
        cores = f.by_core(value, lambda each: f.varies(each) or each == effect.old)
        parent, argument = (node("add", parent, argument), 0) if len(cores) > 1 else (parent, argument)
        for core, scale in cores.items():
            multiply(core, scale.constant != 1 or not core, parent, argument)

    def multiply(core: Product, scaled: bool, parent: int, argument: int) -> None:
        count = scaled + sum(abs(power) for _, power in core)
        parent, argument = (node("multiply", parent, argument), 0) if count > 1 else (parent, argument)
        for each, power in core:
            for _ in range(abs(power)):
                one(each, *((node("invert", parent, argument), 0) if power < 0 else (parent, argument)))
        if scaled:
            node("scalar", parent, argument)

    def one(factor: Factor, parent: int, argument: int) -> None:
        label = factor.name if isinstance(factor, Apply | Reduce) else type(factor).__name__.lower()
        own = node(f"over {label}" if isinstance(factor, Reduce) else label, parent, argument)
        ordered = not isinstance(factor, Apply) or factor.name not in ("max", "min")
        for at, child in enumerate(f.children(factor)):
            if isinstance(child, Load):
                one(child, own, at)
            elif not isinstance(child, Poly):
                add(child, own, at * ordered)

    add(effect.value, 0)
    return Graph(tuple(labels), tuple(edges))


class _Union:
    """Several graphs side by side. A partition gives each node the number of its class."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.labels = [label for graph in graphs for label in graph.labels]
        self.owners = [at for at, graph in enumerate(graphs) for _ in graph.labels]
        starts = [self.owners.index(at) for at in range(len(graphs))]
        self.edges = [
            (a + s, n, b + s) for s, graph in zip(starts, graphs, strict=True) for a, n, b in graph.edges
        ]

    def kept(self, partition: Sequence[int]) -> tuple[set[Edge], set[int]]:
        """The edges that every member of both classes has; and the classes that have other arguments too."""
        sizes, counts = Counter(partition), Counter((partition[a], n, partition[b]) for a, n, b in self.edges)
        whole = {edge for edge, count in counts.items() if count == sizes[edge[0]] == sizes[edge[2]]}
        return whole, {edge[2] for edge in counts if edge not in whole}

    def cost(self, partition: Sequence[int]) -> float:
        """The lower the cost, the higher the paper's metric."""
        labels = defaultdict(set)
        for own, label in zip(partition, self.labels, strict=True):
            labels[own].add(label)
        collapsed = {partition[a] for a, _, b in self.edges if partition[a] == partition[b]}
        mixed, broken = sum(len(own) > 1 for own in labels.values()), len(self.kept(partition)[1])
        return _CLASS * len(labels) + _MIXED * mixed + _BROKEN * broken + _COLLAPSED * len(collapsed)

    def start(self, deep: bool) -> list[int]:
        """A first partition, which groups nodes in turn by label; if `deep`, by their whole subtrees."""
        shapes = list(self.labels)
        for a, n, b in reversed(self.edges) if deep else ():
            shapes[b] += f"({n}{shapes[a]})"
        seen, numbers = Counter[tuple[int, str]](), dict[tuple[str, int], int]()
        found = []
        for owner, shape in zip(self.owners, shapes, strict=True):
            seen[owner, shape] += 1
            found.append(numbers.setdefault((shape, seen[owner, shape]), len(numbers)))
        return found

    def mutated(self, partition: list[int], chance: random.Random) -> list[int]:
        """Moves a node or its class to another class of its label. No class gets two nodes of one graph.

        Without that limit, the metric is at its best with every node in one class.
        """
        node, child = chance.randrange(len(partition)), list(partition)
        alike = [at for at, label in enumerate(self.labels) if label == self.labels[node]]
        old, new = partition[node], partition[chance.choice(alike)]
        moving = [at for at, own in enumerate(partition) if own == old] if chance.random() < 0.5 else [node]
        owners = {self.owners[at] for at in moving}
        for at, own in enumerate(partition):
            child[at] = new if at in moving else old if own == new and self.owners[at] in owners else own
        return child


def common(graphs: Sequence[Graph]) -> Graph:
    """The classes that have a node of every graph, all with one label, and the edges that all have."""
    graphs = list(dict.fromkeys(graphs))
    union, chance = _Union(graphs), random.Random(0)
    best = min(union.start(True), union.start(False), key=union.cost)
    least = union.cost(best)
    for _ in range(_GENERATIONS * _CHILDREN if graphs[1:] else 0):
        if (cost := union.cost(child := union.mutated(best, chance))) <= least:
            best, least = child, cost
    members = Counter(zip(best, union.labels, strict=True))
    kept = {own: label for (own, label), count in members.items() if count == len(graphs)}
    order = {own: at for at, own in enumerate(kept)}
    edges = ((order[a], n, order[b]) for a, n, b in union.kept(best)[0] if a in order and b in order)
    return Graph(tuple(kept.values()), tuple(sorted(edges)))
