"""While an old snapshot is open, a node finds its jobs without a pass over the index of lanes."""

import psycopg
import pytest
from support.stepped_node import RoomForTwo, SteppedNode

from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.node import shortcut
from fusee.store.jobs import claims

APP = """
    @app.task
    def plain(): ...
"""


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.setattr(shortcut, "LONGEST_POLL", 3600)
    return project.load(APP)


def on_shortcut(app):
    node = SteppedNode(app, {})
    node.turns.knowledge.shortcut.is_needed = True
    for _ in range(3):
        assert node.take_turn() == []
    assert node.turns.look().fronts == {}
    return node


@pytest.mark.databases("postgres", "mysql")
def test_it_keeps_to_priorities_and_sees_what_a_resume_or_the_time_releases(shop):
    app, plain = shop.app, shop.plain
    app.pause("other")
    paused, later = plain.using(queue="other").enqueue(), plain.using(delay="1m").enqueue()
    node = on_shortcut(app)
    first, second, urgent = plain.enqueue(), plain.enqueue(), plain.using(priority=1).enqueue()
    assert node.take_turn() == [urgent.id, first.id]
    assert node.take_turn() == [second.id]
    app.resume("other")
    assert node.take_turn() == [paused.id]
    assert node.take_turn() == []
    assert node.turns.look().fronts == {}
    newest = plain.enqueue()
    app.store.advance_clock(60_000_000)
    assert node.take_turn() == [later.id, newest.id]
    many = plain.enqueue_many([{}] * 600)
    last = plain.using(priority=-1).enqueue()
    assert node.take_turn() == [job.id for job in many[:2]]
    assert node.turns.look().fronts
    assert node.take_turn() == [job.id for job in many[2:4]]
    urgent = plain.using(priority=1).enqueue()
    assert node.take_turn() == [urgent.id, many[4].id]
    app.store.change(lambda change: change.db.delete("fusee_job", "id", [j.id for j in many[8:]]))
    assert node.take_turn() + node.take_turn() == [job.id for job in (*many[5:8], last)]


@pytest.mark.databases("postgres")
def test_a_job_costs_no_pass_over_those_that_the_snapshot_keeps(project, shop, run_sql):
    def pages_for_one_job(change):
        db, change.owner = change.db, node.member.id
        sql = "SELECT pg_stat_get_xact_blocks_fetched('fusee_job'::regclass)"
        before = db.value(sql)
        change.fronts = node.turns.knowledge.shortcut.look(db, [0]).fronts or {}
        assert claims.claim_lane(change, Lane(LaneKind.FUNCTIONS, "default"), RoomForTwo())
        return db.value(sql) - before

    def cost():
        shop.plain.enqueue()
        return node.member.change(pages_for_one_job)[0]

    shop.plain.enqueue_many([{}] * 5000)
    with psycopg.connect(project.database) as dump:
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        dump.execute("SELECT 1")
        run_sql(project.database, "DELETE FROM fusee_job")
        shop.plain.enqueue().cancel()  # The newest job is in the history, as after real work.
        node = on_shortcut(shop.app)
        short = cost()
        node.turns.knowledge.shortcut.end()
        whole = cost()
        shop.plain.enqueue_many([{}] * 20)
        node.take_turn()
        node.take_turn()
        with_backlog = cost()
        assert max(short, with_backlog) < whole / 5
