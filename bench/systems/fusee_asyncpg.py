"""Fusee in an async service, which enqueues inside its own asyncpg transactions."""

from bench.systems.fusee_jobs import DURABILITY as DURABILITY
from bench.systems.fusee_jobs import task
from bench.systems.fusee_jobs import unfinished as unfinished


async def enqueue_on(connection, job):
    await task.using(connection=connection).aenqueue(job)
