"""A user's code, for the type checkers. Each must refuse exactly the lines that are marked."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, assert_type

import fusee

app = fusee.App("jobs.db")


@app.task
def add(a: int, b: int = 0) -> int:
    return a + b


@app.task(retry=fusee.Fixed(3), timeout="5m", retry_on=(OSError, KeyError), queue=None)
async def fetch(url: str) -> bytes:
    return url.encode()


@app.task
def untold(a: int) -> Any:
    return a


@app.schedule(every=timedelta(hours=1), overlap="wait", between=("8:00", "17:00"))
def tidy() -> None: ...


def children(job: fusee.RunningJob) -> None:
    assert_type(job.run("one", add.step(1)), int)
    assert_type(job.run("many", [fetch.step("u")]), list[bytes])


def right(rows: list[dict[str, int]], job: fusee.Job) -> None:
    assert_type(add(1, 2), int)
    assert_type(add.enqueue(1, 2), fusee.Job[int])
    assert_type(add.using(delay="5m", priority=3, after=[job, 7]).enqueue(1).result(), int)
    assert_type(add.using(at=datetime.now(UTC), unique=True).step(1), fusee.Step[int])
    assert_type(add.enqueue_many([{"a": 1}, {"a": 1, "b": 2}]), list[fusee.Job[int]])
    assert_type(add.enqueue_many(rows)[0].retry().result(), int)
    assert_type(fetch.enqueue("u").result(), bytes)
    assert_type(fetch.step("u"), fusee.Step[bytes])
    add.enqueue_many(row for row in rows)
    app.chain(add.step(1), [fetch.step("u"), add.step(2)])
    app.command("pack", ["tar", Path("a")], cron="@daily", cwd=Path("."), env={"A": "1"})
    app.run(workers=2, queues=["mail"], log_format="json")


async def right_in_a_loop() -> None:
    assert_type(await fetch("u"), bytes)
    assert_type(await (await fetch.aenqueue("u")), bytes)
    assert_type(await (await add.aenqueue(1)).aresult(), int)


def wrong() -> str:
    add.enqueue(1, "x")  # refused
    add.enqueue()  # refused
    add.step(1, "x")  # refused
    fetch.step(link="u")  # refused
    untold.enqueue("x")  # refused
    add.enqueue_many([{"a": 1, "c": 2}])  # refused by mypy
    add.enqueue_many({"a": str(n)} for n in range(3))  # refused by mypy
    add.using(dealy="5m")  # refused
    add.using(priority="high")  # refused
    add.using(delay=5).enqueue("x")  # refused
    app.enqueue("add", [1], dealy="5m")  # refused
    app.task(retires=3)  # refused
    app.task(delay="5m")  # refused
    app.schedule(every="1h", overlap="queue")  # refused
    app.command("pack", "tar", inherit_env="no")  # refused
    app.poll(list, evry="1s")  # refused
    app.run(worker=2)  # refused
    return add.enqueue(1, 2).result()  # refused


async def wrong_in_a_loop() -> str:
    await fetch.aenqueue(1)  # refused
    return await fetch.enqueue("u")  # refused
