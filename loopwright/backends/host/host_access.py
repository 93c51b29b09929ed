"""Finds the ported functions that use arrays on the host too, and so cannot leave them on a device.

Between a user's begin and end calls, the host's copy of an array may be out of date. Such a function
therefore pauses that for as long as it runs: it fetches every array first, and then copies as usual.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopwright.frontend.c.host_code import HostCode
from loopwright.frontend.source.edits import Edit
from loopwright.ir import typed_code as ir
from loopwright.ir.binding import Binding

_MATHS = {name + suffix for name in (*ir.EXACT_CALLS, *ir.ROUNDED_CALLS) for suffix in ("", "f")}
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
        """The edit that starts the function with a pause. `quiet` silences warnings about it."""
        if self.brace is None:
            return []
        lines = _PAUSE.format(prefix=prefix).split("\n")
        lines = quietly_declared(lines) if quiet else lines
        return [Edit(self.brace, self.brace + 1, "\n".join(["{", *(self.indent + x for x in lines), ""]))]


def quietly_declared(lines: Sequence[str]) -> list[str]:
    """Wraps lines for builds that forbid declaring a function inside another, or more than once."""
    ignored = (f'#pragma GCC diagnostic ignored "-W{name}"' for name in ("nested-externs", "redundant-decls"))
    return ["#pragma GCC diagnostic push", *ignored, *lines, "#pragma GCC diagnostic pop"]


def host_accesses(bindings: Sequence[Binding], rewritten: Sequence[int]) -> list[HostAccess]:
    """Looks at the functions that hold these ported nests. Other builds get other code at `rewritten`."""
    functions: dict[str, list[Binding]] = {}
    for binding in bindings:
        functions.setdefault(binding.nest.site.function, []).append(binding)
    found = []
    for name, own in functions.items():
        host = HostCode(own[0].nest)
        others = host.has_directives or any(host.start <= at <= host.end for at in rewritten)
        if reason := "it differs between builds" if others else next(_reasons(host, own), None):
            brace = host.start if host.has_own_brace else None
            found.append(HostAccess(name, reason, brace, own[0].nest.site.indent_unit))
    return found


def _reasons(host: HostCode, bindings: Sequence[Binding]) -> Iterator[str]:
    for binding in bindings:
        site = binding.nest.site
        if site.switch_tests or site.type_tests or site.spellings:
            yield "it differs between builds"
        if binding.inspection:
            yield "it inspects its arrays on the host"
        if any(argument.extent.rows or argument.member or not argument.sure for argument in binding.arrays):
            yield "it gathers an array on the host"
        # The host works these out, to pass the kernel's scalars and to test the guard.
        texts = [text for text in binding.scalars if isinstance(text, str)]
        texts += sorted(symbol.name for fact in binding.facts for symbol in fact.symbols)
        yield from (f"it reads `{text}` on the host" for text in host.loads_among(texts))
    yield from host.uses_outside([binding.nest.site for binding in bindings], _MATHS)
