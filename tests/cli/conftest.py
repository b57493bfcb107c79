"""The fusee command, run in a project's folder."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from fusee.cli.main import main

FUSEE = [sys.executable, "-m", "fusee"]


class Ran(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    """Calls the command's `main` in this process, which is quick. `real` starts a process."""

    def __init__(self, project, capfd):
        self.project = project
        self.folder = project.folder
        self._capfd = capfd

    def __call__(self, *words, code=0):
        self._capfd.readouterr()
        return _checked(Ran(main(list(map(str, words))), *self._capfd.readouterr()), code)

    def real(self, *words, code=0, **options):
        done = self.process(*words, **options)
        return _checked(Ran(done.returncode, done.stdout.decode(), done.stderr.decode()), code)

    def process(self, *words, **options):
        options = {"capture_output": True, "timeout": 100, "env": self.project.env()} | options
        return subprocess.run([*FUSEE, *map(str, words)], **options)

    def json(self, *words):
        return json.loads(self(*words, "--json").out)

    def schedule(self, name):
        return self.json("status", name)[0]

    def state(self, job):
        return self.json("show", job)["state"]

    def spawn(self, *words):
        return self.project.spawn([*FUSEE, *map(str, words)])

    def start(self, *words):
        (node := self.spawn("run", *words)).logged("is ready", timeout=60)
        return node

    def python(self, code):
        """The end of an `add` that runs this code."""
        return "--", sys.executable, "-c", code

    def holding(self, name="go"):
        """The same, for a command that runs until `project.release(name)`."""
        wait = f"while not os.path.exists('released-{name}'): time.sleep(0.01)"
        return self.python(f"import os, time\nprint('holding', flush=True)\n{wait}\nprint('free')")


def _checked(ran, code):
    assert ran.code == code, ran
    assert "Traceback" not in ran.err, ran.err
    return ran


@pytest.fixture
def make_cli(capfd, monkeypatch):
    def make(project):
        monkeypatch.chdir(project.folder)
        monkeypatch.setenv("FUSEE_DB", project.database)
        monkeypatch.setenv(
            "PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        )
        monkeypatch.delenv("FUSEE_APP_NAME", raising=False)
        return Cli(project, capfd)

    return make


@pytest.fixture
def cli(local, make_cli):
    return make_cli(local)


@pytest.fixture
def any_cli(project, make_cli):
    """On each kind of database."""
    return make_cli(project)
