"""What is kept of jobs and schedules."""

import contextlib
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fusee
from at_limits.table import HUGE, case, refused_past, text_of
from fusee.testing import Sandbox


def cut_in_the_middle(texts, limit):
    within, *beyond = texts
    assert "…" not in within
    for text in beyond:
        start, end = text.split(" […] ")
        assert "<x" in start and end.rstrip().endswith("x>") and len(start + end) <= limit


def framed(size):
    return "<" + "x" * (size - 2) + ">"


def mail_box():
    """Whatever is mailed from now on lands in this file."""
    program = Path("sendmail").absolute()
    program.write_text(f"#!/bin/sh\ncat > {program}.txt\n")
    program.chmod(0o755)
    os.environ["FUSEE_SENDMAIL"] = str(program)
    return Path(f"{program}.txt")


@case("An attempt's output")
def output(app, limit):
    task = app.task(name="work")(lambda size: sys.stdout.write(framed(size)))
    within, *beyond = [task.enqueue(size) for size in (limit, limit + 1, HUGE)]
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        app.drain()
    assert within.history[0].output.decode() == framed(limit)
    for job in beyond:
        start, gap, end = job.history[0].output.decode().split("\n")
        assert start + end == framed(limit) and len(start) == len(end)
        assert f"{job.args[0] - limit:,} bytes left out" in gap


@case("An error and its traceback")
def error(app, limit):
    @app.task(retry=0)
    def fail(size):
        raise fusee.Abort(framed(size))

    @app.task(retry=0)
    def crash():
        raise ValueError(framed(HUGE))

    jobs, crashed = [fail.enqueue(size) for size in (limit, limit + 1, HUGE)], crash.enqueue()
    app.drain()
    cut_in_the_middle([job.error for job in jobs], limit)
    kept = crashed.history[0].error
    assert len(kept) <= limit and "Traceback" in kept and kept.rstrip().endswith("x>")


@case("A heartbeat's note")
def note(app, limit):
    task = app.task(name="work")(lambda size: fusee.current().heartbeat(framed(size)))
    jobs = [task.enqueue(size) for size in (limit, limit + 1, HUGE)]
    app.drain()
    cut_in_the_middle([job.history[0].note for job in jobs], limit)


@case("The attempts of one job")
def attempts(app, limit):
    task = app.task(name="work")(lambda: 1 / 0)
    for count in limit, limit + 1, 2 * limit + 1:
        job = task.using(retry=fusee.Fixed(0, retries=count - 1)).enqueue()
        app.drain()
        assert [one.number for one in job.history] == list(range(1, count + 1))[-limit:]


@case("The rows of a daily report by mail", long=True)
def report_rows(app, limit):
    from fusee.alerts.daily_report import APP, DATABASE
    from fusee.cli.daily_report import Period, send_report

    mail, now = mail_box(), datetime.now(UTC)
    for numbers, rest in (range(limit), None), ([limit], f"{limit:,} of {limit + 1:,} rows"):
        for number in numbers:
            app.task(name=f"task-{number}", retry=0)(lambda: 1 / 0).enqueue()
        app.drain()
        os.environ.update({DATABASE: app.store.address, APP: app.name})
        send_report("ann", Period(now - timedelta(hours=1), now + timedelta(hours=1)))
        text = mail.read_text().replace("=\n", "")
        assert text.count("task-") == limit
        assert rest in text if rest else " rows" not in text


@case('Missed times that `missed="all"` makes up for')
def missed_times(app, limit):
    runs = []
    declare = app.schedule(name="work", every="1h", missed="all", overlap="allow", timezone="UTC")
    declare(lambda: runs.append(fusee.current().due))
    with Sandbox(app) as sandbox:
        for hours in limit, limit + 1, 500_000:
            runs.clear()
            first = app.schedules["work"].next_run
            sandbox.advance(first + timedelta(hours=hours - 1))
            sandbox.drain(schedules=True)
            assert runs == [first + timedelta(hours=n) for n in range(hours)[-limit:]]
        sql = "SELECT count(*) FROM fusee_event WHERE kind = 'missed'"
        assert app.store.read(lambda db: db.value(sql))


@case("The arguments of a data schedule")
def schedule_arguments(app, limit):
    task = app.task(name="work")(lambda value: None)

    def add(size):
        app.schedules.add(f"s{size}", task.step(text_of(size, "[]")), every="1d")

    refused_past(app, limit, add, 50 * limit)
    assert list(app.schedules) == [f"s{limit}"]


@case("The runs that a data schedule remembers")
def remembered_runs(app, limit):
    from fusee.store.schedules import schedule_rows

    schedule = app.schedules.add("daily", app.task(name="work")(lambda: None), every="1d")
    runs = []
    for _ in range(limit + 2):
        runs.append(schedule.trigger().id)
        app.drain(schedules=True)
        row = app.store.read(lambda db: schedule_rows.named(db, app.name, "daily"))
        assert row.recent == runs[-limit:]
    assert len(app.jobs("done", "work")) == len(runs)
