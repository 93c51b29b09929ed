"""A rewritten nest as the C that takes its place: the new loops, their guard, and the original in the `else`."""

from dataclasses import dataclass

from loopwright.analysis.dependences import dependences
from loopwright.analysis.facts import Facts
from loopwright.analysis.sets import TooHard
from loopwright.backends.guards import Guard
from loopwright.backends.printer import Block, Printer
from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest, Site
from loopwright.ir.refusal import Refusal

_ONLY_GCC = "#if defined(__GNUC__) && !defined(__clang__)"
_GCC_UNROLLS = 16


@dataclass(frozen=True, slots=True)
class Rewrite:
    site: Site
    text: str  # one statement, or several where the nest stands in a block; its first line is not indented
    guards: tuple[str, ...]


def render(nest: Nest) -> Rewrite:
    try:
        return _render(nest)
    except TooHard:
        raise Refusal(nest.site.line, "checking the new bounds is beyond the limit of effort") from None
    except Refusal as refusal:
        raise Refusal(refusal.line or nest.site.line, refusal.reason, refusal.remedy) from None


def _render(nest: Nest) -> Rewrite:
    site, assumed = nest.site, nest.assumptions
    apart = assumed.apart if nest.reordered or assumed.always_apart else ()
    layout = bool(apart) or (nest.reordered and bool(assumed.layout))
    known = assumed.conditions if layout else assumed.entry + assumed.values
    # A plain swap of plain loops needs no guard at all, so the entry conditions come in only when wanted.
    guarded = layout or nest.entered or assumed.always_entry or (nest.reordered and _relies_on_entry(nest))
    facts = Facts(known if guarded else ())
    printer = Printer(nest, facts, lambda loop, around: _hints(nest, loop, around))
    body = printer.print()
    if not guarded and facts.known:
        facts = Facts(known)
        printer = Printer(nest, facts, lambda loop, around: _hints(nest, loop, around))
        body = printer.print()
    guard = Guard(facts.known, apart, site)
    lines = _guarded(guard, body, printer) if guard else _unguarded(nest, body, printer)
    indented = (site.indent + part if part else "" for line in lines for part in line.split("\n"))
    return Rewrite(site, "\n".join(indented)[len(site.indent) :], guard.described())


def _relies_on_entry(nest: Nest) -> bool:
    """Dependences are worked out with the conditions on the parameters that subscripts use."""
    used = {
        s for access in tree.accesses(nest.body) for subscript in access.subscripts for s in subscript.symbols
    }
    return any(not used.isdisjoint(fact.symbols) for fact in nest.assumptions.conditions)


def _hints(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> list[str]:
    # gcc unrolls a short loop before it looks for vectors, and then finds them only by luck.
    short = loop.lanes and (loop.range.trips or 0) <= _GCC_UNROLLS
    return [*_independence(nest, loop, around), *["#pragma GCC unroll 1"] * short]


def _independence(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> list[str]:
    """gcc cannot see what the guard has shown, and gives up on vectors where it fears too many aliases."""
    if not nest.reordered or not tree.is_innermost(loop) or "rest" in loop.label.split(".")[-1]:
        return []
    accesses = tree.accesses(loop.body)
    pointers = any(access.base.kind in ("pointer", "rows") for access in accesses)
    stores = [a for a in accesses if a.writes and a.base.kind != "local"]
    doubted = pointers and stores and (nest.assumptions.apart or len({a.path for a in stores}) > 1)
    if not doubted or any(dependence.carried for dependence in dependences(nest, loop, around)):
        return []
    return [_ONLY_GCC, "#pragma GCC ivdep", "#endif"]


def _unguarded(nest: Nest, body: Block, printer: Printer) -> list[str]:
    for name in nest.borrowed:
        if name not in printer.borrowed:
            body.add(f"(void){name};")
    declares = bool(body.declarations) or body.count > len(nest.body) + len(nest.exits)
    lines = body.all
    if nest.site.alone or declares or (lines[0].startswith("#") and not nest.site.text.startswith("#")):
        return ["{", *printer.indented(lines), "}"]
    return lines


def _guarded(guard: Guard, body: Block, printer: Printer) -> list[str]:
    site = guard.site
    setup, test = guard.lines(printer.fresh)
    first, *rest = site.text.split("\n")
    original = [first, *(line.removeprefix(site.indent) for line in rest)]
    lines = [f"if ({test[0]}", *printer.indented(test[1:])]
    lines[-1] += ") {"
    lines += [*printer.indented(body.all), "} else {", *printer.indented(original), "}"]
    return ["{", *printer.indented(setup + lines), "}"] if setup or site.alone else lines
