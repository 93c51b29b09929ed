"""Starts a whole lab on this machine, without containers, until Ctrl-C. Nothing is kept."""

import argparse
import contextlib
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "helpers"))

from lab import Lab, until
from servers import Postgres, Redis

from loopwright.service.settings import Settings

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt(*_: object) -> None:
    for number in STOPS:  # a second Ctrl-C would cut the clearing up short
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def check(lab: Lab) -> None:
    for process in lab.processes:
        process.check()


def serve(lab: Lab, target: str, kind: str, lock: Path) -> None:
    workers = lab.worker("--target", target, "--kind", kind, measuring_lock=lock), lab.worker("--static")
    try:
        until(lambda: check(lab) or len(lab.sql("SELECT name FROM workers")) == len(workers))
        print(f"\nThe lab is up, with target '{target}'. Ctrl-C stops it. In another shell:\n")
        print(f"export LOOPWRIGHT_SERVER={lab.url}\nexport LOOPWRIGHT_TOKEN={lab.token}\n", flush=True)
        while True:
            check(lab)
            time.sleep(1)
    finally:
        for worker in workers:
            worker.drain()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="for the API; by default a free one")
    parser.add_argument("--target", default="local", help="the name of this machine's target")
    parser.add_argument("--kind", default="cpu", help="its kind, as for `loopwright worker`")
    options, settings = parser.parse_args(), Settings()
    chosen = {
        "sandbox": settings.sandbox,
        "ports": ",".join(settings.ports) or "none",
        "tool_folders": ":".join(map(str, settings.tool_folders)),
    }
    for number in STOPS:
        signal.signal(number, interrupt)
    try:
        with (
            contextlib.suppress(KeyboardInterrupt),
            tempfile.TemporaryDirectory(prefix="loopwright-lab-") as folder,
            Postgres() as postgres,
            Redis() as redis,
            Lab(folder, postgres, redis, quiet=False, port=options.port, **chosen) as lab,
        ):
            serve(lab, options.target, options.kind, settings.measuring_lock)
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
