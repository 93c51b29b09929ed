"""The form makes the request that the API would get, and a job's page gives it back as commands."""

import html
import json
import re
import shlex
import subprocess

import pytest
from forked import run_command
from live_server import SOURCE
from visitor import Visitor, text_of

from loopwright.api.pages import samples
from loopwright.service.access import policy
from loopwright.store import targets

pytestmark = pytest.mark.xdist_group("pages")

TYPED = {
    "mode": "dynamic",
    "function": "kernel",
    "args": "n = 1e3, in->w=7 x=0.5",
    "top_k": "3",
    "budget": "2.5",
    "reorder_instructions": "on",
}
TYPED |= {"defines": "A=1 'B=two words'", "cflags": "-O2 -g", "reassociate": "on", "cc": "gcc", "line": ""}
ASKED = {"mode": "dynamic", "function": "kernel", "args": {"n": 1000, "in->w": 7, "x": 0.5}, "top_k": 3}
ASKED |= {
    "budget": 2.5,
    "defines": ["A=1", "B=two words"],
    "cflags": "-O2 -g",
    "reassociate": True,
    "reorder_instructions": True,
    "cc": "gcc",
}
ODD = b'\xef\xbb\xbf#include "a.h"\r\n/* caf\xe9 */\r\nvoid kernel(void) {}\r\n'
FILES = [("file", ("it's.c", ODD)), ("headers", ("a.h", b"int a;\n"))]


def test_pasted_text_and_options_repeat_the_apis_job(lab):
    user = lab.user()
    earlier = user.ended(user.submit(source="\nint a;\nint b; /* é */\n", **ASKED))

    job_id = Visitor(user).submit({"file": ("", b"")}, source="\r\nint a;\r\nint b; /* é */\r\n", **TYPED)

    assert user.job(job_id)["cached_from"] == earlier["id"]


def test_an_upload_keeps_its_bytes_and_running_it_again_keeps_its_headers(lab):
    user = lab.user()
    visitor = Visitor(user)
    first = user.ended(visitor.submit(FILES, source="ignored", **TYPED))["id"]
    form = visitor.http.get("/", params={"from": first}).text
    fields = dict(re.findall(r'<input (?:type="hidden" )?name="(\w+)" value="([^"]*)"', form))
    fields = {name: html.unescape(value) for name, value in fields.items()} | {"mode": "dynamic"}
    text = html.unescape(re.search(r"<textarea[^>]*>\n(.*)</textarea>", form, re.DOTALL)[1])

    same = visitor.submit(source=text, reassociate="on", reorder_instructions="on", **fields)
    edited = user.ended(visitor.submit(source=f"{text}int z;", **fields | {"function": "list_files"}))

    saved = visitor.http.get(f"/jobs/{first}/artifacts/rewritten")
    assert saved.content == ODD + b"/* tuned */"
    assert saved.headers["Content-Disposition"] == "attachment; filename*=UTF-8''it%27s.c"
    assert user.job(same)["cached_from"] == first
    assert {"./a.h:int a;", "./it's.c:int z;"} <= set(edited["notes"])


def test_the_commands_on_a_jobs_page_ask_for_the_same_job(lab, tmp_path):
    user = lab.user()
    visitor = Visitor(user)
    job = user.ended(visitor.submit(FILES, **TYPED))
    page = visitor.http.get(f"/jobs/{job['id']}").text
    line, curl = map(html.unescape, re.findall(r'<pre id="\w+">(.*?)</pre>', page, re.DOTALL))
    for _, (name, content) in FILES:
        (tmp_path / name).write_bytes(content)
    environment = lab.environment | {"LOOPWRIGHT_TOKEN": user.token, "no_proxy": "127.0.0.1"}

    said = subprocess.run(["sh", "-ec", curl], cwd=tmp_path, env=environment, capture_output=True, check=True)
    ran = run_command(*shlex.split(line)[1:], "--json", env=environment, cwd=tmp_path)

    assert f'"cached_from":"{job["id"]}"' in said.stdout.decode()
    assert ran.returncode == 0, ran.stderr
    folded = {"defines": [], "cflags": "-O2 -g -DA=1 '-DB=two words'"}  # as the command sends macros
    assert json.loads(ran.stdout)["options"] == job["options"] | folded
    assert ("--reorder-instructions" in line, '"reorder_instructions": true' in curl) == (True, True)
    assert user.token not in page


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"source": " \r\n"}, 422, "the source is empty"),
        ({"source": "int a;\r\nint\0b;"}, 422, "error at line 2 1int a; 2int<U+0000>b;"),
        ({"source": "x" * (policy.SOURCE_BYTES + 1)}, 413, "at most 8 MiB"),
        ({"target": []}, 422, "choose at least one target"),
        ({"target": "moon"}, 422, "unknown target 'moon'"),
        ({"cflags": "-fplugin=x"}, 422, "is not allowed on a server"),
        ({"name": "../a.c"}, 422, "leaves the job's folder"),
        ({"budget": "1,5"}, 422, "budget: Input should be a valid number"),
        ({"budget": "nan"}, 422, "budget: Input should be a finite number"),
        ({"threads": "1.5"}, 422, "threads: Input should be a valid integer"),
        ({"args": "n"}, 422, "args.n: Input should be a finite number"),
        ({"defines": "'A"}, 422, "defines: cannot split"),
    ],
)
def test_a_refused_form_comes_back_with_the_cause_and_what_was_typed(lab, fields, status, words):
    user = lab.user()
    typed = {"source": SOURCE, "target": "local", "function": "mine", **fields}

    answer = Visitor(user).send("/", {"file": ("", b"")}, **typed)

    assert (answer.status_code, words in text_of(answer)) == (status, True), text_of(answer)[:300]
    assert 'name="function" value="mine"' in answer.text
    assert user.items("/v1/jobs") == []


def test_several_targets_make_a_parent_and_count_against_the_quota(lab):
    with lab.database.write() as connection:
        targets.define(connection, "idle", {"cpu": "Idle CPU"})
    visitor = Visitor(lab.user())

    parent = visitor.submit(source=SOURCE, function="hang", target=["local", "idle"])
    refused = visitor.send("/", source=SOURCE, function="hang", target=["local", "idle"])

    shown = visitor.read(f"/jobs/{parent}")
    assert "idle queued there is no live worker for target 'idle'" in shown
    assert "--target local --target idle" in shown
    assert (refused.status_code, "at most 3 unfinished jobs" in text_of(refused)) == (429, True)


@pytest.mark.parametrize("name", samples.TITLES)
def test_each_example_does_what_it_is_there_for(real, name):
    visitor = Visitor(real)
    job = real.ended(visitor.submit(source=samples.source_of(name), mode="static"))
    shown = visitor.read(f"/jobs/{job['id']}")

    if name == "refused":
        assert "5 for (int j = 1; j < n; j++) Cannot interchange j and i" in shown
        assert 'printf("%g\\n", a[i][j]); The call to printf may have side effects' in shown
    else:
        assert "predicted Proved legal, but nothing was run" in shown
        assert job["loops"][0]["recommended"] in shown
