"""Runs a candidate, as the C that is shown, beside the library on fresh inputs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from loopwright.ir.poly import ONE, Poly
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Effect
from loopwright.libraries.learned import Case
from loopwright.libraries.programs import program
from loopwright.libraries.spec.signatures import RETURN, Parameter
from loopwright.libraries.synthesis.inputs import Shape, Unfit, differ, join_calls
from loopwright.libraries.synthesis.observing import Observer
from loopwright.libraries.synthesis.oracle import Array, Calls, Misbehaved

_EDGES = (1, 2, 3, 5, 8, 9, 16, 17, 33)
_LARGE = (64, 131, 257, 1031, 4099, 20011)  # tuned code changes its ways with size
_SHAPES, _MOST_WORK = 40, 3e6
_SCALES = (2.0, 2.0, 0.01, 10.0, 60.0, 1000.0)
_EXTREMES = (1e-6, 1e5)  # a small constant under a root, or a clamp to 16 bits, shows only here


class Checker:
    def __init__(self, observer: Observer, strides: Sequence[str]) -> None:
        self._observer, self._inputs, self._signature = observer, observer.inputs, observer.signature
        self._strides = strides
        self._extents = [name for name in self._signature.sizes if name not in strides]
        self.failure = ""  # where the last candidate differed

    def passed(self, case: Case) -> Case | None:
        """The case with its strides and other conditions; None if the library differs. Raises Misbehaved."""
        case = replace(case, strides=self._least_strides(case.effects))
        own = self._observer.oracle.load(program(self._signature, [case]))
        for shape in self._shapes(case):
            if not self._agree(own, self._calls(shape)):
                sizes = ", ".join(f"{name}={shape.values[name]}" for name in self._signature.sizes)
                self.failure = f"where {sizes}" if sizes else "on other data"
                return None
        return self._when_empty(replace(case, discards=self._discards(case), shares=self._shares(case)), own)

    def _least_strides(self, effects: Sequence[Effect]) -> dict[str, Poly]:
        """A leading dimension is at least the length of a row, and any other stride at least 1."""
        least = dict.fromkeys(self._strides, ONE)
        for effect in effects:
            folds = f.reductions(effect.value)
            extents = dict(effect.ranges) | {e.var: e.high for e in folds if isinstance(e.high, Poly)}
            indices = (each.index for each in [effect.old, *f.loads(effect.value)])
            for index in (each for each in indices if isinstance(each, Poly)):
                steps = {index.coefficient(var): extent for var, extent in extents.items()}
                for name in (n for n in self._strides if Poly.of(self._signature[n].symbol) in steps):
                    if ONE in steps and steps[ONE].invariant:
                        least[name] = steps[ONE]
        return least

    def _shape(self, case: Case, extents: dict[str, int]) -> Shape:
        values = {self._signature[name].symbol: value for name, value in extents.items()}
        slack = self._inputs.chance.choice([0, 0, 1, 3], len(case.strides))
        strides = {
            n: max(int(p.evaluate(values)), 1) + int(more)
            for (n, p), more in zip(case.strides.items(), slack, strict=True)
        }
        return self._inputs.shape(extents | strides)

    def _shapes(self, case: Case) -> Iterator[Shape]:
        names, chance = self._extents, self._inputs.chance
        alike = [dict.fromkeys(names, size) for size in (4, 1, *_LARGE)]
        mixed = [{name: int(chance.choice(_EDGES)) for name in names} for _ in range(_SHAPES if names else 4)]
        long = [
            dict.fromkeys(names, 3) | {name: size} for name in names for size in _LARGE[2::2] if names[1:]
        ]
        # A sum over all that comes before each element has as many steps as two nested loops.
        symbols = {self._signature[name].symbol for name in names}
        depth = max(
            len(effect.ranges) + any(f.free(each) - symbols for each in f.reductions(effect.value))
            for effect in case.effects
        )
        for extents in [*alike[:2], *mixed, *alike[2:], *long]:
            sizes = sorted(extents.values(), reverse=True) or [1]
            if np.prod([*sizes, *sizes[:1] * (depth - len(sizes))], dtype=float) <= _MOST_WORK:
                with suppress(Unfit):
                    yield self._shape(case, extents)

    def _calls(self, shape: Shape) -> dict[str, Array]:
        """Inputs at several magnitudes, with zeros and ties, and with scalars that libraries treat apart."""
        inputs, large = self._inputs, sum(shape.lengths.values()) > 5000
        parts: list[Calls] = [inputs.calls(shape, 1, scale) for scale in _SCALES[: 2 if large else None]]
        for scale in () if large else _EXTREMES:
            data = {p.name: inputs.numbers(p, parts[0][p.name].shape, scale) for p in inputs.data()}
            parts.append({**parts[0], **data})
        special = inputs.calls(shape, 1 if large else 6)
        for each in self._signature.scalars:
            choices = [1, 2] if inputs.positive else [0, 1, -1 if each.ctype.signed else 2]
            special[each.name][:] = inputs.chance.choice(choices, special[each.name].shape)
        for each in inputs.data():
            special[each.name][::2] = np.ceil(special[each.name][::2])
        return join_calls([*parts, special])

    def _agree(self, own: str, calls: Calls) -> bool:
        """Whether the results agree, within rounding and what rounding the inputs does to the candidate."""
        oracle, signature, chance = self._observer.oracle, self._signature, self._inputs.chance
        theirs = self._observer.call(calls)
        real = [p for p in (*self._inputs.data(), *signature.scalars) if p.ctype.kind == "float"]
        epsilon = max(
            (float(np.finfo(calls[p.name].dtype.name).eps) for p in (*real, *self._real_outputs())), default=0
        )

        def shaken(rows: Array) -> Array:
            return rows * (1 + 4 * epsilon * chance.uniform(-1, 1, rows.shape))

        near = [{**calls, **{p.name: shaken(calls[p.name]) for p in real}} for _ in range(3)]
        try:
            found = oracle.call(signature, join_calls([calls, *near]), own)
        except Misbehaved:
            return False
        for each in self._observer.outputs:
            ours, *others = np.split(found[each.name].astype(float), 4)
            expected = theirs[each.name].astype(float)
            spread = np.nan_to_num(np.max([abs(other - ours) for other in others], axis=0), posinf=0)
            # Where a step makes a result jump, it would allow anything.
            largest = np.nan_to_num(abs(expected), posinf=0).max(axis=1, keepdims=True, initial=0)
            steps = max(rows.shape[1] for rows in calls.values()) / 8
            spread = np.where(spread > np.sqrt(epsilon) * (largest + 1), 0, spread)
            allowed = (30 + steps) * (spread + epsilon * abs(expected)) + 4 * epsilon * largest + epsilon**1.5
            beyond = ~np.isfinite(expected) & ~np.isfinite(ours)
            if (~(abs(ours - expected) <= allowed * (each.ctype.kind == "float")) & ~beyond).any():
                return False
        return True

    def _real_outputs(self) -> list[Parameter]:
        return [each for each in self._observer.outputs if each.ctype.kind == "float"]

    def _when_empty(self, case: Case, own: str) -> Case | None:
        """Finds the sizes at whose 0 the library returns at once. A failure there teaches nothing."""
        idle = []
        for name, other in product(self._extents, (3, 0)):
            with suppress(Unfit, Misbehaved):
                calls = self._calls(self._shape(case, dict.fromkeys(self._extents, other) | {name: 0}))
                if not self._agree(own, calls):
                    left = self._observer.call(calls)
                    calls |= {RETURN: np.zeros_like(left[RETURN])} if RETURN in left else {}
                    if not any(differ(left[e.name], calls[e.name]).any() for e in self._observer.outputs):
                        idle.append(name)
                    elif all(np.isfinite(left[e.name]).all() for e in self._observer.outputs):
                        self.failure = f"where {name} is 0"
                        return None
        return replace(case, idle=tuple(dict.fromkeys(idle)))

    def _probes(self, case: Case) -> Iterator[dict[str, Array]]:
        for size in (3, 19, 70):
            with suppress(Unfit):
                sizes = dict.fromkeys(self._extents, size)
                values = {self._signature[name].symbol: size for name in sizes}
                shape = self._inputs.shape(
                    sizes | {n: int(p.evaluate(values)) for n, p in case.strides.items()}
                )
                yield self._inputs.calls(shape, 2)

    def _discards(self, case: Case) -> tuple[str, ...]:
        output, found = case.effects[0].array.name, []
        for each in self._signature.scalars if self._signature[output].ctype.kind == "float" else ():
            zeroed = [{**c, each.name: 0 * c[each.name]} for c in self._probes(case)]
            left = [
                self._observer.call({**c, output: np.full_like(c[output], np.nan)})[output] for c in zeroed
            ]
            usual = [self._observer.call(calls)[output] for calls in zeroed]
            changed = [differ(own, calls[output]) for own, calls in zip(usual, zeroed, strict=True)]
            if all(
                mask.any() and not differ(a, b)[mask].any()
                for a, b, mask in zip(left, usual, changed, strict=True)
            ):
                found.append(each.name)
        return tuple(found)

    def _shares(self, case: Case) -> tuple[str, ...]:
        """The inputs that may be the output itself, in a function that goes through both arrays alike."""
        effect, found = case.effects[0], []
        output, read = self._signature[effect.array.name], {load.array for load in f.loads(effect.value)}
        for each in self._inputs.data() if len(effect.ranges) == 1 and effect.array not in read else ():
            alike = (each.size, each.type, each.pack) == (output.size, output.type, output.pack)
            if each.symbol in read and alike:
                with suppress(Misbehaved):
                    probes = [{**calls, output.name: calls[each.name]} for calls in self._probes(case)]
                    call, pair = self._observer.oracle.call, (each.name, output.name)
                    pairs = [
                        (call(self._signature, c), call(self._signature, c, shared=pair)) for c in probes
                    ]
                    if all(not differ(a[output.name], b[output.name]).any() for a, b in pairs):
                        found.append(each.name)
        return tuple(found)
