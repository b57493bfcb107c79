"""A job that waits in `result()` lends its place to the job that it needs."""

import asyncio

import pytest

import fusee

_BOOKS = """
@app.task
def page(number: int) -> int:
    note("page", number)
    return number

@app.task(limit=1)
def limited(number: int) -> int:
    return number

@app.task
def chapter(number: int) -> int:
    return fusee.current().run("page", page.step(number))

@app.task
def book(number: int) -> int:
    note("book", number)
    if number % 3 == 0:
        return page.enqueue(number).result()
    if number % 3 == 1:
        return app.chain(page.step(0), limited.step(0), limited.step(number)).result()
    return chapter.enqueue(number).result()

@app.task
async def shelf(number: int) -> int:
    return await (await book.aenqueue(number))

@app.task
async def countdown(number: int) -> int:
    return number and 1 + await (await countdown.aenqueue(number - 1))
"""


def test_a_pool_that_is_full_of_parents_runs_their_children_and_no_more_parents(project):
    shop = project.load(_BOOKS)
    books = shop.book.enqueue_many({"number": number} for number in range(9))
    project.start(workers=2, concurrency=2)
    assert [job.result("50s") for job in books] == list(range(9))
    # Two parents ran at a time, each with one place to lend.
    assert len({note.pid for note in project.notes()}) <= 6
    others = [*shop.shelf.enqueue_many({"number": n} for n in range(5)), shop.countdown.enqueue(6)]
    assert [job.result("50s") for job in others] == [*range(5), 6]


def test_a_drain_runs_the_awaited_job_inside_the_one_that_waits(local):
    shop = local.load(_BOOKS)

    @shop.app.task(name="both")
    async def both():
        jobs = [await task.aenqueue(2) for task in (shop.shelf, shop.countdown, shop.page)]
        results = await asyncio.gather(*jobs)
        print("mine")
        return [*results, fusee.current().task]

    books = shop.book.enqueue_many({"number": number} for number in range(3))
    job, by_name = both.enqueue(), fusee.App(local.database)
    unknown = shop.app.task(name="ask")(lambda: by_name.enqueue(shop.page.name, [5]).result())
    asked = unknown.enqueue()
    shop.app.drain()
    by_name.close()
    assert [one.result(0) for one in (*books, job, asked)] == [0, 1, 2, [2, 2, 2, "both"], 5]
    assert job.history[0].output.strip() == b"mine"


def test_a_wait_that_a_drain_cannot_end_does_not_blame_a_missing_node(local):
    shop = local.load(_BOOKS)
    elsewhere = shop.page.using(queue="other")
    job = shop.app.task(name="ask", retry=0)(lambda: elsewhere.enqueue(1).result(0.05)).enqueue()
    shop.app.drain(queues=["default"])
    with pytest.raises(fusee.JobFailed, match="this drain serve its queue"):
        job.result(0)
