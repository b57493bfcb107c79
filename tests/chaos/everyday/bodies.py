"""What the shop's functions do. A job's `act` says how it behaves, and work.sh does the same.

An act that is the name of a task means to enqueue that.
"""

import asyncio
import contextlib
import itertools
import os
import time
from pathlib import Path

import fusee
from chaos import inside, ledger
from chaos.everyday.catalogue import usual_name

NO_TICKET = "-"  # of a schedule's run
_stretches = itertools.count()


def begin(ticket, key, item=None):
    job = fusee.current()
    run = inside.Run(item or job, f".{next(_stretches)}")
    ledger.write("does", run.name, usual_name(job.task), ticket, key, time.time())
    return run


def seconds_of(act):
    return {"slow": 0.4, "hangs": 60}.get(act, 0)


def ending(run, act):
    """The exception that ends this run, or None."""
    if act == "fails":
        return fusee.Abort(ledger.ON_PURPOSE)
    if act == "flaky" and run.attempt == 1:
        return RuntimeError(ledger.ON_PURPOSE)
    if act == "snoozes" and run.attempt == 1:
        return fusee.Snooze(90)
    return None


def _act_of(act):
    """A schedule's runs have no arguments, so their ids decide."""
    return act or ["fails", "flaky", "slow", "slow", "ok", "ok", "ok"][fusee.current().id % 7]


def _finish(run, act):
    if error := ending(run, act):
        raise error
    if act.startswith("task-"):
        from chaos.everyday.shop import app

        app.enqueue(act, kwargs={"ticket": f"from-{run.name}", "key": 1, "act": "ok"})
    run.work(0)


def plain(ticket=NO_TICKET, key=0, act=None):
    run, act = begin(ticket, key), _act_of(act)
    for pause in run.pauses(seconds_of(act)):
        time.sleep(pause)
    _finish(run, act)


async def awaiting(ticket=NO_TICKET, key=0, act=None):
    run, act = begin(ticket, key), _act_of(act)
    for pause in run.pauses(seconds_of(act)):
        await asyncio.sleep(pause)
    _finish(run, act)


def batch(items):
    jobs = fusee.current().batch
    runs = [begin(item["ticket"], item["key"], job) for item, job in zip(items, jobs, strict=True)]
    for run in runs[1:]:
        ledger.write("follows", run.name)
    for pause in runs[0].pauses(max(seconds_of(item["act"]) for item in items)):
        time.sleep(pause)
    errors = [ending(run, item["act"]) for run, item in zip(runs, items, strict=True)]
    for run, error in zip(runs, errors, strict=True):
        if not error:
            run.work(0)
    return errors


def durable(children):
    def body(ticket=NO_TICKET, key=0, act=None):
        run, job, act = begin(ticket, key), fusee.current(), _act_of(act)

        def step(name):
            def work():
                ledger.write("works", job.id, name)
                return run.name

            ledger.write("gave", job.id, name, job.step(name, work))

        step("first")
        job.sleep("nap", 3600 if job.id % 4 == 0 else 0.1)
        if job.id % 3 == 0:
            with contextlib.suppress(fusee.SignalTimeout):
                ledger.write("gave", job.id, "signal", job.wait_for("go", timeout="1d"))
        step("second")
        child = {"ticket": f"child-of-{job.id}", "key": key, "act": act.replace("hangs", "ok")}
        with contextlib.suppress(fusee.JobFailed):
            job.run("children", [one.using(unique=False).step(**child) for one in children])
        step("last")
        _finish(run, act)

    return body


def loop():
    plain(act="ok")
    return False


def undo(job):
    plain(f"undo-{job.id}", 0, "ok")


def inbox(name):
    """The folder that a poll watches, in which each file is a row."""
    return Path(os.environ[ledger.PATH]).with_name(f"inbox-{name}")


def fetch(name):
    return lambda: [{"ticket": one, "key": int(one[-1]) % 3} for one in os.listdir(inbox(name))]


def handle_row(name):
    def handle(row):
        plain(row["ticket"], row["key"], "ok")
        (inbox(name) / row["ticket"]).unlink(missing_ok=True)

    return handle
