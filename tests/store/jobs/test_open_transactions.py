"""On a server, a caller's transaction only inserts, so nothing waits for it or slips past it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import sql
from support.waiting import until

SHOP = """
    @app.task(unique=True, unique_until={unique_until!r})
    def reindex(product):
        note("reindex", product)
        return product

    @app.task(unique=True)
    def slow():
        note("slow")
        hold("go")

    @app.task(retry=0)
    def charge(ok):
        assert ok

    @app.task
    def receipt(): ...

    @app.task
    def empty(): ...
"""


def load(project, unique_until=None):
    shop = project.load(SHOP.format(unique_until=unique_until))
    project.app.jobs()  # makes the tables
    return shop


def test_a_unique_job_sees_the_commit_although_its_duplicate_ran_before_it(cluster, connect):
    shop = cluster.load(f"""
        from support import sql

        @app.task(unique=True)
        def reindex():
            [(price,)] = sql.query({cluster.database!r}, "SELECT price FROM product")
            return price
    """)
    sql.query(cluster.database, "CREATE TABLE product (price INTEGER)")
    sql.query(cluster.database, "INSERT INTO product VALUES (10)")
    first = shop.reindex.enqueue()
    connection = connect(cluster)
    connection.cursor().execute("UPDATE product SET price = 20")
    second = shop.reindex.using(connection=connection).enqueue()
    cluster.app.drain()
    connection.commit()
    cluster.app.drain()
    assert (first.result("20s"), second.result("20s")) == (10, 20)


def test_a_unique_job_runs_after_a_duplicate_that_started_before_the_commit(
    cluster, connect, assert_blocked
):
    shop = load(cluster)
    shop.slow.enqueue()
    connection = connect(cluster)
    second = shop.slow.using(connection=connection).enqueue()
    cluster.start(workers=3)
    cluster.wait("slow")
    connection.commit()
    assert_blocked(cluster, second)
    assert len(cluster.notes("slow")) == 1
    cluster.release("go")
    second.result("20s")
    assert len(cluster.notes("slow")) == 2


def test_the_callers_job_follows_the_duplicate_that_it_was_merged_into(cluster, connect):
    shop = load(cluster)
    first = shop.reindex.using(delay="1h").enqueue(7)
    connection = connect(cluster)
    second = shop.reindex.using(connection=connection).enqueue(7)
    second_id = second.id
    connection.commit()
    cluster.app.drain()
    assert (second.state, cluster.app.job(second_id).state) == ("scheduled", "scheduled")
    first.retry()
    cluster.app.drain()
    for job in second, cluster.app.job(second_id):
        assert (job.state, job.result("20s")) == ("done", 7)
    assert len(cluster.notes("reindex")) == 1


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_waiting_for_a_job_that_ended_badly_stalls_no_node(cluster, connect, ending):
    shop = load(cluster)
    cluster.start(workers=2)
    if ending == "failed":
        charge = shop.charge.enqueue(False)
    else:
        charge = shop.charge.using(delay="1h").enqueue(True)
        charge.cancel()
    until(lambda: charge.state == ending)
    connection = connect(cluster)
    receipt = shop.receipt.using(connection=connection, after=charge).enqueue()
    for _ in range(5):
        shop.charge.enqueue(True).result("20s")
    connection.commit()
    until(lambda: receipt.state == "cancelled")


def test_a_job_can_finish_while_an_open_transaction_adds_one_that_waits_for_it(cluster, connect):
    shop = load(cluster)
    slow = shop.slow.enqueue()
    cluster.start(workers=2)
    cluster.wait("slow")
    connection = connect(cluster)
    receipt = shop.receipt.using(connection=connection, after=slow).enqueue()
    cluster.release("go")
    slow.result("20s")
    connection.commit()
    receipt.result("20s")


def test_a_unique_key_in_an_open_transaction_holds_up_no_other_enqueue(cluster, connect):
    shop = load(cluster)
    connection = connect(cluster)
    inside = shop.reindex.using(connection=connection).enqueue(7)
    outside = shop.reindex.enqueue(7)
    cluster.app.drain()
    assert outside.state == "done"
    connection.commit()
    cluster.app.drain()
    assert inside.state == "done"
    assert len(cluster.notes("reindex")) == 2


@pytest.mark.parametrize("unique_until", [None, "started"])
def test_transactions_that_enqueue_unique_jobs_in_opposite_order_both_commit(
    cluster, connect, unique_until
):
    shop = load(cluster, unique_until)
    if unique_until == "started":
        shop.reindex.enqueue_many([{"product": 1}, {"product": 2}])
    connections = [connect(cluster), connect(cluster)]

    def enqueue(connection, product):
        return shop.reindex.using(connection=connection).enqueue(product)

    def enqueue_and_commit(connection, product):
        job = enqueue(connection, product)
        connection.commit()
        return job

    jobs = list(map(enqueue, connections, [1, 2]))
    with ThreadPoolExecutor(2) as threads:
        jobs += threads.map(enqueue_and_commit, connections, [2, 1])
    cluster.app.drain()
    assert [job.result("20s") for job in jobs] == [1, 2, 2, 1]
    assert sorted(note.words[1] for note in cluster.notes("reindex")) == [1, 2]


@pytest.mark.databases("postgres")
@pytest.mark.skipif(sys.platform != "linux", reason="psycopg traces connections only on Linux")
def test_no_notify_is_sent_in_the_callers_transaction(cluster, connect, tmp_path):
    """PostgreSQL commits the transactions that have sent a NOTIFY one at a time."""
    shop = load(cluster)
    connection = connect(cluster)
    with (tmp_path / "trace").open("w") as trace:
        connection.pgconn.trace(trace.fileno())
        first = shop.receipt.using(connection=connection).enqueue()
        shop.receipt.using(connection=connection, after=first).enqueue_many([{}] * 2)
        shop.reindex.using(connection=connection).enqueue(7)
        connection.commit()
        connection.pgconn.untrace()
    sent = (tmp_path / "trace").read_text(errors="replace").lower().splitlines()
    assert [line for line in sent if "fusee_job" in line]
    assert [line for line in sent if "notify" in line] == []


def test_jobs_start_and_end_beside_uncommitted_rows_in_small_tables(cluster, connect):
    """MariaDB would rather scan a small table than look up most of its rows."""
    shop = load(cluster)
    first = shop.empty.enqueue()
    connection = connect(cluster)
    late = shop.receipt.using(connection=connection, after=first, limit=1).enqueue()
    shop.reindex.using(connection=connection).enqueue("large" * 200)
    jobs = [shop.empty.using(after=first, limit=limit).enqueue() for limit in range(1, 10)]
    jobs += [shop.reindex.using(unique=False, limit=n).enqueue("large" * 200) for n in (1, 2, 3)]
    assert cluster.app.cancel_jobs(task=shop.empty) == 10
    cluster.app.drain()
    assert {job.state for job in jobs} == {"cancelled", "done"}
    first.retry()
    connection.commit()
    cluster.app.drain()
    assert late.state == "done"
