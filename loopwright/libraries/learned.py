"""What was learned of a library, and its stored form."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from math import isfinite, prod
from typing import Any

from loopwright.errors import InputError
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Effect, Factor, Index, Load, Scalar, Sum
from loopwright.libraries.graphs import Graph
from loopwright.libraries.spec.linking import NAME, Linkage
from loopwright.libraries.spec.signatures import RETURN, TYPES, Parameter, Signature

FORMAT = 1
_MOST_POWER = 16
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError, ArithmeticError)
Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Case:
    """A function's behaviour for one value of each enum."""

    choices: Mapping[str, str]  # by parameter, as the spec writes them
    effects: tuple[Effect, ...]
    strides: Mapping[str, Poly] = field(default_factory=dict)  # the least value at which each was tested
    offsets: tuple[str, ...] = ()  # the index arrays that rise from 0
    idle: tuple[str, ...] = ()  # if one of these sizes is 0, the function does nothing
    discards: tuple[str, ...] = ()  # where one of these scalars is 0, a NaN in the old output does no harm
    shares: tuple[str, ...] = ()  # the inputs that may be the output itself


@dataclass(frozen=True, slots=True)
class Learned:
    signature: Signature
    cases: tuple[Case, ...] = ()  # none for a function that was not learned
    reason: str | None = None  # why not
    constraints: Graph | None = None
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Library:
    name: str
    linkage: Linkage
    functions: tuple[Learned, ...]


def as_json(library: Library) -> Json:
    linkage, functions = asdict(library.linkage), list(map(_function, library.functions))
    return {"format": FORMAT, "name": library.name, "linkage": linkage, "functions": functions}


def _function(learned: Learned) -> Json:
    return {
        "signature": asdict(learned.signature),
        "cases": list(map(_case, learned.cases)),
        "reason": learned.reason,
        "constraints": learned.constraints and asdict(learned.constraints),
        "seconds": round(learned.seconds, 2),
    }


def _case(case: Case) -> Json:
    plain = {each.name: getattr(case, each.name) for each in fields(case)}
    strides = {name: _index(least) for name, least in case.strides.items()}
    return plain | {"effects": list(map(_effect, case.effects)), "strides": strides}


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
        named = (linkage.library, linkage.header, linkage.folder)
        texts = [*(each for each in named if each is not None), *own["flags"]]
        typed = isinstance(linkage.adapter, bool) and isinstance(own["flags"], list | tuple)
        _require(typed, "its linkage is none")
        if not NAME.fullmatch(library.name) or not all(text.isprintable() for text in texts):
            raise ValueError("a name or a path cannot be printed")
        return library
    except (*_DAMAGE, f.Unknown) as error:
        raise InputError(f"the learned library is damaged ({type(error).__name__}: {error})") from None


def _learned(entry: Json) -> Learned:
    own = entry["signature"]
    signature = Signature(own["name"], own["returns"], tuple(Parameter(**each) for each in own["parameters"]))
    _check_signature(signature)
    cases = tuple(_Reader(signature).case(each) for each in entry["cases"])
    graph = entry["constraints"]
    constraints = graph and Graph(tuple(graph["labels"]), tuple((a, n, b) for a, n, b in graph["edges"]))
    if constraints is not None:
        nodes = range(len(constraints.labels))
        ends = all(
            type(a) is type(n) is type(b) is int and a in nodes and b in nodes
            for a, n, b in constraints.edges
        )
        _require(
            ends and all(label.isprintable() for label in constraints.labels), "its constraints are no graph"
        )
    reason, seconds = entry["reason"], float(entry["seconds"])
    _require(isfinite(seconds) and (reason is None or bool(reason.encode())), "a reason or a time is none")
    return Learned(signature, cases, reason, constraints, seconds)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _check_signature(signature: Signature) -> None:
    names = [each.name for each in signature.parameters]
    _require(all(name.isidentifier() for name in (signature.name, *names)), "a name is not one of C's")
    _require(len({RETURN, *names}) > len(names), "two parameters have one name")
    _require(signature.returns is None or signature.returns in TYPES, "its result is no number")
    for each in signature.parameters:
        marked = all(isinstance(flag, bool) for flag in (each.const, each.output, each.indices))
        passed = each.passing in ("value", "reference", "array", "null") and each.type in TYPES
        sized = (each.size is not None) == (each.passing == "array") and each.pack in range(1, 17)
        chosen = all(text.isprintable() and each.takes(value) for text, value in each.choices.items())
        _require(marked and passed and sized and chosen, f"`{each.name}` is no parameter")
    for each in signature.arrays:
        signature.check_size(each)


def _check_effect(effect: Effect, signature: Signature) -> None:
    """Requires that the effect stores to an output, and uses each name as what that name is."""
    arrays, numbers = {each.symbol for each in signature.arrays}, {each.symbol for each in signature.scalars}
    integers = signature.size_symbols
    parts = [effect.old, *f.factors(effect.value)]
    counters = [*(var for var, _ in effect.ranges), *(each.var for each in f.reductions(effect.value))]
    polys = [*(extent for _, extent in effect.ranges), *(c for each in parts for c in f.children(each))]
    used = {symbol for each in polys if isinstance(each, Poly) for symbol in each.symbols}
    loose = (f.free(effect.value) | effect.index.symbols) - {var for var, _ in effect.ranges}
    _require(
        signature[effect.array.name].output
        and all(each.array in arrays for each in parts if isinstance(each, Load))
        and all(var.role == "iterator" for var in counters)
        and used <= {*integers, *counters, *numbers}
        and loose <= {*integers, *numbers, *(each.symbol for each in signature.parameters if each.choices)},
        "a formula uses a name as what it is not",
    )


class _Reader:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._counters: dict[int, Symbol] = defaultdict(lambda: f.counter("i"))

    def case(self, entry: Json) -> Case:
        effects = tuple(self._effect(*each) for each in entry["effects"])
        _require(bool(effects), "a case does nothing")
        for effect in effects:
            _check_effect(effect, self._signature)
        strides = {self._signature[name].name: self._poly(least) for name, least in entry["strides"].items()}
        names = (
            tuple(self._signature[name].name for name in entry[key])
            for key in ("offsets", "idle", "discards", "shares")
        )
        choices = {p.name: entry["choices"][p.name] for p in self._signature.parameters if p.choices}
        if not all(text in self._signature[name].choices for name, text in choices.items()):
            raise ValueError("a case has a value that its enum lacks")
        return Case(choices, effects, strides, *names)

    def _effect(self, array: str, index: Any, ranges: Any, value: Any) -> Effect:
        extents = tuple((self._symbol(var), self._poly(extent)) for var, extent in ranges)
        return Effect(self._symbol(array), self._poly(index), extents, self._sum(value))

    def _symbol(self, name: str | int) -> Symbol:
        return self._signature[name].symbol if isinstance(name, str) else self._counters[name]

    def _poly(self, terms: Any) -> Poly:
        return sum(
            (prod(map(Poly.of, map(self._symbol, own)), start=Poly.of(int(c))) for c, *own in terms), ZERO
        )

    def _index(self, index: Any) -> Index:
        return self._load(index) if isinstance(index, dict) else self._poly(index)

    def _load(self, entry: Json) -> Load:
        return Load(self._symbol(entry["in"]), self._index(entry["at"]))

    def _sum(self, terms: Any) -> Sum:
        for factor, *own in terms:
            small = all(abs(power) <= _MOST_POWER for power, *_ in own)
            _require(isfinite(factor) and small, "a number is out of range")
        return f.total(
            prod((self._factor(*rest) ** int(power) for power, *rest in own), start=f.number(factor))
            for factor, *own in terms
        )

    def _factor(self, kind: str, first: Any, *rest: Any) -> Sum:
        if kind == "scalar":
            return f.of(Scalar(self._symbol(first)))
        if kind == "load":
            return f.of(self._load(first))
        if kind == "apply":
            _require(
                first.isidentifier() and len(rest) == 1 + (first in ("max", "min", "gt")), "a call is none"
            )
            return f.apply(first, *map(self._sum, rest))
        var, low, high, body, shifted = rest
        _require(
            first in ("sum", "product", "max", "min") and isinstance(shifted, bool), "a reduction is none"
        )
        return f.reduce(
            first, self._symbol(var), self._index(low), self._index(high), self._sum(body), shifted
        )
