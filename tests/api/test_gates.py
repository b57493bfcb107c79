"""Limits and rates, and that whatever is held back holds up nothing."""

import random
import time

import pytest

import fusee

MINUTE = 60_000_000


@pytest.mark.long
@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_limit_and_rate_hold_over_four_nodes_that_are_killed_at_random(project):
    shop = project.load("""
        import contextlib

        @app.task(limit=2, key=lambda customer: customer)
        def bill(customer):
            # The kernel frees a place when its holder dies, so a kill raises no false alarm.
            with contextlib.ExitStack() as held:
                for place in (0, 1, 0, 1):
                    with contextlib.suppress(fusee.LockHeld):
                        held.enter_context(fusee.lock(f"{customer}-{place}"))
                        note("bill", place)
                        return time.sleep(0.05)
            note("over the limit")

        @app.task(rate="10/s")
        def call():
            note("call")
    """)
    nodes = [project.start(workers=3, ready=False) for _ in range(4)]
    for node in nodes:
        node.logged("is ready", timeout=60)
    jobs = shop.bill.enqueue_many({"customer": n % 2} for n in range(200))
    began = time.time()
    jobs += shop.call.enqueue_many([{}] * 35)
    chance = random.Random(4)
    for count in (20, 60, 100):
        project.wait("bill", count=count + chance.randrange(20), timeout=60)
        nodes.pop(chance.randrange(4)).kill(everything=chance.random() < 0.5)
        nodes.append(project.start(workers=3, ready=False))
    for job in jobs:
        job.result("60s")
    assert not project.notes("over the limit") and project.notes("bill", 1)
    calls = sorted(note.time for note in project.notes("call"))
    assert len(calls) >= 35
    # Counted from the enqueue, since a loaded machine may delay one start and not the next.
    assert all(start - began >= number // 10 for number, start in enumerate(calls))


def test_a_rate_is_exact_per_key_and_a_throttled_job_uses_no_attempt(app):
    call = app.task(name="call", rate="20/m", key=lambda api: api)(lambda api: None)
    jobs = call.enqueue_many([{"api": "a"}] * 45 + [{"api": "b"}] * 3)
    assert (app.drain(), jobs[44].state, jobs[44].attempts) == (23, "blocked", 0)
    ran = []
    for _ in range(4):
        app.store.advance_clock(MINUTE // 2 + 100_000)
        ran.append(app.drain())
    assert ran == [0, 20, 0, 5]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_one_customer_s_backlog_takes_no_worker_from_another(project):
    shop = project.load("""
        @app.task(limit=1, key=lambda customer: customer)
        def export(customer):
            note(customer)
            hold(customer)

        @app.task
        def plain(): ...
    """)
    backlog = shop.export.enqueue_many([{"customer": "a"}] * 10_000)
    project.release("b")
    other, plain = shop.export.enqueue("b"), shop.plain.using(priority=-1).enqueue()
    project.start(workers=2)
    other.result("20s"), plain.result("20s")
    assert len(project.wait("a")) == 1
    assert (backlog[1].state, backlog[1].attempts) == ("blocked", 0)
    backlog[0].cancel()  # which frees its place
    project.wait("a", count=2)


def test_a_gate_lets_the_highest_priority_through_first(app):
    order = []
    one = app.task(name="one", limit=1)(lambda name: order.append(name))
    for name, priority in zip("abcd", (0, 5, 0, 9), strict=True):
        one.using(priority=priority).enqueue(name)
    app.drain()
    assert order == list("dbac")


def test_a_paused_queue_does_not_keep_a_place_from_another_queue(app):
    one = app.task(name="one", limit=1)(lambda: None)
    app.pause("bulk")
    parked, urgent = one.using(queue="bulk").enqueue(), one.enqueue()
    assert (app.drain(), urgent.state) == (1, "done")
    app.resume("bulk")
    assert (app.drain(), parked.state) == (1, "done")


def test_no_queue_starves_another_whatever_its_priorities(local):
    shop = local.load("""
        @app.task
        def work(queue):
            note(queue)
            time.sleep(0.02)
    """)
    for queue, priority, count in (("a", 9, 30), ("b", 0, 3), ("c", -9, 3)):
        shop.work.using(queue=queue, priority=priority).enqueue_many([{"queue": queue}] * count)
    local.drain(workers=1)
    order = "".join(note.words[0] for note in local.notes())
    assert max(order.rindex("b"), order.rindex("c")) < 15, order


def test_a_key_that_raises_is_refused_at_enqueue_or_fails_only_its_own_job(lite):
    share = lite.task(name="share", limit=1, key=lambda n: 1 // n)(lambda n: n)
    with pytest.raises(ZeroDivisionError):
        share.enqueue(0)
    producer = fusee.App(lite.store.address)
    bad, good = producer.enqueue("share", [0]), producer.enqueue("share", [1])
    lite.drain()
    assert good.result() == 1 and "its key could not be computed" in bad.error
    producer.close()


def test_a_job_that_is_retried_by_hand_keeps_the_key_that_its_call_gave(app):
    work = app.task(name="work", rate="1/h", retry=0)(lambda customer: 1 / 0)
    job = work.using(key=lambda customer: customer).enqueue("a")
    assert app.drain() == 1
    job.retry()
    assert (app.drain(), job.state) == (0, "blocked")
    app.store.advance_clock(61 * MINUTE)
    assert (app.drain(), job.state) == (1, "failed")


def test_a_job_that_is_retried_by_hand_keeps_its_place_under_a_limit(app):
    ran = []
    work = app.task(name="work", limit=1, priority=10)(lambda n: ran.append(n))
    first = work.enqueue(0)
    app.drain()
    first.retry()
    work.enqueue_many({"n": n} for n in (1, 2, 3))
    app.drain()
    assert ran == [0, 0, 1, 2, 3]
