"""Random nests under random schedules compute what they did before, and draw no new warnings.

LOOPWRIGHT_TEST_EXAMPLES raises the number of nests, and LOOPWRIGHT_TEST_SEED chooses others.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from random import Random

import pytest
from configured_nests import configured_kernel
from dense_nests import dense_kernel
from nest_driver import Mismatch, compare
from plain_kernels import ported
from random_nests import ScratchGenerator, random_kernel
from support import request

from loopwright.backends.c.guards import without_cost_limits
from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import render
from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.search.openmp_variants import placements
from loopwright.search.space import Space, interleave
from loopwright.transform.memory import stack
from loopwright.transform.memory.elements import array_name
from loopwright.transform.memory.pack import packable
from loopwright.transform.openmp import parallel
from loopwright.transform.openmp.clauses import SETTINGS
from loopwright.transform.schedule import STEPS, Schedule, apply_step
from loopwright.transform.step import Step
from loopwright.tuning.load_source import open_request

EXAMPLES = int(os.environ.get("LOOPWRIGHT_TEST_EXAMPLES", "32"))
SEED = os.environ.get("LOOPWRIGHT_TEST_SEED", "")
SCHEDULES = 8
EASY = ("unroll", "strip", "peel", "interior", "skew", "split", "parallel")
CLAUSES = tuple(step.name for step in SETTINGS)  # they need a parallel loop, so they have a test of their own
MAX_STATEMENTS = 40
STRICT = [
    "-pedantic",
    "-Wconversion",
    "-Wsign-conversion",
    "-Wshadow",
    "-Wvla",
    "-Wcast-qual",
    "-Wcast-align",
]
# A patch builds in these ways too, wherever its original does.
DIALECTS = [["gcc", "-std=c89", "-pedantic-errors"], ["g++", "-x", "c++"], ["clang++", "-x", "c++"]]


def random_step(random, nest, kind):
    """On any loop at all: remainders, tiles and lanes too."""
    label = random.choice(tree.labels(nest.body))
    loop = next((loop for loop in tree.loops(nest.body) if loop.label == label), None)
    band = [inner.label for inner in tree.band(loop)] if loop else [label]
    if kind in ("interchange", "reorder"):
        names = random.sample(band, min(len(band), 2 if kind == "interchange" else 3))
        return STEPS[kind].of(names, []) if names[1:] else None
    if kind == "linearise":
        return STEPS[kind].of(band[:2], []) if band[1:] else None
    if kind == "specialise":  # its guard would fail for most sizes, and hide the other steps
        return None
    if kind == "tile":
        names = band[: random.choice([2, 3])]
        return STEPS[kind].of(names, [random.choice([2, 3, 4, 8]) for _ in names])
    if kind == "expand":
        return STEPS[kind].of([random.choice(loop.locals).name, label], []) if loop and loop.locals else None
    around = [outer.label for outer in tree.find(nest, label)[1]]
    if kind in ("skew", "split"):
        names = [random.choice(around or [label]), label]
        return STEPS[kind].of(*((names, random.choice([[], [2]])) if kind == "skew" else (names[::-1], [])))
    if kind == "fuse":
        pairs = pairwise(getattr(node, "label", None) for node in tree.siblings(nest, label))
        return next((STEPS[kind].of(pair, []) for pair in pairs if label in pair and all(pair)), None)
    if kind == "pack":
        arrays = [array_name(access) for access, _ in packable(loop)] if loop else []
        return STEPS[kind].of([random.choice(arrays), label], []) if arrays else None
    if kind == "wavefront":
        return STEPS[kind].of([label], [random.choice([2, 3, 4]) for _ in range(random.choice([2, 3]))])
    if kind == "lanes":
        return STEPS[kind].of([label], [random.choice([4, 4, 8])])
    if kind in ("vectorize", "accumulate"):
        return STEPS[kind].of([label], [random.choice([2, 3, 4, 4, 8])])
    sized = kind in ("strip", "jam", "unroll", "skip") or (
        kind in ("peel", "interior") and random.random() < 0.5
    )
    return STEPS[kind].of([label], [random.choice([2, 2, 3, 4])] * sized)


def random_clause(random, nest, kind):
    loop = random.choice([loop for loop in tree.loops(nest.body) if loop.threaded])
    if kind == "coalesce":
        band = [inner.label for inner in tree.band(loop)][: random.choice([2, 2, 3])]
        return STEPS[kind].of(band, []) if band[1:] else None
    numbers = [[2], [5]] if kind == "threads" else [[], [1], [3]]
    return STEPS[kind].of([loop.label], random.choice(numbers))


def threaded_schedule(random, nest):
    """Some steps, then threads with some of their clauses, then steps that may move their loops."""
    space = Space(nest, "default")
    before = [Schedule(), random_schedule(random, nest, 2), *islice(shrunk_starts(random, nest), 1)]
    schedule = random.choice(before)
    if isinstance(space.outcome(schedule.steps), Refusal):
        return Schedule()
    schedule = random.choice([*islice(placements(space, schedule), 2), space.threaded(schedule)])
    if any(loop.threaded for loop in tree.loops(space.nest(schedule).body)):
        for kind in dict.fromkeys([*["coalesce"] * (random.random() < 0.7), *random.sample(CLAUSES, 2)]):
            step = random_clause(random, space.nest(schedule), kind)
            schedule = (step and space.extended(schedule, [step])) or schedule
    after = random_schedule(random, space.nest(schedule), 2) if random.random() < 0.5 else Schedule()
    return Schedule(schedule.steps + after.steps)


def random_schedule(random, nest, most=5):
    steps = []
    for _ in range(random.choice(range(1, most + 1))):
        # The steps that are nearly always legal would crowd out the others.
        kinds = [kind for kind in STEPS if kind not in CLAUSES]
        kinds = [kind for kind in kinds if kind not in EASY or random.random() < 0.25]
        for kind in random.sample(kinds, len(kinds)):
            try:
                if step := random_step(random, nest, kind):
                    nest = apply_step(step, nest)
                    steps.append(step)
                    break
            except Refusal:
                continue
        if len(tree.leaves(nest.body)) > MAX_STATEMENTS:
            break
    return Schedule(tuple(steps))


def shrunk_starts(random, nest):
    """What a search starts from, with factors that the small sizes of the driver reach."""
    space = Space(nest, "default")
    starts = list(islice(interleave(list(space.seeds().values())), 12))
    for start in random.sample(starts, min(len(starts), SCHEDULES // 2)):
        shrunk = Schedule(
            tuple(
                step.of(step.names, [n if n <= 8 else random.choice([2, 4, 6]) for n in step.numbers])
                for step in start.steps
            )
        )
        legal = not isinstance(space.outcome(shrunk.steps), Refusal)
        yield space.threaded(shrunk) if legal and random.random() < 0.4 else shrunk


def variants_of(kernel, schedules):
    """The function's text under each schedule that `schedules(nest)` gives and that can be written as C."""
    source = kernel.prelude + kernel.function
    opened = open_request(request(source.encode(), cflags=" ".join(kernel.flags)), Runner())
    texts = {}
    for nest in filter(None, (found.nest for found in opened.found)):
        for schedule in schedules(nest):
            try:
                rewrite = render(Schedule.parse(str(schedule)).apply(nest))
            except Refusal:
                continue
            text = apply_rewrites(opened.program.source, [rewrite]).decode()
            texts[schedule] = without_cost_limits(text[len(kernel.prelude) :])
    return texts


def check(seed, folder, dense=False):
    """Gives the schedules that were compared."""
    random = Random(seed)
    kernel = dense_kernel(random) if dense else random_kernel(random)
    if random.random() < 0.3:
        kernel = replace(kernel, flags=(*kernel.flags, "-fopenmp"))

    def schedules(nest):
        return [*(random_schedule(random, nest) for _ in range(SCHEDULES)), *shrunk_starts(random, nest)]

    variants = variants_of(kernel, schedules)
    compare(kernel, variants, folder, STRICT)
    return [schedule for schedule in variants if schedule.steps]


def check_one_with(kind, folder, dense):
    """For a rare step that the draws missed."""
    for seed in range(400):
        random = Random(f"{SEED}{kind}{seed}")
        kernel = dense_kernel(random) if dense else random_kernel(random)

        def schedules(nest, random=random):
            steps = {random_step(random, nest, kind): None for _ in range(SCHEDULES)}
            return [Schedule((step,)) for step in steps if step]

        if variants := variants_of(kernel, schedules):
            compare(kernel, variants, folder)
            return list(variants)
    return []


@pytest.mark.parametrize("dense", [False, True], ids=["any", "dense"])
def test_random_schedules_keep_what_random_nests_compute(tmp_path, monkeypatch, dense):
    monkeypatch.setattr(parallel, "LEAST_WORK", 0)
    # Plain seeds: Hypothesis would draw others whenever any source changes, and could not shrink a nest.
    compared = [each for seed in range(EXAMPLES) for each in check(f"{SEED}{seed}", tmp_path, dense)]

    assert len(compared) >= EXAMPLES * SCHEDULES // 2
    unreached = {"expand"} if dense else {"absorb", "fuse", "wavefront", "accumulate", "pack"}
    unreached |= {*CLAUSES, "privatise", "hold", "skip", "borders", "linearise", "specialise"}
    for kind in sorted(set(STEPS) - unreached - {step.name for each in compared for step in each.steps}):
        compared.extend(check_one_with(kind, tmp_path, dense))
    kinds = Counter(step.name for schedule in compared for step in schedule.steps)
    assert set(kinds) >= set(STEPS) - unreached, kinds


def check_kernels(seed, folder, dense):
    """Compares kernels that are made after steps, which must have kept the typed code up to date."""
    random = Random(seed)
    kernel = dense_kernel(random) if dense else random_kernel(random)
    variants, kernels, compared = {}, [], []

    def steps(nest):
        schedules.append(random_schedule(random, nest, 3))
        return schedules[-1].apply(nest)

    for _ in range(SCHEDULES // 2):
        schedules = []
        text, code, refusals = ported(
            kernel.prelude + kernel.function, "", steps, cflags=" ".join(kernel.flags)
        )
        if code:
            kernels.append(code.replace("kernel_port", f"version_{len(kernels) + 1}_port"))
            variants[f"{[*map(str, schedules)]}:\n{kernels[-1]}"] = text[len(kernel.prelude) :]
            compared += [] if refusals else schedules
    if kernels:
        (folder / "kernels.c").write_text("".join(kernels))
        flags = [flag for flag in kernel.flags if not flag.startswith(("-std", "-pedantic", "-ansi"))]
        compare(replace(kernel, flags=(*flags, str(folder / "kernels.c"))), variants, folder)
    return {step.name for schedule in compared for step in schedule.steps}


def test_a_kernel_made_after_random_steps_computes_what_the_nest_did_or_is_refused(tmp_path):
    seeds = range(EXAMPLES // 8)

    kinds = [check_kernels(f"{SEED}kernels{seed}", tmp_path, dense=seed % 2 == 0) for seed in seeds]

    assert len(set().union(*kinds)) >= len(seeds)


def check_threaded(seed, folder, dense=False):
    random = Random(seed)
    kernel = dense_kernel(random) if dense else random_kernel(random, threads=True)
    kernel = replace(kernel, flags=(*kernel.flags, "-fopenmp"))
    variants = variants_of(kernel, lambda nest: [threaded_schedule(random, nest) for _ in range(SCHEDULES)])
    variants = {schedule: text for schedule, text in variants.items() if "omp parallel" in text}
    if variants:
        compare(kernel, variants, folder, STRICT)
    return list(variants.values())


def test_random_ways_to_share_random_nests_among_threads_keep_what_they_compute(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "LEAST_WORK", 0)
    wanted = {"collapse(", "(static", "(dynamic", "(guided", "num_threads(", "_part", "(max :"}

    for seed in range(10 * EXAMPLES):
        texts = check_threaded(f"{SEED}threads{seed}", tmp_path, dense=seed % 4 == 3)
        wanted = {word for word in wanted if not any(word in text for text in texts)}
        if not wanted and seed >= EXAMPLES // 4:
            break

    assert not wanted


def check_private(seed, folder):
    random = Random(seed)
    kernel = ScratchGenerator(random).kernel()

    def schedules(nest):
        found = [Schedule.parse("parallel(i)"), *(threaded_schedule(random, nest) for _ in range(3))]
        with suppress(Refusal):
            first = Schedule.parse("privatise(i)")
            private = first.apply(nest)
            later = [random_schedule(random, private, 3), threaded_schedule(random, private)]
            found += [Schedule(first.steps + each.steps) for each in later]
        return found

    if variants := variants_of(kernel, schedules):
        compare(kernel, variants, folder, STRICT)
    return list(variants.values())


def test_private_copies_in_random_nests_keep_what_they_compute(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "LEAST_WORK", 0)
    wanted = {"_own[", "_own;", "_copies", "bin", "_kept"}

    for seed in range(10 * EXAMPLES):
        texts = check_private(f"{SEED}private{seed}", tmp_path)
        wanted = {word for word in wanted if not any(word in text for text in texts)}
        if not wanted and seed >= EXAMPLES // 4:
            break

    assert not wanted


def check_configured(seed, folder):
    random = Random(seed)
    kernel = configured_kernel(random)

    def schedules(nest):
        return [*(random_schedule(random, nest) for _ in range(SCHEDULES // 2)), *shrunk_starts(random, nest)]

    variants = variants_of(kernel, schedules)
    if variants:
        compare(kernel, variants, folder, STRICT, DIALECTS)
    if variants and kernel.other_build:
        compare(replace(kernel, flags=kernel.flags + kernel.other_build), variants, folder, STRICT)
    return list(variants.values())


def test_random_schedules_hold_under_macros_attributes_and_strict_flags(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "LEAST_WORK", 0)
    wanted = {"(WIDTH)", "(PITCH)", "packed[", "aligned_element", "_of = (", "_packed_length"}

    for seed in range(10 * EXAMPLES):
        # The driver's sizes are small, so every other nest has even its small arrays on the heap.
        monkeypatch.setattr(stack, "SMALL_ARRAY_BYTES", 1024 * (seed % 2))
        texts = check_configured(f"{SEED}configured{seed}", tmp_path)
        wanted = {word for word in wanted if not any(word in text for text in texts)}
        if not wanted and seed >= EXAMPLES // 3:
            break

    assert not wanted


def test_a_missing_legality_check_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Step, "check_dependences", lambda self, nest, *_: replace(nest, reordered=True))

    with pytest.raises(Mismatch, match="differs at shape"):
        [check(f"unchecked{seed}", tmp_path) for seed in range(40)]
