"""A turn's work does not grow with the jobs that wait or have finished, or with hosts or queues."""

import os
import time

import psycopg
import pytest
from support import sql
from support.stepped_node import RoomForTwo, SteppedNode
from support.waiting import until

from fusee.model import states
from fusee.model.jobs import outcome
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.results import Results
from fusee.node.settings import Settings
from fusee.node.turns import Turns
from fusee.store.jobs import pruning
from fusee.store.queries import outlook
from fusee.store.queries.ready_lanes import READY_ROWS
from fusee.system.clock import ticks

FULL_SIZE = os.environ.get("FUSEE_TEST_FULL_SIZE") == "1"
MANY = 1_000_000 if FULL_SIZE else 20_000
APP = """
    @app.task
    def plain(): ...

    @app.task(limit=2)
    def gated(): ...

    @app.task(unique=True)
    def single(n): ...
"""


def take_turns(shop):
    """Twenty turns that admit, promote, claim and record. Returns the median seconds of one."""
    app, results, spans = shop.app, Results(), []
    member = Membership(app.store, 600, {})
    member.join()
    turns = Turns(member, Settings(), results)
    turns.knowledge.declare(app.registry.declarations())
    for n in range(20):
        task = (shop.plain, shop.gated, shop.plain.using(delay=0.001), shop.single)[n % 4]
        task.using(priority=9).enqueue(*[n] * (task is shop.single))
        app.store.add(lambda db: db.insert("fusee_job", ["task"], [(shop.plain.name,)]))
        began = time.perf_counter()
        claimed = turns.take(turns.look(), RoomForTwo).change.claimed
        spans.append(time.perf_counter() - began)
        assert claimed
        for claim in claimed:
            results.ended(claim, outcome.Outcome(outcome.DONE), ticks(), ticks())
    turns.claims = False
    turns.take(turns.look(), RoomForTwo)
    member.recover()
    member.change(pruning.Pruner(Settings(keep_rows=2 * MANY).retention).prune)
    member.leave()
    return sorted(spans)[10]


def work_done(project):
    """What the database itself has counted so far."""
    store = project.app.store
    if store.dialect.name == "mysql":
        counters = store.read(lambda db: db.query("SHOW SESSION STATUS LIKE ?", "Handler%"))
        return sum(int(n) for name, n in counters if "_read" in name or "icp_attempts" in name)
    store.close()  # PostgreSQL hands in a connection's counts when it ends
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> {}"
    until(lambda: not sql.query(project.database, others.format("pg_backend_pid()")))
    if sql.query(project.database, "SHOW server_version_num")[0][0] < "150000":
        time.sleep(1)  # to a process that gathers them in its own time
    pages = "heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read"
    return int(sql.query(project.database, f"SELECT sum({pages}) FROM pg_statio_user_tables")[0][0])


def cost(project, take_turns=take_turns):
    """SQLite's steps, MySQL's rows or PostgreSQL's pages; and the time of a turn."""
    store, steps = project.app.store, []
    if store.dialect.is_server:
        before = work_done(project)
        span = take_turns(project.module)
        return work_done(project) - before, span
    connection = store.read(lambda db: db.connection)
    connection.set_progress_handler(lambda: steps.append(1), 100)
    span = take_turns(project.module)
    connection.set_progress_handler(None, 0)
    return len(steps) * 100, span


@pytest.mark.timeout(1200 if FULL_SIZE else 120)
@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_turn_reads_no_more_beside_many_jobs(project, database_kind, run_sql):
    shop = project.load(APP)

    def fill(task, count):
        for _ in range(0, count, 20_000):
            task.enqueue_many([{}] * min(count, 20_000))

    fill(shop.plain, 500)
    if database_kind == "postgres":  # the worst case: statistics that say the tables are tiny
        for table in "fusee_job", "fusee_history":
            run_sql(project.database, f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        run_sql(project.database, "ANALYZE")
    costs = {"few": cost(project)}
    fill(shop.plain, MANY)
    costs["waiting"] = cost(project)
    columns = "app, task, created, attempt"
    run_sql(
        project.database,
        f"INSERT INTO fusee_history (id, state, end_reason, finished, {columns}) "
        f"SELECT -id, {states.DONE}, 1, created, {columns} FROM fusee_job",
    )
    costs["finished"] = cost(project)
    fill(shop.plain.using(delay="1d"), MANY)
    fill(shop.gated, 20_000)
    costs["future and blocked"] = cost(project)
    analyze = "ANALYZE TABLE fusee_job, fusee_history" if database_kind == "mysql" else "ANALYZE"
    run_sql(project.database, analyze)
    costs["analyzed"] = cost(project)
    print(
        {
            name: f"{work} in all, {span * 1000:.1f} ms a turn"
            for name, (work, span) in costs.items()
        }
    )
    assert 0 < max(work for work, _ in costs.values()) < 2 * costs["few"][0]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_turn_reads_no_more_beside_200_hosts(project):
    shop = project.load(APP)
    app, node = shop.app, SteppedNode(shop.app, {"host": "mine"})

    def add_hosts(numbers):
        """Each is away, and has a schedule that is due and a job that is ready."""
        for host in [f"host{number}" for number in numbers]:
            app.schedules.add(host, shop.plain.step(), every="1m", hosts=host)
            shop.plain.using(hosts=host).enqueue()
        app.store.advance_clock(120_000_000)
        take_own_turns(shop)  # The node learns of them once.

    def take_own_turns(shop):
        return node.run_each([shop.plain, shop.plain.using(hosts="mine")] * 10)

    add_hosts([0])
    beside_one = cost(project, take_own_turns)
    add_hosts(range(1, 200))
    beside_many = cost(project, take_own_turns)
    node.member.leave()
    print(beside_one, beside_many)
    # On PostgreSQL an index of 200 rows may have a level more.
    assert 0 < beside_many[0] < 1.5 * beside_one[0]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_turn_reads_no_more_beside_200_queues_that_it_does_not_serve(project):
    shop = project.load(APP)
    node = SteppedNode(shop.app, {}, queues=frozenset(["default", "mail"]))

    def cost_beside(numbers):
        for number in numbers:
            shop.plain.using(queue=f"other{number}").enqueue()
        tasks = [shop.plain, shop.plain.using(queue="mail")] * 10
        node.run_each(tasks[:2])
        return cost(project, lambda shop: node.run_each(tasks))[0]

    beside_ten, beside_many = cost_beside(range(10)), cost_beside(range(10, 200))
    node.member.leave()
    assert 0 < beside_many < 1.5 * beside_ten


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_turn_reads_no_more_beside_a_paused_backlog_under_the_same_limit(project):
    shop = project.load(APP)
    shop.app.pause("other")
    node = SteppedNode(shop.app, {})

    def cost_beside(count):
        shop.gated.using(queue="other").enqueue_many([{}] * count)
        for _ in range(5):  # The backlog leaves its gate once, a batch in each turn.
            assert node.take_turn() == []
        return cost(project, lambda shop: node.run_each([shop.gated] * 20))[0]

    beside_few, beside_many = cost_beside(500), cost_beside(3000)
    node.member.leave()
    assert 0 < beside_many < 2 * beside_few


@pytest.mark.databases("postgres")
def test_a_look_passes_only_once_over_the_jobs_that_an_old_snapshot_keeps(project, run_sql):
    shop = project.load(APP)
    app = shop.app

    def pages(read):
        def count(db):
            sql = "SELECT pg_stat_get_xact_blocks_fetched('fusee_job'::regclass)"
            before = db.value(sql)
            read(db)
            return db.value(sql) - before

        return app.store.transact(count)

    shop.plain.enqueue_many([{}] * 3000)
    with psycopg.connect(project.database) as dump:
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        dump.execute("SELECT 1")
        run_sql(project.database, "DELETE FROM fusee_job")
        one_pass = pages(lambda db: db.query(f"SELECT id {READY_ROWS} LIMIT 1", app.name))
        assert 10 < pages(lambda db: outlook.look(db, app.name, [0])) < 1.5 * one_pass
