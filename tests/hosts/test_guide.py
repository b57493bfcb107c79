"""Follows docs/two-servers.md on two hosts, each with a folder of its own for a disk."""

import contextlib
import csv
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from support import manual
from support.project import alive
from support.tools import need
from support.waiting import until

import fusee
from fusee.admin.listings import hosts, schedules
from fusee.system.processes.accounts import own_name

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")
GUIDE = "two-servers.md"
SHARED = manual.ROOT.parent / "shared/cron/crontabs"
BOTH = "0 0 1 1 * echo tidy\n"
BACKUP = """
echo "dumping on $FUSEE_HOST"
while [ -e "$(dirname "$0")/hold" ]; do sleep 0.05; done
echo dumped
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Server:
    def __init__(self, name, folder, database, crontab):
        self.name, self.root, self.nodes = name, folder / name, []
        self.folder = self.root / "etc/fusee"
        self.folder.mkdir(parents=True)
        (self.root / "etc/cron.d").mkdir()
        [env], [toml] = manual.examples(GUIDE, "dotenv"), manual.examples(GUIDE, "toml")
        (self.folder / "env").write_text(f"{env.partition('=')[0]}={database}\nFUSEE_HOST={name}\n")
        (self.folder / "fusee.toml").write_text(toml)
        for file in "crontab", "cron.d/tidy", "cron.d/tidy.dpkg-old":
            (self.root / "etc" / file).write_text(f"0 0 1 1 * {own_name()} echo {file}\n")
            (self.root / "etc" / file).chmod(0o644)
        (self.root / "crontab").write_text(self.moved(crontab))
        script(self.root / "bin/crontab", f"cat '{self.root}/crontab'")
        script(self.root / "bin/systemctl", f'echo "$@" >> "{self.root}/systemctl"')
        script(self.root / "bin/sendmail", f"cat >> '{folder}/mail'")
        script(self.root / "srv/backup.sh", BACKUP)

    def moved(self, text):
        return re.sub(r"(?<= )/(?=etc/|srv/)", f"{self.root}/", text)

    def run(self, text):
        text = self.moved(text)
        if self.name == "web1":  # It is the one that gets lost, and the test need not wait 15 s.
            text = text.replace("--detach", "--detach --lease 4s")
        env = os.environ | {
            "PATH": manual.path_with_fusee(self.root / "bin"),
            "FUSEE_STATE_DIR": str(self.root / "state"),
            "FUSEE_SENDMAIL": str(self.root / "bin/sendmail"),
        }
        done = subprocess.run(
            ["sh", "-ec", text], cwd=self.folder, env=env, capture_output=True, text=True
        )
        for pid in re.findall(r"The daemon is running as PID (\d+)", done.stdout):
            self.nodes.append(psutil.Process(int(pid)))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def lose_power(self):
        for node in self.nodes:  # psutil signals no PID that has since been reused
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in node, *node.children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


@pytest.fixture
def servers(tmp_path, database):
    [crontab] = manual.examples(GUIDE, "crontab")
    found = {
        "web1": Server("web1", tmp_path, database, BOTH),
        "db1": Server("db1", tmp_path, database, BOTH + crontab.replace("30 2 * *", "30 2 1 1")),
    }
    yield found
    for server in found.values():
        server.lose_power()


def import_other_peoples_crontabs(server):
    """They stay off, so that their commands never run. Returns how many lines they have."""
    if not SHARED.exists():
        return 0
    with (SHARED / "SOURCES.tsv").open() as file:
        rows = [
            row for row in csv.DictReader(file, delimiter="\t") if row["debian_parser"] == "accepts"
        ]
    for row in rows:
        (folder := server.root / row["format"]).mkdir(exist_ok=True)
        shutil.copyfile(SHARED / row["file"], copy := folder / row["file"].removesuffix(".crontab"))
        copy.chmod(0o644)
    server.run(f"fusee import --system {server.root}/system; fusee import {server.root}/user")
    return sum(int(row["job_lines"]) for row in rows)


@pytest.mark.databases("postgres")
@pytest.mark.timeout(300)
def test_the_guide_from_two_crontabs_and_back(servers, database, tmp_path):
    web, db = servers.values()
    examples = manual.examples(GUIDE, "sh")
    names = {}

    def follow():
        """Runs the guide's next example where its first line says."""
        text = examples.pop(0)
        where = re.match(r"# on (\w+)", text)[1]
        text = re.sub(r"backup-[0-9a-f]{6}", lambda _: names["backup"], text)
        return "".join(one.run(text) for one in servers.values() if where in (one.name, "both"))

    with closing(fusee.App(database)) as app:

        def lines_of(host, status):
            found = schedules.listed(app.store)
            return [
                one["name"] for one in found if (one["hosts"], one["status"]) == ([host], status)
            ]

        def states():
            return {host["name"]: host["state"] for host in hosts.listed(app.store)}

        follow()  # Set up.
        assert "tidy.dpkg-old: " in follow()  # Import.
        [names["backup"]] = [name for name in lines_of("db1", "OFF") if name.startswith("backup")]
        foreign = [import_other_peoples_crontabs(server) for server in servers.values()]
        assert [len(lines_of(host, "OFF")) for host in servers] == [3 + foreign[0], 4 + foreign[1]]
        assert "dumping on db1\ndumped\n" in follow()

        assert " new" not in follow()  # Cut over. The renamed job is still its line's.
        assert [len(lines_of(host, "OFF")) for host in servers] == foreign
        on = {host: lines_of(host, "ON") for host in servers}
        assert "disk@web1" in on["web1"] and "backup" in on["db1"]
        jobs = {name: app.schedules[name].trigger() for name in (*on["web1"], *on["db1"])}
        until(lambda: all(job.state == "done" for job in jobs.values()), 60)
        assert {host: [name for name in jobs if jobs[name].host == host] for host in on} == on
        assert "dumping on db1" in follow()  # Every day.

        (db.root / "srv/hold").touch()
        backup = app.schedules["backup"].trigger()
        until(lambda: backup.history and backup.history[0].output, 60, "the backup to begin")
        follow()  # Upgrade.
        old, _ = db.nodes
        app.schedules["disk@db1"].trigger().result("60s")
        assert backup.state == "running" and alive(old.pid)
        (db.root / "srv/hold").unlink()
        assert "Nothing is running" in follow()  # Work on a server.
        assert (backup.state, backup.attempts) == ("done", 1)
        until(lambda: not alive(old.pid), 60, "the old node to exit")

        web.lose_power()
        mail = tmp_path / "mail"
        until(lambda: mail.exists() and "on web1)" in mail.read_text(), 60, "mail about web1")
        waiting = app.schedules[on["web1"][-1]].trigger()
        said = follow()  # Lose a server.
        assert "no node is alive on web1" in said and "look into it" in said
        assert (states(), waiting.state) == ({"db1": "alive", "web1": "down"}, "ready")
        follow()
        waiting.result("60s")
        assert (waiting.host, states()["web1"]) == ("web1", "alive")

        follow()  # The way back.
        assert not examples and lines_of("web1", "ON") == [] and states() == {"db1": "alive"}
        assert (web.root / "systemctl").read_text() == "disable --now cron\nenable --now cron\n"
        db.run("fusee health")
        assert {job.task for job in app.jobs() if not job.task.startswith("fusee.")} <= {
            *jobs,
            names["backup"],
        }


def test_each_lock_recipe_keeps_a_second_copy_out(tmp_path):
    env = os.environ | {
        "PATH": manual.path_with_fusee(os.path.dirname(need("php"))),
        "FUSEE_DB": str(tmp_path / "locks.db"),
    }
    subprocess.run([sys.executable, "-m", "fusee", "migrate"], env=env, check=True)
    wrapper, across = manual.examples(GUIDE, "shell")
    first_line, statement = manual.examples(GUIDE, "php")
    statement = statement.replace("/var/lock", str(tmp_path))
    body = 'echo "in\\n"; fgets(STDIN);'
    files = {
        "import.php": f"<?php {body}",
        "own.php": f"{first_line}<?php {body}",
        "own.sh": f"{first_line.replace('php', 'sh')}echo in; read line || true",
        "plain.php": f"<?php {statement}{body}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    by_path = f"fusee lock {tmp_path}/import.lock -- true"
    options = {"shell": True, "cwd": tmp_path, "env": env, "stdout": subprocess.PIPE}
    for first, second in (
        ("./own.sh", "./own.php"),
        ("./own.php", wrapper),
        ("php plain.php", "php plain.php"),
        ("php plain.php", by_path),
        (across, across),
    ):
        with subprocess.Popen(first, stdin=subprocess.PIPE, **options) as holder:
            assert holder.stdout.readline() == b"in\n"
            assert subprocess.run(second, stdin=subprocess.DEVNULL, **options).returncode == 75
        assert holder.returncode == 0
