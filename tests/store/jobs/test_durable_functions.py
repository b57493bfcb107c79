"""Durable functions on real nodes, and signals by every way in."""

import os

import pytest
from support.manual import ROOT
from support.waiting import until

from fusee.store.jobs import pruning

_ORDER = """
def work(name):
    note("works", fusee.current().id, name)
    return name

def order(number: int):
    job = fusee.current()
    job.step("charge", work, "charge")
    print("charged")
    answer = job.wait_for(f"approved:{number}", timeout="1h")
    job.sleep("nap", 0.05)
    job.step("pack", lambda: work("pack") and hold("pack"))
    return [answer, job.run("labels", [label.step(1), label.step(2)])]

plain = app.task(name="plain")(order)
threaded = app.task(name="threaded", threaded=True)(order)

@app.task(name="label")
def label(box: int) -> int:
    note("label", fusee.current().id)
    return box

@app.task(name="awaiting")
async def awaiting(number: int):
    job = fusee.current()
    await job.astep("charge", work, "charge")
    print("charged")
    answer, _ = await asyncio.gather(job.await_for(f"approved:{number}"), job.asleep("nap", 0.05))
    await job.astep("pack", asyncio.to_thread, lambda: work("pack") and hold("pack"))
    return [answer, await job.arun("labels", [label.step(1), label.step(2)])]
"""


def test_every_kind_of_task_resumes_after_its_node_is_killed(project, cli_of, connect):
    shop, cli = project.load(_ORDER), cli_of(project)
    jobs = [shop.plain.enqueue(0), shop.threaded.enqueue(1), shop.awaiting.enqueue(2)]
    project.drain(workers=1)  # One worker is enough, and a wait for a signal keeps no node alive.
    assert [job.state for job in jobs[:2]] == ["blocked"] * 2
    assert jobs[2].state in ("blocked", "ready")  # Its nap may end while the node is stopping.
    node = project.start(workers=3)

    assert cli.json("signal", "approved:0", '"yes 0"')["waiting"] == 1
    connection = connect(project)
    shop.app.signal("approved:1", "rolled back", connection=connection)
    connection.rollback()
    shop.app.signal("approved:1", "yes 1", connection=connection)
    for value in "no JSON", '"yes 2"':
        insert = f"INSERT INTO fusee_signal (name, value) VALUES ('approved:2', '{value}')"
        connection.cursor().execute(insert)
    connection.commit()
    node.logged("was dropped: value must be JSON")
    for job in jobs:
        project.wait("works", job.id, "pack")
        # A kill loses what was printed in the last moment.
        until(lambda job=job: job.history[0].output.count(b"charged") >= 2)

    node.kill(everything=True)
    project.release("pack")
    project.drain(workers=1)
    for number, job in enumerate(jobs):
        assert job.result(0) == [f"yes {number}", [1, 2]]
        done = [note.words[2] for note in project.notes("works", job.id)]
        assert done == ["charge", "pack", "pack"]  # the one that was cut off ran again
        assert job.history[0].output.split()[:2] == [b"charged"] * 2
    assert len(project.notes("label")) == 6


def test_the_jobs_behind_a_waiting_one_keep_no_draining_node_alive(project):
    shop = project.load("""
        def wait():
            note("began", fusee.current().id)
            fusee.current().wait_for("go")

        ordered = app.task(name="ordered", ordered=True)(wait)
        latest = app.task(name="latest", unique=True, unique_until="started")(wait)
        for name in "dump", "vacuum":
            app.schedule(cron="0 0 1 1 *", name=name, group="disk", overlap="wait")(wait)
    """)
    shop.app.drain()
    jobs = []
    for name in "dump", "vacuum":
        jobs += [shop.ordered.enqueue(), shop.latest.enqueue(), shop.app.schedules[name].trigger()]
        project.drain()
    assert {note.words[1] for note in project.notes("began")} == {job.id for job in jobs[:3]}
    assert [job.state for job in jobs] == ["blocked"] * 6
    shop.app.signal("go")
    project.drain()
    assert [job.state for job in jobs] == ["done"] * 6


def test_show_and_why_give_the_steps_and_the_wait(local, cli_of):
    shop, cli = local.load(_ORDER), cli_of(local)
    job = shop.plain.enqueue(7)
    shop.app.drain()
    shown = cli.json("show", job.id)
    assert [(step["name"], step["result"]) for step in shown["steps"]] == [
        ("charge", "charge"),
        ("approved:7", None),
    ]
    wait = shown["waiting_for"]
    assert (wait["signals"], wait["until"]) == (["approved:7"], shown["steps"][1]["until"])
    assert "the signal approved:7, until" in cli("show", job.id)
    assert "signal approved:7` sends it" in cli("why", job.id)
    assert cli.run("signal", "approved:7", "yes")[0] != 0
    assert "No job waits for approved:8 yet" in cli("signal", "approved:8")

    cli("signal", "approved:7")
    shop.app.pause("labels")
    shop.label = shop.label.using(queue="labels")
    local.release("pack")
    shop.app.drain(skip_sleeps=True)
    first, second = job.children
    assert cli.json("show", job.id)["waiting_for"]["children"] == [first.id, second.id]
    assert cli.json("show", first.id)["parent"] == job.id
    assert "2 of 2 have not ended yet" in cli("why", job.id)
    cli("cancel", job.id)
    assert "along with the job whose child it is" in cli("why", second.id)
    cli("retry", "--from-start", job.id)
    assert job.steps == []


@pytest.mark.skipif(os.name == "nt", reason="sends SIGKILL")
def test_on_failure_follows_a_timeout_and_crashes_but_no_cancel_before_the_start(local):
    shop = local.load("""
        @app.task(timeout=0.2, retry=0, grace=0)
        def hang():
            fusee.current().step("before", int)
            hold("never")

        @app.task
        def crash():
            os.kill(os.getpid(), signal.SIGKILL)

        @hang.on_failure
        async def after_hang(job):
            note("handled", job.id, [step.name for step in job.steps])

        @crash.on_failure(priority=1)
        def after_crash(job):
            note("handled", job.id, [])
    """)
    hung, crashed = shop.hang.enqueue(), shop.crash.enqueue()
    shop.hang.enqueue().cancel()
    local.drain()
    handled = sorted(note.words[1:] for note in local.notes("handled"))
    assert handled == [[hung.id, ["before"]], [crashed.id, []]]


def test_a_step_in_finally_is_passed_over_when_a_timeout_cuts_the_function_short(local):
    shop = local.load("""
        options = {"timeout": 1, "retry": fusee.Fixed(0, retries=5)}

        def rent():
            job = fusee.current()
            try:
                while job.attempt == 1:
                    time.sleep(0.01)
            finally:
                job.step("delete", note, "deleted", job.attempt)

        plain = app.task(name="plain", **options)(rent)
        threaded = app.task(name="threaded", threaded=True, **options)(rent)

        @app.task(**options)
        async def awaiting():
            job = fusee.current()
            try:
                await asyncio.sleep(60 if job.attempt == 1 else 0)
            finally:
                await job.astep("delete", note, "deleted", job.attempt)
    """)
    for task in shop.plain, shop.threaded, shop.awaiting:
        task.enqueue()
    local.drain(workers=3)
    assert [note.words[1] > 1 for note in local.notes("deleted")] == [True] * 3


def test_a_signal_and_a_cancel_reach_more_jobs_than_one_turn_takes(local, monkeypatch):
    for module in "signals", "children":
        monkeypatch.setattr(f"fusee.store.jobs.durable.{module}.BATCH", 3)
    shop = local.load("""
        @app.task
        def one():
            return fusee.current().wait_for("go")

        @app.task
        def many():
            return fusee.current().run("all", [one.step() for _ in range(8)])
    """)
    kept, cancelled = shop.many.enqueue(), shop.many.enqueue()
    shop.app.drain()
    cancelled.cancel()
    assert {child.state for child in cancelled.children} == {"cancelled"}
    shop.app.drain(signals={"go": 1})
    assert kept.result(0) == [1] * 8


def test_children_and_signals_outlast_their_age_for_the_job_that_needs_them(project, clock_of):
    shop = project.load("""
        @app.task
        def child():
            return 1

        @app.task
        def parent():
            job = fusee.current()
            first = job.run("child", child.step())
            job.sleep("long", "30d")
            return [first, job.wait_for("early")]
    """)
    app, clock, job = shop.app, clock_of(project), shop.parent.enqueue()
    app.signal("early", 2)
    app.drain()

    def prune_after(days):
        clock.move(hours=24 * days)
        pruner = pruning.Pruner(pruning.Retention())
        for _ in range(3):
            app.store.change(pruner.prune)
        tables = ("fusee_history", "fusee_step", "fusee_signal")
        return app.store.read(lambda db: [db.value(f"SELECT count(*) FROM {t}") for t in tables])

    assert prune_after(31) == [1, 2, 1]
    app.drain()
    assert job.result(0) == [1, 2]
    assert prune_after(6) == [2, 3, 1]
    assert prune_after(2) == [0, 0, 0]


def test_the_example_refunds_a_rejected_order_and_ships_an_approved_one(local):
    source = (ROOT / "examples/orders/orders.py").read_text("utf-8")
    shop = local.load(source.replace('app = fusee.App("orders.db")', ""))
    approved, rejected = (shop.fulfil.enqueue(order, 250_000) for order in (1, 2))
    shop.app.drain(skip_sleeps=True, signals={"approved:1": None, "rejected:2": None})
    assert approved.result(0) == ["label-1-0", "label-1-1"]
    [refund] = shop.app.jobs(task="refund")
    assert refund.history[0].output.strip() == f"refunding payment-{rejected.id}".encode()
