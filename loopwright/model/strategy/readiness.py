"""A classification tree from a function's abstraction to the platforms that are likely to take it."""

import math
from dataclasses import dataclass
from itertools import pairwise

from loopwright.transform.rules.abstraction import Abstraction

# The paper's four kinds of machine, each with the translator whose verdicts it is learned from.
GROUPS = {"openmp": "openmp", "mpi": "mpi", "gpu": "opencl", "fpga": "verilog"}
_OTHERS = {"opencl": "gpu", "cuda": "gpu", "hls": "fpga", "verilog": "fpga"}
# Below a half: asking a translator in vain costs less than walking past a state that it would have taken.
LIKELY = 0.2


def group_of(platform: str) -> str:
    return _OTHERS.get(platform, platform)


@dataclass(frozen=True, slots=True)
class Node:
    shares: tuple[float, ...]  # of the training states that come here, those that each group took
    feature: int = 0
    limit: int = 0  # up to it, a state goes to `low`
    low: int = 0  # the number of a later node; 0 in a leaf
    high: int = 0


@dataclass(frozen=True, slots=True)
class Readiness:
    """The groups that are likely to take a function, and why. Every field is a JSON value."""

    ready: tuple[str, ...]
    path: tuple[str, ...]  # the tests that the function met
    unready: dict[str, str]  # for each other group, the test that told most against it


@dataclass(frozen=True, slots=True)
class Tree:
    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        for at, node in enumerate(self.nodes):
            linked = not node.low or all(at < child < len(self.nodes) for child in (node.low, node.high))
            shares = len(node.shares) == len(GROUPS) and all(0 <= share <= 1 for share in node.shares)
            if not (linked and shares and 0 <= node.feature < len(Abstraction._fields)):
                raise ValueError("a node of the readiness tree is misshapen")
        if not self.nodes:
            raise ValueError("the readiness tree is empty")

    def _path(self, state: Abstraction) -> list[Node]:
        path = [self.nodes[0]]
        while (node := path[-1]).low:
            path.append(self.nodes[node.low if state[node.feature] <= node.limit else node.high])
        return path

    def ready(self, state: Abstraction) -> tuple[str, ...]:
        """The groups that are likely to take a function in this state."""
        shares = self._path(state)[-1].shares
        return tuple(group for group, share in zip(GROUPS, shares, strict=True) if share >= LIKELY)

    def explain(self, state: Abstraction) -> Readiness:
        path, ready = self._path(state), self.ready(state)
        tests = [_test(node, state) for node in path[:-1]]
        unready = {}
        for at, group in enumerate(GROUPS):
            falls = [math.log((a.shares[at] + 0.01) / (b.shares[at] + 0.01)) for a, b in pairwise(path)]
            if group not in ready:
                unready[group] = tests[falls.index(max(falls))] if falls else "it took too few in training"
        return Readiness(ready, tuple(tests), unready)


def _test(node: Node, state: Abstraction) -> str:
    name, value = Abstraction._fields[node.feature].replace("_", " "), state[node.feature]
    if value > node.limit:
        return f"{name} is {value}, more than {node.limit}"
    return f"{name} is {value}, at most {node.limit}" if node.limit > 0 else f"{name} is {value}"
