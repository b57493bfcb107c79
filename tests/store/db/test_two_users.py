"""A web server's user enqueues into a SQLite file that a deploy user's node serves."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from support.doctor import Report
from support.manual import examples
from support.tools import unavailable

import fusee

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs other users")

GROUP = 61000
DEPLOY = {"user": 61001, "group": 61001, "extra_groups": [GROUP]}
WEB = {"user": 61002, "group": 61002, "extra_groups": [GROUP]}
STRANGER = {"user": 61003, "group": 61003, "extra_groups": []}

SHOP = """
import os
import fusee

app = fusee.App("data/shop.db")

@app.task
def whoami():
    return os.getuid()
"""


class Site:
    """A folder of the deploy user's, with a copy of Fusee and a Python that all users can run."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(os.path.dirname(fusee.__file__), folder / "fusee")
        (folder / "shop.py").write_text(SHOP)
        self.env = {"PATH": f"{folder}/bin:{os.defpath}", "HOME": str(folder), "GROUP": str(GROUP)}
        self.env["PYTHONPATH"] = f"{folder}:{sysconfig.get_path('purelib')}"
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        os.chown(folder, DEPLOY["user"], DEPLOY["group"])
        self.python = next(filter(self._serves, [sys.executable, "/usr/bin/python3"]), None)
        if not self.python:
            unavailable("no Python that another user can run with Fusee's dependencies")
        (folder / "bin").mkdir()
        (folder / "bin/fusee").write_text(f'#!/bin/sh\nexec {self.python} -m fusee "$@"\n')
        subprocess.run(["chmod", "-R", "a+rx", folder / "bin"], check=True)

    def _serves(self, python):
        try:
            return self.run(WEB, python, "-c", "import fusee.store.database").returncode == 0
        except OSError:
            return False

    def run(self, user, *command):
        options = {"cwd": self.folder, "env": self.env, "umask": 0o077, **user}
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)

    def enqueue(self, user, ending=""):
        code = f"import shop; print(shop.whoami.enqueue(){ending})"
        return self.run(user, self.python, "-c", code)

    def shell(self, script):
        done = self.run(DEPLOY, "sh", "-ec", script)
        assert done.returncode == 0, done.stderr


@pytest.fixture
def site():
    if os.getuid():
        pytest.skip("only root can act as another user")
    with tempfile.TemporaryDirectory() as folder:
        yield Site(Path(folder))


def test_the_manual_s_recipe_lets_a_second_user_enqueue(site):
    [recipe] = [example for example in examples("operating.md", "sh") if "chgrp" in example]
    site.shell(recipe)
    assert site.enqueue(WEB).stderr == ""  # with no node, its process makes the -wal file
    command = ["fusee", "-A", "shop.py", "run", "--workers", "1"]
    options = {"cwd": site.folder, "env": site.env, "umask": 0o077, **DEPLOY}
    with subprocess.Popen(command, **options) as node:
        try:
            done = site.enqueue(WEB, ".result(30)")
            assert (done.stdout, done.stderr) == (f"{DEPLOY['user']}\n", "")
            listed = site.run(WEB, "fusee", "-A", "shop.py", "health")
            assert listed.returncode == 0, listed.stdout + listed.stderr
            assert site.enqueue(STRANGER).returncode == 1
        finally:
            node.terminate()
    assert node.returncode == 0


def test_sharing_only_the_file_names_the_cause_and_the_owner_s_next_write_mends_it(site):
    assert site.enqueue(DEPLOY).stderr == ""
    site.shell(f"chgrp {GROUP} data data/shop.db; chmod 2770 data; chmod 660 data/shop.db")
    assert "shop.db-run" in site.enqueue(WEB).stderr.rpartition("This user needs")[2]
    assert site.enqueue(DEPLOY).stderr == ""
    assert site.enqueue(WEB).stderr == ""


@pytest.mark.long
def test_the_doctor_names_each_file_that_a_second_user_may_not_use(site):
    def closed_to_web():
        done = site.run(WEB, "fusee", "-A", "shop.py", "doctor", "--json")
        assert "broke off" not in done.stdout
        return "".join(Report(done.stdout).all("problem", "files"))

    data = site.folder.resolve() / "data"
    assert site.enqueue(DEPLOY).stderr == ""
    assert f"may not use {data}." in closed_to_web()
    site.shell(f"chgrp {GROUP} data data/shop.db; chmod 2770 data")
    assert f"may not use {data}/shop.db, {data}/shop.db-run." in closed_to_web()
    site.shell("chmod 660 data/shop.db")
    assert f"may not use {data}/shop.db-run." in closed_to_web()
    assert site.enqueue(DEPLOY).stderr == ""
    assert closed_to_web() == ""
