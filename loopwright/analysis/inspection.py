"""Plans the inspector: a pass on the host that finds extents which depend on data, as in sparse rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count

from loopwright.analysis.flattening.storage import Shared, Storage
from loopwright.analysis.footprints import view_of
from loopwright.analysis.slicing import loaded_symbols, slice_of
from loopwright.frontend.source.tokens import for_display
from loopwright.ir import typed_code as ir
from loopwright.ir.binding import Argument, Inspected, Inspection
from loopwright.ir.counting import step_of
from loopwright.ir.memory import Base, Extent
from loopwright.ir.nest import Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import LONG

Rising = Mapping[str, tuple[Symbol, ...]]


def with_rising_rows(
    body: Sequence[ir.Node], storage: Storage, obstacles: Mapping[str, frozenset[Symbol]]
) -> tuple[tuple[ir.Node, ...], Rising]:
    """Makes a loop parallel if its iterations walk separate stretches, as in `value[e] *= s[r]`.

    The inspector then checks that each stretch lies above the one before. `obstacles` has, for each loop, the
    arrays through which its iterations may depend on each other.
    """
    flat = {each.symbol for each in storage.shared.values() if not each.width and not each.member}
    rising: dict[str, tuple[Symbol, ...]] = {}
    for loop, around in ir.walk(body):
        if not isinstance(loop, ir.For) or any(outer.parallel or outer.label in rising for outer in around):
            continue
        # A histogram is an obstacle too, if the device has no atomic instruction for its updates.
        histograms = (each for each in loop.reductions if each.place is None)
        slow = {
            each.symbol for each in histograms if not ir.has_atomic(each.operator, each.symbol.type.element)
        }
        arrays = obstacles[loop.label] | slow if loop.label in obstacles else None
        if not arrays or not arrays <= flat or any(inner.parallel for inner in ir.loops(loop.body)):
            continue
        touched = (e for e in ir.expressions(loop.body) if isinstance(e, ir.Element) and e.array in arrays)
        if all(_walks(element, loop) for element in touched):
            rising[loop.label] = tuple(sorted(arrays, key=lambda symbol: symbol.key))

    def freed(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.For) and node.label in rising):
            return node
        carries = node.carries - {*rising[node.label]}
        sums = tuple(each for each in node.reductions if each.symbol in carries)
        return replace(node, carries=carries, reductions=sums, obstacle=None)

    return ir.transformed(body, freed), rising


def _walks(element: ir.Element, loop: ir.For) -> bool:
    """Whether an irregular loop steps the element's subscript along, from a start that depends on `loop`."""
    assignments = [node for node, _ in ir.walk(loop.body) if isinstance(node, ir.Assign)]
    stepped = {ir.symbol_of(node.target) for node in assignments if step_of(node)}
    sources = _symbols(element.index)
    if stepped.isdisjoint(sources) or any(isinstance(part, ir.Element) for part in ir.parts(element.index)):
        return False
    for _ in assignments:
        sources |= {
            s for node in assignments if ir.symbol_of(node.target) in sources for s in _symbols(node.value)
        }
    return loop.var in sources


def _symbols(value: ir.Expression) -> set[Symbol]:
    found = {part.symbol for part in ir.parts(value) if isinstance(part, ir.Variable)}
    return found.union(*(part.poly.symbols for part in ir.parts(value) if isinstance(part, ir.Affine)))


def inspection_of(
    nest: Nest,
    body: Sequence[ir.Node],
    storage: Storage,
    known: Mapping[Symbol, Argument],
    rising: Rising,
    wraps: bool,
) -> Inspection:
    """`known` has the arrays whose extents need no inspection. Raises Refusal."""
    shared = {each.symbol: each for each in storage.shared.values()}
    ordered = {array for arrays in rising.values() for array in arrays}
    noted = [s for s, each in shared.items() if s not in known or each.width or s in ordered]
    plain = [s for s in noted if not (wraps or shared[s].width or shared[s].member or s in ordered)]
    cut = slice_of(body, noted, plain)
    _check_runs_first(cut.body, shared, nest.reassociate)
    names = _Names(nest.site.taken)
    doubtful = {
        (a.base, b.base) for pair in nest.assumptions.apart for a, b in (pair, pair[::-1]) if a.rows or b.rows
    }
    doubtful |= nest.assumptions.may_alias
    read = {shared[symbol].base.key for symbol in loaded_symbols(cut.body) if symbol in shared}
    read |= {each.base.key.removesuffix("[]") for each in shared.values() if each.width}
    arrays = {}
    for symbol, each in shared.items():
        argument = _found(each, names, symbol not in cut.loose) if symbol in noted else known[symbol]
        watched = each.written and any(a == each.base and b.key in read for a, b in doubtful)
        arrays[symbol] = Inspected(argument, each.written, symbol in noted, each.width, watched)
    # A table's rows each have an extent, so a loop that moves along them cannot skip any.
    tables = [(symbol, each.width) for symbol, each in shared.items() if each.width]
    whole = {*rising, *(loop.label for loop in ir.loops(cut.body) if _moves_row(loop, dict(tables)))}
    spans = _spans(nest, storage, arrays, {base for pair in doubtful for base in pair})
    ends_only = frozenset() if wraps else cut.ends_only - whole
    return Inspection(cut.body, arrays, spans, ends_only, cut.once - whole, rising)


def _moves_row(loop: ir.For, widths: Mapping[Symbol, Symbol]) -> bool:
    elements = (e for e in ir.expressions(loop.body) if isinstance(e, ir.Element) and e.array in widths)
    return any(loop.var in _symbols(ir.row_and_column(e, widths[e.array])[0]) for e in elements)


def _check_runs_first(body: Sequence[ir.Node], shared: Mapping[Symbol, Shared], fuses: bool) -> None:
    """Refuses unless the host, running before the kernel, computes the same subscripts as the device will."""
    for node, _ in ir.walk(body):
        for each in ir.evaluated(node):
            if isinstance(each, ir.Element) and each.array in shared and shared[each.array].written:
                cause = f"`{for_display(shared[each.array].text)}`, which the nest changes"
            elif isinstance(each, ir.Call) and each.name in ir.ROUNDED_CALLS:
                cause = f"`{each.name}`, which a device rounds its own way"
            elif (
                fuses
                and each.type.kind == "float"
                and isinstance(each, ir.Operation)
                and each.operator in "+-*/"
            ):
                cause = "floating-point arithmetic, which --reassociate lets a device round its own way"
            else:
                continue
            reason = f"the part of memory that the nest reaches depends on {cause}, so it cannot be copied"
            raise Refusal(node.line, reason, "clamp the subscript, or give the array a declared size")


class _Names:
    def __init__(self, taken: Collection[str]) -> None:
        self._taken = set(taken)

    def fresh(self, stem: str) -> str:
        spellings = (f"{stem}{number or ''}" for number in count())
        self._taken.add(name := next(each for each in spellings if each not in self._taken))
        return name

    def pair(self, *stems: str) -> tuple[Poly, Poly]:
        low, high = (Poly.of(Symbol(name, name, LONG, "parameter")) for name in map(self.fresh, stems))
        return low, high


def _found(shared: Shared, names: _Names, sure: bool) -> Argument:
    stem, view = shared.symbol.name.rstrip("_"), view_of(shared)
    elements = names.pair(f"{stem}_low", f"{stem}_high")
    if not shared.width:
        return Argument(view.text, Extent(view, elements), sure, member=shared.member)
    rows = names.pair(f"{stem}_top", f"{stem}_bottom")
    return Argument(view.text, Extent(view, elements, rows), columns=names.fresh(f"{stem}_columns"))


def _spans(
    nest: Nest, storage: Storage, arrays: Mapping[Symbol, Inspected], doubtful: Collection[Base]
) -> tuple[tuple[bool, tuple[Extent, ...]], ...]:
    """All that the nest touches through one pointer or variable counts as one stretch of memory."""
    parts: dict[Base, dict[tuple[str, Extent], None]] = {}
    pairs = [(each.base, arrays[each.symbol].argument.extent) for each in storage.shared.values()]
    beside_tables = (each for pair in nest.assumptions.apart if pair[0].rows or pair[1].rows for each in pair)
    pairs += [(extent.base, extent) for extent in (*beside_tables, *nest.assumptions.unguarded)]
    passed = ((text, base) for text, base in storage.passed_from.items() if base in doubtful)
    pairs += [(base, Extent(Base("object", text, text), None)) for text, base in passed]
    for base, extent in pairs:
        parts.setdefault(base, {})[extent.base.text, extent] = None
    if lost := sorted(base.text for base in doubtful if base not in parts):
        reason = f"`{for_display(lost[0])}` may overlap what the nest writes, which cannot be checked"
        raise Refusal(nest.site.line, reason, "declare the pointers as `restrict` parameters")
    written = {each.base for each in storage.shared.values() if each.written}
    flat = ((base, own) for base, own in parts.items() if base.kind != "rows")
    return tuple((base in written, tuple(extent for _, extent in own)) for base, own in flat)
