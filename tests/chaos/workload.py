"""The app that the nodes run. Each job shows in the ledger for as long as it runs."""

import asyncio
import contextlib
import os
import threading
import time
from pathlib import Path

import fusee
from chaos import clock, inside, ledger
from chaos.inside import Run

LEASE = 2
POISON_EXIT = 77
BATCH_POISON_EXIT = 78
SCHEDULES = {"skipping": 0.5, "waiting": 1.0}  # seconds between their times
HOSTS = ("node1", "node2", "node3")
SCHEDULES |= {f"rotating@{host}": 2.0 for host in HOSTS}
SOON = fusee.Fixed(0.1, retries=1000)

clock.follow()
app = fusee.App()


@app.task(name="quick")
def quick(ticket):
    Run().work(0)  # with no result, so that it is recorded in bulk


@app.task(name="plain")
def plain(ticket, seconds):
    return Run().work(seconds)


@app.task(name="placed")
def placed(ticket, seconds, host):
    return Run().belongs_on(host).work(seconds)


@app.task(name="awaiting")
async def awaiting(ticket, seconds):
    run = Run()
    for pause in run.steps(seconds):
        await asyncio.sleep(pause)
    return run.name


@app.task(name="threaded", threaded=True)
def threaded(ticket, seconds):
    return Run().work(seconds)


@app.task(name="overrunning", threaded=True, timeout=1, retry=SOON)
def overrunning(ticket):
    """Its first attempt is ended by an exception in its thread, beside its neighbours."""
    return Run().work(60)


@app.task(name="untidy", threaded=True, grace=0.3, retry=SOON)
def untidy(ticket):
    """Its first attempt fails, and leaves a thread that would meet the second."""
    run = Run()
    if run.attempt > 1:
        return run.work(0.3)
    threading.Thread(target=run.work, args=[60]).start()
    raise RuntimeError("the first attempt fails")


@app.task(name="parent")
def parent(ticket, seconds):
    """Each child has a ticket of its own, which must be in the store once if it was accepted."""
    run = Run()
    for step, pause in enumerate(run.steps(seconds)):
        with ledger.submitting([child := f"{run.name}-{step}"]) as jobs:
            jobs.append(quick.enqueue(child))
        time.sleep(pause)
    return run.name


@app.task(name="awaiting_parent")
async def awaiting_parent(ticket, seconds):
    run = Run()
    for step, pause in enumerate(run.steps(seconds)):
        with ledger.submitting([child := f"{run.name}-{step}"]) as jobs:
            jobs.append(await quick.aenqueue(child))
        await asyncio.sleep(pause)
    return run.name


@app.task(name="flaky", retry=SOON)
def flaky(ticket):
    run = Run()
    if run.attempt == 1:
        raise RuntimeError("the first attempt fails")
    return run.work(0)


@app.task(name="poison")
def poison(ticket):
    Run()
    os._exit(POISON_EXIT)


@app.task(name="limited", limit=2)
def limited(ticket, seconds):
    return Run().take("limit", 2).work(seconds)


app.resource("left", limit=1)
app.resource("right", limit=2)


@app.task(name="sharing", fair=True, key="uses")
def sharing(ticket, seconds, uses):
    run = Run()
    for name in uses:
        run.take(f"resource:{name}", app.registry.resources[name].limit)
    return run.work(seconds)


@app.task(name="ordered", ordered=True, key="key", retry=SOON)
def ordered(ticket, seconds, key):
    """Each producer has keys of its own, since two that enqueue at once have no order."""
    run = Run().take(f"order:{key}")
    if run.attempt == 1 and seconds < 0.05:
        raise RuntimeError("the first attempt fails")
    return run.work(seconds)


@app.task(name="debounced", debounce=1, key="key")
def debounced(key, number):
    return Run().work(0)


@app.task(name="single")
def single(ticket, seconds, key):
    return Run().take(f"unique:{key}").work(seconds)


@app.task(name="once", at_most_once=True)
def once(ticket, seconds):
    return Run().work(seconds)


@app.task(name="locked", retry=SOON)
def locked(ticket, seconds, across):
    """Both kinds of lock. A job that finds its lock held ends without it."""
    run = Run()
    lock = app.lock("across", wait=0.3, lease=LEASE) if across else fusee.lock("local", wait=0.3)
    with contextlib.suppress(fusee.LockHeld), lock:
        token = lock.token if across else 0
        return run.take("app.lock" if across else "fusee.lock", token=token).work(seconds)
    return run.work(0)


@app.task(name="durable")
def durable(ticket, seconds, fails):
    """Its attempts have several stretches, so it writes what each call gave in place of a Run."""
    job = fusee.current()

    def gave(call, value):
        ledger.write("gave", job.id, call, value)

    def work(call):
        ledger.write("works", job.id, call)
        time.sleep(min(seconds, 0.2))
        return f"{os.getpid()}-{time.monotonic_ns()}"

    for call in "first", "second":
        gave(call, job.step(call, work, call))
    job.step("ask", lambda: signaller.enqueue(None, job.id).id)
    gave("signal-1", job.wait_for(f"go:{job.id}"))
    job.sleep("nap", 0.1)
    gave("signal-2", job.wait_for(f"go:{job.id}"))
    try:  # It races with the third signal.
        gave("signal-3", job.wait_for(f"go:{job.id}", timeout=0.1))
    except fusee.SignalTimeout:
        gave("signal-3", "timeout")
    with contextlib.suppress(fusee.JobFailed):
        job.run("children", [quick.step(f"{ticket}-child-{n}") for n in range(3)])
    gave("last", job.step("last", work, "last"))
    if fails:
        raise fusee.Abort(ledger.ON_PURPOSE)


@durable.on_failure(name="mourner")
def mourner(job):
    Run().work(0)


@app.task(name="signaller", retry=SOON)
def signaller(ticket, job):
    run = Run()
    for number in range(3):
        app.signal(f"go:{job}", f"{run.name}-{number}")
        time.sleep(0.15 * number)
    run.work(0)


@signaller.on_failure(name="signaller_again", retry=SOON)
def signaller_again(job):
    """After three crashes, a durable job would otherwise wait for ever, and rightly."""
    signaller(*job.args)


@app.batch(name="gathered", size=8, wait=0.2, key=len)
def gathered(tickets):
    """A ticket that ends in "!" kills the worker, and only its own job may fail for that."""
    claims = sorted(fusee.current()._claim.with_followers(), key=lambda claim: claim.id)
    runs = [Run(claim) for claim in claims]
    if any(ticket.endswith("!") for ticket in tickets):
        os._exit(BATCH_POISON_EXIT)
    runs[0].work(0.1)
    return [run.work(0) for run in runs]


def _stage(name):
    return app.task(name=name)(lambda flow: Run().take(f"pipeline:{flow}").work(0.1))


staged = app.pipeline("staged", [_stage("stage1"), _stage("stage2")], always=_stage("stage3"))
app.command("family", ["sh", str(Path(__file__).with_name("family.sh"))])
resident = app.command(
    "resident", ["sh", str(Path(__file__).with_name("resident.sh"))], resident=True
)


@app.schedule(every=SCHEDULES["skipping"], on_error="continue")
def skipping():
    run = Run().take("schedule:skipping")
    return run.work(3 if fusee.current().id % 8 == 0 else 0.1)


@app.schedule(every=SCHEDULES["waiting"], overlap="wait", on_error="continue")
def waiting():
    return Run().take("schedule:waiting").work(0.6)


@app.schedule(every=SCHEDULES["rotating@node1"], each_host=True, on_error="continue")
def rotating():
    name = fusee.current().task
    return Run().belongs_on(name.partition("@")[2]).take(f"schedule:{name}").work(0.1)


def serve():
    inside.serve(app, __name__, ["default"], workers=6, lease=LEASE)
