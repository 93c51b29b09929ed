"""The shell commands that repeat a job."""

import json
import shlex
from dataclasses import dataclass

from loopwright.service.json_values import Json
from loopwright.store.job_spec import Spec
from loopwright.store.targets import LOCAL
from loopwright.store.text import readable
from loopwright.tuning.request import Options
from loopwright.tuning.result import KERNEL_COMPILERS

_DEFAULTS = Spec(None, {}, Options()).to_json()["options"]
_FLAGS = {"include_dirs": "-I", "defines": "-D", "args": "--arg"}  # the others are named as in the API
_FROM_DATABASE = ("cc", "cflags", "other_builds")
_FOR_KERNELS = ("mode", "budget", "top_k")
_NOT_FOR_PORTS = ("top_k", "threshold", "ranker", "space")


@dataclass(frozen=True, slots=True)
class Commands:
    line: str
    curl: str | None  # None for a local command's job, whose headers and flags no server was given


def tunes_kernel(job: Json) -> bool:
    """Whether the job was made by `loopwright kernel`."""
    return (job["machine"] or {}).get("compiler") in KERNEL_COMPILERS.values()


def commands_to_repeat(job: Json, spec: Spec, url: str, *, tokens: bool) -> Commands:
    options = {name: value for name, value in spec.to_json()["options"].items() if value != _DEFAULTS[name]}
    targets = [child["target"] for child in job["children"]] or [job["target"]]
    line = _line(job, options, targets, url)
    if job["origin"] == "command":
        return Commands(line, None)
    body = {"name": job["file"], "source_blob": spec.source}
    body |= {"files": {name: {"blob": blob} for name, blob in spec.files.items()}} if spec.files else {}
    body |= {"inputs_blob": spec.inputs} if spec.inputs else {}
    body |= {"targets": targets} if job["children"] else {"target": targets[0]}
    curl = 'curl -H "Authorization: Bearer $LOOPWRIGHT_TOKEN"' if tokens else "curl"
    calls = [("blobs", ["--data-binary", f"@{name}"]) for name in (job["file"], *spec.files)]
    calls += [("jobs", ["-H", "Content-Type: application/json", "-d", json.dumps(body | options, indent=2)])]
    written = (f"{curl} {shlex.quote(f'{url}/v1/{path}')} \\\n  {shlex.join(words)}" for path, words in calls)
    return Commands(line, "\n".join(written))


def _line(job: Json, options: Json, targets: list[str], url: str) -> str:
    porting = job["options"].get("to") or any(child["to"] for child in job["children"])
    words = ["loopwright", "port" if porting else "tune", job["file"]]
    if tunes_kernel(job):
        words[1], options = "kernel", {name: options[name] for name in _FOR_KERNELS if name in options}
    if "other_builds" in options:  # a command learns of several builds only from a compilation database
        others = {name: value for name, value in options.items() if name not in _FROM_DATABASE}
        options = others | {"compile_commands": "compile_commands.json"}
    for name, value in options.items():
        if porting and name in _NOT_FOR_PORTS:
            continue
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if isinstance(value, dict):
            value = tuple(f"{key}={number}" for key, number in value.items())
        for each in value if isinstance(value, tuple) else [value]:
            text = f"{each:.15g}" if isinstance(each, float) else str(each)
            words += [flag] if each is True else [flag, text]
    words += ["--out", "ported"] if porting else []
    words += ["--server", url] if job["origin"] == "server" else []
    words += [word for name in targets if targets != [LOCAL] for word in ("--target", name)]
    return readable(shlex.join(words))
