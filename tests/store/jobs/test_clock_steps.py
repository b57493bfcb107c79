"""After the clock steps back, a wait that was given as a duration lasts at most that long again."""

from datetime import UTC, datetime, timedelta

import pytest

from fusee.admin.explain import health

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")


def test_a_node_on_the_corrected_clock_keeps_the_pace_of_rates_and_intervals(project, clock_of):
    shop = project.load("""
        @app.task(rate="1/1s")
        def geocode():
            note("geocode")

        @app.schedule(every="1s")
        def tick():
            note("tick")
    """)
    clock_of(project).move(hours=1)
    shop.geocode.enqueue_many([{}] * 2)
    project.app.drain(schedules=True)
    ticks = len(project.notes("tick"))
    project.start(workers=2)
    project.wait("geocode", count=2)
    project.wait("tick", count=ticks + 2)


def test_each_kind_of_wait_lasts_at_most_its_own_length_again(project, clock_of):
    shop = project.load("""
        @app.task
        def plain(): ...

        @app.task(rate="1/5m")
        def rated(): ...

        @app.task(retry=fusee.Fixed("5m"))
        def flaky():
            assert released("later")

        @app.task
        def sleepy():
            if not released("later"):
                raise fusee.Snooze("5m")
    """)
    clock = clock_of(project)
    clock.move(hours=1)
    shop.rated.enqueue()
    jobs = {
        "delay": shop.plain.using(delay="5m").enqueue(),
        "rate": shop.rated.enqueue(),
        "retry": shop.flaky.enqueue(),
        "snooze": shop.sleepy.enqueue(),
    }
    project.app.drain()
    project.release("later")

    def done_after(**step):
        clock.move(**step)
        project.app.drain()
        return [kind for kind, job in jobs.items() if job.state == "done"]

    assert done_after(hours=-1) == []
    assert done_after(minutes=6) == list(jobs)


def test_an_interval_schedule_is_next_due_within_its_interval(project, clock_of):
    project.load("""
        @app.schedule(every="5m")
        def tick():
            note("tick")
    """)
    clock = clock_of(project)
    for time_of_day in "13:01", "13:06", "12:01":
        clock.set(time_of_day)
        project.app.drain(schedules=True)
    before = len(project.notes("tick"))
    clock.set("12:07")
    project.app.drain(schedules=True)
    assert len(project.notes("tick")) == before + 1


def test_a_job_for_a_set_time_still_waits_for_that_time(local, clock_of):
    shop = local.load("""
        @app.task
        def plain(): ...
    """)
    clock = clock_of(local)
    clock.move(hours=1)
    job = shop.plain.using(at=datetime.now(UTC) + timedelta(minutes=65)).enqueue()
    local.app.drain()
    for minutes, state in (-60, "scheduled"), (30, "scheduled"), (36, "done"):
        clock.move(minutes=minutes)
        local.app.drain()
        assert job.state == state


def test_one_step_back_after_another_does_not_lengthen_an_interval(project, clock_of):
    project.load("""
        @app.schedule(every="10m")
        def tick(): ...
    """)
    clock = clock_of(project)
    for time_of_day in "12:00:30", "11:53:30", "11:46:30", "11:39:30":
        clock.set(time_of_day)
        project.app.drain(schedules=True)
    next_run = project.app.schedules["tick"].next_run
    assert next_run == datetime(2035, 1, 1, 11, 50, tzinfo=UTC)


def test_nothing_waits_for_a_clock_that_was_far_ahead(project, clock_of):
    project.load("""
        @app.schedule(cron="0 * * * *", overdue="2h")
        def hourly():
            note("hourly")

        @app.schedule(cron="0 0 1 1 *", overdue="2h")
        def yearly(): ...
    """)
    app, clock = project.app, clock_of(project)
    clock.set("12:30")
    app.drain(schedules=True)
    clock.move(hours=24 * 800)
    app.drain(schedules=True)
    app.pause_all(until="10m")
    clock.set("12:35")
    app.drain(schedules=True)
    before = len(project.notes("hourly"))
    clock.set("13:00:01")
    app.drain(schedules=True)
    assert len(project.notes("hourly")) == before + 1
    assert app.schedules["yearly"].next_run == datetime(2036, 1, 1, tzinfo=UTC)
    clock.set("14:50")
    app.drain(schedules=True)
    assert "yearly is overdue" in str(health.check(app.store))
