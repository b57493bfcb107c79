"""`app.lock` and `fusee lock --cluster`."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from support.project import alive
from support.waiting import until

import fusee
from fusee.errors import DatabaseUnavailable, UsageError
from fusee.locks.cluster import expiry

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and sh")
APP = """
    @app.task
    def import_all(lease=3, wait=0, replace=False):
        with app.lock("import", wait, replace, lease=lease) as held:
            note("in", held.token)
            while not released("go"):
                note("step")
                time.sleep(0.02)
            note("out")
        hold("end")
"""
STUBBORN = """
import os, signal, sys, time
sys.path.insert(0, ".")
note = __import__(sys.argv[1]).note
signal.signal(signal.SIGTERM, lambda *_: note("term"))
note("in", int(os.environ["FUSEE_LOCK_TOKEN"]))
while not os.path.exists("released-go"):
    time.sleep(0.02)
"""


def holder(project, env=None, lease=3):
    """A plain script that holds the lock."""
    code = f"import {project.name} as m; m.import_all({lease})"
    return project.spawn([sys.executable, "-c", code], env), project.wait("in")[0]


@pytest.fixture
def wrapped(fusee_command):
    def start(project, *options, url=None, env=None):
        project.app.jobs()
        words = "lock", "--cluster", *options, "import", "--", sys.executable, "-c", STUBBORN
        command = fusee_command(url or project.database, *words, project.name)
        return project.spawn(command, env), project.wait("in")[0]

    return start


def test_one_holder_at_a_time_with_rising_tokens(project):
    app, inside, tokens = project.load().app, [], []

    def race(_):
        for _ in range(15):
            with app.lock("a name/with ' anything \0 \ud800" * 50, wait=True) as held:
                inside.append(None)
                tokens.append(held.token)
                time.sleep(0.001)
                assert (len(inside), held.lost, held.previous) == (1, False, None)
                inside.pop()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(race, range(4)))
    assert len(tokens) == 60 and tokens == sorted(set(tokens))
    assert app.store.read(lambda db: db.value("SELECT count(*) FROM fusee_lock")) == 0
    assert not [name for name in os.listdir(app.store.dialect.run_folder()) if "holder" in name]


@pytest.mark.databases("sqlite", "postgres")
def test_a_holder_is_named_and_its_death_frees_the_lock_on_its_machine(project):
    app = project.load(APP).app
    process, first = holder(project, lease=600)
    with pytest.raises(fusee.LockHeld) as held:
        app.lock("import", wait="50ms").acquire()
    assert held.value.holder.pid == first.pid and "import_all" in held.value.holder.command
    process.kill()
    with app.lock("import") as lock:
        assert lock.previous == held.value.holder and lock.token > first.words[1]


@pytest.mark.databases("mysql")
def test_another_machine_waits_for_the_lease_which_is_renewed(cluster, machine):
    app = cluster.load(APP).app
    process, first = holder(cluster, machine())
    with pytest.raises(fusee.LockHeld):
        app.lock("import", wait=3.5).acquire()
    process.kill()
    with app.lock("import", wait=20) as lock:
        assert lock.previous.pid == first.pid


HOUR = 3600 * 1_000_000


@pytest.mark.long
@pytest.mark.databases("postgres", "mysql")
@pytest.mark.parametrize("wait", [0, 20], ids=["single tries", "one waiter"])
def test_a_step_back_of_the_clock_does_not_prolong_a_dead_holder_s_lock(cluster, machine, wait):
    app = cluster.load(APP).app
    process, first = holder(cluster, machine(), lease=2)
    process.kill()
    app.store.prompt(15.0).advance_clock(-HOUR)  # A lock talks through connections of its own.

    def previous_holder():
        with contextlib.suppress(fusee.LockHeld), app.lock("import", wait=wait) as lock:
            return lock.previous

    assert until(previous_holder).pid == first.pid


@pytest.mark.databases("postgres", "mysql")
@pytest.mark.parametrize("own_step", [0, 3600], ids=["database's clock", "this machine's too"])
def test_a_step_forward_of_the_clock_takes_no_lock_from_a_live_holder(
    cluster, monkeypatch, own_step
):
    near, far = cluster.load().app, fusee.App(cluster.database)
    with far.lock("import", lease=15) as first:
        real_time = time.time
        monkeypatch.setattr(expiry, "time", SimpleNamespace(time=lambda: real_time() + own_step))
        for app in far, near:
            app.store.prompt(15.0).advance_clock(HOUR)
        with pytest.raises(fusee.LockHeld):
            near.lock("import").acquire()
        assert not first.lost
    far.close()


@pytest.mark.databases("postgres")
def test_a_step_forward_of_the_clock_leaves_a_cut_off_holder_its_whole_lease(cluster, proxy):
    near, far = cluster.load().app, fusee.App(proxy.url_for(cluster.database))
    with far.lock("import", lease=2) as first:
        proxy.cut()
        near.store.prompt(15.0).advance_clock(HOUR)
        with near.lock("import"):
            assert first.lost
        proxy.mend()


def test_a_cut_off_holder_knows_before_the_next_one_starts(cluster, proxy):
    near, far = cluster.load().app, fusee.App(proxy.url_for(cluster.database))
    with far.lock("import", lease=2) as first:
        proxy.cut()
        with near.lock("import", wait=20) as second:
            assert first.lost and second.token > first.token
            proxy.mend()
            first.release()
            with pytest.raises(fusee.LockHeld):
                far.lock("import").acquire()
        first.acquire()
        assert not first.lost
    proxy.close()
    with pytest.raises(DatabaseUnavailable):
        far.lock("import", wait="100ms").acquire()


def test_a_take_whose_commit_was_not_answered_is_taken_again(cluster, proxy):
    app = fusee.App(proxy.url_for(cluster.database))
    dropped = proxy.drop_commit_answer(after=b"unanswered")
    with app.lock("unanswered", wait=20, lease="10m") as lock:
        assert dropped.is_set() and lock.previous is None


def test_it_is_a_decorator_and_works_with_async(local):
    app = local.load().app

    @app.lock("report", wait=True)
    def nested():
        nested()

    with pytest.raises(fusee.LockHeld, match="wait for itself"):
        nested()
    order = []

    @app.lock("report", wait=True)
    async def report(name):
        order.append(name)
        await asyncio.sleep(0.01)
        order.append(name)

    async def main():
        await asyncio.gather(*map(report, "abc"))
        for steps in range(1, 5):  # cancelled at each stage of taking it
            task = asyncio.create_task(report("cancelled"))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            async with app.lock("report", wait=20):
                pass

    asyncio.run(main())
    assert order[0:6:2] == order[1:6:2] and sorted(order[0:6:2]) == ["a", "b", "c"]


def test_ctrl_c_is_an_abrupt_end_and_an_error_is_not(local):
    lock = local.load().app.lock("import")
    for error, abrupt in (KeyboardInterrupt, True), (ValueError, False):
        with pytest.raises(error), lock:
            raise error
        with lock:
            assert (lock.previous is not None) == abrupt


@posix
def test_a_forked_child_cannot_free_its_parents_lock(local):
    local.load()
    code = f"""from {local.name} import *
with app.lock("import"):
    if child := os.fork():
        os.waitpid(child, 0)
        app.lock("import").acquire()
"""
    process = local.spawn([sys.executable, "-c", code])
    assert process.wait() == 1 and "LockHeld" in process.log()


def test_wrong_arguments_are_refused(local):
    app = local.load().app
    for arguments in {"name": 7}, {"name": "a", "lease": 1}, {"name": "a", "wait": "soon"}:
        with pytest.raises(UsageError):
            app.lock(**arguments)
    with pytest.raises(UsageError, match="not held"):
        app.lock("a").release()


@pytest.mark.long
@posix
@pytest.mark.parametrize("node_lease", [600, 1.5], ids=["running", "frozen"])
@pytest.mark.databases("postgres")
def test_a_job_that_cannot_renew_takes_no_step_beside_the_next_holder(cluster, proxy, node_lease):
    job = cluster.load(APP).import_all.enqueue(wait=True)
    url = proxy.url_for(cluster.database)
    cluster.start(database=url, lease=node_lease, workers=1, env={"FUSEE_DB": url})
    [first] = cluster.wait("in")
    proxy.cut()
    with cluster.app.lock("import", wait=20):
        taken = time.time()
        assert not alive(first.pid) or psutil.Process(first.pid).status() == psutil.STATUS_STOPPED
        proxy.mend()
        until(lambda: not alive(first.pid))
        assert max(note.time for note in cluster.notes("step")) < taken
    assert cluster.wait("in", count=2)[1].words[1] > first.words[1]
    assert "could not be renewed" in job.history[0].error


@pytest.mark.databases("mysql")
def test_a_job_lives_on_after_it_has_released_its_lock(cluster):
    job = cluster.load(APP).import_all.enqueue(lease=2)
    cluster.release("go")
    cluster.start(workers=1)
    cluster.wait("out")
    time.sleep(2.5)
    cluster.release("end")
    assert (job.result(20), job.attempts) == (None, 1)


@pytest.mark.databases("sqlite", "postgres")
def test_a_replaced_job_is_cancelled(project):
    job = project.load(APP).import_all.enqueue(lease=15, replace=True)
    project.start(workers=1)
    project.wait("in")
    with project.app.lock("import", replace=True):
        taken = time.time()
        until(lambda: job.state == "cancelled")
    assert "replaced as the holder of lock 'import'" in job.error
    assert max(note.time for note in project.notes("step")) < taken


def test_a_replaced_script_sees_that_it_has_lost(local):
    app = local.load().app
    with ThreadPoolExecutor(1) as thread:
        with app.lock("import", lease=2) as first:
            replacing = thread.submit(app.lock("import", replace=True).acquire)
            until(lambda: first.lost)
        assert replacing.result().token > first.token
        replacing.result().release()


@posix
@pytest.mark.databases("sqlite", "mysql")
def test_the_command_holds_the_lock_and_is_listed(project, wrapped, fusee_command):
    project.load()
    wrapper, first = wrapped(project)

    def fusee_(*words):
        command = fusee_command(project.database, *words)
        return subprocess.run(command, capture_output=True, text=True)

    second = fusee_("lock", "--cluster", "import", "--", "true")
    assert second.returncode == 75 and f"PID {wrapper.pid}" in second.stderr
    [listed] = json.loads(fusee_("locks", "--json").stdout)
    assert (listed["name"], listed["pid"], listed["token"]) == (
        "import",
        wrapper.pid,
        first.words[1],
    )
    wrapper.process.terminate()  # it reaches the command, though a thread runs beside the wrapper
    project.wait("term")
    third = fusee_("lock", "--cluster", "--replace", "import", "--", "sh", "-c", "exit 7")
    assert third.returncode == 7 and "replaced the previous holder" in third.stderr
    assert wrapper.wait() == 1 and not alive(first.pid)


@pytest.mark.long
@posix
@pytest.mark.parametrize("fault", ["cut", "wrapper killed"])
@pytest.mark.databases("postgres")
def test_the_command_is_dead_before_its_lease_ends(cluster, wrapped, proxy, machine, fault):
    cluster.load()
    url = proxy.url_for(cluster.database)
    wrapper, first = wrapped(cluster, "--lease", "4", url=url, env=machine())
    proxy.cut() if fault == "cut" else wrapper.kill()
    with cluster.app.lock("import", wait=20):
        assert not alive(first.pid) and cluster.notes("term")
    if fault == "cut":
        assert wrapper.wait() == 1 and "could not be kept" in wrapper.log()


@posix
def test_on_sqlite_the_lock_outlasts_a_killed_wrapper_until_its_command_ends(local, wrapped):
    local.load()
    wrapper, first = wrapped(local)
    wrapper.kill()
    with pytest.raises(fusee.LockHeld):
        local.app.lock("import").acquire()
    local.release("go")
    with local.app.lock("import", wait=20) as lock:
        assert not alive(first.pid) and lock.previous.pid == wrapper.pid


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("lock --cluster a -- true", 2, "--db URL"),
        ("--db typo.db lock --cluster a -- true", 1, "no database at"),
        ("lock --cluster -s a -- true", 2, "one holder"),
        ("lock --lease 5 a -- true", 2, "Add --cluster"),
    ],
)
def test_a_cluster_lock_needs_a_database_and_one_holder(tmp_path, words, code, message):
    command = [sys.executable, "-m", "fusee", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (code, True)
