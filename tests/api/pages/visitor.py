"""A browser's part, over bare HTTP; and jobs whose results a test chooses."""

import html
import re
from dataclasses import replace
from pathlib import Path

import httpx
from scripted_tuner import MACHINE

from loopwright.service.jobs.local import run_locally
from loopwright.service.settings import Settings
from loopwright.store import targets
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request
from loopwright.tuning.result import Candidate, LoopReport, Result


class Visitor:
    def __init__(self, caller):
        self.http = httpx.Client(base_url=caller.url, timeout=150, trust_env=False)
        self.http.headers.update({"Accept": "text/html", "Connection": "close"})
        if caller.token:
            assert self.send("/sign-in", token=caller.token).status_code == 303

    def proof(self):
        return re.search(r'name="csrf" value="(\w+)"', self.http.get("/", follow_redirects=True).text)[1]

    def send(self, path, files=None, headers=None, **fields):
        return self.http.post(path, data={"csrf": self.proof(), **fields}, files=files, headers=headers)

    def submit(self, files=None, **fields):
        """The id of the job."""
        response = self.send("/", files, **{"target": "local", **fields})
        assert response.status_code == 303, text_of(response)
        return response.headers["Location"].removeprefix("/jobs/")

    def read(self, path, **query):
        return text_of(self.http.get(path, params=query or None).raise_for_status())


def text_of(response):
    inner = response.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", inner)).split())


def won(function="kernel", schedule="interchange(i,j)", speedup=4.0, line=1, **more):
    best = Candidate(1, schedule, 3.0, speedup, (0.9 * speedup, 1.1 * speedup), "verified", "proved", 0.0)
    return replace(LoopReport(function, line, "i", (), (best,), schedule, speedup, seconds=0.5), **more)


def recorded(server, *loops, source=b"int a;\n", name="k.c", target="local", options=Options(), **result):
    """The id of a command's job that ended so. `tuner` gives the whole result instead."""
    tuner = result.pop("tuner", None) or (
        lambda *_: replace(Result(4.0, "", loops, MACHINE, source), **result)
    )
    with server.database.write() as connection:
        targets.define(connection, target, {"cpu": f"{target} CPU"})
    settings = Settings(database_url=server.environment["LOOPWRIGHT_DATABASE_URL"])
    request = Request(source, name, Path(), Path(), options)
    return run_locally(request, Observer(), target, settings=settings, tuner=tuner)[0]["id"]
