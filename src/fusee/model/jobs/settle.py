"""The one rule for what becomes of a job when an attempt ends."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fusee.model import limits, states
from fusee.model.declarations.tasks import JobRules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Attempt, Claim, Outcome
from fusee.model.states import EndReason, WaitReason
from fusee.timing.moments import SECOND

EXPIRED = "expired before it could run"
_NO_ATTEMPT = (*kinds.NOT_STARTED, kinds.AGAIN, kinds.WAITING)


class Standing(Struct, frozen=True, gc=False):
    """The part of a job that an attempt changes."""

    state: int
    due: int
    attempt: int
    failures: int  # This counts the retries that it has used.
    crashes: int
    # This counts the times that it died along with others since it last ended by itself.
    suspect: int
    error: str | None
    wait_reason: WaitReason | None = None
    waiting_since: int | None = None
    end_reason: EndReason | None = None
    resumes: int | None = None  # Its attempt is not over, and has waited for this WaitReason.

    def unstarted(self) -> "Standing":
        """The claim did not count an attempt for a job that it resumed."""
        return replace(self, state=states.READY, attempt=self.attempt - (0 if self.resumes else 1))

    def ended(self, reason: EndReason, error: str | None) -> "Standing":
        over = replace(self, wait_reason=None, waiting_since=None, resumes=None)
        return replace(over, state=reason.state, end_reason=reason, error=error)

    def waiting(self, reason: WaitReason, now: int, delay: int) -> "Standing":
        if delay <= 0:
            return replace(self, state=states.READY, due=now)
        return replace(
            self, state=states.SCHEDULED, due=now + delay, wait_reason=reason, waiting_since=now
        )

    def waiting_until(self, reason: WaitReason, now: int, moment: int) -> "Standing":
        """A time that the job named stays as it is when the clock is stepped."""
        return replace(self.waiting(reason, now, moment - now), due=moment, waiting_since=None)


class Stop(NamedTuple):
    """A cancel that was asked for while the job ran."""

    reason: EndReason
    message: str


class Settled(NamedTuple):
    attempt: Attempt
    outcome: Outcome
    after: Standing


def settle(
    job: Standing,
    outcome: Outcome,
    rules: JobRules,
    now: int,
    *,
    stop: Stop | None = None,
    expires: int | None = None,
) -> Standing:
    if outcome.kind == kinds.CANCELLED:
        return job.ended(stop.reason if stop else EndReason.BY_HAND, outcome.error)
    after = _follow(job, outcome, rules, now)
    if after.end_reason:
        return after
    if stop is not None and not outcome.outlasts_stop:
        return after.ended(stop.reason, stop.message)
    if rules.at_most_once and outcome.kind not in _NO_ATTEMPT:
        cause, newline, rest = (outcome.error or outcome.kind).partition("\n")
        error = f"{cause} (at_most_once, so it is not started again){newline}{rest}"
        return replace(after, due=job.due).ended(EndReason.NOT_REPEATED, error)
    if expires is not None and not after.resumes and max(after.due, now) > expires:
        error = f"{EXPIRED} again: {after.error}" if after.error else EXPIRED
        return after.ended(EndReason.EXPIRED, error)
    return after


def _follow(job: Standing, outcome: Outcome, rules: JobRules, now: int) -> Standing:
    """Where the outcome leads if no cancel, `at_most_once` or expiry has a say."""
    error = outcome.error
    if job.resumes and outcome.kind not in kinds.NOT_STARTED:
        job = replace(job, resumes=None)
    match outcome.kind:
        case kinds.DONE:
            return job.ended(EndReason.RESULT_REFUSED if error else EndReason.SUCCEEDED, error)
        case kinds.SKIPPED:
            return job.ended(EndReason.SKIPPED, error)
        case kinds.ABORTED:
            return job.ended(EndReason.ABORTED, error)
        case kinds.RETURNED if outcome.delay:
            return job.unstarted().waiting(WaitReason.SHORTAGE, now, outcome.delay)
        case kinds.RETURNED | kinds.KEYED:
            return job.unstarted()
        case kinds.UNFIT:
            return replace(job.unstarted(), error=error)
        case kinds.INTERRUPTED:
            return replace(job, state=states.READY, error=error)
        case kinds.LOST:
            return replace(job, state=states.READY, suspect=job.suspect + 1, error=error)
        case kinds.CRASHED:
            return _crashed(replace(job, crashes=job.crashes + 1), error)
        case kinds.SNOOZED:
            return _paused(job, WaitReason.SNOOZE, outcome, now)
        case kinds.WAITING if reason := outcome.wait_reason:
            waiting = replace(job, state=reason.state, wait_reason=reason, resumes=int(reason))
            return replace(waiting, due=now, crashes=0, suspect=0, error=None)
        case kinds.AGAIN:
            uncounted = replace(job, attempt=job.attempt - 1)
            return _paused(uncounted, WaitReason.LOOP_PAUSE, outcome, now)
    failed = replace(job, failures=job.failures + 1, suspect=0, error=error)
    if failed.failures > rules.retry.retries:
        return failed.ended(EndReason.RETRIES_SPENT, error)
    if outcome.at is not None:
        return failed.waiting_until(WaitReason.RETRY, now, outcome.at)
    delay = outcome.retry_after
    if delay is None:
        delay = round(rules.retry.wait(failed.failures).total_seconds() * SECOND)
    return failed.waiting(WaitReason.RETRY, now, delay)


def _crashed(job: Standing, error: str | None) -> Standing:
    if job.crashes < limits.CRASHES:
        return replace(job, state=states.READY, error=error)
    return job.ended(EndReason.CRASHED, f"crashed {job.crashes} times; the last time, {error}")


def _paused(job: Standing, reason: WaitReason, outcome: Outcome, now: int) -> Standing:
    cleared = replace(job, crashes=0, suspect=0, error=None)
    if outcome.at is None:
        return cleared.waiting(reason, now, outcome.delay)
    return cleared.waiting_until(reason, now, outcome.at)


def blame(claims: Sequence[Claim], error: str) -> list[Outcome]:
    """Outcomes for jobs that died together, when nobody knows which of them was the cause.

    A crash counts against a job only if it was the only one that was already under suspicion.
    """
    suspects = [claim for claim in claims if claim.suspect]
    culprit = suspects[0] if len(suspects) == 1 else None
    return [Outcome(kinds.CRASHED if claim is culprit else kinds.LOST, error) for claim in claims]
