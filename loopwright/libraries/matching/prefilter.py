"""Tells from types and accesses alone which loops no function can stand for, since a formula takes long."""

from collections import Counter
from collections.abc import Sequence

from loopwright.frontend.c.locate import LoopNode, Loops
from loopwright.frontend.c.side_effects import element_types
from loopwright.ir import tree
from loopwright.ir.memory import Access, Base
from loopwright.ir.nest import IrregularLoop, Loop, Nest
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Reduce, Sum
from loopwright.libraries.learned import Library


class Prefilter:
    def __init__(self, libraries: Sequence[Library]) -> None:
        effects = [case.effects[0] for each in libraries for own in each.functions for case in own.cases]
        self._kinds = {effect.array.type.element.kind for effect in effects}
        loads = [set(f.loads(effect.value)) for effect in effects]
        self._types = {load.array.type.element for own in loads for load in own}
        self._most = max(map(len, loads), default=0)
        self._shapes = {(len(effect.ranges), _folds(effect.value)) for effect in effects}

    def lacks_data(self, loops: Loops, loop: LoopNode) -> bool:
        """Whether the loop's text shows that it reads no array of a type that a function takes."""
        return not any(each in self._types or each.kind == "opaque" for each in element_types(loops, loop))

    def hopeless(self, loops: Loops, nest: Nest) -> set[str]:
        """The labels of the loops that are not, with those inside them, of any function's kind and shape."""
        hopeful: set[str] = set()
        # Reads of an array that nothing in the nest can change are not among its accesses.
        complete = all(each.type.kind != "array" for each in loops.function.variables.values())
        for node, around in tree.walk(nest.body):
            unclear = isinstance(node, IrregularLoop) or "loop" in getattr(node, "operations", ())
            stores = (
                self._stores(node, complete) if isinstance(node, Loop) and tree.is_innermost(node) else []
            )
            chain = (*around, node) if isinstance(node, Loop) else around
            for at, loop in enumerate(chain):
                if unclear or stores is None or any(self._shaped(store, chain, at) for store in stores):
                    hopeful.add(loop.label)
        return {loop.label for loop in tree.loops(nest.body)} - hopeful

    def _shaped(self, store: Access, chain: Sequence[Loop], first: int) -> bool:
        """Whether a function has as many loops over its output, and as many that reduce."""
        private = max((at for at, loop in enumerate(chain) if store.base.symbol in loop.locals), default=-1)
        if private < 0 and not store.path:
            return True  # by themselves, the inner loops may have a variable of their own
        counted = [(at, loop) for at, loop in enumerate(chain) if at >= first and loop.range.trips != 1]
        over = sum(at <= private or store.moves_with(loop.var) for at, loop in counted)
        folds = len(counted) - over
        # Loops that reduce nothing may be taken as one.
        return not folds or any(over <= ranges and folds <= most for ranges, most in self._shapes)

    def _stores(self, loop: Loop, complete: bool) -> list[Access] | None:
        """The stores of data of a function's type, from no more places in an array than a function reads.

        None where a subscript is not known.
        """
        feeds: dict[Base, set[Access]] = {}
        tested, found = set[Access](), list[Access]()
        for node, _ in tree.walk(loop.body):
            accesses = own.accesses if (own := tree.own_statement(node)) else ()
            # An array that is a loop's own may be touched as a whole.
            if not all(each.exact and (each.path or each.base.type.kind != "array") for each in accesses):
                return None
            reads = [each for each in accesses if not each.writes]
            moving = {each for each in reads if each.moves_with(loop.var)}
            moving = moving.union(*(feeds.get(each.base, ()) for each in reads if not each.path))
            tested |= moving if tree.children(node) else set()
            stores = [each for each in accesses if each.writes]
            outputs = [each for each in stores if each.base.symbol not in loop.locals]
            feeds |= {each.base: moving for each in stores if each not in outputs}
            places = Counter(base for base, _ in {(each.base, each.path) for each in moving})
            few = len({each.base for each in outputs}) > 1 or max(places.values(), default=0) <= self._most
            if few and (not complete or any(each.type in self._types for each in moving | tested)):
                found += [each for each in outputs if each.type.kind in self._kinds]
        return found


def _folds(value: Sum) -> int:
    """How deep the value's reductions nest."""
    return max((1 + _folds(each.body) for each in f.factors(value) if isinstance(each, Reduce)), default=0)


def writes_one(nest: Nest) -> bool:
    """Whether the nest writes just one array or variable, as a formula must."""
    return len({a.base for a in tree.accesses(nest.body) if a.writes and a.base.kind != "local"}) == 1
