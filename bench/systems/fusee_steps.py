"""Fusee's durable functions, as plain tasks."""

import functools

import fusee
from bench.probe import SETTINGS, URL, record

DURABILITY = "every step synced before it returns; history kept"
app = fusee.App(URL)


@app.task(name="steps")
def steps(first: int, count: int) -> None:
    job = fusee.current()
    for number in range(first, first + count):
        job.step(f"step {number}", record, number)


@app.task(name="waiter", threaded=SETTINGS.get("threaded", False))
def waiter(number: int) -> None:
    job = fusee.current()
    job.step("before", int)
    job.wait_for(f"go:{number}", timeout="1h")
    record(number)


@functools.cache
def _second_app():
    """The node stores only the jobs of the app that it runs, so this one opens a connection."""
    other = fusee.App(URL)
    other.task(name="steps")(steps.target)
    return other


@app.task(name="forward")
def forward(number: int) -> None:
    record(number)
    sender = _second_app() if SETTINGS.get("own_connection") else app
    sender.enqueue("steps", [0, 0], queue="unserved")


def start_steps(first, count):
    steps.enqueue(first, count)


def start_waiters(count):
    waiter.enqueue_many({"number": number} for number in range(count))


def start_forwarders(count):
    forward.enqueue_many({"number": number} for number in range(count))


def signal(number):
    app.signal(f"go:{number}", 1)


def has_work():
    return any(app.jobs(state, queue="default", limit=1) for state in ("ready", "running"))


def work():
    app.run(workers=SETTINGS.get("workers", 2), queues=["default"])
