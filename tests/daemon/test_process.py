"""A node among other processes: reloads, systemd, PID 1, titles, and a long life."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest
from support.project import alive
from support.tools import need, unavailable
from support.waiting import until

from fusee.system.processes import identity, signals

linux = pytest.mark.skipif(sys.platform != "linux", reason="Linux only")

LOADED = """
@app.task
def work(n):
    note("work", n, {version})
    time.sleep(0.002)

@app.schedule(every="250ms", overlap="allow", missed="all")
def tick():
    note("tick", fusee.current().due.timestamp())
"""


def test_a_reload_under_load_loses_and_repeats_no_job_and_no_due_time(project):
    shop = project.load(LOADED.format(version=0))
    node = project.start(workers=3)
    sent = 0
    for version in (1, 2, 3):
        project.write(LOADED.format(version=version))
        signals.send(identity.find(node.pid), "SIGHUP")
        while not any(note.words[2] == version for note in project.notes("work")):
            shop.work.enqueue_many({"n": n} for n in range(sent, sent + 50))
            sent += 50
            project.wait("work", count=sent - 40)
    project.wait("work", count=sent)
    project.wait("tick", count=4)
    assert node.stop() == 0
    assert Counter(note.words[1] for note in project.notes("work")) == Counter(range(sent))
    ticks = sorted(round(note.words[1] * 4) for note in project.notes("tick"))
    assert ticks == list(range(ticks[0], ticks[-1] + 1))


def test_reload_follows_a_change_in_an_imported_file_and_outlives_a_broken_one(local):
    helper = local.folder / f"{local.name}_helper.py"
    helper.write_text("VALUE = 1\n")
    app = local.load(f"import {helper.stem} as h\napp.task(name='get')(lambda: h.VALUE)").app
    node = local.start(reload=True, env={"PYTHONDONTWRITEBYTECODE": ""})
    assert app.enqueue("get").result(20) == 1
    stamp = helper.stat().st_mtime_ns
    helper.write_text("VALUE = 2\n")
    os.utime(helper, ns=(stamp, stamp ^ 1024))  # the same size and second, as a quick edit has
    node.logged("has loaded its app again")
    assert app.enqueue("get").result(20) == 2
    helper.write_text("VALUE = (\n")
    node.logged("the reload failed")
    assert app.enqueue("get").result(20) == 2


@pytest.mark.parametrize("spawn", [False, True])
def test_new_workers_run_the_loaded_code_until_a_reload_succeeds(local, spawn):
    source = "app.task(name='get')(lambda: {})"
    app = local.load(source.format(1) + f"\nPADDING = {'x' * 3_000_000!r}").app
    node = local.start(spawn=spawn, max_jobs=1)
    local.write(source.format("2 +"))
    signals.send(identity.find(node.pid), "SIGHUP")
    node.logged("the reload failed")
    assert [app.enqueue("get").result(20) for _ in range(2)] == [1, 1]
    local.write(source.format(3))
    signals.send(identity.find(node.pid), "SIGHUP")
    node.logged("has loaded its app again")
    assert app.enqueue("get").result(20) == 3


def test_a_worker_past_its_limits_is_replaced_between_jobs_and_its_sibling_is_not(local):
    shop = local.load("""
        KEPT = []

        @app.task
        def sibling():
            note("sibling")
            hold("go")

        @app.task
        def grow(megabytes):
            KEPT.append(b"x" * (megabytes << 20))
            return os.getpid()
    """)
    local.start(workers=2, max_jobs=3, max_memory="120MB")
    sibling = shop.sibling.enqueue()
    local.wait("sibling")
    pids = [shop.grow.enqueue(size).result(20) for size in (0, 0, 0, 130, 0)]
    assert list(Counter(pids).values()) == [3, 1, 1]
    local.release("go")
    sibling.result(20)
    assert sibling.attempts == 1


def test_a_worker_that_dies_at_its_start_is_retried_ever_more_slowly(local):
    shop = local.load("""
        @app.on_worker_start
        def connect():
            note("try")
            assert released("up")

        @app.task
        def work(): ...
    """)
    job, node = shop.work.enqueue(), local.start()
    tries = local.wait("try", count=5)
    assert tries[4].time - tries[3].time >= 0.8 and "trying again in 0.8s" in node.log()
    local.release("up")
    job.result(20)
    assert job.attempts == 1


@linux
@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_ready_watchdog_and_stopping_and_jobs_cannot_speak(local, abstract):
    app = local.load("app.task(name='env')(lambda: os.environ.get('NOTIFY_SOCKET'))").app
    address = f"@fusee-test-{os.urandom(8).hex()}" if abstract else str(local.folder / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address.replace("@", "\0"))
        manager.settimeout(30)
        node = local.start(ready=False, env={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"})
        until(lambda: manager.recv(999).startswith(b"READY=1\n"))
        assert "is ready" in node.log()
        assert [manager.recv(999) for _ in range(2)] == [b"WATCHDOG=1"] * 2
        assert app.enqueue("env").result(20) is None
        node.process.terminate()
        until(lambda: manager.recv(999) == b"STOPPING=1")


@linux
def test_ready_is_sent_again_if_systemd_s_queue_was_full(local):
    local.load()
    address = str(local.folder / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address)
        manager.settimeout(10)
        with pytest.raises(BlockingIOError):
            while True:  # Each sender is new, so it is the receiver's queue that fills.
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other_service:
                    other_service.sendto(b"STATUS=busy", socket.MSG_DONTWAIT, address)
        local.start(env={"NOTIFY_SOCKET": address}, pidfile="node.pid")
        until(lambda: '"running"' in (local.folder / "node.pid.state").read_text())
        while not manager.recv(999).startswith(b"READY=1\n"):
            pass


def start_as_pid_1(local):
    unshare = [need("unshare"), "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"]).returncode:
        unavailable("this system allows no PID namespace")
    code = f"import os, {local.name} as m; assert os.getpid() == 1; m.app.run()"
    return local.spawn([*unshare, sys.executable, "-c", code])


@linux
def test_as_pid_1_a_stop_spares_no_job_since_the_platform_would_kill_it(local):
    shop = local.load("""
        import fusee.node.settings
        fusee.node.settings.USUAL_SHUTDOWN_TIMEOUT = 0.01
        line = app.command("line", "touch started; sleep 600", at_most_once=True)
    """)
    job, outer = shop.line.enqueue(), start_as_pid_1(local)
    until((local.folder / "started").exists, 60)
    psutil.Process(outer.pid).children()[0].send_signal(signal.SIGTERM)
    assert outer.wait() == 0 and job.state == "failed"


@pytest.mark.long
@linux
def test_as_pid_1_a_thousand_commands_report_their_exit_codes_and_leave_no_zombie(local):
    app = local.load("app.command('c', 'sleep 0 & exit $((FUSEE_JOB_ID % 100))', retry=0)").app
    for _ in range(1000):
        last = app.enqueue("c")
    outer = start_as_pid_1(local)
    until(lambda: last.state == "done" and not app.jobs(state="running"), 100)
    rows = app.store.read(lambda db: db.query("SELECT job, exit_code FROM fusee_attempt"))
    assert sorted(rows) == [(job, job % 100) for job in range(1, 1001)]
    until(lambda: all(alive(process.pid) for process in outer.family()), what="no zombie")
    psutil.Process(outer.pid).children()[0].send_signal(signal.SIGTERM)
    assert outer.wait() == 0


@linux
@pytest.mark.parametrize("spawn", [False, True])
def test_a_title_shows_the_job_and_spares_the_marker(local, spawn):
    app = local.load("app.task(name='slow')(lambda: (note('in'), hold('go')))").app
    local.start(spawn=spawn)
    job = app.enqueue("slow")
    worker = psutil.Process(local.wait("in")[0].pid)
    assert " ".join(worker.cmdline()).strip() == f"fusee worker: slow (job {job.id})"
    assert identity.variable(worker.pid, "FUSEE_RUN")
    local.release("go")
    until(lambda: " ".join(worker.cmdline()).strip() == "fusee worker: idle")


@linux
def test_memory_open_files_and_the_database_level_off(local):
    """FUSEE_TEST_JOBS=1000000 makes this the long run; with -s it prints each tenth."""
    batch = int(os.environ.get("FUSEE_TEST_JOBS", 60_000)) // 10
    shop = local.load("@app.task\ndef tiny(n): ...")
    node = local.start(workers=2, keep_rows=batch // 4)
    store, samples = shop.app.store, []
    for _ in range(10):
        shop.tiny.enqueue_many({"n": n} for n in range(batch))
        until(lambda: not store.read(lambda db: db.value("SELECT max(id) FROM fusee_job")), 100)
        memory = max(node.survey(lambda process: process.memory_info().rss).values())
        files = max(node.survey(psutil.Process.num_fds).values())
        pages = store.read(lambda db: db.value("PRAGMA page_count"))
        samples.append((memory, files, pages))
        print(time.strftime("%X"), samples[-1])
    early, late = ([max(each) for each in zip(*half)] for half in (samples[:5], samples[5:]))  # noqa: B905
    assert late[0] < early[0] + (8 << 20)
    assert late[1] <= early[1] + 2
    assert late[2] < early[2] * 1.5  # with no pruning it doubles
