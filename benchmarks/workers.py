"""How throughput grows with workers, and what a second worker gains on one large job.

Real workers are pinned to a core each, standing for a machine. Beyond two, the tuning is simulated: a
worker sleeps for as long as a real job took and replays a real job's measurements. The queue, the
claims, the sandbox's folders and the database are real throughout.
"""

import argparse
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

from lab import LOOPWRIGHT, PRODUCT, SMALL_JOB, Lab, until
from servers import Postgres, Redis

from loopwright.sandbox import Runner
from loopwright.service.settings import Settings
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request
from loopwright.workers import consumer

LARGE_JOB = {"source": PRODUCT, "mode": "dynamic", "top_k": 64, "args": {"n": 256}, "budget": 300}
SIMULATED = (4, 8, 16)


class Keeper(Observer):
    def __init__(self):
        self.measurements = []

    def measured(self, measurement):
        self.measurements.append(measurement)


def record(folder: Path, seconds: float) -> Path:
    options = Options(**{name: value for name, value in SMALL_JOB.items() if name != "source"})
    keeper, recording = Keeper(), folder / "recording"
    result = tune(Request(SMALL_JOB["source"].encode(), "input.c", folder, folder, options), Runner(), keeper)
    recording.write_bytes(pickle.dumps((seconds, keeper.measurements, result)))
    return recording


def replaying_worker(recording: Path) -> int:
    seconds, measurements, result = pickle.loads(recording.read_bytes())

    def replay(_request, _runner, observer, _recorded, _crew):
        observer.started(result.machine)
        for measurement in measurements:
            time.sleep(seconds / len(measurements))
            observer.measured(measurement)
        return result

    return consumer.run(Settings(), "simulated", replay)


def finish(lab: Lab, body: dict, target: str, count: int) -> tuple[list[str], float]:
    """The jobs, and the seconds from the first one's acceptance to the last one's end."""
    ids = [lab.submit(body, target=target) for _ in range(count)]
    unfinished = "SELECT 1 FROM jobs WHERE finished IS NULL LIMIT 1"
    until(lambda: time.sleep(0.4) or not lab.sql(unfinished), seconds=900)
    ((good, seconds),) = lab.sql(
        "SELECT bool_and(state = 'done'), max(finished) - min(created) FROM jobs WHERE id = ANY(%s)", ids
    )
    if not good:
        raise SystemExit(f"a job failed: {lab.sql('SELECT max(error) FROM jobs')[0][0]}")
    return ids, seconds


def measure(lab: Lab, jobs_each: int) -> None:
    rates, shared, real = {}, [], []
    for count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], start=1):
        pinned = ("taskset", "--cpu-list", str(core), *LOOPWRIGHT, "worker")
        real.append(lab.worker("--target", "real", program=pinned).ready())
        rates[count] = count * jobs_each / finish(lab, SMALL_JOB, "real", count * jobs_each)[1]
        (job,), seconds = finish(lab, LARGE_JOB, "real", 1)
        shares = lab.sql("SELECT count(*) FROM measurements WHERE job = %s GROUP BY worker", job)
        shared.append((count, seconds, " + ".join(str(share[0]) for share in shares)))
    for worker in real:
        worker.drain()
    replaying = (sys.executable, __file__, "--replay", str(record(lab.folder, 1 / rates[1])))
    simulated = []
    for count in SIMULATED:
        simulated += [lab.worker(program=replaying) for _ in range(count - len(simulated))]
        for worker in simulated:
            worker.ready()
        rates[count] = count * jobs_each / finish(lab, SMALL_JOB, "simulated", count * jobs_each)[1]

    print("| Workers | Tuning | Small jobs a minute | Against one worker |\n|---|---|---|---|")
    for count, rate in rates.items():
        kind = "simulated" if count in SIMULATED else "real"
        print(f"| {count} | {kind} | {60 * rate:.0f} | {rate / rates[1]:.2f}x |")
    print(f"\n| Workers | One job, top {LARGE_JOB['top_k']} (real) | Measurements by each | Gain |")
    print("|---|---|---|---|")
    for count, seconds, shares in shared:
        print(f"| {count} | {seconds:.1f} s | {shares} | {shared[0][1] / seconds:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=8, help="for each worker")
    parser.add_argument("--replay", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.replay:
        sys.exit(replaying_worker(options.replay))
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        Redis() as redis,
        Lab(folder, postgres, redis) as lab,
    ):
        measure(lab, options.jobs)


if __name__ == "__main__":
    main()
