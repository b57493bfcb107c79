"""The record of who changed what, and the measures of each task."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fusee
from fusee.admin.listings import changes
from fusee.admin.operations import switches
from fusee.cli.main import main
from fusee.model import states
from fusee.model.text import id_ranges
from fusee.store import measures
from fusee.store.jobs import pruning
from fusee.store.queries import trends
from fusee.store.tallies import MINUTE, Sample

DAY = 86_400_000_000
SHOP = """
    @app.task(name="send", retry=0)
    def send(n):
        assert n, "nobody to send to"

    @app.schedule(name="report", every="1h")
    def report():
        fusee.current().schedule.off()
"""


def test_changes_are_recorded_once_with_their_interface(project, monkeypatch):
    shop = project.load(SHOP)
    store = shop.app.store
    monkeypatch.setenv("SUDO_USER", "ada")
    failed = shop.send.enqueue(0)
    shop.app.schedules["report"].trigger()
    shop.app.drain()
    for _ in range(2):
        assert main(["--db", project.database, "pause", "mail"]) == 0
        switches.switch(store, "report", "stop")
    failed.retry()
    more = shop.send.enqueue_many([{"n": 1}] * 2)
    shop.app.cancel_jobs(task="send")

    found = changes.listed(store, 50)[::-1]
    assert [(one["interface"], one["subject"], one["kind"], one["job"]) for one in found] == [
        ("python", "report", "triggered", failed.id + 1),
        ("job", "report", "off", None),
        ("command line", None, "paused", None),
        ("python", "report", "stop", None),
        ("python", "send", "retried", failed.id),
        ("python", "send", "cancelled", None),
    ]
    assert found[-1]["detail"] == f"cancelled 3 jobs: {failed.id} {more[0].id}-{more[1].id}"
    assert found[-1]["who"].startswith("ada as ")
    assert changes.listed(store, 50, "send", before=found[-1]["id"]) == [found[-2]]

    store.advance_clock(91 * DAY)
    store.change(pruning.Pruner(pruning.Retention()).prune)
    assert changes.listed(store, 50) == []


def test_nodes_add_their_measures_up_and_old_ones_are_pruned(project):
    store = project.load().app.store
    now = store.read(lambda db: db.now())
    for seconds in range(1, 51), range(51, 101):
        unsaved = measures.Unsaved()
        unsaved.count([Sample("send", states.DONE, 1, n * 1_000_000, 0) for n in seconds], now)
        unsaved.count([Sample("send", states.FAILED, 2, None, None)], now)
        store.transact(lambda db, unsaved=unsaved: unsaved.save_some(db, "default"))

    def read(minutes):
        return list(
            store.read(lambda db: measures.of_task(db, "default", "send", minutes, 0)).values()
        )

    [minute], [hour] = read(1), read(60)
    assert minute == hour and (hour.done, hour.failed) == (100, 4)
    assert measures.percentile(hour.runs, 0.5) == pytest.approx(50e6, rel=0.05)
    assert measures.percentile(hour.runs, 0.95) == pytest.approx(95e6, rel=0.05)
    store.transact(lambda db: measures.prune(db, "default", now + DAY))
    assert (read(1), read(60)) == ([], [hour])
    store.transact(lambda db: measures.prune(db, "default", now + 9 * DAY + MINUTE))
    assert read(60) == []


def test_a_cancelled_run_is_no_part_of_a_task_s_mean_times(local):
    store = local.load().app.store

    def count(change):
        change.tallies.count("send", None, states.DONE, 1, 1_000_000, 10)
        change.tallies.count("send", None, states.CANCELLED, 1, 5_000_000, 50)

    store.change(count)
    sums = store.read(lambda db: trends.busiest_tasks(db, "default", 1))["send"]
    assert (sums.mean_run, sums.mean_wait) == (1_000_000, 10)


@settings(derandomize=True, max_examples=50)
@given(st.sets(st.integers(0, 60)))
def test_ids_come_back_from_their_ranges(ids):
    assert id_ranges.from_text(id_ranges.to_text(ids), 61) == sorted(ids)


@pytest.mark.parametrize("text", ["1-999999999999", "7-3", "1,2", "-4"])
def test_bad_or_endless_ranges_are_refused(text):
    with pytest.raises(fusee.UsageError):
        id_ranges.from_text(text, 100)
