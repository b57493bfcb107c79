"""`@task.on_failure`: the transaction that fails a job for good also enqueues its handler."""

from collections import defaultdict
from collections.abc import Sequence

from fusee.model import states
from fusee.model.states import EndReason
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.insert import Draft, insert_jobs
from fusee.store.jobs.rules.base import Rule


class FailureHandlers(Rule):
    def on_give_up(self, jobs: Sequence[Job], reason: EndReason) -> None:
        if reason.state != states.FAILED:
            return
        catalog, payloads = self.change.catalog, defaultdict(list)
        for job in jobs:
            if (task := catalog.task(self.db, job.task)) and task.on_failure:
                payloads[task.on_failure].append(f"[{job.id}]")
        for name, calls in payloads.items():
            insert_jobs(
                self.db, Draft(self.change.app, name, catalog.task(self.db, name), {}), calls
            )
            self.change.readied = True
