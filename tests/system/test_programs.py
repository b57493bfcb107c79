"""`fusee lock` and a detached daemon, with no POSIX tool to help."""

import subprocess
import sys

import psutil
import pytest
from support.project import alive
from support.waiting import until

FUSEE = [sys.executable, "-m", "fusee"]
WAIT = [sys.executable, "-S", "-c", "import os; print(os.getpid(), flush=True); input()"]


def fusee(*words, **options):
    command = [*FUSEE, *words]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, **options
    )


@pytest.fixture
def holder():
    """A wrapper that holds the lock `report`, and the PID of its command."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*FUSEE, "lock", "report", "--", *WAIT], **pipes) as wrapper:
        yield wrapper, int(wrapper.stdout.readline())


def test_a_held_lock_refuses_a_second_command_and_replace_ends_the_first(holder):
    wrapper, command = holder
    refused = fusee("lock", "report", "-c", "echo second")
    assert (refused.returncode, refused.stdout) == (75, "") and str(wrapper.pid) in refused.stderr
    replacing = fusee("lock", "--replace", "report", "-c", 'echo "third"&& exit 3')
    assert replacing.returncode == 3 and "third" in replacing.stdout
    assert not alive(command)


def test_a_killed_wrapper_s_command_never_runs_without_the_lock(holder):
    wrapper, command = holder
    wrapper.kill()
    wrapper.wait()
    free = fusee("lock", "report", "-c", "echo").returncode == 0
    assert free != alive(command)


def test_the_wrapper_s_own_exit_codes():
    sleep = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    assert fusee("lock", "--timeout", "0.2", "report", "--", *sleep).returncode == 124
    assert fusee("lock", "report", "--", "no-such-program").returncode == 127


def test_a_daemon_detaches_reloads_logs_and_stops(local):
    source = """
        @app.task
        def version():
            print("printed by version {0}")
            return {0}
    """
    shop = local.load(source.format(1))
    files = ["--pidfile", "node.pid"]
    place = {"cwd": local.folder, "env": local.env(FUSEE_APP=local.name)}
    started = fusee("run", "--detach", "--log-file", "node.log", *files, **place)
    assert started.returncode == 0, started.stderr
    daemon = psutil.Process(int((local.folder / "node.pid").read_text()))
    try:
        assert shop.version.enqueue().result("20s") == 1
        local.write(source.format(22))
        assert fusee("daemon", "reload", *files, **place).returncode == 0
        assert shop.version.enqueue().result("20s") == 22
        assert fusee("daemon", "stop", *files, **place).returncode == 0
        until(lambda: not alive(daemon.pid))
    finally:
        if alive(daemon.pid):
            daemon.kill()
    log = (local.folder / "node.log").read_text()
    assert "printed by version 22" in log and "has stopped" in log
