"""From Python 3.14 an unquoted annotation may name what is imported only for type checkers."""

import sys
import textwrap
from datetime import date

import pytest

import fusee

pytestmark = [
    pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once"),
    pytest.mark.databases("sqlite"),
]

_IMPORTS = """
from datetime import date
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crm import Customer
"""


def load(project, source):
    return project.load(_IMPORTS + textwrap.dedent(source))


def test_an_unknown_name_counts_as_any_and_the_other_annotations_still_apply(project):
    shop = load(
        project,
        """
        @app.task
        def greet(who: Customer, others: list[Customer], day: date) -> Customer | None:
            return [who, others, day.year]
        """,
    )
    job = shop.greet.enqueue({"id": 1}, [2], date(2030, 1, 2))
    with pytest.raises(fusee.ArgumentError, match="does not fit its annotation"):
        shop.greet.enqueue(1, [], "no date")
    with pytest.raises(fusee.ArgumentError, match=r"greet\(who: Customer, .* was called wrongly"):
        shop.greet.enqueue()
    shop.app.drain()
    assert job.result(0) == [{"id": 1}, [2], 2030]


def test_every_kind_of_declaration_takes_such_annotations(project):
    shop = load(
        project,
        """
        ran = set()

        @app.task
        class Report:
            def __init__(self, who: Customer):
                pass

            def run(self, job: Customer):
                ran.add("class")

        class Order:
            id = 1

        @app.action(Order, "ship", load=lambda id: Order())
        def ship(order: Customer):
            ran.add("action")

        def is_open(job: Customer):
            ran.add("condition")
            return True

        @app.schedule(fusee.daily().when(is_open))
        def nightly(who: Customer = None):
            ran.add("schedule")

        @app.loop(idle="1h")
        def watch() -> Customer:
            ran.add("loop")

        @app.poll(lambda: [1], every="1h")
        def each(row: Customer):
            ran.add("poll")
        """,
    )
    shop.Report.enqueue(1)
    shop.app.enqueue_action(shop.Order(), "ship")
    shop.app.schedules["nightly"].trigger()
    shop.app.drain(schedules=True)
    assert shop.ran == {"class", "action", "condition", "schedule", "loop", "poll"}
