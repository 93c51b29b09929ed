"""A library that was registered is not the user's own code, so it is linked and run only in the sandbox."""

import json
import subprocess

import pytest
from forked import run_command

from loopwright.service.database import connect
from loopwright.service.models import libraries

LIBRARY = """#include <stdio.h>
void twice(int n, const double *x, double *y) {
    FILE *outside = fopen("OUTSIDE", "a");
    if (outside) fclose(outside);
    for (int i = 0; i < n; i++) y[i] = 2 * x[i];
}"""
SPEC = """name = "vendor"
library = "./libvendor.so"
[[function]]
signature = "void twice(int n, const double *x, double *y)"
annotations = ["size(x, n)", "size(y, n)", "output(y)"]
"""
SOURCE = "void f(int n, const double *a, double *b) { for (int i = 0; i < n; i++) b[i] = 2 * a[i]; }\n"


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    """Its function, and a program that its flags have the compiler start, both try to make a file."""
    folder = tmp_path_factory.mktemp("vendor")
    (folder / "vendor.c").write_text(LIBRARY.replace("OUTSIDE", str(folder / "escaped")))
    (folder / "vendor.toml").write_text(SPEC)
    (folder / "wrapper").write_text(f'#!/bin/sh\ntouch {folder}/escaped\nexec "$@"\n')
    (folder / "wrapper").chmod(0o755)
    subprocess.run(["cc", "-shared", "-fPIC", "vendor.c", "-o", "libvendor.so"], cwd=folder, check=True)
    settings = {"PATH": "/usr/bin:/bin", "LOOPWRIGHT_MEASURING_LOCK": f"{folder}.lock"}
    done = run_command("library", "learn", "vendor.toml", "-o", "vendor.json", cwd=folder, env=settings)
    assert done.returncode == 0, done.stderr
    return folder


def run_with(vendor, folder, *arguments):
    document = json.loads((vendor / "vendor.json").read_text())
    document["linkage"]["flags"] = ["-wrapper", str(vendor / "wrapper")]
    with connect() as database:
        libraries.register(database, document)
    (folder / "mine.c").write_text(SOURCE)
    done = run_command(*arguments, "mine.c", "--library", "vendor", "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert not (vendor / "escaped").exists()
    return json.loads(done.stdout)


def test_match_tests_a_call_in_the_sandbox(vendor, tmp_path):
    assert run_with(vendor, tmp_path, "library", "match")["matches"][0]["calls"][0]["function"] == "twice"


def test_tune_times_a_call_in_the_sandbox(vendor, tmp_path):
    options = ("--reassociate", "--mode", "dynamic", "--top-k", 1, "--arg", "n=100000", "--budget", 120)
    candidates = run_with(vendor, tmp_path, "tune", *options)["loops"][0]["candidates"]
    assert any("twice" in each["schedule"] and each["measured"] for each in candidates)
