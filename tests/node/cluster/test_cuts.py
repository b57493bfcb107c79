"""A node that is cut off from the database, and a database that is away for everyone."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest
from support import sql
from support.project import alive
from support.waiting import until

from fusee.errors import DatabaseUnavailable
from fusee.node.keeper.children import Children
from fusee.node.keeper.freezer import Freezer
from fusee.system.clock import lease_clock
from fusee.system.processes import ledger

FULL_SIZE = os.environ.get("FUSEE_TEST_FULL_SIZE") == "1"
LEASE = 3
APP = """
    @app.task
    def slow(name="go"):
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        note("start", child.pid)
        while not released(name) and not released(os.getpid()):
            note("step")
            time.sleep(0.02)
        child.kill()
        note("end")
        return os.getpid()

    @app.task
    def quick():
        return time.time()
"""


def frozen(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


@pytest.fixture
def far(cluster, proxy, machine):
    """Starts a node behind the proxy, with one running job."""

    def start(**settings):
        job = cluster.load(APP).slow.enqueue()
        url = proxy.url_for(cluster.database)
        node = cluster.start(database=url, env=machine(), lease=LEASE, workers=1, **settings)
        return job, node, cluster.wait("start")[0]

    return start


@pytest.mark.databases("postgres")
def test_a_cut_off_job_is_frozen_before_it_starts_elsewhere(cluster, far, proxy, machine):
    job, node, first = far()
    cluster.start(env=machine(), lease=LEASE, workers=1)
    proxy.cut()
    second = cluster.wait("start", count=2)[1]
    assert frozen(first.pid) and frozen(first.words[1])
    proxy.mend()
    node.logged("took this one for dead")
    until(lambda: not alive(first.pid) and not alive(first.words[1]))
    assert max(n.time for n in cluster.notes("step") if n.pid == first.pid) < second.time
    assert cluster.module.quick.enqueue().result(20)  # only the node that was cut has room for it
    cluster.release("go")
    assert (job.result(20), len(cluster.notes("start"))) == (second.pid, 2)


@pytest.mark.databases("mysql")
def test_a_late_result_is_refused(cluster, far, proxy, machine):
    job, node, first = far()
    cluster.start(env=machine(), lease=LEASE, workers=1)
    proxy.cut()
    cluster.release(first.pid)
    second = cluster.wait("start", count=2)[1]
    assert [note.pid for note in cluster.notes("end")] == [first.pid]
    proxy.mend()
    node.logged("took this one for dead")
    assert cluster.module.quick.enqueue().result(20)
    assert job.state == "running"
    cluster.release("go")
    assert job.result(20) == second.pid


@pytest.mark.databases("mysql")
def test_a_frozen_job_that_nobody_took_goes_on(cluster, far, proxy):
    job, _, first = far()
    proxy.cut()
    until(lambda: frozen(first.pid))
    cluster.release("go")
    proxy.mend()
    assert (job.result(20), job.attempts) == (first.pid, 1)


@pytest.mark.databases("postgres")
def test_a_job_is_killed_after_the_freeze_limit_and_runs_again(cluster, far, proxy):
    job, _, first = far(freeze_limit="500ms")
    proxy.cut()
    until(lambda: not alive(first.pid) and not alive(first.words[1]))
    cluster.release("go")
    proxy.mend()
    assert job.result(20) != first.pid
    assert "could not reach the database" in job.history[0].error


def test_a_node_cut_in_mid_transaction_keeps_no_row_locked(cluster, far, proxy, machine):
    job, _, first = far()
    cluster.start(env=machine(), lease=LEASE, workers=1)
    caught = proxy.cut_at_commit()
    cluster.release(first.pid)
    assert caught.wait(20)
    with sql.connect(cluster.database) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT id FROM fusee_owner ORDER BY id FOR UPDATE SKIP LOCKED")
        assert (1,) not in cursor.fetchall()
    second = cluster.wait("start", count=2)[1]
    proxy.mend()  # its COMMIT arrives now
    cluster.release("go")
    assert job.result(20) == second.pid


@pytest.mark.long
@pytest.mark.timeout(300)
def test_an_outage_and_a_crash_restart_no_node_and_no_job(own_server, make_project, machine):
    project = make_project(own_server.new_database())
    shop = project.load(APP)
    lease, outage = (15, 60) if FULL_SIZE else (LEASE, LEASE + 1)
    nodes = [project.start(env=machine(), lease=lease, workers=2) for _ in range(2)]
    jobs = [shop.slow.enqueue(name) for name in ("early", "go", "go")]
    starts = project.wait("start", count=3)
    waiting = shop.quick.using(delay=outage / 2).enqueue()

    def latency():
        waits = []
        for _ in range(15 if FULL_SIZE else 1):
            time.sleep(0.7 * FULL_SIZE)
            sent = time.time()
            waits.append(shop.quick.enqueue().result(20) - sent)
        return f"{sorted(waits)[len(waits) // 2] * 1000:.1f} ms"

    print("latency before:", latency())
    for times, end in enumerate((own_server.stop, own_server.crash), 1):
        backs = [node.log().count("the database is back") for node in nodes]
        end()
        project.release("early")
        with pytest.raises(DatabaseUnavailable, match="cannot be reached"):
            shop.quick.enqueue()
        for node, before in zip(nodes, backs, strict=True):  # a restart can fit between two polls
            node.logged("waiting for the database", before + 1)
        time.sleep(outage if times == 1 else 0)
        own_server.start()
        for node, before in zip(nodes, backs, strict=True):
            node.logged("the database is back", before + 1)
        print(f"latency after {end.__name__}:", latency())
    if own_server.scheme == "postgresql":
        listeners = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
        until(lambda: len(own_server.admin(listeners)) == 2)
    project.release("go")
    assert {job.result(20) for job in jobs} == {start.pid for start in starts}
    assert len(project.notes("start")) == 3 and waiting.result(20)
    assert [node.stop() for node in nodes] == [0, 0]


@pytest.mark.databases("mysql")
def test_a_node_whose_commits_were_forgotten_starts_afresh(cluster, far):
    job, node, first = far()
    sql.query(cluster.database, "UPDATE fusee_owner SET turn = 0")  # as a lagging replica has it
    second = cluster.wait("start", count=2)[1]
    assert not alive(first.pid) and "lost commits" in job.history[0].error
    cluster.release("go")
    assert (job.result(20), node.stop()) == (second.pid, 0)


@pytest.mark.skipif(os.name != "posix", reason="runs sleep")
def test_a_worker_that_appears_during_a_cut_is_frozen_too(tmp_path):
    ledger.create(path := str(tmp_path / "ledger"))
    children = Children(os.urandom(20).hex()[: ledger.KEY_LENGTH], ledger.Ledger(path))
    child, freezer = children.add(1, is_worker=True), Freezer(children, limit=600)
    freezer.extend(lease_clock())
    assert freezer.check() < 1 and freezer.frozen  # the fork server has not made it yet
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as worker:
        try:
            ledger.enter(child.slot, worker.pid)
            freezer.check()
            until(lambda: frozen(worker.pid))
            worker.send_signal(signal.SIGCONT)  # by anyone else
            until(lambda: freezer.check() and frozen(worker.pid))
            freezer.extend(lease_clock() + 600)
            until(lambda: not frozen(worker.pid))
        finally:
            worker.kill()
            child.lifeline.release()


@pytest.mark.long
@pytest.mark.databases("postgres")
@pytest.mark.parametrize("lacks", ["network", "disk"])
def test_a_node_that_cannot_join_yet_ends_what_its_dead_forerunner_left(cluster, proxy, lacks):
    cluster.load(APP).slow.enqueue()
    url = proxy.url_for(cluster.database)
    node = cluster.start(database=url, workers=1)
    orphan = psutil.Process(cluster.wait("start")[0].words[1])
    # The supervisor last: its death wakes the keeper, which would end the orphan.
    victims = [*(one for one in node.family() if one != orphan), psutil.Process(node.pid)]
    try:
        for end in psutil.Process.suspend, psutil.Process.kill:
            for victim in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(victim)
        node.wait()
        assert alive(orphan.pid)
        if lacks == "network":
            proxy.cut()
            cluster.start(database=url, workers=1, ready=False)
        else:
            cluster.spawn(["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *node.process.args])
        until(lambda: not alive(orphan.pid))
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            orphan.kill()
