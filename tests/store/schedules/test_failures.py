"""What a failing run does to its schedule; conditions, hooks and class tasks."""

import logging
import sys
from itertools import pairwise

import pytest

import fusee
from fusee.errors import UsageError


def failing(app, error=RuntimeError, **options):
    state = {"fails": True, "runs": 0}

    @app.schedule(name="job", **{"every": "10s"} | options)
    def job():
        state["runs"] += 1
        if state["fails"]:
            raise error("the feed is down")

    return state


def test_backoff_skips_times_for_a_growing_wait_until_a_run_succeeds(app, clock_of, events):
    state, started = failing(app), []
    clock = clock_of(app, "2035-01-01T00:00:01Z")
    for second in range(10, 150, 10):
        started += [second] * clock.set(f"2035-01-01T00:{second // 60:02}:{second % 60:02}.1Z")
    assert started[:2] == [10, 20] and len(started) in (5, 6)
    gaps = [b - a for a, b in pairwise(started)]
    assert gaps == sorted(gaps) and gaps[-1] >= 30
    assert sum(event.times for event in events(app, "job", "backoff")) == 14 - len(started)
    schedule = app.schedules["job"]
    assert schedule.status == "ERROR" and "the feed is down" in schedule.reason
    state["fails"] = False
    clock.forward("10m")
    assert (schedule.status, schedule.reason) == ("ON", None)
    assert len(events(app, "job", "recovered")) == 1


def test_backoff_is_ten_minutes_at_most(app, clock_of):
    state = failing(app)
    clock = clock_of(app)
    for _ in range(15):
        clock.forward("10m11s")
    assert state["runs"] == 15


def test_continue_runs_every_time_and_shows_error(app, clock_of):
    state = failing(app, on_error="continue", every="1m")
    clock_of(app).follow("job", "2035-01-01T00:15:30Z")
    assert (state["runs"], app.schedules["job"].status) == (10, "ERROR")


@pytest.mark.parametrize(
    "options", [{"on_error": "halt"}, {"error": fusee.Halt}, {"error": fusee.Halt, "retry": 3}]
)
def test_a_halt_holds_until_on(app, clock_of, options):
    state = failing(app, **options)
    clock, schedule = clock_of(app), app.schedules["job"]
    clock.forward("1m")
    clock.forward("1d")
    assert (state["runs"], schedule.status, schedule.next_run) == (1, "ERROR", None)
    assert schedule.reason.startswith("halted") and "the feed is down" in schedule.reason
    state["fails"] = False
    schedule.trigger()
    app.drain()
    assert (state["runs"], schedule.status) == (2, "ERROR")
    schedule.on()
    assert (schedule.status, clock.forward("10s")) == ("ON", 1)


def test_a_halt_also_ends_the_catching_up(app, clock_of):
    state = failing(app, fusee.Halt, missed="all")
    clock_of(app).forward("5m")
    assert state["runs"] == 1
    assert all("halted" in job.error for job in app.jobs("cancelled")) and app.jobs("cancelled")


def test_a_run_fails_only_when_its_retries_are_used_up(app, clock_of):
    state = failing(app, every="1h", retry=fusee.Fixed("1m", retries=1), on_error="halt")
    clock, schedule = clock_of(app), app.schedules["job"]
    clock.forward("1h")
    assert schedule.status == "ON"
    clock.forward("2m")
    assert (state["runs"], schedule.status) == (2, "ERROR")


@pytest.mark.parametrize(("code", "halts"), [(3, True), (1, False)])
def test_a_commands_halt_exit(app, clock_of, code, halts):
    app.command(
        "job", [sys.executable, "-S", "-c", f"raise SystemExit({code})"], every="1h", halt_exit=3
    )
    clock_of(app).forward("1h")
    schedule = app.schedules["job"]
    assert (schedule.status, schedule.next_run is None) == ("ERROR", halts)
    assert f"code {code}" in schedule.reason


@pytest.mark.parametrize(("verdict", "runs"), [(True, 2), (None, 2), (False, 1)])
def test_a_class_tasks_false_halts_it(app, clock_of, verdict, runs):
    @app.schedule(every="1h", description="Fetches the orders")
    class Fetch:
        def run(self, job):
            job.heartbeat("page 3")
            return verdict

    clock = clock_of(app)
    assert clock.forward("1h") + clock.forward("1h") == runs
    schedule = app.schedules["Fetch"]
    assert schedule.status == ("ON" if runs == 2 else "ERROR")
    assert schedule.description == "Fetches the orders" and schedule.heartbeat and schedule.last_run


def test_a_functions_false_is_only_its_result(app, clock_of):
    app.schedule(every="1h", name="job")(lambda: False)
    clock_of(app).forward("1h")
    assert (app.schedules["job"].status, app.jobs()[0].result()) == ("ON", False)


def test_conditions_skip_a_run_and_say_so(app, clock_of, events):
    state, calls = {"open": False, "holiday": False}, []

    def is_open():
        return state["open"]

    when = fusee.hourly().when(is_open).skip(lambda job: state["holiday"])
    app.schedule(when.before(lambda: calls.append("hook")), name="job")(lambda: calls.append("run"))
    clock = clock_of(app)
    for change in {}, {"open": True, "holiday": True}, {"holiday": False}:
        state |= change
        clock.forward("1h")
    assert calls == ["hook", "run"]
    first, _ = events(app, "job", "condition")
    assert "is_open was false" in first.detail


@pytest.mark.parametrize("is_async", [False, True])
def test_hooks_run_in_order_and_a_failure_hook_gets_the_error(app, clock_of, is_async):
    calls, results = [], iter([1, 0])
    when = (
        fusee.hourly()
        .after(lambda: calls.append("after"))
        .on_failure(lambda error: calls.append(type(error)))
        .on_success(lambda job: calls.append(job.attempt))
        .before(lambda: calls.append("before"))
    )

    async def divide():
        return 1 / next(results)

    app.schedule(when, name="job")(divide if is_async else lambda: 1 / next(results))
    clock = clock_of(app)
    clock.forward("1h")
    clock.forward("1h")
    assert calls == ["before", 1, "after", "before", ZeroDivisionError, "after"]


def test_each_attempt_keeps_its_own_output(app):
    @app.task(retry=1)
    def talk():
        job = fusee.current()
        print("printed", job.attempt)
        print("no line end", end="", file=sys.stderr)
        logging.getLogger("shop").warning("logged %d", job.attempt)
        job.log("told")
        job.progress(job.attempt, 2)
        assert job.attempt == 2

    job = talk.enqueue()
    app.drain()
    for number, attempt in enumerate(job.history, 1):
        text = attempt.output.decode()
        words = (f"printed {number}\n", f"logged {number}\n", "told\n", "no line end")
        assert [text.count(word) for word in words] == [1] * 4
        assert attempt.progress == (number, 2)
    assert (job.state, number) == ("done", 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "No time was given"),
        ({"every": "1h", "cron": "* * * * *"}, "Both cron and every"),
        ({"cron": "0 0 30 2 *"}, "never"),
        ({"every": "1h", "overlap": "wiat"}, "Did you mean 'wait'"),
        ({"every": "1h", "on_eror": "halt"}, "Did you mean 'on_error'"),
        ({"reboot": True, "between": "8-9"}, "has no between"),
    ],
)
def test_a_wrong_declaration_is_refused_where_it_is_written(app, options, words):
    with pytest.raises(UsageError, match=words):
        app.schedule(name="job", **options)(lambda: None)


@pytest.mark.parametrize(
    "setup",
    [
        "pass",
        "logging.basicConfig(level='INFO')",
        "logging.basicConfig(level='INFO', filename='log')",
    ],
)
def test_a_log_line_reaches_its_own_job_once_however_logging_is_set_up(local, setup):
    shop = local.load(f"""
        import logging
        if os.path.samefile(os.getcwd(), HERE):  # in the node, and not in the test
            {setup}

        @app.task
        async def talk(name):
            print("hello", name)
            await asyncio.sleep(0.05)
            logging.getLogger("shop").info("bye %s", name)
    """)
    jobs = {name: shop.talk.enqueue(name) for name in "ab"}
    local.drain(workers=1)
    for name, job in jobs.items():
        first, second = job.history[0].output.decode().splitlines()
        assert first == f"hello {name}" and second.endswith(f"bye {name}")
