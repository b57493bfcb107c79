"""Cancelling, expiry, pausing, choosing what is retried, and doing so to many jobs."""

from datetime import UTC, datetime, timedelta

import pytest
from support.project import alive
from support.waiting import until

import fusee
from fusee.errors import UsageError
from fusee.store.queries import outlook
from fusee.timing import moments

HOUR = 3_600_000_000


def test_a_job_can_be_cancelled_in_each_way_that_it_waits(app):
    work = app.task(name="work")(lambda: None)
    slow = work.using(rate="1/h")
    first, blocked = slow.enqueue(), slow.enqueue()
    app.drain()
    ready, scheduled = work.enqueue(), work.using(delay="1m").enqueue()
    jobs = [work.using(after=ready).enqueue(), blocked, ready, scheduled]
    assert [job.cancel() for job in [*jobs, first, ready]] == [True] * 4 + [False] * 2
    app.store.advance_clock(2 * HOUR)
    assert (app.drain(), {job.state for job in jobs}) == (0, {"cancelled"})
    with pytest.raises(fusee.JobFailed, match="was cancelled"):
        ready.result()


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_running_job_of_any_kind_is_ended_with_its_children_and_can_be_retried(project):
    shop = project.load("""
        SLEEP = [sys.executable, "-S", "-c", "import time; time.sleep(100)"]

        @app.task
        def plain():
            try:
                note("pid", subprocess.Popen(SLEEP).pid)
                hold("go")
            finally:
                note("tidied")

        @app.task
        async def awaits():
            try:
                note("pid", (await asyncio.create_subprocess_exec(*SLEEP)).pid)
                await asyncio.sleep(100)
            finally:
                note("tidied")

        @app.task(grace="30s")
        def watches():
            job = fusee.current()
            note("pid", 0, job.stopping)
            while not job.stopping:
                time.sleep(0.01)
            note("tidied")

        command = app.command(
            "command",
            [sys.executable, "-Suc", "import os, time; print(os.getpid()); time.sleep(100)"],
        )
    """)
    project.start(workers=4)
    jobs = [task.enqueue() for task in (shop.plain, shop.awaits, shop.watches, shop.command)]
    pids = [note.words[1] for note in project.wait("pid", count=3) if note.words[1]]
    pids.append(int(until(lambda: b"".join(a.output for a in jobs[3].history))))
    assert all(job.cancel() for job in jobs)
    until(lambda: {job.state for job in jobs} == {"cancelled"})
    assert not any(map(alive, pids)) and len(project.notes("tidied")) == 3
    assert {(job.attempts, job.error) for job in jobs} == {(1, "cancelled by an operator")}
    project.release("go")
    assert jobs[0].retry().result("20s") is None


def test_a_job_expires_wherever_it_waits(app):
    def fail():
        raise OSError("down")

    work, flaky = app.task(name="work")(lambda: None), app.task(retry=fusee.Fixed("2h"))(fail)
    app.pause("paused")
    soon = work.using(expires=datetime.now(UTC) + timedelta(minutes=30))
    in_time, retried = soon.using(rate="1/d").enqueue(), flaky.using(expires="1h").enqueue()
    ways = [{"rate": "1/d"}, {"queue": "paused"}, {"delay": "2h"}]
    late = [soon.using(**way).enqueue() for way in ways]
    follower = work.using(after=late[0]).enqueue()
    app.drain()
    assert (in_time.state, retried.state) == ("done", "cancelled") and "down" in retried.error
    app.store.advance_clock(HOUR)
    assert (app.drain(), follower.state) == (0, "cancelled")
    assert {(job.state, job.error) for job in late} == {
        ("cancelled", "expired before it could run")
    }


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_paused_queue_finishes_what_runs_and_starts_nothing_until_resumed(project):
    shop = project.load("""
        @app.task(queue="mail")
        def send(n):
            note(n)
            hold("go")
    """)
    project.start(workers=2)
    running = shop.send.enqueue(1)
    project.wait(1)
    project.app.pause("mail")
    parked = shop.send.enqueue(2)
    project.release("go")
    running.result("20s")
    shop.send.using(queue="other").enqueue(3).result("20s")
    assert parked.state == "ready"
    project.app.resume("mail")
    parked.result("20s")


def test_only_the_chosen_exceptions_are_retried(lite):
    @lite.task(retry_on=(OSError, KeyError))
    def fetch(kind):
        raise {"net": ConnectionError, "bug": TypeError}[kind]

    net, bug = fetch.enqueue("net"), fetch.enqueue("bug")
    lite.drain()
    assert (net.state, bug.state, bug.attempts) == ("scheduled", "failed", 1)
    assert lite.jobs(retrying=True) == [net]
    with pytest.raises(fusee.UsageError, match="give an exception class"):
        lite.task(name="other", retry_on="OSError")(print)


def test_a_waiting_job_can_be_given_another_time(lite):
    job = lite.task(name="work")(lambda: None).enqueue()
    job.reschedule("1h")
    assert (lite.drain(), job.state) == (0, "scheduled")
    job.reschedule(datetime.now(UTC))
    assert lite.drain() == 1
    with pytest.raises(fusee.UsageError, match="only a waiting job"):
        job.reschedule("1h")


def test_the_present_moment_is_never_in_the_store_s_future(app):
    """SQLite's own clock, which stops at milliseconds, would leave such a job for later."""
    app.task(name="work")(lambda: None).enqueue()
    for _ in range(50):
        moment = moments.now()
        assert app.store.read(lambda db: outlook.look(db, app.name, [0])).is_due(moment)
        moment = moments.now()
        assert app.store.read(lambda db: db.now()) >= moment


def test_a_filter_cancels_and_retries_its_jobs_and_no_others(app):
    mail = app.task(name="mail", retry=0)(lambda n: 1 / 0)
    other = app.task(name="other", retry=fusee.Fixed("1h"))(lambda: 1 / 0)
    failed, retrying = mail.enqueue(0), other.enqueue()
    app.drain()
    mail.using(delay="1h").enqueue_many({"n": n} for n in range(600))
    flow = app.chain(*[mail.step(n) for n in range(3)])
    kept = mail.using(queue="vip").enqueue(1)
    assert app.cancel_jobs(task=mail, queue="default") == 603
    assert (kept.state, retrying.state) == ("ready", "scheduled")
    assert (app.retry_jobs(), failed.state) == (1, "ready")
    assert (app.retry_jobs(retrying=True), retrying.state) == (1, "ready")
    assert app.retry_jobs("cancelled", "mail") == 603
    assert [job.state for job in flow] == ["ready", "blocked", "blocked"]
    for mistake in (
        lambda: app.cancel_jobs("done"),
        lambda: app.retry_jobs("running"),
        app.cancel_jobs,
    ):
        with pytest.raises(fusee.UsageError):
            mistake()


def test_progress_that_is_no_finite_number_counts_as_unknown(app):
    @app.task
    def report(done, total):
        fusee.current().progress(float(done), float(total))

    jobs = [report.enqueue("nan", "1"), report.enqueue("1", "inf")]
    app.drain()
    assert [(job.state, job.progress) for job in jobs] == [("done", None), ("done", (1, None))]


def test_a_row_that_has_no_key_fails_its_poll_only_after_the_others_are_in(lite):
    seen = []

    @lite.poll(lambda: [{"id": 1}, {}, {"id": 2}], unique=lambda row: row["id"], every="1h")
    def handle(row):
        seen.append(row["id"])

    lite.drain(schedules=True)
    assert seen == [1, 2] and "KeyError" in lite.jobs("failed")[0].error


@pytest.mark.parametrize(
    ("option", "call"),
    [
        ("limit", lambda app: app.jobs(limit=-1)),
        ("limit", lambda app: app.jobs(limit="1")),
        ("task", lambda app: app.jobs(task=print)),
        ("queue", lambda app: app.cancel_jobs(queue=5)),
        ("queues", lambda app: app.drain(queues=5)),
        ("notify", lambda app: fusee.App(notify=5)),
        ("always run by a shell", lambda app: app.command("list", "ls", shell=True)),
        ("alias", lambda app: app.task(name="work", aliases=5)(lambda: None)),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_by_name(lite, option, call):
    with pytest.raises(UsageError, match=option):
        call(lite)


def test_a_job_by_name_may_have_keyword_arguments_alone(lite):
    job = lite.enqueue("work", None, {"x": 1})
    assert (job.args, job.kwargs) == ([], {"x": 1})


def test_a_schedule_is_edited_with_a_fluent_value_and_a_plain_task_is_none(lite):
    lite.command("timed", "true", every="7s")
    lite.command("plain", "true")
    (schedule := lite.schedules["timed"]).edit(fusee.hourly(), timezone="UTC")
    assert (schedule.next_run.minute, schedule.next_run.second) == (0, 0)
    with pytest.raises(UsageError, match="hooks are code"):
        schedule.edit(fusee.hourly().when(bool))
    with pytest.raises(KeyError, match="a task with no schedule"):
        lite.schedules["plain"]
