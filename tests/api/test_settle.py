"""What must hold for any job, outcome and rules."""

import random
from datetime import timedelta

import pytest
from msgspec import structs

import fusee
from fusee.model import limits, states
from fusee.model.declarations.retry import policy_from
from fusee.model.declarations.tasks import JobRules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.jobs.settle import Standing, Stop, settle
from fusee.model.jobs.steps import WAIT_REASONS
from fusee.model.states import EndReason

NOW = 10**15
KINDS = [value for name, value in vars(kinds).items() if name.isupper() and isinstance(value, str)]
KINDS.remove(kinds.WAITING)  # it has a test of its own
KINDS.remove(kinds.GO_ON)  # the store puts another outcome in its place
FAULTS = (kinds.FAILED, kinds.TIMEOUT, kinds.STALLED)
NOT_STARTED = (*kinds.NOT_STARTED, kinds.AGAIN)


def any_rules(pick):
    policy = pick([fusee.Fibonacci, fusee.Exponential, fusee.Fixed])
    retry = policy(
        retries=pick([0, 1, 5]), delay=pick([0, 10]), cap=pick([None, 15]), jitter=pick([0, 0.5])
    )
    return JobRules(retry, at_most_once=pick([False, False, True]))


def test_any_ending_keeps_the_rules():
    pick = random.Random(6).choice
    for _ in range(20_000):
        rules, kind = any_rules(pick), pick(KINDS)
        failures = pick(range(rules.retry.retries + 1))
        job = Standing(states.RUNNING, NOW - 5, 9, failures, pick([0, 1, 2]), pick([0, 2]), None)
        stop, expires = (
            pick([None, None, Stop(EndReason.BY_HAND, "stop")]),
            pick([None, NOW - 1, NOW + 12_000_000]),
        )
        outcome = Outcome(kind, "why", delay=pick([0, 20_000_000]))
        after = settle(job, outcome, rules, NOW, stop=stop, expires=expires)
        case = job, outcome, rules, stop, expires, after

        assert (after.state == states.DONE) == (kind in (kinds.DONE, kinds.SKIPPED)), case
        assert after.failures == failures + (kind in FAULTS), case
        assert after.attempt == 9 - (kind in NOT_STARTED), case
        assert (after.crashes > job.crashes) == (kind == kinds.CRASHED), case
        assert (after.wait_reason is not None) == (after.state == states.SCHEDULED), case
        assert (after.end_reason is not None) == (after.state in states.FINISHED), case
        if after.state in (states.FAILED, states.CANCELLED):
            assert after.error, case
        elif after.state != states.DONE:
            assert after.state == (states.SCHEDULED if after.due > NOW else states.READY), case
            assert stop is None and (expires is None or max(after.due, NOW) <= expires), case
            assert not rules.at_most_once or kind in NOT_STARTED, case
            assert after.failures <= rules.retry.retries and after.crashes < limits.CRASHES, case
            if kind in FAULTS and rules.retry.cap:
                assert NOW <= after.due <= NOW + 15_000_000, case
        if not (stop or expires or rules.at_most_once):
            spent = after.failures > rules.retry.retries or after.crashes == limits.CRASHES
            assert (after.state == states.FAILED) == (spent or kind == kinds.ABORTED), case


def test_a_durable_wait_uses_nothing_up_and_only_a_cancel_ends_it():
    pick = random.Random(8).choice
    for _ in range(500):
        rules, reason = any_rules(pick), pick(WAIT_REASONS)
        job = Standing(states.RUNNING, NOW - 5, 9, 1, pick([0, 2]), pick([0, 2]), "earlier")
        stop, waiting = Stop(EndReason.BY_HAND, "stop"), Outcome(kinds.WAITING, wait_reason=reason)
        after = settle(job, waiting, rules, NOW, expires=pick([None, NOW - 1]))
        assert (after.state, after.attempt, after.failures) == (reason.state, 9, 1)
        assert (after.resumes, after.crashes, after.error) == (reason, 0, None)
        assert settle(job, waiting, rules, NOW, stop=stop).state == states.CANCELLED

        resumed, kind = structs.replace(job, resumes=reason), pick(KINDS)
        after = settle(resumed, Outcome(kind, "why"), rules, NOW)
        assert (after.resumes is not None) == (kind in kinds.NOT_STARTED)
        assert after.attempt == 9 or kind == kinds.AGAIN


def test_a_job_that_only_fails_or_crashes_comes_to_an_end():
    pick = random.Random(7).choice
    for _ in range(500):
        rules, job, attempts = any_rules(pick), Standing(states.READY, NOW, 0, 0, 0, 0, None), 0
        while job.state not in states.FINISHED:
            job = settle(job, Outcome(pick([*FAULTS, kinds.CRASHED]), "why"), rules, NOW)
            attempts += 1
            assert attempts <= rules.retry.retries + limits.CRASHES
        assert job.state == states.FAILED


@pytest.mark.parametrize(
    ("policy", "waits"),
    [
        (fusee.Fibonacci(), [0, 10, 20, 30, 50, 80]),
        (fusee.Fibonacci(cap="25s"), [0, 10, 20, 25, 25, 25]),
        (fusee.Exponential(delay="2s", factor=3, cap="1m"), [2, 6, 18, 54, 60, 60]),
        (fusee.Fixed("1m"), [60] * 6),
    ],
)
def test_a_policy_gives_the_same_waits_after_it_was_stored(policy, waits):
    for one in policy, policy_from(policy.to_data()):
        assert [one.wait(n).total_seconds() for n in range(1, 7)] == waits


def test_jitter_only_shortens_a_wait_and_no_wait_overflows():
    waits = {fusee.Fixed(100, jitter=0.2).wait(1).total_seconds() for _ in range(200)}
    assert len(waits) > 100 and min(waits) >= 80 and max(waits) <= 100
    assert fusee.Exponential(1_000_000, factor=100).wait(1_000_000) == timedelta(days=36500)
