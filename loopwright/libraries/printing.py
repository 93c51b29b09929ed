"""Formulas as C."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count

from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.typed_code import Dialect
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.types import FLOAT, INT, LONG, CType
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Apply, Effect, Factor, Index, Load, Product, Reduce, Scalar, Sum

_COUNTERS = "ijklpq"


@dataclass(slots=True)
class _Block:
    var: Symbol | None
    lines: list[str] = field(default_factory=list)
    known: dict[Factor, Sum] = field(default_factory=dict)  # the reductions that it has worked out


class Writer:
    """Writes formulas as C. `spell` gives a parameter's or a pointer's text, and `fresh` gives new names."""

    def __init__(
        self,
        ctype: CType,
        spell: Callable[[Symbol], str],
        fresh: Callable[[str], str],
        unit: str = "    ",
        index_type: CType = LONG,
    ) -> None:
        self._type, self._spell, self._fresh, self._unit = ctype, spell, fresh, unit
        self._index_type = index_type
        self._names: dict[Symbol, str] = {}
        self._spare: list[str] = []  # the counters of loops that have ended
        self._cancelling: set[Factor] = set()  # sums that are added together, as the parts of a square are
        self._blocks = [_Block(None)]
        self.declared: Callable[[str], bool] = lambda _: True  # of the functions of `math.h`
        self.variables: Mapping[Symbol, str] = {}  # the arrays of one element that are spelled as plain names

    @property
    def lines(self) -> list[str]:
        return self._blocks[0].lines

    def named(self, text: str, ctype: CType | None = None) -> Sum:
        """A value that is printed as this text."""
        symbol = Symbol(f"&{text}", text, ctype or self._type, "local")
        self._names[symbol] = text
        return f.of(Scalar(symbol))

    def name(self, symbol: Symbol) -> str:
        return self._names.get(symbol) or self._spell(symbol)

    def index(self, index: Index) -> str:
        if isinstance(index, Load):
            return self._element(index)

        def spelling(symbol: Symbol) -> tuple[str, CType]:
            return self.name(symbol), self._index_type if symbol.role == "iterator" else symbol.type

        return Arithmetic(self._index_type, spelling).text(index)

    def _loop(self, var: Symbol, low: Index, high: Index, body: Callable[[], Iterable[str]]) -> list[str]:
        name = self._spare.pop() if self._spare else self._fresh(_COUNTERS[(len(self._blocks) - 1) % 6])
        self._names[var] = name
        opening = (
            f"for ({self._index_type.name} {name} = {self.index(low)}; {name} < {self.index(high)}; {name}++)"
        )
        self._blocks.append(_Block(var))
        last = list(body())
        inside = self._blocks.pop().lines + last
        self._spare.append(name)
        alone = len(inside) == 1 or (inside[0].startswith("for") and last == inside)
        lines = [self._unit + line for line in inside]
        return [opening, *lines] if alone else [f"{opening} {{", *lines, "}"]

    def everywhere(self, ranges: Sequence[tuple[Symbol, Poly]], line: Callable[[], str]) -> list[str]:
        """Loops over the ranges, around one statement."""
        if not ranges:
            return [line()]
        (var, extent), *inner = ranges
        return self._loop(var, ZERO, extent, lambda: self.everywhere(inner, line))

    def stores(self, effects: Sequence[Effect]) -> None:
        """Writes effects that have the same ranges. All their values are worked out before any is stored."""
        ranges = effects[0].ranges
        values = [effect.value for effect in effects]

        def nest(depth: int) -> list[str]:
            for value in values:
                self._hoist(value)
            if depth < len(ranges):
                return self._loop(ranges[depth][0], ZERO, ranges[depth][1], lambda: nest(depth + 1))
            targets = [self._element(effect.old) for effect in effects]
            texts = list(map(self.value, values))
            if not effects[1:]:
                return [f"{targets[0]} = {texts[0]};"]
            names = [self._fresh("next") for _ in effects]
            declared = [
                f"const {self._type.name} {n} = {text};" for n, text in zip(names, texts, strict=True)
            ]
            return declared + [f"{target} = {n};" for target, n in zip(targets, names, strict=True)]

        last = nest(0)
        self.lines.extend(last)

    def _known(self) -> dict[Factor, Sum]:
        return {reduction: value for block in self._blocks for reduction, value in block.known.items()}

    def _hoist(self, value: Sum) -> None:
        """Writes out each reduction whose counters are all running by now."""
        for whole in f.sums(value):
            outermost = (each for term, _ in whole.terms for each, _ in term)
            own = {each for each in outermost if isinstance(each, Reduce) and each.name == "sum"}
            self._cancelling |= own if len(own) > 1 else set()
        running = {block.var for block in self._blocks}
        for each in reversed(f.reductions(value)):
            ready = all(symbol in running for symbol in f.free(each) if symbol.role == "iterator")
            if ready and each not in self._known():
                self._blocks[-1].known[each] = self._reduction(each)

    def _reduction(self, found: Reduce) -> Sum:
        shift, body = Sum(), found.body
        if found.shifted:
            (exponent,) = f.calls(body, "exp")[0].operands
            shift = self._reduction(Reduce("max", found.var, found.low, found.high, exponent))
            body *= f.apply("exp", -shift)
        name = self._fresh({"max": "largest", "min": "least"}.get(found.name, found.name))
        if found.name in ("sum", "product"):
            start = self._number(found.name == "product")
        elif isinstance(found.low, Poly):
            start = self.value(f.at(body, found.var, found.low))
        else:
            start = "-INFINITY" if found.name == "max" else "INFINITY"

        wide = found in self._cancelling and self._type.kind == "float"

        def step() -> list[str]:
            text = ("(long double)" if wide else "") + self.value(body)
            if found.name in ("sum", "product"):
                return [f"{name} {'+' if found.name == 'sum' else '*'}= {text};"]
            return [f"{name} = {self._extreme(found.name, text, name)};"]

        loop = self._loop(found.var, found.low, found.high, step)
        self._blocks[-1].lines += [f"{'long double' if wide else self._type.name} {name} = {start};", *loop]
        return self.named(name) * f.apply("exp", shift)

    def value(self, value: Sum) -> str:
        self._hoist(value)
        match (value := f.replace(value, self._known())).factor:
            case Apply("whole", (inside,)) if not _is_integer(inside):
                return self._sum(inside)
            case Scalar(symbol) if symbol.type.kind == self._type.kind:
                return self.name(symbol)
            case Load(array) as load if array.type.element.kind == self._type.kind:
                return self._element(load)
        return self._sum(value)

    def _sum(self, value: Sum) -> str:
        parts = []
        for core, scale in f.by_core(value).items():
            if core and scale.terms[1:]:
                parts.append((1.0, self._product(core, 1, f"({self._sum(scale)})")))
            else:
                parts += [(factor, self._product((*own, *core), abs(factor))) for own, factor in scale.terms]
        parts.sort(key=lambda part: part[0] < 0)
        text = "".join(f" {'-' if factor < 0 else '+'} {text}" for factor, text in parts)
        return (f"-{text[3:]}" if text.startswith(" -") else text[3:]) or self._number(0)

    def _product(self, own: Product, factor: float, first: str | None = None) -> str:
        tests = [each for each, _ in own if isinstance(each, Apply) and each.name == "gt"]
        texts = [(self._factor(each), power) for each, power in own if each not in tests]
        above = [text for text, power in texts for _ in range(power)]
        below = [text for text, power in texts for _ in range(-power)]
        if 0 < factor < 1 and (1 / factor).is_integer() and float(f"{factor:.6g}") != factor:
            factor, below = 1, [self._number(1 / factor), *below]
        if first or factor != 1 or not above:
            above.insert(0, first or self._number(factor))
        text = " / ".join([" * ".join(above), *below])
        held = " && ".join(" > ".join(map(self._sum, test.operands)) for test in tests)
        return f"({held} ? {text} : {self._number(0)})" if tests else text

    def _number(self, value: float) -> str:
        whole = self._type.kind == "int"
        return str(round(value)) if whole else Dialect().constant(ir.Constant(float(value), self._type))

    def _extreme(self, name: str, first: str, second: str) -> str:
        return f"{first} {'>' if name == 'max' else '<'} {second} ? {first} : {second}"

    def _element(self, load: Load) -> str:
        return self.variables.get(load.array) or f"{self.name(load.array)}[{self.index(load.index)}]"

    def _cast(self, ctype: CType) -> str:
        """The cast that keeps two narrower numbers from being multiplied or divided in their own type."""
        if self._type.kind == "int":
            narrow = ctype.kind == "int" and max(ctype.size, INT.size) < self._type.size
        else:
            narrow = ctype.kind == "int" or ctype.size < self._type.size
        return f"({self._type.name})" if narrow else ""

    def _factor(self, factor: Factor) -> str:
        match factor:
            case Scalar(symbol):
                cast = (
                    f"({self._type.name})" if symbol.type.kind != self._type.kind else self._cast(symbol.type)
                )
                return cast + self.name(symbol)
            case Load():
                return self._cast(factor.array.type.element) + self._element(factor)
            case Apply("whole", (inside,)) if _is_integer(inside):
                return f"({self._type.name})({self.index(f.as_index(inside))})"
        assert isinstance(factor, Apply)
        texts, name = (
            list(map(self._sum, factor.operands)),
            factor.name + ("f" if self._type == FLOAT else ""),
        )
        if factor.name in ("max", "min", "group", "whole"):
            return f"({self._extreme(factor.name, *texts) if texts[1:] else texts[0]})"
        if factor.name == "fabs" and self._type.kind == "int":
            return f"({texts[0]} < 0 ? -({texts[0]}) : {texts[0]})"
        return f"{name if self.declared(name) else f'__builtin_{name}'}({', '.join(texts)})"


def _is_integer(value: Sum) -> bool:
    """Whether the value is a polynomial in integers, which is exact if it is worked out as one."""
    return all(
        factor.is_integer()
        and all(isinstance(e, Scalar) and e.symbol.type.kind == "int" and n > 0 for e, n in own)
        for own, factor in value.terms
    )


def name_supply(taken: Iterable[str]) -> Callable[[str], str]:
    """Gives names that differ from these and from each other."""
    used = set(taken)

    def fresh(wanted: str) -> str:
        name = next(each for each in chain([wanted], (f"{wanted}{n}" for n in count(2))) if each not in used)
        used.add(name)
        return name

    return fresh
