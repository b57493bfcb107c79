"""taskito on SQLite. It leads the peers only in bulk enqueue, so only that is wired up."""

from taskito import Queue

from bench.probe import URL, run

DURABILITY = "commits not synced (WAL, NORMAL)"

queue = Queue(db_path=URL)
task = queue.task(name="job")(run)


def enqueue_many(jobs):
    task.map([(job,) for job in jobs])


def unfinished(limit):
    return queue.stats()["pending"]
