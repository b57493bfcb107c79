"""A data schedule's `overlap`: only so many of its runs are running at once.

A declared schedule has a gate for that. The runs of a data schedule pass their task's gate instead,
so they are counted here, under the lock of their schedule's row. Whoever records the end of an
attempt holds that lock too, and calls `release`.
"""

from collections import Counter
from collections.abc import Sequence

from fusee.model import states
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim
from fusee.model.schedules.data import runs_at_once
from fusee.model.states import EndReason, WaitReason
from fusee.store.jobs import data_runs, transitions
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.transitions import Locked

_RUNS = "FROM fusee_job INDEXED BY fusee_job_schedule WHERE schedule IN ?"
REMOVED = "its schedule was removed"


class Overlap(Rule):
    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        runs = data_runs.among(lane, claims)
        if not runs:
            return claims
        sources = data_runs.sources_of(self.db, runs)
        orphans = [run for run in runs if not (run.id in sources or run.by_hand or run.resumes)]
        transitions.end(self.change, orphans, EndReason.WITHDRAWN, REMOVED)
        bounded = []
        for run in runs:
            if source := sources.get(run.id):
                run.data_schedule = source.name
                most = runs_at_once(source.plan.options if source.plan else {})
                if most and not run.resumes:  # A run keeps its place during its durable waits.
                    bounded.append((run, most))
        return without(claims, {run.id for run in (*orphans, *self._withhold(bounded))})

    def on_give_up(self, jobs: Sequence[Job], reason: EndReason) -> None:
        """A run that is cancelled in a durable wait has no outcome, but it frees a place too."""
        idle = [job for job in jobs if isinstance(job, Locked)]
        if ids := [job.id for job in idle if job.lane_kind == LaneKind.SCHEDULES]:
            sql = "SELECT DISTINCT schedule FROM fusee_history NOT INDEXED WHERE id IN ?"
            schedules = list(filter(None, self.db.column(sql, ids)))
            sql = "SELECT id FROM fusee_schedule NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE"
            release(self.change, self.db.column(sql, schedules))

    def _withhold(self, bounded: list[tuple[Claim, int]]) -> list[Claim]:
        """Takes each run with the most that its schedule allows, and returns those with no room."""
        if not bounded:
            return []
        # Schedules are otherwise locked before jobs, so waiting here could deadlock.
        sql = "SELECT id FROM fusee_schedule NOT INDEXED WHERE id IN ? FOR UPDATE SKIP LOCKED"
        locked = set(self.db.column(sql, list({run.schedule for run, _ in bounded})))
        sql = f"SELECT schedule {_RUNS} AND (state = {states.RUNNING} OR resumes IS NOT NULL)"
        running = Counter(self.db.column(sql, list(locked)))
        starting: Counter[int | None] = Counter()
        blocked, passed_over = [], []
        for run, most in bounded:
            if running[run.schedule] >= most:
                blocked.append(run)
            elif run.schedule in locked and running[run.schedule] + starting[run.schedule] < most:
                starting[run.schedule] += 1
            else:  # Another rule may yet hold back the run ahead, which would then release none.
                passed_over.append(run)
        transitions.block(self.change, blocked, WaitReason.OVERLAP)
        self.change.passed_over += len(passed_over)
        return blocked + passed_over


def release(change: Change, schedules: list[int]) -> None:
    """Sends the blocked runs of locked schedules back to the claim, which counts again."""
    if schedules:
        sql = f"SELECT id {_RUNS} AND wait_reason = {WaitReason.OVERLAP:d} LIMIT {BATCH}"
        runs = transitions.lock(change, change.db.column(sql, schedules))
        transitions.release(change, [run for run in runs if run.wait_reason == WaitReason.OVERLAP])
