"""Finds the arrays that need not be copied to the device, since their old values do not matter."""

from collections.abc import Iterable, Sequence

from loopwright.analysis.facts import Facts
from loopwright.backends.gpu.nests import accesses, loaded
from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol

_Store = tuple[Poly, tuple[k.For, ...]]


def overwritten(kernel: k.Kernel, array: k.Array) -> bool:
    """Whether every element is stored to, and before it is read, by the first nest that touches the array."""
    for node in kernel.body:
        touched = [element for element, _ in accesses([node]) if element.array is array.symbol]
        if not touched:
            continue
        stores = _certain([node], array.symbol, ())
        if array.symbol in loaded([node]) and not (
            len(set(touched)) == 1 and _starts_by_storing(node, array)
        ):
            return False
        facts = Facts(kernel.facts)
        return any(_covers(store, stores, array, facts) for store in stores)
    return False


def _starts_by_storing(node: k.Node, array: k.Array) -> bool:
    """As `c[i][j] = 0` does before a loop of `c[i][j] += ...`."""
    if isinstance(node, k.For):
        first = next(n for n in node.body if any(e.array is array.symbol for e, _ in accesses([n])))
        moves = any(
            e.flat and node.var in e.flat.symbols for e, _ in accesses([first]) if e.array is array.symbol
        )
        return moves and _starts_by_storing(first, array)
    return isinstance(node, k.Assign) and array.symbol not in loaded([node])


def _certain(nodes: Iterable[k.Node], array: Symbol, around: tuple[k.For, ...]) -> list[_Store]:
    """The stores that happen in every iteration of the loops around them."""
    found: list[_Store] = []
    for node in nodes:
        match node:
            case k.Assign(target=k.Element() as target) if target.array is array and target.flat is not None:
                found.append((target.flat, around))
            case k.For():
                found += _certain(node.body, array, (*around, node))
            case k.If():
                otherwise = _certain(node.otherwise, array, around)
                found += [store for store in _certain(node.body, array, around) if store in otherwise]
    return found


def _covers(store: _Store, stores: Sequence[_Store], array: k.Array, facts: Facts) -> bool:
    """The counters must be the digits of a number that runs from `low` to `high`."""
    index, around = store
    ranges = [loop.range for loop in around]
    if not all(r.first.invariant and r.last.invariant and facts.imply(r.span) for r in ranges):
        return False
    # Stores to neighbouring elements, as of a pixel's colours, are the lowest digit.
    size = Poly.of(next(n for n in range(1, len(stores) + 2) if (index + n, around) not in stores))
    digits = [r for r in ranges if r.var in index.symbols]
    while digits:
        digit = next((r for r in digits if index.coefficient(r.var) in (size, -size)), None)
        if digit is None or abs(digit.step) != 1:
            return False
        index = index.substitute(
            {digit.var: digit.low if index.coefficient(digit.var) == size else digit.high}
        )
        size *= digit.span + 1
        digits.remove(digit)
    return index == array.low and index + size - 1 == array.high
