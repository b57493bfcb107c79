"""Absurd. A worker has one connection, so it gains more from copies than from threads."""

import subprocess
import sys
from pathlib import Path

import psycopg
from absurd_sdk import Absurd

from bench.probe import URL, record

DURABILITY = "every step synced before it returns"
db = psycopg.connect(URL, autocommit=True)
app = Absurd(db, queue_name="bench")


@app.register_task("steps")
def steps(call, context):
    for number in range(call["first"], call["first"] + call["count"]):
        context.step(f"step {number}", lambda number=number: record(number) or 0)


@app.register_task("waiter")
def waiter(call, context):
    context.step("before", int)
    context.await_event(f"go:{call['number']}", timeout=3600)
    record(call["number"])


def setup():
    program = Path(sys.executable).with_name("absurdctl")
    subprocess.run([program, "init", "-d", URL], check=True, capture_output=True)
    app.create_queue()


def start_steps(first, count):
    app.spawn("steps", {"first": first, "count": count})


def start_waiters(count):
    for number in range(count):
        app.spawn("waiter", {"number": number})


def signal(number):
    app.emit_event(f"go:{number}", 1)


def has_work():
    sql = "SELECT 1 FROM absurd.t_bench WHERE state IN ('pending', 'running') LIMIT 1"
    return bool(db.execute(sql).fetchall())


def work():
    app.start_worker(concurrency=1, batch_size=20, poll_interval=0.01)
