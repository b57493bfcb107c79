"""Flow control where it meets children, secrets and commands."""

import os

import pytest

import fusee
from fusee.model.calls.masks import mask_of
from fusee.store.jobs.rules import ordering
from fusee.store.queries.problem_queries import blocked_without_cause


def test_a_grandchild_behind_its_grandparent_fails(app):
    @app.task(ordered="strict", key="account")
    def apply(account: str, *, is_first: bool) -> None:
        if is_first:
            fusee.current().run("between", between.step(account))

    @app.task
    def between(account: str) -> None:
        fusee.current().run("again", apply.step(account, is_first=False))

    job = apply.enqueue("ada", is_first=True)
    app.drain()
    assert job.state == "failed" and f"is ordered behind job {job.id} " in job.error


@pytest.mark.parametrize("child", ["uses", "scheduled"])
def test_a_child_that_needs_the_group_of_its_parent_fails(app, child):
    app.resource("disk", limit=1)
    tasks = {
        "uses": app.task(name="uses", uses=["disk"])(lambda: None),
        "scheduled": app.schedule(name="scheduled", cron="@yearly", group="disk")(lambda: None),
    }

    @app.schedule(cron="@yearly", group="disk")
    def nightly() -> None:
        fusee.current().run("child", tasks[child].step())

    app.drain()
    run = app.schedules["nightly"].trigger()
    app.drain()
    assert run.state == "failed" and "it needs a place in 'disk'" in run.error


def test_a_debounced_call_stays_secret_in_the_job_that_takes_its_arguments(app):
    charge = app.task(name="charge", debounce="1h")(lambda card="": None)
    job = charge.enqueue()
    charge.using(secret=["card"]).enqueue(card="4111")
    [options] = app.store.read(lambda db: db.column("SELECT options FROM fusee_job"))
    assert job.kwargs == {"card": "4111"} and mask_of(None, options).covers("card")


@pytest.mark.skipif(os.name != "posix", reason="runs sh")
def test_a_command_gives_its_result_to_its_parent_and_its_caller(app):
    count = app.command("count", """echo "$FUSEE_REPLY" '{"result": {"rows": 3}}'""")
    parent = app.task(name="parent")(lambda: fusee.current().run("count", count.step()))
    jobs = [count.enqueue(), parent.enqueue()]
    app.drain()
    assert [job.result() for job in jobs] == [{"rows": 3}] * 2


def test_a_retried_job_does_not_start_while_a_later_one_of_its_key_waits(app):
    seen, broken = [], {1}

    @app.task(ordered=True, retry=0)
    def apply(number: int) -> None:
        assert number not in broken
        job = fusee.current()
        job.step("begin", seen.append, f"begin {number}")
        job.wait_for(f"go:{number}")
        seen.append(f"end {number}")

    first, second = apply.enqueue(1), apply.enqueue(2)
    app.drain()
    broken.clear()
    first.retry()
    app.drain()
    ahead = app.store.read(lambda db: ordering.ahead_of(db, app.name, first.id))
    assert (first.state, ahead.first) == ("blocked", second.id)
    far_ahead = 1 << 62
    assert not app.store.read(lambda db: blocked_without_cause(db, app.name, far_ahead))
    app.drain(signals={"go:1": None, "go:2": None})
    assert seen == ["begin 2", "end 2", "begin 1", "end 1"]


@pytest.mark.parametrize("overlap", ["skip", "wait", "replace"])
def test_a_run_whose_child_is_of_its_own_schedule_does_not_wait_for_ever(app, overlap):
    @app.schedule(cron="@yearly", overlap=overlap)
    def nightly(is_first: bool = True) -> None:
        if is_first:
            fusee.current().run("again", nightly.step(is_first=False))

    app.drain()
    run = app.schedules["nightly"].trigger()
    app.drain()
    assert run.state == "failed" and "never runs beside itself" in run.error


def test_no_place_is_kept_for_a_run_whose_group_is_held_through_a_durable_wait(app):
    app.resource("printer", limit=1)

    @app.schedule(cron="@yearly", group="disk", priority=-1)
    def backup() -> None:
        fusee.current().wait_for("go")

    app.schedule(name="invoices", cron="@yearly", group="disk", uses=["printer"])(lambda: None)
    label = app.task(name="label", uses=["printer"])(lambda: None)
    app.drain()
    app.schedules["backup"].trigger()
    app.drain()
    jobs = [app.schedules["invoices"].trigger(), label.enqueue()]
    app.drain()
    assert [job.state for job in jobs] == ["blocked", "done"]
    app.drain(signals={"go": None})
    assert jobs[0].state == "done"
