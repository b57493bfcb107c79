"""`expires`: a job that has not started by then is cancelled."""

from fusee.model import states
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.settle import EXPIRED
from fusee.model.states import EndReason
from fusee.store.jobs import transitions
from fusee.store.jobs.change import BATCH
from fusee.store.jobs.rules.base import Rule, without


class Expiry(Rule):
    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        expired = []
        for claim in [claim for claim in claims if claim.expires]:
            assert claim.expires is not None
            claim.must_start_by(claim.expires)
            if claim.expires <= self.change.now:
                expired.append(claim)
        transitions.end(self.change, expired, EndReason.EXPIRED, EXPIRED)
        return without(claims, {claim.id for claim in expired})

    def on_time(self) -> None:
        change = self.change
        rest = (
            "INDEXED BY fusee_job_expires WHERE expires BETWEEN 1 AND ? AND app = ? "
            f"AND state <> {states.RUNNING} ORDER BY expires LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
        )
        expired = transitions.select(change, rest, change.now, change.app)
        transitions.end(change, expired, EndReason.EXPIRED, EXPIRED)
