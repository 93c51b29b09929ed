"""A learned function as a program in C."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from loopwright.backends.c.typed_code import braced
from loopwright.ir.poly import Symbol
from loopwright.ir.types import INT, LONG
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Effect, Factor, Load, Sum
from loopwright.libraries.learned import Case
from loopwright.libraries.printing import Writer, name_supply
from loopwright.libraries.spec.signatures import RETURN, Signature

Spell = Callable[[Symbol], str]


def program(signature: Signature, cases: Sequence[Case]) -> str:
    """A definition with the library's name and parameters, in plain types."""

    def spell(symbol: Symbol) -> str:
        return f"(*{symbol.name})" if signature[symbol.name].passing == "reference" else symbol.name

    lines = []
    for case in cases:
        fresh = name_supply(each.name for each in signature.parameters)
        result = fresh("result")
        idle = " || ".join(f"{spell(signature[name].symbol)} == 0" for name in case.idle)
        own = [f"if ({idle})", "    return 0;" if signature.returns else "    return;"] if idle else []
        loops = body(signature, case, spell, fresh, result)
        if signature.returns and loops[-1].startswith(f"{result} = "):
            own += [*loops[:-1], loops[-1].replace(f"{result} =", "return", 1)]
        elif signature.returns:
            own += [f"{signature.returns} {result};", *loops, f"return {result};"]
        else:
            own += loops
        tests = [
            f"{spell(signature[name].symbol)} == {_constant(text, signature[name].choices[text])}"
            for name, text in case.choices.items()
            if len(signature[name].choices) > 1
        ]
        lines += braced(f"if ({' && '.join(tests)})", own) if tests else own
    if signature.returns and cases[1:]:
        lines.append("return 0;")
    held = [f"{p.name} is {next(iter(p.choices))}" for p in signature.parameters if len(p.choices) == 1]
    text = "\n".join(braced(signature.prototype(), lines))
    if held:
        text = f"/* Where {', '.join(held)}. */\n{text}"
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
    """The loops of one case, which leave any result in `result`. `headed` says that `math.h` is included."""
    copies = {
        a: Symbol(f"&{a.key}", fresh(f"old_{a.name}"), a.type, "local") for a in overwritten_outputs(case)
    }
    lines = []
    for array, copy in copies.items():
        own, known = signature[array.name], {each.name: spell(each.symbol) for each in signature.parameters}
        size = _spelled(own.size or "1", known)
        size = f"sizeof({own.type}) * " + (f"{own.pack} * ({size})" if own.pack > 1 else f"({size})")
        lines.append(f"{own.type} *{copy.name} = memcpy(malloc({size} + 1), {spell(array)}, {size});")
    wide = any(signature[name].ctype.size > INT.size for name in signature.sizes)

    def redirected(factor: Factor) -> Sum | None:
        if isinstance(factor, Load) and factor.array in copies:
            return f.of(Load(copies[factor.array], factor.index))
        return None

    for group in _groups(case):
        ctype, counting = group[0].array.type.element, LONG if wide else INT
        writer = Writer(
            ctype, lambda s: s.name if s.role == "local" else spell(s), fresh, index_type=counting
        )
        writer.declared = lambda _: headed
        effects = [replace(e, value=f.rebuild(e.value, redirected)) for e in group]
        writer.variables = {effect.array: result for effect in group if effect.array.name == RETURN}
        writer.stores(effects)
        lines += writer.lines
    return lines + [f"free({copy.name});" for copy in copies.values()]


def _spelled(size: str, names: dict[str, str]) -> str:
    return re.sub(r"(?:(?<=^)\*|(?<=\()\*)?\b(\w+)", lambda word: names.get(word[1], word[0]), size)


def _groups(case: Case) -> list[list[Effect]]:
    """The effects that share their loops, in the order in which they run."""
    ordered = sorted(case.effects, key=lambda effect: effect.array.name != RETURN)
    return [list(own) for _, own in groupby(ordered, lambda effect: (effect.ranges, effect.array.type))]


def overwritten_outputs(case: Case) -> list[Symbol]:
    """The outputs of which an element would be read after it has been written."""
    groups, found = _groups(case), list[Symbol]()
    for at, group in enumerate(groups):
        earlier = {effect.array for own in groups[:at] for effect in own}
        for effect in group:
            found += [load.array for load in f.loads(effect.value) if load.array in earlier]
            hoisted = f.reductions(effect.value)
            ahead = {each: f.number(2) for each in hoisted if f.free(each).isdisjoint(dict(effect.ranges))}
            for load in f.loads(f.replace(effect.value, dict(ahead.items()))) if effect.ranges else ():
                own = [each.old for each in group if each.array is load.array]
                if own and load not in own:
                    found.append(load.array)
    return list(dict.fromkeys(found))
