"""History is kept for a while, and then goes."""

import pytest
from support.waiting import until

from fusee.store import tallies
from fusee.store.jobs import pruning

TASKS = """
    @app.task(retry=0)
    def work(fail=False):
        print("output")
        assert not fail
"""
DAY = 86400 * 1_000_000


def count(app, table):
    return app.store.read(lambda db: db.value(f"SELECT count(*) FROM {table}"))


def test_done_jobs_go_after_a_week_and_failed_ones_after_90_days(project):
    shop, app = project.load(TASKS), project.app
    done, failed, waiting = (
        shop.work.enqueue(),
        shop.work.enqueue(True),
        shop.work.using(delay="200d").enqueue(),
    )
    app.drain()

    def after(days):
        app.store.advance_clock(days * DAY)
        app.store.change(pruning.Pruner(pruning.Retention()).prune)
        return app.jobs(), count(app, "fusee_attempt")

    assert after(6) == ([waiting, failed, done], 2)
    assert after(2) == ([waiting, failed], 1)
    assert after(83) == ([waiting], 0)
    assert shop.work.enqueue().id > waiting.id  # ids are never reused


@pytest.mark.long
def test_a_node_keeps_the_history_under_its_cap_newest_first(project):
    shop = project.load(TASKS)
    shop.work.enqueue_many({} for _ in range(2500))
    project.drain()
    last = shop.work.enqueue()
    project.app.drain()
    project.start(keep_rows=100)
    until(lambda: count(project.app, "fusee_history") == 100)
    assert last in project.app.jobs() and count(project.app, "fusee_attempt") == 100
    kept = project.app.store.read(lambda db: tallies.kept(db, "default"))
    assert sum(kept.values()) == 100
