"""on, off, stop, trigger, edit and remove, and what becomes of them when the code changes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from support.project import alive
from support.waiting import until

import fusee
from fusee.admin.operations import switches as operator
from fusee.errors import NotFound, UsageError

HELD = """
    @app.schedule(every={every!r}, **{options!r})
    def job():
        number = fusee.current().id
        note("start", number)
        hold(f"job{{number}}" if {single!r} else "go")
        note("end", number)
"""


def held(project, every="365d", single=False, **options):
    return project.load(HELD.format(every=every, options=options, single=single)).app.schedules[
        "job"
    ]


def test_the_statuses_on_a_running_node_and_across_a_restart(project):
    schedule = held(project, 0.2, single=True, grace=0.2)
    assert schedule.status == "ON"
    node = project.start()
    [first] = project.wait("start")
    assert schedule.status == "RUNNING" and schedule.last_run
    schedule.off()
    assert (schedule.status, schedule.next_run) == ("OFF", None)
    project.release(f"job{first.words[1]}")
    project.app.job(first.words[1]).result(20)

    schedule.on()
    second = project.wait("start", count=2)[1]
    schedule.stop()
    job = project.app.job(second.words[1])
    until(lambda: job.state == "cancelled")
    assert "stopped by an operator" in job.error and len(project.notes("end")) == 1
    schedule.edit(every="1h", description="edited")
    node.kill(everything=True)

    project.drain()
    assert (schedule.status, schedule.description) == ("STOP", "edited")
    assert len(project.notes("start")) == 2
    schedule.on()
    assert schedule.next_run.second == schedule.next_run.microsecond == 0


@pytest.mark.parametrize("overlap", ["skip", "wait", "replace", "allow"])
def test_ten_triggers_at_once_make_one_job(project, overlap):
    schedule = held(project, overlap=overlap)
    with ThreadPoolExecutor(10) as threads:
        jobs = set(threads.map(lambda _: schedule.trigger().id, range(10)))
    assert len(jobs) == len(project.app.jobs()) == 1


def test_a_trigger_joins_a_run_but_not_one_that_was_told_to_stop(local):
    schedule = held(local, grace=1)
    node = local.start()
    first = schedule.trigger()
    local.wait("start")
    assert schedule.trigger() == first
    schedule.stop()
    second = schedule.trigger()
    assert second != first
    local.wait("start", second.id)
    assert (first.state, schedule.status) == ("cancelled", "STOP")
    local.release("go")
    assert node.stop() == 0


def test_off_makes_up_for_nothing_and_can_still_be_triggered(app, clock_of):
    app.schedule(every="1h", name="job", missed="all")(lambda: None)
    clock, schedule = clock_of(app), app.schedules["job"]
    schedule.off()
    assert clock.forward("5h") == 0
    schedule.trigger()
    assert (app.drain(), schedule.status) == (1, "OFF")
    schedule.on()
    assert (clock.forward("1m"), clock.forward("1h")) == (0, 1)


def test_an_edited_next_run_is_used_once_and_then_the_grid_again(app, clock_of):
    app.schedule(every="1h", name="job")(lambda: None)
    clock, schedule = clock_of(app), app.schedules["job"]
    schedule.edit(next_run="3h")
    assert (clock.forward("2h"), clock.forward("1h1s")) == (0, 1)
    assert f"{schedule.next_run:%H:%M:%S}" == "04:00:00"
    schedule.edit(next_run=clock.now - timedelta(seconds=1))
    assert clock.forward(0) == 1
    schedule.off()
    with pytest.raises(UsageError, match="switch it on first"):
        schedule.edit(next_run="1m")


def test_edits_change_the_rule_and_the_jobs(app, clock_of):
    app.schedule(every="1h", name="job", between="0:00-2:00")(lambda: 1 / 0)
    clock, schedule = clock_of(app), app.schedules["job"]
    schedule.edit(cron="30 * * * *", between=None, retry=fusee.Fixed(0, retries=2), enabled=False)
    assert schedule.status == "OFF"
    schedule.edit(enabled=True)
    assert clock.set("2035-01-01T07:31Z") == 3
    assert f"{schedule.next_run:%H:%M}" == "08:30"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cron": "0 0 30 2 *"}, "never"),
        ({"every": None}, "No time"),
        ({"command": "ls"}, "change the declaration"),
        ({"idle": 1}, "not an option"),
        ({"enabled": "yes"}, "true or false"),
    ],
)
def test_a_wrong_edit_changes_nothing(app, options, words):
    app.schedule(every="1h", name="job")(lambda: None)
    schedule = app.schedules["job"]
    before = schedule.next_run
    with pytest.raises(UsageError, match=words):
        schedule.edit(description="new", **options)
    assert (schedule.next_run, schedule.description) == (before, None)


def test_a_task_changes_its_own_interval_and_switches_itself_off(app, clock_of, events):
    runs = []

    @app.schedule(every="1h")
    def job():
        runs.append(f"{fusee.current().due:%H:%M}")
        fusee.current().schedule.edit(every="10m")
        if len(runs) == 3:
            fusee.current().schedule.off()

    clock_of(app).follow("job", "2035-01-02T00:00Z")
    assert (runs, app.schedules["job"].status) == (["01:00", "01:10", "01:20"], "OFF")
    [edit] = events(app, "job", "edited")
    assert edit.detail == "every changed by its own job"


def test_an_edit_stands_until_its_option_is_declared_anew_and_a_switch_stands(tmp_path):
    def release(every, **options):
        app = fusee.App(tmp_path / "own.db")
        app.schedule(every=every, name="job", **options)(lambda: None)
        app.drain()
        return app.schedules["job"]

    release("1h").edit(description="by hand", enabled=False)
    assert (release("60m").status, release("60m").description) == ("OFF", "by hand")
    assert (release("2h").status, release("2h").description) == ("OFF", "by hand")
    assert release("2h", timeout="1h").description == "by hand"
    assert release("2h", description="in code").description == "in code"


def test_remove_is_for_stored_commands_and_cancels_what_waits(project):
    declared = held(project)
    app = project.app
    with pytest.raises(UsageError, match="would come back"):
        declared.remove()
    operator.add(app.store, "stored", {"command": [sys.executable, "-V"], "every": "1h"})
    stored = app.schedules["stored"]
    stored.edit(cron="5 4 * * *", timezone="UTC")
    assert f"{stored.next_run:%H:%M}" == "04:05"
    jobs = [stored.trigger(), app.enqueue("stored")]
    stored.remove()
    assert [job.state for job in jobs] == ["cancelled"] * 2
    assert list(app.schedules) == ["job"] and "stored" not in app.schedules
    with pytest.raises(NotFound, match="Did you mean 'job'"):
        app.schedules["jbo"]


def test_a_rolling_deploy_stops_nothing_and_retires_what_is_gone(project):
    release = """
        for name in {names!r}:
            app.schedule(every=0.2, name=name)(lambda name=name: note(name))
    """
    app = project.load(release.format(names=["old", "kept"])).app
    old = project.start()
    project.write(release.format(names=["kept", "new"]))
    project.start()
    project.wait("new")
    project.wait("old", count=len(project.notes("old")) + 2)
    gone = app.schedules["old"]
    assert old.stop() == 0
    until(lambda: "retired" in (gone.reason or ""))
    project.wait("kept", count=len(project.notes("kept")) + 2)
    assert gone.next_run is None and app.jobs("done", "old")
    # A run that was made as the old node stopped waits for code that has the task.
    assert len([job for job in app.jobs(task="old") if job.state != "done"]) <= 1
    with pytest.raises(UsageError, match="retired"):
        gone.trigger()


def test_a_stalled_run_is_ended_and_its_last_heartbeat_stays(local):
    app = local.load("""
        @app.schedule(every="365d", stall=1, grace=0)
        def stuck():
            for page in range(1, 13):  # longer than the stall, but never silent for that long
                fusee.current().heartbeat(f"page {page}")
                time.sleep(0.1)
            hold("never")

        @app.schedule(every="365d", at_most_once=True)
        def crash():
            print("about to go")
            fusee.current().heartbeat("row 41")
            fusee.current().progress(41, 100)
            note("crash")
            os.kill(os.getpid(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
    """).app
    stuck, crash = (app.schedules[name].trigger() for name in ("stuck", "crash"))
    local.drain()
    [attempt] = stuck.history
    assert (attempt.outcome, attempt.note) == ("stalled", "page 12")
    [attempt] = crash.history
    assert (attempt.note, attempt.progress, attempt.output) == (
        "row 41",
        (41, 100),
        b"about to go\n",
    )
    assert app.schedules["crash"].heartbeat == attempt.heartbeat
    assert [app.schedules[name].status for name in ("stuck", "crash")] == ["ERROR"] * 2
    assert not alive(local.notes("crash")[0].pid)


def test_a_schedule_that_returns_from_retirement_treats_that_as_downtime(app, clock_of):
    app.schedule(every="1h", name="job", missed="all")(lambda: None)
    clock, stranger = clock_of(app), fusee.App(app.registry.database)
    clock_of(stranger, "2035-01-01T01:05Z")
    stranger.close()
    assert "retired" in app.schedules["job"].reason
    assert clock.forward("3h") == 3


def test_a_waiting_or_retried_run_follows_its_schedule_to_another_queue(project):
    app = project.load("""
        @app.schedule(cron="0 0 1 1 *", name="report", queue="reprots")
        def report(): ...
    """).app
    schedule = app.schedules["report"]
    (cancelled := schedule.trigger()).cancel()
    waiting = schedule.trigger()
    assert app.drain(queues=["reports"]) == 0
    schedule.edit(queue="reports")
    cancelled.retry()
    assert app.drain(queues=["reports"]) == 2
    assert (waiting.state, cancelled.state) == ("done", "done")
