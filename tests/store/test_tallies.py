"""Turns share no row, and their counts are exact before and after they are folded."""

import pytest
from support.stepped_node import SteppedNode

from fusee.model import states
from fusee.store import tallies
from fusee.store.jobs import pruning
from fusee.store.queries import queue_queries, trends

APP = """
    @app.task(name="plain")
    def plain(): ...
"""


def counts(store):
    def read(db):
        [total] = queue_queries.totals(db, store.app).values()
        [recent] = queue_queries.recent(db, store.app, 0).values()
        return tallies.kept(db, store.app)[states.DONE], total.done, recent.done

    return store.read(read)


@pytest.mark.databases("postgres", "mysql")
def test_one_nodes_turn_commits_while_anothers_is_open(project, monkeypatch):
    shop = project.load(APP)
    store = shop.app.store
    slow, quick = SteppedNode(shop.app, {}), SteppedNode(shop.app, {})
    shop.plain.enqueue_many([{}] * 12)
    for node in slow, quick, slow, quick:
        assert len(node.take_turn()) == 2
    slow.member.fold_tallies()
    assert counts(store) == (4, 4, 4)
    transact, claimed_meanwhile = store.transact, []

    def with_a_turn_before_the_commit(work, durable=None):
        def both(db):
            result = work(db)
            monkeypatch.undo()
            claimed_meanwhile.extend(quick.take_turn())  # It would time out on any shared row.
            assert counts(store) == (6, 6, 6)
            return result

        return transact(both, durable)

    monkeypatch.setattr(store, "transact", with_a_turn_before_the_commit)
    assert len({*slow.take_turn(), *claimed_meanwhile}) == 4
    assert counts(store) == (8, 8, 8)

    quick.member.change(pruning.Pruner(pruning.Retention()).prune)  # `slow` may be dead by now.
    assert counts(store) == (8, 8, 8)
    rows = (
        "SELECT (SELECT count(*) FROM fusee_new_tally), count(*) FROM fusee_tally WHERE minute < 1"
    )
    assert store.read(lambda db: db.query(rows)) == [(0, 2)]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_streak_of_failures_ends_at_a_success_whenever_it_is_folded(project):
    store = project.load("").app.store
    steps = {
        "F": lambda change: change.tallies.count("send", None, states.FAILED, 1, 7),
        "D": lambda change: change.tallies.count("send", None, states.DONE, 1, 7),
        "|": lambda change: tallies.fold(change.db, change.app),
    }
    story = "FF|F|DF|FFDFF|D|F"
    for end, step in enumerate(story, 1):
        store.change(steps[step])
        streak = story[:end].rpartition("D")[2].count("F")
        found = store.read(lambda db: tallies.failure_streaks(db, store.app, 1))
        assert found == ({"send": streak} if streak else {})
    store.change(lambda change: tallies.rename(change.db, change.app, "send", "mail"))
    assert store.read(lambda db: trends.busiest_tasks(db, store.app, 5)) == {
        "mail": trends.Sums(done=3, failed=9, ran=84)
    }


@pytest.mark.databases("postgres", "mysql")
def test_two_nodes_that_prune_at_once_leave_the_history_its_rows(project):
    shop = project.load(APP)
    shop.plain.enqueue_many([{}] * 10)
    shop.app.drain()
    store, retention = shop.app.store, pruning.Retention(rows=6)

    def prune_beside_another(change):
        pruning.Pruner(retention).prune(change)
        store.change(pruning.Pruner(retention).prune)

    store.change(prune_beside_another)
    assert len(shop.app.jobs(state="done")) == counts(store)[0] == 6
