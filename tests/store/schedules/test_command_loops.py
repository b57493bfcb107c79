"""`loop`, `poll` and `stop_at`, on a clock that the test moves."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from support.waiting import until

import fusee
from fusee.errors import UsageError

posix = pytest.mark.skipif(os.name != "posix", reason="runs sh")
IDLE = """echo "$FUSEE_REPLY" '{"idle": true}'"""


@pytest.fixture
def any_app(database):
    app = fusee.App(database, timezone="UTC", durability="process")
    yield app
    app.close()


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@posix
def test_a_loop_starts_again_at_once_and_rests_when_it_says_that_it_is_idle(
    app, clock_of, tmp_path
):
    command = f"echo call >> calls; [ $(wc -l < calls) -lt 4 ] || {IDLE}"
    app.command("crawl", command, loop=1, idle="1m", between="0:00-19:00", cwd=tmp_path)
    clock, calls = clock_of(app), tmp_path / "calls"
    assert len(lines(calls)) == 4
    assert (clock.forward("50s"), clock.forward("11s"), len(lines(calls))) == (0, 1, 5)
    app.schedules["crawl"].edit(loop=3)
    assert clock.forward("61s") == 3
    clock.set("2035-01-01T19:30:00Z")  # The jobs were due inside the window, which has closed.
    assert len(lines(calls)) == 8
    assert clock.set("2035-01-02T00:00:01Z") == 3


@posix
def test_a_poll_makes_one_job_for_each_row(any_app, clock_of, tmp_path):
    app, rows = any_app, tmp_path / "rows"
    send = 'read -r row; echo "$row" >> sent; case $row in *fail*) exit 1; esac'
    poll = """cat rows; echo '{"id": "a log line"}' >&2"""
    app.command("mail", send, poll=poll, poll_key="id", every="1m", retry=0, cwd=tmp_path)
    rows.write_text('{"id":1}\n{"id":2,"to":"fail"}\n{"id":1,"again":true}\n')
    clock = clock_of(app)
    assert lines(tmp_path / "sent") == ['{"id":1}', '{"id":2,"to":"fail"}']
    rows.write_text('{"id":1}\n{"id":2,"to":"fail"}\n{"di":3}\n{"id":4}\n')
    clock.forward("61s")  # A row that is done may be pending again. One that has failed is left.
    assert lines(tmp_path / "sent")[2:] == ['{"id":1}', '{"id":4}']
    [poll_job] = app.jobs(task="mail", state="failed")
    assert "has no 'id', which is its poll_key" in poll_job.error


@posix
def test_a_row_whose_job_ends_during_the_poll_gets_no_second_job(project):
    """The poll reads the row as pending, and only then does the row's job finish."""
    wait = "until [ -e {} ]; do sleep 0.02; done".format
    poll = f"""echo >> polls; [ -e sent ] && exit; echo '{{"id": 1}}'
    if [ -e started ]; then touch stale; {wait("released-poll")}; fi"""
    send = f"touch started; {wait('stale')}; echo >> sent"
    project.load(f"app.command('mail', {send!r}, poll={poll!r}, every=0.05)")
    project.start()
    until(lambda: list(project.app.jobs(task="mail.item", state="done")), 30)
    polls = len(lines(project.folder / "polls"))
    project.release("poll")
    until(lambda: len(lines(project.folder / "polls")) > polls + 1)
    assert len(list(project.app.jobs(task="mail.item"))) == 1


@posix
def test_a_polls_jobs_keep_their_order_for_each_key(app, clock_of, tmp_path):
    rows = "".join(f'{{"id":{n},"to":"{to}"}}\n' for n, to in enumerate("aab"))
    (tmp_path / "rows").write_text(rows)
    send = """read -r row; echo "$row" >> sent; case $row in *0*) exit 1; esac"""
    ordered = {"key": "to", "ordered": True, "retry": fusee.Fixed("1h", retries=1)}
    app.command("mail", send, poll="cat rows", every="1h", cwd=tmp_path, **ordered)
    clock_of(app)
    assert lines(tmp_path / "sent") == rows.splitlines()[::2]  # The second waits for a retry.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loop": 2, "every": "1m"}, "A loop has no every"),
        ({"loop": 0}, "1 to 256"),
        ({"idle": "5s"}, "does not loop"),
        ({"poll_key": "id"}, "no poll"),
        ({"poll": "a", "loop": 1}, "both poll and loop"),
        ({"poll": "a", "cron": "@daily"}, "A loop has no cron"),
        ({"poll": "a", "unique": True}, "poll_key"),
        ({"poll": "a", "debounce": 1}, "drop debounce"),
        ({"poll": "a", "resident": True, "stdin": "x"}, "leave out stdin"),
        ({"stop_at": "19:00"}, "no time"),
        ({"every": "1m", "stop_at": "25:00"}, "not a time of day"),
    ],
)
def test_what_cannot_work_is_refused_where_it_is_declared(app, options, message):
    with pytest.raises(UsageError, match=message):
        app.command("crawl", "true", **options)


def test_stop_at_ends_a_run_that_waits_and_one_that_comes_too_late(any_app, clock_of):
    app, starts = any_app, []

    @app.schedule(cron="0 2 * * *", stop_at="6am", name="nightly", on_error="halt")
    def nightly():
        starts.append(f"{fusee.current().due:%d %H}")
        raise fusee.Snooze("10h")

    clock, schedule = clock_of(app), app.schedules["nightly"]
    clock.set("2035-01-01T02:00:01Z")
    [run] = app.jobs()
    clock.set("2035-01-01T05:59:00Z")
    assert run.state == "scheduled"
    schedule.edit(stop_at="7:00")
    clock.set("2035-01-01T06:30:00Z")
    assert run.state == "scheduled"
    clock.set("2035-01-01T07:00:01Z")
    assert (run.state, run.error) == ("cancelled", "stopped: its schedule's stop_at has come")
    clock.set("2035-01-02T09:00:00Z")  # The node was away all night.
    assert (starts, schedule.status) == (["01 02"], "ON")


def test_a_run_that_is_due_as_its_window_closes_at_stop_at_does_not_start(app, clock_of):
    starts = []
    app.schedule(every="1h", between="17:00-19:00", stop_at="19:00", name="shift")(
        lambda: starts.append(fusee.current().due.hour)
    )
    clock_of(app).follow("shift", "2035-01-02T00:00:00Z")
    assert starts == [17, 18]


def test_stop_at_ends_running_commands_and_functions_and_is_no_failure(project):
    project.load(
        """
        HOLD = [sys.executable, "-c", "import time; time.sleep(99)"]
        app.command("crawl", HOLD, loop=2, between="0:00-24:00", on_error="halt")

        @app.schedule(cron="@yearly", name="report", on_error="halt")
        def report():
            hold("never")
    """,
        timezone="UTC",
    )
    app = project.app
    project.start()
    app.schedules["report"].trigger()
    until(lambda: len(list(app.jobs(state="running"))) == 3, 30)
    runs = list(app.jobs(state="running"))

    def stop_soon():
        soon = (datetime.now(UTC) + timedelta(seconds=2)).replace(microsecond=0)
        for name in "crawl", "report":
            app.schedules[name].edit(stop_at=soon.time())
        return datetime.now(UTC) < soon  # or else the edit has set it to tomorrow

    until(stop_soon)
    until(lambda: {run.state for run in runs} == {"cancelled"}, 30)
    assert {run.error for run in runs} == {"stopped: its schedule's stop_at has come"}
    assert "ERROR" not in {app.schedules[name].status for name in ("crawl", "report")}


def test_a_limit_holds_for_a_loop_too():
    app = fusee.App()
    app.command("crawl", "true", loop=3, limit=2)
    app.loop(name="read", workers=3, limit=1)(lambda: None)
    assert [task.gate.limit for task in app.registry.declarations().tasks] == [2, 1]
