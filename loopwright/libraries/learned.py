"""What was learned of a library, and its stored form."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from math import prod
from typing import Any

from loopwright.errors import InputError
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Effect, Factor, Index, Load, Scalar, Sum
from loopwright.libraries.graphs import Graph
from loopwright.libraries.linking import Linkage
from loopwright.libraries.signatures import Parameter, Signature

FORMAT = 1
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Case:
    """A function's behaviour for one value of each enum."""

    choices: Mapping[str, str]  # by parameter, as the spec writes them
    effects: tuple[Effect, ...]
    strides: Mapping[str, Poly] = field(default_factory=dict)  # the least value at which each was tested
    offsets: tuple[str, ...] = ()  # the index arrays that rise from 0
    idle: tuple[str, ...] = ()  # where one of these sizes is 0 it does nothing, whatever the formula gives
    discards: tuple[str, ...] = ()  # where one of these scalars is 0, a NaN in the old output does no harm
    shares: tuple[str, ...] = ()  # the inputs that may be the output itself


@dataclass(frozen=True, slots=True)
class Learned:
    signature: Signature
    cases: tuple[Case, ...] = ()  # none where it was not learned
    reason: str | None = None  # why not
    constraints: Graph | None = None
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Library:
    name: str
    linkage: Linkage
    functions: tuple[Learned, ...]


def as_json(library: Library) -> Json:
    functions = [
        {
            "signature": asdict(each.signature),
            "cases": [
                {**_fields(case), "effects": list(map(_effect, case.effects)), "strides": _strides(case)}
                for case in each.cases
            ],
            "reason": each.reason,
            "constraints": each.constraints and asdict(each.constraints),
            "seconds": round(each.seconds, 2),
        }
        for each in library.functions
    ]
    return {
        "format": FORMAT,
        "name": library.name,
        "linkage": asdict(library.linkage),
        "functions": functions,
    }


def _fields(case: Case) -> Json:
    return {each.name: getattr(case, each.name) for each in fields(case)}


def _strides(case: Case) -> Json:
    return {name: _index(least) for name, least in case.strides.items()}


def _symbol(symbol: Symbol) -> str | int:
    """A parameter by its name, and a counter by a number."""
    return symbol.name if symbol.role == "parameter" else int(symbol.key.strip("@;"))


def _effect(effect: Effect) -> list[Any]:
    ranges = [[_symbol(var), _index(extent)] for var, extent in effect.ranges]
    return [effect.array.name, _index(effect.index), ranges, _sum(effect.value)]


def _index(index: Index) -> Any:
    if isinstance(index, Load):
        return {"in": index.array.name, "at": _index(index.index)}
    return [
        [factor, *(_symbol(s) for s in own if isinstance(s, Symbol))] for own, factor in index.terms.items()
    ]


def _sum(value: Sum) -> list[Any]:
    return [[factor, *([power, *_factor(each)] for each, power in own)] for own, factor in value.terms]


def _factor(factor: Factor) -> list[Any]:
    match factor:
        case Scalar():
            return ["scalar", _symbol(factor.symbol)]
        case Load():
            return ["load", _index(factor)]
        case Apply():
            return ["apply", factor.name, *map(_sum, factor.operands)]
    ends = _index(factor.low), _index(factor.high)
    return ["reduce", factor.name, _symbol(factor.var), *ends, _sum(factor.body), factor.shifted]


def from_json(document: Any) -> Library:
    """Raises InputError."""
    try:
        if document["format"] != FORMAT:
            raise InputError(
                f"the library has format {document['format']}; this Loopwright reads format {FORMAT}"
            )
        own = document["linkage"]
        linkage = Linkage(**{**own, "flags": tuple(map(str, own["flags"]))})
        library = Library(document["name"], linkage, tuple(map(_learned, document["functions"])))
        texts = [own["library"], own["header"], own["folder"], *own["flags"]]
        if not NAME.fullmatch(library.name) or not all((text or "").isprintable() for text in texts):
            raise ValueError("a name or a path cannot be printed")
        return library
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        StopIteration,
        RecursionError,
        f.Unknown,
    ) as error:
        raise InputError(f"the learned library is damaged ({type(error).__name__}: {error})") from None


def _learned(entry: Json) -> Learned:
    own = entry["signature"]
    signature = Signature(own["name"], own["returns"], tuple(Parameter(**each) for each in own["parameters"]))
    if (
        not all(each.name.isidentifier() and each.ctype for each in signature.places)
        or not own["name"].isidentifier()
    ):
        raise ValueError("a name is not one of C's")
    cases = tuple(_Reader(signature).case(each) for each in entry["cases"])
    graph = entry["constraints"]
    constraints = graph and Graph(tuple(graph["labels"]), tuple((a, n, b) for a, n, b in graph["edges"]))
    return Learned(signature, cases, entry["reason"], constraints, float(entry["seconds"]))


class _Reader:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._counters: dict[int, Symbol] = defaultdict(lambda: f.counter("i"))

    def case(self, entry: Json) -> Case:
        effects = tuple(
            Effect(
                self._symbol(array),
                self._poly(index),
                tuple((self._symbol(var), self._poly(extent)) for var, extent in ranges),
                self._sum(value),
            )
            for array, index, ranges, value in entry["effects"]
        )
        strides = {self._signature[name].name: self._poly(least) for name, least in entry["strides"].items()}
        names = (
            tuple(self._signature[name].name for name in entry[key])
            for key in ("offsets", "idle", "discards", "shares")
        )
        choices = {p.name: entry["choices"][p.name] for p in self._signature.parameters if p.choices}
        if not all(text in self._signature[name].choices for name, text in choices.items()):
            raise ValueError("a case has a value that its enum lacks")
        return Case(choices, effects, strides, *names)

    def _symbol(self, name: str | int) -> Symbol:
        return self._signature[name].symbol if isinstance(name, str) else self._counters[name]

    def _poly(self, terms: Any) -> Poly:
        return sum(
            (prod(map(Poly.of, map(self._symbol, own)), start=Poly.of(int(c))) for c, *own in terms), ZERO
        )

    def _index(self, index: Any) -> Index:
        return (
            Load(self._symbol(index["in"]), self._index(index["at"]))
            if isinstance(index, dict)
            else self._poly(index)
        )

    def _sum(self, terms: Any) -> Sum:
        return f.total(
            prod((self._factor(*rest) ** int(power) for power, *rest in own), start=f.number(factor))
            for factor, *own in terms
        )

    def _factor(self, kind: str, first: Any, *rest: Any) -> Sum:
        if kind == "scalar":
            return f.of(Scalar(self._symbol(first)))
        if kind == "load":
            return f.of(Load(self._symbol(first["in"]), self._index(first["at"])))
        if kind == "apply" and first.isidentifier():
            return f.applied(first, *map(self._sum, rest))
        var, low, high, body, shifted = rest
        return f.reduced(
            first, self._symbol(var), self._index(low), self._index(high), self._sum(body), shifted
        )
