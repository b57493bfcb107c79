"""A command's key is made of its arguments, so a node can compute it with no worker."""

from collections.abc import Sequence

from fusee.errors import ArgumentError
from fusee.model.declarations.handler import Handler
from fusee.model.declarations.tasks import COMMAND, job_options
from fusee.model.jobs.gates import NO_KEY
from fusee.store.db.schema import whole_args
from fusee.store.jobs.change import Change
from fusee.store.jobs.hooks import Job


def fill_in(change: Change, jobs: Sequence[Job]) -> list[int]:
    """For commands' jobs that were enqueued before they had a key. Returns those jobs."""
    db, rows = change.db, []
    for terms, own in change.by_terms(jobs):
        lacking = [job for job in own if terms.needs_key and job.limit_key is None]
        rules = change.catalog.start_rules(db, lacking[0].task) if lacking else None
        if not rules or rules.task.kind != COMMAND:
            continue
        handler = Handler(rules.task)
        options = job_options(rules.task.options, lacking[0].options) | {"unique": False}
        for job in lacking:  # one at a time, since each may have megabytes of arguments
            sql = f"SELECT {whole_args('fusee_job')} FROM fusee_job NOT INDEXED WHERE id = ?"
            try:
                call = handler.signature.decode(db.value(sql, job.id) or "{}")
                rows.append((job.id, handler.keys(change.app, options, *call).limit))
            except ArgumentError:  # it was accepted without that argument, so it must still run
                rows.append((job.id, NO_KEY))
    db.update("fusee_job", ["id", "limit_key"], rows)
    return [job for job, _ in rows]
