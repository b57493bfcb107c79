import pytest
from support.waiting import until

import fusee
from fusee.errors import UsageError


def test_a_loop_goes_on_while_there_is_work_and_then_pauses(app, clock_of):
    work, calls = [1, 2, 3], []

    @app.loop(idle="1m")
    def consume():
        calls.append(work.pop() if work else None)
        print("call", len(calls))
        return calls[-1]

    clock = clock_of(app)
    assert calls == [3, 2, 1, None]
    assert (clock.forward("50s"), clock.forward("11s"), len(calls)) == (0, 1, 5)
    [job] = app.jobs()
    assert b"".join(one.output for one in job.history).count(b"call") == 5
    assert app.schedules["consume"].status == "ON"


def test_a_loop_keeps_to_its_window_and_its_start(app, clock_of):
    calls = []

    @app.loop(idle="5h", between=("7:00", "19:00"), start="2035-01-02")
    def shift():
        calls.append(f"{fusee.current().due:%d %H}")

    clock = clock_of(app)
    for _ in range(62):
        clock.forward("1h2s")
    assert calls == ["02 07", "02 12", "02 17", "03 07", "03 12"]


def test_an_edit_reaches_a_loop_that_is_pausing(app, clock_of):
    app.loop(idle="1d", name="loop")(lambda: None)
    clock, schedule = clock_of(app), app.schedules["loop"]
    schedule.edit(idle="1m", workers=2)
    assert [clock.forward(span) for span in ("30s", "31s", "61s")] == [0, 2, 2]
    schedule.edit(every="1h", workers=None)
    assert [clock.forward(span) for span in ("30m", "31m")] == [0, 1]
    with pytest.raises(UsageError, match="A loop has no cron"):
        schedule.edit(cron="* * * * *")


def test_a_loop_changes_its_own_pause(app, clock_of):
    pauses = iter(["10m", "1h", "1d"])
    app.loop(idle="1m", name="loop")(lambda: fusee.current().schedule.edit(idle=next(pauses)))
    clock = clock_of(app)
    assert [clock.forward(span) for span in ("9m", "2m", "59m", "2m")] == [0, 1, 0, 1]


def test_a_failing_loop_backs_off_and_on_ends_the_wait(app, clock_of):
    divisor = [0]
    app.loop(idle="5s", name="loop")(lambda: 0 / divisor[0])
    clock, schedule = clock_of(app), app.schedules["loop"]
    assert schedule.status == "ERROR"
    assert 3 <= sum(clock.forward("6s") for _ in range(20)) <= 6
    divisor[0] = 1
    schedule.on()
    assert (clock.forward(0), schedule.status) == (1, "ON")


def test_workers_that_fail_together_back_off_as_one(app, clock_of):
    app.loop(idle="1s", workers=8, name="loop")(lambda: 0 / 0)
    clock = clock_of(app)
    assert [clock.forward(span) for span in ("2s", "5s", "7s")] == [8, 0, 8]


def test_a_halt_ends_all_of_a_loops_workers(app, clock_of):
    calls = []

    @app.loop(idle="1m", workers=3)
    def loop():
        calls.append(1)
        if len(calls) == 3:
            raise fusee.Halt("the key was revoked")

    clock = clock_of(app)
    assert (clock.forward("1h"), len(calls), app.schedules["loop"].status) == (0, 3, "ERROR")


@pytest.mark.long
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_workers_count_over_all_nodes_and_obey_the_switches(local, kind):
    pause = "time.sleep" if kind == "def" else "await asyncio.sleep"
    app = local.load(f"""
        @app.loop(workers=3, timeout=5)
        {kind} loop():
            note("call", fusee.current().id)
            {pause}(0.02)
            return True
    """).app
    schedule = app.schedules["loop"]

    def settled_at(count):
        until(lambda: sum(job.state not in ("done", "cancelled") for job in app.jobs()) == count)
        start = len(local.notes())
        until(lambda: len({note.words[1] for note in local.notes()[start:]}) == count)

    nodes = [local.start(), local.start()]
    settled_at(3)
    assert len(app.jobs()) == 3
    schedule.edit(workers=1)
    settled_at(1)
    schedule.off()
    settled_at(0)
    schedule.on()
    settled_at(1)
    assert [node.stop() for node in nodes] == [0, 0]
    assert not app.jobs("failed")
