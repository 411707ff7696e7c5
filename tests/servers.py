"""Real PostgreSQL and Redis servers on loopback.

`from tests.servers import postgres, redis` makes them fixtures. Each server starts once for a test
session; `server.new_url()` gives an empty database on it. `location(kind, tmp_path)` does both.
"""

import atexit
import functools
import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

PASSWORD = "hunter2-s3cret"
STORED = ["sqlite", "postgres", "redis"]


def program(name):
    elsewhere = glob.glob(f"/usr/lib/postgresql/*/bin/{name}") + glob.glob(f"/usr/sbin/{name}")
    found = shutil.which(name) or max(elsewhere, default=None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"`{name}` is not installed")
    return found


class Server:
    user = None

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pausepoint-"))
        self.process = None
        self.numbers = itertools.count(1)
        atexit.register(self.remove)
        # While this is bound and not listening, Linux gives the port to nobody but the server,
        # also across a restart. Other systems would keep it from the server too.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]
        if sys.platform != "linux":
            self.reservation.close()

    def start(self):
        if self.process:
            return
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                self.command(), stdout=log, stderr=log, user=self.user, cwd=self.folder
            )
        deadline = time.monotonic() + 180
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The server did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.02)

    def stop(self):
        """Stop it as a crash would."""
        if self.process:
            self.process.send_signal(self.crash)
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def remove(self):
        self.stop()
        self.reservation.close()
        shutil.rmtree(self.folder)


class Postgres(Server):
    crash = signal.SIGQUIT
    fsync = "on"
    """Benchmarks need it. Tests crash only the server, which loses nothing without it."""

    def __init__(self):
        initdb, self.program = program("initdb"), program("postgres")
        super().__init__()
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        options = "-D data -U reviewer --pwfile password -A md5 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [initdb, *options.split()],
            user=self.user,
            cwd=self.folder,
            check=True,
            capture_output=True,
        )
        self.url = f"postgresql://reviewer:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def command(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c fsync={self.fsync}"
        return [self.program, *options.split(), "-k", ""]

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def is_ready(self):
        import psycopg

        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False

    def new_url(self):
        schema = f"test{next(self.numbers)}"
        self.sql(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"


class Redis(Server):
    crash = signal.SIGKILL

    def __init__(self):
        self.program = program("redis-server")
        super().__init__()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"

    def command(self):
        options = f"--bind 127.0.0.1 --port {self.port} --requirepass {PASSWORD} --databases 1000"
        # Without background syncs to wait for, every write reaches the system at once.
        log = "--appendonly yes --appendfsync no"
        return [self.program, *options.split(), *log.split(), "--save", ""]

    def send(self, *command, url=None):
        import redis

        with redis.from_url(url or self.url) as client:
            return client.execute_command(*command)

    def is_ready(self):
        import redis

        try:
            return self.send("PING")
        except redis.ConnectionError:
            return False

    def new_url(self):
        return f"{self.url}/{next(self.numbers)}"


class PgBouncer(Server):
    """Before the PostgreSQL server, with a database name for each way of pooling."""

    crash = signal.SIGKILL

    def __init__(self):
        self.program, postgres = program("pgbouncer"), server("postgres")
        super().__init__()
        self.user = postgres.user
        if self.user:
            shutil.chown(self.folder, self.user)
        postgres.sql("CREATE DATABASE pooled")
        behind = f"host=127.0.0.1 port={postgres.port} dbname=pooled user=reviewer"
        modes = [
            f"by_{mode} = {behind} password={PASSWORD} pool_mode={mode}"
            for mode in ("session", "transaction")
        ]
        own = "listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="
        lines = "[databases]", *modes, "[pgbouncer]", *own, "auth_type = any"
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))
        self.url = f"postgresql://reviewer@127.0.0.1:{self.port}"

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@functools.cache
def _server(kind):
    return {"postgres": Postgres, "redis": Redis, "pgbouncer": PgBouncer}[kind]()


def server(kind):
    """The running server of a kind. A test that stops it need not start it again."""
    _server(kind).start()
    return _server(kind)


def location(kind, tmp_path):
    """An empty place for a saver: a path or a URL."""
    return str(tmp_path / "runs.db") if kind == "sqlite" else server(kind).new_url()


@pytest.fixture
def postgres():
    return server("postgres")


@pytest.fixture
def redis():
    return server("redis")
