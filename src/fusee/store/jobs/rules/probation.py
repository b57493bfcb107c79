"""Finds the job that keeps killing its node, without holding back the innocent for long.

When a node dies, nobody knows which of its jobs was the cause, so all of them start again at once.
Only jobs that have been near three deaths in a row start one after another on a node. Each is on
probation for a short time after its start, and a death in that time counts as its crash. The time
grows with every further death, until it is longer than the culprit needs.
"""

from collections.abc import Sequence

from fusee.model import states
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Attempt, Claim, Outcome
from fusee.model.states import EndReason, WaitReason
from fusee.store.db.schema import in_state
from fusee.store.jobs import transitions
from fusee.store.jobs.change import Change
from fusee.store.jobs.rules.base import Rule, without
from fusee.timing.moments import SECOND

DEATHS = 3
_SHORTEST = SECOND // 4
_GROWTH = 4
_MOST_STEPS = 7  # a little over an hour
_LOOK_AGAIN = SECOND // 2  # the job on probation may finish before its time is up


def length_of(deaths: int) -> int:
    """How long the probation of a job lasts that has been near so many deaths."""
    growth: int = _GROWTH ** min(deaths - DEATHS, _MOST_STEPS)
    return _SHORTEST * growth


class Probation(Rule):
    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._bystanders: list[int] = []

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        suspects = [claim for claim in claims if claim.suspect >= DEATHS]
        if not suspects:
            return claims
        change = self.change
        ends = self._current_probation_ends()
        if ends <= change.now:
            ends = change.now + length_of(suspects.pop(0).suspect)
        until = min(ends, change.now + _LOOK_AGAIN)
        transitions.postpone(change, suspects, WaitReason.PROBATION, until, is_duration=True)
        return without(claims, {claim.id for claim in suspects})

    def _current_probation_ends(self) -> int:
        change = self.change
        rows = self.db.query(
            "SELECT started, suspect FROM fusee_job INDEXED BY fusee_job_due "
            f"WHERE {in_state(states.RUNNING)} AND app = ? AND owner = ? AND suspect >= {DEATHS} "
            "AND started <= ?",  # a later start is from before the clock stepped back
            *(change.app, change.owner, change.now),
        )
        return max((started + length_of(deaths) for started, deaths in rows), default=0)

    def on_outcomes(self, attempts: Sequence[Attempt]) -> None:
        lost = [one for one in attempts if one.outcome and one.outcome.kind == kinds.LOST]
        on_probation = [
            one
            for one in lost
            if one.claim.suspect >= DEATHS
            and (one.finished or 0) - (one.started or 0) < length_of(one.claim.suspect)
        ]
        if len(on_probation) == 1:
            [culprit] = on_probation
            assert culprit.outcome is not None
            culprit.outcome = Outcome(kinds.CRASHED, culprit.outcome.error)
        self._bystanders = [one.claim.id for one in lost]

    def on_finish(self, ids: Sequence[int], reason: EndReason) -> None:
        if reason is EndReason.CRASHED:  # the culprit is found
            acquit(self.change, self._bystanders)


def acquit(change: Change, ids: list[int]) -> None:
    rows = [(job.id, 0) for job in transitions.try_lock(change, ids)]
    change.db.update("fusee_job", ["id", "suspect"], rows)
