"""Schedules that are data: `app.schedules.add`, `fusee add --task` and their runs."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pytest
from support import sql
from support.waiting import until

import fusee
from fusee.cli.main import main
from fusee.contrib import metrics
from fusee.testing import Sandbox

MONDAY = datetime(2035, 1, 1, 12, 0, 30, tzinfo=UTC)


@pytest.fixture
def app(database):
    with closing(fusee.App(database, durability="process", timezone="UTC")) as made:
        made.seen = []

        @made.task(name="remind")
        def remind(user: int, day: date | None = None):
            job = fusee.current()
            made.seen.append((user, day, job.schedule.name, job.due))

        made.remind = remind
        yield made


@pytest.fixture
def box(tmp_path):
    with Sandbox(fusee.App(tmp_path / "unused.db", timezone="UTC")) as sandbox:
        sandbox.advance(MONDAY)
        yield sandbox


def later(app, minutes):
    app.store.advance_clock(minutes * 60_000_000)
    return app.drain(schedules=True)


def version(app):
    return app.store.read(lambda db: db.value("SELECT version FROM fusee_app"))


def test_each_runs_with_its_arguments_in_its_zone_until_it_is_removed(box):
    app, seen = box.app, []

    @app.task
    def remind(user: int, day: date):
        seen.append((user, day, fusee.current().due.astimezone(UTC).hour))

    day = date(2035, 2, 1)
    app.schedules.add("remind:1", remind.step(1, day), cron="0 9 * * *", timezone="Asia/Tokyo")
    app.schedules.add("remind:2", remind.step(2, day=day), fusee.daily_at("9:00"))
    box.run_for("1d")
    assert seen == [(1, day, 0), (2, day, 9)]
    second = app.schedules["remind:2"]
    assert (second.task, second.args, second.kwargs) == (remind.name, [2], {"day": day})
    assert app.schedules.remove("remind:1") and not app.schedules.remove("remind:1")
    assert list(app.schedules) == ["remind:2"]
    box.run_for("1d")
    assert [user for user, _, _ in seen] == [1, 2, 2]


def test_replace_changes_it_and_keeps_the_switch_and_no_node_rereads_its_tasks(app, clock_of):
    clock_of(app)  # Late in an hour, the next time on the grid would come before the moved one.
    before = version(app)
    schedule = app.schedules.add("r", app.remind.step(1), every="1h")
    schedule.edit(next_run="10m")
    moved = schedule.next_run
    app.schedules.add("r", app.remind.step(1), every="1h")
    with pytest.raises(fusee.UsageError, match="replace=True"):
        app.schedules.add("r", app.remind.step(2), every="1h")
    app.schedules.add("r", app.remind.step(2), every="1h", replace=True)
    assert schedule.next_run == moved
    schedule.edit(timeout="1m")
    assert version(app) == before
    assert later(app, 11) == 1
    assert app.seen == [(2, None, "r", moved)]

    schedule.off()
    app.schedules.add("r", app.remind.step(3), every="5m", replace=True)
    assert (schedule.status, later(app, 60)) == ("OFF", 0)
    job = schedule.trigger()
    assert schedule.trigger() == job
    app.drain()
    assert (job.state, app.seen[-1][0]) == ("done", 3)


def test_it_stands_or_falls_with_the_callers_transaction(app, database):
    app.schedules.add("old", app.remind.step(1), every="1m")
    is_server = "://" in database
    with closing(sql.connect(database) if is_server else sqlite3.connect(database)) as connection:
        for ending in "ROLLBACK", "COMMIT":
            connection.cursor().execute("BEGIN")
            assert app.schedules.remove("old", connection=connection)
            assert not app.schedules.remove("old", connection=connection)
            app.schedules.add("new", app.remind.step(2), every="1m", connection=connection)
            with pytest.raises(fusee.UsageError, match="already"):
                app.schedules.add("new", app.remind.step(3), every="1m", connection=connection)
            app.schedules.add(
                "new", app.remind.step(3), every="1m", replace=True, connection=connection
            )
            if is_server:  # the open transaction holds up no run of the schedule that it removes
                assert later(app, 1) == 1
            assert list(app.schedules) == ["old"]
            connection.cursor().execute(ending)
        app.drain()  # a node applies it, with nobody asking
        assert app.store.read(lambda db: db.column("SELECT name FROM fusee_schedule")) == ["new"]
        assert (later(app, 1), app.seen[-1][0]) == (1, 3)

        connection.cursor().execute("BEGIN")
        app.schedules.add("brief", app.remind.step(4), every="1m", connection=connection)
        connection.cursor().execute("COMMIT")
    assert app.schedules.remove("brief")  # before any node has seen it
    app.drain()
    assert list(app.schedules) == ["new"]


def test_runs_obey_their_tasks_queue_rate_and_key(box):
    app, seen = box.app, []

    @app.task(queue="mail", rate="2/m", key=lambda user: user % 2)
    def remind(user: int):
        seen.append(user)

    for user in range(10):
        app.schedules.add(f"remind:{user}", remind.step(user), cron="0 13 * * *")
    box.advance("1h")
    box.drain(schedules=True, queues=["default"])
    assert seen == []
    box.drain()
    assert sorted(user % 2 for user in seen) == [0, 0, 1, 1]
    box.run_for("3m")
    assert sorted(seen) == list(range(10))


def test_a_run_has_no_retry_unless_its_task_or_schedule_gives_one(box):
    def fail():
        raise ValueError("no")

    app = box.app
    plain = app.task(name="plain")(fail)
    patient = app.task(name="patient", retry=fusee.Fixed(0, retries=2))(fail)
    calls = {"a": (plain, {}), "b": (patient, {}), "c": (patient, {"retry": 1})}
    jobs = [
        app.schedules.add(name, task, every="1d", **options).trigger()
        for name, (task, options) in calls.items()
    ]
    box.drain()
    assert [(job.state, job.attempts) for job in jobs] == [("failed", n) for n in (1, 3, 2)]
    assert app.schedules["a"].status == "ERROR"


def test_windows_bind_a_waiting_run_and_removal_cancels_it(box):
    app = box.app
    task = app.task(name="remind")(lambda user: None)
    for name in "kept", "removed":
        app.schedules.add(name, task.step(1), every="1h", between="12:30-13:30")
    other = task.using(delay="1d").enqueue(2)
    app.pause()
    box.run_for("2h")
    app.resume()
    box.drain()
    first, second, _ = sorted(box.enqueued(), key=lambda job: job == other)
    assert first.due.astimezone(UTC) == datetime(2035, 1, 2, 12, 30, tzinfo=UTC)
    app.schedules.remove("removed")
    assert [job.state for job in (first, second, other)] == ["scheduled", "cancelled", "scheduled"]


def test_a_run_that_no_node_had_seen_can_be_retried_after_its_schedule_is_removed(app):
    task = app.task(name="plain")(lambda: "sent")
    run = app.schedules.add("r", task, every="1h").trigger()
    app.schedules.remove("r")
    assert run.state == "cancelled"
    run.retry()
    app.drain()
    assert run.result(timeout=0) == "sent"


def test_a_waiting_run_follows_a_new_queue(box):
    app = box.app
    task = app.task(name="remind")(lambda: None)
    schedule = app.schedules.add("r", task.using(queue="typo"), every="1h")
    for is_admitted in False, True:
        schedule.edit(queue="typo")
        job = schedule.trigger()
        if is_admitted:
            box.drain(queues=["default"])
        schedule.edit(queue=None)
        box.drain(queues=["default"])
        assert job.state == "done"


def test_what_cannot_work_is_refused(box):
    app = box.app
    task = app.task(name="remind")(lambda text="": None)
    nightly = app.schedule(name="nightly", every="1d")(lambda: None)
    for name, call, options, message in [
        ("r", task.step(), {}, "No time was given"),
        ("r", task.step(), {"evry": "1h"}, "every"),
        ("r", task.step(), {"every": "1h", "timezone": "Mars/Olympus"}, "Mars"),
        ("r", task.using(delay=5).step(), {"every": "1h"}, "delay"),
        ("r", task.step("x" * 10_000), {"every": "1h"}, "10,000"),
        ("r", nightly.step(), {"every": "1h"}, "a schedule of its own"),
        ("r", "remind", {"every": "1h"}, "task.step"),
        ("remind", task.step(), {"every": "1h"}, "name of a task"),
        ("", task.step(), {"every": "1h"}, "name"),
    ]:
        with pytest.raises(fusee.FuseeError, match=message):
            app.schedules.add(name, call, **options)
    with pytest.raises(fusee.UsageError, match="declaration"):
        app.schedules.remove("nightly")
    assert list(app.schedules) == ["nightly"]


def test_the_async_forms(box):
    task = box.app.task(name="remind")(lambda: None)
    assert asyncio.run(box.app.schedules.aadd("r", task, every="1h")).status == "ON"
    assert asyncio.run(box.app.schedules.aremove("r"))


@pytest.mark.databases("sqlite")
def test_the_command_line_and_the_metrics(app, database, capfd):
    def cli(*words, code=0):
        assert main(["--db", database, *words]) == code
        return "".join(capfd.readouterr())

    app.task(name="greet")(lambda who: print("hello", who))
    app.drain()
    for who in "ada", "bob":
        add = ("add", f"greet:{who}", "--task", "greet", "--args", f'["{who}"]')
        assert "Asia/Tokyo" in cli(*add, "--cron", "0 9 * * *", "--timezone", "Asia/Tokyo")
        cli("trigger", f"greet:{who}")
    assert "--replace" in cli(*add, "--every", "1h", code=2)
    assert "first run `fusee remove" in cli("add", "greet:ada", "--manual", "--", "true", code=2)
    assert "greet'?" in cli("add", "typo", "--task", "gret", "--every", "1h")
    app.drain()
    assert "hello ada" in cli("logs", "greet:ada")
    assert '["bob"]' in cli("status", "greet:bob")
    why = cli("why", "greet:ada")
    assert "a job of greet" in why and "succeeded" in why
    sync = app.task(name="sync", secret=["card"])(lambda card, password: None)
    job = app.schedules.add("sync:1", sync.step("4242", "hunter2"), every="1h").trigger()
    shown = cli("status", "sync:1")
    assert "Arguments" in shown and "4242" not in shown and "hunter2" not in shown
    app.drain()
    assert job.state == "done"
    cli("remove", "greet:bob")
    assert "greet:bob" not in cli("status")
    text = metrics.render(app.store)
    assert 'fusee_data_schedules{app="default",task="greet",status="on"} 1' in text
    assert "greet:ada" not in text


def test_on_a_node_runs_wait_for_each_other_and_alert_as_their_task(project):
    shop = project.load("""
        @app.task(name="slow")
        def slow(user):
            hold("go")

        @app.task(name="broken")
        def broken(user):
            raise ValueError(user)

        @app.task(name="told")
        def told(alert):
            note("alert", alert["subject"])

        app.registry.notify = ["task:told"]
    """)
    project.start(workers=3)
    schedules = shop.app.schedules
    waiting = schedules.add("slow:1", shop.slow.step(1), every="1d", overlap="wait")
    first = waiting.trigger()
    until(lambda: first.state == "running")
    second = waiting.trigger()
    until(lambda: second.state == "blocked")
    project.release("go")
    second.result("20s")
    assert first.history[0].finished <= second.history[0].started

    jobs = [schedules.add(f"broken:{n}", shop.broken.step(n), every="1d").trigger() for n in (1, 2)]
    jobs.append(schedules.add("vip", shop.broken.step(3), every="1d", notify=shop.told).trigger())
    until(lambda: all(job.state == "failed" for job in jobs))
    assert sorted(note.words[1] for note in project.wait("alert", count=2)) == ["broken", "vip"]
