"""How many measurements the search of `loopwright kernel` needs, replayed on recorded spaces.

    python benchmarks/kernel_search.py SPEC.json RECORDED.json... [--seeds 50] [--batch 4] [--without-default]

Each T4 file has every setting of the spec, timed on one device, as `--mode exhaustive --t4` writes it. Each
is replayed from a cold start, and with the others as its history. Nothing is compiled or timed.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean, median

from threadpoolctl import threadpool_limits

from loopwright.user_kernels.spec import load
from loopwright.user_kernels.strategy import History, Strategy
from loopwright.user_kernels.t4 import read_timings

WITHIN, MOST = 1.05, 400


def measurements_needed(spec, recorded, history, seed, batch, first):
    """Until a setting is within 5% of the best, with all that fail; or MOST + 1."""
    goal = WITHIN * min(filter(None, recorded.values()))
    strategy, timings, proposed = Strategy(spec, history, seed), {}, first
    proposed = proposed or strategy.propose(batch, timings)
    while proposed and len(timings) < MOST:
        for setting in proposed[: MOST - len(timings)]:
            timings[setting] = recorded[setting]
            if timings[setting] and timings[setting] <= goal:
                return len(timings)
        proposed = strategy.propose(batch, timings)
    return MOST + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spec", type=Path)
    parser.add_argument("recorded", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--without-default", action="store_true", help="do not measure the default first")
    given = parser.parse_args()
    spec = load(given.spec)
    first = [] if given.without_default else [spec.default]
    spaces = {path: read_timings(path, spec.space) for path in given.recorded}
    for start in ("cold", "with history") if len(spaces) > 1 else ("cold",):
        counts = []
        for path, recorded in spaces.items():
            others = [each for each in spaces.values() if each is not recorded and start != "cold"]
            history = History(spec, others)
            own = [
                measurements_needed(spec, recorded, history, seed, given.batch, first)
                for seed in range(given.seeds)
            ]
            missed = sum(count > MOST for count in own)
            print(
                f"{start}, {path.name}: median {median(own):g}; {missed} seeds need over {MOST}", flush=True
            )
            counts += own
        print(f"{start}: geometric mean {geometric_mean(counts):.1f}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
