"""Throwaway database servers on loopback, made from the installed programs.

`with Postgres() as server:` gives a private server; `shared("postgres")` gives the one that the
whole process uses. Test servers skip syncing; `durable=True` keeps the server's own defaults.
They offer TLS only if given a `certificate`, as PEM text with its key and its authority.
"""

import atexit
import contextlib
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from support.sql import query
from support.tools import program
from support.waiting import until

HOST = "127.0.0.1"
USER = "fusee"

# Reads the server's current PID from its owner. The pipe closes however the owner dies.
GUARD = """
while read line; do pid=$line; done
[ -n "$pid" ] && kill -"$1" "$pid" && sleep 1
rm -rf "$2"
"""


def free_port():
    """A port below the ephemeral range, so no client takes it while its server is stopped."""
    while True:
        port = 15000 + secrets.randbelow(15000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            return port


class Server:
    """The life of one server. A subclass gives `install`, `command` and `drop_database`."""

    scheme = "postgresql"
    admin_database = "postgres"
    stop_signal = "TERM"
    abort_signal = "KILL"

    def __init__(self, durable=False, certificate=None):
        self.durable = durable
        self.certificate = certificate
        self.port = free_port()
        self.password = secrets.token_hex(8)
        self.process = None
        self.folder = Path(tempfile.mkdtemp(prefix="fusee-server-"))
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self._owner = os.getpid()
        self._guard = subprocess.Popen(
            ["sh", "-c", GUARD, "guard", self.abort_signal, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        atexit.register(self.close)
        self._account = {}
        if os.geteuid() == 0:  # the servers refuse to run as root
            shutil.chown(self.folder, "nobody")
            self._account = {"user": "nobody", "group": 65534, "extra_groups": []}
        try:
            self.install()
            self.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def url(self, database):
        return f"{self.scheme}://{USER}:{self.password}@{HOST}:{self.port}/{database}"

    def admin(self, sql, parameters=None):
        return query(self.url(self.admin_database), sql, parameters)

    def new_database(self, options=""):
        name = f"db_{secrets.token_hex(6)}"
        self.admin(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        """Start on the same port and data as before, and return once it answers."""
        if self.process is None:
            self.process = self._spawn(self.command())
            self._guard.stdin.write(b"%d\n" % self.process.pid)
            until(self._answers, 90, what=f"{type(self).__name__} to start")

    def stop(self):
        """Shut down in good order, without waiting for clients to leave."""
        self._end(self.stop_signal)

    def crash(self):
        """Kill every process of the server at once; `start` then goes through recovery."""
        server = psutil.Process(self.process.pid)
        server.suspend()  # no new child may appear after the list is taken
        children = server.children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        until(lambda: all(map(_dead, children)), what="the server's children to die")
        self._end("KILL")

    def close(self):
        """End the server and delete its data."""
        if os.getpid() == self._owner:  # a forked child inherits the exit handlers
            atexit.unregister(self.close)
            self._end(self.abort_signal)
            self._guard.kill()
            self._guard.communicate()
            shutil.rmtree(self.folder, ignore_errors=True)

    def _end(self, signal_name):
        if self.process is not None:
            self.process.send_signal(signal.Signals[f"SIG{signal_name}"])
            self.process.wait(90)
            self.process = None
            self._guard.stdin.write(b"\n")

    def _answers(self):
        if self.process.poll() is not None:
            raise self._failure("exited")
        try:
            return self.admin("SELECT 1")
        except Exception as error:
            if type(error).__name__ != "OperationalError":  # each driver has its own
                raise

    def _spawn(self, command):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account,
            )

    def _run(self, *command):
        if self._spawn(command).wait():
            raise self._failure("could not be set up")

    def _write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o644)  # for the server's account; the folder keeps others out
        return path

    def _write_certificate(self):
        path = self._write("server.pem", self.certificate)
        path.chmod(0o600)  # PostgreSQL refuses a key that others can read
        if self._account:
            shutil.chown(path, self._account["user"])
        return path

    def _failure(self, what):
        tail = self.log.read_text(errors="replace")[-3000:]
        return RuntimeError(f"{type(self).__name__} {what}:\n{tail}")


def _dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Postgres(Server):
    stop_signal = "INT"
    abort_signal = "QUIT"  # unlike KILL, it frees the shared memory

    def install(self):
        password = self._write("password", self.password)
        login = [f"--username={USER}", f"--pwfile={password}", "--auth=md5"]
        self._run(program("initdb"), *login, "--no-sync", "--no-locale", "-EUTF8", self.data)

    def command(self):
        options = [f"--listen_addresses={HOST}", f"--port={self.port}"]
        options += ["--unix_socket_directories=", "--dynamic_shared_memory_type=mmap"]
        if not self.durable:
            options += ["--fsync=off", "--full_page_writes=off", "--shared_buffers=32MB"]
        if self.certificate:
            pem = self._write_certificate()
            options += ["--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={pem}"]
        return [program("postgres"), "-D", self.data, *options]

    def drop_database(self, url):
        self.admin(f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")


class MySQL(Server):
    """MariaDB, or the MySQL whose `mysqld` is named by FUSEE_TEST_MYSQLD."""

    scheme = "mysql"
    admin_database = ""

    def install(self):
        self._mysqld = os.environ.get("FUSEE_TEST_MYSQLD")
        self._options = ["--no-defaults", f"--datadir={self.data}", f"--tmpdir={self.folder}"]
        if not self.durable:
            self._options += ["--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0"]
            # MySQL 9 no longer has the second, and `loose` lets it start all the same.
            self._options += ["--innodb-buffer-pool-size=64M", "--loose-innodb-log-file-size=16M"]
            self._options += ["--performance-schema=0", "--skip-log-bin"]
        if self._mysqld:
            self._run(program(self._mysqld), *self._options, "--initialize-insecure")
        else:
            self._run(program("mariadb-install-db"), *self._options, "--skip-test-db", "--force")

    def command(self):
        account = f"'{USER}'@'{HOST}'"
        grants = self._write(
            "grants.sql",
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n",
        )
        options = [*self._options, f"--init-file={grants}", "--character-set-server=utf8mb4"]
        options += [f"--bind-address={HOST}", f"--port={self.port}", "--skip-name-resolve"]
        options += [f"--socket={self.folder}/socket", "--max-connect-errors=1000000"]
        if self.certificate:
            pem = self._write_certificate()
            options += [f"--ssl-cert={pem}", f"--ssl-key={pem}", f"--ssl-ca={pem}"]
        else:  # so that the test proxy can read the protocol
            options += ["--tls-version=" if self._mysqld else "--skip-ssl"]
        if self._mysqld:
            return [program(self._mysqld), *options, "--mysqlx=OFF"]
        return [program("mariadbd"), *options]

    def drop_database(self, url):
        import pymysql

        name = urlsplit(url).path[1:]
        sessions = "SELECT id FROM information_schema.processlist WHERE db = %s"
        for (session,) in self.admin(sessions, [name]):  # an open transaction blocks the drop
            with contextlib.suppress(pymysql.OperationalError):  # it has just left
                self.admin(f"KILL {session}")
        self.admin(f"DROP DATABASE {name}")


class PgBouncer(Server):
    """Transaction pooling with no prepared statements, in front of a PostgreSQL server."""

    stop_signal = "QUIT"

    def __init__(self, behind):
        self.behind = behind
        super().__init__(behind.durable)

    def install(self):
        self.password = self.behind.password
        users = self._write("users", f'"{USER}" "{self.password}"\n')
        lines = ["[databases]", f"* = host={HOST} port={self.behind.port}", "[pgbouncer]"]
        lines += [f"listen_addr = {HOST}", f"listen_port = {self.port}", "unix_socket_dir ="]
        lines += ["auth_type = md5", f"auth_file = {users}", "pool_mode = transaction"]
        # Rotating the server connections exposes any reliance on a session's state.
        lines += ["server_round_robin = 1", "server_login_retry = 1", "max_client_conn = 500"]
        banner = subprocess.check_output([program("pgbouncer"), "--version"], text=True)
        if tuple(map(int, re.findall(r"\d+", banner)[:2])) >= (1, 21):
            lines += ["max_prepared_statements = 0"]
        self._settings = self._write("pgbouncer.ini", "\n".join(lines) + "\n")

    def command(self):
        return [program("pgbouncer"), self._settings]

    def drop_database(self, url):
        self.behind.drop_database(url)


KINDS = {"postgres": Postgres, "mysql": MySQL}
_shared = {}


def shared(kind, durable=False):
    """This process's "postgres", "mysql" or "pgbouncer" server, started on first use."""
    key = kind, durable
    if key not in _shared:
        pooled = kind == "pgbouncer"
        _shared[key] = PgBouncer(shared("postgres", durable)) if pooled else KINDS[kind](durable)
    return _shared[key]
