"""A release changes a task's options while its jobs wait."""

import pytest

import fusee

SECOND = 1_000_000


@pytest.fixture
def release(database):
    """Each call gives the task as a new release declares it."""
    apps = []

    def make(function=lambda customer: None, **options):
        apps.append(app := fusee.App(database, durability="process"))
        return app.task(name="call", **options)(function)

    yield make
    for app in apps:
        app.close()


@pytest.mark.parametrize(("key", "started"), [(None, 2), (lambda customer: customer, 4)])
def test_a_new_rate_holds_back_the_jobs_that_already_wait(release, key, started):
    old, new = release(), release(rate="2/h", key=key)
    jobs = old.enqueue_many({"customer": customer} for customer in "aaabbb")
    exempt = new.using(rate=None).enqueue("a")
    assert new.app.drain() == started + 1
    assert sorted(job.state for job in jobs) == ["blocked"] * (6 - started) + ["done"] * started
    assert (jobs[0].state, exempt.state) == ("done", "done")
    new.app.store.advance_clock(3601 * SECOND)
    assert new.app.drain() == 2


def test_a_rate_with_a_shorter_period_does_not_wait_out_the_old_one(release):
    old, new = release(rate="3/d"), release(rate="2/m")
    old.enqueue_many({"customer": n} for n in range(6))
    assert (old.app.drain(), new.app.drain()) == (3, 0)
    new.app.store.advance_clock(61 * SECOND)
    assert new.app.drain() == 2


def test_a_producer_that_lacks_the_task_meets_the_same_twin(release):
    task, stranger = release(unique_until="started"), release()
    stranger.app.registry.handlers.clear()
    first = task.using(unique="k").enqueue("a")
    second = stranger.app.enqueue("call", ["a"], unique="k")
    assert (task.app.drain(), second.id, first.state) == (1, first.id, "done")


def test_jobs_that_are_retried_by_hand_meet_only_the_new_release_s_gate(release):
    old = release(lambda customer: 1 / 0, limit=1, retry=0)
    jobs = old.enqueue_many({"customer": n} for n in range(5))
    old.app.drain()
    new = release(limit=1, key=lambda customer: customer)
    assert new.app.retry_jobs() == 5
    new.app.drain()
    assert {job.state for job in jobs} == {"done"}


def test_a_job_enqueued_by_hand_follows_its_schedule_into_a_group(database):
    old, new = (fusee.App(database, durability="process") for _ in range(2))
    seen = []
    sync = old.schedule(cron="0 0 1 1 *", name="sync")(lambda: None)
    new.schedule(cron="0 0 1 1 *", name="sync", group="db")(lambda: None)

    @new.schedule(cron="0 0 1 1 *", group="db")
    def vacuum():
        job.retry()
        new.drain()
        seen.append(job.state)

    old.drain()
    job = sync.using(delay="1h").enqueue()
    new.schedules["vacuum"].trigger()
    new.drain()
    assert (seen, job.state) == (["blocked"], "done")
    old.close()
    new.close()


def test_a_failure_goes_on_holding_back_a_strict_order_when_its_task_is_renamed(app):
    def declare(app, **names):
        return app.task(ordered="strict", key="key", retry=0, **names)(lambda key, by: 1 / by)

    failed = declare(app, name="apply").enqueue("ada", 0)
    app.drain()
    renamed = fusee.App(app.store.address)
    task = declare(renamed, name="book", aliases=["apply"])
    held, other = task.enqueue("ada", 1), task.enqueue("bob", 1)
    renamed.drain()
    assert (held.state, other.state) == ("blocked", "done")
    failed.cancel()
    renamed.drain()
    assert held.state == "done"
    renamed.close()


def test_starts_under_a_task_s_old_name_count_against_its_rate(app):
    def declare(app, **names):
        return app.task(rate="1/h", key="key", **names)(lambda key: None)

    declare(app, name="call").enqueue("ada")
    app.drain()
    renamed = fusee.App(app.store.address)
    task = declare(renamed, name="ring", aliases=["call"])
    held, other = task.enqueue("ada"), task.enqueue("bob")
    renamed.drain()
    assert (held.state, other.state) == ("blocked", "done")
    renamed.store.advance_clock(3_700_000_000)
    renamed.drain()
    assert held.state == "done"
    renamed.close()
