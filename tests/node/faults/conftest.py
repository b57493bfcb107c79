"""A project on SQLite, with the node and the producer run as an operator would run them."""

import os
import subprocess
import sys

import pytest
from support.tools import need, unavailable

APP = """
    @app.task
    def mark(name, padding=""):
        note("ran", name)

    @app.task
    def slow(name):
        note("start", name)
        hold(name)
        note("end", name)

    app.command("echo", ["echo", "hello"])
"""


class Site:
    def __init__(self, project):
        self.project = project
        self.shop = project.load(APP)
        self.prefix = []  # what each command is run under

    def _fusee(self, *words):
        return [*self.prefix, sys.executable, "-m", "fusee", "-A", str(self.project.file), *words]

    def node(self, *options, ready=True):
        node = self.project.spawn(self._fusee("run", *options))
        if ready:
            node.logged("is ready", timeout=60)
        return node

    def enqueue(self, name):
        command = self._fusee("enqueue", "mark", f'["{name}"]')
        return subprocess.run(command, env=self.project.env(), capture_output=True, text=True)

    def ran(self):
        return sorted(note.words[1] for note in self.project.notes("ran"))

    def assert_ends(self, node, cause):
        assert node.wait() == 1, node.log()
        assert cause in node.log()
        assert "Traceback" not in node.log()

    def assert_refuses_both(self, cause):
        """A producer and a starting node each give the cause, and no traceback."""
        node, refused = self.node(ready=False), self.enqueue("refused")
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr
        assert "Traceback" not in refused.stderr
        self.assert_ends(node, cause)

    def become_plain_user(self):
        """Root is exempt from modes and from the limit on processes."""
        if sys.platform != "linux":
            pytest.skip("it needs Linux")
        if os.geteuid():
            unavailable("only root can act as another user")
        self.project.app.close()
        user = 1_000_000 + os.getpid()  # no account, and so no other process, has this number
        subprocess.run(["chown", "-R", f"{user}:{user}", self.project.folder], check=True)
        # It may read anything, since Python itself may lie in root's home.
        self.prefix = [need("setpriv"), f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        self.prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        self.prefix += ["--securebits=+no_setuid_fixup"]  # access(2) would ignore that right


@pytest.fixture
def site(local):
    return Site(local)


@pytest.fixture
def site_at(make_project):
    return lambda database: Site(make_project(str(database)))
