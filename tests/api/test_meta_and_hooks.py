"""`meta`, `on_enqueue`, async `around_job` hooks and `adrain`."""

import asyncio
import contextlib
import contextvars
import json
import sys

import pytest
from support.format_1 import run_sql

import fusee
from fusee.admin.listings import jobs as listing
from fusee.testing import Sandbox


def test_meta_travels_by_every_way_in_and_on_to_children(app, database):
    seen = {}

    @app.task(name="child", unique=True)
    def child(name):
        seen[name] = fusee.current().meta

    @app.task(name="parent", retry=0)
    def parent():
        child.enqueue("inherited")
        app.chain(child.using(meta={"tenant": None, "own": 1}, unique=False).step("changed"))
        raise fusee.Abort

    job = parent.using(meta={"tenant": 7, "token": "t-1"}).enqueue()
    first = child.using(meta={"n": 1}).enqueue("twice")
    assert child.using(meta={"n": 2}).enqueue("twice") == first
    fusee.App(database).enqueue("child", ["by name"], meta={"é": [1]})
    insert = "INSERT INTO fusee_job (task, args, {}) VALUES ('child', '[\"sql\"]', '{}')"
    run_sql(database, insert.format("options", '{"meta": {"from": "php"}}'))
    run_sql(database, insert.format("meta", "[1]"))
    app.drain()
    assert seen == {
        "inherited": {"tenant": 7, "token": "t-1"},
        "changed": {"own": 1, "token": "t-1"},
        "twice": {"n": 1},
        "by name": {"é": [1]},
        "sql": {"from": "php"},
    }
    assert "malformed: meta" in app.jobs("failed", "child")[0].error
    assert job.retry().meta == {"tenant": 7, "token": "t-1"}
    assert listing.get(app.store, job.id)["meta"] == {"tenant": 7, "token": "***"}


@pytest.mark.parametrize("meta", [[1], "text", {1: 2}, {"a": (1,)}, {"a": {1}}, {"a": "x" * 9000}])
def test_meta_is_a_small_json_object(lite, meta):
    with pytest.raises(fusee.UsageError, match=r"^meta (is|takes)"):
        lite.enqueue("any", meta=meta)


def test_a_command_finds_its_meta_in_a_variable(lite):
    show = lite.command(
        "show", [sys.executable, "-c", "import os; print(os.environ['FUSEE_META'])"]
    )
    job = show.using(meta={"tenant": 7}).enqueue()
    lite.drain()
    assert json.loads(job.history[0].output) == {"tenant": 7}


RESIDENT = """
import json, os, sys
for line in sys.stdin:
    job, reply = json.loads(line), os.environ["FUSEE_REPLY"]
    print("using", job["args"]["token"])
    print(reply, json.dumps({"enqueue": {"task": "next", "options": {"meta": {"own": 1}}}}))
    print(reply, json.dumps({"result": job["meta"]}), flush=True)
"""


def test_a_resident_command_passes_its_meta_on_and_cannot_print_its_secret(local):
    shop = local.load(f"""
        serve = app.command("serve", [sys.executable, "-c", {RESIDENT!r}], resident=True)
        app.task(name="next")(lambda: fusee.current().meta)
    """)
    job = shop.serve.using(meta={"tenant": 7}).enqueue(token="tk-9020")
    local.drain()
    assert (job.result(0), job.history[0].output.strip()) == ({"tenant": 7}, b"using ***")
    assert shop.app.jobs(task="next")[0].result(0) == {"tenant": 7, "own": 1}


def test_on_enqueue_adds_to_meta_learns_the_ids_and_can_refuse(lite):
    told = []
    one, two = (lite.task(name=name, queue=name)(lambda n=0: None) for name in ("one", "two"))

    @lite.on_enqueue
    def stamp(new):
        if new.meta.get("forbidden"):
            raise PermissionError
        new.meta.setdefault("via", []).append(new.task)

    @lite.on_enqueue
    def watch(new):
        with contextlib.suppress(fusee.NotFound):
            yield
        told.append((new.queue, new.count, new.ids))

    tagged = one.using(meta={"via": ["web"]})
    jobs = [tagged.enqueue(), *asyncio.run(tagged.aenqueue_many([{}, {}]))]
    jobs += lite.chain([one.step(), one.step()], two.step()).jobs
    assert [job.meta["via"] for job in jobs] == [["web", "one"]] * 3 + [["one"], ["one"], ["two"]]
    assert sorted(told) == [
        ("one", 1, [1]),
        ("one", 2, [2, 3]),
        ("one", 2, [4, 5]),
        ("two", 1, [6]),
    ]
    with pytest.raises(PermissionError):
        one.using(meta={"forbidden": True}).enqueue()
    with pytest.raises(fusee.NotFound):
        one.using(after=99).enqueue()
    assert len(lite.jobs()) == 6

    async def later(new): ...

    with pytest.raises(fusee.UsageError, match="plain function"):
        lite.on_enqueue(later)


HOOKED = """
    import contextvars
    tenant = contextvars.ContextVar("tenant", default=None)

    @app.on_enqueue
    def stamp(new):
        new.meta["hops"] = new.meta.get("hops", 0) + 1

    @app.around_job
    async def scoped(job):
        token, task = tenant.set(job.meta["tenant"]), asyncio.current_task()
        try:
            async with asyncio.timeout(60):
                yield
        except KeyError:
            note("swallowed", job.task)
        finally:
            await asyncio.sleep(0)
            tenant.reset(token)
            note("left", asyncio.current_task() is task)

    def work(child):
        note("ran", tenant.get(), fusee.current().meta["hops"])
        if child is None:
            raise KeyError
        child.enqueue()

    @app.task(name="plain")
    def plain():
        asyncio.run(asyncio.sleep(0))
        work(None)

    @app.task(threaded=True)
    def threaded():
        work(plain)

    @app.task
    async def coroutine():
        work(threaded)

    @app.task(retry=0)
    def failing():
        raise ValueError("no")
"""


@pytest.mark.parametrize("runner", ["node", "drain", "adrain"])
def test_an_async_hook_surrounds_every_kind_of_job(local, runner):
    shop = local.load(HOOKED)
    shop.coroutine.using(meta={"tenant": 7}).enqueue()
    failing = shop.failing.using(meta={"tenant": 8}).enqueue()
    runners = {"node": local.drain, "drain": shop.app.drain}
    runners.get(runner, lambda: asyncio.run(shop.app.adrain()))()
    assert [note.words[1:] for note in local.notes("ran")] == [[7, 1], [7, 2], [7, 3]]
    assert [note.words[1] for note in local.notes("left")] == [True] * 4
    assert len(local.notes("swallowed", "plain")) == 1 and len(shop.app.jobs("done")) == 3
    assert failing.error.startswith("ValueError: no")


def test_adrain_runs_async_jobs_in_the_caller_s_loop(lite):
    loop = contextvars.ContextVar("loop")

    @lite.task(retry=0)
    async def same_loop(code):
        assert asyncio.get_running_loop() is loop.get()
        sys.exit(code)

    async def main():
        loop.set(asyncio.get_running_loop())
        with Sandbox(lite) as sandbox:
            await same_loop.aenqueue(0)
            assert await sandbox.adrain(check=True) == 1
            await same_loop.aenqueue(3)
            with pytest.raises(fusee.JobFailed, match="SystemExit: 3"):
                await sandbox.adrain(check=True)

    asyncio.run(main())


def test_adrain_runs_durable_functions_and_does_not_hang_on_a_wait_for_a_job(lite):
    child = lite.task(name="child")(lambda: fusee.current().meta["tenant"])

    @lite.task
    async def durable():
        job = fusee.current()
        await job.asleep("rest", "1d")
        return [await job.await_for("go"), await job.arun("child", child.step())]

    @lite.task(retry=0)
    async def impatient():
        return await (await child.aenqueue())

    async def main():
        jobs = [await task.using(meta={"tenant": 7}).aenqueue() for task in (durable, impatient)]
        await lite.adrain(skip_sleeps=True, signals={"go": "yes"})
        return jobs

    first, second = asyncio.run(main())
    assert first.result(0) == ["yes", 7]
    assert second.result(0) == 7
