"""A job's workflow as a record: its jobs, stage by stage."""

import contextlib

from fusee.admin.listings import jobs
from fusee.admin.listings.records import Record, text_of
from fusee.errors import NotFound
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import job_queries, output_queries, workflow_graph

_OUTPUT_BYTES = 2000


def _summary(db: Session, app: str, job: int) -> Record:
    """A job as a picture shows it, with the end of its last attempt's output."""
    row = job_queries.get(db, app, job, whole=False)
    output = output_queries.read(db, job, row.attempts).data if row.attempts else b""
    if len(output) > _OUTPUT_BYTES:  # Only whole lines stay, so that no mask is cut through.
        output = output[-_OUTPUT_BYTES:].partition(b"\n")[2]
    return jobs.records(db, app, [row])[0] | {"output": text_of(output)}


def summaries(database: Database, ids: list[int]) -> dict[int, Record]:
    """By id, without those that have been pruned."""

    def read(db: Session) -> dict[int, Record]:
        found: dict[int, Record] = {}
        for job in ids:
            with contextlib.suppress(NotFound):
                found[job] = _summary(db, database.app, job) | {"needs": []}
        return found

    return database.read(read)


def around(database: Database, job: int) -> Record:
    """Under `stages`, each job stands one stage after the last of those that it `needs`."""

    def read(db: Session) -> Record:
        job_queries.get(db, database.app, job, whole=False)
        graph = workflow_graph.around(db, job)
        stage_of: dict[int, int] = {}
        stages: dict[int, list[Record]] = {}
        for one, needs in graph.needs.items():  # A job is younger than those that it needs.
            stage_of[one] = max([0, *(stage_of.get(need, 0) + 1 for need in needs)])
            with contextlib.suppress(NotFound):  # It has been pruned.
                found = _summary(db, database.app, one) | {"needs": needs}
                stages.setdefault(stage_of[one], []).append(found)
        return {"stages": [stages[n] for n in sorted(stages)], "is_partial": graph.is_partial}

    return database.read(read)
