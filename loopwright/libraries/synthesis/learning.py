"""Learns each function of a spec from its calls alone."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice, product

import numpy as np
from threadpoolctl import threadpool_limits

from loopwright.errors import InputError
from loopwright.libraries import formulas as f
from loopwright.libraries.formulas import Effect, Factor, Reduce, Sum
from loopwright.libraries.learned import Case, Learned, Library
from loopwright.libraries.spec.linking import NotInstalled
from loopwright.libraries.spec.reading import Spec
from loopwright.libraries.spec.signatures import Parameter, Signature
from loopwright.libraries.synthesis.checking import Checker
from loopwright.libraries.synthesis.dataflow import Filler
from loopwright.libraries.synthesis.expressions import Bank, Samples
from loopwright.libraries.synthesis.fragments import Fragments, Sketch
from loopwright.libraries.synthesis.generalising import constraints
from loopwright.libraries.synthesis.inputs import Inputs, Shape
from loopwright.libraries.synthesis.observing import Behaviour, Observer
from loopwright.libraries.synthesis.oracle import Misbehaved, Oracle
from loopwright.libraries.synthesis.scaling import reconcile
from loopwright.sandbox import Runner

_SKETCHES, _DEEP_SKETCHES, _LARGEST = 12, 2, 7
_CHECKS = 4  # of one output's candidates at one scale
_USUAL, _LARGER = 2.0, 12.0  # magnitudes; a clamp may show only in larger data
Progress = Callable[[float, str], None]


class _Unlearned(Exception):
    """A function cannot be learned. The message is the reason."""


def learn(spec: Spec, runner: Runner, seconds: float, progress: Progress) -> Library:
    """Learns a spec's functions. One that cannot be learned is listed with the reason."""
    # The matrices are small, and threads that wait for each other on a busy machine take many times as long.
    with runner.scratch() as folder, np.errstate(all="ignore"), threadpool_limits(1):
        try:
            oracle = Oracle(spec.linkage, spec.functions, runner, folder)
        except NotInstalled as reason:
            raise InputError(f"the library {spec.name} cannot be linked here: {reason}") from None
        functions = []
        with closing(oracle):
            for at, signature in enumerate(spec.functions):
                progress(at / len(spec.functions), signature.name)
                functions.append(_function(oracle, signature, seconds))
    return Library(spec.name, spec.linkage, tuple(functions))


def _function(oracle: Oracle, signature: Signature, seconds: float) -> Learned:
    started, cases = time.monotonic(), list[Case]()
    listed = [each for each in signature.parameters if each.choices]
    for texts in product(*(each.choices for each in listed)):
        choices = {each.name: text for each, text in zip(listed, texts, strict=True)}
        try:
            cases.append(_Search(Observer(oracle, Inputs(signature, choices)), choices, seconds).case())
        except (Misbehaved, _Unlearned) as error:
            where = ", ".join(f"{e.name} is {choices[e.name]}" for e in listed if len(e.choices) > 1)
            cause = f"it {error}" if isinstance(error, Misbehaved) else str(error)
            reason = f"{cause}, where {where}" if where else cause
            return Learned(signature, reason=reason, seconds=time.monotonic() - started)
    return Learned(signature, tuple(cases), None, constraints(cases), time.monotonic() - started)


class _Search:
    def __init__(self, observer: Observer, choices: Mapping[str, str], seconds: float) -> None:
        self._observer, self._signature, self._choices = observer, observer.signature, choices
        observer.settle()
        self._strides = observer.strides()
        self._seconds, self._sketched, self._expired = seconds, False, False
        self._checker = Checker(observer, self._strides)
        self._tried: set[tuple[object, ...]] = set()

    def case(self) -> Case:
        shapes = list(islice(self._observer.shapes(self._strides), 3))
        if not shapes:
            raise _Unlearned("no small sizes give each of its arrays a length of 2 or more")
        first, second = shapes[0], shapes[-1]
        sizes = {
            self._signature[n].symbol: (first.values[n], second.values[n]) for n in self._signature.sizes
        }
        for deep in (False, True):
            others = self._candidates(second, _USUAL, deep, 0.3)
            for effects in islice(self._candidates(first, _USUAL, deep, 0.6), _CHECKS):
                if case := self._checked(effects):
                    return case
                for other in islice(others, 1):
                    with suppress(f.Unknown, ValueError):
                        pairs = zip(effects, other, strict=True)
                        both = tuple(replace(a, value=reconcile(a.value, b.value, sizes)) for a, b in pairs)
                        if case := self._checked(both):
                            return case
            for effects in islice(self._candidates(second, _LARGER, deep, 0.3), _CHECKS):
                if case := self._checked(effects):
                    return case
        if self._checker.failure:
            raise _Unlearned(f"a formula fits small examples, but differs from it {self._checker.failure}")
        if not self._sketched:
            raise _Unlearned("no composition of loops reads and writes the elements that it does")
        ended = f" within {self._seconds:g} s" if self._expired else ""
        raise _Unlearned(f"no formula that was tried{ended} gives its results")

    def _checked(self, effects: tuple[Effect, ...]) -> Case | None:
        offsets = tuple(each.name for each in self._signature.arrays if each.is_offsets)
        for variant in (effects, tuple(map(_shifted, effects))):
            if (key := (variant, _any_shifted(variant))) not in self._tried:
                self._tried.add(key)
                if case := self._checker.passed(Case(self._choices, variant, offsets=offsets)):
                    return case
        return None

    def _candidates(
        self, shape: Shape, scale: float, deep: bool, share: float
    ) -> Iterator[tuple[Effect, ...]]:
        """An effect for each lane of each output. A deep search may take that share of the time."""
        seen, outputs = self._observer.behaviour(shape, scale), self._observer.outputs
        lanes = [
            (e, lane) for e in outputs for lane in range(e.pack) if seen.written[e.name][lane :: e.pack].any()
        ]
        if not lanes:
            raise _Unlearned("it changes no output; are its enums and sizes valid?")
        seconds = self._seconds * (share if deep else share / 4) / len(lanes)
        yield from zip(*(self._effects(seen, scale, *lane, deep, seconds) for lane in lanes), strict=False)

    def _effects(
        self, seen: Behaviour, scale: float, output: Parameter, lane: int, deep: bool, seconds: float
    ) -> Iterator[Effect]:
        """The formulas that fit one lane. Only processor time counts, since a device may be slow."""
        rows = 1800 // max(int(seen.written[output.name].sum()), 3)
        calls = self._observer.inputs.calls(seen.shape, rows, scale)
        left = self._observer.call(calls)[output.name]
        single = any(each.type == "float" for each in self._signature.places)
        deadline = time.thread_time() + seconds

        def expired() -> bool:
            self._expired |= (late := time.thread_time() > deadline)
            return late

        def sketches() -> Iterator[Samples]:
            for sketch in islice(
                Fragments(self._signature, seen, self._strides).sketches(output, lane), _SKETCHES
            ):
                self._sketched = True
                yield Samples(self._signature, sketch, calls, left)

        for sketch, value in _filled(sketches(), 3e-7 if single else 1e-12, deep, expired):
            paused = time.thread_time()
            yield Effect(output.symbol, sketch.index, sketch.ranges, value)
            deadline += time.thread_time() - paused


def _filled(
    sketches: Iterable[Samples], precision: float, deep: bool, expired: Callable[[], bool]
) -> Iterator[tuple[Sketch, Sum]]:
    fillers = []
    for samples in sketches:
        sketch, filler = samples.sketch, Filler(samples, precision)
        fillers.append((sketch, filler, Bank(samples)))
        if expired():
            return
        with suppress(f.Unknown):
            yield from ((sketch, value) for value in islice(filler.polynomials(), 1))
    for size in range(1, (_LARGEST if deep else 4) + 1):
        for sketch, filler, bank in fillers[: _DEEP_SKETCHES if size > 4 else _SKETCHES // 2]:
            if expired():
                return
            bank.grow()
            with suppress(f.Unknown):
                yield from ((sketch, value) for value in filler.sparse(bank) if len(bank.table()))


def _any_shifted(effects: Sequence[Effect]) -> bool:
    return any(each.shifted for effect in effects for each in f.reductions(effect.value))


def _shifted(effect: Effect) -> Effect:
    """Takes sums of exponentials relative to their largest, as a library may do to avoid overflow."""

    def change(factor: Factor) -> Sum | None:
        match factor:
            case Reduce(name="sum", body=Sum(factor=f.Apply(name="exp"))):
                return f.of(replace(factor, shifted=True))
        return None

    return replace(effect, value=f.rebuild(effect.value, change))
