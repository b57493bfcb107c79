"""A user's project in a temporary folder: an app module, and real nodes that run it.

shop = project.load('''
    @app.task
    def slow(name):
        note("start", name)    # a line in a ledger outside the database
        hold("go")             # blocks until the test calls project.release("go")
''')
node = project.start(workers=2)
job = shop.slow.enqueue("a")
project.wait("start", "a")
"""

import contextlib
import importlib
import itertools
import json
import os
import re
import subprocess
import sys
import textwrap
from typing import NamedTuple

import psutil
import pytest

from fusee.system.processes import identity, signals
from support.waiting import until

_PRELUDE = """\
import asyncio, json, os, signal, subprocess, sys, time
import fusee
from fusee.system.files import filelock as _filelock

HERE = os.path.dirname(os.path.abspath(__file__))
app = fusee.App({database!r}, **{options!r})


def note(*words):
    line = json.dumps([list(words), os.getpid(), time.time()])
    with open(os.path.join(HERE, "notes"), "a") as file:
        if os.name == "nt":  # where two appends can land on the same bytes
            _filelock.wait_lock(file.fileno())
        file.write(line + "\\n")


def released(name):
    return os.path.exists(os.path.join(HERE, f"released-{{name}}"))


def hold(name):
    while not released(name):
        time.sleep(0.005)

"""
_numbers = itertools.count(1)


class Note(NamedTuple):
    words: list
    pid: int
    time: float


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Node:
    def __init__(self, command, folder, env):
        self._log = folder / f"node-{next(_numbers)}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self.process.pid

    def log(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def logged(self, text, times=1, timeout=20):
        def found():
            ended = self.process.poll() is not None
            if self.log().count(text) >= times:
                return True
            assert not ended, f"the node exited without logging {text!r}:\n{self.log()}"

        until(found, timeout, f"the node to log {text!r}")

    def starts_logged(self):
        """How many jobs its log says have started, by name or in a count. Stop the node first."""
        counts = re.findall(r"([\d,]+) more started", self.log())
        named = re.findall(r"job \d+ \S+ started", self.log())
        return len(named) + sum(int(count.replace(",", "")) for count in counts)

    def family(self):
        """Its keeper, fork server, workers and whatever they started."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def survey(self, read):
        """A reading for each of its processes. One lives for an instant at each worker's fork."""
        found = {}
        for process in psutil.Process(self.pid), *self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                found[process] = read(process)
        return found

    @property
    def keeper(self):
        return until(lambda: psutil.Process(self.pid).children(), what="the keeper")[0]

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        """SIGTERM, and the exit code."""
        self.signal("SIGTERM")
        return self.wait()

    def signal(self, name):
        """SIGTERM or SIGHUP, on any system."""
        if self.process.poll() is None and (process := identity.find(self.pid)):
            signals.send(process, name)

    def kill(self, everything=False):
        """kill -9 of the supervisor, or of all the node's processes at once."""
        victims = self.family() if everything else []
        for signal_ in ("suspend", "kill") if everything and os.name != "nt" else ("kill",):
            for victim in [psutil.Process(self.pid), *victims]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    getattr(victim, signal_)()
        self.wait()


class Project:
    def __init__(self, folder, database):
        self.folder = folder
        self.database = database
        self.name = f"shop{next(_numbers)}"
        self.file = folder / f"{self.name}.py"
        self.module = None
        self.nodes = []

    def write(self, source, **app_options):
        prelude = _PRELUDE.format(database=self.database, options=app_options)
        self.file.write_text(prelude + textwrap.dedent(source), encoding="utf-8")

    def load(self, source="", **app_options):
        """Writes the app's module, and imports it here as a producer would."""
        self.write(source, **app_options)
        sys.modules.pop(self.name, None)
        importlib.invalidate_caches()
        self.module = importlib.import_module(self.name)
        return self.module

    @property
    def app(self):
        return self.module.app

    def env(self, **extra):
        return {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1", **extra}

    def spawn(self, command, env=None):
        """Any command as a node, such as [sys.executable, "-m", "fusee", "run"]."""
        self.nodes.append(node := Node(command, self.folder, self.env(**(env or {}))))
        return node

    def start(self, *, ready=True, database=None, env=None, **settings):
        """`app.run(**settings)` in a process of its own. `database` is another way to ours."""
        code = f"import {self.name} as m; "
        code += f"m.app.registry.database = {database!r}; " if database else ""
        node = self.spawn([sys.executable, "-c", f"{code}m.app.run(**{settings!r})"], env)
        if ready:
            node.logged("is ready", timeout=60)
        return node

    def drain(self, **settings):
        """Runs a node until no job is left."""
        node = self.start(ready=False, drain=True, **settings)
        assert node.wait(110) == 0, node.log()
        return node

    def notes(self, *start):
        """The ledger's lines that begin with these words."""
        with contextlib.suppress(FileNotFoundError):
            lines = (self.folder / "notes").read_text().split("\n")[:-1]
            every = (Note(*json.loads(line)) for line in lines)
            return [note for note in every if note.words[: len(start)] == list(start)]
        return []

    def wait(self, *start, count=1, timeout=20):
        """Waits for that many such lines, and returns all of them."""
        what = f"{count} notes of {start}"
        until(lambda: len(self.notes(*start)) >= count, timeout, what)
        return self.notes(*start)

    def release(self, name):
        (self.folder / f"released-{name}").touch()

    def close(self):
        for node in self.nodes:
            if node.process.poll() is None:
                node.kill(everything=True)
            print(f"--- log of node {node.pid}\n{node.log()[-2500:]}")
        if self.module:
            self.app.close()
        sys.modules.pop(self.name, None)


@pytest.fixture
def make_project(tmp_path, monkeypatch):
    """For a test that chooses its database itself."""
    made = []
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda database: made.append(Project(tmp_path, database)) or made[-1]
    for one in made:
        one.close()


@pytest.fixture
def project(database, make_project):
    """On each kind of database."""
    return make_project(database)


@pytest.fixture
def local(make_project, tmp_path):
    """On SQLite, for behaviour that has nothing to do with the database."""
    return make_project(str(tmp_path / "store.db"))


@pytest.fixture
def cluster(server_database, make_project):
    """On PostgreSQL and on MySQL."""
    return make_project(server_database)
