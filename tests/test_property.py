"""Random nests under random schedules compute what they did before, and draw no new warnings.

LOOPWRIGHT_TEST_EXAMPLES raises the number of nests, and LOOPWRIGHT_TEST_SEED chooses others.
"""

import os
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from random_nests import random_kernel
from support import request

from loopwright.backends.c import render
from loopwright.backends.patch import rewritten
from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.transform.schedule import STEPS, Schedule, apply_step
from loopwright.transform.step import Step
from loopwright.tuning.opening import open_request

EXAMPLES = int(os.environ.get("LOOPWRIGHT_TEST_EXAMPLES", "32"))
SEED = os.environ.get("LOOPWRIGHT_TEST_SEED", "")
SCHEDULES = 8
MAX_STATEMENTS = 40
WARNINGS = ["-Wall", "-Wextra", "-Wno-unused-parameter"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-ffp-contract=off"]


class Mismatch(AssertionError):
    pass


def random_step(random, nest, kind):
    """On any loop at all: remainders, tiles and lanes too."""
    label = random.choice(tree.labels(nest.body))
    loop = next((loop for loop in tree.loops(nest.body) if loop.label == label), None)
    band = [inner.label for inner in tree.band(loop)] if loop else [label]
    if kind in ("interchange", "reorder"):
        names = random.sample(band, min(len(band), 2 if kind == "interchange" else 3))
        return STEPS[kind].of(names, []) if names[1:] else None
    if kind == "tile":
        names = band[: random.choice([2, 3])]
        return STEPS[kind].of(names, [random.choice([2, 3, 4, 8]) for _ in names])
    if kind == "expand":
        return STEPS[kind].of([random.choice(loop.locals).name, label], []) if loop and loop.locals else None
    sized = kind in ("strip", "jam", "vectorize", "unroll")
    return STEPS[kind].of([label], [random.choice([2, 2, 3, 4])] * sized)


def random_schedule(random, nest):
    steps = []
    for _ in range(random.choice([1, 2, 3, 4, 5])):
        # The steps that are nearly always legal would crowd out the others.
        kinds = [kind for kind in STEPS if kind not in ("unroll", "strip") or random.random() < 0.4]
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
            texts[schedule] = rewritten(opened.program.source, [rewrite]).decode()[len(kernel.prelude) :]
    return texts


def compare(kernel, variants, folder):
    """One translation unit holds the original and every variant."""
    titles, texts = ["the original", *map(str, variants)], [kernel.function, *variants.values()]
    names = [f"version_{at}" for at in range(len(texts))]
    file, binary = folder / "versions.c", folder / "versions"
    file.write_text(
        kernel.prelude
        + "".join(f'#line 1 "{n}"\n{text.replace("kernel", n)}' for n, text in zip(names, texts, strict=True))
        + f"static __typeof__(version_0) *const versions[] = {{{', '.join(names)}}};\n"
        + f'#include "{Path(__file__).with_name("nest_driver.h")}"\n'
    )

    def mismatch(at, evidence):
        shown = f"{kernel.prelude}{kernel.function}\n{titles[at]}:\n{texts[at]}\n{evidence[:1500]}"
        return Mismatch(shown) if at else AssertionError(f"the generator is at fault:\n{shown}")

    builds = [["gcc", *SANITIZED, "-o", binary]] + [["clang", "-fsyntax-only"]] * bool(shutil.which("clang"))
    for build in builds:
        built = subprocess.run(
            [*build, *kernel.flags, *WARNINGS, file], capture_output=True, text=True, check=False
        )
        messages = list(
            re.finditer(r"^version_(\d+):.*(?:error: .*|\[(-W.*)\])$", built.stderr, re.MULTILINE)
        )
        old = {message[2] for message in messages if message[1] == "0" and message[2]}
        for message in messages:
            if message[2] not in old:
                raise mismatch(int(message[1]), message[0])
        assert built.returncode == 0, built.stderr
    environment = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_WAIT_POLICY": "passive"}
    ran = subprocess.run([binary], capture_output=True, text=True, env=environment, timeout=120, check=False)
    if ran.returncode:
        raise mismatch(int(ran.stdout.split()[-1]), ran.stderr)


def check(seed, folder):
    """Gives the schedules that were compared."""
    random = Random(seed)
    kernel = random_kernel(random)
    variants = variants_of(kernel, lambda nest: [random_schedule(random, nest) for _ in range(SCHEDULES)])
    compare(kernel, variants, folder)
    return [schedule for schedule in variants if schedule.steps]


@pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")  # the front end raises it
def test_random_schedules_keep_what_random_nests_compute(tmp_path):
    compared = []

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # a smaller seed is not a smaller nest
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32))
    def holds(seed):
        compared.extend(check(f"{SEED}{seed}", tmp_path))

    holds()

    kinds = Counter(step.name for schedule in compared for step in schedule.steps)
    assert len(compared) >= EXAMPLES * SCHEDULES // 2
    assert set(kinds) == set(STEPS), kinds


def test_a_missing_legality_check_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Step, "checked", lambda self, nest, *_: replace(nest, reordered=True))

    with pytest.raises(Mismatch, match="differs at shape"):
        [check(f"unchecked{seed}", tmp_path) for seed in range(40)]
