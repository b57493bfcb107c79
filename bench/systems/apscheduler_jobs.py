"""APScheduler with its SQLite store, set to run every due time however late."""

import collections
import datetime
import signal
import sys
import time

import sqlalchemy
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

from bench.probe import SETTINGS, URL, tick

DURABILITY = "commits not synced (WAL, NORMAL); runs are not recorded"

rounds = collections.Counter()  # a job is not told its due time


def scheduled(index):
    tick(index, rounds[index])
    rounds[index] += 1


def scheduler(journal, synchronous):
    def configure(connection, _):
        connection.execute(f"PRAGMA journal_mode={journal}")
        connection.execute(f"PRAGMA synchronous={synchronous}")

    engine = sqlalchemy.create_engine(f"sqlite:///{URL}")
    sqlalchemy.event.listen(engine, "connect", configure)
    return BackgroundScheduler(
        jobstores={"default": SQLAlchemyJobStore(engine=engine)},
        job_defaults={"misfire_grace_time": None, "coalesce": False},
        timezone="UTC",
    )


def work():
    due = datetime.datetime.fromtimestamp(SETTINGS["due"], datetime.UTC)
    loader = scheduler("OFF", "OFF")  # storing the schedules is not what is measured
    loader.start(paused=True)
    for index in range(SETTINGS["schedules"]):
        loader.add_job(scheduled, "interval", [index], seconds=SETTINGS["every"], start_date=due)
    loader.shutdown()
    scheduler("WAL", "NORMAL").start()
    if time.time() > SETTINGS["due"]:
        sys.exit("storing the schedules ran past their first due time")
    signal.pause()
