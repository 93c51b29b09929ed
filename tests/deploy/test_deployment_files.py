import re
import shutil
import subprocess
import sys
from pathlib import Path

import deployed
import pytest
import yaml
from deployed import ROOT

from loopwright.sandbox import Caps
from loopwright.service.settings import Settings

SECRETS = deployed.new_secrets()
either = pytest.mark.parametrize("read", [deployed.compose, deployed.kubernetes])
with_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


@pytest.mark.parametrize("name", SECRETS)
def test_compose_has_no_default_password(name):
    config = deployed.compose_config({key: value for key, value in SECRETS.items() if key != name})

    assert config.returncode != 0
    assert "run scripts/make-secrets" in config.stderr


def test_passwords_are_new_each_time():
    passwords = {*SECRETS.values(), *deployed.new_secrets().values()}

    assert len(passwords) == 6
    assert all(re.fullmatch("[0-9a-f]{48}", password) for password in passwords)


@either
def test_workers_never_hold_the_owners_password(read):
    programs = read(SECRETS)

    holders = {name for name, program in programs.items() if SECRETS["POSTGRES_PASSWORD"] in repr(program)}
    assert holders == {"postgres", "migrate", "api", "reconciler", "trainer"}


@either
def test_every_setting_exists_and_names_a_writable_place(read):
    known = {f"LOOPWRIGHT_{name.upper()}" for name in Settings.model_fields}
    programs = [each for each in read(SECRETS).values() if each.image.startswith("loopwright")]

    assert len(programs) >= 5
    for program in programs:
        assert {name for name in program.env if name.startswith("LOOPWRIGHT_")} <= known
        for place in ["/tmp", *(value for value in program.env.values() if value.startswith("/"))]:
            assert any(Path(place).is_relative_to(mount) for mount in program.writable), place


def test_compose_grants_no_privilege_and_publishes_only_the_api_on_loopback():
    services = yaml.safe_load(deployed.compose_config(SECRETS).stdout)["services"]

    for name, service in services.items():
        assert (service["cap_drop"], service["security_opt"]) == (["ALL"], ["no-new-privileges:true"])
        assert not {"privileged", "cap_add", "network_mode"} & service.keys()
        assert ("healthcheck" in service) == (name != "migrate")
        assert ("ports" in service) == (name == "api")
    assert "127.0.0.1" in str(services["api"]["ports"])


def test_the_image_is_unprivileged_and_its_builder_gets_just_what_it_copies():
    copied = [words.split()[:-1] for keyword, words in deployed.dockerfile() if keyword == "COPY"]
    sources = {name for names in copied if not names[0].startswith("--from") for name in names}

    assert sources == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in sources)
    user = int(dict(deployed.dockerfile())["USER"].partition(":")[0])
    assert user == deployed.workloads()["api"]["spec"]["template"]["spec"]["securityContext"]["runAsUser"] > 0


def test_the_image_has_the_toolchains_that_the_tests_install():
    script = (ROOT / "scripts/install-system-packages").read_text()
    toolchains = re.findall(r"^need (\S+)", script[script.index("need make") :], re.MULTILINE)
    (installing,) = (words.split() for _, words in deployed.dockerfile() if "apt-get install" in words)

    for_tests = {"python3-venv", "chromium", "csmith", "libcsmith-dev", "openmpi-bin", "libopenmpi-dev"}
    assert set(toolchains) - set(installing) == for_tests


def test_each_worker_has_its_kind_and_only_a_gpus_has_the_toolkit():
    programs = deployed.kubernetes(SECRETS)
    pods = [programs[f"worker-{target}"] for target in ("cpu", "gpu", "fpga")]
    composed = yaml.safe_load(deployed.compose_config(SECRETS, "docker-compose.gpu.yml").stdout)["services"][
        "worker"
    ]

    assert [(pod.argv[-3], pod.image) for pod in pods] == [
        ("cpu", "loopwright:latest"),
        ("cuda", "loopwright-cuda:latest"),
        ("fpga", "loopwright:latest"),
    ]
    assert (composed["command"][1:3], composed["image"]) == (["--kind", "cuda"], pods[1].image)


def validate(text, folder):
    (folder / "built.yaml").write_text(text)
    command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", folder / "built.yaml"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_manifests_are_strictly_valid(tmp_path):
    built = deployed.kustomized()
    report = validate(built, tmp_path)

    assert report.returncode == 0, report.stdout
    assert report.stdout.count("passed for resource") == len(list(yaml.safe_load_all(built)))
    assert "kind: Secret" not in built
    namespace = (ROOT / "k8s" / "namespace.yaml").read_text()
    assert validate(namespace.replace("labels:", "lables:"), tmp_path).returncode != 0


def test_every_pod_is_restricted_and_limited():
    for name, workload in deployed.workloads().items():
        pod = workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert not pod["automountServiceAccountToken"]
        assert not container["securityContext"]["allowPrivilegeEscalation"]
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert {"cpu", "memory"} <= container["resources"]["limits"].keys()
        assert ("livenessProbe" in container) == (name != "migrate")


@pytest.mark.parametrize("target", ["cpu", "gpu", "fpga"])
def test_a_measuring_pod_has_whole_cores_on_a_node_of_its_own_kind(target):
    spec = deployed.workloads()[f"worker-{target}"]["spec"]
    pod = spec["template"]["spec"]
    requests, limits = (pod["containers"][0]["resources"][key] for key in ("requests", "limits"))
    (apart,) = pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]

    assert pod["nodeSelector"] == {"loopwright/target": target}
    assert spec["selector"]["matchLabels"]["loopwright/target"] == target
    assert requests.items() <= limits.items()
    assert requests["cpu"].isdecimal()
    assert int(requests["memory"].removesuffix("Gi")) << 30 > Caps().memory_bytes
    assert "matchLabels" not in apart["labelSelector"]  # it would keep away only pods of the same target


def test_the_trainer_keeps_off_a_machine_that_is_timing():
    services = yaml.safe_load(deployed.compose_config(SECRETS).stdout)["services"]
    affinity = deployed.workloads()["trainer"]["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]

    assert term["matchExpressions"] == [{"key": "loopwright/target", "operator": "DoesNotExist"}]
    for name in ("trainer", "worker"):
        (shared,) = (each for each in services[name]["volumes"] if each.get("source") == "measuring")
        assert services[name]["environment"]["LOOPWRIGHT_MEASURING_LOCK"].startswith(shared["target"])


def test_the_network_policies_admit_whoever_is_given_the_database():
    policies = {
        each["metadata"]["name"]: each["spec"]
        for each in yaml.safe_load_all(deployed.kustomized())
        if each["kind"] == "NetworkPolicy"
    }
    clients = policies["to-backends"]["podSelector"]["matchLabels"]
    programs = deployed.kubernetes(SECRETS)

    assert policies["deny-by-default"] == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    assert policies["backends"]["ingress"][0]["from"] == [{"podSelector": {"matchLabels": clients}}]
    for name, workload in deployed.workloads().items():
        admitted = clients.items() <= workload["spec"]["template"]["metadata"]["labels"].items()
        assert admitted == ("LOOPWRIGHT_DATABASE_URL" in programs[name].env)


def test_the_monitor_finds_the_apis_port():
    monitor = yaml.safe_load(deployed.kustomized("k8s/monitoring"))["spec"]
    api = deployed.workloads()["api"]["spec"]["template"]

    assert monitor["selector"]["matchLabels"].items() <= api["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] == api["spec"]["containers"][0]["ports"][0]["name"]


@with_systemd
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "loopwright-worker@lab.service"
    unit.write_text(
        deployed.UNIT.read_text().replace("/opt/loopwright/bin", str(Path(sys.executable).parent))
    )
    report = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)

    assert report.returncode == 0, report.stderr
    assert "loopwright" not in report.stderr  # a misspelt setting is only a warning


@with_systemd
def test_the_unit_denies_no_call_that_the_sandbox_makes_or_allows():
    groups = dict(deployed.unit_settings("lab"))["SystemCallFilter"].removeprefix("~").split()
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", *groups], text=True)
    denied = set(re.findall(r"^\s+(\w+)$", listing, re.MULTILINE))
    source = "".join(path.read_text() for path in (ROOT / "loopwright/sandbox/runtime").iterdir())

    assert "mount" in denied
    assert not denied & {"landlock_restrict_self", *re.findall(r"SYS_(\w+)", source)}
