"""libpq under the systemd unit's view of /home, which bubblewrap reproduces in a folder of the test's."""

import shutil
import subprocess
import sys

import deployed
from servers import Postgres

ASK = "import psycopg, sys; print(psycopg.connect(sys.argv[1]).pgconn.ssl_in_use)"


def mounts(settings, root):
    permissions = {"yes": "0000", "tmpfs": "0755"}[settings["ProtectHome"]]
    words = ["--perms", permissions, "--tmpfs", f"{root}/home"]
    for path in settings.get("BindReadOnlyPaths", "").split():
        words += ["--ro-bind-try", *[f"{root}{path.removeprefix('-')}"] * 2]
    return words


def test_the_worker_connects_with_tls_and_finds_its_root_certificate(tmp_path):
    unit = dict(deployed.unit_settings("lab"))
    (home := tmp_path / "home" / unit["User"]).mkdir(parents=True)

    def uses_tls(settings, url):
        confined = ["bwrap", "--cap-drop", "ALL", "--dev-bind", "/", "/", *mounts(settings, tmp_path)]
        command = [*confined, "--setenv", "HOME", home, sys.executable, "-c", ASK, url]
        return subprocess.check_output(command, text=True).strip() == "True"

    with Postgres() as server:
        certificate = server.offer_tls()
        assert not uses_tls({"ProtectHome": "yes"}, server.url)
        assert uses_tls(unit, server.url)

        (home / ".postgresql").mkdir()
        shutil.copy(certificate, home / ".postgresql/root.crt")
        assert uses_tls(unit, f"{server.url}?sslmode=verify-full")
