"""The object queue."""

import uuid
from dataclasses import dataclass
from typing import ClassVar

import pytest
from support.waiting import until

import fusee

SECOND = 1_000_000


@dataclass
class Order:
    id: object
    total: int = 0
    rows: ClassVar[dict] = {}

    @classmethod
    def get(cls, id):
        return cls.rows.get(id)

    def save(self):
        self.rows[self.id] = self
        return self


@pytest.fixture(autouse=True)
def no_orders():
    Order.rows.clear()


def test_each_action_has_its_handler_and_priority_and_gets_the_fresh_object(app):
    seen = []
    app.action(Order, "invoice")(lambda order: seen.append(("invoice", order.total)))
    app.action(Order, "ship", priority=3)(lambda order: seen.append(("ship", order.total)))
    order, other = Order(1, 10).save(), Order(2, 20).save()
    jobs = [app.enqueue_action(order, name) for name in ("invoice", "ship", "invoice")]
    urgent = app.enqueue_action(other, "invoice", priority=5)
    Order(1, 11).save()
    app.drain()
    assert seen == [("invoice", 20), ("ship", 11), ("invoice", 11)]
    assert jobs[0] == jobs[2]
    assert (app.jobs_of(order), app.jobs_of(other)) == ([jobs[1], jobs[0]], [urgent])


@pytest.mark.parametrize("handle", [lambda order: False, lambda order: 1 / 0])
def test_false_or_an_exception_retries_on_the_fibonacci_waits(lite, handle):
    lite.action(Order, "invoice")(handle)
    job, waits = lite.enqueue_action(Order(1).save(), "invoice"), []
    for _ in range(5):
        lite.drain()
        waits.append(round((job.due - job.history[-1].finished).total_seconds(), -1))
        lite.store.advance_clock(int(waits[-1] + 1) * SECOND)
    assert (waits, job.attempts) == ([10, 20, 30, 50, 80], 6)


def test_reschedule_uses_no_retry_whatever_the_handler_returns(lite):
    @lite.action(Order, "invoice", retry=0)
    def invoice(order, job):
        if job.attempt < 3:
            job.reschedule("1h")
            return job.attempt == 1

    job = lite.enqueue_action(Order(1).save(), "invoice")
    for state in ("scheduled", "scheduled", "done"):
        assert (lite.drain(), job.state) == (1, state)
        lite.store.advance_clock(3600 * SECOND)


@pytest.mark.parametrize("load", [Order.get, Order.rows.__getitem__, lambda id: [][0]])
def test_an_object_that_is_gone_ends_the_job_with_that_reason(lite, load):
    lite.action(Order, "invoice", load=load)(lambda order: 1 / 0)
    job = lite.enqueue_action(Order(7), "invoice")
    lite.drain()
    assert (job.state, job.attempts) == ("done", 1) and "Order 7 is gone" in job.error


@pytest.mark.parametrize("missed", ["DATABASE_URL", "line7", 170])
def test_a_fault_in_the_loader_is_not_taken_for_a_deleted_object(lite, missed):
    lite.action(Order, "invoice", load=lambda id: {}[missed])(lambda order: None)
    job = lite.enqueue_action(Order(7), "invoice")
    lite.drain()
    assert job.state == "scheduled" and "KeyError" in job.error


@pytest.mark.parametrize("id", [0, "a/b", uuid.UUID(int=5), ("eu", 7)])
def test_an_id_reaches_the_loader_and_the_key_as_it_was(lite, id):
    keys = []

    async def load(id):
        return Order.rows[id]

    @lite.action(Order, "invoice", load=load, limit=1, key=keys.append, unique_until="finished")
    async def invoice(order):
        return order.total

    job = lite.enqueue_action(order := Order(id, 5).save(), "invoice")
    lite.drain()
    assert (job.result(), keys, lite.jobs_of(order)) == (5, [id], [job])


def test_mistakes_are_named_where_they_are_made(lite):
    lite.action(Order, "invoice")(lambda order: None)
    for mistake, words in [
        (lambda: lite.enqueue_action(Order(1), "invoce"), "Did you mean 'invoice'"),
        (lambda: lite.enqueue_action(Order(None), "invoice"), "save it first"),
        (lambda: lite.enqueue_action(object(), "invoice"), "object has no action"),
        (lambda: lite.action(Order, "invoice")(print), "already has"),
        (lambda: lite.action(Order, "ship")(lambda: None), "must take the object"),
        (lambda: lite.action(complex, "ship")(lambda thing: None), "needs load="),
    ]:
        with pytest.raises(fusee.UsageError, match=words):
            mistake()


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_an_object_changed_while_its_action_runs_gets_one_more_run_afterwards(project):
    shop = project.load("""
        class Page:
            def __init__(self, id):
                self.id, self.version = id, 1 + released("edit")

        @app.action(Page, "index", load=Page)
        def index(page):
            note("in", page.version)
            hold("go")
            note("out", page.version)
    """)
    project.start(workers=3)
    first = project.app.enqueue_action(shop.Page(1), "index")
    project.wait("in")
    project.release("edit")
    [second] = {project.app.enqueue_action(shop.Page(1), "index") for _ in range(5)}
    until(lambda: second.state == "blocked")
    project.release("go")
    second.result("20s")
    assert [n.words for n in project.notes()] == [["in", 1], ["out", 1], ["in", 2], ["out", 2]]
    assert (first.state, second.error) == ("done", None)
