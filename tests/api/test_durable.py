"""Durable functions, run with `drain`: steps, sleeps, signals, children and failure handlers."""

import asyncio
import dataclasses
from datetime import UTC, datetime, timedelta

import pydantic
import pytest

import fusee
from fusee.admin.listings import jobs
from fusee.model import limits
from fusee.testing import Sandbox

HOUR = 3_600_000_000


@dataclasses.dataclass
class Payment:
    id: int
    at: datetime


def statuses(job):
    return [(step.name, step.status) for step in job.steps]


def test_an_order_goes_through_every_kind_of_wait_in_one_attempt(app):
    done, seen = [], []

    def charge(order: int) -> Payment:
        done.append("charge")
        return Payment(order, datetime(2030, 1, 1, tzinfo=UTC))

    @app.task(name="label")
    def label(box: int) -> Payment:
        done.append(box)
        return Payment(box, datetime(2031, 1, 1, tzinfo=UTC))

    @app.task(name="fulfil", retry=0, at_most_once=True)
    def fulfil(order: int):
        job = fusee.current()
        seen.append((job.step("charge", charge, order), job.step("pair", lambda: (1, 2))))
        job.step("say", print, "charged")
        job.sleep("cool off", "2h")
        answer = job.wait_for(f"approved:{order}", timeout="7d")
        labels = job.run("labels", [label.step(box) for box in (1, 2, 3)])
        print("shipped")
        return [answer, [one.id for one in labels], job.run("last", label.step(9)).id, job.attempt]

    job = fulfil.using(expires="1h").enqueue(7)
    app.drain()
    assert (job.state, job.attempts) == ("scheduled", 1)
    assert timedelta(minutes=119) < job.due - datetime.now(UTC) <= timedelta(hours=2)
    app.store.advance_clock(2 * HOUR)
    app.drain()
    assert job.state == "blocked"
    assert [attempt.outcome for attempt in job.history] == ["waiting"]
    app.signal("approved:8", "another order")
    app.signal("approved:7", {"by": "ada"})
    app.drain()
    assert job.result(0) == [{"by": "ada"}, [1, 2, 3], 9, 1]
    assert done == ["charge", 1, 2, 3, 9]
    assert seen == [(Payment(7, datetime(2030, 1, 1, tzinfo=UTC)), [1, 2])] * 5
    assert [(step.name, step.kind) for step in job.steps][2:] == [
        ("say", "call"),
        ("cool off", "sleep"),
        ("approved:7", "signal"),
        ("labels", "children"),
        ("last", "children"),
    ]
    assert [child.parent for child in job.children] == [job] * 4
    [attempt] = job.history
    assert (attempt.outcome, attempt.output) == ("done", b"charged\nshipped\nshipped\n")
    assert attempt.finished - attempt.started >= timedelta(hours=2)


def test_a_retry_resumes_and_from_start_forgets(app):
    done, broken = [], [True]

    @app.task(name="work", retry=fusee.Fixed(0, retries=1))
    def work():
        job = fusee.current()
        job.step("first", done.append, "first")
        job.step("large", lambda: "x" * 5000)
        job.sleep("nap", "1h")
        job.step("second", lambda: done.append("second") or 1 / (not broken))

    job = work.enqueue()
    app.drain(skip_sleeps=True)
    assert (job.state, job.attempts, done) == ("failed", 2, ["first", "second", "second"])
    broken.clear()
    job.retry()
    app.drain()
    assert (job.state, done[3:]) == ("done", ["second"])
    job.retry(from_start=True)
    app.drain()
    assert (job.state, done[4:]) == ("scheduled", ["first"])
    job.reschedule("3h")
    app.store.advance_clock(2 * HOUR)
    assert app.drain() == 0
    job.retry()  # which wakes it
    app.drain()
    assert job.state == "done"


def test_a_job_takes_each_signal_since_its_enqueue_once_and_in_order(app):
    @app.task(name="collect")
    def collect():
        job = fusee.current()
        taken = [job.wait_for("vote"), job.wait_for(["stop", "vote"]), job.wait_for("vote")]
        try:
            job.wait_for("vote", timeout="1h")
        except fusee.SignalTimeout:
            taken.append("timeout")
        return [*taken, job.wait_for(["vote", "stop"])]

    app.signal("vote", "too old")
    first = collect.enqueue()
    app.signal("vote", 1)
    second = collect.enqueue()
    app.drain()
    for vote in 2, 3:
        app.signal("vote", vote)
    app.drain()
    app.signal("vote", 4)  # in time, though no node runs until the timeout has passed
    app.store.advance_clock(2 * HOUR)
    app.drain()
    assert statuses(second)[-1] == ("vote", "waiting")
    app.store.advance_clock(2 * HOUR)
    app.signal("vote", "late")
    app.drain()
    assert first.result(0) == [1, ["vote", 2], 3, ["vote", "late"]]
    assert second.result(0) == [2, ["vote", 3], 4, "timeout", ["vote", "late"]]


def test_a_failed_child_fails_the_step_once_all_have_ended(app):
    done, handled, broken = [], [], [True]

    @app.task(name="part", retry=0)
    def part(number: int) -> int:
        done.append(number)
        return 1 // (number != 1 or not broken) * number

    @app.task(name="whole")
    def whole():
        job = fusee.current()
        with pytest.raises(fusee.JobFailed, match=r"\(part\) failed: ZeroDivisionError"):
            job.run("caught", part.step(1))
        return job.run("none", []) + job.run("parts", (part.step(n) for n in (1, 2)))

    @whole.on_failure(name="undo")
    def undo(job: fusee.Job):
        handled.append((job.id, job.error.splitlines()[0]))

    job = whole.enqueue()
    app.drain()
    assert (job.state, job.attempts, done) == ("failed", 1, [1, 1, 2])
    [(failed, error)] = handled
    assert failed == job.id
    assert "(1 of 2 did not succeed): ZeroDivisionError" in error
    broken.clear()
    job.retry()
    app.drain()
    assert (job.result(0), done[3:], len(job.children), len(handled)) == ([1, 2], [1], 3, 1)


def test_a_cancel_reaches_all_descendants_and_a_retry_brings_them_back(app):
    @app.task(name="nest")
    def nest(depth: int):
        job = fusee.current()
        return job.run("down", nest.step(depth - 1)) if depth else job.wait_for("go")

    job = nest.enqueue(2)
    app.drain()
    job.cancel()
    assert [one.state for one in app.jobs()] == ["cancelled"] * 3
    assert statuses(job) == [("down", "dropped")]
    app.signal("go", "kept")
    assert app.drain() == 0
    job.retry()
    app.drain()
    assert (job.result(0), len(app.jobs())) == ("kept", 3)


def test_a_waiting_job_keeps_its_unique_key_and_frees_its_limit(app):
    @app.task(name="hold", limit=1, unique=True)
    def hold(name: str):
        return fusee.current().wait_for(name)

    first, second = hold.enqueue("a"), hold.enqueue("b")
    app.drain()
    assert statuses(second) == [("b", "waiting")]
    assert hold.enqueue("a") == first
    app.drain(signals={"b": 2, "a": 1})
    assert (first.result(0), second.result(0)) == (1, 2)


def test_a_later_duplicate_does_not_replace_a_job_that_is_halfway(app):
    order = []

    @app.task(name="sync", unique=True, unique_until="started")
    def sync():
        job = fusee.current()
        job.step("begin", order.append, f"begin {job.id}")
        job.sleep("nap", "1h")
        job.step("end", order.append, f"end {job.id}")

    first = sync.enqueue()
    app.drain()
    second = sync.enqueue()
    app.drain()
    assert (first.state, second.state) == ("scheduled", "blocked")
    app.drain(skip_sleeps=True)
    assert order == [f"{word} {job.id}" for job in (first, second) for word in ("begin", "end")]


@pytest.mark.parametrize("overlap", ["skip", "wait"])
def test_a_waiting_run_is_not_overlapped(app, overlap):
    began = []

    @app.schedule(every="1h", name="nightly", overlap=overlap, max_late="30m")
    def nightly():
        job = fusee.current()
        job.step("begin", began.append, job.id)
        job.wait_for("go")

    app.drain()
    for _ in range(3):
        app.store.advance_clock(HOUR)
        app.drain(schedules=True)
        app.schedules["nightly"].trigger()
        app.drain()
    assert len(began) == 1
    app.signal("go")
    app.drain()
    assert app.job(began[0]).state == "done"
    assert len(began) == (2 if overlap == "wait" else 1)
    app.schedules["nightly"].trigger()
    app.drain()
    app.schedules["nightly"].stop()
    assert app.jobs("blocked") == []


def test_stop_at_ends_a_waiting_run(lite):
    in_an_hour = f"{datetime.now(UTC) + timedelta(hours=1):%H:%M}"
    lite.schedule(cron="0 0 1 1 *", name="crawl", stop_at=in_an_hour, timezone="UTC")(
        lambda: fusee.current().wait_for("never")
    )
    lite.drain()
    run = lite.schedules["crawl"].trigger()
    lite.drain()
    lite.store.advance_clock(2 * HOUR)
    lite.drain()
    assert (run.state, run.error) == ("cancelled", "stopped: its schedule's stop_at has come")


def test_a_deploy_may_add_remove_and_reorder_steps(lite):
    done = []

    def before(job):
        job.step("a", done.append, "a")
        job.step("b", done.append, "b")
        job.sleep("removed", "1s")
        job.wait_for("yes")

    def after(job):
        for name in "new", "b":
            job.step(name, done.append, name)
        return job.wait_for(["yes", "no"])

    release = before
    work = lite.task(name="work")(lambda: release(fusee.current()))
    waiting = work.enqueue()
    lite.drain(skip_sleeps=True)
    sleeping = work.enqueue()
    lite.drain()
    release = after
    lite.signal("yes", 1)
    lite.drain(skip_sleeps=True)
    assert waiting.result(0) == sleeping.result(0) == ["yes", 1]
    assert done == ["a", "b", "a", "b", "new", "new"]


def test_a_result_that_no_longer_fits_names_its_step_and_is_kept(lite):
    def old() -> int:
        return 5

    def new() -> Payment:
        raise AssertionError("it has run before")

    @lite.task(name="work")
    def work():
        value = fusee.current().step("charge", function)
        fusee.current().sleep("nap", "1h")
        return value

    function, job = old, work.enqueue()
    lite.drain()
    function = new
    lite.drain(skip_sleeps=True)
    assert (job.state, job.attempts) == ("failed", 1)
    assert "result of the step 'charge' does not fit" in job.error
    function = old
    job.retry()
    lite.drain()
    assert job.result(0) == 5


class Login(pydantic.BaseModel):
    user: str = pydantic.Field(alias="userName")
    key: pydantic.SecretStr


def test_a_pydantic_result_comes_back_whole_from_a_step_and_from_a_child(lite):
    def log_in() -> Login:
        return Login(userName="ada", key="hunter22")

    child, seen = lite.task(name="child")(log_in), []

    @lite.task(name="work")
    def work():
        job = fusee.current()
        seen.append(job.step("own", log_in))
        seen.append(job.run("child", child.step()))

    job = work.enqueue()
    lite.drain()
    assert seen == [log_in()] * 3
    assert job.steps[0].result["key"] == "hunter22"
    assert "hunter22" not in str(jobs.get(lite.store, job.id))


def test_what_cannot_work_is_refused(lite, monkeypatch):
    monkeypatch.setattr(limits, "CHILDREN", 2)
    child = lite.task(name="child")(lambda: None)
    refusals = {
        "cannot be unique and also be a child": child.using(unique=True).step(),
        "has 3 children": [child.step()] * 3,
        "is no step of a task": [child],
    }
    for message, steps in refusals.items():
        run = lite.task(name=message, retry=0)(lambda s=steps: fusee.current().run("x", s))
        job = run.enqueue()
        lite.drain()
        assert message in job.error
        assert lite.jobs(task=child) == []
    with pytest.raises(fusee.ArgumentError, match="signal 'go' cannot be stored as JSON"):
        lite.signal("go", [float("nan")])
    with pytest.raises(fusee.UsageError, match="takes one argument"):
        child.on_failure(lambda: None)

    lite.loop(name="spin", retry=0)(lambda: fusee.current().step("x", int))
    lite.drain(schedules=True)
    assert "is a loop" in lite.jobs(task="spin")[0].error


def test_no_handler_swallows_a_wait(lite):
    done = []

    @lite.task(name="work")
    def work():
        job = fusee.current()
        try:
            job.sleep("first", "1h")
        except Exception:
            done.append("swallowed")
        finally:
            done.append("finally")
        try:
            job.wait_for("go")
        except BaseException:
            return "too early"
        return "end"

    job = work.enqueue()
    lite.drain()
    assert done == ["finally"]
    lite.drain(skip_sleeps=True)
    assert (job.state, done) == ("blocked", ["finally", "finally"])
    lite.drain(signals={"go": None})
    assert job.result(0) == "end"


def test_a_cancel_runs_the_failure_handler_of_a_job_that_has_steps_to_undo(app):
    undone = []

    @app.task(name="rent")
    def rent():
        fusee.current().step("create", int)
        fusee.current().sleep("lease", "30d")

    @rent.on_failure(name="undo")
    def undo(job):
        undone.append((job.id, job.state, job.steps[0].name))

    begun = rent.enqueue()
    app.drain()
    rent.enqueue()
    assert app.cancel_jobs(task=rent) == 2
    app.drain()
    assert undone == [(begun.id, "cancelled", "create")]


def test_a_clean_up_step_that_a_cancel_would_skip_is_refused_at_the_wait(lite):
    @lite.task(name="plain")
    def plain():
        try:
            fusee.current().sleep("lease", "30d")
        finally:
            fusee.current().step("delete", int)

    @lite.task(name="grouped")
    async def grouped():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fusee.current().asleep("lease", "30d"))
        finally:
            await fusee.current().astep("delete", int)

    jobs = plain.enqueue(), grouped.enqueue()
    lite.drain()
    for job in jobs:
        assert job.state == "failed"
        assert "'delete'" in job.error
        assert "on_failure" in job.error


def test_a_wait_that_would_release_a_lock_is_refused(lite, tmp_path):
    locks = {"local": fusee.lock(tmp_path / "stock"), "cluster": lite.lock("stock")}

    @lite.around_job
    def around_each_stretch(job):
        with fusee.lock(tmp_path / "hook"):
            yield

    @lite.task(name="work")
    def work(kind, is_inside):
        with locks[kind]:
            if is_inside:
                fusee.current().sleep("nap", "1h")
        fusee.current().sleep("nap", "1h")

    @lite.task(name="beside")
    async def beside():
        async def locked():
            async with locks["cluster"]:
                await asyncio.sleep(0.01)

        job = fusee.current()
        await asyncio.gather(job.astep("locked", locked), job.asleep("nap", "1h"))

    refused = [work.enqueue(kind, True) for kind in locks]
    allowed = [*(work.enqueue(kind, False) for kind in locks), beside.enqueue()]
    lite.drain()
    assert [job.state for job in refused + allowed] == ["failed"] * 2 + ["scheduled"] * 3
    assert all("stock" in job.error and job.steps == [] for job in refused)


def test_async_waits_let_the_steps_beside_them_finish(lite):
    done = []

    async def slow(name: str) -> str:
        done.append(name)
        await asyncio.sleep(0.01)
        return name

    @lite.task(name="work")
    async def work():
        job = fusee.current()

        async def branch():
            return [await job.astep("a", slow, "a"), await job.astep("b", lambda: slow("b"))]

        async with asyncio.TaskGroup() as group:
            tasks = [job.await_for("go"), branch(), job.asleep("nap", "1h")]
            tasks = [group.create_task(task) for task in tasks]
        return [task.result() for task in tasks] + [await job.arun("child", child.step())]

    child = lite.task(name="child")(lambda: "child")
    job = work.enqueue()
    lite.drain()
    assert sorted(statuses(job)) == [
        ("a", "done"),
        ("b", "done"),
        ("go", "waiting"),
        ("nap", "waiting"),
    ]
    lite.store.advance_clock(HOUR)
    lite.drain()
    assert (job.state, dict(statuses(job))["nap"]) == ("blocked", "done")
    asyncio.run(lite.asignal("go", 1))
    lite.drain()
    assert (job.result(0), done) == ([1, ["a", "b"], None, "child"], ["a", "b"])


async def _async():
    pass


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda job: [job.step("x", int), job.step("x", int)], "'x' is used twice"),
        (lambda job: job.step("x", 5), "without calling it"),
        (lambda job: job.step("x", _async), "await job.astep"),
        (lambda job: job.step("x", object), "'x' has run, but is not stored"),
        (lambda job: job.step("x", lambda: "x" * limits.PAYLOAD), "the limit is 1,000,000"),
        (lambda job: job.step("x", job.sleep, "y", 1), "Wait between steps"),
        (lambda job: [job.step(f"s{n}", int) for n in range(9)], "'s5' was not started"),
        (lambda job: job.wait_for("x", timeout=0), "SignalTimeout: No signal 'x' came"),
    ],
)
def test_a_mistake_that_no_retry_would_mend_fails_at_once(lite, monkeypatch, use, message):
    monkeypatch.setattr(limits, "STEPS", 5)
    job = lite.task(name="work")(lambda: use(fusee.current())).enqueue()
    lite.drain()
    assert (job.state, job.attempts) == ("failed", 1)
    assert message in job.error


def test_a_job_that_has_failed_once_and_now_waits_is_not_retrying():
    app = fusee.App()

    @app.task(name="work", retry=fusee.Fixed(0))
    def work():
        job = fusee.current()
        job.step("flaky", lambda: 1 / (job.attempt - 1))
        job.sleep("nap", "1d")

    with Sandbox(app) as sandbox:
        job = work.enqueue()
        sandbox.drain(check=True)
        assert (job.state, job.attempts, app.jobs(retrying=True)) == ("scheduled", 2, [])


def test_a_week_passes_in_a_sandbox():
    app = fusee.App()

    @app.task(name="trial")
    def trial():
        job = fusee.current()
        for day in range(3):
            job.sleep(f"day {day}", "1d")
        return job.wait_for("paid", timeout="4d")

    with Sandbox(app) as sandbox:
        paid = trial.enqueue()
        sandbox.run_for("5d")
        assert sandbox.signal("paid", 30) == 1
        lapsed = trial.enqueue()
        sandbox.run_for("8d")
        assert (paid.result(0), lapsed.state) == (30, "failed")
        lapsed.retry()  # which waits anew
        sandbox.drain(signals={"paid": 31})
        assert lapsed.result(0) == 31
