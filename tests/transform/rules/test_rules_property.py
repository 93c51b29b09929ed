"""Random functions under random rules compute what they did before, and draw no new warnings."""

import os
from dataclasses import replace
from random import Random

from awkward_nests import awkward_kernel
from nest_driver import compare
from random_nests import random_kernel
from support import request

from loopwright.sandbox import Runner
from loopwright.transform.rules import loops
from loopwright.transform.rules.registry import applicable, rules
from loopwright.tuning.load_source import read_program
from loopwright.tuning.rules import code_of

EXAMPLES = int(os.environ.get("LOOPWRIGHT_TEST_EXAMPLES", "12"))
SEED = os.environ.get("LOOPWRIGHT_TEST_SEED", "")


def check(seed, folder, make, kind=None):
    """Compares some uses of each rule, and of each after a random other. Gives the rules' names."""
    random = Random(seed)
    kernel = make(random)
    current = request((kernel.prelude + kernel.function).encode(), cflags=" ".join(kernel.flags))
    variants, names, done = {}, set(), ""
    for _ in range(2):
        code = code_of(read_program(current, Runner()), "kernel")
        uses = [list(applicable(code, each)) for each in rules().values()]
        chosen = [random.choice(own) for own in uses if own]
        if not chosen or (kind and not done and kind not in {rule.name for rule, _ in chosen}):
            break
        variants |= {f"{done}{rule}": text.decode()[len(kernel.prelude) :] for rule, text in chosen}
        names |= {rule.name for rule, _ in chosen}
        rule, text = random.choice(chosen)
        current, done = replace(current, source=text), f"{rule}; "
    if variants:
        compare(kernel, variants, folder)
    return names


def test_every_rule_keeps_what_random_functions_compute(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "CHUNK", 3)
    makers = (awkward_kernel, awkward_kernel, random_kernel)
    covered = set().union(*(check(f"{SEED}{at}", tmp_path, makers[at % 3]) for at in range(EXAMPLES)))
    for kind, seed in ((kind, seed) for kind in rules() for seed in range(100) if kind not in covered):
        covered |= check(f"{SEED}{kind}{seed}", tmp_path, awkward_kernel, kind)

    assert covered == set(rules())
