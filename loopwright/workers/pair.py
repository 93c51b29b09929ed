"""A measuring worker and a static one under one command, for a lab of one machine."""

import os
import signal
import subprocess
import sys


def run(target: str, kind: str) -> int:
    """Runs both workers. When one ends, the other is stopped. Returns the exit status of the first to end."""
    # The kernel drains them if this process is killed.
    worker = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-m", "loopwright", "worker"]
    pair = [
        subprocess.Popen([*worker, *options], start_new_session=True)
        for options in ([f"--target={target}", f"--kind={kind}"], ["--static"])
    ]

    def drain(*_: object) -> None:
        for process in pair:
            process.terminate()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, drain)
    first = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
    drain()
    statuses = {process.pid: process.wait() for process in pair}
    status = statuses[first.si_pid] if first else 1
    return status if status >= 0 else 1
