"""Another program holds SQLite's write lock for longer than any one wait of ours."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait

from fusee.errors import DatabaseUnavailable
from fusee.store.database import Database


@contextlib.contextmanager
def write_lock(path):
    with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def test_a_node_and_a_producer_wait_and_nothing_runs_twice(site):
    project, node = site.project, site.node()
    running = site.shop.slow.enqueue("a")
    project.wait("start", "a")
    with ThreadPoolExecutor() as pool, write_lock(project.database):
        sending = pool.submit(site.shop.mark.enqueue, "b")
        second = site.node(ready=False)
        project.release("a")
        node.logged("waiting for the database")
        assert not wait([sending], 0).done
        assert running.state == "running"
    running.result(30)
    sending.result().result(30)
    second.logged("is ready")
    node.logged("the database is back")
    assert len(project.notes("start")) == 1
    assert site.ran() == ["b"]


def test_a_producer_whose_patience_ends_is_told_that_nothing_was_stored(site):
    app = site.project.app
    kept = site.shop.mark.enqueue("kept")
    app.close()
    app._store = Database(site.project.database, patience=0.2)  # in place of a minute
    with write_lock(site.project.database), ThreadPoolExecutor(1) as other_thread:
        error = other_thread.submit(site.shop.mark.enqueue, "refused").exception()
    assert isinstance(error, DatabaseUnavailable)
    assert "busy for too long, so nothing was stored" in str(error)
    assert [job.id for job in app.jobs()] == [kept.id]
