"""DBOS, polling every 10 ms. Its SQLite file is put in WAL mode, which it does not do itself."""

import os
import sqlite3
import threading

import psycopg
from dbos import DBOS, DBOSClient

from bench.probe import SETTINGS, URL, record

DURABILITY = "every step synced before it returns"
IS_SERVER = "store" in SETTINGS
ADDRESS = URL if IS_SERVER else f"sqlite:///{URL}"
client = db = None
waiters = 0

one_step = DBOS.step(name="one step")(lambda number: record(number))
before = DBOS.step(name="before")(lambda: 0)


@DBOS.workflow(name="steps")
def steps(first, count):
    for number in range(first, first + count):
        one_step(number)


@DBOS.workflow(name="waiter")
def waiter(number):
    before()
    DBOS.recv(timeout_seconds=3600)
    record(number)


def launch():
    DBOS(
        config={
            "name": "bench",
            "system_database_url": ADDRESS,
            "log_level": "WARNING",
            "executor_id": str(os.getpid()),
            "application_version": "1",
            "notification_listener_polling_interval_sec": 0.01,
        }
    )
    DBOS.launch()


def setup():
    global client, db
    if IS_SERVER:
        db = psycopg.connect(URL, autocommit=True, options="-c search_path=dbos")
    else:
        db = sqlite3.connect(URL, timeout=60)
        db.execute("PRAGMA journal_mode = WAL")
    launch()  # which makes its tables
    DBOS.destroy()
    client = DBOSClient(system_database_url=ADDRESS)


def start_steps(first, count):
    client.enqueue({"workflow_name": "steps", "queue_name": "bench"}, first, count)


def start_waiters(count):
    global waiters
    waiters = count
    for number in range(count):
        where = {"workflow_name": "waiter", "queue_name": "bench", "workflow_id": f"w{number}"}
        client.enqueue(where, number)


def signal(number):
    client.send(f"w{number}", 1)


def has_work():
    if waiters:  # A waiting workflow is still pending, but has stored its deadline as a step.
        sql = "SELECT count(*) FROM operation_outputs WHERE function_name = 'DBOS.sleep'"
        return db.execute(sql).fetchall()[0][0] < waiters
    sql = "SELECT 1 FROM workflow_status WHERE status <> 'SUCCESS' LIMIT 1"
    return bool(db.execute(sql).fetchall())


def work():
    launch()
    # Each waiting workflow keeps a thread, so there is no limit on them.
    limit, pause = (None, 1) if SETTINGS.get("waits") else (8, 0.01)
    DBOS.register_queue("bench", worker_concurrency=limit, polling_interval_sec=pause)
    threading.Event().wait()
