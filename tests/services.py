"""A throwaway PostgreSQL on loopback, with a standby or PgBouncer for the tests that need one.

Import the fixtures that a test module uses, or list this module in `pytest_plugins`:

    from tests.services import postgres_server, postgres_url  # noqa: F401

The server is shared, so give each test a `PostgresStore(postgres_url, schema=new_schema())`.
"""

import atexit
import functools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


def new_schema():
    return f"test_{secrets.token_hex(6)}"


def find_binaries():
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = shutil.which("initdb") or (debian and debian[-1])
    if not initdb:
        pytest.fail(
            "These tests need PostgreSQL's server programs, and initdb is neither on PATH nor in "
            "/usr/lib/postgresql. On Debian or Ubuntu: apt-get install postgresql",
            pytrace=False,
        )
    return Path(initdb).resolve().parent


def find_binaries_with_pgvector():
    """Debian 12 has no pgvector, so `.ci/run` installs conda-forge's, with a server of its own."""
    own = Path(__file__).parents[1] / ".venv/pgvector/bin"
    binaries = own.resolve() if own.exists() else find_binaries()
    shared = subprocess.check_output([binaries / "pg_config", "--sharedir"], text=True).strip()
    if not Path(shared, "extension/vector.control").exists():
        pytest.fail(
            "These tests need pgvector. Add it to your PostgreSQL, or run: "
            "micromamba create -p ./.venv/pgvector -c conda-forge postgresql pgvector",
            pytrace=False,
        )
    return binaries


def server_account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def give_to_server(*paths):
    if account := server_account():
        for path in paths:
            os.chown(path, account["user"], account["group"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class PostgresServer:
    def __init__(self, password=None, binaries=None):
        self.binaries = binaries or find_binaries()
        self.account = server_account()
        self.folder = Path(tempfile.mkdtemp(prefix="graphflow-postgres-"))
        self.data = self.folder / "data"
        self.password, self.port = password or secrets.token_hex(12), free_port()
        self.url = f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/postgres"

    def create(self):
        (self.folder / "password").write_text(self.password)
        give_to_server(self.folder, self.folder / "password")
        options = "--username=tester --pwfile=password --auth=scram-sha-256 --encoding=UTF8"
        self._run("initdb", *options.split(), "--no-locale", "--no-sync")
        self._configure()

    def new_standby(self):
        """Start a server that follows this one. The caller removes it."""
        standby = PostgresServer(self.password, self.binaries)
        give_to_server(standby.folder)
        options = "--write-recovery-conf --checkpoint=fast --no-sync"
        standby._run("pg_basebackup", f"--dbname={self.url}", *options.split())
        standby._configure()
        standby.start()
        return standby

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def _configure(self):
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\nmax_connections = 200\n"
                # No test cuts the power, and syncing every test's schema stalls a restart.
                "fsync = off\n"
            )

    @property
    def is_running(self):
        return (self.data / "postmaster.pid").exists()

    def start(self):
        if not self.is_running:
            self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self, mode="fast"):
        """Stop the server. In mode "immediate" it is as if it had crashed."""
        if self.is_running:
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def cut_connections(self):
        """End every client's connection, and wait until they are gone."""
        others = "FROM pg_stat_activity WHERE backend_type = 'client backend'"
        ended = self.execute(
            f"SELECT pid, pg_terminate_backend(pid) {others} AND pid <> pg_backend_pid()"
        )
        while self.execute(f"SELECT 1 {others} AND pid = ANY(%s)", [[pid for pid, _ in ended]]):
            pass

    def execute(self, query, values=None):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else None

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self.binaries / program, f"--pgdata={self.data}", *arguments],
            cwd=self.folder,
            capture_output=True,
            text=True,
            **self.account,
        )
        if done.returncode:
            log = self.folder / "log"
            details = done.stdout + done.stderr + (log.read_text() if log.exists() else "")
            pytest.fail(f"{program} failed:\n{details}", pytrace=False)


class Pooler:
    """PgBouncer in transaction mode, in front of a server."""

    def __init__(self, server, pool_size):
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if not program:
            pytest.fail("These tests need PgBouncer: apt-get install pgbouncer", pytrace=False)
        self.folder, port = Path(tempfile.mkdtemp(prefix="graphflow-pgbouncer-")), free_port()
        self.url = server.url.replace(f":{server.port}/", f":{port}/")
        (self.folder / "users").write_text(f'"tester" "{server.password}"\n')
        (self.folder / "config").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\nlogfile = log\nserver_login_retry = 0\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
            "max_client_conn = 500\n"
        )
        give_to_server(self.folder, *self.folder.iterdir())
        self.process = subprocess.Popen(
            [program, "--quiet", "config"], cwd=self.folder, **server_account()
        )
        while True:
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    return
            time.sleep(0.01)

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


@functools.cache
def shared_pooler():
    pooler = Pooler(shared_server(), pool_size=3)
    atexit.register(pooler.close)
    return pooler


@functools.cache
def shared_server():
    """One a process: pytest would run a session fixture once for each module that imports it."""
    return started(PostgresServer())


@functools.cache
def pgvector_server():
    return started(PostgresServer(binaries=find_binaries_with_pgvector()))


@functools.cache
def pgvector_pooler():
    pooler = Pooler(pgvector_server(), pool_size=3)
    atexit.register(pooler.close)
    return pooler


def started(server):
    atexit.register(server.remove)
    server.create()
    server.start()
    return server


@pytest.fixture(scope="session")
def postgres_url():
    return shared_server().url


@pytest.fixture
def postgres_server():
    """The server behind `postgres_url`, to stop, restart or cut off. It runs again afterwards."""
    server = shared_server()
    yield server
    server.start()
