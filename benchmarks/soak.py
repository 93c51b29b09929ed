"""Holds a mixed load on a lab, and watches for lost jobs and for growth in memory, processes and files.

The load comes in waves. Each has new sources, so that nothing is answered from a cache, and the lab is looked
at when a wave has ended. Exits with status 1 on a lost job, or on growth from the second third to the last.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

from common import tree_bytes
from lab import COLUMN_SUMS, ENDLESS_JOB, PRODUCT, SMALL_JOB, Lab, until
from servers import Postgres, Redis

TARGETS = ("first", "second")
CRASHING = COLUMN_SUMS + "int main(void) { column_sums(64, 0, 0); }\n"
# Each with the state that it must end in.
MIX = [
    ({"source": PRODUCT, "mode": "static"}, "done"),
    ({"source": COLUMN_SUMS, "mode": "static", "targets": TARGETS}, "done"),
    (SMALL_JOB, "done"),
    ({"source": PRODUCT, "budget": 4, "args": {"n": 96}}, "done"),
    ({"source": PRODUCT, "to": "openmp", "budget": 2, "args": {"n": 64}}, "done"),
    ({**SMALL_JOB, "reassociate": True, "library": "openblas"}, "done"),
    ({**SMALL_JOB, "source": CRASHING, "args": {}}, "done"),
    ({"source": PRODUCT.replace(";", "", 1)}, "failed"),
    (ENDLESS_JOB, "cancelled"),
]
MEMORY_SLACK = 1.05


def wave(lab: Lab, number: int) -> Counter[str]:
    jobs, outcomes = {}, Counter[str]()
    for at, (body, state) in enumerate(MIX):
        where = {} if "targets" in body else {"target": TARGETS[(number + at) % 2]}
        jobs[lab.submit(body, source=f"int wave{number};\n{body['source']}", **where)] = state
    for job, state in jobs.items():
        if state == "cancelled":
            until(lambda job=job: any(loop["candidates"] for loop in lab.job(job)["loops"]))
            lab.cancel(job)
    for job, state in jobs.items():
        lab.http.get(f"/v1/jobs/{job}/events").raise_for_status()
        ended = lab.ended(job)
        outcomes["as expected" if ended["state"] == state else f"{ended['state']}: {ended['error']}"] += 1
        lab.http.get(f"/jobs/{job}").raise_for_status()
    for target in TARGETS:
        for path in (f"/v1/targets/{target}/history", f"/targets/{target}", "/v1/jobs", "/metrics"):
            lab.http.get(path).raise_for_status()
    return outcomes


def looked_at(lab: Lab, temporary: Path) -> dict[str, float]:
    found: dict[str, float] = {}
    for process in lab.processes:
        process.check()
        found[f"{process.home.name}, MB"] = tree_bytes(process.popen.pid) / 1e6
    family = [pid for process in lab.processes for pid in process.family()]
    scratch = [temporary, *(process.home / "work" for process in lab.processes)]
    return found | {
        "processes": len(family),
        "open files": sum(len(list(Path(f"/proc/{pid}/fd").glob("*"))) for pid in family),
        "temporary files": sum(len(list(folder.rglob("*"))) for folder in scratch),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--pause", type=float, default=3, help="seconds after each wave")
    options, outcomes, samples = parser.parse_args(), Counter[str](), []
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres, Redis() as redis:
        (temporary := Path(scratch) / "temporary").mkdir()
        os.environ["TMPDIR"] = str(temporary)
        with Lab(scratch, postgres, redis, ports="openmp") as lab:
            for role in (*(("--target", target) for target in TARGETS), ("--static",)):
                lab.worker(*role).ready()
            end = time.monotonic() + 60 * options.minutes
            while time.monotonic() < end or len(samples) < 3:
                outcomes += wave(lab, len(samples))
                time.sleep(options.pause)
                samples.append(looked_at(lab, temporary))
                print(
                    {name: round(value) for name, value in samples[-1].items()}, file=sys.stderr, flush=True
                )
    third, grown = len(samples) // 3, []
    print(f"{outcomes.total()} jobs in {len(samples)} waves: {dict(outcomes)}\n")
    print("| Median | First third | Second | Last |\n|---|---|---|---|")
    for name in samples[0]:
        parts = [
            median(s[name] for s in part)
            for part in (samples[:third], samples[third:-third], samples[-third:])
        ]
        print(f"| {name} | {' | '.join(f'{part:.0f}' for part in parts)} |")
        if parts[2] > parts[1] * (MEMORY_SLACK if name.endswith("MB") else 1):
            grown.append(name)
    print(f"\nThese grew: {'; '.join(grown)}" if grown else "\nNothing grew.")
    sys.exit(bool(grown or set(outcomes) - {"as expected"}))


if __name__ == "__main__":
    main()
