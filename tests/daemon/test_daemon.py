"""Detaching, the PID file, logs, and `fusee daemon`."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.project import alive
from support.waiting import until

from fusee.system.files import filelock

APP = """
@app.task
def version():
    print("printed by a job")
    return {version}

@app.task
def slow():
    note("start")
    hold("go")
    return {version}
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs sessions, modes or sh")


def test_a_detached_daemon_is_ready_on_return_and_obeys_status_reload_and_stop(local, cli):
    shop, app = local.load(APP.format(version=1)), ("-A", local.file)
    said = cli(*app, "run", "--detach")
    [daemon], log = cli.daemons, Path(f"{local.database}.log")
    assert str(log) in said and "is ready" in log.read_text()
    assert Path(f"{local.database}.pid").read_text().strip() == str(daemon.pid)
    status = json.loads(cli(*app, "daemon", "status", "--json"))
    assert (status["status"], status["pid"]) == ("running", daemon.pid)
    assert f"already running as PID {daemon.pid}" in cli(*app, "run", "--detach", code=1)

    old = shop.slow.enqueue()
    local.wait("start")
    local.write(APP.format(version="1 +"))
    said = cli(*app, "daemon", "reload", code=1)
    assert "old code keeps running" in said and "SyntaxError" in said
    assert shop.version.enqueue().result(20) == 1
    local.write(APP.format(version=2))
    assert "has loaded the new code" in cli(*app, "daemon", "reload")
    assert shop.version.enqueue().result(20) == 2

    assert "still stopping" in cli(*app, "daemon", "stop", "--timeout", "200ms", code=1)
    assert "still stopping" in cli(*app, "daemon", "stop", "--timeout", "200ms", code=1)
    local.release("go")
    cli(*app, "daemon", "stop")
    assert not alive(daemon.pid)
    assert (old.result(), old.attempts) == (1, 1)
    assert "OUTPUT  printed by a job" in log.read_text()
    assert "not running" in cli(*app, "daemon", "status", code=1)


def test_a_reload_takes_new_configuration_and_a_broken_file_changes_nothing(local, cli):
    def declare(name, every="1h"):
        text = f'database = "store.db"\n[commands.{name}]\ncommand = "true"\nevery = "{every}"\n'
        (local.folder / "fusee.toml").write_text(text)

    def names():
        return list(local.load().app.schedules)

    declare("first")
    cli("run", "--detach")
    declare("second", every="often")
    said = cli("daemon", "reload", code=1)
    assert "old code keeps running" in said and "often" in said
    assert names() == ["first"]
    declare("second")
    cli("daemon", "reload")
    assert names() == ["second"]
    declare("third", every="often")
    assert "has stopped" in cli("daemon", "stop")


def test_stop_now_puts_running_jobs_back(local, cli):
    job = local.load(APP.format(version=1)).slow.enqueue()
    local.start(pidfile="own.pid", shutdown_timeout="10m")
    local.wait("start")
    cli("daemon", "stop", "--now", "--pidfile", "own.pid")
    assert job.state == "ready"


@posix
def test_a_program_with_threads_and_connections_detaches_and_goes_on(local, cli):
    local.write(f"""
        class Counter(fusee.Daemon):
            database = {local.database!r}

            def main(self):
                note("main", os.path.samestat(os.fstat(0), os.stat(os.devnull)))

        if __name__ == "__main__":
            import threading
            threading.Thread(target=time.sleep, args=(99,), daemon=True).start()
            app.jobs()
            note("before")
            os.set_inheritable(os.open("held", os.O_CREAT), True)
            Counter().start(detach=True, log_format="json", log_size="1MB", keep_done="1d")
            import psutil
            note("after", len(app.jobs()) >= 0, len(psutil.Process().children()))
    """)
    cli.run(sys.executable, local.file)
    [daemon] = cli.daemons
    assert local.wait("main")[0].words == ["main", True]
    assert len(local.notes("before")) == len(local.notes("after", True, 0)) == 1
    assert os.getsid(daemon.pid) not in (os.getsid(0), daemon.pid)
    assert not any(file.path.endswith("held") for file in daemon.open_files())
    assert os.stat(f"{local.database}.log").st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("source", "options", "expected", "code"),
    [
        ("import no_such_thing", [], "No module named 'no_such_thing'", 2),
        ("print('last words', flush=True); os._exit(3)", [], "last words", 2),
        ("", ["--log-file", "."], "The log file", 2),
        ("", ["--pidfile", "notes.txt"], "something other than a PID", 2),
        ("", ["--db", "notes.txt"], "not a SQLite database", 1),
    ],
)
def test_a_failed_start_comes_back_to_the_caller(local, cli, source, options, expected, code):
    local.write(source)
    (notes := local.folder / "notes.txt").write_text("precious " * 100)
    assert expected in cli("-A", local.file, "run", "--detach", *options, code=code)
    assert notes.read_text() == "precious " * 100
    assert not cli.daemons


def test_a_stale_or_false_pid_file_signals_nothing(local, cli):
    local.load()
    node = local.start(pidfile="d.pid")
    state = json.loads((local.folder / "d.pid.state").read_text())
    node.kill()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        from fusee.system.processes.identity import start_time

        state |= {"pid": bystander.pid, "started": start_time(bystander.pid)}
        (local.folder / "d.pid.state").write_text(json.dumps(state))
        (local.folder / "d.pid").write_text(f"{bystander.pid}\r\n")
        assert "not running" in cli("daemon", "stop", "--pidfile", "d.pid")
        with (local.folder / "d.pid").open() as file:
            assert filelock.try_lock(file.fileno())
            assert "left alone" in cli("daemon", "reload", "--pidfile", "d.pid", code=1)
        bystander.communicate(b"\n")
    assert bystander.returncode == 0
    node = local.start(pidfile="d.pid")
    assert (local.folder / "d.pid").read_text().strip() == str(node.pid)


def test_the_log_rotates_and_loses_no_line_of_the_workers_output(local):
    shop = local.load("""
        @app.task
        def talk(n):
            for line in range(400):
                print(f"line {n}-{line}", "x" * 80)
    """)
    shop.talk.enqueue_many({"n": n} for n in range(10))
    assert local.drain(workers=1, log_file="logs/n.log", log_size="128k").log() == ""
    files = list((local.folder / "logs").iterdir())
    assert 3 < len(files) <= 6 and max(file.stat().st_size for file in files) <= 128 << 10
    assert sum(file.read_text().count(" OUTPUT  line ") for file in files) == 4000


@posix
def test_a_log_that_is_moved_away_is_made_again_and_one_that_would_feed_itself_is_refused(local):
    shop, log = local.load(APP.format(version=1)), local.folder / "n.log"
    local.start(ready=False, log_file="n.log")
    until(lambda: log.exists() and "is ready" in log.read_text())
    log.rename(local.folder / "n.log.old")
    shop.version.enqueue()
    until(lambda: log.exists() and "printed by a job" in log.read_text())
    node = local.start(ready=False, log_file="/dev/stdout")
    assert node.wait() != 0 and "own output" in node.log()


def test_a_json_log_is_json_on_every_line(local):
    shop = local.load("""
        print("imported", flush=True)

        @app.task(retry=0)
        def talk():
            os.write(2, b"raw \\xff \\x1b[2J\\nno newline")
            raise ValueError("two\\nlines")
    """)
    job = shop.talk.enqueue()
    lines = local.drain(log_format="json").log().splitlines()
    records = [json.loads(line) for line in lines[1:]]  # the first is from before `app.run()`
    output = [record["message"] for record in records if record.get("event") == "output"]
    assert output[-3:] == ["imported", "raw \ufffd \x1b[2J", "no newline"]
    [failed] = [record for record in records if record.get("event") == "failed"]
    assert (failed["level"], failed["job"], failed["task"]) == ("error", job.id, shop.talk.name)


COMPANION = """
import os, time
print(f"open http://127.0.0.1/?pid={os.getpid()}")
time.sleep(100)
"""


def test_a_companion_shows_its_link_is_restarted_and_dies_with_its_node(local, cli):
    local.load()
    options = {"detach": True, "companions": [[sys.executable, "-c", COMPANION]]}
    said = cli.run(sys.executable, "-c", f"import {local.name} as m; m.app.run(**{options})")
    psutil.Process(int(said.rpartition("pid=")[2])).kill()
    log = Path(f"{local.database}.log")
    until(lambda: log.read_text().count("pid=") == 2)
    second = psutil.Process(int(log.read_text().rpartition("pid=")[2].split()[0]))
    cli.daemons.append(second)
    cli.daemons[0].kill() if sys.platform != "darwin" else cli.daemons[0].terminate()
    until(lambda: not alive(second.pid))


def test_a_failing_companion_backs_off_and_a_healthy_one_ends_at_a_stop(local):
    local.load()
    node = local.start(companions=[["no-such-program"], [sys.executable, "-c", COMPANION]])
    node.logged("starting it again in 1s")
    node.logged("pid=")
    assert node.stop() == 0
    assert not alive(int(node.log().rpartition("pid=")[2].split()[0]))
    assert node.log().count("again in 0.") == 2


@posix
@pytest.mark.parametrize("ending", ["by itself", "at a second request", "with the machine"])
def test_a_stop_lets_a_job_finish_that_cannot_run_again(local, ending):
    shop = local.load("""
        import fusee.node.settings
        fusee.node.settings.USUAL_SHUTDOWN_TIMEOUT = 0.01

        WAIT = "touch started-$FUSEE_JOB_ID; until [ -e released-go ]; do sleep 0.02; done"
        line = app.command("line", WAIT, at_most_once=True)
        queued = app.command("queued", WAIT)
        app.command("server", WAIT, reboot=True, at_most_once=True)
    """)
    line, queued, env = shop.line.enqueue(), shop.queued.enqueue(), {}
    if ending == "with the machine":
        (local.folder / "systemctl").write_text("#!/bin/sh\necho stopping")
        (local.folder / "systemctl").chmod(0o755)
        path = f"{local.folder}:{os.environ['PATH']}"
        env = {"NOTIFY_SOCKET": str(local.folder / "notify"), "PATH": path}
    node = local.start(env=env)
    until(lambda: len(list(local.folder.glob("started-*"))) == 3)
    node.signal("SIGTERM")
    until(lambda: queued.state == "ready" and local.app.schedules["server"].status != "RUNNING")
    if ending == "by itself":
        node.logged(f"waiting for job {line.id} (line)")
        local.release("go")
    elif ending == "at a second request":
        node.signal("SIGTERM")
    assert node.wait() == 0
    assert line.state == ("done" if ending == "by itself" else "failed")


@posix
def test_a_stop_that_lets_such_a_job_finish_asks_systemd_for_the_time(local):
    shop = local.load("""
        import fusee.node.settings
        fusee.node.settings.USUAL_SHUTDOWN_TIMEOUT = 0.01

        @app.task(at_most_once=True)
        def once():
            note("start")
            hold("go")
    """)
    once = shop.once.enqueue()
    (local.folder / "systemctl").write_text("#!/bin/sh\necho running")
    (local.folder / "systemctl").chmod(0o755)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(local.folder / "notify"))
        systemd.settimeout(30)
        path = f"{local.folder}:{os.environ['PATH']}"
        node = local.start(env={"NOTIFY_SOCKET": address, "PATH": path})
        local.wait("start")
        node.signal("SIGTERM")
        while not systemd.recv(1000).startswith(b"EXTEND_TIMEOUT_USEC="):
            pass
        local.release("go")
        assert node.wait() == 0
    assert once.state == "done"


def test_stop_says_so_when_it_had_to_end_a_job(local, cli):
    shop, app = local.load(APP.format(version=1)), ("-A", local.file)
    cli(*app, "run", "--detach", "--shutdown-timeout", "200ms")
    job = shop.slow.enqueue()
    local.wait("start")
    assert "after its --shutdown-timeout of 200ms was ended" in cli(*app, "daemon", "stop")
    assert job.state == "ready"
