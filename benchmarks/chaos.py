"""Runs real jobs over three workers while workers are killed and frozen, and the servers restart.

Each worker has a measuring lock of its own, standing for three machines, so the jobs' timings mean
nothing. Exits with status 1 if any promise was broken.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

from chaos_run import RESUME_SECONDS, Chaos
from lab import Lab
from servers import Postgres, Redis

from loopwright.store.claims import LEASE_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3, help="how often each fault happens")
    parser.add_argument("--logs", type=Path, help="keep the processes' logs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres, Redis() as redis:
        folder = (options.logs or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        with Lab(folder, postgres, redis, lease_seconds=LEASE_SECONDS) as lab:
            chaos = Chaos(lab, LEASE_SECONDS, lambda line: print(line, file=sys.stderr, flush=True))
            report = chaos.run(options.jobs, options.rounds)
    print(
        f"{report.accepted} jobs accepted and {report.measurements} measurements, in {report.seconds:.0f} s"
    )
    print("Faults:", ", ".join(f"{name} ({count})" for name, count in report.faults.items()))
    print(
        f"A lost worker's job resumed after {median(report.resumed):.1f} s (median), "
        f"{max(report.resumed):.1f} s at most; the limit is {RESUME_SECONDS} s"
    )
    print(f"{report.outlasted} running jobs outlasted an outage of PostgreSQL longer than their lease")
    print("\n".join(report.problems) or "Every job ended exactly once, and no measurement was stored twice")
    sys.exit(bool(report.problems))


if __name__ == "__main__":
    main()
