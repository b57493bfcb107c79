"""Fusee at its defaults, through its public interface. `shape` picks the kind of task."""

import collections
import dataclasses
import datetime
import time

import fusee
from bench.probe import RETRY_LOG, SETTINGS, URL, command, record, run, tick, wait

DURABILITY = "every commit synced, unless durability=process; history kept"
SHAPE = SETTINGS.get("shape", "plain")
app = fusee.App(URL, durability=SETTINGS.get("durability", "power"))


@dataclasses.dataclass
class Mail:
    id: int
    kind: str
    to: str
    tags: list[str]
    sent: datetime.datetime


def plain(job: dict) -> None:
    run(job)


def result(job: dict) -> dict:
    run(job)
    return job


def typed(job: Mail) -> None:
    record(job.id)


def with_meta(job: dict) -> None:
    assert fusee.current().meta["traceparent"]
    run(job)


def printing(job: dict) -> None:
    print("sending to", job["to"])
    run(job)


def failing(job: dict) -> None:
    first = fusee.current().attempt == 1
    record(job["id"] * 2 + first)
    if first:
        raise ConnectionError("the first attempt always fails")


def sleeping(job: dict) -> None:
    began = time.time()
    slow = job["id"] % 200 == 0 and SETTINGS.get("rare_ms")
    time.sleep((slow or SETTINGS["ms"]) / 1000)
    record(job["id"], began)


async def awaiting(job: dict) -> None:
    import asyncio  # only this shape pays for it

    began = time.time()
    await asyncio.sleep(SETTINGS["ms"] / 1000)
    record(job["id"], began)


def together(jobs: list[dict]) -> None:
    for job in jobs:
        run(job)


def refused(within: float) -> None:
    import random  # only this obstacle pays for it

    with open(RETRY_LOG, "ab") as log:
        log.write(b".")
    raise fusee.Retry("the service is down", after=random.uniform(0, within))


def hold(number: int) -> None:
    time.sleep(600)


BODIES = {body.__name__: body for body in (result, typed, printing, failing, sleeping, awaiting)}
BODIES["threaded"] = wait
BODIES["meta"] = with_meta
if SHAPE == "pydantic":
    import pydantic  # only this shape pays for it

    class MailModel(pydantic.BaseModel):
        id: int
        kind: str
        to: str
        tags: list[str]
        reply_to: str | None = None  # it stays unset

    def validated(job: MailModel) -> None:
        record(job.id)

    BODIES["pydantic"] = validated


def key_of(job: dict) -> int:
    return job.get("tenant", job["id"] % SETTINGS.get("keys", 1000))


if SHAPE == "resource":
    app.resource("shared", limit=SETTINGS["limit"])
OPTIONS = {
    "unique": {"unique": True},
    "limit": {"limit": SETTINGS.get("limit", 1), "key": key_of},
    "ordered": {"ordered": True, "key": key_of},
    "fair": {"fair": True, "key": key_of},
    "debounce": {"debounce": 1e-6, "key": key_of},  # so short that each call is a job
    "resource": {"uses": "shared"},
    "threaded": {"threaded": True},
    "alone": {"at_most_once": True},  # so that each job takes a turn of its own
}

if SHAPE == "batch":
    task = app.batch(name="job", key=lambda job: job["id"] % SETTINGS["keys"])(together)
else:
    task = app.task(name="job", **OPTIONS.get(SHAPE, {}))(BODIES.get(SHAPE, plain))

# Jobs are dealt out in turn over these.
lanes = [task]
lanes += [app.task(name=f"job{i}")(plain) for i in range(1, SETTINGS.get("tasks", 1))]
lanes += [task.using(queue=f"queue{i}") for i in range(1, SETTINGS.get("queues", 1))]
lanes += [task.using(priority=i) for i in range(1, SETTINGS.get("priorities", 1))]

if SHAPE == "blocked":
    held = app.task(name="held", limit=1, key=lambda number: "busy")(hold)
if SETTINGS.get("obstacle") == "retrying_jobs":
    flaky = app.task(name="flaky")(refused)
if SHAPE == "command":
    app.command("note", command("$FUSEE_JOB_ID"))


def ticker(index):
    def scheduled() -> None:
        tick(index, round((fusee.current().due.timestamp() - SETTINGS["due"]) / SETTINGS["every"]))

    return scheduled


if "due" in SETTINGS:
    due = datetime.datetime.fromtimestamp(SETTINGS["due"], datetime.UTC)
    for i in range(SETTINGS.get("schedules", 0)):
        app.schedule(every=SETTINGS["every"], name=f"schedule{i}", start=due)(ticker(i))
    for i in range(SETTINGS.get("commands", 0)):
        app.command(f"command{i}", command(i), every="1h", start=due)


def enqueue(jobs):
    for job in jobs:
        task.enqueue(job)


def enqueue_many(jobs):
    if SHAPE == "typed":
        jobs = [Mail(**job, sent=datetime.datetime.now(datetime.UTC)) for job in jobs]
    if SHAPE == "pydantic":
        jobs = [MailModel(**job) for job in jobs]
    if SHAPE == "meta":  # each job has its own, as in a traced service
        traced = ((job, {"traceparent": f"00-{job['id']:032x}-{1:016x}-01"}) for job in jobs)
        app.group(task.using(meta=meta).step(job) for job, meta in traced)
        return
    if len(lanes) == 1:
        task.enqueue_many(jobs if SHAPE == "batch" else ({"job": job} for job in jobs))
        return
    dealt = collections.defaultdict(list)
    for job in jobs:
        dealt[job["id"] % len(lanes)].append({"job": job})
    for lane, arguments in dealt.items():
        lanes[lane].enqueue_many(arguments)


def enqueue_chain(jobs):
    last = task.enqueue(next(jobs))
    for job in jobs:
        last = task.using(after=[last]).enqueue(job)


def enqueue_commands(count):
    for _ in range(count):
        app.enqueue("note", [], {})


def add_data_schedule(number):
    tomorrow = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    step, cron = task.step({"id": number}), f"{number % 60} {number // 60 % 24} * * *"
    app.schedules.add(f"user:{number}", step, cron=cron, start=tomorrow, timezone="Asia/Tokyo")


def copy_data_schedule(numbers):
    """Fills the table before the clock starts, where one commit for each would take minutes."""

    def copy(db):
        [first] = schedule_rows.select(db, "WHERE name = 'user:0'")
        shared = {name: getattr(first, name) for name in schedule_rows.COLUMNS[2:]}
        names = [(f"user:{number}",) for number in numbers]
        db.insert("fusee_schedule", ["name"], names, shared=shared | {"app": app.name})

    from fusee.store.schedules import schedule_rows

    app.store.transact(copy)


def block(count):
    held.enqueue_many({"number": number} for number in range(count))


def unfinished(limit):
    states, only = ("scheduled", "blocked", "ready", "running"), {}
    if SHAPE == "blocked":  # the held jobs never finish
        states, only = ("ready", "running"), {"task": "job"}
    return sum(len(app.jobs(state=state, limit=limit, **only)) for state in states)


def work():
    app.run(
        workers=SETTINGS.get("workers", 2),
        keep_rows=SETTINGS.get("keep_rows"),
        queues=SETTINGS.get("served"),
    )
