"""What the faults act on: a database on a small disk, three nodes and two producers."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
from support import servers
from support.disks import SmallDisk
from support.project import alive
from support.proxy import Proxy

from chaos import clock, ledger, records


def send(processes, action):
    """psutil checks that each PID still names the process that was found."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            getattr(process, action)()


class Actor:
    """A program that is started again after each death, with its own way to the database."""

    def __init__(self, stage, name):
        self.name, self.proxy, self.logs = name, stage.new_proxy(), []
        self._stage = stage
        self._env = stage.env | {
            "CHAOS_NODE": name,
            "FUSEE_HOST": name,
            "FUSEE_DB": self.proxy.url_for(stage.url) if self.proxy else stage.url,
            # With a folder of its own it is another machine, and only its lease tells of it.
            "FUSEE_STATE_DIR": str(stage.disk.path / name),
        }
        self.start()

    def start(self):
        log = self._stage.folder / f"{self.name}.{len(self.logs):03}.log"
        with log.open("wb") as file:
            self.process = psutil.Popen(
                [sys.executable, *self.arguments()],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.logs.append(log)

    def log(self):
        return self.logs[-1].read_text(errors="replace")

    @property
    def alive(self):
        return self.process.is_running() and alive(self.process.pid)

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return self.process.children(recursive=True) if self.alive else []
        return []

    def kill(self, others=()):
        """Stopped first, so that none of them can react to another's death."""
        for action in "suspend", "kill":
            send([self.process, *others], action)
        self.process.wait()


class Producer(Actor):
    def arguments(self):
        return ["-m", "chaos.producer", f"{self._stage.seed}-{self.name}-{len(self.logs)}"]


class Node(Actor):
    def arguments(self):
        return ["-c", f"from {self._stage.workload} import serve; serve()"]

    @property
    def loads(self):
        """How often it has come to be ready, since its last start."""
        log = self.log()
        return log.count("is ready") + log.count("loaded its app again")

    @property
    def pidfile(self):
        return str(self._stage.folder / f"{self.name}.pid")

    def keepers(self):
        return self._titled("fusee keeper")

    def fork_servers(self):
        return self._titled("fusee fork server")

    def workers(self):
        return self._titled("fusee worker")

    def commands(self):
        return self._titled("family.sh") + self._titled("resident.sh")

    def _titled(self, title):
        found = []
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] * (title in " ".join(process.cmdline()))
        return found


class Stage(contextlib.ExitStack):
    workload = "chaos.workload"  # the module that its nodes serve

    def __init__(self, database, folder, seed, without=None):
        super().__init__()
        self.database, self.folder, self.seed, self.without = database, folder, seed, without
        self.server, self.nodes, self.producers = None, [], []

    def build(self):
        folder, tests = self.folder, Path(__file__).parent.parent
        (folder / "clock").write_bytes(bytes(8))
        (folder / "locks").mkdir()
        self.disk = self.enter_context(SmallDisk(64 if self.database == "sqlite" else 320))
        self.url = str(self.disk.path / "store.db")
        if self.database != "sqlite":
            tempfile.tempdir = str(self.disk.path)
            self.server = self.enter_context(servers.KINDS[self.database]())
            self.url = self.server.new_database()
        os.environ.update(
            {
                ledger.PATH: str(folder / "ledger"),
                clock.PATH: str(folder / "clock"),
                "FUSEE_DB": self.url,
                "FUSEE_LOCK_DIR": str(folder / "locks"),
            }
        )
        paths = [tests, *[tests / "chaos" / "unguarded"] * bool(self.without)]
        paths += filter(None, [os.environ.get("PYTHONPATH")])
        self.env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        self.env["CHAOS_WITHOUT"] = self.without or ""
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each restart compiles everything
        self.env["NOTIFY_SOCKET"] = self._play_systemd()
        self.callback(self._kill_all)
        self.start_actors()

    def start_actors(self):
        self.nodes += (Node(self, f"node{n}") for n in (1, 2, 3))
        self.producers += (Producer(self, f"producer{n}") for n in (1, 2))

    def _play_systemd(self):
        """Only a service may restart. What the nodes say to this socket is thrown away."""
        name = f"fusee-chaos-{os.urandom(8).hex()}"
        manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        manager.bind(f"\0{name}")

        def listen():
            while manager.recv(999):
                pass

        threading.Thread(target=listen, daemon=True).start()
        return f"@{name}"

    def new_proxy(self):
        return self.enter_context(Proxy()) if self.server else None

    @property
    def actors(self):
        return [*self.nodes, *self.producers]

    @property
    def connected(self):
        """To draw from for a fault of the network: mostly a node."""
        return self.nodes * 5 + self.producers

    def revive_server(self):
        """A full disk makes a server end itself."""
        if self.server and self.server.process and self.server.process.poll() is not None:
            self.server.stop()
            self.server.start()

    def save_evidence(self):
        """The small disk is about to go."""
        if self.server:
            shutil.copy(self.server.log, self.folder / "server.txt")
        rows = itertools.chain.from_iterable(records.read_all(self.url))
        (self.folder / "store.txt").write_text("".join(f"{row}\n" for row in rows))

    def _kill_all(self):
        for actor in self.actors:
            if actor.alive:
                actor.kill(actor.family())
