"""Pipelines run in the store: the transaction that ends a claim starts the next steps."""

from collections.abc import Sequence

from fusee.model import limits, states
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Attempt, Claim, Outcome
from fusee.model.jobs.settle import Stop
from fusee.model.states import EndReason
from fusee.model.text.cleaning import storable
from fusee.store.jobs.durable import pipeline_runs
from fusee.store.jobs.hooks import Ending, Job
from fusee.store.jobs.rules.base import Rule

_BY_ITS_NODE = (kinds.LOST, kinds.CRASHED, kinds.INTERRUPTED, kinds.CANCELLED, kinds.RETURNED)


class Pipelines(Rule):
    def on_outcomes(self, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            claim, kind = attempt.claim, attempt.outcome and attempt.outcome.kind
            if kind == kinds.GO_ON:
                attempt.outcome = self._advance(claim)
            elif kind in _BY_ITS_NODE and self._is_pipeline(claim.task):
                # Nothing of it was running, so it has lost nothing and caused nothing.
                attempt.outcome = Outcome(kinds.RETURNED, outlasts_stop=True)

    def _advance(self, claim: Claim) -> Outcome:
        task = self.change.catalog.task(self.db, claim.task)
        if task is None or task.pipeline is None:  # A reload has come since the claim.
            return Outcome(kinds.RETURNED)
        return pipeline_runs.Run(self.change, claim, task, task.pipeline).advance()

    def _is_pipeline(self, name: str) -> bool:
        task = self.change.catalog.task(self.db, name)
        return bool(task and task.pipeline)

    def may_end(self, endings: Sequence[Ending], reason: EndReason) -> Sequence[Ending]:
        """A run ends only after its steps and its `always`, unless a person cancels it again."""
        if reason.state != states.CANCELLED:
            return endings
        names = set(filter(self._is_pipeline, {one.job.task for one in endings}))
        if not names:
            return endings
        rows = self.db.query(
            "SELECT id, task, stop_reason, stop FROM fusee_job NOT INDEXED "
            "WHERE id IN ? AND resumes > 0",
            [one.job.id for one in endings if one.job.task in names],
        )
        begun = {job for job, task, _, _ in rows if self._must_wind_down(job, task)}
        stops = {
            job: Stop(EndReason(earlier), message) for job, _, earlier, message in rows if earlier
        }
        is_by_hand = reason is EndReason.BY_HAND
        at_once = []
        for ending in endings:
            job, earlier = ending.job.id, stops.get(ending.job.id)
            if job not in begun or (is_by_hand and earlier and earlier.reason is reason):
                at_once.append(ending)
            elif earlier and not is_by_hand:
                self._wind_down(job, earlier.reason, earlier.message)
            else:
                self._wind_down(job, reason, storable(ending.message, limits.ERROR))
        return at_once

    def _must_wind_down(self, job: int, name: str) -> bool:
        task = self.change.catalog.task(self.db, name)
        has_always = task and task.pipeline and task.pipeline.always
        return bool(has_always) or pipeline_runs.has_step_under_way(self.db, job)

    def _wind_down(self, job: int, reason: EndReason, message: str) -> None:
        sql = "UPDATE fusee_job SET stop_reason = ?, stop = ?, expires = NULL WHERE id = ?"
        self.db.send(sql, int(reason), message, job)
        pipeline_runs.end_steps(self.change, job, message)

    def on_give_up(self, jobs: Sequence[Job], reason: EndReason) -> None:
        """A step's failure is its run's, so only the run raises an alert."""
        failures = self.change.failures
        for job in jobs if reason.state == states.FAILED else ():
            if job.parent and job.task in failures and failures[job.task].job == job.id:
                parent = self.db.value("SELECT task FROM fusee_job WHERE id = ?", job.parent)
                if parent and self._is_pipeline(parent):
                    del failures[job.task]
