"""`expires`: a job that has not started by then is cancelled.

A schedule's run has no such option, and keeps its `stop_at` in that column. That time ends the
run whether it is waiting or running.
"""

from fusee.model import states
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.settle import EXPIRED
from fusee.model.states import EndReason
from fusee.store.db.schema import CAN_EXPIRE
from fusee.store.jobs import transitions
from fusee.store.jobs.change import BATCH
from fusee.store.jobs.rules.base import Rule, without

_STOPPED = "stopped: its schedule's stop_at has come"


class Expiry(Rule):
    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        change, expired = self.change, []
        for claim in [claim for claim in claims if claim.expires]:
            assert claim.expires is not None
            claim.must_start_by(claim.expires)
            if claim.expires <= change.now:
                expired.append(claim)
        transitions.end(
            change, [one for one in expired if not one.schedule], EndReason.EXPIRED, EXPIRED
        )
        transitions.end(
            change, [one for one in expired if one.schedule], EndReason.STOPPED, _STOPPED
        )
        return without(claims, {claim.id for claim in expired})

    def on_time(self) -> None:
        change = self.change
        rest = (
            "INDEXED BY fusee_job_expires WHERE expires BETWEEN 1 AND ? AND app = ? "
            f"AND {CAN_EXPIRE} ORDER BY expires LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
        )
        if not (due := transitions.select(change, rest, change.now, change.app)):
            return
        sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? AND schedule IS NOT NULL"
        runs = set(self.db.column(sql, [job.id for job in due]))
        running = [job for job in due if job.state == states.RUNNING]
        waiting = [job for job in due if job.state != states.RUNNING]
        transitions.stop(change, running, EndReason.STOPPED, _STOPPED)
        transitions.end(
            change, [job for job in waiting if job.id in runs], EndReason.STOPPED, _STOPPED
        )
        transitions.end(
            change, [job for job in waiting if job.id not in runs], EndReason.EXPIRED, EXPIRED
        )
