"""Runs a porting job on a platform that the test chooses, and builds the folder that it writes."""

import subprocess

from loopwright.sandbox import Runner
from loopwright.tuning.jobs import port as porting
from loopwright.tuning.observer import Observer
from loopwright.tuning.preparation import prepared_file as prepared


def ported(monkeypatch, platform, request):
    monkeypatch.setattr(prepared, "platform_for", lambda _name, runner, threads: platform(runner, threads))
    return porting.port(request, Runner(), Observer())


def make(folder, *targets):
    return subprocess.run(["make", "-s", "-C", folder, *targets], capture_output=True, text=True, check=False)
