"""The health check, metrics and backups."""

import contextlib
import json
import os
import sqlite3

import psutil
import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families
from support import manual
from support.waiting import until

import fusee
from fusee.admin.explain import health
from fusee.admin.operations.backup import backup
from fusee.contrib import metrics
from fusee.contrib.metrics import FuseeCollector
from fusee.model.states import WaitReason
from fusee.store.queries.problems import ProblemKind

HOUR = 3600 * 10**6
APP = """
@app.task(retry=0)
def work(ok=True):
    time.sleep(0.01)
    assert ok

@app.task
def slow():
    note("start")
    hold("go")

@app.schedule(cron="0 0 1 1 *")
def sync():
    raise fusee.Halt("no key")

@app.schedule(cron="0 0 1 1 *", overdue="1h")
def report(): ...
"""


def problems(app, **options):
    return [(one.kind, one.subject) for one in health.check(app.store, **options).problems]


def test_health_names_each_thing_that_is_wrong(project):
    shop = project.load(APP)
    app = shop.app
    assert problems(app) == [("no node", "")]
    node = project.start(queues="default")
    assert problems(app) == []
    app.pause("paused")
    shop.work.using(queue="paused").enqueue()
    shop.work.using(queue="unserved").enqueue()
    shop.work.using(delay="1h").enqueue()
    app.enqueue("misspelt")
    app.schedules["sync"].trigger()
    found = {("halted", "sync"), ("unknown task", "misspelt")}
    until(lambda: set(problems(app)) == found | {("unserved queue", "unserved")})
    assert problems(app, local=True) == []
    node.kill()
    app.store.advance_clock(7200 * 10**6)
    found |= {("no node", ""), ("overdue", "report"), ("waiting", "unserved")}
    until(lambda: set(problems(app)) == found)


def test_health_passes_during_a_long_job_and_fails_while_the_loop_is_stuck(local, cli):
    shop = local.load(APP)
    node = local.start(lease="2s", workers=1)
    shop.slow.enqueue()
    began = local.wait("start")[0].time
    renewed = "SELECT renewed FROM fusee_owner"
    until(lambda: shop.app.store.read(lambda db: db.value(renewed)) > (began + 2) * 1e6)
    assert problems(shop.app) == []
    psutil.Process(node.pid).suspend()
    until(lambda: problems(shop.app))
    said = json.loads(cli("--db", local.database, "health", "--local", "--json", code=1))
    assert [one["kind"] for one in said["problems"]] == ["stuck"]
    psutil.Process(node.pid).resume()
    until(lambda: not problems(shop.app))


def test_a_missing_database_is_unhealthy_and_is_not_made(cli, tmp_path):
    assert "There is no database" in cli("--db", "typo.db", "health", code=1)
    assert not (tmp_path / "typo.db").exists()


def test_metrics_give_depth_wait_outcomes_run_time_and_lateness(project):
    shop = project.load(APP)
    shop.work.enqueue_many([{"ok": True}] * 3 + [{"ok": False}])
    project.drain()
    odd = 'a"b\\c'
    shop.work.using(queue=odd).enqueue()
    shop.work.using(delay="1d").enqueue()
    shop.app.store.advance_clock(100 * 10**6)
    found = {
        (sample.name, *(v for k, v in sorted(sample.labels.items()) if k != "app")): sample.value
        for family in text_string_to_metric_families(metrics.render(shop.app.store))
        for sample in family.samples
    }
    task = shop.work.name
    assert found["fusee_jobs", odd, "ready"] == found["fusee_jobs", "default", "scheduled"] == 1
    assert 100 <= found["fusee_oldest_wait_seconds", odd] < 200
    assert found["fusee_oldest_wait_seconds", "default"] == found[("fusee_nodes",)] == 0
    assert [found["fusee_outcomes_total", end, task] for end in ("done", "failed")] == [3, 1]
    assert found["fusee_run_seconds_count", task] == 4
    assert 0.04 <= found["fusee_run_seconds_sum", task] < 60
    assert found["fusee_lateness_seconds_sum", task] > 0
    assert found["fusee_schedule_active", "sync"] == 1


def test_health_and_metrics_never_read_the_history(local):
    app = local.load(APP).app
    app.enqueue("misspelt")
    local.drain()
    for table in ("fusee_history", "fusee_attempt", "fusee_event"):
        app.store.transact(lambda db, table=table: db.execute(f"DROP TABLE {table}"))
    assert problems(app) == [("no node", ""), ("unknown task", "misspelt")]
    assert "fusee_jobs{" in metrics.render(app.store)


def test_a_backup_under_load_is_whole_and_a_node_runs_on_from_it(local, cli):
    shop = local.load(APP)
    node = local.start(workers=2)
    shop.slow.enqueue()
    local.wait("start")
    shop.work.enqueue_many([{}] * 100)
    cli("--db", local.database, "backup", "copy.db")
    copy = local.folder / "copy.db"
    assert os.name != "posix" or copy.stat().st_mode & 0o077 == 0
    with contextlib.closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    node.kill()
    local.release("go")
    local.drain(database=str(copy))
    restored = fusee.App(copy)
    assert len(restored.jobs(state="done")) == 101
    restored.close()


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("store.db", "itself"),
        ("store.db-wal", "itself"),
        (".", "folder"),
        ("busy.db", "in use"),
        ("no/such/x.db", "cannot be written"),
    ],
)
def test_a_backup_refuses_a_place_where_it_would_do_harm(local, name, why):
    (local.folder / "busy.db-wal").touch()
    (store := local.load().app.store).check_readable()  # That makes the file.
    with pytest.raises(fusee.UsageError, match=why):
        backup(store, str(local.folder / name), replace=True)


def test_a_backup_replaces_a_file_only_when_told_to(local):
    store, old = local.load().app.store, local.folder / "old.db"
    store.check_readable()  # That makes the file.
    old.write_text("last week")
    with pytest.raises(fusee.UsageError, match="--force"):
        backup(store, str(old))
    assert old.read_text() == "last week"
    backup(store, str(old), replace=True)
    assert old.read_bytes().startswith(b"SQLite format 3")


def test_the_metrics_join_a_registry_of_the_user_s_own(local):
    queue = 'say "hi" \\ there'
    local.load().app.enqueue("work", queue=queue)
    (registry := CollectorRegistry()).register(FuseeCollector(local.app.store))
    labels = {"app": "default", "queue": queue, "state": "ready"}
    assert registry.get_sample_value("fusee_jobs", labels) == 1


def test_a_limited_job_in_a_queue_that_no_node_serves_is_a_problem(local):
    shop = local.load(APP)
    local.start(queues="default")
    job = shop.work.using(queue="mail", limit=1).enqueue()
    until(lambda: job.state == "ready")
    assert problems(shop.app) == [("unserved queue", "mail")]


def test_a_task_that_only_a_busy_node_has_is_not_called_unknown(local):
    local.load("@app.task\ndef older(): ...")
    local.start()
    shop = local.load(APP)
    local.start(workers=1)
    shop.slow.enqueue()
    local.wait("start")
    job, lane = shop.work.enqueue(), "SELECT refused_by FROM fusee_job WHERE id = ?"
    until(lambda: shop.app.store.read(lambda db: db.value(lane, job.id)))
    shop.app.store.advance_clock(31 * 10**6)
    assert {kind for kind, _ in problems(shop.app)} <= {"stuck"}  # by our clock, leases are over


def execute(app, sql, *values):
    app.store.transact(lambda db: db.execute(sql, *values))


def suspend(app, node):
    """While the test holds the node's row, the node is inside no transaction that holds it."""

    def hold_row(db):
        db.query("SELECT id FROM fusee_owner FOR UPDATE")
        psutil.Process(node.pid).suspend()

    app.store.transact(hold_row)


def test_a_node_that_only_renews_its_lease_is_stuck(project):
    app = project.load(APP).app
    suspend(app, project.start(lease="1h"))
    assert problems(app) == []
    execute(app, "UPDATE fusee_owner SET stuck_since = renewed - ?", 2 * HOUR)
    assert [kind for kind, _ in problems(app, local=True)] == ["stuck"]
    assert 'fusee_nodes{app="default"} 0' in metrics.render(app.store)


def test_a_job_whose_cause_for_waiting_is_gone_is_a_problem(project):
    shop = project.load(APP)
    app = shop.app
    node = project.start(lease="1d", workers=2)
    holder = shop.slow.using(limit=1).enqueue()
    project.wait("start")
    limited = shop.slow.using(limit=1).enqueue()
    follower = shop.work.using(after=holder).enqueue()
    first, rated = shop.work.using(rate="1/d").enqueue_many([{}] * 2)
    first.result(20)
    shop.report.using(delay="1h").enqueue()
    until(lambda: not app.store.read(lambda db: db.value("SELECT count(*) FROM fusee_todo")))
    assert {job.state for job in (limited, follower, rated)} == {"blocked"}
    suspend(app, node)
    app.store.advance_clock(HOUR // 2)
    assert problems(app) == []
    # Nothing that a user does leads here, so the rows are damaged by hand.
    execute(app, "DELETE FROM fusee_job WHERE id = ?", holder.id)
    app.store.advance_clock(HOUR)
    held_back = {subject for kind, subject in problems(app) if kind == "not released"}
    assert held_back == {shop.slow.name, shop.work.name, shop.report.name}


def test_a_job_that_its_machine_cannot_start_is_a_problem(project):
    shop = project.load(APP)
    project.start()
    shop.work.using(delay="1h").enqueue()
    assert problems(shop.app) == []
    execute(shop.app, "UPDATE fusee_job SET wait_reason = ?", int(WaitReason.SHORTAGE))
    assert problems(shop.app) == [("shortage", shop.work.name)]


def test_a_failing_task_stops_counting_after_a_day_or_when_it_is_removed(local):
    shop = local.load(APP.replace(', overdue="1h"', ""))
    node = local.start(lease="7d")
    shop.work.enqueue_many([{"ok": False}] * 5)
    until(lambda: problems(shop.app) == [("keeps failing", shop.work.name)])
    execute(shop.app, "UPDATE fusee_history SET finished = finished - ?", 25 * HOUR)
    assert problems(shop.app) == []
    shop.work.enqueue(ok=False)
    until(lambda: problems(shop.app))
    local.write("")
    node.signal("SIGHUP")
    until(lambda: not problems(shop.app))


def test_a_schedule_keeps_failing_only_past_its_alert_after_and_while_it_is_on(local):
    app = local.load("""
        @app.schedule(cron="0 0 1 1 *", alert_after=7, on_error="continue")
        def flaky():
            raise OSError
    """).app
    local.start()
    for runs in range(1, 8):
        job = app.schedules["flaky"].trigger()
        until(lambda job=job: job.state == "failed")
        assert problems(app) == ([("keeps failing", "flaky")] if runs == 7 else [])
    app.schedules["flaky"].off()
    assert problems(app) == []


def test_a_loop_keeps_failing_only_if_its_calls_fail_in_a_row(local):
    app = local.load("""
        @app.loop(name="drip", idle="10ms", on_error="continue")
        def drip():
            note("call")
            calls = len(open(os.path.join(HERE, "notes")).readlines())
            assert (calls % 2 or calls > 14) and not released("broken")
    """).app
    local.start()
    local.wait("call", count=16)
    assert problems(app) == []
    local.release("broken")
    until(lambda: problems(app) == [("keeps failing", "drip")])


@pytest.mark.skipif(os.name != "posix", reason="sets a file's mode")
def test_a_stored_command_that_no_node_trusts_is_a_problem(local, cli):
    app = local.load().app
    cli("--db", local.database, "add", "sweep", "--manual", "--", "true")
    os.chmod(local.database, 0o666)
    local.start()
    app.enqueue("sweep")
    until(lambda: problems(app) == [("untrusted command", "sweep")])


def test_the_manual_lists_every_kind_of_problem():
    page = manual.page("monitoring.md")
    assert [kind for kind in ProblemKind if f"`{kind}`" not in page] == []


def test_a_job_behind_its_running_duplicate_is_no_problem_and_names_it(project, cli):
    shop = project.load("""
        @app.task(unique=True, unique_until="started")
        def sync():
            note("start")
            hold("go")
    """)
    project.start(lease="1d", workers=2)
    first = shop.sync.enqueue()
    project.wait("start")
    second = shop.sync.enqueue()
    until(lambda: second.state == "blocked")
    assert f"the end of job {first.id}," in cli("--db", project.database, "why", str(second.id))
    shop.app.store.advance_clock(HOUR)
    assert problems(shop.app) == []
