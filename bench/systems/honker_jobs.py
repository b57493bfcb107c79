"""honker on SQLite, with a loop over batches of 1,000: far faster than its own task worker."""

import honker
import uvloop

from bench.probe import URL, run

DURABILITY = "commits not synced (WAL, NORMAL); acknowledged after the run; no history"

database = honker.open(URL)
queue = database.queue("bench")


def enqueue(jobs):
    for job in jobs:
        queue.enqueue(job)


def enqueue_many(jobs):
    with database.transaction() as transaction:
        for job in jobs:
            queue.enqueue(job, tx=transaction)


def unfinished(limit):
    # Asked through honker: a second SQLite library in this process would drop its file locks.
    return len(database.query(f"SELECT id FROM _honker_live LIMIT {limit}"))


async def serve():
    changes = database.update_events()
    while True:
        batch = queue.claim_batch("bench", 1000)
        if not batch:
            await anext(changes)
            continue
        for claimed in batch:
            run(claimed.payload)
        queue.ack_batch([claimed.id for claimed in batch], "bench")


def work():
    uvloop.run(serve())
