"""`fusee daemon restart`, detached and under a stand-in for systemd."""

import itertools
import json
import os
import shutil
import socket
import struct
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support.project import alive
from support.waiting import until

import fusee
from fusee.admin.operations import daemons
from fusee.system import services

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a socket that tells its senders")
APP = """
@app.task
def version():
    return [{version}, fusee.__version__]

@app.task(at_most_once=True)
def slow(name):
    note("start", name)
    hold(name)
    return {version}

@app.schedule(every="200ms", overlap="allow", missed="all")
def beat():
    note("beat", fusee.current().due.timestamp())

@app.schedule(every="1h", name="only in {version}")
def passing():
    pass
"""
COMPANION = "import os, time; print('companion', os.getpid()); time.sleep(100)"


def status(cli, *app):
    return json.loads(cli(*app, "daemon", "status", "--json"))


def test_new_code_and_a_new_fusee_take_over_and_no_job_or_time_is_lost(local, cli):
    installed = local.folder / "site" / "fusee"
    shutil.copytree(Path(fusee.__file__).parent, installed)
    shop, app = local.load(APP.format(version=1)), ("-A", local.file)
    cli(
        *app, "run", "--detach", "--shutdown-timeout=1ms", env={"PYTHONPATH": str(installed.parent)}
    )
    [old] = cli.daemons
    backup = shop.slow.enqueue("backup")
    local.wait("start", "backup")

    local.write(APP.format(version="1 +"))
    said = cli(*app, "daemon", "restart", code=1)
    assert f"PID {old.pid} stays in charge" in said and "SyntaxError" in said
    local.write(APP.format(version=2))
    source = (installed / "__init__.py").read_text()
    (installed / "__init__.py").write_text("raise SystemExit('half_installed')")
    assert "half_installed" in cli(*app, "daemon", "restart", code=1)
    assert shop.version.enqueue().result(20) == [1, fusee.__version__]

    (installed / "__init__.py").write_text(f"{source}\n__version__ = 'next'")
    assert f"PID {old.pid} takes no more jobs" in cli(*app, "daemon", "restart")
    new = cli.daemons[1]
    assert shop.version.enqueue().result(20) == [2, "next"]
    found = status(cli, *app)
    assert (found["pid"], found["retiring"], found["restart_error"]) == (new.pid, [old.pid], None)
    until(lambda: "only in 1" not in cli("--db", local.database, "status"))
    assert "retiring" in cli(*app, "nodes")

    local.release("backup")
    assert (backup.result(20), backup.attempts) == (1, 1)
    until(lambda: not alive(old.pid))
    local.wait("beat", count=len(local.notes("beat")) + 2)
    cli(*app, "daemon", "stop")
    runs = sorted(job.due.timestamp() for job in shop.app.jobs(task=shop.beat.name, limit=1000))
    assert {round(later - earlier, 3) for earlier, later in itertools.pairwise(runs)} == {0.2}
    beats = [note.words[1] for note in local.notes("beat")]
    assert len(beats) == len(set(beats))


def test_a_stop_reaches_the_nodes_that_still_finish_jobs_and_companions_move_on(local, cli):
    shop, app = local.load(APP.format(version=1)), ("-A", local.file)
    options = {"detach": True, "companions": [[sys.executable, "-c", COMPANION]]}
    said = cli.run(sys.executable, "-c", f"import {local.name} as m; m.app.run(**{options})")
    jobs = []
    for name in "first", "second":
        companion = int(said.rpartition("companion")[2])
        jobs.append(shop.slow.enqueue(name))
        local.wait("start", name)
        local.write(APP.format(version=2))  # one of its tasks is gone
        said = cli(*app, "daemon", "restart")
        assert not alive(companion) and alive(int(said.rpartition("companion")[2]))
    assert status(cli, *app)["retiring"] == [daemon.pid for daemon in cli.daemons[:2]]
    cli(*app, "daemon", "stop", "--now")
    assert not any(alive(daemon.pid) for daemon in cli.daemons)
    assert [job.state for job in jobs] == ["failed"] * 2


def test_a_start_that_hangs_gives_way_to_the_next_restart_and_to_a_stop(local, cli):
    hangs = "if 'daemon' not in sys.orig_argv: note('loading'); hold('never')"
    local.write("")
    pidfile = ("--pidfile", "d.pid")
    cli("-A", local.file, "run", "--detach", *pidfile)
    for number, way_out in enumerate(("restart", "stop"), 1):
        local.write(hangs)
        assert "still in charge" in cli("daemon", "restart", *pidfile, "--timeout=10ms", code=1)
        importer = local.wait("loading", count=number)[-1].pid
        local.write("")
        cli("daemon", way_out, *pidfile)
        until(lambda importer=importer: not alive(importer))
    assert len(cli.daemons) == 2 and not any(alive(daemon.pid) for daemon in cli.daemons)


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks")
def test_a_restart_follows_a_switched_link_and_may_move_to_another_database(cli, tmp_path):
    for release in "1", "2":
        (tmp_path / release).mkdir()
    (tmp_path / "1" / ".env").write_text("FUSEE_DB=../1.db\nFUSEE_HOST=old")
    (tmp_path / "1" / "fusee.toml").write_text('env_file = ".env"')
    (tmp_path / "2" / "fusee.toml").write_text('database = "../2.db"')
    cli.folder = tmp_path / "current"
    cli.folder.symlink_to("1")
    env = {"PWD": str(cli.folder)}
    cli("run", "--detach", env=env)
    cli.folder.unlink()
    cli.folder.symlink_to("2")
    assert "2.db.log" in cli("daemon", "restart", env=env)
    assert [path.name for path in tmp_path.glob("*.pid")] == ["2.db.pid"]
    assert json.loads(cli("nodes", "--json"))[0]["host"] != "old"
    cli("daemon", "stop", env=env)


def test_a_node_that_something_else_watches_refuses_and_lives_on(local, cli):
    local.load()
    node = local.start(pidfile="d.pid")
    until(lambda: '"running"' in (local.folder / "d.pid.state").read_text())
    assert "lose track" in cli("daemon", "restart", "--pidfile", "d.pid", code=1)
    assert node.stop() == 0


class Systemd(threading.Thread):
    """Keeps the rules of NotifyAccess=main: only the main process may speak, or name another."""

    def __init__(self, path):
        super().__init__()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.socket.bind(path)
        self.main = None
        self.heard, self.refused = [], []

    def run(self):
        while (received := self.socket.recvmsg(999, 99))[0]:
            message, sender = received[0].decode(), struct.unpack("3i", received[1][0][2])[0]
            (self.heard if sender == self.main else self.refused).append((sender, message))
            if sender == self.main and message.startswith("MAINPID="):
                self.main = int(message.removeprefix("MAINPID="))

    def hears(self, pid, start):
        until(lambda: any(one == pid and text.startswith(start) for one, text in self.heard))


@pytest.fixture
def systemd(tmp_path):
    manager = Systemd(str(tmp_path / "notify"))
    with manager.socket:
        yield manager
        manager.socket.shutdown(socket.SHUT_RD)
        manager.join()


@linux
def test_systemd_is_given_a_new_main_process_that_outlasts_the_old_one(
    local, cli, systemd, monkeypatch
):
    shop, app = local.load(APP.format(version=1)), ("-A", local.file)
    pidfile = local.folder / "lib" / "fusee-shop" / "daemon.pid"
    env = {"NOTIFY_SOCKET": systemd.socket.getsockname(), "WATCHDOG_USEC": "400000"}
    run = [sys.executable, "-m", "fusee", *app, "run", "--pidfile", pidfile]
    old = local.spawn(["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh", *run], env)
    systemd.main = old.pid
    systemd.start()
    systemd.hears(old.pid, "READY=1")
    job = shop.slow.enqueue("backup")
    local.wait("start")
    monkeypatch.setattr(services, "state_folder", lambda name: f"{local.folder}/lib/{name}")
    assert daemons.of_services(lambda state: state.database == local.database) == [str(pidfile)]

    local.write("1 +")
    assert "SyntaxError" in cli("daemon", "restart", "--pidfile", pidfile, code=1)
    assert systemd.main == old.pid
    local.write(APP.format(version=2))
    cli("daemon", "restart", "--pidfile", pidfile)
    [new] = cli.daemons
    systemd.hears(new.pid, "READY=1")
    systemd.hears(new.pid, "WATCHDOG=1")
    assert new not in psutil.Process(old.pid).children(recursive=True)  # systemd must reap it
    old.logged("is ready", times=2)  # both write to the journal

    new.terminate()
    systemd.hears(new.pid, "STOPPING=1")
    old.logged("stopping: waiting")
    assert alive(new.pid)  # at its exit systemd would kill the old node, and its job
    local.release("backup")
    assert (job.result(20), old.wait()) == (1, 0)
    until(lambda: not alive(new.pid))
    assert not systemd.refused and (old.pid, "STOPPING=1") not in systemd.heard
