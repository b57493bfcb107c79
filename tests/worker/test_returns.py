"""What becomes of the value that a job returns."""

import textwrap
from decimal import Decimal

import pytest

import fusee


def test_a_job_or_a_hook_that_returns_another_job_does_not_wait_for_it(local):
    shop = local.load("""
        @app.task
        def later(): ...

        app.on_worker_start(lambda: later.using(delay="1h").enqueue())

        @app.task
        def one():
            return later.using(delay="1h").enqueue()

        @app.task
        def several():
            return app.chain(later.using(delay="1h").step())
    """)
    jobs = [shop.one.enqueue(), shop.several.enqueue()]
    local.start(workers=1)
    for job in jobs:
        with pytest.raises(fusee.JobFailed, match="is done, but has no result"):
            job.result("20s")


_TRACED = """
import functools

def traced(function):
    return functools.wraps(function)(lambda *args: function(*args))
"""


def test_false_is_a_failure_when_a_plain_decorator_hides_that_run_is_async(local):
    source = """
        @app.task(retry=0)
        class Send:
            @traced
            async def run(self, job):
                return False
    """
    job = local.load(_TRACED + textwrap.dedent(source)).Send.enqueue()
    local.drain()
    assert (job.state, job.error) == ("failed", "Send.run returned False")


def test_a_loop_runs_when_a_plain_decorator_hides_that_it_is_async(local):
    source = """
        left = [3, 2, 1]

        @app.loop(idle="1h")
        @traced
        async def consume():
            note(left.pop())
            return left
    """
    local.load(_TRACED + textwrap.dedent(source))
    local.start(workers=1)
    assert [note.words for note in local.wait(count=3)] == [[1], [2], [3]]


def test_the_result_of_a_class_or_an_action_has_the_type_that_its_method_names(local):
    shop = local.load("""
        from decimal import Decimal

        @app.task
        class Total:
            def __init__(self, price: Decimal) -> None:
                self.price = price

            def run(self, job) -> Decimal:
                return self.price * 2

        class Order:
            id = 7

        @app.action(Order, "total", load=lambda id: Order())
        def total(order: Order) -> Decimal:
            return Decimal("2.20")
    """)
    jobs = [shop.Total.enqueue(Decimal("1.10")), local.app.enqueue_action(shop.Order(), "total")]
    local.drain()
    assert [job.result() for job in jobs] == [Decimal("2.20")] * 2
