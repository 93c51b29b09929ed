"""The programs that the deployment files describe, read with the tools that would deploy them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import pytest
import yaml

ROOT = Path(__file__).parents[2]
UNIT = ROOT / "systemd" / "loopwright-worker@.service"


@dataclass
class Program:
    image: str | None
    argv: list[str]
    env: dict[str, str]
    probes: list = field(default_factory=list)  # commands, and URLs to get
    grace: float = 10
    writable: list[str] = field(default_factory=list)


def tool(name):
    return shutil.which(name, path=f"{ROOT}/.venv/tools/bin:{os.environ['PATH']}")


def new_secrets():
    lines = subprocess.check_output([ROOT / "scripts" / "make-secrets"], text=True).split()
    return dict(line.split("=") for line in lines)


def dockerfile():
    """Each instruction, as its keyword and the rest."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [tuple(line.split(" ", 1)) for line in lines if line and not line.startswith("#")]


def in_image(image, command, arguments, env, **rest):
    if not image.startswith("loopwright"):
        return Program(image, (command or []) + (arguments or []), env, **rest)
    last = dict(dockerfile())
    built_in = dict(words.split("=", 1) for keyword, words in dockerfile() if keyword == "ENV")
    del built_in["PATH"]
    argv = (command or json.loads(last["ENTRYPOINT"])) + (arguments or json.loads(last["CMD"]))
    return Program(image, argv, built_in | env, **rest)


def compose_config(secrets, *more):
    assert tool("docker-compose"), "scripts/install-deployment-tools installs docker-compose"
    with tempfile.NamedTemporaryFile("w") as env_file:
        env_file.write("".join(f"{name}={value}\n" for name, value in secrets.items()))
        env_file.flush()
        files = ["--env-file", env_file.name, "--file", ROOT / "docker-compose.yml"]
        files += [word for name in more for word in ("--file", ROOT / name)]
        command, env = [tool("docker-compose"), *files, "config"], {"PATH": os.environ["PATH"]}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def compose(secrets):
    config = compose_config(secrets)
    assert config.returncode == 0, config.stderr
    return {name: _service(each) for name, each in yaml.safe_load(config.stdout)["services"].items()}


def _service(service):
    # The old Compose leaves volumes in their short form.
    volumes = [each if isinstance(each, str) else each["target"] for each in service.get("volumes", [])]
    return in_image(
        service["image"],
        service.get("entrypoint"),
        service.get("command"),
        service["environment"],
        probes=[service["healthcheck"]["test"][1:]] if "healthcheck" in service else [],
        grace=float(service.get("stop_grace_period", "10s").removesuffix("s")),
        writable=[re.search(r"/[^:]*", volume)[0] for volume in volumes],
    )


def kustomized(folder="k8s"):
    if not tool("kustomize"):
        pytest.skip("kustomize is not installed; scripts/install-deployment-tools takes it from conda-forge")
    return subprocess.check_output([tool("kustomize"), "build", ROOT / folder], text=True)


def workloads():
    objects = yaml.safe_load_all(kustomized())
    return {each["metadata"]["name"]: each for each in objects if "template" in each.get("spec", {})}


def kubernetes(secrets):
    return {name: _pod(each["spec"]["template"], secrets) for name, each in workloads().items()}


def _pod(template, secrets):
    (container,) = template["spec"]["containers"]
    env = {}

    def expanded(word):
        return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word)

    for variable in container["env"]:
        match variable:
            case {"value": value}:
                value = expanded(value)
            case {"valueFrom": {"secretKeyRef": {"name": "loopwright", "key": key}}}:
                value = secrets[key]
            case _:
                path = variable["valueFrom"]["fieldRef"]["fieldPath"]
                value = template["metadata"]["labels"][path.split("'")[1]]
        env[variable["name"]] = value
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
    probes = []
    for probe in (value for key, value in container.items() if key.endswith("Probe")):
        match probe:
            case {"exec": {"command": command}} if command not in probes:
                probes.append(command)
            case {"httpGet": {"port": port, "path": path}}:
                probes.append(f"http://127.0.0.1:{ports[port]}{path}")
            case {"tcpSocket": {"port": port}}:
                assert port in ports
    return in_image(
        container["image"],
        *([expanded(word) for word in container.get(key, [])] for key in ("command", "args")),
        env,
        probes=probes,
        grace=template["spec"].get("terminationGracePeriodSeconds", 30),
        writable=[mount["mountPath"] for mount in container.get("volumeMounts", [])],
    )


def unit_settings(target):
    text = UNIT.read_text().replace("%i", target).replace("%S", "/var/lib").replace("%t", "/run")
    return re.findall(r"^(\w+)=(.*)", text, re.MULTILINE)


def systemd(target, secrets):
    settings = unit_settings(target)
    example = (UNIT.parent / "worker.env.example").read_text()
    for word, value in {**secrets, "POSTGRES_HOST": "postgres", "REDIS_HOST": "redis"}.items():
        example = example.replace(word, value)
    pairs = [value for key, value in settings if key == "Environment"] + example.splitlines()[1:]
    last = dict(settings)
    env = dict(pair.split("=", 1) for pair in pairs)
    program, *arguments = shlex.split(Template(last["ExecStart"]).substitute(env))
    return Program(
        None,
        [Path(program).name, *arguments],
        env,
        probes=[["loopwright", "worker", "--check"]],
        grace=float(last["TimeoutStopSec"]),
        writable=[f"/var/lib/{last['StateDirectory']}", f"/run/{last['RuntimeDirectory']}"],
    )
