"""Many processes and threads on one SQLite file."""

import collections
import itertools
import os
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import fusee
from fusee.store.db.shared_commits import SharedCommits

MARK = """
    @app.task
    def mark(producer, n):
        note(producer, n)
"""


@pytest.mark.long
def test_eight_producers_and_two_nodes_meet_no_locked_database(local):
    local.write(MARK)
    code = (
        f"import sys, {local.name} as m\nfor n in range(150): m.mark.enqueue(int(sys.argv[1]), n)"
    )
    nodes = [local.start(ready=False), local.start(ready=False)]  # all race to make the schema
    producers = [local.spawn([sys.executable, "-c", code, str(n)]) for n in range(8)]
    assert [(one.wait(), one.log()) for one in producers] == [(0, "")] * 8
    local.wait(count=1200)
    assert [node.stop() for node in nodes] == [0, 0]
    ran = collections.Counter(tuple(note.words) for note in local.notes())
    assert ran == dict.fromkeys(itertools.product(range(8), range(150)), 1)


def test_four_nodes_make_one_job_for_each_due_time(local):
    local.load("""
        @app.schedule(every="100ms", overlap="allow", missed="all")
        def tick():
            note(round(fusee.current().due.timestamp() * 10))
    """)
    nodes = [local.start(ready=False) for _ in range(4)]
    for node in nodes:
        node.logged("is ready", timeout=60)
    local.wait(count=len(local.notes()) + 15)
    assert [node.stop() for node in nodes] == [0] * 4
    local.drain()
    times = sorted(note.words[0] for note in local.notes())
    assert times == list(range(times[0], times[-1] + 1))


def test_threads_that_share_commits_each_get_their_own_job(local):
    shop = local.load(MARK)
    with ThreadPoolExecutor(16) as pool:
        jobs = list(pool.map(lambda n: shop.mark.enqueue(0, n), range(600)))
    db = sqlite3.connect(local.database)
    stored = dict(db.execute("SELECT id, args FROM fusee_job"))
    db.close()
    assert stored == {job.id: f"[0,{n}]" for n, job in enumerate(jobs)}


def test_one_thread_s_fault_does_not_fail_those_that_share_its_commit():
    commits, entered, go, batches = SharedCommits(), threading.Event(), threading.Event(), []

    def transact(work):
        entered.set()
        go.wait()
        batches.append(values := work(None))
        return values

    def work(n):
        return commits.run(
            lambda db: 10 // n, transact, lambda own: transact(lambda db: [own(db)])[0]
        )

    with ThreadPoolExecutor(5) as pool:
        futures = [pool.submit(work, 10)]
        entered.wait()
        futures += [pool.submit(work, n) for n in (1, 0, 2, 5)]
        while len(commits._line) < 5:
            pass
        go.set()
    assert [f.result() for f in futures if not f.exception()] == [1, 10, 5, 2]
    assert isinstance(futures[2].exception(), ZeroDivisionError)
    assert sorted(itertools.chain(*batches)) == [1, 2, 5, 10]  # each committed once


def open_files(pid, path):
    return [file for file in psutil.Process(pid).open_files() if file.path.startswith(path)]


def test_no_connection_of_ours_is_open_across_a_fork(local):
    local.write(MARK)
    code = f"""if 1:
        import os, threading, psutil, {local.name} as m
        m.mark.enqueue("first", 0)  # Python itself cannot fork in the middle of an import
        done = threading.Event()
        def produce():
            while not done.is_set():
                m.mark.enqueue("thread", 0)
        (thread := threading.Thread(target=produce, daemon=True)).start()
        for n in range(20):
            if not (child := os.fork()):
                inherited = [f for f in psutil.Process().open_files() if "store.db" in f.path]
                m.mark.enqueue("child", n)
                os._exit(len(inherited))
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        thread.join()
    """
    subprocess.run([sys.executable, "-c", code], cwd=local.folder, check=True)
    local.drain()
    assert sorted(note.words[1] for note in local.notes("child")) == list(range(20))


@pytest.mark.parametrize(
    "opened",
    [
        "app.jobs()",
        "import sqlite3; own = sqlite3.connect(os.path.join(HERE, 'store.db')); "
        "own.execute('SELECT * FROM sqlite_master')",
    ],
    ids=["ours", "the user's"],
)
def test_workers_inherit_no_connection_that_the_import_opened(local, opened):
    shop = local.load(f"""
        IMPORTED_IN = os.getpid()
        {opened}

        @app.task
        def look():
            import psutil
            opened = [f.path for f in psutil.Process().open_files() if f.path.endswith(".db")]
            return IMPORTED_IN == os.getpid() or not opened
    """)
    job = shop.look.enqueue()
    local.drain()
    assert job.result() is True


def test_making_an_app_opens_nothing_and_its_database_is_private(tmp_path):
    app = fusee.App(tmp_path / "new" / "jobs.db")
    app.schedule(every="1s", name="tick")(lambda: None)
    assert not list(tmp_path.iterdir())
    app.enqueue("anything")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o600, 0o700}
    app.close()
    assert not open_files(os.getpid(), str(tmp_path))


def test_two_apps_on_one_database_stay_apart(project):
    shop = project.load("""
        @app.task(name="work", limit=1, unique="key")
        def work(): ...
    """)
    other = fusee.App(project.database, name="other")
    theirs = other.task(name="work", limit=1, unique="key")(lambda: "other").enqueue()
    ours = shop.work.enqueue()
    project.app.drain()
    assert (ours.state, theirs.state, other.jobs()) == ("done", "ready", [theirs])
    other.drain()
    assert theirs.result() == "other"
    with pytest.raises(fusee.NotFound):
        other.job(ours.id)
    other.close()
