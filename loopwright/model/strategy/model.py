"""The readiness tree with the tables, and their file."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cache, cached_property
from typing import Any

from loopwright.model import archive
from loopwright.model.strategy.readiness import GROUPS, Node, Tree
from loopwright.model.strategy.table import Table
from loopwright.transform.rules.abstraction import Abstraction

NAME = "strategy"


@dataclass(frozen=True)
class Strategy:
    tree: Tree
    tables: Mapping[str, Table]  # by group
    area_weight: float = 0.0  # a circuit's reward goes by its time, times its area to this power
    about: Mapping[str, Any] = field(default_factory=dict)
    stored: bytes | None = field(default=None, repr=False)

    @cached_property
    def content(self) -> bytes:
        tables = {
            group: [[state, {a: round(v, 3) for a, v in row.items()}] for state, row in table.rows.items()]
            for group, table in self.tables.items()
        }
        header = {"tree": list(map(astuple, self.tree.nodes)), "tables": tables}
        return self.stored or archive.packed(
            NAME, {**header, "area_weight": self.area_weight, "about": self.about}, {}
        )

    @property
    def version(self) -> str:
        return archive.version_of(self.content)


def read(content: bytes) -> Strategy:
    """Raises BadModel."""
    with archive.unpacked(content, NAME) as found:
        header = found.header
        nodes = (Node(tuple(map(float, shares)), *map(int, rest)) for shares, *rest in header["tree"])
        tables = {group: _table(header["tables"][group]) for group in GROUPS}
        return Strategy(Tree(tuple(nodes)), tables, float(header["area_weight"]), header["about"], content)


def _table(rows: list[tuple[list[int], dict[str, float]]]) -> Table:
    if not all(0 < value < 1e6 for _, row in rows for value in row.values()):
        raise ValueError("a value in a table is out of range")
    return Table({Abstraction(*map(int, state)): row for state, row in rows})


@cache
def shipped() -> Strategy:
    return read(archive.shipped(NAME))
