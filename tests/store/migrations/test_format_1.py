"""A database that Fusee 0.1 wrote opens whole, and its work finishes.

format_1/scenario.py says how each of the labelled jobs came to be.
"""

import json

import pytest
from support import format_1
from support.format_1 import JOBS, run_sql
from support.waiting import until

from fusee.admin.listings import resources
from fusee.model import states
from fusee.model.jobs.lanes import LaneKind
from fusee.model.states import EndReason, WaitReason

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")
LABELS = {job: label for label, job in JOBS.items()}

END_REASONS = {
    "done": EndReason.SUCCEEDED,
    "skipped": EndReason.SKIPPED,
    "result refused": EndReason.RESULT_REFUSED,
    "failed": EndReason.RETRIES_SPENT,
    "aborted": EndReason.ABORTED,
    "crashed": EndReason.CRASHED,
    "not repeated": EndReason.NOT_REPEATED,
    "malformed": EndReason.MALFORMED,
    "cancelled": EndReason.BY_HAND,
    "expired": EndReason.EXPIRED,
    "step after failed": EndReason.DEPENDENCY_FAILED,
    "duplicate": EndReason.DUPLICATE,
    "replaced": EndReason.REPLACED,
    "stopped run": EndReason.WITHDRAWN,
}
WAIT_REASONS = {
    "delayed": WaitReason.DELAY,
    "delayed by name": WaitReason.DELAY,
    "retrying": WaitReason.RETRY,
    "loop": WaitReason.LOOP_PAUSE,
    "behind limit": WaitReason.GATE,
    "behind rate": WaitReason.GATE,
    "behind group": WaitReason.GATE,
    "last step": WaitReason.DEPENDENCIES,
    "waits by name": WaitReason.DEPENDENCIES,
}
LANE_KINDS = {
    "done": LaneKind.FUNCTIONS,
    "command done": LaneKind.COMMANDS,
    "halting run": LaneKind.SCHEDULES,
    "malformed": LaneKind.NEW,
    "unknown to node": LaneKind.FUNCTIONS,
    "unknown by name": LaneKind.NEW,
    "loop": LaneKind.SCHEDULES,
    "alert": LaneKind.ALERTS,
}
# What needs only a node.
RESULTS = {
    "ready": 12,
    "large": 4000,
    "inserted": 16,
    "command": None,
    "running": "report",
    "last step": 12,
    "waits by name": 12,
    "unique running": "held",
    "behind ending": "ending",
    "successor": "busy",
    "took key": "stale",
    "took key by name": 1,
    "unique by name": 18,
    "holds place": 1,
    "behind limit": 2,
    "retried with key": 2,
    "retried run": None,
    "limited step": 5,
    "run of group": "backup",
    "behind group": "vacuum",
    "unknown by name": "newer",
    "unknown to node": "newer",
}


@pytest.fixture
def shop(project, monkeypatch):
    format_1.load(project.database)
    monkeypatch.setenv("FUSEE_DB", project.database)
    return project.load((format_1.FOLDER / "shop.py").read_text(encoding="utf-8"))


@pytest.fixture
def job(shop):
    return lambda label: shop.app.job(JOBS[label])


def by_label(database, column, *tables):
    rows = [
        row for table in tables for row in run_sql(database, f"SELECT id, {column} FROM {table}")
    ]
    return {LABELS[job]: value for job, value in rows if job in LABELS}


def test_it_opens_whole(shop, job, database):
    kept = {
        "fusee_job": "id, app, task, queue, priority, place, created, due, expires, attempt, "
        "failures, crashes, suspect, owner, started, schedule, size, stop, args",
        "fusee_history": "id, app, task, queue, priority, state, created, due, attempt, owner, "
        "started, finished, schedule, options, error, result, args",
    }
    gone = ("fusee_meta", "fusee_declared", "fusee_hold", "fusee_link")
    for table, (columns, _) in format_1.tables().items():
        if table not in gone:
            kept.setdefault(table, ", ".join(c for c in columns if c not in ("spec", "wish")))

    def read():
        queries = {table: f"SELECT {columns} FROM {table}" for table, columns in kept.items()}
        return {table: sorted(run_sql(database, sql), key=repr) for table, sql in queries.items()}

    before = read()
    assert job("done").result() == 3
    assert read() == before

    both = "fusee_job", "fusee_history"
    assert by_label(database, "end_reason", "fusee_history").items() >= END_REASONS.items()
    assert by_label(database, "wait_reason", "fusee_job").items() >= WAIT_REASONS.items()
    assert by_label(database, "lane_kind", *both).items() >= LANE_KINDS.items()
    heirs = by_label(database, "replaced_by", "fusee_history")
    assert {label: LABELS[heir] for label, heir in heirs.items() if heir} == {
        "duplicate": "unique running",
        "replaced": "heir",
    }
    limit_keys = by_label(database, "limit_key", *both)
    assert limit_keys["retried with key"] == limit_keys["failed with key"] > 0
    assert by_label(database, "by_hand", "fusee_job")["behind group"] == 1
    assert by_label(database, "state", "fusee_job")["running"] == states.RUNNING

    assert job("done with output").args == ["x" * 3000]
    assert job("done with output").history[0].output.decode() == "measuring é\n"
    assert job("last step").progress == (0, 2)
    assert {name: shop.app.schedules[name].status for name in STATUSES} == STATUSES


STATUSES = {
    "edited": "ON",
    "stopped": "STOP",
    "halted": "ERROR",
    "declared_off": "OFF",
    "switched_on": "ON",
    "nightly": "OFF",
}


def test_new_calls_meet_the_old_keys(shop, job, database):
    assert shop.sync.enqueue("held") == job("unique running")
    assert shop.sync.enqueue("ending") == job("behind ending")
    assert shop.sync.enqueue("stale") == job("took key")
    assert shop.reindex.enqueue("busy") == job("successor")
    assert shop.reindex.enqueue("failing") != job("heir")  # that one has started
    new = {
        "behind limit": shop.render.enqueue("big", 3),
        "behind rate": shop.call.enqueue("spent", 4),
        "behind own rate": shop.add.using(rate="1/h").enqueue(0, 0),
    }
    gates = dict(run_sql(database, "SELECT id, gate FROM fusee_job WHERE gate IS NOT NULL"))
    for label, later in new.items():
        assert gates[later.id] == gates[JOBS[label]], label
    [group] = resources.listed(shop.app.store)  # which is what a group has become
    assert group["group"] and job("behind group").task in group["tasks"]


def test_its_work_finishes(project, shop, job, database):
    job("done")
    run_sql(database, "UPDATE fusee_owner SET renewed = expires - 200000")  # a short wait to reap
    specs = "SELECT name, spec FROM fusee_task"
    converted = dict(run_sql(database, specs))
    project.start(allow_stored_commands=True)
    assert {label: job(label).result(30) for label in RESULTS} == RESULTS
    assert job("command").history[0].output == b"hello\n"
    ended = {
        "unique ending": "cancelled",
        "gave up key": "cancelled",
        "inserted malformed": "failed",
    }
    until(lambda: {label: job(label).state for label in ended} == ended)
    until(lambda: job("started").state in ("done", "cancelled"))  # its successor may replace it
    for name, spec in run_sql(database, specs):  # but for the version of its code
        assert name == "newer" or json.loads(spec)[:5] == json.loads(converted[name])[:5]

    assert shop.call.enqueue("fresh", 9).result(20) == 9
    waiting = {"behind rate": "blocked", "behind own rate": "blocked", "paused": "ready"}
    assert {label: job(label).state for label in waiting} == waiting
    assert {name: shop.app.schedules[name].status for name in STATUSES} == STATUSES
    [(edits,)] = run_sql(database, "SELECT edits FROM fusee_schedule WHERE name = 'edited'")
    assert json.loads(edits)["timeout"] == 60

    later = {"delayed": 14, "delayed by name": 20, "retrying": 7, "heir": "failing"}
    later |= {"alert": "halted", "failed": 5, "failed with key": 1, "failed step": 30}
    for label in later:
        assert job(label).state in ("scheduled", "failed")
        job(label).retry()
    shop.app.resume("paused")
    later |= {"paused": 10, "limit key unknown": 3, "unique key unknown": "late"}
    assert {label: job(label).result(30) for label in later} == later
    assert job("step after failed").result(30) == 50
    assert job("step beside failed").attempts == 1
    keys = by_label(database, "unique_key", "fusee_history")
    assert keys["unique key unknown"].startswith("namelate.")
