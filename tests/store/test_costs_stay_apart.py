"""History and limits cost others nothing, in SQLite's own count of steps."""

import sqlite3
from functools import partial

import pytest
from starlette.testclient import TestClient

from fusee.cli.main import main
from fusee.model import states
from fusee.store.jobs import pruning
from fusee.store.queries import job_search
from fusee.web import dashboard

APP = """
    @app.task
    def plain(): ...

    @app.task(limit=1, rate="1/h")
    def limited(): ...

    @app.schedule(cron="0 0 29 2 *")
    def rare(): ...
"""
TOKEN = "admin-token-0123456789"


@pytest.fixture
def steps(monkeypatch):
    """Measures a call, on every connection that is opened from now on."""
    counted, connect = [], sqlite3.connect

    def counting(*args, **kwargs):
        connection = connect(*args, **kwargs)
        connection.set_progress_handler(lambda: counted.append(1), 5)
        return connection

    def measure(work):
        counted.clear()
        work()
        assert counted
        return len(counted)

    monkeypatch.setattr(sqlite3, "connect", counting)
    return measure


def add_history(shop, count):
    """Done jobs that are old enough to be pruned."""

    def move(change):
        columns = "id, app, task, created, attempt"
        change.db.execute(
            f"INSERT INTO fusee_history (state, end_reason, finished, {columns}) "
            f"SELECT {states.DONE}, 1, 1, {columns} FROM fusee_job"
        )
        change.tallies.kept.count(states.DONE, change.db.execute("DELETE FROM fusee_job"))

    shop.plain.enqueue_many([{}] * count)
    shop.app.store.change(move)


def test_status_and_the_dashboard_cost_the_same_beside_a_long_history(local, steps, monkeypatch):
    monkeypatch.setenv("FUSEE_WEB_TOKEN", TOKEN)
    shop = local.load(APP)
    shop.app.schedules["rare"].trigger()
    shop.app.drain()
    headers = {"authorization": f"Bearer {TOKEN}"}
    client = TestClient(dashboard(shop.app), "http://localhost", headers=headers)

    def look(where):
        if where.startswith("/"):
            assert client.get(where).status_code == 200
        else:
            assert main(["--db", local.database, where]) == 0

    def costs():
        commands = ["status", "queues", "jobs", "metrics"]
        pages = ["/", "/schedules", "/jobs", "/queues", "/api/schedules", "/metrics"]
        return {where: steps(partial(look, where)) for where in commands + pages}

    add_history(shop, job_search.WINDOW)  # as far as one listing looks
    short = costs()
    add_history(shop, 5 * job_search.WINDOW)
    assert [where for where, cost in costs().items() if cost > 1.5 * short[where]] == []


def test_one_step_of_pruning_costs_the_same_however_much_is_due(local, steps):
    shop = local.load(APP)

    def prune():
        assert shop.app.store.change(pruning.Pruner(pruning.Retention()).prune)

    add_history(shop, 2 * pruning.BATCH)
    little = steps(prune)
    add_history(shop, 20 * pruning.BATCH)
    assert steps(prune) < 1.5 * little


def test_jobs_that_a_limit_holds_back_cost_the_others_nothing(local, steps):
    shop = local.load(APP)

    def work():
        shop.plain.enqueue_many([{}] * 100)
        assert shop.app.drain() == 100

    alone = steps(work)
    shop.limited.enqueue_many([{}] * 5000)
    assert shop.app.drain() == 1
    assert steps(work) < 1.5 * alone
