"""What a function does outside some of its loops, which tells whether their arrays can stay on a device."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence

from loopwright.frontend.c.locate import Loops
from loopwright.frontend.lower import syntax as s
from loopwright.ir.nest import Nest, Site
from loopwright.ir.types import CType

_FIELD = re.compile(r"(?<![\w.>])(\w+)(?:\[0\]\.|->)\w+")
_LOAD = re.compile(r"\[|->|(?<![\w)])\*|\b(?!sizeof)\w+\(")  # in text without spaces; a call may load too


class HostCode:
    """The function that holds a nest."""

    def __init__(self, nest: Nest) -> None:
        assert isinstance(nest.function, Loops)
        self._function, self._origins = function, origins = nest.function.function, nest.function.origins
        first, self._last = function.syntax.position(function.node.body), function.declaration.end
        # Offsets of the body's braces in the source's text.
        self.start, self.end = self._offset(first), self._offset(self._last)
        self.has_own_brace = origins.written_out(first) and origins.source.text[self.start] == "{"
        directives = origins.source.directives_between(self.start, self.end)
        self.has_directives = any(each.name != "pragma" for each in directives)

    def _offset(self, position: int) -> int:
        return self._origins.source.starts[self._origins.calls[position][0]]

    def uses_outside(self, kernels: Sequence[Site], harmless_calls: Container[str]) -> Iterator[str]:
        """Each reason to think that the function touches an array outside these nests."""
        function, syntax = self._function, self._function.syntax
        if syntax.unread or syntax.altered or syntax.unevaluated:
            yield "it has code that is not standard C"
        pending = list(function.tree.body.items)
        while pending:
            node = pending.pop(0)
            if isinstance(node, s.Loop) and node.kind != "do":
                offset = self._offset(node.position)
                if any(site.start <= offset < site.end for site in kernels):
                    continue
            if isinstance(node, s.Call) and node.name not in harmless_calls:
                yield "it calls a function outside its kernels"
            if _is_load(node):
                yield "it uses an array outside its kernels"
            if not isinstance(node, s.SizeOf):
                pending += node.children

    def loads_among(self, expressions: Iterable[str]) -> Iterator[str]:
        """The C expressions among these that may read through a pointer."""
        for text in expressions:
            rest = _FIELD.sub(self._unless_descriptor, self._expanded(text, frozenset()))
            if _LOAD.search(rest) and not text.startswith("(long)(sizeof"):
                yield text

    def _expanded(self, text: str, within: frozenset[str]) -> str:
        """Expands macros well enough to see loads: a macro's arguments are left after its body."""

        def body(word: re.Match[str]) -> str:
            macro = None if word[0] in within else self._function.unit.macros.at(word[0], self._last)
            return f"({self._expanded(' '.join(macro.body), within | {word[0]})})" if macro else word[0]

        return re.sub(r"\w+", body, text).replace(" ", "")

    def _unless_descriptor(self, field: re.Match[str]) -> str:
        records = [each.type.target for each in self._function.variables.values() if each.name == field[1]]
        return "0" if records and all(each and _describes_arrays(each) for each in records) else field[0]


def _is_load(node: s.Node) -> bool:
    if isinstance(node, s.Member) and node.arrow:
        return not _describes_arrays(node.record.type.element)
    return isinstance(node, s.Subscript | s.Dereference)


def _describes_arrays(record: CType) -> bool:
    """A struct with a pointer in it is no array's element, so it is never on a device."""
    return record.kind == "struct" and any(field.kind == "pointer" for field in record.fields.values())
