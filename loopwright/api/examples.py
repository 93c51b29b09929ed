"""Invented requests and answers for the OpenAPI description."""

import json
from typing import Any

from loopwright.service.history import export
from loopwright.store.job_spec import Spec
from loopwright.tuning.request import Options

JOB_ID = "5f0c1d7e9b2a4c6d8e1f3a5b7c9d0e2f"
_TIME = "2026-03-02T09:30:00.000Z"
_SCHEDULE = "interchange(i,j)"
_LOOP = """\
double a[512][512], b[512][512];
for (int i = 0; i < 512; i++)
  for (int j = 0; j < 512; j++)
    a[j][i] += b[j][i];
"""
_FUNCTION = """\
#include "size.h"
void scale(int n, double a[N][N]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      a[j][i] *= 2;
}
"""
_MACHINE = {
    "cpu": "AMD EPYC 7763",
    "arch": "x86_64",
    "cores": 2,
    "caches": [32768, 524288, 33554432],
    "vector_bytes": 32,
    "compiler": "gcc",
    "compiler_version": "12.2.0",
    "flags": "-O3 -march=native",
    "march": "znver3",
}
_TIMING = {
    "schedule": _SCHEDULE,
    "predicted": 6.1,
    "interval": [7.6, 8.1],
    "status": "verified",
    "max_error": 0.0,
}
_COMMON = {
    "id": JOB_ID,
    "state": "done",
    "error": None,
    "target": "local",
    "speedup": 7.9,
    "confirmed_in": "function",
    "unmeasured": None,
    "file": "input.c",
    "function": "kernel",
    "mode": "dynamic",
    "origin": "server",
    "owner": "student",
    "parent": None,
    "cached_from": None,
    "created": _TIME,
}

REQUESTS: list[Any] = [
    {"source": _LOOP, "mode": "dynamic", "top_k": 3},
    {"source": _FUNCTION, "files": {"size.h": "#define N 1024\n"}, "args": {"n": 1000}, "targets": ["local"]},
    {"source": _LOOP, "to": "openmp", "budget": 10},
]
SUMMARY: Any = {**_COMMON, "schedules": [_SCHEDULE]}
JOB: Any = {
    **_COMMON,
    "started": _TIME,
    "finished": "2026-03-02T09:30:04.000Z",
    "attempt": 1,
    "progress": 1.0,
    "activity": None,
    "waiting": None,
    "options": Spec(None, {}, Options(function="kernel", mode="dynamic")).to_json()["options"],
    "machine": _MACHINE,
    "patch": "--- a/input.c\n+++ b/input.c\n...",
    "loops": [
        {
            "function": "kernel",
            "line": 2,
            "label": "i",
            "refusals": [],
            "candidates": [{"rank": 1, **_TIMING, "measured": 7.9, "guarantee": "proved"}],
            "recommended": _SCHEDULE,
            "speedup": 7.9,
            "confirmed_in": "function",
        }
    ],
    "notes": [],
    "flags": [],
    "model": {"ranker": "learned", "version": "0c1d7e9b2a4c", "retrained": True},
    "preparations": [],
    "children": [],
    "fastest": None,
}
MEASUREMENT: Any = {
    "job": JOB_ID,
    "target": "local",
    "worker": "lab-1",
    "created": _TIME,
    "function": "kernel",
    "line": 2,
    "nest": "i",
    **_TIMING,
    "speedup": 7.9,
    "samples": [0.00021, 0.00022],
    "baseline_samples": [0.00168, 0.00171],
    "figures": None,
    "machine": _MACHINE,
}
TARGET: Any = {
    "name": "local",
    "kind": "cpu",
    "machine": {name: _MACHINE[name] for name in ("cpu", "arch", "cores", "caches", "vector_bytes")},
    "toolchains": [{"name": "cc", "family": "gcc", "version": "12.2.0", "march": "znver3"}],
    "platforms": [
        {
            "name": "opencl",
            "builds": True,
            "runs": True,
            "timed": True,
            "detail": "PoCL 3.1",
            "device": "CPU, through PoCL 3.1",
            "missing": [],
        }
    ],
    "workers": [
        {
            "name": "lab-1",
            "state": "idle",
            "noise": 0.01,
            "sandbox": "bubblewrap",
            "libraries": ["openblas"],
            "started": _TIME,
            "seen": _TIME,
        }
    ],
    "queued": 0,
}
LIBRARY: Any = {"name": "vendor", "shipped": False, "functions": ["blend"], "targets": ["local"]}
LEARNED: Any = {
    "format": 1,
    "name": "vendor",
    "linkage": {"library": "libvendor.so", "header": None, "folder": None, "flags": [], "adapter": False},
    "functions": [],
}
BLOB: Any = {"hash": "9c" * 32, "size": 412}
ARTIFACT: Any = {
    "name": "patch",
    "sha256": BLOB["hash"],
    "size": 412,
    "url": f"/v1/jobs/{JOB_ID}/artifacts/patch",
}
EVENTS = (
    'event: progress\ndata: {"state": "running", "progress": 0.4, "activity": "timing", "waiting": null}\n\n'
    f"id: 17\nevent: measurement\ndata: {json.dumps(MEASUREMENT)}\n\n"
)
EXPORTS = {
    "text/csv": {"example": "".join(export.as_csv([[MEASUREMENT]]))},
    "application/jsonl": {"example": "".join(export.as_json_lines([[MEASUREMENT]]))},
}
MODEL: Any = {
    "name": "learned",
    "kind": "learned",
    "default": True,
    "description": "Learned from timings.",
    "versions": [
        {
            "target": "local",
            "version": "0c1d7e9b2a4c",
            "state": "serving",
            "created": _TIME,
            "message": "it is better on 40 held-out nests",
            "data": {"families": 90, "nests": 160, "variants": 2900},
            "metrics": {"candidate": {"first": 0.9}, "current": {"first": 0.8}},
        }
    ],
}
