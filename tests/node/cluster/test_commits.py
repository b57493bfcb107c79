"""Commits whose answer is lost, deadlocks, and callers that keep a transaction open."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import sql

import fusee
from fusee.errors import CommitUnknown, DatabaseError, DatabaseUnavailable
from fusee.store.queries import queue_queries

APP = """
    @app.task
    def work(name):
        note("start", name)
        hold(name)
        return name
"""


@pytest.mark.parametrize("step", ["claim", "outcome"])
def test_a_turn_whose_commit_was_not_answered_runs_its_job_once(cluster, proxy, step):
    shop = cluster.load(APP)
    cluster.start(database=proxy.url_for(cluster.database), workers=1)
    cluster.release("warm")
    shop.work.enqueue("warm").result(20)
    if step == "claim":
        dropped = proxy.drop_commit_answer(after=b"claimed-queue")
    job = shop.work.using(queue="claimed-queue").enqueue("a")
    cluster.wait("start", "a")
    if step == "outcome":
        dropped = proxy.drop_commit_answer(after=b"claimed-queue")
    cluster.release("a")
    assert dropped.wait(20)
    assert (job.result(20), job.attempts, len(cluster.notes("start", "a"))) == ("a", 1, 1)
    assert shop.work.enqueue("warm").result(20)
    totals = shop.app.store.read(lambda db: queue_queries.totals(db, shop.app.name))
    assert [tally.done for tally in totals.values()] == [3]


def test_an_enqueue_whose_commit_was_not_answered_says_so(server_database, proxy):
    app = fusee.App(proxy.url_for(server_database))
    assert app.jobs() == []
    proxy.drop_commit_answer()
    with pytest.raises(CommitUnknown, match="may or may not be stored"):
        app.enqueue("work", unique="order-7")
    assert [app.enqueue("work", unique="order-7")] == app.jobs()
    app.close()


def test_a_single_insert_that_was_not_answered_is_not_sent_twice(server_database, proxy):
    app = fusee.App(proxy.url_for(server_database))
    app.enqueue("work")
    proxy.drop_answer(to=b"second")
    with pytest.raises(CommitUnknown):
        app.enqueue("work", ["second"])
    assert len(app.jobs()) == 2
    app.close()


def test_the_loser_of_a_deadlock_runs_again(cluster):
    store = cluster.load().app.store
    both_hold_one, tries = threading.Barrier(2), []

    def cross(first, second):
        def work(db):
            tries.append(first)
            db.query("SELECT id FROM fusee_gate WHERE id = ? FOR UPDATE", first)
            if tries.count(first) == 1:
                both_hold_one.wait(20)
            return db.value("SELECT id FROM fusee_gate WHERE id = ? FOR UPDATE", second)

        return store.transact(work)

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(cross, (1, 2), (2, 1))) == [2, 1]
    assert len(tries) >= 3


@pytest.mark.parametrize("twin", ["running", "inserted by SQL"])
def test_a_callers_long_transaction_holds_up_no_other_job(cluster, machine, twin):
    shop = cluster.load(APP)
    nodes = [cluster.start(env=machine(), lease=3, workers=2)]
    unique = shop.work.using(unique="key")
    if twin == "running":
        unique.enqueue("twin")
        cluster.wait("start", "twin")
    with sql.connect(cluster.database) as caller:
        caller.cursor().execute("BEGIN")
        held = unique.using(connection=caller).enqueue("twin")
        again = unique.using(connection=caller).enqueue("twin")
        gated = shop.work.using(connection=caller, limit=1).enqueue("other")
        if twin != "running":
            insert = "INSERT INTO fusee_job (task, args, options) VALUES (%s, '[\"twin\"]', %s)"
            sql.query(cluster.database, insert, [shop.work.name, '{"unique": "key"}'])
        for name in "twin", "other":
            cluster.release(name)
        time.sleep(0.5)  # for the node to meet the caller's lock
        assert shop.work.using(limit=1).enqueue("other").result(15) == "other"
        caller.cursor().execute("COMMIT")
    assert (held.result(20), gated.result(20)) == ("twin", "other")
    assert "for dead" not in nodes[0].log()
    assert (held.attempts, again.history) == (1, held.history)


@pytest.mark.databases("mysql")
@pytest.mark.parametrize(("code", "passes"), [(1194, True), (1030, True), (1146, False)])
def test_what_a_full_disk_does_to_a_query_is_worth_waiting_out(cluster, code, passes):
    sql = f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}"
    with pytest.raises(DatabaseError) as raised:
        cluster.load().app.store.read(lambda db: db.execute(sql))
    assert isinstance(raised.value, DatabaseUnavailable) == passes
