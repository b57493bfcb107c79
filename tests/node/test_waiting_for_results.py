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


_CIRCLES = """
app.resource("crm", limit=1)

def wait_for(name):
    return name and globals()[name].enqueue(None).result()

@app.task(name="narrow", limit=1, retry=0)
def narrow(name):
    return wait_for(name)

@app.task(name="in_order", ordered=True, retry=0)
def in_order(name):
    return wait_for(name)

@app.task(name="push", uses=["crm"], retry=0)
def push(name):
    return name and relay.enqueue().result()

@app.task(name="relay", retry=0)
def relay():
    return app.chain(push.step(None), narrow.step(None)).result()

@app.task(name="itself", retry=0)
def itself():
    return app.job(fusee.current().id).result()

@app.task(name="pair", limit=2, retry=0)
async def pair(role):
    note("pair", role)
    while role and not released(role):
        await asyncio.sleep(0.01)
    return role and await (await pair.aenqueue(None))
"""


def test_a_wait_for_a_job_that_needs_the_waiter_s_place_fails_with_the_cause(project):
    shop = project.load(_CIRCLES)
    causes = {
        shop.narrow.enqueue("narrow"): "its limit of 1, which is held by this job. Use job.run",
        shop.in_order.enqueue("in_order"): "the first place in its order",
        shop.push.enqueue("relay"): r"\(push\) needs the resource 'crm', which is held by jobs",
        shop.itself.enqueue(): "cannot end before",
    }
    first, second = shop.pair.enqueue("first"), shop.pair.enqueue("second")
    project.start(workers=6)
    project.wait("pair", count=2)
    project.release("first")
    for job, cause in causes.items():
        with pytest.raises(fusee.JobFailed, match=cause):
            job.result("50s")
    assert first.state == "running"  # The other holder of its limit may yet end.
    project.release("second")
    with pytest.raises(fusee.JobFailed, match=rf"limit of 2, .* \({first.id}, {second.id}\)"):
        second.result("50s")
    assert first.result("50s") is None


def test_a_drain_does_not_stall_on_such_a_wait_either(local):
    shop = local.load(_CIRCLES)
    job = shop.narrow.enqueue("narrow")
    shop.app.drain()
    assert "Use job.run" in job.error
