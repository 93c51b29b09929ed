"""A learned function as a program in C."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from loopwright.backends.kernel_c import braced
from loopwright.ir.poly import Symbol
from loopwright.ir.types import INT, LONG
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Effect, Factor, Load, Reduce, Sum
from loopwright.libraries.learned import Case
from loopwright.libraries.printing import Writer, numbered
from loopwright.libraries.spec.signatures import RETURN, Signature

Spell = Callable[[Symbol], str]


def program(signature: Signature, cases: Sequence[Case]) -> str:
    """With the library's name and parameters, in plain types."""

    def spell(symbol: Symbol) -> str:
        return f"(*{symbol.name})" if signature[symbol.name].passing == "reference" else symbol.name

    lines = []
    for case in cases:
        fresh = numbered(each.name for each in signature.parameters)
        result = fresh("result")
        idle = " || ".join(f"{spell(signature[name].symbol)} == 0" for name in case.idle)
        own = [f"if ({idle})", f"    return{' 0' * bool(signature.returns)};"] if idle else []
        loops = body(signature, case, spell, fresh, result)
        if signature.returns and loops[-1].startswith(f"{result} = "):
            own += [*loops[:-1], loops[-1].replace(f"{result} =", "return", 1)]
        else:
            own += (
                [f"{signature.returns} {result};", *loops, f"return {result};"]
                if signature.returns
                else loops
            )
        tests = [
            f"{spell(signature[name].symbol)} == {_constant(text, signature[name].choices[text])}"
            for name, text in case.choices.items()
            if len(signature[name].choices) > 1
        ]
        lines += braced(f"if ({' && '.join(tests)})", own) if tests else own
    lines += ["return 0;"] * bool(signature.returns and cases[1:])
    held = [f"{p.name} is {next(iter(p.choices))}" for p in signature.parameters if len(p.choices) == 1]
    text = "\n".join(
        [*[f"/* Where {', '.join(held)}. */"] * bool(held), *braced(signature.prototype(), lines)]
    )
    needs = {
        "math.h": re.search(r"\b(?!if|for|return|sizeof|malloc|memcpy|free)\w+\(|INFINITY", " ".join(lines))
    }
    needs |= dict.fromkeys(("stdlib.h", "string.h"), re.search(r"\bmalloc\(", text))
    return "".join(f"#include <{header}>\n" for header, needed in needs.items() if needed) + text + "\n"


def _constant(text: str, value: float) -> str:
    return f"{value} /* {text} */" if text.isidentifier() else text


def body(
    signature: Signature,
    case: Case,
    spell: Spell,
    fresh: Callable[[str], str],
    result: str,
    headed: bool = True,
) -> list[str]:
    """The loops of one case. What it returns is left in `result`; `headed` is whether `math.h` is there."""
    ordered = sorted(case.effects, key=lambda effect: effect.array.name != RETURN)
    groups = [list(own) for _, own in groupby(ordered, lambda effect: (effect.ranges, effect.array.type))]
    copies = {a: Symbol(f"&{a.key}", fresh(f"old_{a.name}"), a.type, "local") for a in _overwritten(groups)}
    lines = []
    for array, copy in copies.items():
        own, known = signature[array.name], {each.name: spell(each.symbol) for each in signature.parameters}
        size = _spelled(own.size or "1", known)
        size = f"sizeof({own.type}) * {f'{own.pack} * ' * (own.pack > 1)}({size})"
        lines.append(f"{own.type} *{copy.name} = memcpy(malloc({size} + 1), {spell(array)}, {size});")
    wide = any(signature[name].ctype.size > INT.size for name in signature.sizes)

    def redirected(factor: Factor) -> Sum | None:
        own = isinstance(factor, Load) and factor.array in copies
        return f.of(Load(copies[factor.array], factor.index)) if own and isinstance(factor, Load) else None

    for group in groups:
        ctype, counting = group[0].array.type.element, LONG if wide else INT
        writer = Writer(
            ctype, lambda s: s.name if s.role == "local" else spell(s), fresh, index_type=counting
        )
        writer.declared = lambda _: headed
        effects = [replace(e, value=f.mapped(e.value, redirected, lambda index: index)) for e in group]
        writer.variables = {effect.array: result for effect in group if effect.array.name == RETURN}
        writer.stores(effects)
        lines += writer.lines
    return lines + [f"free({copy.name});" for copy in copies.values()]


def _spelled(size: str, names: dict[str, str]) -> str:
    return re.sub(r"(?:(?<=^)\*|(?<=\()\*)?\b(\w+)", lambda word: names.get(word[1], word[0]), size)


def _overwritten(groups: Sequence[Sequence[Effect]]) -> list[Symbol]:
    """The outputs of which an element would be read after it has been written."""
    found: list[Symbol] = []
    for at, group in enumerate(groups):
        earlier = {effect.array for own in groups[:at] for effect in own}
        for effect in group:
            found += [load.array for load in f.loads(effect.value) if load.array in earlier]
            hoisted = (each for each in f.factors(effect.value) if isinstance(each, Reduce))
            ahead = {each: f.number(2) for each in hoisted if f.free(each).isdisjoint(dict(effect.ranges))}
            for load in f.loads(f.replaced(effect.value, dict(ahead.items()))) if effect.ranges else ():
                own = [each.old for each in group if each.array is load.array]
                found += [load.array] * bool(own and load not in own)
    return list(dict.fromkeys(found))
