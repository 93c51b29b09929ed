"""Finds the ported functions that use arrays on the host too, and so cannot leave them on a device.

Between a user's begin and end calls, the host's copy of an array may be out of date. Such a function
therefore pauses that for as long as it runs: it fetches every array first, and then copies as usual.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pycparser import c_ast

from loopwright.frontend.c.syntax import AST
from loopwright.frontend.lower.context import Context, Reading
from loopwright.ir import kernel as k
from loopwright.ir import tree
from loopwright.ir.binding import Binding
from loopwright.ir.types import CType
from loopwright.transform.rules.code import Edit

_MATHS = {name + suffix for name in (*k.EXACT_CALLS, *k.ROUNDED_CALLS) for suffix in ("", "f")}
_FIELD = re.compile(r"(?<![\w.>])(\w+)(?:\[0\]\.|->)\w+")
_LOAD = re.compile(r"\[|->|(?<![\w)])\*|\b(?!sizeof)\w+\(")  # in text without spaces; a call may load too
_PAUSE = """\
/* It uses arrays on the host too, so none stays on the device while it runs. */
extern int {prefix}_data_pause(void);
extern void {prefix}_data_resume(const int *);
const int lw_pauses __attribute__((cleanup({prefix}_data_resume), unused)) = {prefix}_data_pause();"""


@dataclass(frozen=True, slots=True)
class HostAccess:
    function: str
    reason: str
    brace: int | None  # where its body starts in the source; None where a macro starts it
    indent: str

    def pause(self, prefix: str, quiet: bool) -> list[Edit]:
        """`quiet` is for builds that forbid declaring functions inside another."""
        if self.brace is None:
            return []
        lines = _PAUSE.format(prefix=prefix).split("\n")
        lines = quietly_declared(lines) if quiet else lines
        return [Edit(self.brace, self.brace + 1, "\n".join(["{", *(self.indent + x for x in lines), ""]))]


def quietly_declared(lines: Sequence[str]) -> list[str]:
    """For builds that forbid declaring a function inside another, or more than once."""
    ignored = (f'#pragma GCC diagnostic ignored "-W{name}"' for name in ("nested-externs", "redundant-decls"))
    return ["#pragma GCC diagnostic push", *ignored, *lines, "#pragma GCC diagnostic pop"]


def host_accesses(bindings: Sequence[Binding], rewritten: Sequence[int]) -> list[HostAccess]:
    """Of the functions that hold these ported nests. Other builds get other code at `rewritten`."""
    functions: dict[str, list[Binding]] = {}
    for binding in bindings:
        functions.setdefault(binding.nest.site.function, []).append(binding)
    found = []
    for name, own in functions.items():
        context = _context(own[0])
        origins, body = context.origins, context.function.node.body
        first, last = context.function.syntax.position(body), context.function.syntax.end(body)
        start, end = (origins.source.starts[origins.calls[at][0]] for at in (first, last))
        others = any(start <= at <= end for at in rewritten)
        others |= any(each.name != "pragma" for each in origins.source.directives_between(start, end))
        if reason := "it differs between builds" if others else next(_reasons(context, own), None):
            brace = start if origins.written_out(first) and origins.source.text[start] == "{" else None
            found.append(HostAccess(name, reason, brace, own[0].nest.site.indent_unit))
    return found


def _context(binding: Binding) -> Context:
    reading = tree.leaves(binding.nest.body)[0].statement.reading
    assert isinstance(reading, Reading)
    return reading.context


def _reasons(context: Context, bindings: Sequence[Binding]) -> Iterator[str]:
    function, origins = context.function, context.origins
    for binding in bindings:
        site = binding.nest.site
        if site.switch_tests or site.type_tests or site.spellings:
            yield "it differs between builds"
        if binding.inspection:
            yield "it inspects its arrays on the host"
        if any(argument.extent.rows or argument.member or not argument.sure for argument in binding.arrays):
            yield "it gathers an array on the host"
        yield from (f"it reads `{text}` on the host" for text in _host_loads(context, binding))
    if function.syntax.unread or function.syntax.altered or function.syntax.unevaluated:
        yield "it has code that is not standard C"
    pending = list(function.node.body)
    while pending:
        node = pending.pop(0)
        if isinstance(node, c_ast.For | c_ast.While):
            offset = origins.source.starts[origins.calls[function.syntax.position(node)][0]]
            if any(each.nest.site.start <= offset < each.nest.site.end for each in bindings):
                continue
        if isinstance(node, c_ast.FuncCall) and getattr(node.name, "name", None) not in _MATHS:
            yield "it calls a function outside its kernels"
        if _is_load(context, node):
            yield "it uses an array outside its kernels"
        if not (isinstance(node, c_ast.UnaryOp) and node.op == "sizeof"):
            pending += node


def _describes_arrays(record: CType) -> bool:
    """A struct with a pointer in it is no array's element, so it is never on a device."""
    return record.kind == "struct" and any(field.kind == "pointer" for field in record.fields.values())


def _is_load(context: Context, node: AST) -> bool:
    if isinstance(node, c_ast.StructRef) and node.type == "->":
        pointer = context.function.type_of(node.name)
        return not (pointer.target and _describes_arrays(pointer.target))
    return isinstance(node, c_ast.ArrayRef) or (isinstance(node, c_ast.UnaryOp) and node.op == "*")


def _host_loads(context: Context, binding: Binding) -> Iterator[str]:
    """What the host reads through pointers, to test the guard and to pass the kernel's scalars."""
    texts = [text for text in binding.scalars if isinstance(text, str)]
    texts += sorted(symbol.name for fact in binding.facts for symbol in fact.symbols)
    function = context.function
    position = function.syntax.end(function.node.body)

    def expanded(text: str, within: frozenset[str]) -> str:
        """Well enough to see loads: a macro's arguments are left after its body."""

        def body(word: re.Match[str]) -> str:
            macro = None if word[0] in within else function.unit.macros.at(word[0], position)
            return f"({expanded(' '.join(macro.body), within | {word[0]})})" if macro else word[0]

        return re.sub(r"\w+", body, text).replace(" ", "")

    def unless_described(field: re.Match[str]) -> str:
        records = [each.type.target for each in function.variables.values() if each.name == field[1]]
        return "0" if records and all(each and _describes_arrays(each) for each in records) else field[0]

    for text in texts:
        rest = _FIELD.sub(unless_described, expanded(text, frozenset()))
        if _LOAD.search(rest) and not text.startswith("(long)(sizeof"):
            yield text
