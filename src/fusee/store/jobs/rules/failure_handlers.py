"""`@task.on_failure`: the transaction that fails a job for good also enqueues its handler.

So does one that cancels a job with stored steps, which leaves the same half-done work behind.
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from fusee.model import states
from fusee.model.states import EndReason
from fusee.store.jobs.durable import steps
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.insert import Draft, insert_jobs
from fusee.store.jobs.rules.base import Rule


class FailureHandlers(Rule):
    def on_give_up(self, jobs: Sequence[Job], reason: EndReason) -> None:
        catalog, handlers = self.change.catalog, {}
        for job in jobs:
            if (task := catalog.task(self.db, job.task)) and task.on_failure:
                handlers[job.id] = task.on_failure
        if reason.state == states.CANCELLED:
            handlers = {job: handlers[job] for job in steps.having_any(self.db, list(handlers))}
        if not handlers:
            return
        payloads = defaultdict(list)
        sql = "SELECT id, meta FROM fusee_history NOT INDEXED WHERE id IN ? ORDER BY id"
        for failed, meta in self.db.query(sql, list(handlers)):
            payloads[handlers[failed], meta].append(f"[{failed}]")
        for (name, meta), calls in payloads.items():
            options = {"meta": msgspec.json.decode(meta or "{}")}
            draft = Draft(self.change.app, name, catalog.task(self.db, name), options)
            insert_jobs(self.db, draft, calls)
            self.change.readied = True
