"""Reads the families of generated nests, which `families/*.txt` hold in a small notation.

    family NAME
    arrays a[n][m]~ ids[n]:int     `~` may be stored transposed; a type other than the element's follows `:`
    types float int                what the element `T` may be (float or double by default); `S` holds a sum
    sizes r=3..9                   the other sizes are chosen to fit a cache
    for i in n, j in 1..m:         loops on one line may come in any order; a last word `down` reverses one
        sum y[i] over k in r: TERM => RESULT OF @
        any C statement, without its semicolon

`{a|b}` is one of its alternatives.
"""

import ast
import math
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import takewhile

_SHUFFLED = 0.3
_UNKNOWN_TRIPS = 16


@dataclass(frozen=True, slots=True)
class Array:
    name: str
    lengths: tuple[str, ...]
    type: str
    turnable: bool


@dataclass(frozen=True, slots=True)
class For:
    var: str
    low: str
    high: str  # exclusive
    down: bool
    body: "tuple[For | str, ...]"


Body = tuple[For | str, ...]


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    arrays: tuple[Array, ...]
    types: tuple[str, ...]
    ranges: Mapping[str, tuple[int, int]]
    lines: tuple[str, ...]

    def body(self, chance: random.Random) -> Body:
        """The family's loops, with every alternative chosen."""
        lines = [re.sub(r"{(.*?)}", lambda m: chance.choice(m[1].split("|")), line) for line in self.lines]
        return tuple(_block([line.rstrip() for line in lines if line.strip()], chance))


@cache
def families() -> tuple[Family, ...]:
    folder = files("loopwright.training") / "families"
    texts = (file.read_text() for file in sorted(folder.iterdir(), key=lambda file: file.name))
    return tuple(_family(part.strip().splitlines()) for text in texts for part in text.split("\n\n"))


def _family(lines: list[str]) -> Family:
    head = {
        line.split()[0]: line.split(maxsplit=1)[1]
        for line in takewhile(lambda line: not line.startswith("for "), lines)
    }
    arrays = (
        Array(name, tuple(lengths[1:-1].split("][")), own or "T", bool(turnable))
        for name, lengths, turnable, own in re.findall(r"(\w+)((?:\[.*?\])+)(~?):?(\w*)", head["arrays"])
    )
    ranges = re.findall(r"(\w+)=(\d+)\.\.(\d+)", head.get("sizes", ""))
    return Family(
        head["family"],
        tuple(arrays),
        tuple(head.get("types", "float double").split()),
        {name: (int(low), int(high)) for name, low, high in ranges},
        tuple(lines[len(head) :]),
    )


def _block(lines: list[str], chance: random.Random) -> Iterator[For | str]:
    while lines:
        line = lines[0]
        inner = [each[4:] for each in takewhile(lambda each: each.startswith(" "), lines[1:])]
        lines = lines[1 + len(inner) :]
        if line.startswith("for "):
            yield _loops(line[4:-1], tuple(_block(inner, chance)), chance)
        elif summed := re.fullmatch(r"sum (.*?) over (.*?): (.*?)(?: => (.*))?", line):
            target, loops, term, result = summed.groups()
            if result or chance.random() < 0.55:
                yield "S acc = 0"
                yield _loops(loops, (f"acc += {term}",), chance)
                yield f"{target} = {(result or '@').replace('@', 'acc')}"
            else:
                if chance.random() < 0.6:
                    yield f"{target} = 0"
                yield _loops(loops, (f"{target} += {term}",), chance)
        else:
            yield line


def _loops(text: str, body: Body, chance: random.Random) -> For:
    headers = text.split(", ")
    if chance.random() < _SHUFFLED:
        chance.shuffle(headers)
    for header in reversed(headers):
        var, bounds = header.removesuffix(" down").split(" in ")
        low, _, high = bounds.rpartition("..")
        body = (loop := For(var, low or "0", high, header.endswith(" down"), body),)
    return loop


def evaluate(expression: str, values: Mapping[str, float]) -> float:
    """Evaluates an expression of sums and products. Anything else gives NaN."""

    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return values[name]
            case ast.BinOp(left, ast.Mult(), right):
                return value(left) * value(right)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return value(left) + value(right) * (1 if isinstance(sign, ast.Add) else -1)
        return math.nan

    return value(_parsed(expression))


@cache
def _parsed(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def effort(body: Body, values: Mapping[str, float]) -> float:
    """A rough count of simple operations, so that no nest takes long to time."""
    total = 0.0
    for node in body:
        if isinstance(node, For):
            low, high = evaluate(node.low, values), evaluate(node.high, values)
            trips = _UNKNOWN_TRIPS if math.isnan(high - low) else max(high - low, 0)
            total += trips * effort(node.body, {**values, node.var: (low + high) / 2})
        else:
            slow = 20 * len(re.findall(r"\b(?:sin|cos|exp|tanh)\(", node)) + 3 * node.count("sqrt(")
            total += 0.5 + slow + 2 * node.count("/") + 0.25 * len(re.findall(r"\w\[", node))
    return total
