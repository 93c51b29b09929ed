"""Writes a generated nest as a C function, in one of the ways that applications lay out their arrays."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from loopwright.training.templates import Array, Body, For

FUNCTION = "kernel"
ELEMENTS = {"float": 4, "double": 8, "int": 4, "unsigned": 4, "short": 2, "byte": 1}
_LAYOUTS = {"flat": 45, "variable": 18, "global": 15, "struct": 12, "rows": 10}
_SCALARS = ("alpha", "beta")
_OTHER_NAMES = "src dst buf data in res grid tab coef values input output left right cur prev work"
_MATHS = r"\b(sqrt|exp|fabs|sin|cos|tanh)\("


def statements(body: Body) -> Iterator[str]:
    for node in body:
        yield from (node.low, node.high, *statements(node.body)) if isinstance(node, For) else [node]


class Spelling:
    def __init__(
        self, body: Body, arrays: Sequence[Array], element: str, small: Sequence[str], chance: random.Random
    ) -> None:
        """`small` are the sizes that a program might make constants."""
        self._body, self._element, self._chance = body, element, chance
        self._text = "\n".join(statements(body))
        self._layout = chance.choices(list(_LAYOUTS), list(_LAYOUTS.values()))[0]
        self._turned = {array.name for array in arrays if array.turnable and chance.random() < 0.35}
        self._arrays = {
            array.name: replace(array, lengths=array.lengths[:: -1 if array.name in self._turned else 1])
            for array in arrays
        }
        self._small = small if chance.random() < 0.5 else ()
        self._counter = chance.choices(["int", "long", "size_t"], [8, 1, 1])[0]
        if self._counter == "size_t" and any(loop.down for loop in _loops(body)):
            self._counter = "int"
        self._declared_first = chance.random() < 0.15
        self._restrict = "restrict " if chance.random() < 0.2 else ""

    def write(self, sizes: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        """The file, and the values of the sizes that are not constants in it."""
        constant = [name for name in sizes if self._layout == "global" or name in self._small]
        varying = [name for name in sizes if name not in constant]
        scalars = [name for name in _SCALARS if re.search(rf"\b{name}\b", self._text)]
        declared = [f"{self._counter} {name}" for name in varying] + [f"S {name}" for name in scalars]
        arrays = list(map(self._declaration, self._arrays.values()))
        counters = ", ".join(dict.fromkeys(loop.var for loop in _loops(self._body)))
        body = "\n".join(self._lines(self._body))
        if self._declared_first:
            body = f"    {self._counter} {counters};\n{body}"
        head = ["#include <stddef.h>"] if self._counter == "size_t" else []
        if re.search(_MATHS, body):
            head.append("#include <math.h>")
        head += [f"#define {name} {sizes[name]}" for name in constant]
        if any(a.type == "record" for a in self._arrays.values()):
            head.append("struct record { T x, y, z, w; };")
        prefix = "self->" if self._layout == "struct" else ""
        if prefix:
            head.append(f"struct state {{ {' '.join(f'{each};' for each in declared + arrays)} }};")
            body = re.sub(rf"\b({'|'.join([*varying, *scalars, *self._arrays])})\b", rf"{prefix}\1", body)
            declared = ["const struct state *self"]
        elif self._layout == "global":
            head += [f"{each};" for each in arrays]
        else:
            declared += arrays
        text = "\n".join([*head, f"void {FUNCTION}({', '.join(declared) or 'void'}) {{", body, "}\n"])
        if self._element == "float":
            text = re.sub(_MATHS, r"\1f(", text)
        names = self._names(text) | {name: f"N{name.upper()}" for name in constant}
        text = re.sub(r"(?<!\.)\b\w+\b", lambda word: names.get(word[0], word[0]), text)
        return text, {prefix + name: sizes[name] for name in varying}

    def _names(self, text: str) -> dict[str, str]:
        free = [name for name in _OTHER_NAMES.split() if not re.search(rf"\b{name}\b", text)]
        others = zip(self._arrays, self._chance.sample(free, len(self._arrays)), strict=True)
        narrow = self._element in ("byte", "short")
        element = "unsigned char" if self._element == "byte" else self._element
        types = {"T": element, "S": "int" if narrow else element}
        return types | {name: other for name, other in others if self._chance.random() < 0.3}

    def _declaration(self, array: Array) -> str:
        element = "struct record" if array.type == "record" else array.type
        if self._layout == "global" or (self._layout == "variable" and array.lengths[1:]):
            return f"{element} {array.name}[{']['.join(array.lengths)}]"
        if self._layout == "rows" and len(array.lengths) == 2:
            return f"{element} **{array.name}"
        written = re.search(rf"\b{array.name}\[[^=\n]*\](\.\w)? [-+*/^]?= ", self._text)
        return f"{'' if written else 'const '}{element} *{self._restrict}{array.name}"

    def _lines(self, body: Body, indent: str = "    ") -> Iterator[str]:
        for node in body:
            if isinstance(node, str):
                yield f"{indent}{self._subscripted(node)};"
                continue
            var, low, high = node.var, self._subscripted(node.low), self._subscripted(node.high)
            start = var if self._declared_first else f"{self._counter} {var}"
            up, down = f"{low}; {var} < {high}; {var}++", f"{high} - 1; {var} >= {low}; {var}--"
            braces = len(node.body) > 1
            yield f"{indent}for ({start} = {down if node.down else up}){' {' if braces else ''}"
            yield from self._lines(node.body, indent + "    ")
            if braces:
                yield indent + "}"

    def _subscripted(self, text: str) -> str:
        """Rewrites every reference to an array in the text for this layout."""
        nested = r"\[(?:[^][]|\[[^][]*\])*\]"

        def reference(found: re.Match[str]) -> str:
            array = self._arrays[found[1]]
            subscripts = [self._subscripted(each[1:-1]) for each in re.findall(nested, found[2])]
            subscripts = subscripts[:: -1 if array.name in self._turned else 1]
            if self._layout in ("global", "variable") or (self._layout == "rows" and len(subscripts) == 2):
                return f"{array.name}[{']['.join(subscripts)}]"
            flat = subscripts[0]
            for length, subscript in zip(array.lengths[1:], subscripts[1:], strict=True):
                flat = f"{_bracketed(flat)} * {_bracketed(length)} + {subscript}"
            return f"{array.name}[{flat}]"

        return re.sub(rf"\b(\w+)((?:{nested})+)", reference, text)


def _bracketed(text: str) -> str:
    return f"({text})" if " " in text else text


def _loops(body: Body) -> Iterator[For]:
    for node in body:
        if isinstance(node, For):
            yield node
            yield from _loops(node.body)
