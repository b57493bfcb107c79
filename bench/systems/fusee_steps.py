"""Fusee's durable functions, at its defaults."""

import fusee
from bench.probe import SETTINGS, URL, record

DURABILITY = "every step synced before it returns; history kept"
app = fusee.App(URL)


@app.task(name="steps")
def steps(first: int, count: int) -> None:
    job = fusee.current()
    for number in range(first, first + count):
        job.step(f"step {number}", record, number)


@app.task(name="waiter")
def waiter(number: int) -> None:
    job = fusee.current()
    job.step("before", int)
    job.wait_for(f"go:{number}", timeout="1h")
    record(number)


@app.task(name="forward")
def forward(number: int) -> None:
    record(number)
    steps.using(queue="unserved").enqueue(0, 0)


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
