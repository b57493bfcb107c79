"""huey on SQLite. One worker thread is its fastest setting."""

from huey import SqliteHuey

from bench.probe import URL, run

DURABILITY = "every commit synced; a job is deleted before it runs"

huey = SqliteHuey(filename=URL, results=False, timeout=60)
task = huey.task()(run)


def enqueue(jobs):
    for job in jobs:
        task(job)


def enqueue_many(jobs):
    """huey has no bulk call. This only lays a backlog quickly, and is never timed."""
    rows = [(huey.name, huey.serialize_task(task.s(job))) for job in jobs]
    with huey.storage.db(commit=True) as cursor:
        cursor.executemany("INSERT INTO task (queue, data, priority) VALUES (?, ?, 0)", rows)


def unfinished(limit):
    return huey.pending_count()


def work():
    huey.create_consumer(workers=1, worker_type="thread").run()
