"""Runs that meet, and nodes that share the schedules."""

import itertools
import os

import pytest
from support.waiting import until

from fusee.model.states import WaitReason

EVERY_POLICY = """
    def work():
        job = fusee.current()
        note(job.task, "start", job.id, job.due.timestamp())
        try:
            hold("go")
        finally:
            note(job.task, "end", job.id)

    for policy in "skip", "wait", "replace":
        app.schedule(every=0.3, name=policy, overlap=policy)(work)
    app.schedule(every=0.3, name="allow", overlap="allow", limit=3)(work)
    for name in "ab":
        app.schedule(every=0.3, name=name, group="pair")(work)
"""


def most_at_once(project, *names):
    steps = [1 if n.words[1] == "start" else -1 for n in project.notes() if n.words[0] in names]
    return max(itertools.accumulate(steps))


def test_every_overlap_policy(project, events):
    app = project.load(EVERY_POLICY).app
    node = project.start(workers=1)  # a due schedule gets a process even when the pool is full
    project.wait("replace", "start", count=3)
    project.wait("allow", "start", count=3)
    for name in "skip", "wait":
        until(lambda name=name: sum(event.times for event in events(app, name, "overlap")) >= 3)
    [first] = project.wait("skip", "start")
    assert f"job {first.words[2]} is still running" in app.schedules["skip"].reason
    assert len(events(app, "skip", "overlap")) == 1
    assert sorted(job.state for job in app.jobs(task="wait")) == ["blocked", "running"]
    assert "replaced" in app.jobs("cancelled", "replace")[0].error
    project.release("go")
    for name in "skip", "wait", "a", "b":
        project.wait(name, "end", count=2)
    assert node.stop() == 0
    groups = [("skip",), ("wait",), ("replace",), ("a", "b"), ("allow",)]
    assert [most_at_once(project, *names) for names in groups] == [1, 1, 1, 1, 3]
    # Each time between its first and its last was either made into a job or recorded.
    dues = [job.due.timestamp() for job in app.jobs(task="skip")]
    skips = [*events(app, "skip", "overlap"), *events(app, "skip", "missed")]
    times = dues + [moment / 1e6 for event in skips for moment in (event.first_at, event.last_at)]
    slots = round((max(times) - min(times)) / 0.3) + 1
    assert len(dues) + sum(event.times for event in skips) == slots


EVERY_SLOT = """
    @app.schedule(every=0.2, overlap="allow", missed="all")
    def job(): note("due", round(fusee.current().due.timestamp() * 5))
"""


def assert_each_once(project):
    slots = sorted(note.words[1] for note in project.notes("due"))
    assert len(slots) > 4 and slots == list(range(slots[0], slots[-1] + 1))


def test_four_nodes_make_one_run_for_each_time(project):
    project.load(EVERY_SLOT)
    nodes = [project.start(ready=False) for _ in range(4)]
    for node in nodes:
        node.logged("is ready", timeout=60)
    project.wait("due", count=len(project.notes("due")) + 6)
    project.app.schedules["job"].off()
    until(lambda: all(job.state == "done" for job in project.app.jobs()))
    assert_each_once(project)


@pytest.mark.long
def test_ticks_that_overlap_or_leave_a_gap_run_each_time_once(local):
    local.load(EVERY_SLOT)
    ticks = [local.start(duration=1.5), local.start(duration=1.5)]
    assert [tick.wait() for tick in ticks] == [0, 0]
    assert local.start(duration=0.5).wait() == 0
    local.app.drain()
    assert_each_once(local)


def test_a_tick_lets_its_job_finish_and_the_next_one_starts_no_second_copy(local, events):
    local.load("""
        @app.schedule(every=0.2)
        def job():
            note("start")
            hold("go")
    """)
    first = local.start(duration=1)
    local.wait("start")
    assert local.start(duration=1.5).wait() == 0
    assert first.process.poll() is None and events(local.app, "job", "overlap")
    local.release("go")
    assert first.wait() == 0
    assert [job.state for job in local.app.jobs()] == ["done"]


@pytest.mark.skipif(os.name == "nt", reason="uses /bin/sh")
def test_a_trigger_runs_in_the_same_surroundings_as_a_scheduled_run(local, clock_of):
    (local.folder / "work").mkdir()
    app = local.load("""
        app.command("job", 'echo "$PWD $MODE 100% $0"', every="1h", cwd="work", env={"MODE": "x"})
        app.command("lost", ["no-such-program"], every="1h", env={"PATH": "/nowhere"})
    """).app
    clock_of(app).forward("1h")
    app.schedules["job"].trigger()
    app.drain()
    outputs = [job.history[0].output.decode() for job in app.jobs(task="job")]
    assert outputs == [f"{(local.folder / 'work').resolve()} x 100% /bin/sh\n"] * 2
    assert "no program 'no-such-program' (PATH is /nowhere" in app.schedules["lost"].reason


@pytest.mark.parametrize(
    ("before", "edit"),
    [({}, {"group": "db"}), ({"overlap": "allow"}, {"overlap": "skip"})],
    ids=["joins a group", "stops allowing"],
)
def test_an_edit_starts_no_run_beside_the_one_that_is_under_way(project, before, edit):
    shop = project.load(f"""
        @app.schedule(cron="0 0 1 1 *", name="work", **{before!r})
        def work():
            note("work", "start")
            hold("go")
            note("work", "end")
    """)
    project.start(workers=2)
    schedule = shop.app.schedules["work"]
    first = schedule.trigger()
    project.wait("work", "start")
    schedule.edit(**edit)
    assert schedule.trigger() == first
    schedule.edit(overlap="wait")
    second = schedule.trigger()
    until(lambda: second.state == "blocked")
    project.release("go")
    second.result(20)
    assert most_at_once(project, "work") == 1


def test_a_run_that_waits_goes_at_once_when_an_edit_allows_it(project):
    shop = project.load("""
        @app.schedule(cron="0 0 1 1 *", name="work", overlap="wait")
        def work():
            note("start")
            hold("go")
    """)
    project.start(workers=2)
    schedule = shop.app.schedules["work"]
    schedule.trigger()
    project.wait("start")
    assert schedule.trigger().state == "blocked"
    schedule.edit(overlap="allow")
    project.wait("start", count=2)


def test_runs_that_are_retried_by_hand_obey_an_edit_and_all_get_their_turn(project):
    app = project.load("""
        @app.schedule(cron="0 0 1 1 *", name="work", on_error="continue")
        def work():
            assert released("mended")
    """).app
    schedule, jobs = app.schedules["work"], []
    for _ in range(3):
        jobs.append(schedule.trigger())
        app.drain()
    schedule.edit(group="db")
    project.release("mended")
    app.retry_jobs()
    assert [job.state for job in jobs] == ["blocked"] * 3
    app.drain()
    assert [job.state for job in jobs] == ["done"] * 3


def test_runs_that_may_overlap_each_other_still_keep_to_their_group(local):
    app = local.load().app
    app.task(name="step", queue="held")(lambda: None)
    # A pipeline's run is under way for as long as the queue of its step is paused.
    app.pipeline("many", ["step"], cron="@yearly", group="db", overlap="allow")
    app.pipeline("single", ["step"], cron="@yearly", group="db")

    def trigger(name):
        job = app.schedules[name].trigger()
        app.drain()
        return job.id

    def reasons(*ids):
        sql = "SELECT wait_reason FROM fusee_job WHERE id IN ? ORDER BY id"
        return app.store.read(lambda db: db.column(sql, list(ids)))

    under_way, waiting = WaitReason.CHILDREN, WaitReason.RESOURCE
    app.pause("held")
    assert reasons(trigger("single"), trigger("many")) == [under_way, waiting]
    app.resume("held")
    app.drain()
    app.pause("held")
    runs = [trigger(name) for name in ("many", "many", "single", "many")]
    assert reasons(*runs) == [under_way, under_way, waiting, waiting]
    app.resume("held")
    app.drain()
    assert reasons(*runs) == []
