"""Several nodes on one database: each job once, and a dead node's jobs elsewhere."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest
from support.project import alive
from support.tools import unavailable
from support.waiting import until

FULL_SIZE = os.environ.get("FUSEE_TEST_FULL_SIZE") == "1"
SLOW = """
    @app.task
    def slow():
        note("start")
        hold("go")
        return os.getpid()
"""


@pytest.mark.databases("postgres", "mysql", "pgbouncer")
def test_four_nodes_run_each_job_exactly_once(project, machine):
    shop = project.load("""
        @app.task
        def work(n):
            note(n, os.environ["FUSEE_STATE_DIR"])
    """)
    count = 50_000 if FULL_SIZE else 2_000
    nodes = [project.start(ready=False, workers=2, env=machine()) for _ in range(4)]
    for node in nodes:
        node.logged("is ready", timeout=60)
    for start in range(0, count, 1000):
        shop.work.enqueue_many({"n": n} for n in range(start, start + 1000))
    left = "SELECT count(*) FROM fusee_job"
    until(lambda: not project.app.store.read(lambda db: db.value(left)), 100)
    notes = project.notes()
    assert sorted(note.words[0] for note in notes) == list(range(count))
    assert len({note.words[1] for note in notes}) > 1
    assert len(project.app.jobs(state="done")) == count


def test_each_due_time_has_one_job_though_the_nodes_clocks_differ(cluster, machine):
    library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        unavailable("libfaketime is not installed")
    cluster.load("""
        note("clock")

        @app.schedule(every="1s", overlap="allow", missed="all")
        def tick():
            note("tick", fusee.current().due.timestamp())
    """)
    skewed = {"LD_PRELOAD": str(library)}
    nodes = [
        cluster.start(ready=False, workers=1, env={**machine(), **skewed, "FAKETIME": offset})
        for offset in ("-60s", "+60s")
    ]
    for node in nodes:
        node.logged("is ready", timeout=60)
    clocks = [note.time for note in cluster.notes("clock")]
    assert max(clocks) - min(clocks) > 100
    cluster.wait("tick", count=len(cluster.notes("tick")) + 4)
    assert [node.stop() for node in nodes] == [0, 0]
    due = Counter(note.words[1] for note in cluster.notes("tick"))
    assert set(due.values()) == {1}
    assert max(due) - min(due) == len(due) - 1
    assert -30 < max(due) - time.time() <= 0
    assert not any("for dead" in node.log() for node in nodes)


@pytest.mark.databases("mysql", "pgbouncer")
def test_a_killed_nodes_job_starts_elsewhere_once_its_lease_ends(project, machine, run_sql):
    job = project.load(SLOW).slow.enqueue()
    lease = {} if FULL_SIZE else {"lease": 3}
    first = project.start(env=machine(), **lease)
    [start] = project.wait("start")
    second = project.start(env=machine(), **lease)
    first.kill(everything=True)
    killed = time.time()
    [(expires,)] = run_sql(project.database, "SELECT expires FROM fusee_owner ORDER BY id LIMIT 1")
    again = project.wait("start", count=2, timeout=40)[1]
    print(f"started elsewhere {again.time - killed:.1f} s after the kill")
    assert again.time >= expires / 1e6 and not alive(start.pid)
    assert not FULL_SIZE or again.time - killed < 16
    second.logged("stopped renewing its lease")
    project.release("go")
    assert job.result(20) == again.pid


@pytest.mark.databases("postgres")
def test_a_node_killed_on_the_same_machine_is_not_waited_for(cluster):
    cluster.load(SLOW).slow.enqueue()
    first = cluster.start(lease="10m")
    cluster.wait("start")
    first.kill(everything=True)
    cluster.start(lease="10m")
    cluster.wait("start", count=2)


@pytest.mark.long
@pytest.mark.databases("mysql")  # where an idle connection is closed after half a lease
def test_a_healthy_job_of_ten_leases_starts_once(cluster, machine):
    job = cluster.load(SLOW).slow.enqueue()
    lease = 15 if FULL_SIZE else 1.5
    nodes = [cluster.start(env=machine(), lease=lease, workers=1) for _ in range(2)]
    [start] = cluster.wait("start")
    time.sleep(max(0, start.time + 10 * lease - time.time()))
    cluster.release("go")
    assert (job.result(20), job.attempts) == (start.pid, 1)
    assert not any("for dead" in node.log() for node in nodes)


if FULL_SIZE:
    pytestmark = pytest.mark.timeout(600)
