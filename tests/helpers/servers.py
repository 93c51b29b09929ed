"""Throwaway PostgreSQL and Redis servers on free loopback ports. Each is a context manager."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import redis
from sqlalchemy import make_url

_PATIENCE = 120


def reserve_port():
    """A socket that keeps a free port from others, even while the server that it is meant for is down.

    Linux lets a server listen on the port beside it, since this socket never listens.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


def send_signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class _Server:
    _stop_signal = signal.SIGKILL

    def __init__(self):
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self._password = secrets.token_hex(12)
        self._folder = Path(tempfile.mkdtemp(prefix=f"loopwright-{type(self).__name__.lower()}-"))
        self._account = []
        self._process = None

    def _leave_root(self):
        if owner := _unprivileged():
            self._account = [f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}", "--clear-groups"]
            os.chown(self._folder, owner.pw_uid, owner.pw_gid)

    def start(self):
        """Returns once the server answers. It ends with the calling thread, however that ends."""
        if self._process:
            return self
        log = self._folder / "log"
        argv = ["setpriv", *self._account, "--pdeathsig", self._stop_signal.name, *self._command()]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                argv, cwd=self._folder, stdout=output, stderr=output, start_new_session=True
            )
        deadline = time.monotonic() + _PATIENCE
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        return self

    def stop(self):
        """As abrupt as a crash. `start` brings it back at the same address."""
        if self._process:
            self._process.send_signal(self._stop_signal)
            self._process.wait(_PATIENCE)
            self._process = None

    def close(self):
        self.stop()
        self._reservation.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()


class Redis(_Server):
    """It keeps nothing, so it always starts empty."""

    @property
    def url(self):
        return f"redis://:{self._password}@127.0.0.1:{self.port}/0"

    def _command(self):
        settings = self._folder / "redis.conf"
        settings.write_text(f'bind 127.0.0.1\nport {self.port}\nsave ""\nrequirepass {self._password}\n')
        return ["redis-server", str(settings)]

    def _answers(self, query=""):
        try:
            with redis.Redis.from_url(self.url + query, socket_timeout=5) as client:
                return client.ping()
        except redis.RedisError:
            return False


class TlsRedis(Redis):
    """It speaks only TLS, with a certificate for 127.0.0.1 that is its own authority."""

    def __init__(self):
        super().__init__()
        self.certificate, self._key = self_signed(self._folder)

    @property
    def url(self):
        return f"rediss://:{self._password}@127.0.0.1:{self.port}/0"

    def _command(self):
        files = ["--tls-cert-file", str(self.certificate), "--tls-key-file", str(self._key)]
        return [
            *super()._command(),
            "--port",
            "0",
            "--tls-port",
            str(self.port),
            "--tls-auth-clients",
            "no",
            *files,
        ]

    def _answers(self):
        return super()._answers(f"?ssl_ca_certs={self.certificate}")


class PgBouncer(_Server):
    """In front of one database."""

    def __init__(self, database_url, mode):
        super().__init__()
        self._database, self._mode = make_url(database_url), mode
        self.url = self._database.set(port=self.port).render_as_string(hide_password=False)
        self._leave_root()

    def _command(self):
        database = self._database
        (self._folder / "users").write_text(f'"{database.username}" "{database.password}"\n')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={database.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {self._mode}\n"
        )
        return [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pgbouncer.ini"]

    def _answers(self):
        return _postgres_answers(self.url)


class Postgres(_Server):
    """It keeps its data until it is closed, and asks every role for its password."""

    _stop_signal = signal.SIGQUIT  # no checkpoint: the next start recovers from the log

    def __init__(self):
        super().__init__()
        self._leave_root()

    @property
    def url(self):
        """As the superuser."""
        return self._url("postgres")

    def new_database(self):
        """The URL of an empty database."""
        name = f"lab_{secrets.token_hex(6)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    @contextlib.contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        try:
            send_signal(children, signal.SIGSTOP)
            yield
        finally:
            send_signal([*children, pid], signal.SIGCONT)

    def _url(self, database):
        return f"postgresql://loopwright:{self._password}@127.0.0.1:{self.port}/{database}"

    def _command(self):
        data = self._folder / "data"
        if not data.exists():
            self._create(data)
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [_postgres_program("postgres"), "-D", str(data), "-p", str(self.port), *options]

    def _create(self, data):
        (self._folder / "password").write_text(self._password)
        if owner := _unprivileged():
            os.chown(self._folder / "password", owner.pw_uid, owner.pw_gid)
        options = ["--username=loopwright", "--pwfile=password", "--auth=scram-sha-256"]
        options += ["--encoding=UTF8", "--locale=C", "--no-sync"]
        argv = ["setpriv", *self._account, _postgres_program("initdb"), *options, str(data)]
        subprocess.run(argv, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def _answers(self):
        return _postgres_answers(self.url)

    def offer_tls(self):
        """Clients may still do without. Gives the certificate."""
        files = self_signed(self._folder / "data")  # under the names that PostgreSQL looks for
        for file in files:
            os.chown(file, self._folder.stat().st_uid, -1)
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET ssl = on")
        self.stop()
        self.start()
        return files[0]


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test"
    naming = "-addext subjectAltName=IP:127.0.0.1 -out server.crt -keyout server.key"
    subprocess.run(
        ["openssl", *request.split(), *naming.split()], cwd=folder, check=True, capture_output=True
    )
    return folder / "server.crt", folder / "server.key"


def _postgres_answers(url):
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


def _unprivileged():
    """PostgreSQL refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def _postgres_program(name):
    # Debian keeps the server's programs off PATH, in a folder for each version.
    installed = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    found = shutil.which(name) or max(installed, key=lambda path: float(path.parts[-3]), default=None)
    if found is None:
        raise RuntimeError("PostgreSQL is not installed; `make setup` installs it")
    return str(found)
