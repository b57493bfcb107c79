"""The one rule for what becomes of a job when an attempt ends."""

from collections.abc import Sequence
from typing import NamedTuple

from fusee.model import limits, states
from fusee.model import outcome as kinds
from fusee.model.outcome import Attempt, Claim, Outcome
from fusee.model.tasks import JobRules
from fusee.timing.moments import SECOND

EXPIRED = "expired before it could run"
_UNCOUNTED = (kinds.RETURNED, kinds.KEYED, kinds.AGAIN)


class Standing(NamedTuple):
    """The part of a job that an attempt changes."""

    state: int
    due: int
    attempt: int
    failures: int  # retries used
    crashes: int
    suspect: int  # deaths that it was near, since it last ended on its own
    error: str | None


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
    stop: str | None = None,
    expires: int | None = None,
) -> Standing:
    """`stop` is the reason of a cancel that was asked for while the job ran."""
    after = _follow(job, outcome, rules, now)
    if after.state in states.FINISHED:
        return after
    if stop is not None:
        return after._replace(state=states.CANCELLED, error=stop)
    if rules.at_most_once and outcome.kind not in _UNCOUNTED:
        cause, newline, rest = (outcome.error or outcome.kind).partition("\n")
        error = f"{cause} (at_most_once, so it is not started again){newline}{rest}"
        return after._replace(state=states.FAILED, due=job.due, error=error)
    if expires is not None and max(after.due, now) > expires:
        error = f"{EXPIRED} again: {after.error}" if after.error else EXPIRED
        return after._replace(state=states.CANCELLED, error=error)
    return after


def _follow(job: Standing, outcome: Outcome, rules: JobRules, now: int) -> Standing:
    kind, error = outcome.kind, outcome.error
    _, due, attempt, failures, crashes, suspect, _ = job
    match kind:
        case kinds.DONE | kinds.SKIPPED:
            return Standing(states.DONE, due, attempt, failures, crashes, 0, error)
        case kinds.ABORTED:
            return Standing(states.FAILED, due, attempt, failures, crashes, 0, error)
        case kinds.CANCELLED:
            return job._replace(state=states.CANCELLED, error=error)
        case kinds.RETURNED if outcome.delay:
            return job._replace(
                state=states.SCHEDULED, due=now + outcome.delay, attempt=attempt - 1
            )
        case kinds.RETURNED | kinds.KEYED:
            return job._replace(state=states.READY, attempt=attempt - 1)
        case kinds.INTERRUPTED:
            return job._replace(state=states.READY, error=error)
        case kinds.LOST:
            return job._replace(state=states.READY, suspect=suspect + 1, error=error)
        case kinds.CRASHED if crashes + 1 < limits.CRASHES:
            return job._replace(state=states.READY, crashes=crashes + 1, error=error)
        case kinds.CRASHED:
            error = f"crashed {crashes + 1} times; the last time, {error}"
            return job._replace(state=states.FAILED, crashes=crashes + 1, error=error)
        case kinds.SNOOZED | kinds.AGAIN:
            due = now + outcome.delay if outcome.at is None else outcome.at
            attempt -= kind == kinds.AGAIN
            return Standing(_waiting(due, now), due, attempt, failures, 0, 0, None)
    failures += 1
    if failures > rules.retry.retries:
        return Standing(states.FAILED, due, attempt, failures, crashes, 0, error)
    due = now + round(rules.retry.wait(failures).total_seconds() * SECOND)
    return Standing(_waiting(due, now), due, attempt, failures, crashes, 0, error)


def blame(claims: Sequence[Claim], error: str) -> list[Outcome]:
    """Outcomes for jobs that died together. Only a death with one suspect near it counts."""
    alone = sum(claim.suspect > 0 for claim in claims) == 1
    return [Outcome(kinds.CRASHED if alone and c.suspect else kinds.LOST, error) for c in claims]


def _waiting(due: int, now: int) -> int:
    return states.SCHEDULED if due > now else states.READY
