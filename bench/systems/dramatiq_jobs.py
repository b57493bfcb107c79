"""Dramatiq on Redis, with a process for each core and many threads in each."""

import os
import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench.probe import SETTINGS, URL, wait

DURABILITY = "nothing on disk; no history"

dramatiq.set_broker(RedisBroker(url=URL))
task = dramatiq.actor(wait)


def enqueue_many(jobs):
    for job in jobs:
        task.send(job)


def work():
    sizes = [f"--processes={os.cpu_count()}", f"--threads={SETTINGS['threads']}"]
    os.execv(sys.executable, [sys.executable, "-m", "dramatiq", __name__, *sizes])
