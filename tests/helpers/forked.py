"""Processes that start with Loopwright's slow imports done, which saves each a second or two."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import scripted_timings

COMMAND = "from loopwright.cli.main import main; main()"
# Not the command line's own modules: it counts a job's budget from when they are imported.
_PRELOADED = [
    *("alembic.command", "psycopg", "rich.progress", "rich.table", "typer", "sqlalchemy.dialects.postgresql"),
    *(f"loopwright.{name}" for name in ("api.server", "client", "model.learned", "service.jobs.local")),
    *(f"loopwright.tuning.{name}" for name in ("explain", "jobs.port", "program.whole_program", "jobs.tune")),
]


class Forked:
    """Like a Popen of `python -c CODE ARGUMENT...`. `stdout` and `stderr` are paths."""

    def __init__(self, code, *arguments, env=None, cwd=None, stdout=None, stderr=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        terms = code, list(map(str, arguments)), dict(env or os.environ), cwd or Path.cwd(), (stdout, stderr)
        self._process = context.Process(target=_begin, args=terms)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=None):
        """Its exit status, or None if it is still running."""
        self._process.join(seconds)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()
        self.wait()


def _begin(code, arguments, env, cwd, outputs):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, path in enumerate(outputs, start=1):
        if path:
            with path.open("ab") as file:
                os.dup2(file.fileno(), number)
    sys.argv = ["-c", *arguments]
    scripted_timings.install_inherited()
    exec(code, {})


def run_command(*arguments, env=None, cwd=None, before=""):
    """What `subprocess.run` would give for `loopwright`, with its output as text. `before` is Python code."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        status = Forked(f"{before}\n{COMMAND}", *arguments, env=env, cwd=cwd, stdout=out, stderr=err).wait()
        said = [path.read_text(errors="replace") for path in (out, err)]
        assert "loopwright: a fault in Loopwright" not in said[1], said[1]
        return subprocess.CompletedProcess(arguments, status, *said)
