"""pgqueuer on asyncpg and uvloop, in batches of 1,000."""

import json

import asyncpg
import uvloop
from pgqueuer import PgQueuer, Queries

from bench.probe import URL, run

DURABILITY = "every commit synced; acknowledged in batches after the run"

loop = uvloop.new_event_loop()
connection = loop.run_until_complete(asyncpg.connect(URL, loop=loop))
queries = Queries.from_asyncpg_connection(connection)


def setup():
    loop.run_until_complete(queries.install())


def enqueue(jobs):
    async def each():
        for job in jobs:
            await queries.enqueue("job", json.dumps(job).encode())

    loop.run_until_complete(each())


def enqueue_many(jobs):
    payloads = [json.dumps(job).encode() for job in jobs]
    loop.run_until_complete(queries.enqueue(["job"] * len(jobs), payloads, [0] * len(jobs)))


async def enqueue_on(connection, job):
    await Queries.from_asyncpg_connection(connection).enqueue("job", json.dumps(job).encode())


def unfinished(limit):
    return len(loop.run_until_complete(connection.fetch(f"SELECT 1 FROM pgqueuer LIMIT {limit}")))


async def serve():
    queuer = PgQueuer.from_asyncpg_connection(connection)

    @queuer.entrypoint("job")
    async def handle(job):
        run(json.loads(job.payload))

    await queuer.run(batch_size=1000)


def work():
    loop.run_until_complete(serve())
