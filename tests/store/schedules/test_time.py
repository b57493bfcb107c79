"""Missed times, clock changes and jumps, on a clock that the test moves."""

import sys
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

import fusee


def recorded(app, when=None, zone="UTC", **options):
    """Declares the schedule `job`, and gives the list that gets the local time of each run."""
    times = []

    @app.schedule(when, name="job", **options)
    def record():
        times.append(f"{fusee.current().due.astimezone(ZoneInfo(zone)):%d %H:%M}")

    return times


@pytest.mark.parametrize(
    ("options", "runs", "skipped"),
    [
        ({}, ["01 05:00"], 4),
        ({"missed": "skip"}, [], 5),
        ({"missed": "all"}, [f"01 0{hour}:00" for hour in range(1, 6)], 0),
        ({"missed": "all", "max_late": "2h"}, ["01 04:00", "01 05:00"], 3),
        ({"max_late": "1m"}, [], 5),
        ({"missed": "skip", "max_late": "10m"}, ["01 05:00"], 4),
    ],
)
def test_after_a_suspend_every_time_is_run_or_recorded(
    app, clock_of, events, options, runs, skipped
):
    times = recorded(app, every="1h", **options)
    clock = clock_of(app)
    clock.forward("5h")
    assert times == runs
    assert sum(event.times for event in events(app, "job", "missed")) == skipped
    clock.forward("55m1s")
    assert times == [*runs, "01 06:00"]


def test_the_record_of_missed_times_spans_exactly_those(app, clock_of, events):
    recorded(app, every="1h")
    clock_of(app).forward("5h")
    [event] = events(app, "job", "missed")
    assert event.last_at - event.first_at == 3 * 3600 * 10**6
    assert "4h5m late" in event.detail


def test_catching_up_is_bounded(app, clock_of, events):
    times = recorded(app, every="1m", missed="all")
    clock_of(app, "2035-01-01T00:05:20Z").forward("1d")
    assert (len(times), times[-1]) == (100, "02 00:05")
    assert events(app, "job", "missed")[0].times == 1340


@pytest.mark.parametrize(("every", "late", "runs"), [("1h", 30, 1), ("1h", 70, 0), ("1m", 45, 0)])
def test_skip_forgives_a_restart_but_no_downtime(app, clock_of, every, late, runs):
    times = recorded(app, every=every, missed="skip")
    clock = clock_of(app, "2035-01-01T00:05:20Z")
    clock.set(app.schedules["job"].next_run + timedelta(seconds=late))
    assert len(times) == runs


@pytest.mark.parametrize("late", ["00:00:02", "00:10:00"])
def test_a_daily_job_that_is_late_still_runs_once(app, clock_of, late):
    times = recorded(app, fusee.daily())
    clock_of(app).set(f"2035-01-02T{late}Z")
    assert times == ["02 00:00"]


def test_a_backward_jump_repeats_no_time_of_a_cron_line(app, clock_of):
    times = recorded(app, cron="0 * * * *")
    clock = clock_of(app)
    clock.follow("job", "2035-01-01T03:30Z")
    for hour in range(5):
        clock.set(f"2035-01-01T0{hour}:00:01Z")
    assert times == ["01 01:00", "01 02:00", "01 03:00", "01 04:00"]


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("0 12 * * *", "2035-11-04", ["04 12:00"]),
        ("30 1 * * *", "2035-11-04", ["04 01:30"]),
        ("0 16 * * *", "2035-03-11", ["11 16:00"]),
        ("30 2 * * *", "2035-03-11", ["11 03:00"]),
        ("0 * * * *", "2035-11-04", 25),
        ("0 * * * *", "2035-03-11", 23),
    ],
)
def test_the_day_of_a_clock_change(app, clock_of, cron, day, expected):
    zone = "America/New_York"
    times = recorded(app, cron=cron, timezone=zone, zone=zone)
    clock_of(app, f"{day}T03:30Z").follow("job", f"{day[:-2]}{int(day[-2:]) + 1:02}T05:30Z")
    that_day = [time for time in times if time.startswith(day[-2:])]
    assert (len(that_day) if isinstance(expected, int) else that_day) == expected


def test_office_hours_give_ten_runs_a_weekday(app, clock_of):
    when = fusee.hourly().weekdays().timezone("America/Chicago").between("8:00", "17:00")
    times = recorded(app, when, zone="America/Chicago")
    clock_of(app, "2035-01-05T06:00Z").follow("job", "2035-01-09T06:00Z")
    assert times == [f"{day} {hour:02}:00" for day in ("05", "08") for hour in range(8, 18)]


def test_a_thursday_line_runs_on_thursday_and_two_day_fields_combine(app, clock_of):
    times = recorded(app, cron="0 9 2 * 4")
    clock_of(app).follow("job", "2035-01-12T00:00Z")
    assert times == ["02 09:00", "04 09:00", "11 09:00"]


def test_spread_moves_each_schedule_by_its_own_fixed_offset(app, clock_of):
    for name in "abc":
        app.schedule(every="1h", spread="4m", name=name)(lambda: None)
    clock = clock_of(app)
    first = [app.schedules[name].next_run for name in "abc"]
    assert len(set(first)) == 3 and all(time.hour == 1 and time.minute < 4 for time in first)
    assert clock.forward("1h") == 3
    assert [app.schedules[name].next_run - timedelta(hours=1) for name in "abc"] == first


def test_the_zone_of_the_first_node_is_kept(tmp_path, clock_of, monkeypatch):
    hours = []
    for zone in "Asia/Tokyo", "America/Chicago":
        monkeypatch.setattr("fusee.timing.zones.system_zone", lambda zone=zone: zone)
        app = fusee.App(tmp_path / "own.db")
        recorded(app, cron="0 12 * * *")
        clock_of(app)
        app.schedules["job"].off()
        app.schedules["job"].on()
        hours.append(app.schedules["job"].next_run.hour)
        app.close()
    assert hours == [3, 3]


def test_reboot_runs_once_a_boot_and_not_at_a_restart(local):
    shop = local.load("""
        @app.schedule(reboot=True)
        def warm(): note("warm")

        @app.schedule(every=0.1)
        def tick(): note("tick", os.environ["ROUND"])
    """)
    for round_, runs in ("a", 1), ("b", 1), ("c", 2):
        if round_ == "c":  # as it is after a boot: the last run lies before the machine's start
            sql = "UPDATE fusee_schedule SET booted = 1 WHERE name = 'warm'"
            shop.app.store.change(lambda change, sql=sql: change.db.execute(sql))
        node = local.start(env={"ROUND": round_})
        local.wait("tick", round_, count=2)
        local.wait("warm", count=runs)
        assert node.stop() == 0
        assert len(local.notes("warm")) == runs


def test_a_sleeping_node_notices_a_jump_of_the_clock(local):
    local.load("""
        import gc, threading
        from fusee.store.database import Database

        @app.schedule(every="365d")
        def yearly(): note("ran")

        def jump():  # it wakes nobody, as a real jump does not
            hold("jump")
            gc.unfreeze()
            for database in [one for one in gc.get_objects() if type(one) is Database]:
                database.advance_clock(800 * 86400 * 10**6)

        def main():
            threading.Thread(target=jump, daemon=True).start()
            app.run()
    """)
    node = local.spawn([sys.executable, "-c", f"import {local.name} as m; m.main()"])
    node.logged("is ready", timeout=60)
    local.release("jump")
    local.wait("ran")
    assert node.stop() == 0 and len(local.app.jobs()) == 1


def test_a_run_keeps_its_time_through_its_retries(app, clock_of):
    seen = []

    @app.schedule(cron="0 0 * * *", name="report", missed="all", retry=fusee.Fixed("1m", retries=1))
    def report():
        seen.append(fusee.current().due.day)
        raise OSError

    clock = clock_of(app)
    seen.clear()
    app.cancel_jobs(task="report")
    app.schedules["report"].on()
    clock.forward("2d")
    clock.forward("2m")
    app.retry_jobs("failed")
    app.drain()
    assert seen == [2, 3] * 3
