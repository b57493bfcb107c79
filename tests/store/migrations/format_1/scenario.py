"""Runs under Fusee 0.1: fills the SQLite file FUSEE_DB, and prints its jobs' ids by label."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import shop
from shop import app

import fusee

jobs = {}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def reach(state, label, job):
    until(lambda: job.state == state)
    jobs[label] = job
    return job


def sql(statement, *values):
    with closing(sqlite3.connect(os.environ["FUSEE_DB"], timeout=30)) as connection, connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() or cursor.lastrowid


def insert(task, args, options=None):
    statement = "INSERT INTO fusee_job (task, args, options) VALUES (?, ?, ?)"
    return app.job(sql(statement, task, args, options))


def command_line(*words):
    env = os.environ | {"PATH": "/usr/bin:/bin"}  # a stored command keeps it, and its folder
    subprocess.run([sys.executable, "-m", "fusee", *words], cwd="/", env=env, stdout=2, check=True)


def finish_jobs():
    reach("done", "done", shop.add.enqueue(1, 2))
    reach("done", "done with output", shop.measure.enqueue("x" * 3000))
    reach("done", "result refused", shop.misbehave.enqueue("result"))
    reach("done", "skipped", app.schedules["skipping"].trigger())
    reach("done", "command done", app.enqueue("greet"))
    reach("failed", "failed", shop.charge.enqueue(5))
    reach("failed", "aborted", shop.misbehave.enqueue("abort"))
    reach("failed", "crashed", shop.misbehave.enqueue("crash"))
    reach("failed", "not repeated", shop.charge.using(at_most_once=True, retry=1).enqueue(6))
    reach("failed", "malformed", insert("add", "{"))
    reach("failed", "failed with key", shop.render.enqueue("failing", 1))
    reach("failed", "retried with key", shop.render.enqueue("failing", 2))
    reach("cancelled", "expired", shop.add.using(delay="1h", expires=0.2).enqueue(0, 0))
    jobs["cancelled"] = shop.add.using(delay="1h").enqueue(2, 2)
    jobs["cancelled"].cancel()
    jobs["retrying"] = shop.charge.using(retry=shop.AFTER_AN_HOUR).enqueue(7)
    until(lambda: jobs["retrying"].error)


def use_unique_keys():
    reach("running", "unique running", shop.sync.enqueue("held"))
    reach("cancelled", "duplicate", insert("sync", '{"name": "held"}'))
    reach("running", "unique ending", shop.sync.enqueue("ending"))
    reach("running", "started", shop.reindex.enqueue("busy"))
    reach("scheduled", "successor", shop.reindex.enqueue("busy"))
    earlier = shop.reindex.enqueue("failing")
    until(lambda: earlier.error)
    jobs["heir"] = shop.reindex.enqueue("failing")
    reach("cancelled", "replaced", earlier)
    until(lambda: jobs["heir"].error)


def use_gates():
    reach("running", "holds place", shop.render.enqueue("big", 1))
    jobs["behind limit"] = shop.render.enqueue("big", 2)
    for number in 1, 2:
        reach("done", f"under rate {number}", shop.call.enqueue("spent", number))
    jobs["behind rate"] = shop.call.enqueue("spent", 3)
    reach("done", "under own rate", shop.add.using(rate="1/h").enqueue(3, 3))
    jobs["behind own rate"] = shop.add.using(rate="1/h").enqueue(4, 4)


def start_workflows():
    slow = reach("running", "running", shop.export.enqueue("report"))
    steps = [shop.add.step(1, 1), shop.add.using(after=slow).step(2, 2)]
    flow = app.chain(steps, [shop.total.step(), shop.total.step()], shop.total.step())
    reach("done", "first step", flow.jobs[0])
    jobs["last step"] = flow.jobs[-1]
    jobs["limited step"] = shop.render.using(after=slow).enqueue("big", 5)

    steps = [shop.add.step(10, 10), shop.charge.step(30)]
    flow = app.chain(steps, shop.total.step(), shop.total.step())
    reach("done", "step beside failed", flow.jobs[0])
    reach("failed", "failed step", flow.jobs[1])
    reach("cancelled", "step after failed", flow.jobs[-1])
    reach("done", "finished workflow", app.chain(shop.add.step(4, 5), shop.total.step()).jobs[-1])


def switch_schedules():
    schedules = app.schedules
    schedules["edited"].edit(every="500h", timeout="1m")
    schedules["switched_on"].on()
    reach("done", "retried run", schedules["switched_on"].trigger())
    run = reach("running", "stopped run", schedules["stopped"].trigger())
    schedules["stopped"].stop()
    reach("cancelled", "stopped run", run)
    reach("failed", "halting run", schedules["halted"].trigger())
    until(lambda: app.jobs("scheduled", "page"))
    jobs["alert"] = app.jobs("scheduled", "page")[0]
    reach("running", "run of group", schedules["backup"].trigger())
    jobs["behind group"] = schedules["vacuum"].trigger()
    until(lambda: app.jobs("scheduled", "inbox"))
    jobs["loop"] = app.jobs("scheduled", "inbox")[0]
    schedules["nightly"].off()


def set_jobs_aside():
    app.pause("paused")
    jobs["paused"] = shop.add.using(queue="paused").enqueue(5, 5)
    jobs["limit key unknown"] = insert("render", '["small", 3]', '{"queue": "paused"}')
    jobs["unique key unknown"] = insert("sync", '["late"]', '{"queue": "paused"}')
    jobs["unknown by name"] = app.enqueue("newer")
    jobs["unknown to node"] = app.task(name="newer")(lambda: None).enqueue()
    until(lambda: sql("SELECT count(*) FROM fusee_job WHERE lane LIKE '%|newer'") == [(2,)])


def enqueue_with_no_node():
    jobs["ready"] = shop.add.using(priority=5).enqueue(6, 6)
    jobs["delayed"] = shop.add.using(delay="1h").enqueue(7, 7)
    jobs["large"] = shop.measure.enqueue("y" * 4000)
    jobs["inserted"] = insert("add", "[8, 8]")
    jobs["inserted malformed"] = insert("add", "[]", "{")
    jobs["command"] = app.enqueue("greet")
    jobs["unique ending"].cancel()
    jobs["behind ending"] = shop.sync.enqueue("ending")
    jobs["gave up key"] = shop.sync.using(expires=0.1).enqueue("stale")
    time.sleep(0.2)
    jobs["took key"] = shop.sync.enqueue("stale")
    jobs["retried with key"].retry()
    jobs["retried run"].retry()
    producer = fusee.App()  # it has no tasks
    jobs["unique by name"] = producer.enqueue("add", [9, 9], unique="k", unique_until="started")
    producer.enqueue("add", [0, 0], unique="stale", expires=0.1)
    time.sleep(0.2)
    jobs["took key by name"] = producer.enqueue("add", [1, 0], unique="stale")
    jobs["delayed by name"] = producer.enqueue("add", [10, 10], delay="1h")
    jobs["waits by name"] = producer.enqueue("total", after=jobs["ready"])
    jobs["other app"] = fusee.App(name="other").enqueue("elsewhere")
    # The highest id is then in no table, as after pruning.
    sql("DELETE FROM fusee_job WHERE id = ?", shop.add.enqueue(0, 0).id)


def main():
    command_line("add", "greet", "--manual", "--", "echo", "hello")
    command_line("add", "nightly", "--every", "1000h", "--", "true")
    run = "import shop; shop.app.run(workers=12, lease=2)"
    node = psutil.Popen([sys.executable, "-c", run], stdout=2)
    try:
        until(lambda: app.jobs(task="inbox"))
        finish_jobs()
        use_unique_keys()
        use_gates()
        start_workflows()
        switch_schedules()
        set_jobs_aside()
    finally:
        family = [node, *node.children(recursive=True)]
        for process in family:
            process.suspend()
        for process in family:
            process.kill()
    time.sleep(2)  # for its lease to run out
    command_line("add", "removed", "--every", "1000h", "--", "true")
    command_line("remove", "removed")
    enqueue_with_no_node()
    print(json.dumps({label: job.id for label, job in jobs.items()}))


if __name__ == "__main__":
    main()
